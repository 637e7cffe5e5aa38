//! The installation's own pods: a rollout that is stuck, an unready agent, and whose server it runs.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;

use super::Findings;
use crate::finding::Id;
use crate::installation::{AGENT_PODS, Installation, Maker, ServerPod};
use crate::instances::Pod;
use crate::k8s::{Cluster, for_each, readable};
use crate::pki::elapsed;

/// A Deployment's own deadline.
const STUCK_AFTER: Duration = Duration::from_secs(600);

pub async fn examine_rollout(installation: &Installation, cluster: &Cluster, findings: &Findings) {
    let selector = if installation.is_operators() {
        AGENT_PODS
    } else {
        "app.kubernetes.io/name=nvca-webhook"
    };
    let pods = cluster.within::<Pod>(&installation.namespace);
    let listed = for_each(pods, ListParams::default().labels(selector), |pod| {
        // Two releases may share a namespace.
        let is_own = installation.is_operators()
            || pod.name_any().rsplitn(3, '-').last() == Some(&installation.name);
        if let Some(obstacle) = pod.obstacle().filter(|_| is_own) {
            findings.warning(
                Id::Rollout,
                format!(
                    "the rollout is stuck at the pod {}: {}",
                    pod.name_any(),
                    obstacle.message
                ),
            );
        }
    });
    if let Err(cause) = readable(listed.await) {
        findings.warning(
            Id::Rollout,
            format!("cannot tell whether a rollout is stuck: {cause}"),
        );
    }
}

/// Returns whose server serves in the agent's pod.
pub async fn examine_agent(
    installation: &Installation,
    cluster: &Cluster,
    findings: &Findings,
) -> Option<Maker> {
    let namespace = &installation.namespace;
    let pods = readable(ServerPod::list(cluster, namespace, AGENT_PODS).await);
    let pods = pods
        .inspect_err(|cause| {
            findings.warning(
                Id::AgentReady,
                format!("cannot read the agent's pods: {cause}"),
            )
        })
        .ok()?;
    let Some(serving) = pods.first() else {
        findings.warning(
            Id::AgentReady,
            format!("the agent has no pod; see kubectl -n {namespace} describe deployment nvca"),
        );
        return None;
    };
    let name = &serving.name;
    if !serving.is_ready {
        findings.warning(Id::AgentReady, format!(
            "the agent is not ready, so only a standby can get admissions; see kubectl -n {namespace} logs {name} -c agent"
        ));
    }
    let is_old = |pod: &&ServerPod| {
        pod.created_at
            .is_some_and(|time| elapsed(time, Timestamp::now()) > STUCK_AFTER)
    };
    for pod in pods[1..]
        .iter()
        .filter(|pod| !pod.is_ready && pod.is_running)
        .filter(is_old)
    {
        findings.warning(
            Id::Rollout,
            format!(
                "the rollout is stuck at the pod {}, which does not become ready",
                pod.name
            ),
        );
    }
    let maker = readable(serving.maker(cluster).await);
    let image = &serving.image;
    match &maker {
        Ok(Maker::Nvidia) => findings.ok(
            Id::Serving,
            format!("NVIDIA's server is serving in the agent's pod ({image})"),
        ),
        Ok(Maker::Ours) => findings.ok(
            Id::Serving,
            format!("the image is swapped: nvca-webhook is serving in the agent's pod ({image})"),
        ),
        Err(cause) => findings.warning(
            Id::Serving,
            format!("cannot tell whose server is in the agent's pod {name}: {cause}"),
        ),
    }
    maker.ok()
}
