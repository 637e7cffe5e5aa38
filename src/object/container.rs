//! A container: its resources, environment and mounts.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Quantity, Result};
use crate::json::{Value, object};

pub struct Container<'a>(pub Value<'a>);

/// A container's limits or requests: each amount by value, and as it is written.
pub type Resources<'a> = BTreeMap<Cow<'a, str>, (Quantity, Value<'a>)>;

/// Reads `resources.limits` or `resources.requests` of a container or of a pod spec.
pub fn resources_of<'a>(owner: &Value<'a>, list: &str) -> Result<Resources<'a>> {
    let mut resources = Resources::new();
    for (name, written) in owner.at(&["resources", list])?.members()? {
        let text = written.number().or_else(|| written.string().ok()?);
        let amount = text.and_then(|text| text.parse().ok());
        let amount = amount.ok_or_else(|| written.must_be("a quantity such as 2, 500m or 4Gi"))?;
        resources.insert(name, (amount, written));
    }
    Ok(resources)
}

impl<'a> Container<'a> {
    pub fn name(&self) -> Result<Cow<'a, str>> {
        self.0.text("name")
    }

    /// Reads the list `limits` or `requests`.
    pub fn resources(&self, list: &str) -> Result<Resources<'a>> {
        resources_of(&self.0, list)
    }

    /// Whether some limit or request passes `test`.
    pub fn has_resource(&self, test: impl Fn(&str, Quantity) -> bool) -> Result<bool> {
        let has = |list| {
            Ok(self
                .resources(list)?
                .iter()
                .any(|(name, (amount, _))| test(name, *amount)))
        };
        Ok(has("limits")? || has("requests")?)
    }

    /// Sets one amount in `limits` or `requests`. An absent amount removes it.
    pub fn set_resource(
        &mut self,
        list: &'a str,
        name: impl Into<Cow<'a, str>>,
        amount: Value<'a>,
    ) -> Result<()> {
        self.0
            .edit(&["resources", list], |list| list.set(name, amount))
    }

    pub fn has_env(&self, name: &str) -> Result<bool> {
        self.0
            .get("env")?
            .any(|entry| Ok(entry.text("name")? == name))
    }
}

/// An `env` entry. Like Kubernetes, it leaves an empty value out.
pub fn env_var<'a>(name: &'a str, value: impl Into<Cow<'a, str>>) -> Value<'a> {
    let value = Some(value.into()).filter(|value| !value.is_empty());
    object([
        ("name", name.into()),
        ("value", value.map(Value::from).unwrap_or_default()),
    ])
}

/// A `volumeMounts` entry.
pub fn mount<'a>(volume: &'a str, path: &'a str, read_only: bool) -> Value<'a> {
    let read_only = if read_only {
        true.into()
    } else {
        Value::default()
    };
    object([
        ("name", volume.into()),
        ("mountPath", path.into()),
        ("readOnly", read_only),
    ])
}
