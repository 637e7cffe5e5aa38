//! Gathers the facts that a route needs: from the watches if they have them, else by waiting or asking.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::core::PartialObjectMeta;
use tracing::warn;

use super::state::shared_node_selector;
use super::{ClusterState, GuardSource};
use crate::controllers::proxy::Injector;
use crate::k8s::{Cache, Cluster, Coalescer, View, Watch};
use crate::policy::settings::Nvca;
use crate::policy::{Facts, METADATA_CONFIG_MAP, Metadata, Need};
use crate::telemetry::logs::Throttle;
use crate::telemetry::{METRICS, Readiness};
use crate::text::{clip, is_dns_label};

/// How long a request waits for a watch's first list.
const PATIENCE: Duration = Duration::from_secs(3);

type Parsed = Arc<Result<Metadata, String>>;

pub struct FactSource {
    pub nvca: NvcaSource,
    pub proxy: Option<Arc<Injector>>,
    pub guard: GuardSource,
}

pub enum NvcaSource {
    Fixed(ClusterState),
    Watched(Box<Watches>),
}

pub struct Watches {
    cluster: Cluster,
    shared_nodes: Cache<()>,
    non_gpu_class: Cache<()>,
    metadata: Cache<Parsed>,
    misses: Coalescer<Option<Parsed>>,
}

impl FactSource {
    /// The facts, if they are at hand.
    pub fn known(&self, need: Need, namespace: &str) -> Option<Facts> {
        let (mut facts, exists) = (Facts::default(), |view: &View<()>| !view.items.is_empty());
        match (need, &self.nvca) {
            (Need::Nothing, _) => {}
            (Need::Guard, _) => facts.guard = self.guard.known(namespace)?,
            (Need::Proxy, _) => {
                facts.proxy = self
                    .proxy
                    .as_ref()
                    .map_or(Some(Default::default()), |proxy| proxy.known(namespace))?
            }
            (_, NvcaSource::Fixed(state)) => facts = state.facts(namespace),
            (Need::Nodes, NvcaSource::Watched(watches)) => {
                facts.shared_cluster =
                    exists(&*Some(watches.shared_nodes.view()).filter(|view| view.synced)?);
            }
            (Need::RuntimeClass, NvcaSource::Watched(watches)) => {
                facts.has_non_gpu_class =
                    exists(&*Some(watches.non_gpu_class.view()).filter(|view| view.is_answered())?);
            }
            (Need::Metadata, NvcaSource::Watched(watches)) => {
                facts.metadata = Some(watches.metadata.view().items.get(namespace)?.clone())
            }
        }
        Some(facts)
    }

    /// For when [`Self::known`] had nothing. `None` if the cluster has still not been read.
    pub async fn fetch(&self, need: Need, namespace: &str, dry_run: bool) -> Option<Facts> {
        if need == Need::Guard {
            return Some(Facts {
                guard: self.guard.fetch(namespace).await,
                ..Facts::default()
            });
        }
        if let (Need::Proxy, Some(proxy)) = (need, &self.proxy) {
            return Some(Facts {
                proxy: proxy.prepare(namespace, dry_run).await,
                ..Facts::default()
            });
        }
        let NvcaSource::Watched(watches) = &self.nvca else {
            return self.known(need, namespace);
        };
        let synced = async {
            match need {
                Need::Nodes => watches.shared_nodes.until(|view| view.synced).await,
                Need::RuntimeClass => watches.non_gpu_class.until(View::is_answered).await,
                _ => watches.metadata.until(|view| view.synced).await,
            }
        };
        tokio::time::timeout(PATIENCE, synced).await.ok()?;
        match self.known(need, namespace) {
            None => Some(Facts {
                metadata: watches.read_metadata(namespace).await,
                ..Facts::default()
            }),
            known => known,
        }
    }
}

impl NvcaSource {
    pub fn watch(cluster: &Cluster, nvca: &Nvca, readiness: &Readiness) -> Self {
        let nodes = Watch::new("nodes", cluster.all::<PartialObjectMeta<Node>>())
            .labels(&shared_node_selector(nvca));
        let class = Watch::new(
            "runtime-class",
            cluster.all::<PartialObjectMeta<RuntimeClass>>(),
        )
        .named(&nvca.kata_non_gpu_class);
        let metadata = Watch::new("metadata", cluster.all::<ConfigMap>())
            .named(METADATA_CONFIG_MAP)
            .by_namespace();
        Self::Watched(Box::new(Watches {
            cluster: cluster.clone(),
            shared_nodes: nodes.required(readiness).spawn(drop),
            non_gpu_class: class.required(readiness).optional().spawn(drop),
            metadata: metadata.required(readiness).spawn(parse),
            misses: Coalescer::new(),
        }))
    }
}

impl Watches {
    /// The ConfigMap may have been made a moment ago. If the API server cannot say, the watch's view stands.
    async fn read_metadata(&self, namespace: &str) -> Option<Parsed> {
        // The name comes from the request and goes into a URL.
        if !is_dns_label(namespace) {
            return None;
        }
        let read = async {
            self.cluster
                .within(namespace)
                .get(METADATA_CONFIG_MAP)
                .await
                .ok()
                .map(parse)
        };
        self.misses.run(namespace, read).await.flatten()
    }
}

fn parse(config_map: ConfigMap) -> Parsed {
    static LOG: Throttle = Throttle::new();
    let parsed = Metadata::parse(config_map.data.as_ref());
    if let Some(keys) = parsed
        .as_ref()
        .ok()
        .map(|metadata| &metadata.unknown_keys)
        .filter(|keys| !keys.is_empty())
    {
        METRICS
            .unknown
            .get_or_create(&[("kind", "metadata_key")])
            .inc_by(keys.len() as u64);
        if LOG.allows() {
            let (namespace, keys) = (config_map.metadata.namespace, clip(&keys.join(","), 200));
            warn!(
                namespace,
                keys, "unknown metadata keys; the agent may be newer than this webhook"
            );
        }
    }
    Arc::new(parsed)
}
