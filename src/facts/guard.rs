//! The guard's facts: each Helm function's identity and tolerations, and the agent's settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use tokio::sync::watch;

use super::ClusterState;
use super::metadata::MetadataCache;
use super::rollout::Rollout;
use crate::admission::Trouble;
use crate::controllers::status::{Check, Fault};
use crate::installation::{AgentSettings, AgentWatch};
use crate::k8s::{Cache, Cluster, Coalescer, Lean, Watch, trouble};
use crate::policy::guard::{Facts, Identity, Limits, Tolerations};
use crate::policy::settings::Policy;
use crate::policy::{ParsedMetadata, WORKLOAD_TYPE};
use crate::replicas::Member;
use crate::telemetry::Readiness;
use crate::text::is_dns_label;

pub enum GuardSource {
    /// By namespace.
    Fixed(BTreeMap<String, Facts>),
    Watched(Box<Watches>),
}

pub struct Watches {
    cluster: Cluster,
    identities: Cache<Arc<Identity>>,
    reads: Coalescer<Arc<Identity>>,
    metadata: Arc<MetadataCache>,
    limits: LimitsSource,
    /// `None` for a server that the chart did not install.
    rollout: Option<Rollout>,
}

enum LimitsSource {
    /// This server answers NVCA's routes, so its own settings are the agent's.
    Own(Limits),
    Followed(watch::Receiver<AgentSettings>),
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

    /// `metadata` is the cache of NVCA's routes, if they are on.
    pub fn watch(
        cluster: &Cluster,
        member: Option<&Member>,
        metadata: Option<Arc<MetadataCache>>,
        settings: &Policy,
        readiness: &Readiness,
    ) -> Self {
        let identities = Watch::new("guard-namespaces", cluster.all())
            .labels(&format!("{WORKLOAD_TYPE}=miniservice"))
            .required(readiness)
            .spawn(identity);
        let limits = if settings.nvca.enabled {
            LimitsSource::Own(Limits::new(&settings.nvca))
        } else {
            let namespace = &settings.guard.agent_namespace;
            LimitsSource::Followed(AgentWatch::follow(cluster, namespace))
        };
        Self::Watched(Box::new(Watches {
            cluster: cluster.clone(),
            identities,
            reads: Coalescer::new(),
            metadata: metadata.unwrap_or_else(|| MetadataCache::watch(cluster, readiness).into()),
            limits,
            rollout: member.map(Rollout::watch),
        }))
    }

    /// The facts, if all are at hand.
    pub fn known(&self, namespace: &str) -> Option<Facts> {
        match self {
            Self::Fixed(facts) => Some(facts.get(namespace).cloned().unwrap_or_default()),
            Self::Watched(watches) => {
                let identity = watches.known_identity(namespace)?;
                let metadata = watches.metadata.known(namespace)?;
                Some(watches.facts(Ok(identity), Ok(Some(metadata))))
            }
        }
    }

    /// Asks the API server for what the watches lack, or for everything. The rules decide whether they
    /// can do without what is still missing then.
    pub async fn fetch(&self, namespace: &str, skips_caches: bool) -> Facts {
        let Self::Watched(watches) = self else {
            return self.known(namespace).unwrap_or_default();
        };
        let identity = async {
            match watches.known_identity(namespace) {
                Some(known) if !skips_caches => Ok(known),
                _ => watches.read_identity(namespace).await,
            }
        };
        let metadata = async {
            match watches.metadata.known(namespace) {
                Some(known) if !skips_caches => Ok(Some(known)),
                _ => watches.metadata.read(namespace).await,
            }
        };
        let (identity, metadata) = tokio::join!(identity, metadata);
        watches.facts(identity, metadata)
    }

    /// The condition of a guard that follows an operator's settings.
    pub fn check(&self) -> Option<Check> {
        let Self::Watched(watches) = self else {
            return None;
        };
        let LimitsSource::Followed(settings) = &watches.limits else {
            return None;
        };
        let settings = settings.clone();
        Some(Check {
            condition: "GuardEffective",
            reason: "FollowingAgent",
            message: "the guard follows the agent's settings",
            fault: Box::new(move || fault(&settings.borrow())),
        })
    }
}

impl Watches {
    fn known_identity(&self, namespace: &str) -> Option<Arc<Identity>> {
        self.identities.view().items.get(namespace).cloned()
    }

    async fn read_identity(&self, namespace: &str) -> Result<Arc<Identity>, Trouble> {
        // The name comes from the request and goes into a URL.
        if !is_dns_label(namespace) {
            return Err(Trouble::Lasting("no Namespace can have that name".into()));
        }
        let namespaces = self.cluster.all();
        let read = async {
            namespaces
                .get(namespace)
                .await
                .map(identity)
                .map_err(trouble)
        };
        self.reads.run(namespace, read).await
    }

    fn facts(
        &self,
        identity: Result<Arc<Identity>, Trouble>,
        metadata: Result<Option<ParsedMetadata>, Trouble>,
    ) -> Facts {
        let tolerations = metadata.and_then(|parsed| {
            Tolerations::of(parsed.as_deref().and_then(|parsed| parsed.as_ref().ok()))
        });
        let limits = match &self.limits {
            LimitsSource::Own(limits) => Some(*limits),
            LimitsSource::Followed(settings) => {
                let usable = &settings.borrow().usable;
                usable.as_ref().map(|usable| Limits::new(&usable.nvca))
            }
        };
        Facts {
            identity: identity.into(),
            tolerations: tolerations.into(),
            limits,
            settings_are_changing: self.rollout.as_ref().is_some_and(Rollout::is_under_way),
        }
    }
}

/// Why the guard does less than its settings say.
fn fault(settings: &AgentSettings) -> Option<Fault> {
    let (reason, message) = match (&settings.usable, &settings.problem) {
        (Some(usable), _) if !usable.nvca.flags.helm_rbac => (
            "AgentAppliesCharts",
            "the agent runs with -HelmRBACEnforcement, so it applies charts as itself and their bare \
            Pods, Services and RoleBindings pass the guard; remove that flag"
                .into(),
        ),
        (_, None) => return None,
        (Some(_), Some(problem)) => (
            "AgentConfigStale",
            format!("{problem}; the rule limits goes by the last good settings"),
        ),
        (None, Some(problem)) => (
            "AgentConfigUnknown",
            format!("{problem}; the rule limits is skipped. Is guard.agentNamespace right?"),
        ),
    };
    Some(Fault::new(reason, message))
}

fn identity(namespace: Lean<Namespace>) -> Arc<Identity> {
    Arc::new(Identity::new(namespace.labels()))
}
