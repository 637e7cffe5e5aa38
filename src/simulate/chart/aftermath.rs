//! What becomes of an object that every stage has accepted: at its creation, in time, or at the first update.

use std::collections::BTreeSet;

use serde_json::Value;

use super::pod_spec::PodSpec;
use crate::finding::{Finding, Id};
use crate::simulate::fields::{group_and_kind, items, text};
use crate::text::clip;

const DEFAULT_PROGRESS_DEADLINE: i64 = 600;

/// The lists that server-side apply treats as maps, and in which validation lets a key stand twice.
const CONTAINERS_MAPS: [(&str, &[&str]); 2] = [
    ("env", &["name"]),
    ("ports", &["containerPort", "protocol"]),
];
const PODS_MAPS: [(&str, &[&str]); 2] = [("imagePullSecrets", &["name"]), ("hostAliases", &["ip"])];

/// Only the worker's readiness decides health under `StatusByWorkerReadiness`, so these then fail nothing.
pub fn is_about_one_object(finding: &Finding) -> bool {
    matches!(
        finding.id,
        Id::JobTtl
            | Id::ForeignOwner
            | Id::RandomName
            | Id::ProbePort
            | Id::TinyAmount
            | Id::RootUser
            | Id::OtherSystem
            | Id::Paused
    )
}

/// Of a claim, and of a StatefulSet's templates for them.
pub fn storage_classes(object: &Value) -> Vec<Finding> {
    let own = (object["kind"] == "PersistentVolumeClaim").then(|| ("spec".to_owned(), object));
    let templates = items(&object["spec"]["volumeClaimTemplates"])
        .iter()
        .enumerate();
    let claims = own.into_iter().chain(
        templates.map(|(index, claim)| (format!("spec.volumeClaimTemplates[{index}].spec"), claim)),
    );

    let named = claims
        .map(|(path, claim)| (path, text(&claim["spec"]["storageClassName"])))
        .filter(|(_, class)| !class.is_empty());
    let finding = |(path, class)| {
        let message = format!(
            "the claim is never bound in a cluster that lacks the class {}",
            clip(class, 253)
        );
        Id::ClusterClass
            .finding(message)
            .at(format!("{path}.storageClassName"))
    };
    named.map(finding).collect()
}

/// A task ends, and is never updated.
pub fn check(object: &Value, is_task: bool) -> Vec<Finding> {
    let mut found = Vec::new();
    let metadata = &object["metadata"];
    if !items(&metadata["ownerReferences"]).is_empty() {
        let message = "no owner can be in the new namespace, so the object is collected as garbage, and a missing object fails the instance";
        found.push(
            Id::ForeignOwner
                .finding(message)
                .at("metadata.ownerReferences"),
        );
    }
    if !text(&metadata["resourceVersion"]).is_empty() {
        found.push(
            Id::ResourceVersion
                .finding("a new object may not have one")
                .at("metadata.resourceVersion"),
        );
    }
    if group_and_kind(object) == ("batch", "Job") && !is_task {
        found.extend(functions_job(&object["spec"]));
    }
    if let Some(spec) = PodSpec::of(object) {
        found.extend(classes(&spec));
        if object["kind"] == "Deployment" {
            found.extend(slow_startups(&spec, &object["spec"]));
        }
        if !is_task {
            found.extend(repeated_keys(&spec));
        }
    }
    found
}

fn functions_job(spec: &Value) -> Vec<Finding> {
    let mut found = vec![
        Id::JobUpdate
            .finding("cannot change, so an update of values that changes it never ends")
            .at("spec.template"),
    ];
    if !spec["ttlSecondsAfterFinished"].is_null() {
        let message = "the Job is deleted once it ends, and a missing object fails the function";
        found.push(
            Id::JobTtl
                .finding(message)
                .at("spec.ttlSecondsAfterFinished"),
        );
    }
    if spec["suspend"] == true {
        found.push(
            Id::SuspendedJob
                .finding("the function does not count as running before its Jobs have ended")
                .at("spec.suspend"),
        );
    }
    found
}

fn classes(spec: &PodSpec) -> Vec<Finding> {
    let at = |field| format!("{}.{field}", spec.path());
    let mut found = Vec::new();
    for field in ["priorityClassName", "runtimeClassName"] {
        let name = text(&spec.fields[field]);
        // Every cluster has its two system classes.
        if !matches!(
            name,
            "" | "system-cluster-critical" | "system-node-critical"
        ) {
            found.push(
                Id::ClusterClass
                    .finding(format!(
                        "no pod is made in a cluster that lacks the class {}",
                        clip(name, 253)
                    ))
                    .at(at(field)),
            );
        }
    }
    if spec.fields["priority"].as_i64().unwrap_or(0) != 0
        && text(&spec.fields["priorityClassName"]).is_empty()
    {
        found.push(
            Id::BarePriority
                .finding("only a priority class may give a pod one")
                .at(at("priority")),
        );
    }
    found
}

fn slow_startups(spec: &PodSpec, deployment: &Value) -> Vec<Finding> {
    let deadline = deployment["progressDeadlineSeconds"]
        .as_i64()
        .unwrap_or(DEFAULT_PROGRESS_DEADLINE);
    let mut found = Vec::new();
    for container in spec.containers() {
        let probe = &container.fields["startupProbe"];
        let number = |key, default| {
            probe[key]
                .as_i64()
                .filter(|number| *number > 0)
                .unwrap_or(default)
        };
        let allowed = number("periodSeconds", 10)
            .saturating_mul(number("failureThreshold", 3))
            .saturating_add(number("initialDelaySeconds", 0));
        if probe.is_object() && allowed > deadline {
            let message = format!(
                "allows {allowed} s, but the instance fails at the Deployment's progressDeadlineSeconds of {deadline}"
            );
            let fix = format!(
                "give the Deployment progressDeadlineSeconds: {}, which also leaves time to pull the image",
                allowed.saturating_add(DEFAULT_PROGRESS_DEADLINE)
            );
            found.push(
                Id::SlowStartup
                    .finding(message)
                    .at(spec.path_of(&container) + ".startupProbe")
                    .fix(fix),
            );
        }
    }
    found
}

fn repeated_keys(spec: &PodSpec) -> Vec<Finding> {
    let of_containers = spec
        .containers()
        .map(|container| (spec.path_of(&container), container.fields, CONTAINERS_MAPS));
    let mut found = Vec::new();
    for (path, owner, maps) in of_containers.chain([(spec.path(), spec.fields, PODS_MAPS)]) {
        for (list, keys) in maps {
            let key_of = |item: &Value| {
                let parts = keys
                    .iter()
                    .map(|key| &item[key])
                    .filter(|part| !part.is_null() && *part != "TCP");
                Vec::from_iter(parts.map(Value::to_string)).join("/")
            };
            let mut seen = BTreeSet::new();
            let mut listed = items(&owner[list]).iter().map(key_of).enumerate();
            if let Some((index, key)) = listed.find(|(_, key)| !seen.insert(key.clone())) {
                let message = format!(
                    "{} stands twice; the install passes, and every later change of values fails",
                    clip(&key, 100)
                );
                found.push(
                    Id::RepeatedKey
                        .finding(message)
                        .at(format!("{path}.{list}[{index}]")),
                );
            }
        }
    }
    found
}
