//! The settings in force: the registered routes, and the config that the server's pods start with.

use serde::Serialize;

use super::Findings;
use crate::controllers::status::missing_runtime_class;
use crate::facts::ClusterState;
use crate::finding::Id;
use crate::installation::Installation;
use crate::k8s::{Cluster, readable};
use crate::policy::settings::{attributes_on, flags_on};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SettingsSummary {
    feature_flags: Vec<&'static str>,
    attributes: Vec<&'static str>,
    shared_cluster: Option<bool>,
}

pub async fn examine(
    installation: &Installation,
    cluster: &Cluster,
    findings: &Findings,
) -> Option<SettingsSummary> {
    if !installation.registrations.is_empty() {
        findings.ok(
            Id::Routes,
            format!("routes: {}", list(&installation.routes())),
        );
    }
    let config = match &installation.settings {
        Ok(settings) => &settings.config,
        Err(cause) => {
            findings.warning(Id::Settings, format!("cannot read the settings: {cause}"));
            return None;
        }
    };
    for warning in &config.warnings {
        findings.warning(Id::Settings, warning);
    }
    if !installation.is_operators() {
        let guard = &config.policy.guard;
        let exceptions = guard.exceptions.all().len();
        let own_modes = guard.rules.iter().filter(|_| guard.is_on());
        let own_modes = String::from_iter(
            own_modes.map(|(rule, mode)| format!(", for {} {}", rule.name(), mode.name())),
        );
        findings.ok(
            Id::GuardMode,
            format!(
                "the guard's mode is {}{own_modes}; exceptions: {exceptions}",
                guard.mode.name()
            ),
        );
    }
    let nvca = &config.policy.nvca;
    if !nvca.enabled {
        return None;
    }
    for feature in &nvca.unfollowed {
        findings.warning(
            Id::Unfollowed,
            format!("nvca-webhook does not follow this: {feature}"),
        );
    }
    let mut summary = SettingsSummary {
        feature_flags: flags_on(&nvca.flags),
        attributes: attributes_on(&nvca.attributes),
        shared_cluster: None,
    };
    findings.ok(
        Id::Settings,
        format!("feature flags: {}", list(&summary.feature_flags)),
    );
    findings.ok(
        Id::Settings,
        format!("attributes: {}", list(&summary.attributes)),
    );
    match readable(ClusterState::read_cluster(cluster, nvca).await) {
        Ok(state) => {
            summary.shared_cluster = Some(state.shared_cluster);
            examine_state(&state, findings);
        }
        Err(cause) => findings.warning(
            Id::SharedCluster,
            format!(
                "cannot tell whether the cluster is shared, or has Kata's RuntimeClasses: {cause}"
            ),
        ),
    }
    Some(summary)
}

fn examine_state(state: &ClusterState, findings: &Findings) {
    findings.ok(
        Id::SharedCluster,
        if state.shared_cluster {
            "the cluster is shared: function pods run only on nodes labelled for them"
        } else {
            "the cluster is not shared: no GPU node is labelled for function pods"
        },
    );
    if let Some(class) = &state.missing_class {
        findings.problem(Id::KataClass, missing_runtime_class(class));
    }
}

fn list(names: &[impl std::borrow::Borrow<str>]) -> String {
    if names.is_empty() {
        return "none".into();
    }
    names.join(", ")
}
