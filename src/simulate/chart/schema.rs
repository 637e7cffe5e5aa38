//! Decodes a built-in kind as Go does, going by k8s-openapi's schemas.
//!
//! A field of the wrong type makes NVIDIA's validator call the whole kind unsupported. A field that
//! it does not know is dropped. A message gives a field's path, never its value: it may be secret.

use std::fmt::Write;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose};
use k8s_openapi::Resource;
use k8s_openapi::api::{apps, autoscaling, batch, core, networking, policy, rbac};
use k8s_openapi::apimachinery::pkg::api::resource;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::finding::{Finding, Id};
use crate::object::Quantity;
use crate::simulate::fields::{entries, text};
use crate::text::{clip, did_you_mean};

/// More than one object's report takes.
const MAX_FINDINGS: usize = 250;

/// Go does not mind stray bits in the last character.
const GO_BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    general_purpose::PAD.with_decode_allow_trailing_bits(true),
);

/// The schemas are those of Kubernetes 1.33. These fields came up to 1.37, each with an older one that only its type has.
const NEWER_FIELDS: [(&str, &str); 15] = [
    ("hostnameOverride", "containers"),
    ("schedulingGroup", "containers"),
    ("evictionResponders", "containers"),
    ("restartPolicyRules", "imagePullPolicy"),
    ("fileKeyRef", "secretKeyRef"),
    ("bindMountOptions", "mountPath"),
    ("protocol", "httpHeaders"),
    ("mode", "service"),
    ("mode", "medium"),
    ("defaultUser", "defaultMode"),
    ("podCertificate", "serviceAccountToken"),
    ("user", "mode"),
    ("user", "audience"),
    ("user", "signerName"),
    ("scheduling", "backoffLimit"),
];

static SCHEMAS: LazyLock<Schemas> = LazyLock::new(Schemas::new);

struct Schemas {
    /// Each apiVersion and kind, with its schema.
    kinds: Vec<(&'static str, &'static str, Value)>,
    definitions: Map<String, Value>,
}

impl Schemas {
    fn new() -> Self {
        fn of<K: Resource + JsonSchema>(
            generator: &mut SchemaGenerator,
        ) -> (&'static str, &'static str, Value) {
            (
                K::API_VERSION,
                K::KIND,
                generator.subschema_for::<K>().into(),
            )
        }
        let mut generator = SchemaGenerator::default();
        let kinds = [
            of::<core::v1::ConfigMap>,
            of::<core::v1::PersistentVolumeClaim>,
            of::<core::v1::Pod>,
            of::<core::v1::Secret>,
            of::<core::v1::Service>,
            of::<core::v1::ServiceAccount>,
            of::<apps::v1::Deployment>,
            of::<apps::v1::ReplicaSet>,
            of::<apps::v1::StatefulSet>,
            of::<batch::v1::CronJob>,
            of::<batch::v1::Job>,
            of::<rbac::v1::Role>,
            of::<rbac::v1::RoleBinding>,
            // The built-in kinds that a cluster is likeliest to allow as extras.
            of::<apps::v1::DaemonSet>,
            of::<autoscaling::v2::HorizontalPodAutoscaler>,
            of::<networking::v1::Ingress>,
            of::<networking::v1::NetworkPolicy>,
            of::<policy::v1::PodDisruptionBudget>,
        ];
        Self {
            kinds: kinds.map(|schema_of| schema_of(&mut generator)).into(),
            definitions: generator.take_definitions(false),
        }
    }

    fn of_kind(&self, object: &Value) -> Option<&Value> {
        let mut kinds = self.kinds.iter();
        let found = kinds
            .find(|(version, kind, _)| object["apiVersion"] == *version && object["kind"] == *kind);
        found.map(|(_, _, schema)| schema)
    }
}

