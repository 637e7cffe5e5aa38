//! NVIDIA's operator, and the NVCFBackend that tells it what to run.
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};

use crate::k8s::{Cluster, Read, Unread, readable};

pub fn backend_kind() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        "nvcf.nvidia.io",
        "v1",
        "NVCFBackend",
    ))
}

/// There should be one. A cluster without the kind has none.
pub async fn backends(cluster: &Cluster) -> Read<Vec<DynamicObject>> {
    let api = Api::<DynamicObject>::all_with(cluster.with_managed_fields().client, &backend_kind());
    match readable(api.list(&ListParams::default()).await) {
        Err(Unread::Absent(_)) => Ok(Vec::new()),
        listed => Ok(listed?.items),
    }
}

/// `namespace` is that of the NVCFBackend, which the operator keeps in its own.
pub async fn operator_runs(cluster: &Cluster, namespace: &str) -> Read<bool> {
    let params = ListParams::default().labels("app.kubernetes.io/name=nvca-operator");
    let deployments = readable(cluster.within::<Deployment>(namespace).list(&params).await)?;
    let mut statuses = deployments
        .iter()
        .filter_map(|deployment| deployment.status.as_ref());
    Ok(statuses.any(|status| status.ready_replicas > Some(0)))
}
