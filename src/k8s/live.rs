//! `--live`: reads what a verdict depends on from a cluster, and writes nothing.

use anyhow::Context;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::node::v1::RuntimeClass;
use tokio::runtime::Runtime;

use crate::facts::ClusterState;
use crate::k8s::{Cluster, in_time};
use crate::policy::settings::Nvca;
use crate::policy::{ROUTES, Registered};

pub struct Live {
    runtime: Runtime,
    cluster: Cluster,
}

impl Live {
    pub fn connect(connect: impl Future<Output = anyhow::Result<Cluster>>) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let cluster = runtime.block_on(in_time(connect))?;
        Ok(Self { runtime, cluster })
    }

    /// Runs one call, within the time limit.
    pub fn read<T>(
        &self,
        call: impl AsyncFnOnce(&Cluster) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.runtime.block_on(in_time(call(&self.cluster)))
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        &self.cluster.namespace
    }

    pub fn state(&self, namespace: &str, nvca: &Nvca) -> anyhow::Result<ClusterState> {
        let state =
            self.read(async |cluster| ClusterState::read_live(cluster, namespace, nvca).await);
        state.with_context(|| format!("reading the namespace {namespace}"))
    }

    pub fn runtime_class(&self, name: &str) -> anyhow::Result<Option<RuntimeClass>> {
        self.read(async |cluster| Ok(cluster.all().get_opt(name).await?))
    }

    /// Whether some webhook calls the route that a chart registers only on request.
    pub fn validates_instance_type(&self) -> anyhow::Result<bool> {
        let configurations = self.read(async |cluster| {
            let api = cluster.all::<ValidatingWebhookConfiguration>();
            Ok(api.list(&Default::default()).await?)
        })?;
        let webhooks = configurations.into_iter().flat_map(|each| each.webhooks);
        for webhook in webhooks.flatten() {
            // The chart keeps the entry of a feature that is off, without rules.
            if webhook.rules.is_none_or(|rules| rules.is_empty()) {
                continue;
            }
            let client = webhook.client_config;
            let path = client.service.and_then(|service| service.path);
            let address = path.or(client.url).unwrap_or_default();
            let mut called = ROUTES.iter().filter(|route| address.ends_with(route.path));
            if called.any(|route| route.registered == Registered::OnRequest) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