enum Type<'a> {
    Struct(&'a Value),
    MapOf(&'a Value),
    ListOf(&'a Value),
    Text,
    Base64,
    Time,
    Boolean,
    Integer { bits: u32 },
    IntegerOrText,
    Quantity,
    Any,
}

impl<'a> Type<'a> {
    fn of(schema: &'a Value) -> Self {
        if let Some(name) = text(&schema["$ref"]).strip_prefix("#/$defs/") {
            if name == resource::Quantity::schema_name() {
                return Self::Quantity;
            }
            return SCHEMAS.definitions.get(name).map_or(Self::Any, Self::of);
        }
        match (text(&schema["type"]), text(&schema["format"])) {
            ("object", _) if schema["properties"].is_object() => {
                Self::Struct(&schema["properties"])
            }
            ("object", _) => Self::MapOf(&schema["additionalProperties"]),
            ("array", _) => Self::ListOf(&schema["items"]),
            ("string", "byte") => Self::Base64,
            ("string", "date-time") => Self::Time,
            ("string", _) => Self::Text,
            ("boolean", _) => Self::Boolean,
            ("integer", "int32") => Self::Integer { bits: 32 },
            ("integer", _) => Self::Integer { bits: 64 },
            _ if schema["x-kubernetes-int-or-string"] == true => Self::IntegerOrText,
            _ => Self::Any,
        }
    }

    /// What Go makes of a null in a list or a map.
    fn zero(&self) -> Value {
        match self {
            Self::Struct(_) | Self::MapOf(_) => json!({}),
            Self::ListOf(_) => json!([]),
            Self::Text | Self::Base64 => "".into(),
            Self::Boolean => false.into(),
            Self::Integer { .. } | Self::IntegerOrText | Self::Quantity => 0.into(),
            Self::Time | Self::Any => Value::Null,
        }
    }

    fn accepts(&self, value: &Value) -> bool {
        let fits = |bits: u32| {
            value
                .as_i64()
                .is_some_and(|n| matches!(n >> (bits - 1), 0 | -1))
        };
        match self {
            Self::Struct(_) | Self::MapOf(_) => value.is_object(),
            Self::ListOf(_) => value.is_array(),
            Self::Text => value.is_string(),
            Self::Base64 => value.as_str().and_then(from_base64).is_some(),
            Self::Time => text(value).parse::<jiff::Timestamp>().is_ok(),
            Self::Boolean => value.is_boolean(),
            Self::Integer { bits } => fits(*bits),
            Self::IntegerOrText => value.is_string() || fits(32),
            Self::Quantity => value.is_number() || text(value).parse::<Quantity>().is_ok(),
            Self::Any => true,
        }
    }

    /// What it is called, and how `found` usually becomes one.
    fn advice(&self, found: &Value) -> (&'static str, &'static str) {
        const UNQUOTE: &str = "write it without quotes";
        match self {
            Self::Struct(_) | Self::MapOf(_) | Self::Any => (
                "a map",
                "write key: value lines under it, and check their indentation",
            ),
            Self::ListOf(_) => ("a list", "begin each of its items with a dash"),
            Self::Text if found.is_array() || found.is_object() => (
                "a string",
                "check its indentation, or begin a block of text with |",
            ),
            Self::Text => ("a string", "put it in quotes; in a template, add | quote"),
            Self::Base64 => ("base64", "in a template, add | b64enc | quote"),
            Self::Time => ("a time", "write it like 2030-01-31T12:00:00Z"),
            Self::Boolean => ("true or false", UNQUOTE),
            Self::Integer { .. } if found.is_string() => ("a whole number", UNQUOTE),
            Self::Integer { .. } => (
                "a whole number that fits its field",
                "use a smaller, whole one",
            ),
            Self::IntegerOrText => (
                "a whole number or a string",
                "write a number, a name or a percentage",
            ),
            Self::Quantity => (
                "a quantity",
                "write it like 2, 500m, 4G or 4Gi, with no space and no B",
            ),
        }
    }
}

pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    GO_BASE64.decode(text.replace(['\r', '\n'], "")).ok()
}

pub fn is_known(object: &Value) -> bool {
    SCHEMAS.of_kind(object).is_some()
}

/// Drops unknown fields and nulls from a built-in kind. The errors come before the warnings.
pub fn decode(object: &mut Value) -> Vec<Finding> {
    let mut decoder = Decoder::default();
    if let Some(schema) = SCHEMAS.of_kind(object) {
        decoder.value(object, schema);
    }
    decoder.errors.extend(decoder.warnings);
    decoder.errors
}

#[derive(Default)]
struct Decoder {
    /// Of the value at hand.
    path: String,
    errors: Vec<Finding>,
    warnings: Vec<Finding>,
}

impl Decoder {
    fn value(&mut self, value: &mut Value, schema: &Value) {
        let expected = Type::of(schema);
        if value.is_null() {
            *value = expected.zero();
            return;
        }
        // On its way from YAML to JSON, `8080.0` loses its fraction.
        if let Some(number) = value.as_f64().filter(|_| value.is_f64())
            && number.fract() == 0.0
            && number.abs() < i64::MAX as f64
        {
            *value = (number as i64).into();
        }
        if !expected.accepts(value) {
            return self.wrong_type(&expected, value);
        }
        let outer = self.path.len();
        match (expected, value) {
            (Type::Struct(known), Value::Object(fields)) => fields.retain(|key, field| {
                self.enter(outer, key);
                self.field(key, field, known)
            }),
            (Type::MapOf(schema), Value::Object(fields)) => {
                for (key, field) in fields {
                    self.enter(outer, key);
                    self.value(field, schema);
                }
            }
            (Type::ListOf(schema), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.path.truncate(outer);
                    _ = write!(self.path, "[{index}]");
                    self.value(item, schema);
                }
            }
            _ => {}
        }
        self.path.truncate(outer);
    }

    fn enter(&mut self, outer: usize, key: &str) {
        self.path.truncate(outer);
        if outer > 0 {
            self.path.push('.');
        }
        self.path.push_str(&clip(key, 100));
    }

    /// Returns whether the field stays.
    fn field(&mut self, key: &str, value: &mut Value, known: &Value) -> bool {
        let Some(schema) = known.get(key) else {
            if NEWER_FIELDS
                .iter()
                .any(|(field, sibling)| *field == key && known.get(sibling).is_some())
            {
                self.newer_field();
                return !value.is_null();
            }
            self.unknown_field(key, known);
            return false;
        };
        if value.is_null() {
            return false;
        }
        self.value(value, schema);
        true
    }

    fn newer_field(&mut self) {
        if self.warnings.len() < MAX_FINDINGS {
            let message = "is newer than Kubernetes 1.33, so an older validator of NVIDIA's drops it in silence";
            self.warnings
                .push(Id::NewerField.finding(message).at(&self.path));
        }
    }

    fn unknown_field(&mut self, key: &str, known: &Value) {
        if self.warnings.len() == MAX_FINDINGS {
            return;
        }
        let names = entries(known).map(|(name, _)| name.as_str());
        let message = format!(
            "is no field here, so NVIDIA drops it in silence{}",
            did_you_mean(key, names)
        );
        self.warnings
            .push(Id::UnknownField.finding(message).at(&self.path));
    }

    fn wrong_type(&mut self, expected: &Type, found: &Value) {
        if self.errors.len() == MAX_FINDINGS {
            return;
        }
        let (name, fix) = expected.advice(found);
        let but = match (found, expected) {
            (Value::String(_), Type::Base64 | Type::Time | Type::Quantity) => "",
            (Value::Number(_), Type::Integer { .. } | Type::IntegerOrText) => "",
            (Value::String(_), _) => ", not a string",
            (Value::Number(_), _) => ", not a number",
            (Value::Bool(_), _) => ", not a boolean (as y, yes, on, n, no and off are)",
            (Value::Array(_), _) => ", not a list",
            (Value::Object(_) | Value::Null, _) => ", not a map",
        };
        let error = Id::WrongType.finding(format!("must be {name}{but}"));
        self.errors.push(error.at(&self.path).fix(fix));
    }
}
