//! Which routes the API server calls when an object is created, in order. The chart is tested against this.

use std::collections::BTreeMap;

use super::Route;
use super::names::{WORKLOAD_TYPE, nvca};
use crate::admission::Request;
use crate::json::Mismatch;

pub const NEEDS_ENFORCE: &str = nvca!("needs-enforce");

/// A namespace's labels.
pub type Labels = BTreeMap<String, String>;

type Selects = fn(&Labels, &Request) -> Result<bool, Mismatch>;

const WEBHOOKS: [(&str, Selects); 9] = [
    ("/mutate-miniservice", |namespace, request| {
        Ok(is_helm(namespace) && request.is_pod() && !is_infrastructure(request)?)
    }),
    ("/mutate-pod-nodeaffinity", |namespace, request| {
        Ok(is_function(namespace) && request.is_pod())
    }),
    ("/mutate-pod-enforcement", |namespace, request| {
        let asked = match is_helm(namespace) {
            true => namespace
                .get(NEEDS_ENFORCE)
                .is_some_and(|value| value == "true"),
            false => request
                .object
                .label(NEEDS_ENFORCE)?
                .is_some_and(|value| value == "true"),
        };
        Ok(is_function(namespace) && request.is_pod() && asked)
    }),
    ("/mutate-helm-persistent-storage", |namespace, request| {
        Ok(is_helm(namespace)
            && (request.is("", "PersistentVolumeClaim") || request.is("apps", "StatefulSet")))
    }),
    ("/nvca-mutating-webhook", |namespace, request| {
        Ok(is_function(namespace) && request.is_pod())
    }),
    // Its own selector is a setting, so the facts say whether the namespace is picked.
    ("/mutate-pod-proxy", |_, request| Ok(request.is_pod())),
    ("/validate", |namespace, request| {
        Ok(is_helm(namespace) && !request.is("apps", "ReplicaSet"))
    }),
    ("/validate-proxy", |_, _| Ok(true)),
    ("/validate-nvcfbackend", |_, _| Ok(true)),
];

/// The routes in calling order. Each comes with its test, which sees the object as the routes before it left it.
pub fn webhooks() -> impl Iterator<Item = (&'static Route, Selects)> {
    WEBHOOKS
        .into_iter()
        .filter_map(|(path, selects)| Some((Route::find(path)?, selects)))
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
fn is_infrastructure(request: &Request) -> Result<bool, Mismatch> {
    let job = format!("{}-cred-init", request.namespace);
    let owners = request.object.0.at(&["metadata", "ownerReferences"])?;
    Ok(request.object.name()? == "nvcf-smb-server"
        || owners.any(|owner| Ok(owner.text("kind")? == "Job" && owner.text("name")? == job))?)
}
