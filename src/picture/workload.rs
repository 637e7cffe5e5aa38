//! How many pods a workload's controller would make now. Its status is not asked: under the shield that can be stale.
use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::{DynamicResourceScope, Selector, SelectorExt};
use kube::{Resource, ResourceExt};
use serde::Deserialize;

use super::clues::Clue;
use super::pod::PodFacts;
use super::wire::Condition;
use crate::failure::words::FATAL_EVENTS;
use crate::failure::{Cause, Evidence, Reason, Weight};
use crate::k8s::lean;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum WorkloadKind {
    Deployment,
    ReplicaSet,
    StatefulSet,
    Job,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct WorkloadName {
    pub kind: WorkloadKind,
    pub name: String,
}

/// An object of any of the kinds, without its template.
#[derive(Clone, Debug, Deserialize)]
pub struct Workloads {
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
    replicas: Option<u64>,
    selector: LabelSelector,
    strategy: Strategy,
    #[serde(alias = "suspend")]
    paused: bool,
    pod_management_policy: String,
    min_ready_seconds: u64,
    ordinals: Ordinals,
    parallelism: Option<u64>,
    completions: Option<u64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Strategy {
    r#type: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
    succeeded: u64,
    failed: u64,
}

/// What is kept of a workload.
pub struct Workload {
    pub name: WorkloadName,
    pub(super) wanted: u64,
    pace: Pace,
    selector: Option<Selector>,
    /// A condition of its own over which the agent fails an instance.
    pub(super) failure: Option<Box<Clue>>,
}

/// When its controller makes a pod that is lacking.
#[derive(Clone, Copy)]
enum Pace {
    AtOnce,
    /// Not while one is still being deleted.
    AfterDeletions,
    /// Each once all before it are ready, from this number on.
    InOrder(u64),
    /// In its own time, which its pods do not tell: after a pause, a back-off or `minReadySeconds`.
    Later,
}

impl WorkloadKind {
    pub const ALL: [Self; 4] = [
        Self::Deployment,
        Self::ReplicaSet,
        Self::StatefulSet,
        Self::Job,
    ];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::ReplicaSet => ApiResource::erase::<ReplicaSet>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
            Self::Job => ApiResource::erase::<Job>(&()),
        }
    }
}

impl std::fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:?}/{}", self.kind, self.name)
    }
}

impl Workloads {
    /// `None` for one that is being deleted, that a Deployment stands for, or that is NVCA's own.
    pub fn read(self, kind: WorkloadKind) -> Option<Workload> {
        let name = WorkloadName {
            kind,
            name: self.name_any(),
        };
        let has_deployment = self
            .owner_references()
            .iter()
            .any(|owner| owner.kind == "Deployment");
        if self.metadata.deletion_timestamp.is_some()
            || has_deployment
            || name.name.ends_with("-cred-init")
        {
            return None;
        }

        let spec = &self.spec;
        let pace = match kind {
            _ if spec.paused || self.status.failed > 0 => Pace::Later,
            WorkloadKind::Deployment if spec.strategy.r#type == "Recreate" => Pace::AfterDeletions,
            WorkloadKind::Deployment | WorkloadKind::ReplicaSet => Pace::AtOnce,
            WorkloadKind::StatefulSet if spec.pod_management_policy == "Parallel" => {
                Pace::AfterDeletions
            }
            WorkloadKind::StatefulSet if spec.min_ready_seconds > 0 && spec.replicas > Some(1) => {
                Pace::Later
            }
            WorkloadKind::StatefulSet => Pace::InOrder(spec.ordinals.start),
            WorkloadKind::Job => Pace::AfterDeletions,
        };
        Some(Workload {
            wanted: if kind == WorkloadKind::Job {
                self.jobs_pods()
            } else {
                spec.replicas.unwrap_or(1)
            },
            pace,
            failure: self.failure(&name).map(Box::new),
            selector: self.spec.selector.try_into().ok(),
            name,
        })
    }

    fn jobs_pods(&self) -> u64 {
        let is_over = |one: &Condition| {
            one.status == "True"
                && matches!(
                    &*one.r#type,
                    "Complete" | "Failed" | "SuccessCriteriaMet" | "FailureTarget"
                )
        };
        if self.spec.paused || self.status.conditions.iter().any(is_over) {
            return 0;
        }
        let parallelism = self.spec.parallelism.unwrap_or(1);
        match self.spec.completions {
            Some(completions) => parallelism.min(completions.saturating_sub(self.status.succeeded)),
            // Without a number of completions, one success ends the making of pods.
            None if self.status.succeeded > 0 => 0,
            None => parallelism,
        }
    }

    fn failure(&self, name: &WorkloadName) -> Option<Clue> {
        self.status.conditions.iter().find_map(|condition| {
            let reason = match (&*condition.r#type, &*condition.status) {
                ("Failed", "True") => {
                    Reason::new(Cause::FailedJob, Weight::Present).with_detail(&condition.reason)
                }
                ("ReplicaFailure", "True") | ("Progressing", "False")
                    if FATAL_EVENTS.contains(&&*condition.reason) =>
                {
                    Reason::of_refusal(&condition.message, Weight::Fatal)
                }
                _ => return None,
            };
            let message = format!("{}: {}", condition.reason, condition.message);
            Some(Clue::new(
                reason,
                Evidence::new(
                    &name.to_string(),
                    &message,
                    condition.last_transition_time.get(),
                    true,
                ),
            ))
        })
    }
}

impl Workload {
    pub(super) fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| !selector.selects_all() && selector.matches(labels))
    }

    /// Whether its controller would make a pod now. `pods` are its own that have not finished.
    pub(super) fn lacks_pod(&self, pods: &[&PodFacts]) -> bool {
        let staying = pods.iter().filter(|pod| !pod.is_deleted).count() as u64;
        match self.pace {
            Pace::AtOnce => staying < self.wanted,
            Pace::AfterDeletions => staying == pods.len() as u64 && staying < self.wanted,
            Pace::InOrder(start) => {
                let by_name = BTreeMap::from_iter(pods.iter().map(|pod| (pod.name.as_str(), pod)));
                let in_order = (0..self.wanted).map(|index| {
                    by_name
                        .get(&*format!(
                            "{}-{}",
                            self.name.name,
                            start.saturating_add(index)
                        ))
                        .copied()
                });
                let mut unready =
                    in_order.filter(|pod| pod.is_none_or(|pod| !pod.is_ready || pod.is_deleted));
                unready.next().is_some_and(|first| first.is_none())
            }
            Pace::Later => false,
        }
    }
}

impl Resource for Workloads {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
