//! What must hold before a swap, each under the name by which `--force` passes over it.
use kube::ResourceExt;

use super::rollout::Rollout;
use super::{Refused, Swap};
use crate::compare::{self, Server};
use crate::comparison::advice::Advice;
use crate::diagnosis::shield::Shield;
use crate::installation::{Maker, operator_runs};
use crate::k8s::describe;
use crate::status;

/// Calls a second, as `compare` makes by default.
const RATE: u32 = 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Check {
    /// `status` finds no PROBLEM
    Status,
    /// The operator runs
    Operator,
    /// The agent is ready
    Agent,
    /// No rollout is under way
    Rollout,
    /// The shield acts
    Shield,
    /// `compare` says to swap
    Compare,
}

impl Check {
    fn name(self) -> String {
        let value = clap::ValueEnum::to_possible_value(&self);
        value.map_or(String::new(), |value| value.get_name().into())
    }
}

impl Swap<'_> {
    /// Returns whose server is in the agent's pod, if that can be told.
    pub(super) fn check(&self) -> anyhow::Result<Option<Maker>> {
        let (live, installation) = (self.live, self.installation);
        let status = status::diagnose(
            live,
            self.survey,
            &Vec::from_iter(&self.survey.installations),
        );
        let serving = status.installations.iter().find_map(|one| one.serving);
        let rollout =
            live.read(async |cluster| Rollout::read(cluster, &installation.namespace).await)?;
        let operator = live.run(operator_runs(
            &live.cluster,
            &self.backend.0.namespace().unwrap_or_default(),
        ));

        let mut failed = Vec::new();
        let mut hold = |check: Check, fault: Option<String>| match fault {
            None => self.say(format!("  ok       {}", check.name())),
            Some(fault) if self.options.forced.contains(&check) => {
                self.say(format!("  forced   {}: {fault}", check.name()))
            }
            Some(fault) => {
                self.say(format!("  FAILED   {}: {fault}", check.name()));
                failed.push(check.name());
            }
        };

        hold(
            Check::Status,
            status
                .findings()
                .find(|one| one.is_error())
                .map(|problem| format!("{}; see nvca-webhook status", problem.message)),
        );
        hold(Check::Operator, match operator {
            Ok(runs) => (!runs).then(|| "the operator is not running, so it would neither make the change nor undo it".into()),
            Err(cause) => Some(cause.to_string()),
        });
        hold(
            Check::Agent,
            (!rollout.has_ready_agent()).then(|| {
                "the agent is not ready, and an undo could not bring back a pod that is".into()
            }),
        );
        hold(
            Check::Rollout,
            (!rollout.is_at_rest())
                .then(|| "a rollout of the agent is under way; wait for its end".into()),
        );
        hold(Check::Shield, self.shields_fault());
        if serving != Some(Maker::Ours) {
            hold(Check::Compare, self.comparisons_fault());
        }

        if failed.is_empty() {
            return Ok(serving);
        }
        Err(Refused(format!(
            "Refused, and nothing was changed. Mend what failed, or pass over it with --force {}.",
            failed.join(",")
        ))
        .into())
    }

    fn shields_fault(&self) -> Option<String> {
        const WHY: &str = "the rollout itself can fail an admission";
        match self.live.run(status::try_shield(&self.live.cluster)) {
            Ok(Shield::Acts(_) | Shield::Unused(_)) => None,
            Ok(Shield::Absent) => Some(format!(
                "it is not installed, and {WHY}; helm install nvca-shield charts/nvca-shield"
            )),
            Ok(Shield::Inert(_)) => Some(format!(
                "it does not act, and {WHY}; see nvca-webhook status"
            )),
            Ok(Shield::NotTried(_, why)) => Some(format!("it could not be tried: {why}")),
            Err(cause) => Some(cause.to_string()),
        }
    }

    fn comparisons_fault(&self) -> Option<String> {
        let server = Server::find(self.live, self.installation, RATE);
        match server.and_then(|server| compare::run(self.live, self.installation, server, false)) {
            Ok(outcome) if matches!(outcome.advice, Advice::Swap | Advice::Swapped) => None,
            Ok(outcome) => Some(format!("{}; see nvca-webhook compare", outcome.reason)),
            Err(error) => Some(describe(&error)),
        }
    }
}
