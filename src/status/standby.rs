//! The standby's replicas, what they have compared, and whether the agent's image can be swapped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use axum::http::Request;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use serde::Serialize;

use super::Findings;
use crate::finding::Id;
use crate::installation::{Installation, STANDBY_LABEL, Version, webhook_container};
use crate::k8s::pods::is_serving;
use crate::k8s::{Cluster, Read, readable};
use crate::policy::ROUTES;
use crate::standby::report::{REPORT_PATH, StandbyReport, Tally};

/// Each new pod is reviewed on four to seven routes, so this is about twenty pods.
const ENOUGH_REVIEWS: u64 = 100;
const PATIENCE: Duration = Duration::from_secs(8);

/// All replicas together.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StandbySummary {
    replicas: Vec<Replica>,
    routes: BTreeMap<String, Tally>,
    new_pod_reviews: u64,
    fallbacks: BTreeMap<String, u64>,
    unfollowed: BTreeSet<String>,
    advice: Advice,
    reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Replica {
    name: String,
    ready: bool,
    answers_itself: bool,
    /// Why its counts are missing.
    unreadable: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Advice {
    Swap,
    DoNotSwap,
    #[default]
    TooFew,
}

pub async fn examine(
    installation: &Installation,
    cluster: &Cluster,
    findings: &Findings,
) -> Option<StandbySummary> {
    let namespace = &installation.namespace;
    let standbys = ListParams::default().labels(STANDBY_LABEL);
    let mut pods = match readable(cluster.within::<Pod>(namespace).list(&standbys).await) {
        Ok(list) => list.items,
        Err(cause) => {
            findings.warning(Id::Standby, format!("cannot look for a standby: {cause}"));
            return None;
        }
    };
    pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
    if pods.is_empty() {
        return None;
    }
    let reports = join_all(pods.iter().map(|pod| read_report(cluster, pod))).await;
    let mut summary = StandbySummary::default();
    for (pod, report) in pods.iter().zip(reports) {
        let name = pod.name_any();
        let ready = is_serving(pod);
        match report.as_ref().map(|report| &report.unready) {
            Ok(Some(reason)) => findings.warning(
                Id::Standby,
                format!("the standby {name} is not ready: {reason}"),
            ),
            _ if !ready => findings.warning(
                Id::Standby,
                format!("the standby {name} is not ready; see kubectl -n {namespace} logs {name}"),
            ),
            Ok(None) => findings.ok(Id::Standby, format!("the standby {name} is ready")),
            Err(cause) => findings.warning(
                Id::Standby,
                format!("the standby {name} is ready, but its counts cannot be read: {cause}"),
            ),
        }
        summary.add(name, ready, report);
    }
    for path in installation.routes() {
        if !ROUTES.iter().any(|route| route.path == path) {
            summary.unfollowed.insert(format!("the route {path}"));
        }
    }
    Some(summary)
}

/// A standby writes nothing to the cluster, so it is asked through the API server's proxy.
async fn read_report(cluster: &Cluster, pod: &Pod) -> Read<StandbyReport> {
    let container = pod.spec.as_ref().and_then(webhook_container);
    let (_, port) = container.ok_or("it has no webhook port")?;
    let path = format!(
        "/api/v1/namespaces/{}/pods/https:{}:{port}/proxy{REPORT_PATH}",
        pod.namespace().unwrap_or_default(),
        pod.name_any()
    );
    let request = Request::get(path).body(Vec::new());
    let call = cluster
        .client
        .request(request.map_err(|error| error.to_string())?);
    let answer = tokio::time::timeout(PATIENCE, call).await;
    readable(answer.map_err(|_| "it did not answer in time")?)
}

impl StandbySummary {
    fn add(&mut self, name: String, ready: bool, report: Read<StandbyReport>) {
        let unreadable = report.as_ref().err().cloned();
        let report = report.unwrap_or_default();
        self.replicas.push(Replica {
            name,
            ready,
            answers_itself: report.answers_itself,
            unreadable,
        });
        for (route, tally) in report.routes {
            let sum = self.routes.entry(route).or_default();
            sum.equal += tally.equal;
            sum.expected += tally.expected;
            sum.different += tally.different;
            sum.skipped += tally.skipped;
            sum.latest_difference = sum.latest_difference.take().max(tally.latest_difference);
        }
        for (reason, count) in report.fallbacks {
            *self.fallbacks.entry(reason).or_default() += count;
        }
        self.new_pod_reviews += report.new_pod_reviews;
        self.unfollowed.extend(report.unfollowed);
    }

    /// `signs` are those of a newer agent that the functions' own objects show.
    pub fn conclude(&mut self, agent: Option<Version>, signs: Vec<String>) {
        self.unfollowed.extend(signs);
        (self.advice, self.reason) = self.advise(agent);
    }

    fn advise(&self, agent: Option<Version>) -> (Advice, String) {
        if let Some(version) = agent.filter(|version| version.is_before_3_1()) {
            return (
                Advice::DoNotSwap,
                format!("the agent is {version}, which is before 3.1"),
            );
        }
        if !self.unfollowed.is_empty() {
            let reason = "the agent uses a feature that nvca-webhook does not follow";
            return (Advice::DoNotSwap, reason.into());
        }
        let different: u64 = self.routes.values().map(|tally| tally.different).sum();
        if different > 0 {
            return (
                Advice::DoNotSwap,
                format!("answers that differed: {different}"),
            );
        }
        let seen = self.new_pod_reviews;
        let doubt = if self.replicas.iter().all(|replica| replica.answers_itself) {
            "with answer=self nothing is compared".into()
        } else if self
            .replicas
            .iter()
            .any(|replica| replica.unreadable.is_some())
        {
            "the counts of a replica are missing".into()
        } else if seen < ENOUGH_REVIEWS {
            format!("{seen} reviews of new pods were compared, and {ENOUGH_REVIEWS} are needed")
        } else if agent.is_none() {
            "the agent's version is unknown".into()
        } else {
            let reason = format!("{seen} reviews of new pods were compared, and none differed");
            return (Advice::Swap, reason);
        };
        (Advice::TooFew, doubt)
    }

    /// The table and the advice, for the end of the text.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec!["  The standby's answers, compared with the agent's:".into()];
        let row = |route: &str, cells: [String; 4]| {
            let cells = cells.map(|cell| format!("{cell:>10}")).concat();
            format!("    {route:36}{cells}")
        };
        lines.push(row(
            "route",
            ["equal", "expected", "different", "skipped"].map(String::from),
        ));
        for (route, tally) in &self.routes {
            let counts = [tally.equal, tally.expected, tally.different, tally.skipped];
            lines.push(row(route, counts.map(|count| count.to_string())));
            if let Some(latest) = &tally.latest_difference {
                lines.push(format!("      latest difference, at {:.0}:", latest.at));
                lines.extend(latest.paths.iter().map(|path| format!("        {path}")));
            }
        }
        for (reason, count) in &self.fallbacks {
            lines.push(format!(
                "  Answered by the standby itself ({reason}): {count}"
            ));
        }
        for feature in &self.unfollowed {
            lines.push(format!("  Not followed: {feature}"));
        }
        let advice = match self.advice {
            Advice::Swap => "swap the image",
            Advice::DoNotSwap => "do not swap the image",
            Advice::TooFew => "too few admissions seen to say",
        };
        lines.push(format!("  Advice: {advice} ({})", self.reason));
        lines
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{assert_has, merged};

    /// Two replicas that have each seen half of what is needed, the second with `changes`.
    fn summary(changes: Value) -> StandbySummary {
        let report =
            json!({"newPodReviews": 50, "routes": {"/validate": {"equal": 49, "expected": 1}}});
        let mut summary = StandbySummary::default();
        for report in [report.clone(), merged(report, changes)] {
            let report = serde_json::from_value(report).map_err(|error| error.to_string());
            summary.add("pod".into(), true, report);
        }
        summary
    }

    #[test]
    fn a_swap_is_advised_only_on_enough_evidence_and_none_against() {
        let differs = json!({"routes": {"/validate": {"different": 1}}});
        for (changes, agent, advice) in [
            (json!({}), "3.2.7", Advice::Swap),
            (json!({"newPodReviews": 49}), "3.2.7", Advice::TooFew),
            (json!({"routes": "unreadable"}), "3.2.7", Advice::TooFew),
            (json!({}), "latest", Advice::TooFew),
            (json!({}), "3.0.9", Advice::DoNotSwap),
            (
                json!({"unfollowed": ["a flag"]}),
                "3.2.7",
                Advice::DoNotSwap,
            ),
            (differs, "3.2.7", Advice::DoNotSwap),
        ] {
            let given = summary(changes.clone()).advise(agent.parse().ok()).0;
            assert_eq!(given, advice, "{changes} with {agent}");
        }
    }

    #[test]
    fn the_table_sums_the_replicas_and_shows_the_paths() {
        let latest = json!({"at": "2026-01-01T00:00:00.5Z", "paths": ["/spec/hostPID"]});
        let tally = json!({"different": 3, "latestDifference": latest});
        let text = summary(json!({"routes": {"/validate": tally}}))
            .lines()
            .join(" ");
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        assert_has(&words, &["/validate 98 2 3 0", "00:00:00Z: /spec/hostPID"]);
    }
}
