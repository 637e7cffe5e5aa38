//! The defaults that an API server fills in before any webhook, as far as a policy can see them.

use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

/// Values of the wrong type are left for the policies to refuse.
pub fn fill_pod(pod: &mut Value) {
    let Some(spec) = pod.get_mut("spec").and_then(Value::as_object_mut) else {
        return;
    };
    let account = spec
        .get("serviceAccount")
        .filter(|name| is_set(name))
        .cloned();
    fill(
        spec,
        "serviceAccountName",
        account.unwrap_or("default".into()),
    );
    fill(spec, "schedulerName", "default-scheduler".into());
    fill(spec, "terminationGracePeriodSeconds", 30.into());
    for list in ["initContainers", "containers"] {
        objects(spec, list).for_each(fill_container);
    }
    for key in [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
    ] {
        let is_or_any = |toleration: &Fields, field, value: &str| {
            toleration
                .get(field)
                .is_none_or(|given| !is_set(given) || given == value)
        };
        if !objects(spec, "tolerations").any(|toleration| {
            is_or_any(toleration, "key", key) && is_or_any(toleration, "effect", "NoExecute")
        }) {
            fill(spec, "tolerations", json!([]));
            let toleration = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
            spec.get_mut("tolerations")
                .and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|list| list.push(toleration.clone()));
        }
    }
}

fn fill_container(container: &mut Fields) {
    objects(container, "ports").for_each(|port| fill(port, "protocol", "TCP".into()));
    for variable in objects(container, "env") {
        let field = variable
            .get_mut("valueFrom")
            .and_then(|source| source.get_mut("fieldRef")?.as_object_mut());
        field
            .into_iter()
            .for_each(|field| fill(field, "apiVersion", "v1".into()));
    }
    let Some(resources) = container
        .get_mut("resources")
        .and_then(Value::as_object_mut)
    else {
        return;
    };
    for amount in resources
        .values_mut()
        .filter_map(Value::as_object_mut)
        .flat_map(Map::values_mut)
    {
        match amount {
            Value::Number(number) => *amount = number.to_string().into(),
            Value::Null => *amount = "0".into(),
            _ => {}
        }
    }
    for (name, limit) in resources
        .get("limits")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default()
    {
        fill(resources, "requests", json!({}));
        resources
            .get_mut("requests")
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|requests| fill(requests, &name, limit.clone()));
    }
}

fn objects<'a>(
    owner: &'a mut Fields,
    list: &str,
) -> impl Iterator<Item = &'a mut Fields> + use<'a> {
    owner
        .get_mut(list)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
}

fn fill(owner: &mut Fields, key: &str, default: Value) {
    if !owner.get(key).is_some_and(is_set) {
        owner.insert(key.into(), default);
    }
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != ""
}
