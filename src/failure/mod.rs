//! An instance of a function: its state, and why it is not well. Pure.
mod cause;
mod cure;
mod exception;
pub mod record;
pub mod words;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::cause::{Actor, Cause, Reason, Weight};
pub use self::cure::Explained;
pub use self::words::Told;
use crate::text::{clip, printable, without_credentials};

/// In characters.
const MAX_MESSAGE: usize = 600;

/// One running copy of a function or task. Scripts and logs have it as it is, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    /// That of its request, and of its namespace if it has its own. A request's further instances have a number before it.
    pub name: String,
    pub namespace: String,
    pub kind: Kind,
    #[serde(flatten)]
    pub identity: Identity,
    pub state: State,
    /// The agent's word for the state.
    pub phase: String,
    pub pods: PodCount,
    pub gpus: u64,
    /// When the agent will give up on it.
    pub purge_at: Option<Timestamp>,
    /// When the agent reported it gone.
    pub ended_at: Option<Timestamp>,
    pub evidence: Vec<Evidence>,
    /// Only while a purge is coming, and if its pods were read.
    pub cause_has_passed: Option<bool>,
    #[serde(skip)]
    pub reason: Option<Reason>,
    /// The name of a pod that lacks what the webhook gives each.
    #[serde(skip)]
    pub unadmitted_pod: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Helm,
    #[default]
    Container,
}

/// Whose an instance is, by the agent's labels and annotations.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    /// Its function, version, task and request.
    pub ids: BTreeMap<String, String>,
    pub function_name: Option<String>,
    pub account: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// Starting, or running with its pods.
    #[default]
    NotFailing,
    /// The agent holds it to be well or starting, but a workload lacks a pod that its controller would make now.
    Short,
    Failing,
    Failed,
    /// Its owner or maintenance ended it, or a task is done.
    Ended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct PodCount {
    pub wanted: u64,
    pub ready: u64,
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

impl Evidence {
    pub fn new(object: &str, message: &str, time: Option<Timestamp>, is_fatal: bool) -> Self {
        let message = printable(&clip(&without_credentials(message.trim()), MAX_MESSAGE));
        Self {
            object: clip(object, 300),
            message,
            time,
            is_fatal,
        }
    }
}

impl State {
    pub fn is_unwell(self) -> bool {
        matches!(self, Self::Short | Self::Failing | Self::Failed)
    }
}

impl Identity {
    /// From labels and annotations. Requests and events have the keys under a prefix of NVIDIA's.
    pub fn read<'a>(entries: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        let mut identity = Self::default();
        for (key, value) in entries {
            let key = key.rsplit("nvcf.nvidia.io/").next().unwrap_or(key);
            match key {
                _ if value.is_empty() => {}
                "function-id" | "function-version-id" | "task-id" | "icms-request-id" => {
                    identity.ids.insert(key.into(), clip(value, 63));
                }
                "function-name" | "task-name" => identity.function_name = Some(clip(value, 128)),
                "nca-id" => {
                    // A label cannot begin or end as an account's id may, so there the agent wraps it.
                    let bare = value
                        .strip_prefix("nca-")
                        .and_then(|rest| rest.strip_suffix("-nca"));
                    identity.account = Some(clip(bare.unwrap_or(value), 63));
                }
                _ => {}
            }
        }
        identity
    }

    /// Takes what it lacks from `other`.
    pub fn complete(&mut self, other: &Self) {
        for (key, id) in &other.ids {
            self.ids.entry(key.clone()).or_insert_with(|| id.clone());
        }
        self.function_name = self
            .function_name
            .take()
            .or_else(|| other.function_name.clone());
        self.account = self.account.take().or_else(|| other.account.clone());
    }
}

impl Instance {
    pub fn cause(&self) -> Option<Cause> {
        self.reason.as_ref().map(|reason| reason.cause)
    }

    /// Whether it is still there, or was until at most `time` ago.
    pub fn is_within(&self, time: SignedDuration, now: Timestamp) -> bool {
        self.ended_at
            .is_none_or(|end| now.duration_since(end) <= time)
    }

    /// Takes the cause from an earlier look, if that saw more. The agent deletes the evidence as it purges.
    pub fn remember(&mut self, earlier: &Self) {
        self.identity.complete(&earlier.identity);
        let weight = |instance: &Self| instance.reason.as_ref().map(|reason| reason.weight);
        if weight(earlier) > weight(self) {
            self.reason.clone_from(&earlier.reason);
            self.evidence.clone_from(&earlier.evidence);
        }
    }

    /// Those that `id` names in full, or else those with an id or a name that begins with it.
    pub fn pick(all: Vec<Self>, id: &str) -> Vec<Self> {
        let id = id.to_lowercase();
        let is_exact = |one: &Self| one.names().any(|name| name == id);
        let has_exact = all.iter().any(is_exact);
        let is_meant = |one: &Self| match has_exact {
            true => is_exact(one),
            false => !id.is_empty() && one.names().any(|name| name.starts_with(&id)),
        };
        all.into_iter().filter(is_meant).collect()
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let Identity {
            ids, function_name, ..
        } = &self.identity;
        let own = ids
            .values()
            .chain(function_name)
            .chain([&self.name, &self.namespace]);
        let bare = self.name.split_once("sr-").map(|(_, uuid)| uuid);
        own.map(String::as_str).chain(bare).map(str::to_lowercase)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_cut_inside_an_address_keeps_no_password() {
        let message = format!("{} https://me:hunter2-and-more@h.example", "x".repeat(580));
        let evidence = Evidence::new("Pod/p", &message, None, true);
        assert!(evidence.message.ends_with("x https://h.example"));
    }

    #[test]
    fn an_address_loses_its_password_and_its_query() {
        let message = "get \"https://me:hunter2@example.com/a.tgz?token=hunter2\": 401\x1b";
        assert_eq!(
            Evidence::new("Pod/p", message, None, true).message,
            r#"get "https://example.com/a.tgz": 401\u{1b}"#
        );
    }

    #[test]
    fn an_id_is_a_name_or_a_start_unless_it_is_one_in_full() {
        let all = [("sr-1", "Chat"), ("sr-10", "chat-2"), ("sr-ab12", "embed")].map(
            |(name, function)| Instance {
                name: name.into(),
                identity: Identity {
                    function_name: Some(function.into()),
                    ..Identity::default()
                },
                ..Instance::default()
            },
        );
        let picked = |id| {
            Vec::from_iter(
                Instance::pick(all.to_vec(), id)
                    .into_iter()
                    .map(|one| one.name),
            )
        };
        assert_eq!(picked("SR-1"), ["sr-1"]);
        assert_eq!(picked("chat"), ["sr-1"]);
        assert_eq!(picked("cha"), ["sr-1", "sr-10"]);
        assert_eq!(picked("ab"), ["sr-ab12"]);
        assert_eq!(picked("x"), [""; 0]);
    }
}
