//! What came of a plain pod that was created as a dry run, which calls the webhooks and stores nothing.
use std::time::Duration;

use serde::Serialize;

use super::{Findings, Snapshot, agent};
use crate::failure::{Cause, Told};
use crate::finding::Id;
use crate::installation::Installation;

/// So many tries in a row must fail.
pub const TRIES: usize = 3;

/// The tries in one namespace.
pub struct Attempt {
    pub namespace: String,
    /// Why an admitted pod would prove nothing of this installation here.
    pub doubt: Option<&'static str>,
    /// The API server's words for the last try, unless it admitted the pod.
    pub refusal: Option<String>,
    pub took: Duration,
    /// How many got no answer before it.
    pub failures: usize,
}

/// The admission that worked.
#[derive(Default, Serialize)]
pub struct Trial {
    namespace: String,
    milliseconds: u128,
}

pub enum Outcome<'a> {
    /// With how.
    Answered(&'static str),
    /// One of the installation's own entries gave no answer.
    Failed,
    /// With the other's name.
    OtherFailed(&'a str),
    /// Something refused the pod before the installation was sure to be called.
    Unknown,
}

impl Attempt {
    pub fn outcome(&self, installation: &Installation) -> Outcome<'_> {
        let Some(message) = &self.refusal else {
            return Outcome::Answered("admitted");
        };
        let is_own = |webhook| {
            installation
                .entries
                .iter()
                .any(|entry| entry.name == webhook)
        };
        match Told::read(message) {
            Some(Told::PassingFault { webhook }) if is_own(webhook) => Outcome::Failed,
            Some(Told::PassingFault { webhook }) => Outcome::OtherFailed(webhook),
            Some(Told::Denial { webhook, .. }) if is_own(webhook) => {
                Outcome::Answered("refused by its own rules")
            }
            // Quotas come after all webhooks.
            Some(Told::Other(Cause::Quota)) => {
                Outcome::Answered("passed on to a quota, which refused it,")
            }
            _ => Outcome::Unknown,
        }
    }
}

pub(super) fn judge(snapshot: &Snapshot, findings: &mut Findings) -> Option<Trial> {
    let mut trial = None;
    let mut why_not = snapshot.attempts.as_ref().err().map(ToString::to_string);

    for attempt in snapshot.attempts.iter().flatten() {
        let namespace = &attempt.namespace;
        let refusal = attempt.refusal.as_deref().unwrap_or_default();
        match (attempt.outcome(snapshot.installation), attempt.doubt) {
            (Outcome::Answered(_), Some(doubt)) => _ = why_not.get_or_insert(doubt.into()),
            (Outcome::Answered(how), None) => {
                _ = trial.get_or_insert_with(|| note_answer(attempt, how, findings))
            }
            (Outcome::Unknown, _) => why_not = Some(format!("in {namespace}: {refusal}")),
            (Outcome::Failed, _) => {
                let message = format!(
                    "no pod is admitted: {TRIES} of {TRIES} tries in {namespace} failed with: {refusal}"
                );
                findings.problem(Id::Trial, message, agent::command_for_silence(snapshot));
                return None;
            }
            (Outcome::OtherFailed(webhook), _) => {
                let message = format!(
                    "another webhook fails pods in {namespace}, {TRIES} of {TRIES} times: {refusal}"
                );
                findings.problem(Id::OtherWebhookDown, message, find_webhook(webhook));
                why_not = Some("another webhook fails first".into());
                break;
            }
        }
    }

    if trial.is_none() {
        findings.warning(
            Id::NotTried,
            format!(
                "an admission was not tried: {}",
                why_not.unwrap_or_default()
            ),
        );
    }
    trial
}

fn note_answer(attempt: &Attempt, how: &str, findings: &mut Findings) -> Trial {
    let (namespace, milliseconds) = (attempt.namespace.clone(), attempt.took.as_millis());
    let message = format!("a pod in {namespace} was {how} in {milliseconds} ms, as a dry run");
    match attempt.failures {
        0 => findings.ok(Id::Trial, message),
        failures => findings.warning(
            Id::Trial,
            format!("{message}, but only after tries that failed: {failures}"),
        ),
    }
    Trial {
        namespace,
        milliseconds,
    }
}

/// The command that shows whose it is, and the Service behind it.
fn find_webhook(name: &str) -> String {
    let columns = "NAME:.metadata.name,WEBHOOKS:.webhooks[*].name,NAMESPACE:.webhooks[0].clientConfig.service.namespace";
    let list = format!(
        "kubectl get mutatingwebhookconfigurations,validatingwebhookconfigurations -o custom-columns='{columns}'"
    );
    match crate::text::is_dns_name(name) {
        true => format!("{list} | grep -F {name}"),
        false => list,
    }
}
