//! Tries the pods that workloads lack, as dry runs: once for each kind of pod, a few at a time.
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use serde_json::json;

use crate::finding::Place;
use crate::k8s::{Cluster, describe, dry_run};
use crate::picture::{Trial, WorkloadName};
use crate::simulate::{Admission, offspring};

const MAX_TRIALS: usize = 32;
const AT_ONCE: usize = 4;
/// For all of them. It lets the first outlast a webhook's usual time-out of 10 s.
const TIME: Duration = Duration::from_secs(15);

pub struct Lack {
    pub namespace: String,
    /// Instances of one version have the same workloads. Without one, its namespace.
    pub version: String,
    pub workload: WorkloadName,
}

/// One for each of `lacks`.
pub async fn try_all(cluster: &Cluster, lacks: &[Lack]) -> Vec<Trial> {
    // A retryable answer is the cause, and not one to wait out.
    let cluster = &cluster.with_retries(0).with_deadline(TIME);
    let kind_of = |lack: &Lack| (lack.version.clone(), lack.workload.clone());
    let kinds = BTreeMap::from_iter(lacks.iter().rev().map(|lack| (kind_of(lack), lack)));

    let trials = kinds
        .into_iter()
        .take(MAX_TRIALS)
        .map(async |(kind, lack)| (kind, try_one(cluster, lack).await));
    let trials = futures::stream::iter(trials).buffer_unordered(AT_ONCE);
    let answers: BTreeMap<_, _> = trials.take_until(tokio::time::sleep(TIME)).collect().await;
    lacks
        .iter()
        .map(|lack| {
            answers
                .get(&kind_of(lack))
                .cloned()
                .unwrap_or(Trial::NotTried)
        })
        .collect()
}

async fn try_one(cluster: &Cluster, lack: &Lack) -> Trial {
    let Ok(pod) = missing_pod(cluster, lack).await else {
        return Trial::NotTried;
    };
    let Err(error) = dry_run(cluster, &lack.namespace, &pod).await else {
        return Trial::Admitted;
    };
    match error.downcast_ref() {
        // A StatefulSet's first pod stands for the others, and only an admitted one gets as far as a name that is taken.
        Some(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Trial::Admitted,
        Some(kube::Error::Api(status)) if !matches!(status.code, 401 | 429) => {
            Trial::Refused(describe(&error))
        }
        _ => Trial::NotTried,
    }
}

async fn missing_pod(cluster: &Cluster, lack: &Lack) -> anyhow::Result<serde_json::Value> {
    let kind = lack.workload.kind.resource();
    let api = Api::<DynamicObject>::namespaced_with(cluster.client.clone(), &lack.namespace, &kind);
    // By a list, so that it takes no further right. Its items do not say what they are.
    let named = ListParams::default().fields(&format!("metadata.name={}", lack.workload.name));
    let mut workload = json!(api.list(&named).await?.items.pop().context("it is gone")?);
    json_patch::merge(
        &mut workload,
        &json!({"apiVersion": kind.api_version, "kind": kind.kind}),
    );

    let pod = offspring(&Admission::new(Place::default(), workload)).last();
    Ok(pod.context("it has no template")?.object)
}
