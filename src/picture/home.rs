//! The pods, workloads and events of one namespace, and what they say together.
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Event;
use super::agent::Words;
use super::clues::Clue;
use super::pod::{Owner, PodFacts};
use super::workload::{Workload, WorkloadName};
use crate::failure::words::{Complaint, FATAL_EVENTS, Probe, SHIELDED_EVENT, is_fatal_event};
use crate::failure::{Cause, Evidence, PodCount, Reason, Told, Weight};

/// Of each sort of event, the latest are kept.
const MAX_EVENTS: usize = 8;
/// So many pods without an owner are held against each selector, which bounds that work.
const MAX_ADOPTED: usize = 64;

#[derive(Default)]
pub struct Home {
    /// Whether its pods could be listed.
    pub has_pods: bool,
    pub(super) pods: BTreeMap<String, PodFacts>,
    pub(super) function_name: Option<String>,
    /// `None` if they were not read.
    pub workloads: Option<Vec<Workload>>,
    /// Each workload that lacked a pod a moment ago too, with what came of trying that pod.
    pub trials: BTreeMap<WorkloadName, Trial>,
    /// Events over which the agent fails an instance.
    fatal: Vec<Clue>,
    /// The same, had the shield not renamed them.
    shielded: Vec<Clue>,
    /// By pod: a probe that has failed, or a volume that cannot be mounted.
    hints: BTreeMap<String, Hint>,
}

/// What the API server says of a missing pod, as a dry run.
#[derive(Clone)]
pub enum Trial {
    Admitted,
    Refused(String),
    NotTried,
}

struct Hint {
    probe: Option<Probe>,
    clue: Clue,
}

/// A Helm instance's pods, counted against its workloads.
pub(super) struct Census<'a> {
    pub count: PodCount,
    pub lacking: Vec<&'a WorkloadName>,
    /// As far as that can be told without the workloads.
    pub lacks_pod: bool,
    pub unadmitted_pod: Option<String>,
}

impl Home {
    pub fn add_pod(&mut self, mut pod: PodFacts) {
        // The agent itself writes the annotations of its own pods.
        if pod.owner == Owner::Nvca && pod.function_name.is_some() || self.function_name.is_none() {
            self.function_name.clone_from(&pod.function_name);
        }
        // A container function's pod has many labels, and nothing could adopt it.
        if let Owner::Nobody(labels) = &mut pod.owner
            && (self.pods.len() > MAX_ADOPTED)
        {
            labels.clear();
        }
        self.pods.insert(pod.name.clone(), pod);
    }

    pub fn forget_pods(&mut self) {
        self.pods.clear();
    }

    /// Takes a warning, if it can be a cause.
    pub fn add_event(&mut self, event: &Event) {
        let Event {
            reason,
            message,
            involved_object: about,
            ..
        } = event;
        let refusal = || Reason::of_refusal(message, Weight::Hint);

        // A probe's output can have any words, so these come first.
        if reason == "Unhealthy" || reason == "FailedMount" {
            let probe = Probe::of_event(message).filter(|_| reason == "Unhealthy");
            let cause = match probe {
                Some(probe) => Reason::new(Cause::Probe, Weight::Hint).with_detail(probe.field()),
                None if reason == "FailedMount" => refusal(),
                None => return,
            };
            if self
                .hints
                .get(&about.name)
                .is_none_or(|known| known.probe <= probe)
            {
                self.hints.insert(
                    about.name.clone(),
                    Hint {
                        probe,
                        clue: Clue::new(cause, event.evidence(false)),
                    },
                );
            }
        } else if reason == SHIELDED_EVENT {
            keep_latest(
                &mut self.shielded,
                Clue::new(refusal(), event.evidence(false)),
            );
        } else if is_fatal_event(reason, message) {
            let fatal_events = FATAL_EVENTS.into_iter().find(|known| known == reason);
            keep_latest(
                &mut self.fatal,
                Clue::new(
                    Reason {
                        fatal_events,
                        ..refusal()
                    },
                    event.evidence(true),
                ),
            );
        }
    }

    /// The workloads whose controllers would make a pod now.
    pub fn lacking(&self) -> Vec<WorkloadName> {
        self.census(false).lacking.into_iter().cloned().collect()
    }

    /// `gets_request_id` if the webhook gives its pods that label.
    pub(super) fn census(&self, gets_request_id: bool) -> Census<'_> {
        let workloads = self.workloads.as_deref().unwrap_or_default();
        let charts_pods = self
            .pods
            .values()
            .filter(|pod| pod.owner != Owner::Nvca && !pod.has_finished);
        let mut own = BTreeMap::from_iter(
            workloads
                .iter()
                .map(|workload| (&workload.name, Vec::new())),
        );
        let mut count = PodCount::default();

