//! The agent, its operator, and whose server runs in the agent's pod.
use std::time::Duration;

use jiff::Timestamp;

use super::{Findings, OperatorSide, Side, Snapshot, see_pods};
use crate::finding::Id;
use crate::installation::{Maker, OwnPod};
use crate::k8s::Unread;
use crate::pki::elapsed;

/// In a sound rollout two agents run side by side for less than this.
const OVERLAP: Duration = Duration::from_secs(60);

pub fn judge(snapshot: &Snapshot, side: &OperatorSide, findings: &mut Findings) -> Option<Maker> {
    judge_operator(side, findings);
    let namespace = &snapshot.installation.namespace;
    let pods = match &snapshot.pods {
        Ok(pods) => pods,
        Err(cause) => {
            findings.warning(
                Id::AgentReady,
                format!("cannot read the agent's pods: {cause}"),
            );
            return None;
        }
    };
    let Some(serving) = pods.first() else {
        findings.warning(
            Id::AgentReady,
            format!("the agent has no pod; see kubectl -n {namespace} describe deployment nvca"),
        );
        return None;
    };

    // What a dead node last said of its pods is no longer so.
    let living = Vec::from_iter(
        pods.iter()
            .filter(|pod| !snapshot.is_on_dead_node(pod))
            .cloned(),
    );
    if let Some(second) = second_agent(&living, snapshot.now) {
        judge_second(second, namespace, findings);
    }
    if snapshot.is_on_dead_node(serving) {
        return None;
    }
    if !serving.is_ready {
        let name = &serving.name;
        let message = format!(
            "the agent is not ready, so only a standby can get admissions; see kubectl -n {namespace} logs {name} -c agent"
        );
        findings.warning(Id::AgentReady, message);
    }
    judge_server(serving, side, findings)
}

/// The pod of an agent that is at work beside another, and will stay so. The agent has no leader election.
fn second_agent(pods: &[OwnPod], now: Timestamp) -> Option<&OwnPod> {
    let working = Vec::from_iter(pods.iter().filter(|pod| pod.agent_since.is_some()));
    if working.len() < 2 {
        return None;
    }
    let stuck = working.iter().find(|pod| pod.obstacle.is_some());
    let newest = working.iter().max_by_key(|pod| pod.agent_since);
    let is_lasting = |pod: &&&OwnPod| {
        pod.agent_since
            .is_some_and(|since| elapsed(since, now) > OVERLAP)
    };
    stuck.or(newest.filter(is_lasting)).copied()
}

fn judge_second(pod: &OwnPod, namespace: &str, findings: &mut Findings) {
    let name = &pod.name;
    let message =
        format!("two agents are at work on the same functions, the second in the pod {name}");
    let has_bad_server = pod
        .obstacle
        .as_ref()
        .is_some_and(|obstacle| obstacle.container.as_deref() == Some("webhook"));
    match has_bad_server {
        true => findings.problem(
            Id::TwoAgents,
            message + ", whose container webhook cannot start",
            "nvca-webhook swap --undo",
        ),
        false => findings.problem(
            Id::TwoAgents,
            message,
            format!("kubectl -n {namespace} describe pod {name}"),
        ),
    }
}

fn judge_operator(side: &OperatorSide, findings: &mut Findings) {
    match &side.backends {
        Ok(backends) if backends.len() > 1 => {
            let names = Vec::from_iter(
                backends
                    .iter()
                    .map(|(namespace, name)| format!("{namespace}/{name}")),
            )
            .join(", ");
            let message = format!(
                "there are {} NVCFBackends ({names}), so the operator exits at each start. Deleting one can remove every \
                 function: follow docs/runbook.md#two-nvcfbackends",
                backends.len()
            );
            findings.problem(Id::TwoBackends, message, "kubectl get nvcfbackends -A");
        }
        Ok(_) => {}
        Err(cause) => findings.warning(
            Id::TwoBackends,
            format!("cannot read the NVCFBackends: {cause}"),
        ),
    }

    let namespace = side
        .backends
        .iter()
        .flatten()
        .next()
        .map_or("", |(namespace, _)| namespace);
    match &side.operator_runs {
        Some(Ok(false)) => findings.warning(
            Id::Operator,
            format!("the operator is not running, so no setting or certificate of the agent's changes; see kubectl -n {namespace} get deployments"),
        ),
        Some(Err(cause)) => findings.warning(Id::Operator, format!("cannot read the operator's Deployment: {cause}")),
        Some(Ok(true)) | None => {}
    }
}

fn judge_server(pod: &OwnPod, side: &OperatorSide, findings: &mut Findings) -> Option<Maker> {
    let (name, image) = (&pod.name, &pod.server.as_ref()?.image);
    let maker = side.maker.as_ref()?;
    match maker {
        Ok(Maker::Nvidia) => findings.ok(
            Id::Serving,
            format!("NVIDIA's server is serving in the agent's pod ({image})"),
        ),
        Ok(Maker::Ours) => findings.ok(
            Id::Serving,
            format!("the image is swapped: nvca-webhook is serving in the agent's pod ({image})"),
        ),
        // The API server has just listed that pod, so the silence is the pod's.
        Err(Unread::NoAnswer(_)) => findings.warning(
            Id::Serving,
            format!(
                "the server in the agent's pod {name} does not answer: it is frozen, or cut off"
            ),
        ),
        Err(cause) => findings.warning(
            Id::Serving,
            format!("cannot tell whose server is in the agent's pod {name}: {cause}"),
        ),
    }
    maker.clone().ok()
}

/// For an installation that gives no answer.
pub fn command_for_silence(snapshot: &Snapshot) -> String {
    let namespace = &snapshot.installation.namespace;
    let mut pods = snapshot.pods.iter().flatten();
    if let Some(pod) = pods.clone().find(|pod| snapshot.is_on_dead_node(pod)) {
        return format!(
            "kubectl -n {namespace} delete pod {} --force  # only if its node is really off",
            pod.name
        );
    }
    match (&snapshot.side, pods.next()) {
        (
            Side::Operator(OperatorSide {
                maker: Some(Err(Unread::NoAnswer(_))),
                ..
            }),
            Some(pod),
        ) => format!("kubectl -n {namespace} delete pod {}", pod.name),
        _ => see_pods(snapshot.installation),
    }
}
