//! One picture of the functions: what was read becomes a list of instances. Pure.
//!
//! `status`, `explain`, `swap` and the standby's record all go by it, so that none can disagree with another.
//!
//! The invariant: the `spec` of a MiniService or of a request holds tenants' credentials, so no type
//! here has a field for it, beyond the names of the namespace and the request. What is not parsed cannot be printed.
mod agent;
mod clues;
mod event;
mod home;
mod pod;
mod wire;
mod workload;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

pub use self::agent::{MiniService, Request, Service, Ticket, Words};
use self::clues::{Clue, Clues};
use self::event::How;
pub use self::event::{Ending, Event};
pub use self::home::{Home, Trial};
pub use self::pod::{Pod, PodFacts};
pub use self::workload::{Workload, WorkloadKind, WorkloadName, Workloads};
use crate::failure::{Cause, Evidence, Explained, Instance, Kind, PodCount, Reason, State, Weight};

/// Where the agent keeps requests and container functions, unless it is told otherwise.
pub const REQUESTS_NAMESPACE: &str = "nvcf-backend";

/// All that was read. A part that could not be is empty.
#[derive(Default)]
pub struct Seen {
    pub services: Vec<Service>,
    pub tickets: Vec<Ticket>,
    /// By namespace: each Helm instance's own, and those of the requests.
    pub homes: BTreeMap<String, Home>,
    pub endings: Vec<Ending>,
    /// What newer agents say of an instance in events, which outlast its purge. By its name.
    pub last_words: BTreeMap<String, Words>,
    /// Why the agent cannot act on a request, by its name.
    pub sync_failures: BTreeMap<String, SyncFailure>,
    pub recorded: Vec<Instance>,
}

pub struct SyncFailure {
    pub error: String,
    pub time: Option<Timestamp>,
}

/// The instances, and what could not be seen of them.
#[derive(Default)]
pub struct Picture {
    pub instances: Vec<Instance>,
    /// Each a sentence without its full stop.
    pub gaps: Vec<String>,
    /// Whether pods and workloads were read, without which no instance is known to be well.
    pub has_pods: bool,
    /// Whether a standby keeps the causes of failures.
    pub has_record: bool,
}

/// What `explain` says of instances.
#[derive(Serialize)]
pub struct Explanation {
    pub instances: Vec<Explained>,
    /// What could not be read.
    pub notes: Vec<String>,
    /// For a table, with the time that it is of.
    #[serde(skip)]
    pub table_at: Option<Timestamp>,
    /// It has only what has changed since the last.
    #[serde(skip)]
    pub is_news: bool,
}

/// An instance, while its sources are put together.
struct Draft {
    instance: Instance,
    clues: Clues,
    /// It counts as failed only because it is gone, which an end by its owner explains as well.
    has_only_vanished: bool,
}

/// In the order of their names.
pub fn instances(seen: &Seen, now: Timestamp) -> Vec<Instance> {
    let nothing = Home::default();
    let home = |namespace: &String| seen.homes.get(namespace).unwrap_or(&nothing);

    let mut drafts = BTreeMap::new();
    for service in &seen.services {
        drafts.insert(
            service.name.clone(),
            helm_instance(service, home(&service.namespace), now),
        );
    }
    for ticket in seen
        .tickets
        .iter()
        .filter(|ticket| ticket.is_for_instances())
    {
        for name in ticket.instance_names() {
            let draft = drafts.entry(name.clone()).or_insert_with(|| {
                requested_instance(
                    name,
                    ticket,
                    home(&ticket.namespace),
                    seen.sync_failures.get(&ticket.name),
                    now,
                )
            });
            draft.add_ticket(ticket);
        }
    }

    for ending in &seen.endings {
        drafts
            .entry(ending.name.clone())
            .or_insert_with(|| Draft::of_ending(ending))
            .add_ending(ending);
    }
    let by_request = seen.tickets.iter().flat_map(|ticket| &ticket.ends);
    let by_event = seen
        .endings
        .iter()
        .filter(|ending| ending.how == How::OnPurpose)
        .map(|ending| &ending.name);
    for name in BTreeSet::from_iter(by_request.chain(by_event)) {
        if let Some(draft) = drafts.get_mut(name) {
            draft.end_on_purpose();
        }
    }

    let mut instances = BTreeMap::new();
    for (name, mut draft) in drafts {
        if let Some(words) = seen
            .last_words
            .get(&name)
            .filter(|_| draft.instance.state == State::Failed)
        {
            draft.clues.extend(words.clues());
        }
        instances.insert(name, draft.conclude());
    }
    for recorded in &seen.recorded {
        let instance = instances
            .entry(recorded.name.clone())
            .or_insert_with(|| recorded.clone());
        if matches!(instance.state, State::Failed | State::Ended) {
            instance.state = State::Failed;
            instance.remember(recorded);
        }
    }
    instances.into_values().collect()
}

