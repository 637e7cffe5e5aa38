//! Finds the pods that do not run on the proxy in force.
use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::Selector;

use crate::api::ProxyStatus;
use crate::config::Config;
use crate::diagnosis::proxy::Stale;
use crate::k8s::{Cluster, Lean, for_each};
use crate::proxy::{INJECTED, OPT_OUT, SETTINGS, UNFINISHED, is_opt_out};

pub async fn stale_pods(
    config: &Config,
    status: &ProxyStatus,
    cluster: &Cluster,
) -> kube::Result<Vec<Stale>> {
    let is_active = status.http_proxy.is_some() || status.https_proxy.is_some();
    let served = match &config.proxy {
        Some(proxy) if is_active => served_namespaces(&proxy.namespaces, cluster).await?,
        _ => BTreeSet::new(),
    };

    let mut stale = Vec::new();
    let visit = |pod: Lean<Pod>| {
        let has_proxy = pod.labels().contains_key(INJECTED);
        let opted_out = config.policy.allow_pod_opt_out && has_opt_out(&pod);
        let is_stale = match has_proxy {
            true => pod.annotations().get(SETTINGS) != Some(&status.settings),
            false => served.contains(&pod.namespace().unwrap_or_default()) && !opted_out,
        };
        stale.extend(is_stale.then(|| Stale::new(&pod, has_proxy)));
    };
    for_each(
        cluster.all(),
        ListParams::default().fields(UNFINISHED),
        visit,
    )
    .await?;
    Ok(stale)
}

/// The namespaces whose new pods get the proxy.
async fn served_namespaces(
    selector: &Selector,
    cluster: &Cluster,
) -> kube::Result<BTreeSet<String>> {
    let mut served = BTreeSet::new();
    let api = cluster.all::<Lean<Namespace>>();
    for_each(api, ListParams::default().labels_from(selector), |found| {
        if !has_opt_out(&found) {
            served.insert(found.name_any());
        }
    })
    .await?;
    Ok(served)
}

fn has_opt_out(object: &impl ResourceExt) -> bool {
    is_opt_out(object.annotations().get(OPT_OUT).map(String::as_str))
}
