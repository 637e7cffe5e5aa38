//! Why an instance of a function failed, from what the agent and Kubernetes said of it. Pure.

mod words;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::words::{Told, is_fatal_event};
use crate::finding::{Finding, Id, Stage};
use crate::text::{clip, printable};

/// In characters.
const MAX_MESSAGE: usize = 600;
const MAX_SHOWN: usize = 4;

/// One running copy of a function or task. A standby logs it as it is, so fields are only ever added.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Instance {
    /// That of its request, and of its namespace if it has its own.
    pub name: String,
    pub namespace: String,
    /// Its function, version, task and request, by their labels.
    pub ids: BTreeMap<String, String>,
    pub state: State,
    /// The agent's word for the state.
    pub phase: String,
    /// When the agent will give up on it.
    pub purge_at: Option<Timestamp>,
    pub evidence: Vec<Evidence>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    #[default]
    NotFailing,
    Failing,
    Failed,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Evidence {
    /// As `Kind/name`.
    pub object: String,
    pub message: String,
    pub time: Option<Timestamp>,
    /// The agent fails an instance over it. Anything else may only tell why that came about.
    pub is_fatal: bool,
}

/// Who must act.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Actor {
    Author,
    Administrator,
}

impl Evidence {
    pub fn new(object: String, message: &str, time: Option<Timestamp>, is_fatal: bool) -> Self {
        let message = printable(&without_credentials(&clip(message.trim(), MAX_MESSAGE)));
        Self {
            object: clip(&object, 300),
            message,
            time,
            is_fatal,
        }
    }

    pub fn cause(&self) -> Id {
        Told::read(&self.message).map_or(Id::ByOther, |told| told.cause())
    }

    /// Lower is better. A missed deadline always has another cause behind it.
    fn rank(&self) -> (bool, bool, Id) {
        let cause = self.cause();
        (cause >= Id::ByDeadline, !self.is_fatal, cause)
    }
}

/// The agent may quote a chart's address, with a password before its host or a token in its query.
fn without_credentials(message: &str) -> String {
    let words = message.split_inclusive([' ', '"']).map(|word| {
        let Some((scheme, rest)) = word.split_once("://") else {
            return word.to_owned();
        };
        let (address, end) = rest.split_at(rest.trim_end_matches([' ', '"']).len());
        let address = address.rsplit('@').next().unwrap_or_default();
        format!(
            "{scheme}://{}{end}",
            address.split('?').next().unwrap_or_default()
        )
    });
    words.collect()
}

impl Instance {
    pub fn is_named(&self, id: &str) -> bool {
        let mut names = self.ids.values().chain([&self.name, &self.namespace]);
        names.any(|name| name.eq_ignore_ascii_case(id))
    }

    /// Keeps a few pieces of the evidence for the likeliest cause, so that its size is bounded.
    pub fn add(&mut self, more: impl IntoIterator<Item = Evidence>) {
        for evidence in more {
            let is_known = |known: &Evidence| {
                known.object == evidence.object && known.message == evidence.message
            };
            if !self.evidence.iter().any(is_known) {
                self.evidence.push(evidence);
                self.evidence.sort_by_cached_key(Evidence::rank);
                self.evidence.truncate(MAX_SHOWN);
            }
        }
    }

    /// Takes in what another source says of the same instance. The first to name a field stands.
    pub fn merge(&mut self, other: Self) {
        for (own, others) in [
            (&mut self.name, other.name),
            (&mut self.namespace, other.namespace),
            (&mut self.phase, other.phase),
        ] {
            if own.is_empty() {
                *own = others;
            }
        }
        self.ids.extend(other.ids);
        self.state = self.state.max(other.state);
        self.purge_at = self
            .purge_at
            .or(other.purge_at)
            .filter(|_| self.state == State::Failing);
        self.add(other.evidence);
    }

