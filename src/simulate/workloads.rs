//! What controllers would create for a workload, and how many of each.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::custom_workloads;
use super::fields::{entries, group_and_kind, items, text};
use crate::text::clip;

/// Most claim templates or worker groups that are followed, as each becomes an object in memory.
pub const MAX_TEMPLATES: usize = 256;

pub struct Made {
    pub object: Value,
    /// How many like it exist at once.
    pub copies: u64,
    /// Where its `spec` stands in the workload, such as `spec.template.spec`.
    pub spec_path: String,
}

impl Made {
    pub fn new(object: Value, copies: u64, spec_path: impl Into<String>) -> Self {
        Self {
            object,
            copies,
            spec_path: spec_path.into(),
        }
    }
}

/// A JSON pointer to the pod template of a built-in workload.
pub fn template_pointer(object: &Value) -> Option<&'static str> {
    match group_and_kind(object) {
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet")
        | ("batch", "Job")
        | ("", "ReplicationController") => Some("/spec/template"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}

pub fn has_too_many_templates(workload: &Value) -> bool {
    let spec = &workload["spec"];
    let lists = [
        &spec["volumeClaimTemplates"],
        &spec["workerGroupSpecs"],
        &spec["components"],
        &spec["template"]["cliques"],
    ];
    lists.iter().any(|list| items(list).len() > MAX_TEMPLATES)
        || entries(&spec["services"]).count() > MAX_TEMPLATES
}

pub fn first_templates(list: &Value) -> impl Iterator<Item = &Value> {
    items(list).iter().take(MAX_TEMPLATES)
}

/// Each distinct pod, and a StatefulSet's claims.
pub fn offspring(workload: &Value) -> Vec<Made> {
    if let Some(pods_of) = custom_workloads::find(workload) {
        return pods_of(workload);
    }
    let spec = &workload["spec"];
    let copies = match group_and_kind(workload) {
        ("apps", "StatefulSet") => return claims_and_pod(workload),
        ("batch", "Job") => running_pods(spec),
        ("batch", "CronJob") if spec["suspend"] == true => 0,
        ("batch", "CronJob") => running_pods(&spec["jobTemplate"]["spec"]),
        _ => count(&spec["replicas"]),
    };
    let Some(pointer) = template_pointer(workload) else {
        return Vec::new();
    };
    let template = workload.pointer(pointer).unwrap_or(&Value::Null);
    let mut pod = generated_pod(workload, template, "");
    if workload["kind"] == "Job" {
        let name = name(workload);
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "unknown"}]);
    }
    vec![Made::new(
        pod,
        copies,
        pointer[1..].replace('/', ".") + ".spec",
    )]
}

/// A number of replicas, which is 1 unless it is given.
pub fn count(value: &Value) -> u64 {
    value.as_f64().map_or(1, |number| number as u64)
}

fn running_pods(job: &Value) -> u64 {
    if job["suspend"] == true {
        return 0;
    }
    count(&job["parallelism"]).min(job["completions"].as_u64().unwrap_or(u64::MAX))
}

/// No longer than a valid one, since every object that is made repeats it.
pub fn name(workload: &Value) -> String {
    let metadata = &workload["metadata"];
    let name = metadata["name"].as_str();
    clip(name.unwrap_or(text(&metadata["generateName"])), 253)
}

/// An object without a name.
fn from_template(workload: &Value, template: &Value, kind: &str) -> Value {
    let mut metadata = json!({});
    for (key, value) in [
        ("namespace", &workload["metadata"]["namespace"]),
        ("labels", &template["metadata"]["labels"]),
        ("annotations", &template["metadata"]["annotations"]),
    ] {
        if !value.is_null() {
            metadata[key] = value.clone();
        }
    }
    json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": template["spec"]})
}

pub fn generated_pod(workload: &Value, template: &Value, role: &str) -> Value {
    let mut pod = from_template(workload, template, "Pod");
    pod["metadata"]["generateName"] = format!("{}-{role}", name(workload)).into();
    pod
}

fn claims_and_pod(set: &Value) -> Vec<Made> {
    let copies = count(&set["spec"]["replicas"]);
    let pod_name = format!("{}-0", name(set));
    let mut pod = from_template(set, &set["spec"]["template"], "Pod");
    let mut made = Vec::new();
    let templates = &set["spec"]["volumeClaimTemplates"];
    for (index, template) in first_templates(templates).enumerate() {
        let mut claim = from_template(set, template, "PersistentVolumeClaim");
        claim["metadata"]["name"] = claim_name(template, &pod_name).into();
        made.push(Made::new(
            claim,
            copies,
            format!("spec.volumeClaimTemplates[{index}].spec"),
        ));
    }
    add_claim_volumes(&mut pod, &pod_name, templates);
    pod["metadata"]["name"] = pod_name.into();
    made.push(Made::new(pod, copies, "spec.template.spec"));
    made
}

fn claim_name(template: &Value, pod_name: &str) -> String {
    format!("{}-{pod_name}", text(&template["metadata"]["name"]))
}

/// A volume for each claim template, in place of any of the pod's own with that name.
pub fn add_claim_volumes(pod: &mut Value, pod_name: &str, templates: &Value) {
    let mut volumes = Vec::new();
    let mut claimed = BTreeSet::new();
    for template in first_templates(templates) {
        let name = text(&template["metadata"]["name"]);
        let claim = json!({"claimName": claim_name(template, pod_name)});
        volumes.push(json!({"name": name, "persistentVolumeClaim": claim}));
        claimed.insert(name);
    }
    if !volumes.is_empty() && pod["spec"].is_object() {
        let own = items(&pod["spec"]["volumes"]).iter();
        let unclaimed = own.filter(|volume| !claimed.contains(text(&volume["name"])));
        volumes.extend(unclaimed.cloned());
        pod["spec"]["volumes"] = volumes.into();
    }
}
