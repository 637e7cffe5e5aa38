//! How a Deployment starts its server. Some settings are variables or arguments there.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Container;

use crate::config::Env;

pub(super) const CHART_ANNOTATION: &str = "nvca-webhook.io/config";

#[derive(Clone, Default, PartialEq)]
pub struct Launch {
    pub env: Env,
    pub checks_provenance: bool,
    /// The config file of the chart's pods.
    pub chart_file: Option<String>,
    pub agent_image: Option<String>,
    pub account: String,
    pub replicas: Option<usize>,
}

impl Launch {
    pub fn of(deployment: &Deployment) -> Self {
        let Some(spec) = &deployment.spec else {
            return Self::default();
        };
        let pod = spec.template.spec.clone().unwrap_or_default();
        // The chart and the operator give the server's container the same name.
        let named = |name| {
            pod.containers
                .iter()
                .find(|container| container.name == name)
        };
        let server = named("webhook").cloned().unwrap_or_default();
        let mut args = server.args.iter().flatten();
        let meta = spec.template.metadata.as_ref();
        Self {
            env: settings_env(&server),
            checks_provenance: args.any(|arg| arg.starts_with("--utils-provenance-")),
            chart_file: meta
                .and_then(|meta| meta.annotations.as_ref()?.get(CHART_ANNOTATION).cloned()),
            agent_image: named("agent").and_then(|agent| agent.image.clone()),
            account: pod.service_account_name.unwrap_or("default".into()),
            replicas: spec.replicas.and_then(|count| count.try_into().ok()),
        }
    }
}

/// The variables of a server's container that can be settings, without those that have a `valueFrom`.
pub(super) fn settings_env(container: &Container) -> Env {
    let variables = container.env.iter().flatten();
    variables
        .filter(|variable| {
            ["NVCA_", "NVCF_"]
                .iter()
                .any(|start| variable.name.starts_with(start))
        })
        .filter_map(|variable| Some((variable.name.clone(), variable.value.clone()?)))
        .collect()
}