    /// `None` unless it is failing or has failed.
    pub fn cause(&self) -> Option<Finding> {
        if self.state == State::NotFailing {
            return None;
        }
        let told = self
            .evidence
            .first()
            .and_then(|best| Told::read(&best.message));
        let id = told.as_ref().map_or(Id::ByOther, Told::cause);
        let mut cause = id.finding(id.summary());
        if let Some(Told::PassingFault { webhook } | Told::Denial { webhook, .. }) = &told {
            cause.message += &format!(" ({})", clip(webhook, 253));
        }
        if let Some(Told::Denial { message, .. }) = told.filter(|_| id == Id::ByGuard)
            && let Some(exception) = self.exception(message)
        {
            cause = cause.fix(format!("do as the denial says, or ask the administrator to add {exception} to guard.exceptions"));
        }
        Some(cause)
    }

    /// The exception that would allow all that the guard denied, if one should ever be given.
    fn exception(&self, denial: &str) -> Option<String> {
        let mut items = Vec::from_iter(
            denial
                .split("; ")
                .filter_map(|finding| Some(finding.split_once(" at ")?.0)),
        );
        let id_of = |item: &str| {
            Id::of_stage(Stage::Guard).find(|id| item.split(':').next() == Some(id.name()))
        };
        items.retain(|item| id_of(item).is_some());
        items.dedup();
        let mut ids = items.iter().filter_map(|item| id_of(item));
        if items.is_empty() || ids.any(Id::guards_identity) {
            return None;
        }
        let (key, id) = ["function-id", "task-id"]
            .into_iter()
            .find_map(|key| self.ids.get_key_value(key))?;
        Some(serde_json::json!({"namespaceLabels": {key: id}, "allow": items}).to_string())
    }
}

impl Actor {
    pub fn of(cause: Id) -> Self {
        match cause {
            Id::ByPassingFault | Id::ByOtherWebhook | Id::ByNoNode | Id::ByOther => {
                Self::Administrator
            }
            _ => Self::Author,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(messages: &[(&str, bool)]) -> Instance {
        let ids = [("function-id".into(), "f".into())].into();
        let mut instance = Instance {
            state: State::Failed,
            ids,
            ..Instance::default()
        };
        instance.add(
            messages
                .iter()
                .map(|(message, is_fatal)| Evidence::new("Pod/p".into(), message, None, *is_fatal)),
        );
        instance
    }

    const NO_ANSWER: &str = r#"Internal error occurred: failed calling webhook "a.example": EOF"#;

    #[test]
    fn what_the_agent_fails_over_comes_first_unless_it_is_only_a_deadline() {
        let cause = |messages| failed(messages).cause().unwrap().id;
        assert_eq!(
            cause(&[(NO_ANSWER, false), ("v1.Pod p: ImagePullIssues", true)]),
            Id::ByImage
        );
        assert_eq!(
            cause(&[("ProgressDeadlineExceeded", true), (NO_ANSWER, false)]),
            Id::ByPassingFault
        );
        assert_eq!(
            cause(&[
                ("Unhealthy: probe failed", false),
                ("ProgressDeadlineExceeded", true)
            ]),
            Id::ByDeadline
        );
        assert_eq!(
            cause(&[(r#"batch/v1.Job a: Job.batch "a" not found"#, true)]),
            Id::ByMissingObject
        );
        assert_eq!(cause(&[]), Id::ByOther);
    }

    #[test]
    fn the_guards_cure_has_the_exception_unless_it_would_let_a_tenant_pose_as_another() {
        let fix = |items: &str| {
            let denial = format!(
                r#"admission webhook "guard-workloads.nvca-webhook.io" denied the request: {items}"#
            );
            failed(&[(&denial, true)]).cause().unwrap().fix.unwrap()
        };
        let allowed = r#"{"allow":["host/hostIPC","host/hostPath:/a"],"namespaceLabels":{"function-id":"f"}}"#;
        assert!(
            fix("host/hostIPC at spec: a; b at c; host/hostPath:/a at spec: c").contains(allowed)
        );
        assert!(!fix("reserved/name at metadata.name: a").contains("allow"));
    }

    #[test]
    fn an_address_loses_its_password_and_its_query() {
        let instance = failed(&[(
            "get \"https://me:hunter2@example.com/a.tgz?token=hunter2\": 401\x1b",
            true,
        )]);
        assert_eq!(
            instance.evidence[0].message,
            r#"get "https://example.com/a.tgz": 401\u{1b}"#
        );
    }
}
