//! The kinds that NVCA creates for a function.

use serde_json::Value;

use super::fields::text;

/// The apiVersion and kind of what every cluster allows.
pub const STANDARD: [(&str, &str); 13] = [
    ("v1", "ConfigMap"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "Pod"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("v1", "ServiceAccount"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "CronJob"),
    ("batch/v1", "Job"),
    ("rbac.authorization.k8s.io/v1", "Role"),
    ("rbac.authorization.k8s.io/v1", "RoleBinding"),
];

pub fn is_standard(object: &Value) -> bool {
    STANDARD.contains(&(text(&object["apiVersion"]), text(&object["kind"])))
}
