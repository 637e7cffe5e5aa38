//! Objects that many tests use.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::pki::Pair;

/// The release's name, and its namespace.
pub const NAME: &str = "nvca-webhook";
pub const HOST: &str = "nvca-webhook.nvca-webhook.svc";
pub const WORKLOAD_TYPE: &str = "nvca.nvcf.nvidia.io/workload-instance-type";
pub const CONFIGURATIONS: [&str; 2] = [
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
];

pub fn encode(text: impl AsRef<[u8]>) -> String {
    STANDARD.encode(text)
}

pub fn decode(value: &Value) -> String {
    String::from_utf8(STANDARD.decode(value.as_str().unwrap_or_default()).unwrap()).unwrap()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

pub fn yaml_objects(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple::<Value>(text)
        .unwrap()
        .into_iter()
        .filter(|object| !object.is_null())
        .collect()
}

pub fn api_version(kind: &str) -> &'static str {
    match kind {
        "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "NetworkPolicy" => "networking.k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "RuntimeClass" => "node.k8s.io/v1",
        "EndpointSlice" => "discovery.k8s.io/v1",
        "Certificate" | "ClusterIssuer" => "cert-manager.io/v1",
        "Proxy" => "config.openshift.io/v1",
        "NVCFBackend" => "nvcf.nvidia.io/v1",
        "MiniService" => "nvca.nvcf.nvidia.io/v1alpha1",
        "ICMSRequest" => "nvca.nvcf.nvidia.io/v2beta1",
        "AdmissionServer" | "CertificateRevocationRequest" => "nvca-webhook.io/v1alpha1",
        _ if kind.contains("Role") => "rbac.authorization.k8s.io/v1",
        _ if kind.starts_with("Mutating") || kind.starts_with("Validating") => {
            "admissionregistration.k8s.io/v1"
        }
        _ => "v1",
    }
}

/// `place` is `name` or `namespace/name`.
pub fn object(kind: &str, place: &str, fields: Value) -> Value {
    let metadata = place.split_once('/').map_or(
        json!({"name": place}),
        |(namespace, name)| json!({"namespace": namespace, "name": name}),
    );
    merged(
        json!({"apiVersion": api_version(kind), "kind": kind, "metadata": metadata}),
        fields,
    )
}

pub fn function_namespace(name: &str, kind: &str) -> Value {
    object(
        "Namespace",
        name,
        json!({"metadata": {"labels": {WORKLOAD_TYPE: kind}}}),
    )
}

pub fn metadata_config_map(namespace: &str, metadata: Value) -> Value {
    object(
        "ConfigMap",
        &format!("{namespace}/nvcf-miniservice-metadata"),
        json!({"data": {"metadata": metadata.to_string()}}),
    )
}

pub fn pod(place: &str) -> Value {
    let resources = json!({"limits": {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": "1"}});
    object(
        "Pod",
        place,
        json!({"spec": {"containers": [{"name": "app", "image": "app:1", "resources": resources}]}}),
    )
}

/// A Deployment, ReplicaSet, StatefulSet or Job of one [`pod`], labelled `app` with its name.
pub fn gpu_workload(kind: &str, place: &str) -> Value {
    let labels = json!({"app": place.rsplit('/').next()});
    let template = json!({"metadata": {"labels": labels}, "spec": pod(place)["spec"]});
    let spec = match kind {
        "Job" => json!({"template": merged(template, json!({"spec": {"restartPolicy": "Never"}}))}),
        _ => json!({"template": template, "selector": {"matchLabels": labels}}),
    };
    object(kind, place, json!({"spec": spec}))
}

/// A pod without the API token's volume and mounts, which get a random name from the API server.
pub fn without_token(mut pod: Value) -> Value {
    fn remove_from(owner: &mut Value, key: &str) {
        let Some(items) = owner.get_mut(key).and_then(Value::as_array_mut) else {
            return;
        };
        items.retain(|item| {
            !item["name"]
                .as_str()
                .unwrap()
                .starts_with("kube-api-access-")
        });
        if items.is_empty() {
            owner.as_object_mut().unwrap().remove(key);
        }
    }
    let Some(spec) = pod.get_mut("spec") else {
        return pod;
    };
    remove_from(spec, "volumes");
    for role in ["initContainers", "containers"] {
        let containers = spec.get_mut(role).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten() {
            remove_from(container, "volumeMounts");
        }
    }
    pod
}

pub fn tolerates_gpus(pod: &Value) -> bool {
    list(&pod["spec"]["tolerations"])
        .iter()
        .any(|toleration| toleration["key"] == "nvidia.com/gpu")
}

pub fn tls_secret(place: &str, pair: &Pair, ca: Option<&str>) -> Value {
    object(
        "Secret",
        place,
        json!({"data": {"tls.crt": encode(&pair.cert), "tls.key": encode(&pair.key), "ca.crt": ca.map(encode)}}),
    )
}

pub fn review(object: &Value) -> Value {
    let group = object["apiVersion"]
        .as_str()
        .unwrap()
        .split_once('/')
        .map_or("", |(group, _)| group);
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "CREATE", "kind": {"group": group, "kind": object["kind"]},
        "namespace": object["metadata"]["namespace"], "object": object,
    }})
}

pub fn condition(object: &Value, kind: &str) -> Value {
    list(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == kind)
        .cloned()
        .unwrap_or_default()
}
