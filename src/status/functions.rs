//! The functions' own objects: metadata that cannot be used, and signs of a newer agent.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use kube::api::ListParams;

use super::Findings;
use crate::finding::{Id, Severity};
use crate::installation::Installation;
use crate::k8s::{Cluster, Lean, for_each, readable};
use crate::policy::{METADATA_CONFIG_MAP, Metadata, POD_ROLE};
use crate::text::clip;

#[derive(Clone, Debug, serde::Deserialize)]
struct Data {
    #[serde(default)]
    metadata: String,
}

/// Namespaces that have something in common, of which a few are named.
#[derive(Default)]
struct Namespaces {
    count: usize,
    shown: BTreeSet<String>,
}

impl Namespaces {
    fn add(&mut self, object: &impl ResourceExt, detail: &str) {
        const SHOWN: usize = 3;
        self.count += 1;
        if self.shown.len() < SHOWN {
            self.shown.insert(format!(
                "{}: {}",
                object.namespace().unwrap_or_default(),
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
    let (keys, pods) = tokio::join!(
        examine_metadata(cluster, findings),
        find_utils_pods(cluster)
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

async fn examine_metadata(cluster: &Cluster, findings: &Findings) -> Option<String> {
    let mut total = 0;
    let mut broken = Namespaces::default();
    let mut with_unknown_keys = Namespaces::default();
    let params = ListParams::default().fields(&format!("metadata.name={METADATA_CONFIG_MAP}"));
    let listed = for_each(
        cluster.all::<Lean<ConfigMap, Data>>(),
        params,
        |config_map| {
            total += 1;
            match Metadata::parse_text(config_map.data.as_ref().map_or("", |data| &data.metadata)) {
                Ok(metadata) if metadata.unknown_keys.is_empty() => {}
                Ok(metadata) => {
                    with_unknown_keys.add(&config_map, &metadata.unknown_keys.join(", "))
                }
                Err(cause) => broken.add(&config_map, &cause),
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
    let mut found = Namespaces::default();
    let params = ListParams::default().labels(&format!("{POD_ROLE}=utils"));
    let listed = for_each(cluster.all::<Lean<Pod>>(), params, |pod| {
        if pod.name_any() != "utils" {
            found.add(&pod, &pod.name_any());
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
