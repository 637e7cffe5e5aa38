//! The functions' own objects: metadata that cannot be used, instances that are about to be purged,
//! and signs of a newer agent.

use std::collections::BTreeSet;

use futures::future::join_all;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::ListParams;
use kube::core::NamespaceResourceScope;
use kube::{Resource, ResourceExt};

use super::Findings;
use super::namespaces::Namespaces;
use crate::failure::State;
use crate::finding::{Id, Severity};
use crate::installation::Installation;
use crate::instances::MiniService;
use crate::k8s::{Cluster, Lean, Read, for_each, readable};
use crate::policy::guard::covers;
use crate::policy::{METADATA_CONFIG_MAP, Metadata, POD_ROLE};
use crate::text::clip;

#[derive(Clone, Debug, serde::Deserialize)]
struct Data {
    #[serde(default)]
    metadata: String,
}

/// Namespaces that have something in common, of which a few are named.
#[derive(Default)]
struct Group {
    count: usize,
    shown: BTreeSet<String>,
}

impl Group {
    fn add(&mut self, namespace: Option<String>, detail: &str) {
        const SHOWN: usize = 3;
        self.count += 1;
        if self.shown.len() < SHOWN {
            self.shown.insert(format!(
                "{}: {}",
                namespace.unwrap_or_default(),
                clip(detail, 200)
            ));
        }
    }

    fn examples(&self) -> String {
        Vec::from_iter(self.shown.iter().map(String::as_str)).join("; ")
    }
}

/// Returns the signs of features that we do not follow. A tenant could have written each, so it
/// names its namespace, and is gone when its object is.
pub async fn examine(
    installation: &Installation,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
    findings: &Findings,
) -> Vec<String> {
    if !installation
        .settings
        .as_ref()
        .is_ok_and(|settings| settings.policy().nvca.enabled)
    {
        return Vec::new();
    }
    let (keys, pods, ()) = tokio::join!(
        examine_metadata(namespaces, cluster, findings),
        find_utils_pods(cluster),
        examine_instances(cluster, findings),
    );
    let signs = Vec::from_iter(keys.into_iter().chain(pods));
    for sign in &signs {
        findings.warning(
            Id::Unfollowed,
            format!("nvca-webhook does not follow this: {sign}"),
        );
    }
    signs
}

async fn examine_metadata(
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
    findings: &Findings,
) -> Option<String> {
    let mut total = 0;
    let helm = namespaces
        .iter()
        .flatten()
        .filter(|(name, labels)| covers(name, labels));
    let mut without = BTreeSet::from_iter(helm.map(|(name, _)| name.clone()));
    let mut broken = Group::default();
    let mut with_unknown_keys = Group::default();
    let params = ListParams::default().fields(&format!("metadata.name={METADATA_CONFIG_MAP}"));
    let listed = for_each(
        cluster.all::<Lean<ConfigMap, Data>>(),
        params,
        |config_map| {
            total += 1;
            without.remove(&config_map.namespace().unwrap_or_default());
            match Metadata::parse_text(config_map.data.as_ref().map_or("", |data| &data.metadata)) {
                Ok(metadata) if metadata.unknown_keys.is_empty() => {}
                Ok(metadata) => {
                    with_unknown_keys.add(config_map.namespace(), &metadata.unknown_keys.join(", "))
                }
                Err(cause) => broken.add(config_map.namespace(), &cause),
            }
        },
    );
    if let Err(cause) = readable(listed.await) {
        findings.warning(
            Id::FunctionMetadata,
            format!("cannot read the functions' metadata: {cause}"),
        );
        return None;
    }
    examine_absent_metadata(without, cluster, findings).await;
    if broken.count > 0 {
        // A tenant can break its own metadata, which says nothing about the installation.
        let severity = if broken.count == total {
            Severity::Error
        } else {
            Severity::Warning
        };
        let message = format!(
            "pods are refused in {} of {total} Helm function namespaces, whose ConfigMap \
             {METADATA_CONFIG_MAP} cannot be used. {}",
            broken.count,
            broken.examples()
        );
        findings.add(
            Id::FunctionMetadata
                .finding(message)
                .with_severity(severity),
        );
    }
    let count = with_unknown_keys.count;
    (count > 0).then(|| {
        format!(
            "keys in the metadata of {count} of {total} functions ({})",
            with_unknown_keys.examples()
        )
    })
}

async fn find_utils_pods(cluster: &Cluster) -> Option<String> {
    let mut found = Group::default();
    let params = ListParams::default().labels(&format!("{POD_ROLE}=utils"));
    let listed = for_each(cluster.all::<Lean<Pod>>(), params, |pod| {
        if pod.name_any() != "utils" {
            found.add(pod.namespace(), &pod.name_any());
        }
    });
    // It is only a hint, so who may not list pods goes without it.
    listed.await.ok()?;
    (found.count > 0).then(|| {
        format!(
            "several utils pods, by the label {POD_ROLE} ({})",
            found.examples()
        )
    })
}

/// A new namespace has no metadata for a while, and no workload until it has.
async fn examine_absent_metadata(
    without: BTreeSet<String>,
    cluster: &Cluster,
    findings: &Findings,
) {
    /// Each takes four calls.
    const MOST: usize = 25;
    let looks = without.into_iter().take(MOST).map(async |namespace| {
        let kinds = tokio::join!(
            first_of::<Deployment>(cluster, &namespace),
            first_of::<StatefulSet>(cluster, &namespace),
            first_of::<Job>(cluster, &namespace),
            first_of::<Pod>(cluster, &namespace),
        );
        Some((kinds.0.or(kinds.1).or(kinds.2).or(kinds.3)?, namespace))
    });
    let mut stranded = Group::default();
    for (workload, namespace) in join_all(looks).await.into_iter().flatten() {
        stranded.add(Some(namespace), &workload);
    }
    if stranded.count > 0 {
        findings.warning(Id::FunctionMetadata, format!(
            "new pods are refused in function namespaces that have workloads and no ConfigMap {METADATA_CONFIG_MAP}: {} ({}); \
             deploy these functions again",
            stranded.count,
            stranded.examples()
        ));
    }
}

/// A chart's object of one kind. NVCA's own come before the metadata.
async fn first_of<K>(cluster: &Cluster, namespace: &str) -> Option<String>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + std::fmt::Debug,
{
    let listed = cluster
        .within::<Lean<K>>(namespace)
        .list(&ListParams::default().limit(10))
        .await
        .ok()?;
    let mut names = listed.iter().map(ResourceExt::name_any);
    let name = names.find(|name| {
        !matches!(&**name, "utils" | "nvcf-smb-server") && !name.contains("-cred-init")
    })?;
    Some(format!("{} {name}", K::kind(&())))
}

async fn examine_instances(cluster: &Cluster, findings: &Findings) {
    let mut failing = Group::default();
    let listed = for_each(
        cluster.all::<MiniService>(),
        ListParams::default(),
        |object| {
            let instance = object.instance();
            if instance.state == State::Failing {
                let when = instance
                    .purge_at
                    .map_or("soon".into(), |time| format!("at about {time:.0}"));
                failing.add(Some(instance.namespace), &when);
            }
        },
    );
    match listed.await {
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        Err(error) => findings.warning(Id::Purge, format!("cannot tell whether instances are failing: {}", crate::k8s::describe(&error.into()))),
        Ok(()) if failing.count == 0 => {}
        Ok(()) => findings.warning(Id::Purge, format!(
            "instances that the agent is about to purge: {} ({}); nvca-webhook explain says why",
            failing.count,
            failing.examples()
        )),
    }
}
