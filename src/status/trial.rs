//! Tries an admission: a pod is created as a dry run, which calls the webhooks and stores nothing.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use serde::Serialize;
use serde_json::{Value, json};

use super::Findings;
use super::namespaces::Namespaces;
use crate::failure::Told;
use crate::finding::Id;
use crate::installation::{Entry, Installation};
use crate::k8s::{Cluster, Read, describe, dry_run};
use crate::policy::Route;
use crate::policy::guard::IDENTITY_LABELS;
use crate::policy::registration::{Labels, NEEDS_ENFORCE};
use crate::text::clip;

const TRIES: usize = 3;
const MAX_NAMESPACES: usize = 3;
/// An API server gives a whole admission this long.
const DEADLINE: Duration = Duration::from_secs(35);

/// The admission that worked.
#[derive(Default, Serialize)]
pub struct Trial {
    namespace: String,
    milliseconds: u128,
}

enum Outcome {
    /// With how.
    Answered(&'static str),
    /// One of the installation's own entries had a passing fault.
    Failed(String),
    OtherFailed(String),
    /// Something refused the pod before the installation was sure to be called.
    Unknown(String),
}

pub async fn examine(
    installation: &Installation,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
    findings: &Findings,
) -> Option<Trial> {
    let mut reason = String::new();
    let places = places(installation, namespaces, cluster)
        .await
        .unwrap_or_else(|cause| {
            reason = cause;
            Vec::new()
        });
    // A retryable answer is a fault to report, and not one to wait out.
    let cluster = cluster.with_retries(0).with_deadline(DEADLINE);
    for (namespace, labels) in places {
        let (outcome, took, failures) = attempt(installation, &cluster, namespace, labels).await;
        match outcome {
            Outcome::Answered(how) => {
                let milliseconds = took.as_millis();
                let message =
                    format!("a pod in {namespace} was {how} in {milliseconds} ms, as a dry run");
                match failures {
                    0 => findings.ok(Id::Trial, message),
                    _ => findings.warning(
                        Id::Trial,
                        format!("{message}, but only after tries that failed: {failures}"),
                    ),
                }
                return Some(Trial {
                    namespace: namespace.clone(),
                    milliseconds,
                });
            }
            Outcome::Failed(message) => {
                findings.problem(Id::Trial, format!("no pod is admitted: {TRIES} of {TRIES} tries in {namespace} failed with: {message}"));
                return None;
            }
            Outcome::OtherFailed(message) => {
                findings.warning(
                    Id::OtherWebhookDown,
                    format!("another webhook fails pods in {namespace}: {message}"),
                );
                reason = "another webhook fails first".into();
                break;
            }
            Outcome::Unknown(message) => reason = format!("in {namespace}: {message}"),
        }
    }
    findings.warning(
        Id::NotTried,
        format!("an admission was not tried: {reason}"),
    );
    None
}

/// Where a pod would have to be answered by the installation, or else why there is no such place.
async fn places<'a>(
    installation: &Installation,
    namespaces: &'a Read<Namespaces>,
    cluster: &Cluster,
) -> Read<Vec<(&'a String, &'a Labels)>> {
    let namespaces = namespaces
        .as_ref()
        .map_err(|cause| format!("cannot list the namespaces: {cause}"))?;
    let mut entries = Vec::from_iter(&installation.entries);
    if most_selected(namespaces, &entries).is_empty() {
        return Err("its entries select no namespace's pods".into());
    }
    entries.retain(|entry| entry.fails_closed);
    if most_selected(namespaces, &entries).is_empty() {
        return Err("its entries fail open, so an admitted pod would prove nothing".into());
    }
    if is_trusted(installation, cluster).await {
        let is_the_guards =
            |route: &Route| matches!(route.id(), Id::GuardMutation | Id::GuardValidation);
        entries.retain(|entry| !Route::find(&entry.path).is_some_and(is_the_guards));
    }
    let places = most_selected(namespaces, &entries);
    if places.is_empty() {
        return Err("the guard trusts you, so it would not be called".into());
    }
    Ok(places)
}

/// The few namespaces whose pods the most of `entries` select, the best first.
fn most_selected<'a>(
    namespaces: &'a Namespaces,
    entries: &[&Entry],
) -> Vec<(&'a String, &'a Labels)> {
    let mut counted = Vec::new();
    for (name, labels) in namespaces {
        let pod = pod_labels(labels);
        let selecting = entries
            .iter()
            .filter(|entry| entry.selects("pods", labels, &pod));
        counted.push((selecting.count(), (name, labels)));
    }
    counted.retain(|(count, _)| *count > 0);
    counted.sort_by_key(|(count, _)| Reverse(*count));
    counted.truncate(MAX_NAMESPACES);
    counted.into_iter().map(|(_, place)| place).collect()
}

async fn is_trusted(installation: &Installation, cluster: &Cluster) -> bool {
    let guard = installation
        .settings
        .as_ref()
        .map(|settings| &settings.policy().guard);
    let Some(guard) = guard.ok().filter(|guard| guard.is_on()) else {
        return false;
    };
    let review = cluster
        .all()
        .create(&PostParams::default(), &SelfSubjectReview::default())
        .await;
    let user = review
        .ok()
        .and_then(|review| review.status?.user_info?.username);
    user.is_some_and(|user| guard.trusted_users.contains(&user))
}

/// Also returns how long the last try took, and how many failed before it.
async fn attempt(
    installation: &Installation,
    cluster: &Cluster,
    namespace: &str,
    labels: &Labels,
) -> (Outcome, Duration, usize) {
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let outcome = judge(
            installation,
            dry_run(cluster, namespace, &pod(labels)).await,
        );
        if !matches!(outcome, Outcome::Failed(_)) || failures + 1 == TRIES {
            return (outcome, began.elapsed(), failures);
        }
        failures += 1;
    }
}

fn judge(installation: &Installation, answer: anyhow::Result<()>) -> Outcome {
    let Err(error) = answer else {
        return Outcome::Answered("admitted");
    };
    let message = clip(&describe(&error), 500);
    let is_own = |webhook| {
        installation
            .entries
            .iter()
            .any(|entry| entry.name == webhook)
    };
    match Told::read(&message) {
        Some(Told::PassingFault { webhook }) if is_own(webhook) => Outcome::Failed(message),
        Some(Told::PassingFault { .. }) => Outcome::OtherFailed(message),
        Some(Told::Denial { webhook, .. }) if is_own(webhook) => {
            Outcome::Answered("refused by its own rules")
        }
        // Quotas come after all webhooks.
        Some(Told::Other(Id::ByQuota)) => {
            Outcome::Answered("passed on to a quota, which refused it,")
        }
        _ => Outcome::Unknown(message),
    }
}

/// A function's own, so that the rules have nothing against it.
fn pod_labels(namespace: &Labels) -> Labels {
    let mut labels = Labels::from([(NEEDS_ENFORCE.into(), "true".into())]);
    let identity = IDENTITY_LABELS
        .iter()
        .filter_map(|key| namespace.get_key_value(*key));
    labels.extend(identity.map(|(key, value)| (key.clone(), value.clone())));
    labels
}

/// It meets Pod Security's restricted standard.
fn pod(namespace: &Labels) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "nvca-webhook-status-", "labels": pod_labels(namespace)},
        "spec": {
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "trial",
                "image": "never-pulled",
                "resources": {"limits": {"cpu": "10m", "memory": "16Mi"}},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