fn helm_instance(service: &Service, home: &Home, now: Timestamp) -> Draft {
    let census = home.census(service.identity.ids.contains_key(pod::REQUEST_ID));
    let is_stuck = home.pods.values().any(|pod| pod.is_stuck(now));
    let shortages = home.shortages(&census);
    let state = match service.state {
        State::NotFailing if is_stuck => State::Failing,
        State::NotFailing if !shortages.is_empty() => State::Short,
        said => said,
    };

    let mut instance = Instance {
        name: service.name.clone(),
        namespace: service.namespace.clone(),
        kind: Kind::Helm,
        identity: service.identity.clone(),
        state,
        phase: service.phase.clone(),
        pods: census.count,
        gpus: home
            .pods
            .values()
            .map(|pod| pod.gpus)
            .fold(0, u64::saturating_add),
        purge_at: service.purge_at,
        unadmitted_pod: census.unadmitted_pod.clone(),
        ..Instance::default()
    };
    instance.identity.function_name = home.function_name.clone();

    let mut clues = Clues::default();
    if state == State::Short {
        clues.extend(shortages);
    } else {
        clues.extend(service.words.clues());
        clues.extend(home.clues(&service.words, &census, now));
    }
    if instance.purge_at.is_some() && home.has_pods {
        instance.cause_has_passed = Some(!is_stuck && !census.lacks_pod && clues.are_over(home));
    }
    Draft {
        instance,
        clues,
        has_only_vanished: false,
    }
}

/// One without a MiniService: a container function's, or a Helm function's before and after it has one.
fn requested_instance(
    name: String,
    ticket: &Ticket,
    home: &Home,
    failure: Option<&SyncFailure>,
    now: Timestamp,
) -> Draft {
    let mut clues = Clues::default();
    let mut instance = Instance {
        namespace: ticket.namespace.clone(),
        kind: ticket.kind,
        phase: ticket.phase.clone(),
        pods: PodCount {
            wanted: 1,
            ready: 0,
        },
        ..Instance::default()
    };

    if let Some(pod) = home.pods.get(&agent::pod_name(&name)) {
        instance.pods.ready = pod.is_ready.into();
        instance.gpus = pod.gpus;
        instance
            .identity
            .function_name
            .clone_from(&pod.function_name);
        if pod.is_stuck(now) {
            instance.state = State::Failing;
        }
        clues.extend(home.pod_clues(pod, Weight::Detailed, now));
    } else if let Some(SyncFailure { error, time }) = failure {
        // The agent tries again for ever, so after a passing fault the pod comes by itself.
        let reason = Reason::of_refusal(error, Weight::Named);
        instance.state = if reason.cause == Cause::PassingFault {
            State::Short
        } else {
            State::Failing
        };
        clues.extend([Clue::new(
            reason,
            Evidence::new("the agent's log", error, *time, true),
        )]);
    }
    Draft {
        instance: Instance { name, ..instance },
        clues,
        has_only_vanished: false,
    }
}

impl Draft {
    fn of_ending(ending: &Ending) -> Self {
        let instance = Instance {
            name: ending.name.clone(),
            namespace: ending.namespace.clone(),
            kind: ending.kind,
            state: State::Ended,
            ..Instance::default()
        };
        Self {
            instance,
            clues: Clues::default(),
            has_only_vanished: false,
        }
    }

    fn add_ticket(&mut self, ticket: &Ticket) {
        self.instance.identity.complete(&ticket.identity);
        // One of a request's several instances can run on after another has failed.
        if ticket.has_failed && (self.instance.pods.ready == 0 || self.instance.kind == Kind::Helm)
        {
            self.fail(ticket.error.is_none());
            self.clues.extend(ticket.error.clone());
        }
    }

    fn add_ending(&mut self, ending: &Ending) {
        self.instance.identity.complete(&ending.identity);
        self.instance.ended_at = self.instance.ended_at.max(ending.clue.evidence.time);
        if ending.how != How::OnPurpose {
            self.fail(ending.how == How::Vanished);
            self.clues.extend([ending.clue.clone()]);
        }
    }

    fn fail(&mut self, has_only_vanished: bool) {
        let was_open = self.instance.state != State::Failed || self.has_only_vanished;
        self.has_only_vanished = has_only_vanished && was_open;
        self.instance.state = State::Failed;
    }

    /// The cloud also ends what has failed, which does not undo the failure.
    fn end_on_purpose(&mut self) {
        if self.instance.state != State::Failed || self.has_only_vanished {
            self.instance.state = State::Ended;
        }
    }

    fn conclude(self) -> Instance {
        let Self {
            mut instance,
            clues,
            ..
        } = self;
        if instance.state != State::Failing {
            (instance.purge_at, instance.cause_has_passed) = (None, None);
        }
        if instance.state == State::Ended {
            return instance;
        }

        // Of one that is starting, the evidence says what it waits for.
        let (reason, evidence) = clues.weigh();
        instance.evidence = evidence;
        instance.reason = instance.state.is_unwell().then_some(reason);
        instance
    }
}

#[cfg(test)]
mod tests;
