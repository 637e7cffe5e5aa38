//! What is read from pods in more than one place.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod};

/// Whether a Service sends it new connections: it is ready, and not being deleted.
pub fn is_serving(pod: &Pod) -> bool {
    let conditions = pod.status.iter().flat_map(|status| &status.conditions);
    let is_ready = conditions
        .flatten()
        .any(|condition| condition.type_ == "Ready" && condition.status == "True");
    is_ready && pod.metadata.deletion_timestamp.is_none()
}

/// A container's variables, without those that have a `valueFrom`.
pub fn literal_env(container: &Container) -> BTreeMap<String, String> {
    let variables = container.env.iter().flatten();
    variables
        .filter_map(|variable| Some((variable.name.clone(), variable.value.clone()?)))
        .collect()
}
