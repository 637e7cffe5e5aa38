//! Lists the pods, workloads and warnings of some namespaces.
use std::collections::BTreeSet;
use std::fmt::Debug;

use futures::{StreamExt, TryStreamExt};
use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::k8s::{Cluster, for_each};
use crate::picture::{Event, Pod, PodFacts, Workload, WorkloadKind, Workloads};
use crate::text::is_dns_label;

/// Up to so many are listed one by one. For more, one list of the whole cluster is quicker.
const FEW: usize = 32;
const LISTS_AT_ONCE: usize = 8;

pub type Namespaces = BTreeSet<String>;

pub async fn pods(cluster: &Cluster, namespaces: &Namespaces) -> kube::Result<Vec<PodFacts>> {
    list(
        cluster,
        namespaces,
        &(),
        |name| cluster.within(name),
        ListParams::default(),
        |pod: Pod| Some(pod.into()),
    )
    .await
}

pub async fn warnings(
    cluster: &Cluster,
    namespaces: &Namespaces,
    visit: impl FnMut(Event),
) -> kube::Result<()> {
    // An event can be large, so each is handed over as it comes.
    let visit = parking_lot::Mutex::new(visit);
    let params = ListParams::default().fields("type=Warning");
    let hand_over = |event| {
        visit.lock()(event);
        None::<()>
    };
    list(
        cluster,
        namespaces,
        &(),
        |name| cluster.within(name),
        params,
        hand_over,
    )
    .await
    .map(drop)
}

/// Each with its namespace.
pub async fn workloads(
    cluster: &Cluster,
    namespaces: &Namespaces,
) -> kube::Result<Vec<(String, Workload)>> {
    let lists = WorkloadKind::ALL.map(async |kind| {
        let mut params = ListParams::default();
        if kind == WorkloadKind::ReplicaSet {
            // Those of Deployments.
            params = params.labels("!pod-template-hash");
        }
        let keep = |object: Workloads| Some((object.namespace()?, object.read(kind)?));
        let resource = kind.resource();
        let within = |name: &str| Api::namespaced_with(cluster.client.clone(), name, &resource);
        list(cluster, namespaces, &resource, within, params, keep).await
    });
    let lists = futures::future::try_join_all(lists).await?;
    Ok(lists.into_iter().flatten().collect())
}

async fn list<K, T>(
    cluster: &Cluster,
    namespaces: &Namespaces,
    kind: &K::DynamicType,
    within: impl Fn(&str) -> Api<K>,
    params: ListParams,
    keep: impl Fn(K) -> Option<T>,
) -> kube::Result<Vec<T>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    // A name goes into a URL.
    let names = namespaces.iter().filter(|name| is_dns_label(name));
    let apis = match namespaces.len() > FEW {
        true => vec![Api::all_with(cluster.client.clone(), kind)],
        false => names.map(|name| within(name)).collect(),
    };

    let lists = Vec::from_iter(
        apis.into_iter()
            .map(|api| list_one(api, params.clone(), namespaces, &keep)),
    );
    futures::stream::iter(lists)
        .buffer_unordered(LISTS_AT_ONCE)
        .try_concat()
        .await
}

async fn list_one<K, T>(
    api: Api<K>,
    params: ListParams,
    namespaces: &Namespaces,
    keep: &impl Fn(K) -> Option<T>,
) -> kube::Result<Vec<T>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let mut kept = Vec::new();
    let visit = |object: K| {
        if object
            .namespace()
            .is_some_and(|name| namespaces.contains(&name))
        {
            kept.extend(keep(object));
        }
    };
    for_each(api, params, visit).await?;
    Ok(kept)
}
