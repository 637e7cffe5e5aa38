//! `check`: runs manifests through the same routes as the server, in the order that the API server calls them.

mod admit;
mod defaults;
mod input;
mod report;
mod scene;
mod workloads;

pub use admit::{Admission, admit_all};
pub use input::{Manifest, Unreadable, read_all};
pub use report::{Format, Report};
pub use scene::{Choices, Scene};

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
