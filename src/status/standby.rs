//! The standby's replicas, what they have compared, and whether the agent's image can be swapped.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use serde::Serialize;

use super::Findings;
use super::namespaces::Namespaces;
use crate::finding::Id;
use crate::installation::{Installation, Maker, STANDBY_LABEL, ServerPod, Version};
use crate::k8s::{Cluster, Lean, Read, for_each, readable};
use crate::policy::Route;
use crate::policy::registration::{Labels, is_function};
use crate::standby::advice::{Advice, Evidence};
use crate::standby::report::{REPORT_PATH, StandbyReport, Tally};

/// All replicas together.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StandbySummary {
    replicas: Vec<Replica>,
    routes: BTreeMap<String, Tally>,
    /// The routes on which new pods must have been compared.
    needed_routes: BTreeSet<String>,
    new_pod_reviews: u64,
    fallbacks: BTreeMap<String, u64>,
    unfollowed: BTreeSet<String>,
    advice: Advice,
    reason: String,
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

pub async fn examine(
    installation: &Installation,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
    findings: &Findings,
) -> Option<StandbySummary> {
    let namespace = &installation.namespace;
    let (pods, ()) = tokio::join!(
        ServerPod::list(cluster, namespace, STANDBY_LABEL),
        find_strays(namespace, namespaces, cluster, findings),
    );
    let pods = readable(pods).inspect_err(|cause| {
        findings.warning(Id::Standby, format!("cannot look for a standby: {cause}"))
    });
    let mut pods = pods.ok().filter(|pods| !pods.is_empty())?;
    pods.sort_by(|one, other| one.name.cmp(&other.name));
    let (reports, needed) = tokio::join!(
        join_all(pods.iter().map(|pod| read_report(cluster, pod))),
        needed_routes(installation, namespaces, cluster),
    );
    let mut summary = StandbySummary::default();
    match needed {
        Ok(needed) => summary.needed_routes = needed,
        Err(cause) => summary.gap = Some(format!("cannot tell which routes matter: {cause}")),
    }
    for (pod, report) in pods.into_iter().zip(reports) {
        judge(&pod, namespace, &report, findings);
        summary.add(pod.name, pod.is_ready, report);
    }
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
    summary.unfollowed.extend(installation.unfollowed_routes());
    Some(summary)
}

fn judge(pod: &ServerPod, namespace: &str, report: &Read<StandbyReport>, findings: &Findings) {
    let name = &pod.name;
    let trouble = match report.as_ref().map(|report| &report.unready) {
        Ok(Some(reason)) => format!("is not ready: {reason}"),
        _ if !pod.is_ready => format!("is not ready; see kubectl -n {namespace} logs {name}"),
        Ok(None) => return findings.ok(Id::Standby, format!("the standby {name} is ready")),
        Err(cause) => format!("is ready, but its counts cannot be read: {cause}"),
    };
    findings.warning(Id::Standby, format!("the standby {name} {trouble}"));
}

/// A Service selects pods of its own namespace alone.
async fn find_strays(
    home: &str,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
    findings: &Findings,
) {
    let Ok(namespaces) = namespaces else { return };
    let mut strays = BTreeSet::new();
    let listed = for_each(
        cluster.all::<Lean<Pod>>(),
        ListParams::default().labels(STANDBY_LABEL),
        |pod| {
            let namespace = pod.namespace().unwrap_or_default();
            // A tenant's pod can have any label.
            if namespace != home
                && namespaces
                    .get(&namespace)
                    .is_some_and(|labels| !is_function(labels))
            {
                strays.insert(namespace);
            }
        },
    );
    if let Err(cause) = readable(listed.await) {
        findings.warning(
            Id::Standby,
            format!("cannot look for a standby in other namespaces: {cause}"),
        );
    }
    for namespace in strays {
        findings.warning(Id::Standby, format!("the standby in {namespace} gets no admission; install it in {home}, the agent's namespace"));
    }
}

/// A standby writes nothing to the cluster, so it is asked through the API server's proxy.
async fn read_report(cluster: &Cluster, pod: &ServerPod) -> Read<StandbyReport> {
    let text = readable(pod.call(cluster, REPORT_PATH, None).await)?;
    serde_json::from_str(&text).map_err(|_| "its answer is no report".into())
}

