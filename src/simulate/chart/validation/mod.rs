//! What the API server refuses in the standard kinds, as tables of [`Rule`]s for each type of its API.
//!
//! A rule is only here if it refuses for certain, on any cluster. `tests/e2e/check_validation.rs`
//! holds each against a real API server.

mod container;
mod field;
mod metadata;
mod names;
mod others;
mod pod;
mod rule;
mod schedule;
mod scheduling;
mod volumes;
mod workloads;

use serde_json::Value;

use self::field::{Faults, Field};
use self::names::Name;
use self::rule::{Rule, Table};
use crate::finding::{Finding, Id};
use crate::simulate::fields::group_and_kind;

pub fn check(object: &Value) -> Vec<Finding> {
    let mut faults = Faults::default();
    let root = Field::root(object);
    let kind = group_and_kind(object);
    let name = root.get("metadata").get("name");
    // A controller's pod has only the start of a name.
    if name.is_set() {
        faults.name(&name, name.text(), Name::of_kind(kind));
    }
    if kind == ("", "Service")
        && name
            .text()
            .starts_with(|first: char| first.is_ascii_digit())
    {
        let message = "older versions of Kubernetes, 1.34 among them, refuse a Service whose name begins with a digit";
        faults.add(
            Id::VersionDependent,
            &name,
            message,
            "begin it with a letter",
        );
    }
    Rule::Each(metadata::METADATA).check(&mut faults, &root, &root.get("metadata"));
    Rule::Each(table_of(kind)).check(&mut faults, &root, &root);
    faults.into_findings()
}

fn table_of(group_and_kind: (&str, &str)) -> Table {
    match group_and_kind {
        ("", "Pod") => pod::POD,
        ("apps", "Deployment") => workloads::DEPLOYMENT,
        ("apps", "StatefulSet") => workloads::STATEFUL_SET,
        ("apps", "ReplicaSet" | "DaemonSet") => workloads::REPLICATED,
        ("batch", "Job") => workloads::JOB,
        ("batch", "CronJob") => workloads::CRON_JOB,
        ("", "Service") => others::SERVICE,
        ("", "ConfigMap") => others::CONFIG_MAP,
        ("", "Secret") => others::SECRET,
        ("", "PersistentVolumeClaim") => volumes::CLAIM,
        ("rbac.authorization.k8s.io", "Role") => others::ROLE,
        ("rbac.authorization.k8s.io", "RoleBinding") => others::BINDING,
        _ => &[],
    }
}
