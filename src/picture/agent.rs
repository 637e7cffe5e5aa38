//! The agent's two custom resources, as far as they tell how an instance fares.
use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::clues::Clue;
use super::wire::{Condition, Time, identity, resource};
use crate::failure::words::{Complaint, object_lines};
use crate::failure::{Cause, Evidence, Identity, Kind, Reason, State, Weight};
use crate::k8s::lean;

const GROUP: &str = "nvca.nvcf.nvidia.io";
const HELM_SUFFIX: &str = "-miniservice";
/// How long the agent lets objects fail before it gives up.
const BACKOFF: SignedDuration = SignedDuration::from_secs(90);
const WITHIN_BACKOFF: &str = "ObjectsFailedWithinBackoffTimeout";
/// A condition has a line for each object that fails.
const MAX_LINES: usize = 8;

/// An instance of a Helm function or task.
#[derive(Clone, Debug, Deserialize)]
pub struct MiniService {
    #[serde(deserialize_with = "lean::metadata")]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Names,
    #[serde(default)]
    status: Status,
}

/// The cloud's request for instances of any function or task, or for their end.
#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    #[serde(deserialize_with = "lean::metadata")]
    metadata: ObjectMeta,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Names {
    namespace: String,
    icms_request_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(alias = "requestStatus")]
    phase: String,
    conditions: Option<Vec<Condition>>,
    instances: Option<BTreeMap<String, IgnoredAny>>,
    last_reconcile_error: String,
    last_status_updated: Time,
}

resource!(
    MiniService,
    ClusterResourceScope,
    GROUP,
    "v1alpha1",
    "MiniService",
    "miniservices"
);
resource!(
    Request,
    NamespaceResourceScope,
    GROUP,
    "v2beta1",
    "ICMSRequest",
    "icmsrequests"
);

/// What is kept of a MiniService.
#[derive(Clone, PartialEq)]
pub struct Service {
    pub name: String,
    pub namespace: String,
    pub identity: Identity,
    pub phase: String,
    /// By the agent's word alone.
    pub state: State,
    pub purge_at: Option<Timestamp>,
    pub words: Words,
}

/// What is kept of a request.
#[derive(Clone, PartialEq)]
pub struct Ticket {
    pub name: String,
    pub namespace: String,
    pub kind: Kind,
    pub identity: Identity,
    pub phase: String,
    pub has_failed: bool,
    /// The names of its own instances, once the agent has listed them.
    instances: Vec<String>,
    /// Those of other requests' instances, which it is to end.
    pub ends: Vec<String>,
    pub(super) error: Option<Clue>,
}

/// What the agent says that it fails an instance over.
#[derive(Clone, Default, PartialEq)]
pub struct Words {
    clues: Vec<Clue>,
    /// The pods that it names.
    pub(super) pods: Vec<String>,
    pub(super) complaints: Vec<Complaint>,
}

