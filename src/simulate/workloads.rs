//! What controllers would create for a workload, and how many of each.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::fields::{group_and_kind, items, text};
use crate::text::clip;

const LEADER_WORKER_SET: (&str, &str) = ("leaderworkerset.x-k8s.io", "LeaderWorkerSet");
const RAY_CLUSTER: (&str, &str) = ("ray.io", "RayCluster");

/// Most claim templates or worker groups that are followed, as each becomes an object in memory.
pub const MAX_TEMPLATES: usize = 256;

/// An object, and how many like it exist at once.
type Made = (Value, u64);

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

/// Whether this is a custom resource whose pod templates we know how to find.
pub fn is_known_custom_workload(object: &Value) -> bool {
    matches!(group_and_kind(object), LEADER_WORKER_SET | RAY_CLUSTER)
}

pub fn has_too_many_templates(workload: &Value) -> bool {
    let lists = ["volumeClaimTemplates", "workerGroupSpecs"];
    lists
        .iter()
        .any(|list| items(&workload["spec"][list]).len() > MAX_TEMPLATES)
}

fn first_templates(list: &Value) -> impl Iterator<Item = &Value> {
    items(list).iter().take(MAX_TEMPLATES)
}

/// Each distinct pod, and a StatefulSet's claims.
pub fn offspring(workload: &Value) -> Vec<Made> {
    let spec = &workload["spec"];
    let copies = match group_and_kind(workload) {
        LEADER_WORKER_SET => return leaders_and_workers(workload),
        RAY_CLUSTER => return ray_pods(workload),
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
    vec![(pod, copies)]
}

/// A number of replicas, which is 1 unless it is given.
fn count(value: &Value) -> u64 {
    value.as_f64().map_or(1, |number| number as u64)
}

fn running_pods(job: &Value) -> u64 {
    if job["suspend"] == true {
        return 0;
    }
    count(&job["parallelism"]).min(job["completions"].as_u64().unwrap_or(u64::MAX))
}

/// No longer than a valid one, since every object that is made repeats it.
fn name(workload: &Value) -> String {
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

fn generated_pod(workload: &Value, template: &Value, role: &str) -> Value {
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
    for template in first_templates(templates) {
        let mut claim = from_template(set, template, "PersistentVolumeClaim");
        claim["metadata"]["name"] = claim_name(template, &pod_name).into();
        made.push((claim, copies));
    }
    add_claim_volumes(&mut pod, &pod_name, templates);
    pod["metadata"]["name"] = pod_name.into();
    made.push((pod, copies));
    made
}

fn claim_name(template: &Value, pod_name: &str) -> String {
    format!("{}-{pod_name}", text(&template["metadata"]["name"]))
}

/// A volume for each claim template, in place of any of the pod's own with that name.
fn add_claim_volumes(pod: &mut Value, pod_name: &str, templates: &Value) {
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

/// Each replica is a group of `size` pods. Without a template of its own, its leader is a worker.
fn leaders_and_workers(set: &Value) -> Vec<Made> {
    let groups = count(&set["spec"]["replicas"]);
    let group = &set["spec"]["leaderWorkerTemplate"];
    let pod = |template: &str, role| {
        let mut pod = generated_pod(set, &group[template], role);
        add_claim_volumes(&mut pod, &name(set), &group["volumeClaimTemplates"]);
        pod
    };
    let mut workers = count(&group["size"]);
    let mut made = Vec::new();
    if !group["leaderTemplate"].is_null() {
        made.push((pod("leaderTemplate", "leader-"), groups));
        workers = workers.saturating_sub(1);
    }
    made.push((
        pod("workerTemplate", "worker-"),
        groups.saturating_mul(workers),
    ));
    made
}

fn ray_pods(cluster: &Value) -> Vec<Made> {
    let spec = &cluster["spec"];
    let head = generated_pod(cluster, &spec["headGroupSpec"]["template"], "head-");
    let mut made = vec![(head, 1)];
    for group in first_templates(&spec["workerGroupSpecs"]) {
        let least = group["minReplicas"].as_u64().unwrap_or(0);
        let most = group["maxReplicas"].as_u64().unwrap_or(u64::MAX);
        let replicas = group["replicas"].as_u64().unwrap_or(0).max(least).min(most);
        let role = format!("{}-worker-", text(&group["groupName"]).to_lowercase());
        let worker = generated_pod(cluster, &group["template"], &role);
        made.push((worker, replicas.saturating_mul(count(&group["numOfHosts"]))));
    }
    made
}
