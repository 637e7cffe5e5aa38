//! The settings in force: the registered routes, and the config that the server's pods start with.
use serde::Serialize;

use super::{Findings, Snapshot};
use crate::controllers::status::missing_runtime_class;
use crate::facts::ClusterState;
use crate::finding::Id;
use crate::policy::guard;
use crate::policy::settings::{Attribute, Flag, attributes_on, flags_on};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SettingsSummary {
    feature_flags: Vec<&'static str>,
    attributes: Vec<&'static str>,
    shared_cluster: Option<bool>,
}

pub fn judge(snapshot: &Snapshot, findings: &mut Findings) -> Option<SettingsSummary> {
    let installation = snapshot.installation;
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
        note_guard(&config.policy.guard, findings);
    }

    let nvca = &config.policy.nvca;
    if !nvca.enabled {
        return None;
    }
    let feature_flags = Vec::from_iter(flags_on(&nvca.flags).into_iter().map(Flag::name));
    let attributes = Vec::from_iter(
        attributes_on(&nvca.attributes)
            .into_iter()
            .map(Attribute::name),
    );
    findings.ok(
        Id::Settings,
        format!("feature flags: {}", list(&feature_flags)),
    );
    findings.ok(Id::Settings, format!("attributes: {}", list(&attributes)));
    for feature in &nvca.unfollowed {
        findings.warning(
            Id::Unfollowed,
            format!("nvca-webhook does not follow this: {feature}"),
        );
    }

    match &snapshot.cluster_state {
        Some(Ok(state)) => judge_state(state, findings),
        Some(Err(cause)) => findings.warning(
            Id::SharedCluster,
            format!(
                "cannot tell whether the cluster is shared, or has Kata's RuntimeClasses: {cause}"
            ),
        ),
        None => {}
    }
    let shared_cluster = snapshot
        .cluster_state
        .iter()
        .flatten()
        .next()
        .map(|state| state.shared_cluster);
    Some(SettingsSummary {
        feature_flags,
        attributes,
        shared_cluster,
    })
}

fn note_guard(guard: &guard::Settings, findings: &mut Findings) {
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

fn judge_state(state: &ClusterState, findings: &mut Findings) {
    findings.ok(
        Id::SharedCluster,
        match state.shared_cluster {
            true => "the cluster is shared: function pods run only on nodes labelled for them",
            false => "the cluster is not shared: no GPU node is labelled for function pods",
        },
    );
    if let Some(class) = &state.missing_class {
        findings.problem(
            Id::KataClass,
            missing_runtime_class(class),
            "kubectl get runtimeclasses",
        );
    }
}

fn list(names: &[impl std::borrow::Borrow<str>]) -> String {
    if names.is_empty() {
        return "none".into();
    }
    names.join(", ")
}
