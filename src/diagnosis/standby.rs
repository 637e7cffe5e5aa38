//! The standby's replicas, what they have compared, and whether the agent's image can be swapped.
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Findings;
use crate::comparison::advice::{Advice, Evidence};
use crate::comparison::tally::{StandbyReport, Tally};
use crate::finding::Id;
use crate::installation::{Installation, Maker, OwnPod, Version};
use crate::k8s::{Read, Unread};

pub struct Standbys {
    pub replicas: Read<Vec<(OwnPod, Read<StandbyReport>)>>,
    /// The other namespaces that have one.
    pub strays: Read<BTreeSet<String>>,
    /// The routes on which new pods must have been compared.
    pub needed_routes: Read<BTreeSet<String>>,
}

/// All replicas together.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StandbySummary {
    replicas: Vec<Replica>,
    pub routes: BTreeMap<String, Tally>,
    needed_routes: BTreeSet<String>,
    new_pod_reviews: u64,
    pub fallbacks: BTreeMap<String, u64>,
    pub unfollowed: BTreeSet<String>,
    pub advice: Advice,
    pub reason: String,
    /// Why the counts, or the needed routes, are not whole.
    #[serde(skip)]
    gap: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Replica {
    name: String,
    ready: bool,
    answers_itself: bool,
    finds_agent_down: bool,
    /// Why its counts are missing.
    unreadable: Option<String>,
}

impl Standbys {
    pub fn pods(&self) -> Vec<&OwnPod> {
        self.replicas.iter().flatten().map(|(pod, _)| pod).collect()
    }
}

pub(super) fn judge(
    installation: &Installation,
    standbys: &Standbys,
    findings: &mut Findings,
) -> Option<StandbySummary> {
    let home = &installation.namespace;
    // A Service selects pods of its own namespace alone.
    for namespace in standbys.strays.iter().flatten() {
        findings.warning(Id::Standby, format!("the standby in {namespace} gets no admission; install it in {home}, the agent's namespace"));
    }
    if let Err(cause) = &standbys.strays {
        findings.warning(
            Id::Standby,
            format!("cannot look for a standby in other namespaces: {cause}"),
        );
    }
    if let Err(cause) = &standbys.replicas {
        findings.warning(Id::Standby, format!("cannot look for a standby: {cause}"));
    }
    let replicas = standbys
        .replicas
        .as_ref()
        .ok()
        .filter(|replicas| !replicas.is_empty())?;

    let mut summary = StandbySummary::default();
    match &standbys.needed_routes {
        Ok(needed) => summary.needed_routes.clone_from(needed),
        Err(cause) => summary.gap = Some(format!("cannot tell which routes matter: {cause}")),
    }
    for (pod, report) in replicas {
        judge_replica(pod, home, report, findings);
        summary.add(pod, report);
    }
    summary.unfollowed.extend(installation.unfollowed_routes());

    if summary
        .replicas
        .iter()
        .any(|replica| replica.finds_agent_down)
    {
        findings.warning(
            Id::AgentReady,
            "the standbys find the server in the agent's pod down, and answer in its place",
        );
    }
    let different: u64 = summary
        .routes
        .values()
        .map(|tally| tally.counts.different)
        .sum();
    if different > 0 {
        findings.warning(
            Id::Standby,
            format!("answers of the standby that differed from the agent's: {different}"),
        );
    }
    Some(summary)
}

fn judge_replica(
    pod: &OwnPod,
    namespace: &str,
    report: &Read<StandbyReport>,
    findings: &mut Findings,
) {
    let name = &pod.name;
    let trouble = match report.as_ref().map(|report| &report.unready) {
        Ok(Some(reason)) => format!("is not ready: {reason}"),
        _ if !pod.is_ready => format!("is not ready; see kubectl -n {namespace} logs {name}"),
        Ok(None) => return findings.ok(Id::Standby, format!("the standby {name} is ready")),
        Err(Unread::NoAnswer(_)) => "counts as ready, but does not answer".into(),
        Err(cause) => format!("is ready, but its counts cannot be read: {cause}"),
    };
    findings.warning(Id::Standby, format!("the standby {name} {trouble}"));
}

impl StandbySummary {
    fn add(&mut self, pod: &OwnPod, report: &Read<StandbyReport>) {
        let unreadable = report.as_ref().err().map(ToString::to_string);
        if unreadable.is_some() {
            self.gap = Some("the counts of a replica are missing".into());
        }
        let report = report.clone().unwrap_or_default();
        self.replicas.push(Replica {
            name: pod.name.clone(),
            ready: pod.is_ready,
            answers_itself: report.answers_itself,
            finds_agent_down: report.finds_agent_down,
            unreadable,
        });

        for (route, tally) in report.routes {
            self.routes.entry(route).or_default().add(tally);
        }
        for (reason, count) in report.fallbacks {
            *self.fallbacks.entry(reason).or_default() += count;
        }
        self.new_pod_reviews += report.new_pod_reviews;
        self.unfollowed.extend(report.unfollowed);
    }

    /// `signs` are those of a newer agent that the functions' own objects show.
    pub(super) fn advising(
        mut self,
        agent: Option<Version>,
        serving: Option<Maker>,
        signs: Vec<String>,
    ) -> Self {
        self.unfollowed.extend(signs);
        if serving == Some(Maker::Ours) {
            return Self {
                advice: Advice::Swapped,
                reason: "nvca-webhook serves in the agent's pod".into(),
                ..self
            };
        }

        let compares_nothing = self.replicas.iter().all(|replica| replica.answers_itself);
        let evidence = Evidence {
            agent,
            unfollowed: &self.unfollowed,
            routes: &self.routes,
            needed: &self.needed_routes,
            gap: compares_nothing
                .then(|| "with answer=self nothing is compared".into())
                .or(self.gap.take()),
        };
        (self.advice, self.reason) = evidence.advise();
        self
    }

    /// A swap is never advised beside a PROBLEM.
    pub(super) fn hold_back(&mut self) {
        if self.advice == Advice::Swap {
            (self.advice, self.reason) =
                (Advice::DoNotSwap, "there is a PROBLEM to mend first".into());
        }
    }
}
