//! An object's shape: all that a rule could act on, without the names and ids that it only copies. Pure.

use std::cmp::Reverse;

use serde_json::{Value, json};

use crate::object::TOKEN_VOLUME_PREFIX;
use crate::policy::registration::Labels;
use crate::simulate::fields::{entries, text};
use crate::text::sha256;

/// The labels and annotations that say whose an object is. NVCA also spells them as `NCA_ID`.
const IDENTITY: [&str; 6] = [
    "nca-id",
    "function-id",
    "function-version-id",
    "function-name",
    "task-id",
    "task-name",
];
/// They differ between any two stored objects.
const BOOKKEEPING: [&str; 4] = [
    "resourceVersion",
    "creationTimestamp",
    "generation",
    "selfLink",
];
const UUID_LENGTH: usize = 36;

/// Makes the shapes of one namespace's objects.
pub struct Shapes {
    names: Vec<String>,
    /// The shape of its labels and its metadata.
    namespace: String,
}

impl Shapes {
    /// Without the text of its metadata, a namespace is like no other.
    pub fn new(namespace: &str, labels: &Labels, metadata: Option<&str>) -> Self {
        let Some(metadata) = metadata else {
            return Self {
                names: Vec::new(),
                namespace: namespace.into(),
            };
        };
        let metadata = serde_json::from_str(metadata).unwrap_or(json!(metadata));
        let own = json!({"labels": labels});
        let names = Vec::from_iter(
            identity(&own)
                .chain(identity(&metadata))
                .chain([namespace.into()]),
        );
        Self {
            namespace: digest(&json!([own, metadata]), names.clone()),
            names,
        }
    }

    /// `name` is the object's own, unless a rule goes by it.
    pub fn of(&self, object: &Value, sender: &str, name: Option<&str>) -> String {
        let mut names = self.names.clone();
        names.extend(identity(&object["metadata"]).chain(name.map(String::from)));
        digest(&json!([self.namespace, sender, object]), names)
    }
}

fn identity(metadata: &Value) -> impl Iterator<Item = String> {
    let all = entries(&metadata["labels"]).chain(entries(&metadata["annotations"]));
    all.filter(|(key, _)| IDENTITY.contains(&key.to_lowercase().replace('_', "-").as_str()))
        .map(|(_, value)| text(value).to_owned())
}

fn digest(value: &Value, mut names: Vec<String>) -> String {
    // No label's value or name is longer, and a tenant's annotation must not make the search slow.
    names.retain(|name| (1..=253).contains(&name.len()));
    names.sort_by_key(|name| Reverse(name.len()));
    names.truncate(32);
    sha256(masked(value, &names).to_string().as_bytes())
}

fn masked(value: &Value, names: &[String]) -> Value {
    match value {
        Value::String(text) if text.starts_with(TOKEN_VOLUME_PREFIX) => TOKEN_VOLUME_PREFIX.into(),
        Value::String(text) => mask(text, names).into(),
        Value::Array(items) => items.iter().map(|item| masked(item, names)).collect(),
        Value::Object(variable)
            if variable.get("value").is_some() && is_credential(text(&value["name"])) =>
        {
            json!({"name": value["name"]})
        }
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| !BOOKKEEPING.contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), masked(value, names)))
            .collect(),
        other => other.clone(),
    }
}

/// Each instance has its own, and no rule reads one.
fn is_credential(variable: &str) -> bool {
    let words = [
        "TOKEN",
        "KEY",
        "SECRET",
        "PASSWORD",
        "CREDENTIAL",
        "CREDENTIALS",
    ];
    variable.split('_').any(|word| words.contains(&word))
}

/// Replaces each UUID and each of the names, where it is not part of a longer word.
fn mask(text: &str, names: &[String]) -> String {
    let is_in_word = |c: char| c.is_ascii_alphanumeric();
    let mut out = String::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let named = names
            .iter()
            .filter(|name| rest.starts_with(*name))
            .map(String::len);
        let mut lengths = named.chain(starts_with_uuid(rest).then_some(UUID_LENGTH));
        let length = match lengths.find(|length| !rest[*length..].starts_with(is_in_word)) {
            Some(length) => {
                out.push('\0');
                length
            }
            None => {
                let word = rest
                    .find(|c| !is_in_word(c))
                    .unwrap_or(rest.len())
                    .max(first.len_utf8());
                out += &rest[..word];
                word
            }
        };
        rest = &rest[length..];
    }
    out
}

fn starts_with_uuid(text: &str) -> bool {
    let fits = |(at, byte): (usize, &u8)| match at {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.as_bytes()
        .get(..UUID_LENGTH)
        .is_some_and(|start| start.iter().enumerate().all(fits))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(number: u32, account: &str, name: &str, class: &str, scheduler: &str) -> String {
        let id = format!("{number:08}-0000-4000-8000-000000000000");
        let labels = Labels::from([
            ("NCA_ID".into(), format!("nca-{account}-nca")),
            ("function-id".into(), id.clone()),
        ]);
        let metadata = json!({"annotations": {"nca-id": account}, "labels": labels, "schedulerName": scheduler});
        let object = json!({
            "metadata": {"name": name, "uid": id, "resourceVersion": number.to_string()},
            "spec": {"hostname": format!("{name}-0.sr-{number}"), "runtimeClassName": class, "env": [{"name": "NVCF_WORKER_TOKEN", "value": format!("t{number}")}]},
        });
        Shapes::new(
            &format!("sr-{number}"),
            &labels,
            Some(&metadata.to_string()),
        )
        .of(&object, "me", Some(name))
    }

    #[test]
    fn only_names_and_ids_may_differ_within_a_shape() {
        let first = shape(1, "acme", "web", "kata", "kai");
        assert_eq!(first, shape(22, "é", "kat", "kata", "kai"));
        assert_ne!(first, shape(1, "acme", "web", "runc", "kai"));
        assert_ne!(first, shape(1, "acme", "web", "kata", "other"));
    }
}
