//! Lenient access to an object's fields: one that is absent or of another type reads as empty.

use serde_json::{Map, Value, json};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> + Clone {
    value.as_object().into_iter().flatten()
}

/// The API group and the kind. The core group is empty.
pub fn group_and_kind(object: &Value) -> (&str, &str) {
    let group = text(&object["apiVersion"]).split_once('/');
    (group.map_or("", |(group, _)| group), text(&object["kind"]))
}

/// The map under `key`, which is made if it is absent. `None` if either has another type.
pub fn map_mut<'a>(owner: &'a mut Value, key: &str) -> Option<&'a mut Map<String, Value>> {
    section_mut(owner, key)?.as_object_mut()
}

/// Like [`map_mut`], to go further down.
pub fn section_mut<'a>(owner: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    let value = owner.as_object_mut()?.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = json!({});
    }
    Some(value)
}
