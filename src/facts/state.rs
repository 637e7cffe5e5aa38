//! A cluster's state at one moment, from a YAML file or a single read, in place of watches.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node};
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use serde::Deserialize;

use crate::admission::Fact;
use crate::k8s::Cluster;
use crate::policy::registration::Labels;
use crate::policy::settings::Nvca;
use crate::policy::{Facts, METADATA_CONFIG_MAP, Metadata, ParsedMetadata, SCHEDULE};
use crate::text::kind_fault;
use crate::yaml::{self, Repeats};

#[derive(Default)]
pub struct ClusterState {
    pub shared_cluster: bool,
    pub has_non_gpu_class: bool,
    pub metadata: BTreeMap<String, ParsedMetadata>,
    pub namespaces: BTreeMap<String, Labels>,
}

/// The labels of a Node that makes this a shared cluster.
fn shared_node_labels(nvca: &Nvca) -> BTreeSet<(&'static str, &'static str)> {
    let passthrough = nvca.attributes.kata || nvca.attributes.passthrough;
    let in_vms = passthrough.then_some(("nvidia.com/gpu.workload.config", "vm-passthrough"));
    [("nvidia.com/gpu.present", "true"), (SCHEDULE, "true")]
        .into_iter()
        .chain(in_vms)
        .collect()
}

pub(super) fn shared_node_selector(nvca: &Nvca) -> String {
    shared_node_labels(nvca)
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect::<Vec<_>>()
        .join(",")
}

impl ClusterState {
    pub fn read_file(path: &Path, nvca: &Nvca) -> anyhow::Result<Self> {
        let text = yaml::read_named(path)?;
        Self::parse(&text, nvca).with_context(|| path.display().to_string())
    }

    /// Takes Nodes, RuntimeClasses, Namespaces and metadata ConfigMaps, and passes over other kinds.
    pub fn parse(text: &str, nvca: &Nvca) -> anyhow::Result<Self> {
        let mut state = Self::default();
        for chunk in yaml::chunks(text) {
            for object in chunk
                .parse(Repeats::LastWins)?
                .into_iter()
                .flat_map(yaml::flatten)
            {
                state
                    .add(&object, nvca)
                    .with_context(|| format!("line {}", chunk.line()))?;
            }
        }
        Ok(state)
    }

    fn add(&mut self, object: &serde_json::Value, nvca: &Nvca) -> anyhow::Result<()> {
        let kind = object["kind"]
            .as_str()
            .context("this is not a Kubernetes object: it has no kind")?;
        if let Some(fault) = kind_fault(kind, ["Node", "RuntimeClass", "Namespace", "ConfigMap"]) {
            bail!(fault);
        }
        let meta: ObjectMeta =
            serde_path_to_error::deserialize(&object["metadata"]).map_err(|error| {
                anyhow!(
                    "metadata is missing, or {} has the wrong type; labels need quotes",
                    error.path()
                )
            })?;
        let name = meta.name.unwrap_or_default();
        let labels = meta.labels.unwrap_or_default();
        match kind {
            "Node" => {
                let has = |(key, value): &(&str, &str)| {
                    labels.get(*key).is_some_and(|given| given == value)
                };
                self.shared_cluster |= shared_node_labels(nvca).iter().all(has);
            }
            "RuntimeClass" => self.has_non_gpu_class |= name == nvca.kata_non_gpu_class,
            "Namespace" => _ = self.namespaces.insert(name, labels),
            "ConfigMap" if name == METADATA_CONFIG_MAP => {
                let data = Option::deserialize(&object["data"])
                    .ok()
                    .context("data.metadata must be a string that holds JSON")?;
                let namespace = meta
                    .namespace
                    .context("the ConfigMap needs metadata.namespace")?;
                self.metadata
                    .insert(namespace, Arc::new(Metadata::parse(data.as_ref())));
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads what bears on one namespace.
    pub async fn read_live(
        cluster: &Cluster,
        namespace: &str,
        nvca: &Nvca,
    ) -> anyhow::Result<Self> {
        let labels = cluster
            .all::<Namespace>()
            .get_metadata(namespace)
            .await?
            .labels()
            .clone();
        let shared_nodes = ListParams::default()
            .labels(&shared_node_selector(nvca))
            .limit(1);
        let has_non_gpu_class = cluster
            .all::<RuntimeClass>()
            .get_metadata_opt(&nvca.kata_non_gpu_class)
            .await?
            .is_some();
        let config_map = cluster
            .within::<ConfigMap>(namespace)
            .get_opt(METADATA_CONFIG_MAP)
            .await?;
        Ok(Self {
            shared_cluster: !cluster
                .all::<Node>()
                .list_metadata(&shared_nodes)
                .await?
                .items
                .is_empty(),
            has_non_gpu_class,
            metadata: config_map
                .map(|map| {
                    (
                        namespace.into(),
                        Arc::new(Metadata::parse(map.data.as_ref())),
                    )
                })
                .into_iter()
                .collect(),
            namespaces: [(namespace.into(), labels)].into(),
        })
    }

    pub fn facts(&self, namespace: &str) -> Facts {
        Facts {
            shared_cluster: Fact::Known(self.shared_cluster),
            has_non_gpu_class: Fact::Known(self.has_non_gpu_class),
            metadata: Fact::Known(self.metadata.get(namespace).cloned()),
            ..Facts::default()
        }
    }
}
