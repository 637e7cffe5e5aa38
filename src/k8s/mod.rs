//! Talking to the API server: watches that keep a local view, and loops that keep objects as they should be.

mod cache;
mod coalesce;
mod error;
mod health;
mod kubeconfig;
pub mod lean;
mod mend;
mod objects;
pub mod pods;
mod reconcile;
mod retry;
mod transport;
mod watch;

use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
pub use cache::{Cache, View};
pub use coalesce::Coalescer;
pub use error::{describe, too_slow, trouble};
pub use health::{failing_watches, unsteady_watches};
use kube::{Api, Client, Resource};
pub use lean::Lean;
use mend::ManagedFields;
pub use objects::{
    FIELD_MANAGER, apply, create, delete, is_ours, merge, owned_by, owner, replace, replace_status,
};
pub use reconcile::{ReconcileHandle, Reconciler, Signal, spawn_reconciler};
pub use watch::Watch;

/// A client, and the namespace that the server runs in.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    client_with_managed_fields: Client,
}

impl Cluster {
    /// Uses the file if one is named, else `KUBECONFIG`, `~/.kube/config` or the pod's service account.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<String>,
        namespace: Option<String>,
    ) -> anyhow::Result<Self> {
        let mut config = kubeconfig::load(kubeconfig, context).await?;
        // Each caller has its own deadline and retries.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        let client = kubeconfig::client(config)?;
        Ok(Self {
            client: transport::with_limits(client.clone(), ManagedFields::Emptied),
            client_with_managed_fields: transport::with_limits(client, ManagedFields::Kept),
            namespace,
        })
    }

    /// The same cluster, whose objects say who wrote each field. Only for those that no tenant can write.
    pub fn with_managed_fields(&self) -> Self {
        Self {
            client: self.client_with_managed_fields.clone(),
            ..self.clone()
        }
    }

    /// Objects of one kind in the server's namespace.
    pub fn own<K: Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>>(
        &self,
    ) -> Api<K> {
        self.within(&self.namespace)
    }

    pub fn within<K: Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }
}

/// The time limit of a command that someone is waiting for.
pub async fn in_time<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    const LIMIT: Duration = Duration::from_secs(30);
    let outcome = tokio::time::timeout(LIMIT, work).await;
    outcome.map_err(|_| anyhow!("the API server gave no answer in {LIMIT:?}"))?
}
