//! What is read from pods in more than one place.

use k8s_openapi::api::core::v1::Pod;

/// Whether a Service sends it new connections: it is ready, and not being deleted.
pub fn is_serving(pod: &Pod) -> bool {
    let conditions = pod.status.iter().flat_map(|status| &status.conditions);
    let is_ready = conditions
        .flatten()
        .any(|condition| condition.type_ == "Ready" && condition.status == "True");
    is_ready && pod.metadata.deletion_timestamp.is_none()
}