/// The routes that do something under the settings in force, and that some pod or claim matches.
async fn needed_routes(
    installation: &Installation,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
) -> Read<BTreeSet<String>> {
    let namespaces = namespaces.as_ref()?;
    let nvca = &installation.settings.as_ref()?.policy().nvca;
    let acts = |path| Route::find(path).is_some_and(|route| route.acts(nvca));
    let acting = Vec::from_iter(
        installation
            .entries
            .iter()
            .filter(|entry| acts(&entry.path)),
    );
    let mut needed = BTreeSet::new();
    let mut note = |resource, namespace: Option<String>, labels: &Labels| {
        if let Some(namespace) = namespace.and_then(|name| namespaces.get(&name)) {
            let selecting = acting
                .iter()
                .filter(|entry| entry.selects(resource, namespace, labels));
            needed.extend(selecting.map(|entry| entry.path.clone()));
        }
    };
    let all = ListParams::default;
    readable(
        for_each(cluster.all::<Lean<Pod>>(), all(), |pod| {
            note("pods", pod.namespace(), pod.labels())
        })
        .await,
    )?;
    if nvca.storage_class.is_some() {
        let claims = cluster.all::<Lean<PersistentVolumeClaim>>();
        let mut has_claims = false;
        let is_helms = |name: String| {
            namespaces
                .get(&name)
                .is_some_and(crate::policy::registration::is_helm)
        };
        readable(
            for_each(claims, all(), |claim| {
                has_claims |= claim.namespace().is_some_and(is_helms)
            })
            .await,
        )?;
        needed.extend(has_claims.then(|| Id::PersistentStorage.name().into()));
    }
    Ok(needed)
}

impl StandbySummary {
    fn add(&mut self, name: String, ready: bool, report: Read<StandbyReport>) {
        let unreadable = report.as_ref().err().cloned();
        if unreadable.is_some() {
            self.gap = Some("the counts of a replica are missing".into());
        }
        let report = report.unwrap_or_default();
        self.replicas.push(Replica {
            name,
            ready,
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
    pub fn conclude(&mut self, agent: Option<Version>, serving: Option<Maker>, signs: Vec<String>) {
        self.unfollowed.extend(signs);
        if serving == Some(Maker::Ours) {
            (self.advice, self.reason) = (
                Advice::Swapped,
                "nvca-webhook serves in the agent's pod".into(),
            );
            return;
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
    }

    /// The table and the advice, for the end of the text.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![
            "  The standby's answers since the settings last changed, compared with the agent's:"
                .into(),
        ];
        lines.extend(Tally::table(&self.routes));
        for (route, tally) in &self.routes {
            for kind in &tally.expected_kinds {
                lines.push(format!("    expected on {route}: {kind}"));
            }
            if let Some(latest) = &tally.latest_difference {
                lines.push(format!(
                    "    latest difference on {route}, at {:.0}:",
                    latest.at
                ));
                lines.extend(latest.paths.iter().map(|path| format!("      {path}")));
            }
        }
        for (reason, count) in &self.fallbacks {
            lines.push(format!(
                "  Answered by the standby itself ({reason}): {count}"
            ));
        }
        lines.extend(
            self.unfollowed
                .iter()
                .map(|feature| format!("  Not followed: {feature}")),
        );
        let advice = match self.advice {
            Advice::Swap => "swap the image",
            Advice::DoNotSwap => "do not swap the image",
            Advice::TooFew => "too few admissions seen to say; nvca-webhook compare needs none",
            Advice::Swapped => return lines,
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

    /// Two replicas, the second with `changes`.
    fn text(changes: Value, serving: Maker) -> String {
        let report =
            json!({"routes": {"/validate": {"equal": 49, "expected": 1, "newObjects": 1}}});
        let mut summary = StandbySummary {
            needed_routes: ["/validate".into()].into(),
            ..Default::default()
        };
        for report in [report.clone(), merged(report, changes)] {
            let report = serde_json::from_value(report).map_err(|error| error.to_string());
            summary.add("pod".into(), true, report);
        }
        summary.conclude("3.2.7".parse().ok(), Some(serving), Vec::new());
        Vec::from_iter(summary.lines().join(" ").split_whitespace()).join(" ")
    }

    #[test]
    fn the_advice_needs_every_replicas_counts_and_ends_with_the_swap() {
        assert_has(&text(json!({}), Maker::Nvidia), &["Advice: swap the image"]);
        assert_has(
            &text(json!({"routes": "unreadable"}), Maker::Nvidia),
            &["Advice: too few"],
        );
        assert!(!text(json!({}), Maker::Ours).contains("Advice"));
    }

    #[test]
    fn the_table_sums_the_replicas_and_shows_the_paths() {
        let latest = json!({"at": "2026-01-01T00:00:00.5Z", "paths": ["/spec/hostPID"]});
        let tally = json!({"different": 3, "latestDifference": latest});
        let words = text(json!({"routes": {"/validate": tally}}), Maker::Nvidia);
        assert_has(
            &words,
            &[
                "/validate 98 2 3 0",
                "00:00:00Z: /spec/hostPID",
                "do not swap",
            ],
        );
    }
}
