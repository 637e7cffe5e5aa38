//! A field with its path, and the faults that are found in fields.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Name;
use crate::finding::{Finding, Id};
use crate::simulate::fields::{entries, items, text};
use crate::text::clip;

/// More than one object's report takes.
const MAX_FAULTS: usize = 250;

/// A value, null if it is absent, and where it stands.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self {
            value,
            path: String::new(),
        }
    }

    pub fn get(&self, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self {
            value: &self.value[key],
            path: format!("{}{dot}{}", self.path, clip(key, 100)),
        }
    }

    /// The fields at a path such as `a.b|c[].d`: a step may name several keys, and `[]` stands for
    /// each item of a list. Only the last step may be absent.
    pub fn select(&self, path: &str) -> Vec<Self> {
        let mut found = vec![self.clone()];
        for step in path.split_terminator('.') {
            found.retain(|field| field.value.is_object());
            let keys = step.trim_end_matches("[]").split('|');
            found = found
                .iter()
                .flat_map(|field| keys.clone().map(|key| field.get(key)))
                .collect();
            if step.ends_with("[]") {
                found = found.iter().flat_map(Self::items).collect();
            }
        }
        found
    }

    pub fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let path = self.path.clone();
        let listed = items(self.value).iter().enumerate();
        listed.map(move |(index, value)| Self {
            value,
            path: format!("{path}[{index}]"),
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> {
        entries(self.value).map(|(key, _)| (key.as_str(), self.get(key)))
    }

    pub fn text(&self) -> &'a str {
        text(self.value)
    }

    /// Absent, it is 0.
    pub fn number(&self) -> i64 {
        self.value.as_i64().unwrap_or(0)
    }

    /// Go cannot tell an empty string or list from an absent one, unless it is an item of a list.
    pub fn is_set(&self) -> bool {
        match self.value {
            Value::Null => false,
            Value::String(text) => !text.is_empty() || self.path.ends_with(']'),
            Value::Array(items) => !items.is_empty(),
            _ => true,
        }
    }
}

#[derive(Default)]
pub struct Faults {
    found: Vec<Finding>,
    /// Under which the rule at hand holds, such as ` where type is "Recreate"`.
    pub condition: String,
}

impl Faults {
    pub fn add(&mut self, id: Id, field: &Field, message: &str, fix: &str) {
        if self.found.len() < MAX_FAULTS {
            let error = id.finding(format!("{message}{}", self.condition));
            self.found.push(error.at(&field.path).fix(fix));
        }
    }

    pub fn into_findings(self) -> Vec<Finding> {
        self.found
    }

    /// `name` is the field's value or its key.
    pub fn name(&mut self, field: &Field, name: &str, form: Name) {
        if !form.accepts(name) {
            let message = format!("{:?} is not valid here", clip(name, 100));
            self.add(Id::BadName, field, &message, &form.advice());
        }
    }

    /// Notes what must not have been seen before.
    pub fn unique(&mut self, field: &Field, key: String, seen: &mut BTreeSet<String>) {
        let message = format!("{} is used twice", clip(&key, 100));
        if !seen.insert(key) {
            self.add(
                Id::Duplicate,
                field,
                &message,
                "change or remove one of the two",
            );
        }
    }
}
