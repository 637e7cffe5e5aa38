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
use crate::k8s::{Cluster, Live};
use crate::policy::registration::Labels;
use crate::policy::settings::Nvca;
use crate::policy::{Facts, METADATA_CONFIG_MAP, Metadata, ParsedMetadata, SCHEDULE};
use crate::text::kind_fault;
use crate::yaml::{self, Repeats};

#[derive(Default)]
pub struct ClusterState {
    pub shared_cluster: bool,
    pub has_non_gpu_class: bool,
    /// Kata is on, and the cluster is known to lack the RuntimeClass of GPU pods, which is this.
    pub missing_class: Option<String>,
    /// What each of Kata's RuntimeClasses adds to a pod's resources, as far as that is known.
    pub pod_overheads: BTreeMap<String, serde_json::Value>,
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
            for document in chunk.documents(Repeats::LastWins) {
                let mut outcome = Ok(());
                document?.for_each_object(|line, object| {
                    if outcome.is_ok() {
                        outcome = state
                            .add(&object, nvca)
                            .with_context(|| format!("line {line}"));
                    }
                })?;
                outcome?;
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

    /// Reads what bears on every namespace.
    pub async fn read_cluster(cluster: &Cluster, nvca: &Nvca) -> anyhow::Result<Self> {
        let shared_nodes = ListParams::default()
            .labels(&shared_node_selector(nvca))
            .limit(1);
        let shared_nodes = cluster.all::<Node>().list_metadata(&shared_nodes).await?;
        let mut state = Self {
            shared_cluster: !shared_nodes.items.is_empty(),
            ..Self::default()
        };
        let classes = cluster.all::<RuntimeClass>();
        let without_gpus = classes.get_opt(&nvca.kata_non_gpu_class).await?;
        state.has_non_gpu_class = without_gpus.is_some();
        if !nvca.attributes.kata {
            return Ok(state);
        }
        let with_gpus = classes.get_opt(&nvca.kata_gpu_class).await?;
        state.missing_class = with_gpus.is_none().then(|| nvca.kata_gpu_class.clone());
        for class in with_gpus.into_iter().chain(without_gpus) {
            let name = class.name_any();
            let overhead = class.overhead.and_then(|overhead| overhead.pod_fixed);
            state
                .pod_overheads
                .insert(name, serde_json::json!(overhead));
        }
        Ok(state)
    }

    /// Adds what bears on one namespace.
    pub fn read_namespace(&mut self, live: &Live, name: &str) -> anyhow::Result<()> {
        let read = live.read(async |cluster| {
            let namespace = cluster.all::<Namespace>().get_metadata(name).await?;
            let config_map = cluster
                .within::<ConfigMap>(name)
                .get_opt(METADATA_CONFIG_MAP)
                .await?;
            Ok((namespace, config_map))
        });
        let (namespace, config_map) =
            read.with_context(|| format!("reading the namespace {name}"))?;
        self.namespaces
            .insert(name.into(), namespace.labels().clone());
        if let Some(config_map) = config_map {
            self.metadata.insert(
                name.into(),
                Arc::new(Metadata::parse(config_map.data.as_ref())),
            );
        }
        Ok(())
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
