//! What an API server does to a pod before any webhook, as far as a policy can see it: defaults,
//! and the plugins ServiceAccount and DefaultTolerationSeconds.
//!
//! Values of the wrong type are left for the policies to refuse.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::fields::{items, text};
use crate::object::{CONTAINER_LISTS, TOKEN_VOLUME_PREFIX};

type Fields = Map<String, Value>;

const TOKEN_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub fn fill_pod(pod: &mut Value, tokenless_accounts: &BTreeSet<String>) {
    let Some(spec) = pod.get_mut("spec").and_then(Value::as_object_mut) else {
        return;
    };
    let old_field = spec.get("serviceAccount").filter(|name| is_set(name));
    let account = old_field.cloned().unwrap_or("default".into());
    fill(spec, "serviceAccountName", account);
    fill(spec, "schedulerName", "default-scheduler".into());
    fill(spec, "terminationGracePeriodSeconds", 30.into());
    let host_network = field(spec, "hostNetwork") == true;
    for list in CONTAINER_LISTS {
        for container in objects(spec, list) {
            fill_container(container, host_network);
        }
    }
    let account_allows = !tokenless_accounts.contains(text(field(spec, "serviceAccountName")));
    let pod_allows = field(spec, "automountServiceAccountToken").as_bool();
    if pod_allows.unwrap_or(account_allows) {
        mount_token(spec);
    }
    tolerate_briefly(spec, "node.kubernetes.io/not-ready");
    tolerate_briefly(spec, "node.kubernetes.io/unreachable");
}

/// Whether a pod has its API token although it says that it has none. NVCA's webhook sets the field
/// only after the API server has added the volume.
pub fn keeps_token_regardless(pod: &Value) -> bool {
    let spec = &pod["spec"];
    spec["automountServiceAccountToken"] == false && token_volume(&spec["volumes"]).is_some()
}

fn token_volume(volumes: &Value) -> Option<&str> {
    let mut names = items(volumes).iter().map(|volume| text(&volume["name"]));
    names.find(|name| name.starts_with(TOKEN_VOLUME_PREFIX))
}

fn mount_token(spec: &mut Fields) {
    let existing = token_volume(field(spec, "volumes")).map(String::from);
    let has_volume = existing.is_some();
    let name = existing.unwrap_or(format!("{TOKEN_VOLUME_PREFIX}xxxxx"));
    let mut is_mounted = false;
    for list in CONTAINER_LISTS {
        for container in objects(spec, list) {
            let mounts = items(field(container, "volumeMounts"));
            if mounts
                .iter()
                .all(|mount| mount["mountPath"] != TOKEN_FOLDER)
            {
                let mount = json!({"name": name, "mountPath": TOKEN_FOLDER, "readOnly": true});
                push(container, "volumeMounts", mount);
                is_mounted = true;
            }
        }
    }
    if has_volume || !is_mounted {
        return;
    }
    let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace}]}},
    ]);
    let volume = json!({"name": name, "projected": {"defaultMode": 0o644, "sources": sources}});
    push(spec, "volumes", volume);
}

fn tolerate_briefly(spec: &mut Fields, taint: &str) {
    let is_or_any = |given: &Value, wanted: &str| !is_set(given) || given == wanted;
    let covers = |toleration: &Value| {
        is_or_any(&toleration["key"], taint) && is_or_any(&toleration["effect"], "NoExecute")
    };
    if !items(field(spec, "tolerations")).iter().any(covers) {
        let toleration = json!({
            "key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300,
        });
        push(spec, "tolerations", toleration);
    }
}

fn fill_container(container: &mut Fields, host_network: bool) {
    for port in objects(container, "ports") {
        fill(port, "protocol", "TCP".into());
        if host_network && field(port, "hostPort").as_i64().unwrap_or(0) == 0 {
            port.insert("hostPort".into(), field(port, "containerPort").clone());
        }
    }
    for variable in objects(container, "env") {
        let source = variable.get_mut("valueFrom");
        if let Some(Value::Object(reference)) = source.and_then(|from| from.get_mut("fieldRef")) {
            fill(reference, "apiVersion", "v1".into());
        }
    }
    if let Some(Value::Object(resources)) = container.get_mut("resources") {
        fill_resources(resources);
    }
}

fn fill_resources(resources: &mut Fields) {
    let lists = resources.values_mut().filter_map(Value::as_object_mut);
    for amount in lists.flat_map(Map::values_mut) {
        match amount {
            Value::Number(number) => *amount = number.to_string().into(),
            Value::Null => *amount = "0".into(),
            _ => {}
        }
    }
    let limits = field(resources, "limits").as_object().cloned();
    for (name, limit) in limits.unwrap_or_default() {
        fill(resources, "requests", json!({}));
        if let Some(Value::Object(requests)) = resources.get_mut("requests") {
            fill(requests, &name, limit);
        }
    }
}

fn field<'a>(owner: &'a Fields, key: &str) -> &'a Value {
    owner.get(key).unwrap_or(&Value::Null)
}

fn objects<'a>(
    owner: &'a mut Fields,
    list: &str,
) -> impl Iterator<Item = &'a mut Fields> + use<'a> {
    let items = owner.get_mut(list).and_then(Value::as_array_mut);
    items.into_iter().flatten().filter_map(Value::as_object_mut)
}

fn push(owner: &mut Fields, list: &str, item: Value) {
    fill(owner, list, json!([]));
    if let Some(Value::Array(items)) = owner.get_mut(list) {
        items.push(item);
    }
}

fn fill(owner: &mut Fields, key: &str, default: Value) {
    if !is_set(field(owner, key)) {
        owner.insert(key.into(), default);
    }
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != ""
}
