//! What a pod's own fields say: whose it is, whether it is ready, and what keeps it from running.
use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::Deserialize;

use super::clues::Clue;
use super::wire::{Condition, Time, identity, resource};
use super::workload::{WorkloadKind, WorkloadName};
use crate::failure::words::waiting_cause;
use crate::failure::{Cause, Evidence, Reason, Weight};
use crate::k8s::lean;
use crate::policy::is_gpu;

/// The webhook gives each pod of a Helm function this label.
pub const REQUEST_ID: &str = "icms-request-id";
/// The agent gives up on a container that is not ready after so many.
const RESTARTS_OF_A_LOOP: u32 = 3;
/// A container without a probe counts as ready from each start to the next crash.
const SETTLING: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Debug, Deserialize)]
pub struct Pod {
    #[serde(deserialize_with = "lean::metadata")]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    ready: bool,
    restart_count: u32,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    /// It has a reason and a message, as a condition does.
    waiting: Option<Condition>,
    terminated: Option<Exit>,
}

/// Without its message, which the container itself wrote.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Exit {
    exit_code: i64,
    reason: String,
    finished_at: Time,
}

resource!(Pod, NamespaceResourceScope, "", "v1", "Pod", "pods");

/// What is kept of a pod.
#[derive(Clone, PartialEq)]
pub struct PodFacts {
    pub name: String,
    pub namespace: String,
    pub(super) owner: Owner,
    pub(super) function_name: Option<String>,
    pub(super) created_at: Option<Timestamp>,
    pub(super) is_ready: bool,
    pub(super) is_deleted: bool,
    pub(super) has_finished: bool,
    pub(super) has_request_id: bool,
    pub(super) gpus: u64,
    pub(super) trouble: Option<Box<Trouble>>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Owner {
    /// It is `utils`, or another of NVCA's own.
    Nvca,
    Workload(WorkloadName),
    OtherController,
    /// With its labels, by which a workload may adopt it.
    Nobody(BTreeMap<String, String>),
}

#[derive(Clone, PartialEq)]
pub(super) struct Trouble {
    pub clue: Clue,
    pub course: Course,
    /// Its container ended as one does that the kubelet stops.
    pub was_stopped: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Course {
    /// It will not pass by itself.
    Stuck,
    /// The same, unless the container is still ready at this time.
    StuckUntil(Timestamp),
    /// It may pass, as a wait for a node does, or one try of a Job.
    Open,
}

impl From<Pod> for PodFacts {
    fn from(pod: Pod) -> Self {
        let has_finished = matches!(&*pod.status.phase, "Succeeded" | "Failed");
        let limits = pod
            .spec
            .containers
            .iter()
            .flat_map(|container| &container.resources.limits);
        let gpus = limits
            .filter(|(name, _)| is_gpu(name) && !has_finished)
            .filter_map(|(_, amount)| amount.parse().ok());
        let mut conditions = pod.status.conditions.iter();
        Self {
            name: pod.name_any(),
            namespace: pod.namespace().unwrap_or_default(),
            owner: pod.owner(),
            function_name: identity(&pod.metadata).function_name,
            created_at: pod.metadata.creation_timestamp.as_ref().map(|time| time.0),
            is_ready: conditions.any(|one| one.r#type == "Ready" && one.status == "True"),
            is_deleted: pod.metadata.deletion_timestamp.is_some(),
            has_finished,
            has_request_id: pod.labels().contains_key(REQUEST_ID),
            gpus: gpus.fold(0, u64::saturating_add),
            trouble: pod.trouble(has_finished).map(Box::new),
        }
    }
}

impl PodFacts {
    pub fn has_trouble(&self) -> bool {
        self.trouble.is_some()
    }

    pub(super) fn trouble_at(&self, now: Timestamp) -> Option<&Trouble> {
        let is_over =
            |trouble: &&Trouble| matches!(trouble.course, Course::StuckUntil(end) if end < now);
        self.trouble.as_deref().filter(|trouble| !is_over(trouble))
    }

    pub(super) fn is_stuck(&self, now: Timestamp) -> bool {
        !self.is_deleted
            && self
                .trouble_at(now)
                .is_some_and(|trouble| trouble.course != Course::Open)
    }
}

impl Pod {
    fn owner(&self) -> Owner {
        let name = self.name_any();
        let controller = self
            .owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true));
        if matches!(&*name, "utils" | "nvcf-smb-server") || name.contains("-cred-init-") {
            return Owner::Nvca;
        }
        let Some(controller) = controller else {
            return Owner::Nobody(self.labels().clone());
        };

