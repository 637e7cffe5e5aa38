//! The selectors with which the routes are registered: which new objects the API server sends.

use std::collections::BTreeMap;

use super::names::{WORKLOAD_TYPE, nvca};
use crate::admission::Request;
use crate::json::{Mismatch, Value};
use crate::object::{Object, pod_spec_path};

pub const NEEDS_ENFORCE: &str = nvca!("needs-enforce");

/// A namespace's labels.
pub type Labels = BTreeMap<String, String>;

/// Whether the API server calls a route when this object is created in a namespace with these labels.
pub type Selects = fn(&Labels, &Request) -> Result<bool, Mismatch>;

pub(super) fn tenant_pods(namespace: &Labels, request: &Request) -> Result<bool, Mismatch> {
    Ok(is_helm(namespace) && request.is_pod() && !is_infrastructure(request)?)
}

pub(super) fn function_pods(namespace: &Labels, request: &Request) -> Result<bool, Mismatch> {
    Ok(is_function(namespace) && request.is_pod())
}

/// A Helm function asks for enforcement on its namespace, a container function on its pod.
pub(super) fn enforced_pods(namespace: &Labels, request: &Request) -> Result<bool, Mismatch> {
    let asks = if is_helm(namespace) {
        namespace.get(NEEDS_ENFORCE).map(String::as_str) == Some("true")
    } else {
        request.object.label(NEEDS_ENFORCE)?.as_deref() == Some("true")
    };
    Ok(asks && function_pods(namespace, request)?)
}

pub(super) fn helm_claims(namespace: &Labels, request: &Request) -> Result<bool, Mismatch> {
    Ok(is_helm(namespace) && super::persistent_storage::has_claims(request))
}

pub(super) fn helm_workloads(namespace: &Labels, request: &Request) -> Result<bool, Mismatch> {
    let is_workload = pod_spec_path(&request.group, &request.kind).is_some();
    Ok(is_helm(namespace) && is_workload && !request.is("apps", "ReplicaSet"))
}

pub fn is_helm(namespace: &Labels) -> bool {
    namespace
        .get(WORKLOAD_TYPE)
        .is_some_and(|kind| kind == "miniservice")
}

pub fn is_function(namespace: &Labels) -> bool {
    namespace
        .get(WORKLOAD_TYPE)
        .is_some_and(|kind| kind == "miniservice" || kind == "pod_spec")
}

/// NVCA's own pods that start before the namespace's metadata exists.
pub fn is_infrastructure(request: &Request) -> Result<bool, Mismatch> {
    Ok(request.object.name()? == "nvcf-smb-server"
        || credentials_job_owner(&request.object, &request.namespace)?.is_some())
}

/// The position among a pod's owners of the Job with which NVCA sets up a namespace's credentials.
pub(super) fn credentials_job_owner(
    pod: &Object,
    namespace: &str,
) -> Result<Option<usize>, Mismatch> {
    let job = format!("{namespace}-cred-init");
    let is_the_job = |owner: &Value| Ok(owner.text("kind")? == "Job" && owner.text("name")? == job);
    let owners = pod.0.at(&["metadata", "ownerReferences"])?;
    Ok(owners.find(is_the_job)?.map(|(position, _)| position))
}
