//! Gathers the facts that a route needs: from the caches if they have them, else by waiting or asking.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::node::v1::RuntimeClass;
use tokio::time::timeout;

use super::metadata::MetadataCache;
use super::state::shared_node_selector;
use super::{ClusterState, GuardSource, PATIENCE};
use crate::controllers::proxy::Injector;
use crate::k8s::{Cache, Cluster, Lean, View, Watch};
use crate::policy::settings::Nvca;
use crate::policy::{Facts, Need};
use crate::telemetry::Readiness;

pub struct FactSource {
    pub nvca: NvcaSource,
    pub proxy: Option<Arc<Injector>>,
    pub guard: GuardSource,
}

pub enum NvcaSource {
    Fixed(ClusterState),
    Watched(Watches),
}

pub struct Watches {
    shared_nodes: Cache<()>,
    non_gpu_class: Cache<()>,
    metadata: Arc<MetadataCache>,
}

impl FactSource {
    /// The facts, if they are at hand.
    pub fn known(&self, need: Need, namespace: &str) -> Option<Facts> {
        let mut facts = Facts::default();
        match (need, &self.nvca) {
            (Need::Nothing, _) => {}
            (Need::Guard, _) => facts.guard = self.guard.known(namespace)?,
            (Need::Proxy, _) => {
                if let Some(proxy) = &self.proxy {
                    facts.proxy = proxy.known(namespace)?;
                }
            }
            (_, NvcaSource::Fixed(state)) => facts = state.facts(namespace),
            (Need::Nodes, NvcaSource::Watched(watches)) => {
                let nodes = watches.shared_nodes.view();
                facts.shared_cluster = nodes.synced.then(|| nodes.one().is_some())?;
            }
            (Need::RuntimeClass, NvcaSource::Watched(watches)) => {
                let class = watches.non_gpu_class.view();
                facts.has_non_gpu_class = class.is_answered().then(|| class.one().is_some())?;
            }
            (Need::Metadata, NvcaSource::Watched(watches)) => {
                facts.metadata = Some(watches.metadata.known(namespace)?);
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
                _ => watches.metadata.until_synced().await,
            }
        };
        timeout(PATIENCE, synced).await.ok()?;
        if let Some(facts) = self.known(need, namespace) {
            return Some(facts);
        }
        Some(Facts {
            metadata: watches.metadata.read(namespace).await,
            ..Facts::default()
        })
    }
}

impl NvcaSource {
    pub fn metadata(&self) -> Option<Arc<MetadataCache>> {
        match self {
            Self::Fixed(_) => None,
            Self::Watched(watches) => Some(watches.metadata.clone()),
        }
    }

    pub fn watch(cluster: &Cluster, nvca: &Nvca, readiness: &Readiness) -> Self {
        let metadata = Arc::new(MetadataCache::watch(cluster, readiness));
        Self::watch_beside(metadata, cluster, nvca, readiness)
    }

    /// For new settings, which may ask about other Nodes or another class. The metadata is shared.
    pub fn rewatch(&self, cluster: &Cluster, nvca: &Nvca, readiness: &Readiness) -> Self {
        match self {
            Self::Watched(old) => {
                Self::watch_beside(old.metadata.clone(), cluster, nvca, readiness)
            }
            Self::Fixed(_) => Self::watch(cluster, nvca, readiness),
        }
    }

    fn watch_beside(
        metadata: Arc<MetadataCache>,
        cluster: &Cluster,
        nvca: &Nvca,
        readiness: &Readiness,
    ) -> Self {
        let shared_nodes = Watch::new("nodes", cluster.all::<Lean<Node>>())
            .labels(&shared_node_selector(nvca))
            .required(readiness);
        let non_gpu_class = Watch::new("runtime-class", cluster.all::<Lean<RuntimeClass>>())
            .named(&nvca.kata_non_gpu_class)
            .required(readiness)
            .optional();
        Self::Watched(Watches {
            shared_nodes: shared_nodes.spawn(drop),
            non_gpu_class: non_gpu_class.spawn(drop),
            metadata,
        })
    }
}
