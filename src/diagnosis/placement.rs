//! The installation's own pods: a rollout that is stuck, a dead node, and replicas that share one.
use std::collections::BTreeSet;
use std::time::Duration;

use super::{Findings, Side, Snapshot};
use crate::finding::Id;
use crate::installation::OwnPod;
use crate::pki::elapsed;

/// A Deployment's own deadline.
const STUCK_AFTER: Duration = Duration::from_secs(600);

pub fn judge(snapshot: &Snapshot, findings: &mut Findings) {
    let own = Vec::from_iter(snapshot.pods.iter().flatten());
    if let Err(cause) = &snapshot.pods {
        findings.warning(
            Id::Rollout,
            format!("cannot tell whether a rollout is stuck: {cause}"),
        );
    }
    for (position, pod) in own.iter().enumerate() {
        let is_old = pod
            .created_at
            .is_some_and(|time| elapsed(time, snapshot.now) > STUCK_AFTER);
        let is_left_behind = position > 0
            && !pod.is_ready
            && pod.runs_server()
            && is_old
            && !snapshot.is_on_dead_node(pod);
        if let Some(obstacle) = &pod.obstacle {
            findings.warning(
                Id::Rollout,
                format!(
                    "the rollout is stuck at the pod {}: {}",
                    pod.name, obstacle.words
                ),
            );
        } else if is_left_behind && snapshot.installation.is_operators() {
            findings.warning(
                Id::Rollout,
                format!(
                    "the rollout is stuck at the pod {}, which does not become ready",
                    pod.name
                ),
            );
        }
    }

    let (replicas, all) = match &snapshot.side {
        Side::Operator(side) => (side.standbys.pods(), [own, side.standbys.pods()].concat()),
        Side::Chart(_) => (own.clone(), own),
    };
    for node in &snapshot.dead_nodes {
        let on_it = all.iter().filter(|pod| pod.node.as_ref() == Some(node));
        let names = Vec::from_iter(on_it.map(|pod| pod.name.as_str())).join(", ");
        findings.warning(Id::DeadNode, format!("the node {node} is dead or cut off, with {names} on it; see kubectl describe node {node}"));
    }
    judge_spread(snapshot, &replicas, findings);
}

fn judge_spread(snapshot: &Snapshot, replicas: &[&OwnPod], findings: &mut Findings) {
    let ready = replicas
        .iter()
        .filter(|pod| pod.is_ready && !snapshot.is_on_dead_node(pod));
    let nodes = Vec::from_iter(ready.filter_map(|pod| pod.node.as_ref()));
    if let [node, _, ..] = nodes[..]
        && BTreeSet::from_iter(&nodes).len() == 1
    {
        let message = format!(
            "all {} ready replicas are on the node {node}, and are lost with it; delete one once another node can take it",
            nodes.len()
        );
        findings.warning(Id::OneNode, message);
    }
}
