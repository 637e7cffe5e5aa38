//! Finds the chart's installations and the operator's.

use std::collections::BTreeMap;

use anyhow::bail;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};

use super::{Diagnosis, Read, readable};
use crate::controllers::certs::{OPERATOR_CONFIGURATION, read_registration};
use crate::k8s::Cluster;
use crate::pki::bundle::{Kind, Registration};

const NAME_LABEL: &str = "app.kubernetes.io/name";
const CHART: &str = "nvca-webhook";
/// Registered whenever the NVCA routes are.
const NVCA_ROUTE: &str = "/nvca-mutating-webhook";

#[derive(Default)]
pub struct Installation {
    /// Of its webhook configurations and of its Deployment.
    pub name: String,
    pub namespace: String,
    pub service: String,
    /// The webhook configurations that exist.
    pub registrations: Vec<Registration>,
    /// The paths that the API server calls, in order.
    pub routes: Vec<String>,
    /// Another installation serves the NVCA routes too.
    shares_nvca_routes: bool,
}

/// What matters here of an entry in either kind of webhook configuration.
struct Webhook {
    name: String,
    client: WebhookClientConfig,
    has_rules: bool,
}

#[derive(Default)]
struct Found(BTreeMap<String, Installation>);

/// The installations, narrowed by what is given. There is at least one.
pub async fn find(
    cluster: &Cluster,
    name: Option<&str>,
    namespace: Option<&str>,
) -> anyhow::Result<Vec<Installation>> {
    let mut found = Found::default();
    found.add_configurations(cluster).await?;
    found.add_deployments(cluster, namespace).await;

    let mut installations: Vec<_> = found.0.into_values().collect();
    let serving = installations
        .iter()
        .filter(|installation| installation.serves_nvca_routes())
        .count();
    for installation in &mut installations {
        installation.shares_nvca_routes = installation.serves_nvca_routes() && serving > 1;
    }
    installations.retain(|installation| {
        name.is_none_or(|name| name == installation.name)
            && namespace.is_none_or(|namespace| namespace == installation.namespace)
    });
    if installations.is_empty() {
        bail!(
            "found no webhook configuration or Deployment of the nvca-webhook chart or of an NVCA \
             operator; check the context, --name and --namespace"
        );
    }
    Ok(installations)
}

impl Found {
    async fn add_configurations(&mut self, cluster: &Cluster) -> kube::Result<()> {
        let all = ListParams::default();
        let mutating = cluster.all::<MutatingWebhookConfiguration>();
        for configuration in mutating.list(&all).await? {
            let entries = configuration.webhooks.into_iter().flatten();
            let webhooks = entries.map(|entry| Webhook {
                name: entry.name,
                client: entry.client_config,
                has_rules: entry.rules.is_some_and(|rules| !rules.is_empty()),
            });
            self.add_configuration(Kind::Mutating, &configuration.metadata, webhooks.collect());
        }
        let validating = cluster.all::<ValidatingWebhookConfiguration>();
        for configuration in validating.list(&all).await? {
            let entries = configuration.webhooks.into_iter().flatten();
            let webhooks = entries.map(|entry| Webhook {
                name: entry.name,
                client: entry.client_config,
                has_rules: entry.rules.is_some_and(|rules| !rules.is_empty()),
            });
            self.add_configuration(
                Kind::Validating,
                &configuration.metadata,
                webhooks.collect(),
            );
        }
        Ok(())
    }

    fn add_configuration(&mut self, kind: Kind, meta: &ObjectMeta, webhooks: Vec<Webhook>) {
        let name = meta.name.clone().unwrap_or_default();
        let label = meta.labels.as_ref().and_then(|all| all.get(NAME_LABEL));
        if name != OPERATOR_CONFIGURATION && label.is_none_or(|label| label != CHART) {
            return;
        }
        let Some(service) = webhooks.iter().find_map(|w| w.client.service.as_ref()) else {
            return;
        };
        let installation = self.0.entry(name.clone()).or_insert_with(|| Installation {
            name,
            namespace: service.namespace.clone(),
            service: service.name.clone(),
            ..Installation::default()
        });
        let entries = webhooks.iter().map(|w| (&w.name, &w.client));
        let registration = read_registration(kind, meta, entries);
        installation.registrations.push(registration);

        let called = webhooks.iter().filter(|webhook| webhook.has_rules);
        for path in called.filter_map(|w| w.client.service.as_ref()?.path.as_ref()) {
            if !installation.routes.contains(path) {
                installation.routes.push(path.clone());
            }
        }
    }

    /// Finds installations that have lost both configurations. Who may not list Deployments still
    /// gets the others.
    async fn add_deployments(&mut self, cluster: &Cluster, namespace: Option<&str>) {
        let api = match namespace {
            Some(namespace) => cluster.within::<Deployment>(namespace),
            None => cluster.all(),
        };
        let selector = format!("{NAME_LABEL} in ({CHART},{OPERATOR_CONFIGURATION})");
        let Ok(deployments) = api.list(&ListParams::default().labels(&selector)).await else {
            return;
        };
        for deployment in deployments.into_iter().filter(is_installation) {
            let name = deployment.name_any();
            self.0.entry(name.clone()).or_insert_with(|| Installation {
                namespace: deployment.namespace().unwrap_or_default(),
                service: name.clone(),
                name,
                ..Installation::default()
            });
        }
    }
}

fn is_installation(deployment: &Deployment) -> bool {
    let name = deployment.name_any();
    if name == OPERATOR_CONFIGURATION {
        let manager = deployment.labels().get("app.kubernetes.io/managed-by");
        return manager.is_some_and(|manager| manager == "nvca-operator");
    }
    let file =
        crate::facts::chart_file(deployment).and_then(|text| crate::config::parse(text).ok());
    file.is_some_and(|file| file["installation"]["name"] == name)
}

impl Installation {
    pub fn is_operators(&self) -> bool {
        self.name == OPERATOR_CONFIGURATION
    }

    pub(super) fn serves_nvca_routes(&self) -> bool {
        if self.is_operators() {
            return !self.registrations.is_empty();
        }
        self.routes.iter().any(|route| route == NVCA_ROUTE)
    }

    pub(super) async fn deployment(&self, cluster: &Cluster) -> Read<Deployment> {
        readable(cluster.within(&self.namespace).get(&self.name).await)
    }

    pub(super) fn examine(&self, diagnosis: &mut Diagnosis) {
        let cure = if self.is_operators() {
            "a rollout of the agent by the operator"
        } else {
            "helm upgrade"
        };
        match self.registrations.len() {
            0 => diagnosis.problem(format!(
                "both webhook configurations are missing, so pods are admitted unchecked; \
                 {cure} restores them"
            )),
            1 => diagnosis.problem(format!(
                "one of the two webhook configurations is missing, so its routes are not called; \
                 {cure} restores it"
            )),
            _ => {}
        }
        if self.shares_nvca_routes {
            diagnosis.problem(
                "the NVCA routes are registered twice; \
                 beside an NVCA operator set nvcaRoutes.enabled=false",
            );
        }
    }
}
