//! Counts the ready endpoints of an installation's Service.
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;

use crate::diagnosis::replicas::Backends;
use crate::installation::Installation;
use crate::k8s::Cluster;

pub async fn backends(installation: &Installation, cluster: &Cluster) -> kube::Result<Backends> {
    let services = cluster.within::<Service>(&installation.namespace);
    let Some(service) = services.get_opt(&installation.service).await? else {
        return Ok(Backends::NoService);
    };
    if service.spec.and_then(|spec| spec.external_name).is_some() {
        return Ok(Backends::External);
    }
    let selector = format!("kubernetes.io/service-name={}", installation.service);
    let slices = cluster
        .within::<EndpointSlice>(&installation.namespace)
        .list(&ListParams::default().labels(&selector))
        .await?;
    // A dual-stack Service lists each pod once for each address family.
    let mut pods = std::collections::BTreeSet::new();
    for endpoint in slices.iter().flat_map(|slice| &slice.endpoints) {
        if endpoint.conditions.as_ref().and_then(|all| all.ready) != Some(false) {
            let pod = endpoint.target_ref.as_ref().and_then(|to| to.name.as_ref());
            pods.insert(pod.or(endpoint.addresses.first()));
        }
    }
    Ok(Backends::Ready(pods.len()))
}