impl From<MiniService> for Service {
    fn from(object: MiniService) -> Self {
        let conditions = object.status.conditions.iter().flatten();
        let unmet = Vec::from_iter(
            conditions.filter(|one| one.status == "False" && one.r#type != "CleanupSuccessful"),
        );
        let backoff = unmet.iter().find(|one| one.reason == WITHIN_BACKOFF);
        let state = match &*object.status.phase {
            "InstallFailed" | "Failed" => State::Failed,
            "Completed" => State::Ended,
            _ if object.metadata.deletion_timestamp.is_some() => State::Ended,
            _ if backoff.is_some() => State::Failing,
            _ => State::NotFailing,
        };

        let mut words = Words::default();
        for condition in unmet.iter().filter(|_| state.is_unwell()) {
            words.add(
                &object.name_any(),
                &condition.reason,
                &condition.message,
                condition.last_transition_time.get(),
            );
        }
        let Names {
            namespace,
            icms_request_name,
        } = object.spec.clone();
        Self {
            name: if icms_request_name.is_empty() {
                namespace.clone()
            } else {
                icms_request_name
            },
            namespace,
            identity: identity(&object.metadata),
            phase: object.status.phase.clone(),
            state,
            purge_at: backoff
                .and_then(|since| since.last_transition_time.get()?.checked_add(BACKOFF).ok()),
            words,
        }
    }
}

impl From<Request> for Ticket {
    fn from(request: Request) -> Self {
        let name = request.name_any();
        let status = &request.status;
        let ids = Vec::from_iter(status.instances.iter().flat_map(BTreeMap::keys));
        let names = ids.iter().map(|id| instance_name(id).0);
        let (instances, ends) = names.partition(|instance| {
            *instance == name
                || instance
                    .split_once('-')
                    .is_some_and(|(_, rest)| rest == name)
        });

        let error = &status.last_reconcile_error;
        let error = (!error.is_empty()).then(|| {
            let evidence = Evidence::new(
                &format!("ICMSRequest/{name}"),
                error,
                status.last_status_updated.get(),
                true,
            );
            Clue::new(Reason::of_refusal(error, Weight::Named), evidence)
        });
        Self {
            namespace: request.namespace().unwrap_or_default(),
            kind: ids
                .first()
                .map_or(Kind::Container, |id| instance_name(id).1),
            identity: identity(&request.metadata),
            phase: status.phase.clone(),
            has_failed: matches!(
                &*status.phase,
                "RequestFailed" | "RequestFailureAcknowledged"
            ),
            name,
            instances,
            ends,
            error,
        }
    }
}

impl Ticket {
    pub fn is_for_instances(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn instance_names(&self) -> Vec<String> {
        match self.instances.is_empty() {
            true => vec![self.name.clone()],
            false => self.instances.clone(),
        }
    }
}

impl Words {
    /// Adds a false condition of the MiniService `name`.
    pub fn add(&mut self, name: &str, reason: &str, message: &str, time: Option<Timestamp>) {
        let evidence = |text: &str| Evidence::new(&format!("MiniService/{name}"), text, time, true);
        let whole = || {
            evidence(&format!(
                "{reason}: {}",
                message
                    .split("\nevents:")
                    .next()
                    .unwrap_or_default()
                    .trim()
                    .replace('\n', "; ")
            ))
        };

        // The first two reasons say more than their messages, which may quote the chart.
        match reason {
            "ReValResultInvalid" => {
                return self.clues.push(Clue::new(
                    Reason::new(Cause::Validator, Weight::Named),
                    whole(),
                ));
            }
            "ObjectsTimedOutPending" => {
                return self.clues.push(Clue::new(
                    Reason::new(Cause::Deadline, Weight::Symptom),
                    whole(),
                ));
            }
            // Under StatusByWorkerReadiness it stays false, and fails nothing.
            "WaitingOnObjectReadiness" => return,
            _ => {}
        }

        let is_a_list = object_lines(message.lines().next().unwrap_or_default())
            .next()
            .is_some()
            || message.starts_with("task ");
        if !is_a_list {
            let evidence = if message.trim().is_empty() {
                whole()
            } else {
                evidence(message)
            };
            return self.clues.push(Clue::new(
                Reason::of_refusal(message, Weight::Named),
                evidence,
            ));
        }

        for line in object_lines(message).take(MAX_LINES) {
            let cause = match line.complaint {
                Complaint::Of(cause) => cause,
                Complaint::FatalEvent | Complaint::CannotCreate => Cause::Other,
            };
            self.clues.push(Clue::new(
                Reason::new(cause, Weight::Named),
                evidence(line.text),
            ));
            self.complaints.push(line.complaint);
            self.pods
                .extend((line.kind == "Pod").then(|| line.name.into()));
        }
        if self.clues.is_empty() {
            self.clues.push(Clue::new(
                Reason::new(Cause::Other, Weight::Unknown),
                whole(),
            ));
        }
    }

    pub(super) fn clues(&self) -> impl Iterator<Item = Clue> {
        self.clues.iter().cloned()
    }
}

/// From the agent's id for an instance: `REQUEST-miniservice`, or a container function's pod's name, `NUMBER-REQUEST`.
pub fn instance_name(id: &str) -> (String, Kind) {
    match id.strip_suffix(HELM_SUFFIX) {
        Some(request) => (request.into(), Kind::Helm),
        None => (id.strip_prefix("0-").unwrap_or(id).into(), Kind::Container),
    }
}

/// That of a container function's instance.
pub fn pod_name(instance: &str) -> String {
    match instance.starts_with(|first: char| first.is_ascii_digit()) {
        true => instance.into(),
        false => format!("0-{instance}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_miniservices_size_takes_no_memory() {
        let values = Vec::from_iter((0..50_000).map(|number| json!({"password": number})));
        let failed = json!({"type": "ObjectsHealthy", "status": "False", "message": "v1.Pod p: ImagePullIssues\n"});
        let text = json!({
            "metadata": {"name": "m"},
            "spec": {"namespace": "sr-1", "helmChartConfig": {"values": values}},
            "status": {"phase": "Failed", "conditions": [failed], "renderedDetails": values},
        })
        .to_string();
        let used = allocation_counter::measure(|| {
            let read: MiniService = serde_json::from_str(&text).unwrap();
            assert_eq!(Service::from(read).words.clues.len(), 1);
        });
        assert!(used.bytes_max < 16 << 10, "{used:?}");
    }
}
