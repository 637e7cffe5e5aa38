//! Objects as the API server would read them, and the places where two of them differ.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::object::Quantity;
use crate::text::clip;

const MAX_PATHS: usize = 8;
const MAX_PATH_LENGTH: usize = 200;

/// Maps whose keys are the user's, so that no key in them has a meaning of its own.
const FREE_MAPS: [&str; 5] = [
    "labels",
    "annotations",
    "nodeSelector",
    "matchLabels",
    "data",
];
/// A path stops here, because the keys of a Secret are part of its content.
const CONTENT: [&str; 3] = ["/data", "/stringData", "/binaryData"];

/// Drops what decodes as an absent field does, writes each quantity in one way, and sorts volumes
/// and mounts.
pub fn normal(object: &Value) -> Value {
    normal_field("", object)
}

fn normal_field(key: &str, value: &Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<_> = items.iter().map(|item| normal_field("", item)).collect();
            if matches!(key, "volumes" | "volumeMounts") {
                items.sort_by_cached_key(|item| {
                    ["name", "mountPath", "readOnly"].map(|field| item[field].to_string())
                });
            }
            items.into()
        }
        Value::Object(_) if FREE_MAPS.contains(&key) => value.clone(),
        Value::Object(amounts) if matches!(key, "limits" | "requests") => amounts
            .iter()
            .map(|(name, amount)| (name.clone(), quantity(amount)))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(field, value)| !is_default(key, field, value))
            .map(|(key, value)| (key.clone(), normal_field(key, value)))
            .filter(|(key, value)| !is_empty(key, value))
            .collect(),
        _ if matches!(key, "sizeLimit" | "divisor") => quantity(value),
        _ => value.clone(),
    }
}

fn is_default(owner: &str, key: &str, value: &Value) -> bool {
    match key {
        "apiVersion" => owner == "fieldRef" && value == "v1",
        "readOnly" => value == false,
        "key" | "operator" | "value" | "effect" => value == "",
        "schedulerName" => value == "" || value == "default-scheduler",
        "divisor" => value == "0",
        // The old spelling of serviceAccountName, which the API server fills in again.
        "serviceAccount" => true,
        _ => false,
    }
}

fn is_empty(key: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty() && key != "emptyDir",
        _ => false,
    }
}

fn quantity(amount: &Value) -> Value {
    let text = amount.as_str().map_or(amount.to_string(), String::from);
    match text.parse::<Quantity>() {
        Ok(quantity) => quantity.to_string().into(),
        Err(_) => amount.clone(),
    }
}

/// The first few JSON pointers at which two objects differ. They hold no value.
pub fn differing_paths(one: &Value, other: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    collect(one, other, "", &mut paths);
    paths
}

fn collect(one: &Value, other: &Value, path: &str, paths: &mut Vec<String>) {
    if one == other || paths.len() == MAX_PATHS {
        return;
    }
    match (one, other) {
        (Value::Object(left), Value::Object(right)) if !CONTENT.contains(&path) => {
            let keys: BTreeSet<_> = [left, right].into_iter().flat_map(Map::keys).collect();
            for key in keys {
                let step = key.replace('~', "~0").replace('/', "~1");
                collect(&one[key], &other[key], &format!("{path}/{step}"), paths);
            }
        }
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            for (index, (one, other)) in left.iter().zip(right).enumerate() {
                collect(one, other, &format!("{path}/{index}"), paths);
            }
        }
        _ => paths.push(clip(path, MAX_PATH_LENGTH)),
    }
}
