//! Tries the webhooks with a plain pod, and the shield with an event. A dry run stores nothing.
use std::cmp::Reverse;
use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::namespaces::Namespaces;
use crate::diagnosis::shield::Shield;
use crate::diagnosis::trial::{Attempt, Outcome, TRIES};
use crate::failure::words::{SHIELD_REFUSAL, SHIELDED_EVENT};
use crate::installation::{Entry, Installation, installed_shield};
use crate::k8s::{Cluster, Read, Unread, describe, dry_run, readable};
use crate::policy::RouteKind;
use crate::policy::guard::IDENTITY_LABELS;
use crate::policy::registration::{Labels, NEEDS_ENFORCE, is_function, is_helm};
use crate::text::clip;

const MAX_NAMESPACES: usize = 3;
/// An API server gives a whole admission this long.
const DEADLINE: Duration = Duration::from_secs(35);

type Place<'a> = (&'a String, &'a Labels);

pub async fn try_pods(
    installation: &Installation,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
) -> Read<Vec<Attempt>> {
    let namespaces = namespaces
        .as_ref()
        .map_err(|cause| Unread::unusable(format!("cannot list the namespaces: {cause}")))?;
    let own_places = places(installation, namespaces, cluster).await;
    let mut attempts = Vec::new();

    for place in own_places.iter().flatten() {
        let tried = attempt(installation, cluster, *place, None).await;
        let is_settled = !matches!(tried.outcome(installation), Outcome::Unknown);
        attempts.push(tried);
        if is_settled {
            break;
        }
    }

    // Another webhook may select only Helm functions' namespaces, or only those of container functions.
    let doubt = own_places
        .as_ref()
        .err()
        .copied()
        .unwrap_or("its entries may not select that pod");
    for wants_helm in [true, false] {
        let is_of_kind = |labels: &Labels| is_function(labels) && is_helm(labels) == wants_helm;
        let is_done = |tried: &Attempt| {
            has_no_answer(tried, installation)
                || namespaces.get(&tried.namespace).is_some_and(is_of_kind)
        };
        if let Some(place) = namespaces.iter().find(|(_, labels)| is_of_kind(labels))
            && !attempts.iter().any(is_done)
        {
            attempts.push(attempt(installation, cluster, place, Some(doubt)).await);
        }
    }
    if attempts.is_empty() {
        Err(Unread::unusable(doubt))
    } else {
        Ok(attempts)
    }
}

pub async fn try_shield(namespaces: &Read<Namespaces>, cluster: &Cluster) -> Read<Shield> {
    let Some(mode) = installed_shield(cluster).await? else {
        return Ok(Shield::Absent);
    };
    let Some((namespace, _)) = namespaces
        .iter()
        .flatten()
        .find(|(_, labels)| is_helm(labels))
    else {
        return Ok(match namespaces {
            Ok(_) => Shield::Unused(mode),
            Err(cause) => Shield::NotTried(mode, cause.to_string()),
        });
    };

    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "nvca-webhook-status-"},
        "type": "Warning", "reason": "FailedCreate",
        "involvedObject": {"kind": "StatefulSet", "name": "nvca-webhook-status", "namespace": namespace},
        "message": r#"Error creating: Internal error occurred: failed calling webhook "status.nvca-webhook.io": a dry run"#,
    });
    Ok(match readable(dry_run(cluster, namespace, &event).await) {
        Ok(admitted)
            if serde_json::from_str::<Value>(&admitted.json)
                .is_ok_and(|event| event["reason"] == SHIELDED_EVENT) =>
        {
            Shield::Acts(mode)
        }
        Ok(_) => Shield::Inert(mode),
        Err(refusal) if refusal.to_string().contains(SHIELD_REFUSAL) => Shield::Acts(mode),
        Err(cause) => Shield::NotTried(mode, clip(&cause.to_string(), 300)),
    })
}

/// Where a pod would have to be answered by the installation, or else why there is no such place.
async fn places<'a>(
    installation: &Installation,
    namespaces: &'a Namespaces,
    cluster: &Cluster,
) -> Result<Vec<Place<'a>>, &'static str> {
    let mut entries = Vec::from_iter(&installation.entries);
    if most_selected(namespaces, &entries).is_empty() {
        return Err("its entries select no namespace's pods");
    }
    entries.retain(|entry| entry.fails_closed);
    if most_selected(namespaces, &entries).is_empty() {
        return Err("its entries fail open, so an admitted pod would prove nothing");
    }
    if is_trusted(installation, cluster).await {
        entries.retain(|entry| {
            !entry.calls(RouteKind::GuardMutation) && !entry.calls(RouteKind::GuardValidation)
        });
    }

    let places = most_selected(namespaces, &entries);
    if places.is_empty() {
        return Err("the guard trusts you, so it would not be called");
    }
    Ok(places)
}

/// The few namespaces whose pods the most of `entries` select, the best first.
fn most_selected<'a>(namespaces: &'a Namespaces, entries: &[&Entry]) -> Vec<Place<'a>> {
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

/// Tries until there is an answer, or too many have failed.
async fn attempt(
    installation: &Installation,
    cluster: &Cluster,
    (namespace, labels): Place<'_>,
    doubt: Option<&'static str>,
) -> Attempt {
    // A retryable answer is a fault to report, and not one to wait out.
    let cluster = cluster.with_retries(0).with_deadline(DEADLINE);
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let refusal = dry_run(&cluster, namespace, &pod(labels))
            .await
            .err()
            .map(|error| clip(&describe(&error), 500));
        let tried = Attempt {
            namespace: namespace.clone(),
            doubt,
            refusal,
            took: began.elapsed(),
            failures,
        };
        failures += 1;
        if !has_no_answer(&tried, installation) || failures == TRIES {
            return tried;
        }
    }
}

fn has_no_answer(tried: &Attempt, installation: &Installation) -> bool {
    matches!(
        tried.outcome(installation),
        Outcome::Failed | Outcome::OtherFailed(_)
    )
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
