//! What the user proposes, on top of the settings in force.

use serde_json::Value;

use crate::facts::ClusterState;
use crate::installation::{Changes, InForce, Routes, Settings, Survey};
use crate::k8s::Live;
use crate::policy::guard::{Mode, Rule};
use crate::policy::settings::Policy;

#[derive(Default)]
pub struct Proposal {
    /// Files of chart values, each with its name.
    pub values: Vec<(String, Value)>,
    pub changes: Changes,
    pub agent_namespace: Option<String>,
}

/// Today's settings beside the proposed ones.
pub struct Sides {
    /// With the guard off: it serves to show what NVCA's rules do to a pod today.
    pub in_force: Side,
    /// With `warn` turned into `enforce`, so that findings are those that enforcing would bring.
    pub proposed: Side,
    /// The rules that would only warn.
    pub warning_rules: Vec<Rule>,
    pub changes_nvca: bool,
    pub were_found: bool,
    /// Where all this came from, and what was made of the proposal.
    pub sources: Vec<String>,
}

pub struct Side {
    pub policy: Policy,
    pub routes: Routes,
    /// What the routes know of nodes and RuntimeClasses under these settings.
    pub state: ClusterState,
}

impl Sides {
    pub fn read(live: &Live, survey: &Survey, proposal: &Proposal) -> anyhow::Result<Self> {
        let mut in_force = live.read(async |cluster| {
            InForce::read(cluster, survey, proposal.agent_namespace.as_deref()).await
        })?;
        let (with_values, values_change_nvca) = in_force.with_values(&proposal.values)?;
        let changes = &proposal.changes;
        let proposed = with_values.changed(changes)?;
        let mut sources = in_force.sources;
        if changes.enforce_guard {
            sources.push("every rule of the guard is enforced (--guard)".into());
        }
        sources.extend(proposed.config.warnings.iter().cloned());

        let mut proposed = Side::read(live, proposed)?;
        let guard = &mut proposed.policy.guard;
        let warning_rules = Vec::from_iter(
            Rule::ALL
                .into_iter()
                .filter(|rule| guard.mode_of(*rule) == Mode::Warn),
        );
        guard
            .rules
            .extend(warning_rules.iter().map(|rule| (*rule, Mode::Enforce)));
        let mut today = Side::read(live, in_force.settings.changed(&Changes::default())?)?;
        today.policy.guard.mode = Mode::Off;
        Ok(Self {
            in_force: today,
            proposed,
            warning_rules,
            changes_nvca: values_change_nvca
                || !changes.flags.is_empty()
                || !changes.attributes.is_empty(),
            were_found: in_force.were_found,
            sources,
        })
    }
}

impl Side {
    fn read(live: &Live, settings: Settings) -> anyhow::Result<Self> {
        let nvca = &settings.policy().nvca;
        Ok(Self {
            state: live.read(async |cluster| ClusterState::read_cluster(cluster, nvca).await)?,
            routes: settings.routes().clone(),
            policy: settings.config.policy,
        })
    }
}