        for pod in charts_pods.clone() {
            let owner = match &pod.owner {
                Owner::Workload(name) => Some(name),
                Owner::Nobody(labels) if !labels.is_empty() => workloads
                    .iter()
                    .find(|one| one.selects(labels))
                    .map(|one| &one.name),
                _ => None,
            };
            match owner.and_then(|name| own.get_mut(name)) {
                Some(siblings) => siblings.push(pod),
                None => count.wanted += u64::from(!pod.is_deleted),
            }
            count.ready += u64::from(pod.is_ready && !pod.is_deleted);
        }
        count.wanted = workloads
            .iter()
            .map(|workload| workload.wanted)
            .fold(count.wanted, u64::saturating_add);

        let lacking = workloads
            .iter()
            .filter(|workload| self.has_pods && workload.lacks_pod(&own[&workload.name]));
        let lacking = Vec::from_iter(lacking.map(|workload| &workload.name));
        let has_none = self.has_pods && charts_pods.clone().next().is_none();
        let mut unlabelled = charts_pods.filter(|pod| gets_request_id && !pod.has_request_id);
        Census {
            count,
            lacks_pod: if self.workloads.is_some() {
                !lacking.is_empty()
            } else {
                has_none
            },
            lacking,
            unadmitted_pod: unlabelled.next().map(|pod| pod.name.clone()),
        }
    }

    /// A clue for each workload that lacks a pod for longer than a moment.
    pub(super) fn shortages(&self, census: &Census) -> Vec<Clue> {
        let tried = census
            .lacking
            .iter()
            .filter_map(|name| Some((name, self.trials.get(name)?)));
        let clues = tried.map(|(name, trial)| {
            let (reason, words) = match trial {
                Trial::Refused(message) if Told::read(message) != Some(Told::NoRight) => (
                    Reason::of_refusal(message, Weight::Named),
                    format!("lacks a pod, which as a dry run gets: {message}"),
                ),
                Trial::Admitted => (
                    Reason::new(Cause::LatePod, Weight::Hint),
                    "lacks a pod, which as a dry run is admitted".into(),
                ),
                Trial::Refused(_) | Trial::NotTried => (
                    Reason::new(Cause::NotTried, Weight::Symptom),
                    "lacks a pod; not tried".into(),
                ),
            };
            Clue::new(
                reason,
                Evidence::new(&name.to_string(), &words, None, false),
            )
        });
        clues.collect()
    }

    /// What its objects and events add to the agent's `words`. Only what is still true counts.
    pub(super) fn clues(&self, words: &Words, census: &Census, now: Timestamp) -> Vec<Clue> {
        let mut clues = Vec::new();
        let complains = |complaint| words.complaints.contains(&complaint);

        // A pod that has finished was one try among several, unless the agent holds that against the instance.
        for pod in self.pods.values() {
            let is_named = words.pods.contains(&pod.name);
            if is_named || !pod.has_finished {
                clues.extend(self.pod_clues(
                    pod,
                    if is_named {
                        Weight::Detailed
                    } else {
                        Weight::Present
                    },
                    now,
                ));
            }
        }
        if complains(Complaint::Of(Cause::FailedJob)) {
            // That a Job's pod exits with an error is just how a Job fails.
            for clue in clues
                .iter_mut()
                .filter(|clue| clue.reason.cause == Cause::Crash)
            {
                clue.reason.cause = Cause::FailedJob;
            }
        }
        let workloads = self.workloads.iter().flatten();
        clues.extend(workloads.filter_map(|workload| workload.failure.as_deref().cloned()));

        let misses_deadline = words
            .clues()
            .any(|clue| clue.reason.cause == Cause::Deadline);
        for mut clue in self.fatal.iter().cloned() {
            // Deleting events helps only where the agent goes by nothing else.
            if !complains(Complaint::FatalEvent) {
                clue.reason.fatal_events = None;
            }
            if complains(Complaint::FatalEvent) || complains(Complaint::CannotCreate) {
                clues.push(clue.weighing(Weight::Fatal));
            } else if misses_deadline || census.lacks_pod {
                clues.push(clue);
            }
        }
        if census.lacks_pod {
            clues.extend(self.shielded.iter().cloned());
        }
        clues
    }

    /// What is wrong with one pod. Its own fields have `weight`.
    pub(super) fn pod_clues(&self, pod: &PodFacts, weight: Weight, now: Timestamp) -> Vec<Clue> {
        let hint = self.hints.get(&pod.name);
        let Some(trouble) = pod.trouble_at(now) else {
            return Vec::from_iter(hint.filter(|_| !pod.is_ready).map(|hint| hint.clue.clone()));
        };

        let own = trouble.clue.clone().weighing(weight);
        // The kubelet stops a container whose startup or liveness probe fails, and only its event says so.
        match hint.filter(|hint| trouble.was_stopped && hint.probe > Some(Probe::Readiness)) {
            Some(hint) => {
                let probe = hint.clue.clone().weighing(weight);
                vec![probe.clone(), Clue::new(probe.reason, own.evidence)]
            }
            None => vec![own],
        }
    }
}

/// The latest first.
fn keep_latest(clues: &mut Vec<Clue>, clue: Clue) {
    let position = clues.partition_point(|known| known.evidence.time >= clue.evidence.time);
    clues.insert(position, clue);
    clues.truncate(MAX_EVENTS);
}
