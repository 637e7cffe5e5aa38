//! Takes out of an object what may be a credential, before a report shows it.

use std::borrow::Cow;

use serde_json::Value;

pub const HIDDEN: &str = "(hidden)";
/// kubectl keeps a copy of the whole object in this annotation.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The fields of a Secret that say what it is. Any other may be its content, under a misspelt key too.
pub const SECRETS_HEADING: [&str; 5] = ["apiVersion", "kind", "metadata", "type", "immutable"];

/// The object without a Secret's values. Their keys stay.
pub fn without_secrets(object: &Value) -> Cow<'_, Value> {
    if !is_secret(object) && object.get("items").is_none() {
        return Cow::Borrowed(object);
    }
    let mut object = object.clone();
    hide_secrets(&mut object);
    Cow::Owned(object)
}

fn is_secret(object: &Value) -> bool {
    let kind = object.get("kind").and_then(Value::as_str);
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case("Secret"))
}

fn hide_secrets(object: &mut Value) {
    if !is_secret(object) {
        let items = object.get_mut("items").and_then(Value::as_array_mut);
        return items.into_iter().flatten().for_each(hide_secrets);
    }
    for (key, value) in object.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "metadata" => hide_variables(value),
            key if SECRETS_HEADING.contains(&key) => {}
            _ => hide_all(value),
        }
    }
}

/// Hides the value of each variable, a container's arguments, and kubectl's copy of both.
pub fn hide_variables(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(hide_variables),
        Value::Object(fields) => {
            for (key, value) in fields {
                match key.as_str() {
                    "env" => hide_values_in_env(value),
                    "args" | "command" | LAST_APPLIED => hide_all(value),
                    _ => hide_variables(value),
                }
            }
        }
        _ => {}
    }
}

fn hide_values_in_env(env: &mut Value) {
    let variables = env.as_array_mut().into_iter().flatten();
    variables
        .filter_map(|variable| variable.get_mut("value"))
        .for_each(hide_all);
}

fn hide_all(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(hide_all),
        Value::Object(fields) => fields.values_mut().for_each(hide_all),
        Value::Null => {}
        scalar => *scalar = HIDDEN.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_keeps_only_its_keys_also_in_a_list_and_under_a_misspelt_field() {
        let secret = json!({"kind": "Secret", "type": "Opaque", "stringdata": {"a": 1234},
            "metadata": {"name": "s", "annotations": {LAST_APPLIED: "1234"}}});
        let shown = json!({"kind": "Secret", "type": "Opaque", "stringdata": {"a": HIDDEN},
            "metadata": {"name": "s", "annotations": {LAST_APPLIED: HIDDEN}}});
        assert_eq!(*without_secrets(&secret), shown);
        assert_eq!(
            *without_secrets(&json!({"items": [secret]})),
            json!({"items": [shown]})
        );
    }
}
