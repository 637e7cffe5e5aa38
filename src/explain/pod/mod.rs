//! What admission did to one pod. Its template goes through the rules again, with the settings in
//! force, and each difference between the template and the pod is looked up among their changes.

mod sent;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::node::v1::RuntimeClass;
use serde_json::{Value, json};

use crate::admission::Fact;
use crate::facts::ClusterState;
use crate::installation::{InForce, Survey};
use crate::k8s::{Cluster, Live};
use crate::proxy::{INJECTED, Injection, NoProxy, Part, SETTINGS};
use crate::simulate::DryRun;
use crate::simulate::attribution::{PodChanges, attribute};
use crate::simulate::fields::text;
use crate::stored::Inventory;
use crate::text::is_dns_name;

pub fn explain(live: &Live, namespace: &str, name: &str) -> anyhow::Result<PodChanges> {
    ensure!(is_dns_name(name), "{name:?} is no pod's name");
    let pod = live.read(async |cluster| {
        Ok(json!(
            cluster
                .with_managed_fields()
                .within::<Pod>(namespace)
                .get(name)
                .await?
        ))
    });
    let pod = pod.with_context(|| format!("cannot read the pod in the namespace {namespace}"))?;
    let (baseline, sent) = live.read(async |cluster| sent::as_sent(cluster, &pod).await)?;
    let (settings, state, proxy, class) = live.read(async |cluster| {
        let settings = InForce::read(cluster, &Survey::read(cluster, None).await, None)
            .await?
            .settings;
        let state = ClusterState::read_cluster(cluster, &settings.policy().nvca).await?;
        Ok((
            settings,
            state,
            injection(cluster, &pod).await?,
            runtime_class(cluster, &pod).await?,
        ))
    })?;
    let mut inventory = Inventory::read(live, Some(namespace))?;
    inventory.read_for_guard(live, Some(namespace))?;
    let mut facts = inventory.facts(live, namespace, &state, &settings.policy().nvca)?;
    facts.proxy = Fact::Known(proxy);
    let outside = Default::default();
    let home = inventory
        .namespace(namespace)
        .map_or(&outside, |(_, home)| home);
    let dry_run = DryRun {
        settings: settings.policy(),
        facts: &facts,
        namespace,
        namespace_labels: &home.labels,
        tokenless_accounts: &home.tokenless_accounts,
        routes: settings.routes(),
        missing_class: None,
    };

    Ok(PodChanges {
        namespace: namespace.into(),
        name: name.into(),
        baseline,
        changes: attribute(&sent, &pod, dry_run, class.as_ref())?,
    })
}

/// The proxy as the pod got it.
async fn injection(cluster: &Cluster, pod: &Value) -> kube::Result<Injection> {
    let metadata = &pod["metadata"];
    if metadata["labels"][INJECTED].is_null() {
        return Ok(Injection::None);
    }
    let variables = cluster
        .within::<ConfigMap>(text(&metadata["namespace"]))
        .get_opt(Part::Variables.name())
        .await?;
    let no_proxy = variables
        .and_then(|found| found.data?.remove("NO_PROXY"))
        .unwrap_or_default();
    Ok(Injection::Ready {
        no_proxy: NoProxy::default().with(&no_proxy).into(),
        fingerprint: text(&metadata["annotations"][SETTINGS]).into(),
        has_ca: false,
        foreign: Vec::new(),
    })
}

async fn runtime_class(cluster: &Cluster, pod: &Value) -> kube::Result<Option<Value>> {
    let Some(name) = pod["spec"]["runtimeClassName"].as_str() else {
        return Ok(None);
    };
    Ok(cluster
        .all::<RuntimeClass>()
        .get_opt(name)
        .await?
        .map(|class| json!(class)))
}
