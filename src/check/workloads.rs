//! What Kubernetes' controllers would create for a workload.

use serde_json::{Value, json};

/// A JSON pointer to the workload's pod template.
pub fn template_pointer(group: &str, kind: &str) -> Option<&'static str> {
    match (group, kind) {
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet")
        | ("batch", "Job")
        | ("", "ReplicationController") => Some("/spec/template"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}

/// One pod, and a StatefulSet's claims for it.
pub fn offspring(workload: &Value, group: &str, kind: &str) -> Vec<Value> {
    let Some(pointer) = template_pointer(group, kind) else {
        return Vec::new();
    };
    let name = workload["metadata"]["name"]
        .as_str()
        .or(workload["metadata"]["generateName"].as_str())
        .unwrap_or_default();
    let from = |template: &Value, kind: &str, name_key: &str, name: String| {
        let (labels, annotations) = (
            &template["metadata"]["labels"],
            &template["metadata"]["annotations"],
        );
        let namespace = &workload["metadata"]["namespace"];
        let mut metadata = json!({name_key: name, "namespace": namespace, "labels": labels, "annotations": annotations});
        metadata
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": template["spec"]})
    };
    let template = workload.pointer(pointer).unwrap_or(&Value::Null);
    if kind != "StatefulSet" {
        let mut pod = from(template, "Pod", "generateName", format!("{name}-"));
        if kind == "Job" {
            pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "batch/v1", "kind": kind, "name": name, "uid": "not-yet-known"}]);
        }
        return vec![pod];
    }

    let mut pod = from(template, "Pod", "name", format!("{name}-0"));
    let (mut made, mut volumes) = (Vec::new(), Vec::new());
    for claim in workload["spec"]["volumeClaimTemplates"]
        .as_array()
        .into_iter()
        .flatten()
    {
        let volume = claim["metadata"]["name"].as_str().unwrap_or_default();
        made.push(from(
            claim,
            "PersistentVolumeClaim",
            "name",
            format!("{volume}-{name}-0"),
        ));
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": format!("{volume}-{name}-0")}}));
    }
    if !volumes.is_empty() && pod["spec"].is_object() {
        let claimed: std::collections::BTreeSet<_> = volumes
            .iter()
            .map(|volume| volume["name"].to_string())
            .collect();
        volumes.extend(
            pod["spec"]["volumes"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|own| !claimed.contains(&own["name"].to_string()))
                .cloned(),
        );
        pod["spec"]["volumes"] = volumes.into();
    }
    made.push(pod);
    made
}
