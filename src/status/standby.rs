//! Reads the standby's replicas, and what they have compared.
use std::collections::BTreeSet;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::ListParams;

use super::namespaces::Namespaces;
use crate::comparison::tally::{REPORT_PATH, StandbyReport};
use crate::diagnosis::standby::Standbys;
use crate::installation::{Installation, OwnPod, STANDBY_LABEL};
use crate::k8s::{Cluster, Lean, Read, Unread, for_each, readable};
use crate::policy::RouteKind;
use crate::policy::registration::{Labels, is_function, is_helm};

pub async fn read(
    installation: &Installation,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
) -> Standbys {
    let home = &installation.namespace;
    let (pods, strays) = tokio::join!(
        OwnPod::list(cluster, home, STANDBY_LABEL),
        strays(home, namespaces, cluster)
    );
    let mut pods = match readable(pods) {
        Ok(pods) if !pods.is_empty() => pods,
        other => {
            return Standbys {
                replicas: other.map(|_| Vec::new()),
                strays,
                needed_routes: Ok(BTreeSet::new()),
            };
        }
    };
    pods.sort_by(|one, other| one.name.cmp(&other.name));

    let (reports, needed_routes) = tokio::join!(
        join_all(pods.iter().map(|pod| read_report(cluster, pod))),
        needed_routes(installation, namespaces, cluster),
    );
    Standbys {
        replicas: Ok(pods.into_iter().zip(reports).collect()),
        strays,
        needed_routes,
    }
}

/// The other namespaces that have a standby.
async fn strays(
    home: &str,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
) -> Read<BTreeSet<String>> {
    let mut strays = BTreeSet::new();
    let Ok(namespaces) = namespaces else {
        return Ok(strays);
    };
    let visit = |pod: Lean<Pod>| {
        let namespace = pod.namespace().unwrap_or_default();
        // A tenant's pod can have any label.
        if namespace != home
            && namespaces
                .get(&namespace)
                .is_some_and(|labels| !is_function(labels))
        {
            strays.insert(namespace);
        }
    };
    readable(
        for_each(
            cluster.all(),
            ListParams::default().labels(STANDBY_LABEL),
            visit,
        )
        .await,
    )?;
    Ok(strays)
}

/// Its counts are only in its memory, so it is asked through the API server's proxy.
async fn read_report(cluster: &Cluster, pod: &OwnPod) -> Read<StandbyReport> {
    let server = pod
        .server
        .as_ref()
        .ok_or(Unread::unusable("it has no webhook port"))?;
    let text = readable(server.call(cluster, REPORT_PATH, None).await)?;
    serde_json::from_str(&text).map_err(|_| Unread::unusable("its answer is no report"))
}

/// The routes that do something under the settings in force, and that some pod or claim matches.
async fn needed_routes(
    installation: &Installation,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
) -> Read<BTreeSet<String>> {
    let namespaces = namespaces.as_ref().map_err(Clone::clone)?;
    let nvca = &installation
        .settings
        .as_ref()
        .map_err(Clone::clone)?
        .policy()
        .nvca;
    let labels_of = |namespace: Option<String>| -> Option<&Labels> { namespaces.get(&namespace?) };
    let acting = Vec::from_iter(
        installation
            .entries
            .iter()
            .filter(|entry| entry.route.is_some_and(|route| route.acts(nvca))),
    );

    let mut needed = BTreeSet::new();
    let visit = |pod: Lean<Pod>| {
        if let Some(namespace) = labels_of(pod.namespace()) {
            let selecting = acting
                .iter()
                .filter(|entry| entry.selects("pods", namespace, pod.labels()));
            needed.extend(selecting.map(|entry| entry.path.clone()));
        }
    };
    readable(for_each(cluster.all(), ListParams::default(), visit).await)?;

    let for_claims = installation
        .entries
        .iter()
        .find(|entry| entry.calls(RouteKind::PersistentStorage));
    if let Some(entry) = for_claims.filter(|_| nvca.storage_class.is_some()) {
        let visit = |claim: Lean<PersistentVolumeClaim>| {
            if labels_of(claim.namespace()).is_some_and(is_helm) {
                needed.insert(entry.path.clone());
            }
        };
        readable(for_each(cluster.all(), ListParams::default(), visit).await)?;
    }
    Ok(needed)
}
