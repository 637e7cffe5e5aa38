//! What events say of an instance.
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::agent::{Words, instance_name};
use super::clues::Clue;
use super::wire::{Time, identity, resource};
use crate::failure::words::category_cause;
use crate::failure::{Evidence, Identity, Kind, Reason, Weight};
use crate::k8s::lean;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    #[serde(deserialize_with = "lean::metadata")]
    metadata: ObjectMeta,
    pub(super) involved_object: Involved,
    pub(super) reason: String,
    pub(super) message: String,
    last_timestamp: Time,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Involved {
    pub kind: String,
    pub name: String,
}

resource!(Event, NamespaceResourceScope, "", "v1", "Event", "events");

/// The agent's report to the cloud that an instance is gone.
#[derive(Clone, PartialEq)]
pub struct Ending {
    pub name: String,
    pub namespace: String,
    pub(super) kind: Kind,
    pub(super) identity: Identity,
    pub(super) how: How,
    pub(super) clue: Clue,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum How {
    /// By its owner, or for maintenance.
    OnPurpose,
    /// The agent found it gone. It says that too of one that it has just ended on request.
    Vanished,
    Failed,
}

impl Event {
    fn time(&self) -> Option<Timestamp> {
        let created_at = self.metadata.creation_timestamp.as_ref();
        self.last_timestamp.get().or(created_at.map(|time| time.0))
    }

    pub(super) fn evidence(&self, is_fatal: bool) -> Evidence {
        let Involved { kind, name } = &self.involved_object;
        Evidence::new(
            &format!("{kind}/{name}"),
            &format!("{}: {}", self.reason, self.message),
            self.time(),
            is_fatal,
        )
    }

    /// Of an event about a request. `None` unless it tells of an instance's end.
    pub fn ending(&self) -> Option<Ending> {
        let note = |key: &str| {
            self.annotations()
                .get(&format!("nvcf.nvidia.io/{key}"))
                .map(String::as_str)
        };
        let category = note("failure-category");
        let how = match category {
            _ if note("status") == Some("instance-terminated-by-user") => How::OnPurpose,
            None | Some("") => return None,
            Some("service_maintenance") => How::OnPurpose,
            Some("not_found") => How::Vanished,
            Some(_) => How::Failed,
        };

        let request = &self.involved_object.name;
        let (name, kind) = instance_name(note("instance-id").unwrap_or(request));
        let category = category.unwrap_or_default();
        let message = format!("{} (failure-category {category})", self.message);
        // The category is the agent's summary, so anything that was seen of the instance itself says more.
        let reason = Reason::new(category_cause(category), Weight::Hint);
        // The ids on a request to end an instance are that request's own.
        let is_own = name.ends_with(request.as_str());
        Some(Ending {
            namespace: self.namespace().unwrap_or_default(),
            identity: if is_own {
                identity(&self.metadata)
            } else {
                Identity::default()
            },
            clue: Clue::new(
                reason,
                Evidence::new(
                    &format!("ICMSRequest/{request}"),
                    &message,
                    self.time(),
                    false,
                ),
            ),
            name,
            kind,
            how,
        })
    }

    /// Of a warning about a MiniService, which is one of its false conditions. Also returns the instance's name.
    pub fn add_to<'a>(&self, words_of: impl FnOnce(String) -> &'a mut Words) {
        let service = &self.involved_object.name;
        words_of(instance_name(service).0).add(service, &self.reason, &self.message, self.time());
    }
}
