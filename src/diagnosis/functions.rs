//! How the functions fare. A tenant can bring about any of this, so none of it is a PROBLEM.
use jiff::SignedDuration;
use serde::Serialize;

use super::{Findings, Snapshot};
use crate::failure::{Actor, Instance, State};
use crate::finding::Id;
use crate::k8s::{Read, Unread};
use crate::picture::Picture;
use crate::text::clip;

/// So many instances are named.
const MAX_NAMED: usize = 10;
const LATELY: SignedDuration = SignedDuration::from_hours(1);

pub struct Functions {
    pub picture: Read<Picture>,
    /// The namespaces with a workload whose next pod would be refused.
    pub doomed: Read<Group>,
}

/// Namespaces that have something in common, of which a few are named.
#[derive(Default)]
pub struct Group {
    pub count: usize,
    shown: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct FunctionsSummary {
    instances: usize,
    well: usize,
    starting: usize,
    short: usize,
    failing: usize,
    /// Within the last hour.
    failed: usize,
}

impl Group {
    pub fn add(&mut self, namespace: &str, detail: &str) {
        const SHOWN: usize = 3;
        self.count += 1;
        if self.shown.len() < SHOWN {
            self.shown
                .push(format!("{namespace}: {}", clip(detail, 200)));
        }
    }

    pub fn examples(&self) -> String {
        self.shown.join("; ")
    }
}

pub(super) fn judge(
    functions: &Functions,
    snapshot: &Snapshot,
    findings: &mut Findings,
) -> Option<FunctionsSummary> {
    let summary = match &functions.picture {
        Ok(picture) => Some(judge_picture(picture, snapshot, findings)),
        // No agent has ever run here.
        Err(Unread::Absent(_)) => None,
        Err(cause) => {
            findings.warning(
                Id::Functions,
                format!("cannot read the agent's MiniServices and ICMSRequests: {cause}"),
            );
            None
        }
    };

    match &functions.doomed {
        Ok(doomed) if doomed.count == 0 => {}
        Ok(doomed) => findings.warning(
            Id::Doomed,
            format!("running workloads whose next pod would be refused, which gets their function purged: {} ({}); nvca-webhook scan lists all", doomed.count, doomed.examples()),
        ),
        Err(cause) => findings.warning(Id::Doomed, format!("cannot tell whether the functions' next pods would be admitted: {cause}")),
    }
    summary
}

fn judge_picture(
    picture: &Picture,
    snapshot: &Snapshot,
    findings: &mut Findings,
) -> FunctionsSummary {
    let present = picture
        .instances
        .iter()
        .filter(|one| one.state != State::Ended && one.is_within(LATELY, snapshot.now));
    let summary = FunctionsSummary::of(present.clone());
    let mut unwell = Vec::from_iter(present.clone().filter(|one| one.state.is_unwell()));
    // What can still be saved comes first.
    unwell.sort_by_key(|one| (one.state == State::Failed, one.purge_at.is_none()));

    let line = summary.line(picture.has_pods);
    match unwell.len() {
        0 => findings.ok(Id::Functions, line),
        _ => findings.warning(Id::Functions, line + "; nvca-webhook explain says more"),
    }
    for instance in unwell.iter().take(MAX_NAMED) {
        findings.warning(Id::Functions, describe(instance));
    }
    for gap in &picture.gaps {
        findings.warning(Id::Functions, gap);
    }

    let (mut purged, mut unadmitted) = (Group::default(), Group::default());
    for instance in present {
        if let Some(time) = instance.purge_at {
            purged.add(&instance.namespace, &format!("at about {time:.0}"));
        }
        if let Some(pod) = &instance.unadmitted_pod {
            unadmitted.add(&instance.namespace, pod);
        }
    }
    if purged.count > 0 {
        findings.warning(Id::Purge, format!("instances that the agent is about to purge: {} ({}); nvca-webhook explain says why", purged.count, purged.examples()));
    }
    if unadmitted.count > 0 {
        let message = format!(
            "instances with a pod that lacks the labels that the webhook gives, as if it skipped admission: {} ({}); delete those pods",
            unadmitted.count,
            unadmitted.examples()
        );
        findings.warning(Id::Unadmitted, message);
    }
    summary
}

fn describe(instance: &Instance) -> String {
    let state = match instance.state {
        State::Short => "is short of pods",
        State::Failing => "is failing",
        _ => "has failed",
    };
    let function = instance
        .identity
        .function_name
        .as_ref()
        .map_or(String::new(), |name| format!(" ({})", clip(name, 40)));
    let cause = instance.cause().map_or(String::new(), |cause| {
        let actor = match cause.actor(instance.kind) {
            Actor::Author => "its author",
            Actor::Administrator => "the administrator",
        };
        format!(": {}, for {actor}", cause.id())
    });
    format!("{}{function} {state}{cause}", instance.name)
}

impl FunctionsSummary {
    fn of<'a>(instances: impl Iterator<Item = &'a Instance>) -> Self {
        let mut summary = Self::default();
        for instance in instances {
            summary.instances += 1;
            *match instance.state {
                State::Short => &mut summary.short,
                State::Failing => &mut summary.failing,
                State::Failed => &mut summary.failed,
                _ if instance.pods.ready < instance.pods.wanted => &mut summary.starting,
                _ => &mut summary.well,
            } += 1;
        }
        summary
    }

    /// Such as "42 instances: 39 well, 1 short of pods, 2 failing".
    fn line(&self, has_pods: bool) -> String {
        let counts = [
            (
                self.well,
                if has_pods {
                    "well"
                } else {
                    "whose pods were not seen"
                },
            ),
            (self.starting, "starting"),
            (self.short, "short of pods"),
            (self.failing, "failing"),
            (self.failed, "failed within the hour"),
        ];
        let parts = Vec::from_iter(
            counts
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, words)| format!("{count} {words}")),
        );
        match self.instances {
            0 => "no instance of a function runs here".into(),
            1 => format!("1 instance: {}", parts.join(", ")),
            all => format!("{all} instances: {}", parts.join(", ")),
        }
    }
}
