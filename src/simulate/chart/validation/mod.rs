//! The API server's commonest refusals of the standard kinds.
//!
//! The API server has hundreds of rules. These are the ones that a template gets wrong through an
//! unset value or a slip, and each is only here if it refuses for certain.

mod container;
mod names;
mod others;
mod pod;
mod workloads;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::finding::{Finding, Id};
use crate::simulate::fields::{entries, group_and_kind, items, text};
use crate::text::clip;
use names::Name;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// More than one object's report takes.
const MAX_FAULTS: usize = 250;

pub fn check(object: &Value) -> Vec<Finding> {
    let mut faults = Faults::default();
    let root = Field {
        value: object,
        path: String::new(),
    };
    let kind = group_and_kind(object);
    let name = root.get("metadata").get("name");
    // A controller's pod has only the start of a name.
    if name.is_set() {
        faults.name(&name, Name::of_kind(kind));
    }
    metadata(&mut faults, &root.get("metadata"));
    let spec = root.get("spec");
    match kind {
        ("", "Pod") => pod::check(&mut faults, &spec, &[]),
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet") => {
            workloads::replicated(&mut faults, &spec);
        }
        ("batch", "Job") => workloads::job(&mut faults, &spec),
        ("batch", "CronJob") => workloads::cron_job(&mut faults, &spec),
        ("", "Service") => others::service(&mut faults, &spec),
        ("", "ConfigMap") => others::data(&mut faults, &root, "data", "binaryData"),
        ("", "Secret") => others::secret(&mut faults, &root),
        ("", "PersistentVolumeClaim") => others::claim(&mut faults, &spec),
        ("rbac.authorization.k8s.io", "Role") => others::role(&mut faults, &root),
        ("rbac.authorization.k8s.io", "RoleBinding") => others::binding(&mut faults, &root),
        _ => {}
    }
    faults.0
}

fn metadata(faults: &mut Faults, metadata: &Field) {
    labels(faults, &metadata.get("labels"));
    let annotations = metadata.get("annotations");
    let mut size = 0;
    for (key, annotation) in annotations.entries() {
        faults.key(&annotation, &key.to_lowercase(), Name::Key);
        size += key.len() + annotation.text().len();
    }
    if size > MAX_ANNOTATION_BYTES {
        faults.add(
            Id::ObjectSize,
            &annotations,
            "take more than 256 KiB",
            "move the data to a ConfigMap",
        );
    }
}

fn labels(faults: &mut Faults, labels: &Field) {
    for (key, label) in labels.entries() {
        faults.key(&label, key, Name::Key);
        faults.name(&label, Name::LabelValue);
        // Decoding has seen to this, except in a custom resource.
        if !label.value.is_string() && label.is_set() {
            faults.add(
                Id::LabelType,
                &label,
                "must be a string",
                "put it in quotes",
            );
        }
    }
}

/// A value, null if it is absent, and where it stands.
struct Field<'a> {
    value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    fn get(&self, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self {
            value: &self.value[key],
            path: format!("{}{dot}{}", self.path, clip(key, 100)),
        }
    }

    fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let path = self.path.clone();
        let listed = items(self.value).iter().enumerate();
        listed.map(move |(index, value)| Self {
            value,
            path: format!("{path}[{index}]"),
        })
    }

    fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> {
        entries(self.value).map(|(key, _)| (key.as_str(), self.get(key)))
    }

    fn text(&self) -> &'a str {
        text(self.value)
    }

    /// Absent, it is 0.
    fn number(&self) -> i64 {
        self.value.as_i64().unwrap_or(0)
    }

    /// Go cannot tell an empty string or list from an absent one.
    fn is_set(&self) -> bool {
        match self.value {
            Value::Null => false,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            _ => true,
        }
    }
}

#[derive(Default)]
struct Faults(Vec<Finding>);

impl Faults {
    fn add(&mut self, id: Id, field: &Field, message: &str, fix: &str) {
        if self.0.len() < MAX_FAULTS {
            let error = id.finding(message);
            self.0.push(error.at(&field.path).fix(fix));
        }
    }

    fn require(&mut self, field: &Field) {
        if !field.is_set() {
            let fix = "set it, and look for a value that is not set or a wrong indentation";
            self.add(Id::Required, field, "is required", fix);
        }
    }

    fn forbid(&mut self, field: &Field, when: &str) {
        if field.is_set() {
            self.add(
                Id::Forbidden,
                field,
                &format!("is not allowed {when}"),
                "remove it",
            );
        }
    }

    /// An absent field passes.
    fn one_of(&mut self, field: &Field, choices: &[&str]) {
        if field.is_set() && !choices.contains(&field.text()) {
            let message = format!("{:?} is not supported", clip(field.text(), 60));
            self.add(
                Id::Unsupported,
                field,
                &message,
                &format!("use {}", choices.join(" or ")),
            );
        }
    }

    fn not_negative(&mut self, field: &Field) {
        if field.number() < 0 {
            self.add(Id::Range, field, "is negative", "use 0 or more");
        }
    }

    fn port(&mut self, field: &Field) {
        if !(1..=65535).contains(&field.number()) {
            self.add(
                Id::Range,
                field,
                "is not a port",
                "use a number from 1 to 65535",
            );
        }
    }

    fn port_or_its_name(&mut self, field: &Field) {
        if field.value.is_string() {
            self.name(field, Name::Port);
        } else {
            self.port(field);
        }
    }

    fn name(&mut self, field: &Field, form: Name) {
        self.key(field, field.text(), form);
    }

    /// Checks a name that is not the field's value.
    fn key(&mut self, field: &Field, name: &str, form: Name) {
        if !form.accepts(name) {
            let message = format!("{:?} is not valid here", clip(name, 100));
            self.add(Id::BadName, field, &message, &form.advice());
        }
    }

    /// Notes a value that must not have been seen before.
    fn unique<'a>(&mut self, field: &Field<'a>, seen: &mut BTreeSet<&'a str>) {
        if field.is_set() && !seen.insert(field.text()) {
            let message = format!("{:?} is used twice", clip(field.text(), 100));
            self.add(
                Id::Duplicate,
                field,
                &message,
                "change or remove one of the two",
            );
        }
    }
}
