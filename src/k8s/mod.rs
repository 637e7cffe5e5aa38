//! Talking to the API server: watches that keep a local view, and loops that keep objects as they should be.

mod cache;
mod coalesce;
mod health;
pub mod lean;
mod objects;
mod reconcile;
mod retry;
mod transport;
mod watch;

use std::path::Path;

use anyhow::Context;
pub use cache::{Cache, View};
pub use coalesce::Coalescer;
pub use health::failing_watches;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Resource};
pub use lean::Lean;
pub use objects::{
    FIELD_MANAGER, apply, create, delete, is_ours, merge, owned_by, owner, replace, replace_status,
};
pub use reconcile::{ReconcileHandle, Reconciler, Signal, describe, spawn_reconciler};
pub use watch::Watch;

/// A client, and the namespace that the server runs in.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
}

impl Cluster {
    /// Uses the file if one is named, else `KUBECONFIG`, `~/.kube/config` or the pod's service account.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<String>,
        namespace: Option<String>,
    ) -> anyhow::Result<Self> {
        let options = KubeConfigOptions {
            context,
            ..Default::default()
        };
        // A parser's own message may quote the file, and so a token.
        let mut config = match kubeconfig {
            Some(path) => {
                // Read first for the plain message that a missing file gets.
                crate::yaml::read_named(path)?;
                let file = Kubeconfig::read_from(path)
                    .ok()
                    .with_context(|| format!("{} is not a kubeconfig", path.display()))?;
                kube::Config::from_custom_kubeconfig(file, &options).await?
            }
            None if options.context.is_some() => {
                let file = Kubeconfig::read()
                    .ok()
                    .context("there is no readable kubeconfig; set KUBECONFIG")?;
                kube::Config::from_custom_kubeconfig(file, &options).await?
            }
            None => kube::Config::infer().await.ok().context(
                "no cluster to connect to: there is no usable kubeconfig, and this is not a pod",
            )?,
        };
        // Each caller has its own deadline and retries.
        config.default_retry = false;
        config.connect_timeout = Some(std::time::Duration::from_secs(5));
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        Ok(Self {
            client: transport::with_limits(Client::try_from(config)?),
            namespace,
        })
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
