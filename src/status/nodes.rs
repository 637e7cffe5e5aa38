//! Finds out which of the nodes that matter are dead.
use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;

use crate::installation::OwnPod;
use crate::k8s::Cluster;
use crate::pki::elapsed;

/// A kubelet renews its Lease every 10 s, and Kubernetes takes 50 s to notice that it has stopped.
const SILENCE: Duration = Duration::from_secs(25);

/// A node that may not be read is not among them.
pub async fn dead<'a>(
    cluster: &Cluster,
    pods: impl Iterator<Item = &'a OwnPod>,
) -> BTreeSet<String> {
    let names = BTreeSet::from_iter(pods.filter_map(|pod| pod.node.clone()));
    let looks = names
        .into_iter()
        .map(async |name| is_dead(cluster, &name).await.then_some(name));
    join_all(looks).await.into_iter().flatten().collect()
}

async fn is_dead(cluster: &Cluster, name: &str) -> bool {
    let (nodes, leases) = (
        cluster.all::<Node>(),
        cluster.within::<Lease>("kube-node-lease"),
    );
    let now = Timestamp::now();
    let (node, lease) = tokio::join!(nodes.get(name), leases.get(name));

    let conditions = node
        .ok()
        .and_then(|node| node.status?.conditions)
        .unwrap_or_default();
    let renewed_at = lease.ok().and_then(|lease| lease.spec?.renew_time);
    conditions
        .iter()
        .any(|one| one.type_ == "Ready" && one.status != "True")
        || renewed_at.is_some_and(|time| elapsed(time.0, now) > SILENCE)
}
