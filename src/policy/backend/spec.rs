//! An NVCFBackend's spec as the operator reads it: keys in any case, and `overrides` laid on top.

use serde_json::Value as Json;

use crate::finding::{Finding, Id};
use crate::policy::settings::{Attribute, parse_flag};

pub const CORDON: &str = "CordonMaintenance";
pub const CORDON_AND_DRAIN: &str = "CordonAndDrainMaintenance";

pub struct Spec<'a> {
    /// `spec`, then `spec.overrides`.
    pub layers: [Field<'a>; 2],
}

/// A value, `null` if it is absent, and where it stands.
#[derive(Clone)]
pub struct Field<'a> {
    pub path: String,
    pub value: &'a Json,
}

impl<'a> Spec<'a> {
    pub fn new(spec: &'a Json) -> Self {
        let base = Field {
            path: "spec".into(),
            value: spec,
        };
        let overrides = base.child("overrides");
        Self {
            layers: [base, overrides],
        }
    }

    /// The value in force at a dotted path. An empty override changes nothing.
    pub fn get(&self, path: &str) -> Field<'a> {
        let [base, overridden] = self.both(path);
        if overridden.is_empty() && (overridden.value.is_null() || !base.value.is_null()) {
            base
        } else {
            overridden
        }
    }

    pub fn both(&self, path: &str) -> [Field<'a>; 2] {
        self.layers
            .each_ref()
            .map(|layer| match path.strip_prefix("oauthConfig.") {
                Some(rest)
                    if layer.uses_legacy_oauth()
                        && !layer.child("ssaConfig").at(rest).value.is_null() =>
                {
                    layer.child("ssaConfig").at(rest)
                }
                _ => layer.at(path),
            })
    }

    /// The feature flags, ordered so that the last word on each is the one in force.
    pub fn flags(&self) -> Vec<&'a str> {
        let mut flags = self.get("featureGate.values").texts();
        if !self.layers[1].value.is_null() {
            let given: Vec<_> = self
                .both("featureGate.values")
                .iter()
                .flat_map(Field::texts)
                .collect();
            flags.retain(|flag| {
                ![CORDON, CORDON_AND_DRAIN]
                    .map(|name| (name, true))
                    .contains(&parse_flag(flag))
            });
            flags.extend(
                [CORDON, CORDON_AND_DRAIN]
                    .into_iter()
                    .find(|name| given.iter().any(|flag| parse_flag(flag) == (name, true))),
            );
        }
        flags.sort_by_key(|flag| !parse_flag(flag).1);
        flags
    }

    pub fn attribute(&self, attribute: Attribute) -> bool {
        Attribute::read(&self.get("clusterConfig.attributes").texts()).is_on(attribute)
    }
}

impl<'a> Field<'a> {
    pub fn child(&self, key: &str) -> Self {
        let found = self
            .value
            .as_object()
            .and_then(|map| map.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key)));
        let (key, value) = found.map_or((key, &Json::Null), |(name, value)| (name, value));
        Self {
            path: format!("{}.{key}", self.path),
            value,
        }
    }

    pub fn at(&self, path: &str) -> Self {
        path.split('.')
            .fold(self.clone(), |field, key| field.child(key))
    }

    pub fn uses_legacy_oauth(&self) -> bool {
        self.at("oauthConfig.clientID").is_empty()
    }

    /// Absent, or Go's zero value. A value of the wrong type is not empty, so that it is reported once.
    pub fn is_empty(&self) -> bool {
        let value = self.value;
        value.is_null()
            || value == false
            || value == 0
            || value == ""
            || value.as_array().is_some_and(Vec::is_empty)
    }

    pub fn is_true(&self) -> bool {
        self.value == true
    }

    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    pub fn texts(&self) -> Vec<&'a str> {
        self.value
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Json::as_str)
            .map(str::trim)
            .collect()
    }

    pub fn fault(&self, fix: impl std::fmt::Display) -> Finding {
        Id::Backend.finding(fix.to_string()).at(&self.path)
    }
}