        // A Deployment names each ReplicaSet after itself and the hash of the template.
        let hash = self.labels().get("pod-template-hash");
        let deployment = hash.and_then(|hash| controller.name.strip_suffix(&format!("-{hash}")));
        let (kind, name) = match (&*controller.kind, deployment) {
            ("ReplicaSet", Some(deployment)) => (WorkloadKind::Deployment, deployment),
            ("ReplicaSet", None) => (WorkloadKind::ReplicaSet, &*controller.name),
            ("StatefulSet", _) => (WorkloadKind::StatefulSet, &*controller.name),
            ("Job", _) => (WorkloadKind::Job, &*controller.name),
            _ => return Owner::OtherController,
        };
        Owner::Workload(WorkloadName {
            kind,
            name: name.into(),
        })
    }

    fn trouble(&self, has_finished: bool) -> Option<Trouble> {
        let status = &self.status;
        let mut containers = status
            .init_container_statuses
            .iter()
            .chain(&status.container_statuses);
        let of_container = containers.find_map(|container| {
            self.obstacle(container)
                .or_else(|| self.crash(container, has_finished))
        });

        of_container.or_else(|| {
            let unscheduled = status
                .conditions
                .iter()
                .find(|one| one.reason == "Unschedulable")?;
            let clue = Clue::new(
                Reason::new(Cause::NoNode, Weight::Present),
                self.quoting(unscheduled),
            );
            Some(Trouble {
                clue,
                course: Course::Open,
                was_stopped: false,
            })
        })
    }

    /// What keeps a container from starting at all.
    fn obstacle(&self, container: &ContainerStatus) -> Option<Trouble> {
        let waiting = container.state.waiting.as_ref()?;
        let reason = Reason::new(
            waiting_cause(&waiting.reason, &waiting.message)?,
            Weight::Present,
        );
        let clue = Clue::new(reason.with_detail(&container.name), self.quoting(waiting));
        Some(Trouble {
            clue,
            course: Course::Stuck,
            was_stopped: false,
        })
    }

    fn crash(&self, container: &ContainerStatus, has_finished: bool) -> Option<Trouble> {
        // The deletion of a pod stops its containers, which is no crash.
        let present = container
            .state
            .terminated
            .as_ref()
            .filter(|_| self.metadata.deletion_timestamp.is_none());
        if present.is_some_and(|exit| exit.exit_code == 0 && (container.ready || has_finished)) {
            return None;
        }
        let exit = present.or(container.last_state.terminated.as_ref())?;
        let is_backing_off = container
            .state
            .waiting
            .as_ref()
            .is_some_and(|waiting| waiting.reason == "CrashLoopBackOff");
        let is_looping = container.restart_count >= RESTARTS_OF_A_LOOP;

        let course = if has_finished {
            Course::Open
        } else if container.ready {
            Course::StuckUntil(
                exit.finished_at
                    .get()
                    .filter(|_| is_looping)?
                    .checked_add(SETTLING)
                    .ok()?,
            )
        } else if is_backing_off || is_looping || (present.is_some() && container.restart_count > 0)
        {
            Course::Stuck
        } else {
            Course::Open
        };

        let Exit {
            exit_code,
            reason,
            finished_at,
        } = exit;
        let name = &container.name;
        let is_for_memory = reason == "OOMKilled";
        let cause = match is_for_memory {
            true => Reason::new(Cause::OutOfMemory, Weight::Present)
                .with_detail(&format!("{name}, {}", self.memory_limit(name))),
            false => Reason::new(Cause::Crash, Weight::Present)
                .with_detail(&format!("{name}, exit code {exit_code}")),
        };
        let message = format!(
            "the container {name} ended with {reason} and exit code {exit_code}; restarts: {}",
            container.restart_count
        );
        let clue = Clue::new(
            cause,
            Evidence::new(&self.title(), &message, finished_at.get(), false),
        );
        // By its own handler for SIGTERM, by SIGKILL, or by SIGTERM.
        Some(Trouble {
            clue,
            course,
            was_stopped: !is_for_memory && matches!(exit_code, 0 | 137 | 143),
        })
    }

    fn memory_limit(&self, container: &str) -> String {
        let mut all = self
            .spec
            .init_containers
            .iter()
            .chain(&self.spec.containers);
        let limit = all
            .find(|one| one.name == container)
            .and_then(|one| one.resources.limits.get("memory"));
        limit.map_or("no limit".into(), |limit| format!("limit {limit}"))
    }

    fn quoting(&self, condition: &Condition) -> Evidence {
        let message = format!("{}: {}", condition.reason, condition.message);
        Evidence::new(
            &self.title(),
            &message,
            condition.last_transition_time.get(),
            false,
        )
    }

    fn title(&self) -> String {
        format!("Pod/{}", self.name_any())
    }
}
