//! `check`: runs manifests through the same routes as the server, in the order that the API server calls them.

mod defaults;
mod dry_run;
mod environment;
mod input;
mod report;
mod workloads;

pub use dry_run::{Admission, admit_all};
pub use environment::{Environment, Options};
pub use input::{Manifest, Unreadable, read_all};
pub use report::{Format, Report};

/// The kinds that NVCA may create for a function by default, by apiVersion.
const CREATABLE: [(&str, &[&str]); 4] = [
    (
        "v1",
        &[
            "ConfigMap",
            "Secret",
            "PersistentVolumeClaim",
            "Pod",
            "Service",
            "ServiceAccount",
        ],
    ),
    ("apps/v1", &["Deployment", "ReplicaSet", "StatefulSet"]),
    ("batch/v1", &["Job", "CronJob"]),
    ("rbac.authorization.k8s.io/v1", &["Role", "RoleBinding"]),
];
