//! The guard's facts: each Helm function's identity and tolerations, and the agent's settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use tokio::sync::watch;

use super::ClusterState;
use super::agent_config::{AgentConfig, AgentSettings};
use crate::k8s::{Cache, Cluster, Coalescer, Watch};
use crate::policy::guard::{Facts, Identity, Limits, Tolerations};
use crate::policy::settings::Policy;
use crate::policy::{METADATA_CONFIG_MAP, Metadata, WORKLOAD_TYPE};
use crate::telemetry::Readiness;
use crate::text::is_dns_label;

/// How long a request waits for the watches' first lists.
const PATIENCE: Duration = Duration::from_secs(3);

pub enum GuardSource {
    /// By namespace.
    Fixed(BTreeMap<String, Facts>),
    Watched(Box<Watches>),
}

pub struct Watches {
    cluster: Cluster,
    identities: Cache<Arc<Identity>>,
    /// `None` where the ConfigMap is broken.
    tolerations: Cache<Option<Arc<Tolerations>>>,
    misses: Coalescer<Facts>,
    limits: LimitsSource,
}

enum LimitsSource {
    /// This server answers NVCA's routes, so its own settings are the agent's.
    Own(Limits),
    Followed(watch::Receiver<AgentSettings>),
}

/// Why the guard does less than its settings say.
#[derive(Debug, thiserror::Error)]
pub enum GuardFault {
    #[error(
        "the agent runs with -HelmRBACEnforcement, so it applies charts as itself and their bare \
        Pods, Services and RoleBindings pass the guard; remove that flag"
    )]
    AgentAppliesCharts,
    #[error("{0}; the rule limits goes by the last good settings")]
    SettingsStale(String),
    #[error("{0}; the rule limits is skipped. Is guard.agentNamespace right?")]
    SettingsUnknown(String),
}

impl Default for GuardSource {
    fn default() -> Self {
        Self::Fixed(BTreeMap::new())
    }
}

impl GuardSource {
    pub fn fixed(state: &ClusterState, settings: &Policy) -> Self {
        let facts = state.namespaces.iter().map(|(name, labels)| {
            let metadata = state.metadata.get(name);
            let metadata = metadata.and_then(|parsed| (**parsed).as_ref().ok());
            (name.clone(), Facts::new(labels, metadata, &settings.nvca))
        });
        Self::Fixed(facts.collect())
    }

    pub fn watch(cluster: &Cluster, settings: &Policy, readiness: &Readiness) -> Self {
        let identities = Watch::new("guard-namespaces", cluster.all())
            .labels(&format!("{WORKLOAD_TYPE}=miniservice"))
            .required(readiness)
            .spawn(identity);
        let tolerations = Watch::new("guard-metadata", cluster.all())
            .named(METADATA_CONFIG_MAP)
            .by_namespace()
            .required(readiness)
            .spawn(tolerations);
        let limits = if settings.nvca.enabled {
            LimitsSource::Own(Limits::new(&settings.nvca))
        } else {
            let namespace = &settings.guard.agent_namespace;
            LimitsSource::Followed(AgentConfig::follow(cluster, namespace))
        };
        Self::Watched(Box::new(Watches {
            cluster: cluster.clone(),
            identities,
            tolerations,
            misses: Coalescer::new(),
            limits,
        }))
    }

    /// The facts, if all are at hand.
    pub fn known(&self, namespace: &str) -> Option<Facts> {
        match self {
            Self::Fixed(facts) => Some(facts.get(namespace).cloned().unwrap_or_default()),
            Self::Watched(watches) => {
                let (facts, is_complete) = watches.cached(namespace);
                is_complete.then_some(facts)
            }
        }
    }

    /// Asks the API server for what the watches lack. The rules decide whether they can do without
    /// what is still missing then.
    pub async fn fetch(&self, namespace: &str) -> Facts {
        let Self::Watched(watches) = self else {
            return self.known(namespace).unwrap_or_default();
        };
        let synced = async {
            watches.identities.until(|view| view.synced).await;
            watches.tolerations.until(|view| view.synced).await;
        };
        _ = tokio::time::timeout(PATIENCE, synced).await;
        let (cached, is_complete) = watches.cached(namespace);
        // The name comes from the request and goes into a URL.
        if is_complete || !is_dns_label(namespace) {
            return cached;
        }
        let read = watches.read_missing(namespace, cached.clone());
        let read = watches.misses.run(namespace, read).await;
        read.unwrap_or(cached)
    }

    /// What is wrong with the settings that the guard follows, asked anew at each call.
    pub fn faults(&self) -> impl Fn() -> Option<GuardFault> + Send + Sync + use<> {
        let followed = match self {
            Self::Watched(watches) => match &watches.limits {
                LimitsSource::Followed(settings) => Some(settings.clone()),
                LimitsSource::Own(_) => None,
            },
            Self::Fixed(_) => None,
        };
        move || GuardFault::of(&followed.as_ref()?.borrow())
    }
}

impl Watches {
    /// What the watches have, and whether they have seen both objects.
    fn cached(&self, namespace: &str) -> (Facts, bool) {
        let identity = self.identities.view().items.get(namespace).cloned();
        let tolerations = self.tolerations.view().items.get(namespace).cloned();
        let is_complete = identity.is_some() && tolerations.is_some();
        let limits = match &self.limits {
            LimitsSource::Own(limits) => Some(*limits),
            LimitsSource::Followed(settings) => {
                let usable = &settings.borrow().usable;
                usable
                    .as_ref()
                    .map(|usable| Limits::new(&usable.policy.nvca))
            }
        };
        let facts = Facts {
            identity,
            tolerations: tolerations.flatten(),
            limits,
        };
        (facts, is_complete)
    }

    /// Either may have been made a moment ago.
    async fn read_missing(&self, namespace: &str, mut facts: Facts) -> Facts {
        if facts.identity.is_none() {
            let read = self.cluster.all().get_metadata(namespace).await;
            facts.identity = read.ok().map(identity);
        }
        if facts.tolerations.is_none() {
            let read = self
                .cluster
                .within(namespace)
                .get(METADATA_CONFIG_MAP)
                .await;
            facts.tolerations = read.ok().and_then(tolerations);
        }
        facts
    }
}

impl GuardFault {
    fn of(settings: &AgentSettings) -> Option<Self> {
        let problem = settings.problem.clone();
        match &settings.usable {
            Some(usable) if !usable.policy.nvca.flags.helm_rbac => Some(Self::AgentAppliesCharts),
            Some(_) => problem.map(Self::SettingsStale),
            None => problem.map(Self::SettingsUnknown),
        }
    }

    /// For the condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::AgentAppliesCharts => "AgentAppliesCharts",
            Self::SettingsStale(_) => "AgentConfigStale",
            Self::SettingsUnknown(_) => "AgentConfigUnknown",
        }
    }
}

fn identity(namespace: PartialObjectMeta<Namespace>) -> Arc<Identity> {
    Arc::new(Identity::new(namespace.labels()))
}

fn tolerations(config_map: ConfigMap) -> Option<Arc<Tolerations>> {
    let metadata = Metadata::parse(config_map.data.as_ref()).ok()?;
    Some(Arc::new(Tolerations::new(&metadata)))
}
