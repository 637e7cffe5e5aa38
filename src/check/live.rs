//! `--live`: reads what a verdict depends on from a cluster, and writes nothing.

use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::node::v1::RuntimeClass;
use tokio::runtime::Runtime;

use crate::facts::ClusterState;
use crate::k8s::Cluster;
use crate::policy::settings::Nvca;
use crate::policy::{ROUTES, Registered};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Live {
    runtime: Runtime,
    cluster: Cluster,
}

impl Live {
    pub fn connect(connect: impl Future<Output = anyhow::Result<Cluster>>) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let cluster = wait(&runtime, connect)?;
        Ok(Self { runtime, cluster })
    }

    /// Runs one call, within the time limit.
    pub fn read<T>(
        &self,
        call: impl AsyncFnOnce(&Cluster) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        wait(&self.runtime, call(&self.cluster))
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        &self.cluster.namespace
    }

    pub fn state(&self, namespace: &str, nvca: &Nvca) -> anyhow::Result<ClusterState> {
        let state = ClusterState::read_live(&self.cluster, namespace, nvca);
        wait(&self.runtime, state).with_context(|| format!("reading the namespace {namespace}"))
    }

    pub fn runtime_class(&self, name: &str) -> anyhow::Result<Option<RuntimeClass>> {
        let classes = self.cluster.all::<RuntimeClass>();
        wait(&self.runtime, async { Ok(classes.get_opt(name).await?) })
    }

    /// Whether some webhook calls the route that a chart registers only on request.
    pub fn validates_instance_type(&self) -> anyhow::Result<bool> {
        let api = self.cluster.all::<ValidatingWebhookConfiguration>();
        let configurations = wait(&self.runtime, async {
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

fn wait<T>(runtime: &Runtime, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let outcome = runtime.block_on(async { tokio::time::timeout(TIMEOUT, work).await });
    outcome.map_err(|_| anyhow!("the API server gave no answer in {TIMEOUT:?}"))?
}
