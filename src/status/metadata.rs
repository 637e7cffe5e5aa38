//! Reads the Helm functions' metadata, and looks for signs of a newer agent.
use std::collections::BTreeSet;

use futures::future::join_all;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::ListParams;
use kube::core::NamespaceResourceScope;
use kube::{Resource, ResourceExt};

use super::namespaces::Namespaces;
use crate::diagnosis::functions::Group;
use crate::diagnosis::metadata::MetadataSurvey;
use crate::installation::{Installation, is_open_to_all};
use crate::k8s::{Cluster, Lean, Read, for_each, readable};
use crate::policy::guard::covers;
use crate::policy::{METADATA_CONFIG_MAP, Metadata, POD_ROLE};

#[derive(Clone, Debug, serde::Deserialize)]
struct Data {
    #[serde(default)]
    metadata: String,
}

pub async fn survey(
    installation: &Installation,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
) -> Read<MetadataSurvey> {
    let mut survey = MetadataSurvey::default();
    let helm = namespaces
        .iter()
        .flatten()
        .filter(|(name, labels)| covers(name, labels));
    let mut without = BTreeSet::from_iter(helm.map(|(name, _)| name.clone()));

    let visit = |config_map: Lean<ConfigMap, Data>| {
        let namespace = config_map.namespace().unwrap_or_default();
        without.remove(&namespace);
        survey.total += 1;
        match Metadata::parse_text(config_map.data.as_ref().map_or("", |data| &data.metadata)) {
            Ok(metadata) => {
                survey.with_credentials += usize::from(metadata.has_credentials());
                if !metadata.unknown_keys.is_empty() {
                    survey
                        .with_unknown_keys
                        .add(&namespace, &metadata.unknown_keys.join(", "));
                }
            }
            Err(cause) => {
                survey.broken.add(&namespace, &cause);
                let labels = namespaces.as_ref().ok().and_then(|all| all.get(&namespace));
                survey
                    .broken_accounts
                    .extend(labels.and_then(|labels| labels.get("nca-id")).cloned());
            }
        }
    };
    let params = ListParams::default().fields(&format!("metadata.name={METADATA_CONFIG_MAP}"));
    readable(for_each(cluster.all(), params, visit).await)?;

    (survey.stranded, survey.with_utils_pods) =
        tokio::join!(stranded(without, cluster), utils_pods(cluster));
    survey.has_open_port =
        survey.with_credentials > 0 && has_open_port(installation, cluster).await;
    Ok(survey)
}

/// What cannot be read counts as open.
async fn has_open_port(installation: &Installation, cluster: &Cluster) -> bool {
    let settings = installation.settings.as_ref();
    if settings.is_ok_and(|settings| settings.config.tls.client_ca_file.is_some()) {
        return false;
    }
    let all = ListParams::default();
    let policies = cluster.within(&installation.namespace).list(&all).await;
    let pods = cluster.within(&installation.namespace).list(&all).await;
    let (Ok(policies), Ok(pods)) = (policies, pods) else {
        return true;
    };
    policies.items.is_empty() || pods.iter().any(|pod| is_open_to_all(pod, &policies.items))
}

async fn utils_pods(cluster: &Cluster) -> Group {
    let mut found = Group::default();
    let visit = |pod: Lean<Pod>| {
        if pod.name_any() != "utils" {
            found.add(&pod.namespace().unwrap_or_default(), &pod.name_any());
        }
    };
    // It is only a hint, so who may not list pods goes without it.
    _ = for_each(
        cluster.all(),
        ListParams::default().labels(&format!("{POD_ROLE}=utils")),
        visit,
    )
    .await;
    found
}

/// Those of the namespaces that have a workload. A new one has no metadata for a while, and no workload until it has.
async fn stranded(without: BTreeSet<String>, cluster: &Cluster) -> Group {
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
        stranded.add(&namespace, &workload);
    }
    stranded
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
