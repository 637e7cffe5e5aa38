//! The settings in force: the registered routes, and the config that the server's pods start with.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec};
use serde::Serialize;

use super::{Diagnosis, Installation, Read, readable};
use crate::config::{self, Config, Env};
use crate::facts::agent_config::{AGENT_CONFIG, AGENT_CONFIG_KEY};
use crate::facts::{CHART_ANNOTATION, ClusterState, chart_file};
use crate::k8s::pods::literal_env;
use crate::k8s::{Cluster, describe};
use crate::policy::settings::{Attributes, Flags};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SettingsSummary {
    feature_flags: Vec<&'static str>,
    attributes: Vec<&'static str>,
    shared_cluster: Option<bool>,
}

/// The config as the server reads it, from the same file and environment.
pub async fn read(
    installation: &Installation,
    deployment: &Read<Deployment>,
    cluster: &Cluster,
) -> Read<Config> {
    let deployment = deployment.as_ref()?;
    let text = if installation.is_operators() {
        let config_maps = cluster.within::<ConfigMap>(&installation.namespace);
        let data = readable(config_maps.get(AGENT_CONFIG).await)?.data;
        data.and_then(|mut data| data.remove(AGENT_CONFIG_KEY))
            .ok_or(format!(
                "the ConfigMap {AGENT_CONFIG} has no {AGENT_CONFIG_KEY}"
            ))?
    } else {
        chart_file(deployment)
            .ok_or(format!("the pods have no annotation {CHART_ANNOTATION}"))?
            .to_owned()
    };
    let file = config::parse(&text).map_err(|error| describe(&error))?;
    let mut env = environment(deployment);
    env.insert("POD_NAMESPACE".into(), installation.namespace.clone());
    Config::new(&file, &env).map_err(|error| error.to_string())
}

pub fn pod_spec(deployment: &Deployment) -> Option<&PodSpec> {
    deployment.spec.as_ref()?.template.spec.as_ref()
}

/// The server's literal variables. The chart and the operator give its container the same name.
fn environment(deployment: &Deployment) -> Env {
    let containers = pod_spec(deployment)
        .into_iter()
        .flat_map(|pod| &pod.containers);
    containers
        .filter(|container| container.name == "webhook")
        .flat_map(literal_env)
        .collect()
}

pub async fn examine(
    installation: &Installation,
    config: &Read<Config>,
    cluster: &Cluster,
    diagnosis: &mut Diagnosis,
) {
    if !installation.registrations.is_empty() {
        diagnosis.ok(format!("routes: {}", list(&installation.routes)));
    }
    diagnosis.routes.clone_from(&installation.routes);
    let config = match config {
        Ok(config) => config,
        Err(cause) => return diagnosis.warning(format!("cannot read the settings: {cause}")),
    };
    for warning in &config.warnings {
        diagnosis.warning(warning);
    }
    let nvca = &config.policy.nvca;
    if !nvca.enabled {
        return;
    }
    for feature in &nvca.unfollowed {
        diagnosis.warning(format!("nvca-webhook does not follow this: {feature}"));
    }
    let mut summary = SettingsSummary {
        feature_flags: flags_on(&nvca.flags),
        attributes: attributes_on(&nvca.attributes),
        shared_cluster: None,
    };
    diagnosis.ok(format!("feature flags: {}", list(&summary.feature_flags)));
    diagnosis.ok(format!("attributes: {}", list(&summary.attributes)));
    match ClusterState::read_live(cluster, &installation.namespace, nvca).await {
        Ok(state) => {
            summary.shared_cluster = Some(state.shared_cluster);
            diagnosis.ok(if state.shared_cluster {
                "the cluster is shared: function pods run only on nodes labelled for them"
            } else {
                "the cluster is not shared: no GPU node is labelled for function pods"
            });
        }
        Err(error) => diagnosis.warning(format!(
            "cannot tell whether the cluster is shared: {}",
            describe(&error)
        )),
    }
    diagnosis.settings = Some(summary);
}

/// The flags that a rule acts on, as the rules see them: defaults and implied ones included.
fn flags_on(flags: &Flags) -> Vec<&'static str> {
    let helm = flags.helm_limits;
    let container = flags.container_limits;
    names_on(&[
        ("AllowWorkloadKubernetesAPIAccess", flags.allow_api_access),
        ("BYOObservability", flags.byo_observability),
        (
            "EnforceContainerFunctionResourceLimits",
            container.functions,
        ),
        ("EnforceContainerTaskResourceLimits", container.tasks),
        ("EnforceHelmFunctionResourceLimits", helm.functions),
        ("EnforceHelmTaskResourceLimits", helm.tasks),
        ("GXCache", flags.gx_cache),
        ("HelmAllowCPUNodes", flags.allow_cpu_nodes),
        ("UniformInstanceLabels", flags.uniform_instance_labels),
    ])
}

fn attributes_on(attributes: &Attributes) -> Vec<&'static str> {
    names_on(&[
        ("AccountIsolation", attributes.account_isolation),
        ("HostIsolation", attributes.host_isolation),
        ("KataRuntimeIsolation", attributes.kata),
        ("NVLinkOptimized", attributes.nvlink),
        ("PassthroughGPUEnabled", attributes.passthrough),
        ("TimeSlicingGPUEnabled", attributes.time_slicing),
    ])
}

fn names_on(switches: &[(&'static str, bool)]) -> Vec<&'static str> {
    let on = switches.iter().filter(|(_, is_on)| *is_on);
    on.map(|(name, _)| *name).collect()
}

fn list(names: &[impl std::borrow::Borrow<str>]) -> String {
    if names.is_empty() {
        return "none".into();
    }
    names.join(", ")
}
