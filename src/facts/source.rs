//! Gathers the facts that a route needs: from the caches if they have them, else by waiting or asking.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::node::v1::RuntimeClass;
use tokio::time::{Instant, timeout, timeout_at};

use super::metadata::MetadataCache;
use super::state::shared_node_selector;
use super::{ClusterState, GuardSource};
use crate::admission::{Fact, Trouble};
use crate::controllers::proxy::Injector;
use crate::k8s::{Cache, Cluster, Lean, View, Watch, too_slow};
use crate::policy::settings::Nvca;
use crate::policy::{Facts, METADATA_CONFIG_MAP, Need};
use crate::telemetry::Readiness;

/// How long a request waits for a watch's first list.
const PATIENCE: Duration = Duration::from_secs(3);

/// Which facts an admission waits for.
pub struct Lookup {
    pub need: Need,
    pub namespace: String,
    pub dry_run: bool,
    /// The caches had an answer, but an object would be denied by it.
    pub skips_caches: bool,
}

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
    node_selector: String,
    shared_nodes: Cache<()>,
    non_gpu_class_name: String,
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
                    facts.proxy = Fact::Known(proxy.known(namespace)?);
                }
            }
            (_, NvcaSource::Fixed(state)) => facts = state.facts(namespace),
            (Need::Nodes, NvcaSource::Watched(watches)) => {
                let nodes = watches.shared_nodes.view();
                facts.shared_cluster = Fact::Known(nodes.synced.then(|| nodes.one().is_some())?);
            }
            (Need::RuntimeClass, NvcaSource::Watched(watches)) => {
                let class = watches.non_gpu_class.view();
                facts.has_non_gpu_class =
                    Fact::Known(class.is_answered().then(|| class.one().is_some())?);
            }
            (Need::Metadata | Need::StorageMetadata, NvcaSource::Watched(watches)) => {
                facts.metadata = Fact::Known(Some(watches.metadata.known(namespace)?));
            }
        }
        Some(facts)
    }

    /// Whether a tenant's object could be denied by what a watch has yet to bring up to date.
    pub fn may_be_stale(&self, need: Need) -> bool {
        match need {
            Need::Guard => matches!(self.guard, GuardSource::Watched(_)),
            Need::Metadata => matches!(self.nvca, NvcaSource::Watched(_)),
            _ => false,
        }
    }

    /// For when [`Self::known`] will not do. What cannot be found out by `deadline` is unknown.
    pub async fn fetch(&self, lookup: &Lookup, deadline: Instant) -> Facts {
        let facts = timeout_at(deadline, self.ask(lookup)).await;
        facts.unwrap_or_else(|_| Facts::unknown(&too_slow()))
    }

    async fn ask(&self, lookup: &Lookup) -> Facts {
        let namespace = &lookup.namespace;
        let mut facts = Facts::default();
        match (lookup.need, &self.nvca, &self.proxy) {
            (Need::Guard, ..) => {
                facts.guard = self.guard.fetch(namespace, lookup.skips_caches).await
            }
            (Need::Proxy, _, Some(proxy)) => {
                facts.proxy = proxy.prepare(namespace, lookup.dry_run).await.into();
            }
            (Need::Nodes, NvcaSource::Watched(watches), _) => {
                let nodes = &watches.shared_nodes;
                facts.shared_cluster = has_any(nodes, "Nodes", |view| view.synced).await.into();
            }
            (Need::RuntimeClass, NvcaSource::Watched(watches), _) => {
                let class = &watches.non_gpu_class;
                facts.has_non_gpu_class = has_any(class, "RuntimeClasses", View::is_answered)
                    .await
                    .into();
            }
            (Need::Metadata, NvcaSource::Watched(watches), _) => {
                let read = watches.metadata.read(namespace).await;
                let prevented =
                    format!("cannot read the ConfigMap {METADATA_CONFIG_MAP} in {namespace}");
                facts.metadata = read.map_err(|trouble| trouble.context(prevented)).into();
            }
            (need, ..) => facts = self.known(need, namespace).unwrap_or_default(),
        }
        facts
    }
}

/// Whether a watch has an item, once it `is_read`.
async fn has_any(
    cache: &Cache<()>,
    kind: &str,
    is_read: fn(&View<()>) -> bool,
) -> Result<bool, Trouble> {
    _ = timeout(PATIENCE, cache.until(is_read)).await;
    let view = cache.view();
    match view.unread().filter(|_| !is_read(&view)) {
        None => Ok(view.one().is_some()),
        Some(cause) => Err(Trouble::Passing(format!(
            "the {kind} have not been listed yet: {cause}"
        ))),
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
        Self::Fixed(ClusterState::default()).rewatch(cluster, nvca, readiness)
    }

    /// For new settings. Each watch that they leave as it was goes on, with all that it knows.
    pub fn rewatch(&self, cluster: &Cluster, nvca: &Nvca, readiness: &Readiness) -> Self {
        let old = match self {
            Self::Watched(old) => Some(old),
            Self::Fixed(_) => None,
        };
        let node_selector = shared_node_selector(nvca);
        let shared_nodes = match old {
            Some(old) if old.node_selector == node_selector => old.shared_nodes.clone(),
            _ => Watch::new("nodes", cluster.all::<Lean<Node>>())
                .labels(&node_selector)
                .required(readiness)
                .spawn(drop),
        };
        let non_gpu_class_name = nvca.kata_non_gpu_class.clone();
        let non_gpu_class = match old {
            Some(old) if old.non_gpu_class_name == non_gpu_class_name => old.non_gpu_class.clone(),
            _ => Watch::new("runtime-class", cluster.all::<Lean<RuntimeClass>>())
                .named(&non_gpu_class_name)
                .required(readiness)
                .optional()
                .spawn(drop),
        };
        let metadata = self.metadata();
        Self::Watched(Watches {
            node_selector,
            shared_nodes,
            non_gpu_class_name,
            non_gpu_class,
            metadata: metadata.unwrap_or_else(|| MetadataCache::watch(cluster, readiness).into()),
        })
    }
}
