//! Talking to the API server: watches that keep a local view, and loops that keep objects as they should be.

mod cache;
mod coalesce;
mod error;
mod health;
mod kubeconfig;
pub mod lean;
mod live;
mod mend;
mod objects;
mod pages;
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
pub use error::{Read, Unread, describe, readable, too_slow, trouble};
pub use health::{failing_watches, unsteady_watches};
use kube::{Api, Client, Resource};
pub use lean::Lean;
pub use live::Live;
use mend::ManagedFields;
pub use objects::{
    FIELD_MANAGER, add_common, apply, create, delete, dry_run, is_ours, merge, owned_by, owner,
    replace, replace_status,
};
pub use pages::{Pages, for_each};
pub use reconcile::{ReconcileHandle, Reconciler, Signal, spawn_reconciler};
use transport::Manner;
pub use watch::Watch;

/// A client, and the namespace that the server runs in.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// Without any limit.
    bare_client: Client,
    manner: Manner,
}

impl Cluster {
    /// Uses the file if one is named, else `KUBECONFIG`, `~/.kube/config` or the pod's service account.
    pub fn connect(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
        namespace: Option<String>,
    ) -> anyhow::Result<Self> {
        let bare_client = kubeconfig::connect(kubeconfig, context)?;
        Ok(Self {
            client: transport::with_limits(bare_client.clone(), Manner::SERVER),
            namespace: namespace.unwrap_or_else(|| bare_client.default_namespace().into()),
            bare_client,
            manner: Manner::SERVER,
        })
    }

    /// The same cluster, whose objects say who wrote each field. Only for those that no tenant can write.
    pub fn with_managed_fields(&self) -> Self {
        self.with(Manner {
            managed_fields: ManagedFields::Kept,
            ..self.manner
        })
    }

    /// The same cluster, where a call that is told to wait is repeated so many times.
    pub fn with_retries(&self, retries: usize) -> Self {
        self.with(Manner {
            retries,
            ..self.manner
        })
    }

    /// The same cluster, where each call may take this long.
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        self.with(Manner {
            deadline,
            ..self.manner
        })
    }

    fn with(&self, manner: Manner) -> Self {
        Self {
            client: transport::with_limits(self.bare_client.clone(), manner),
            manner,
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
