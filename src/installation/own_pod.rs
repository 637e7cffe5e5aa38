//! A pod of the agent's, of a standby's or of our chart's, as far as it tells how they fare.
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use kube::api::ListParams;

use super::ServerPod;
use crate::k8s::Cluster;
use crate::k8s::pods::is_serving;
use crate::text::{clip, without_credentials};

#[derive(Clone, Debug, Default)]
pub struct OwnPod {
    pub name: String,
    pub node: Option<String>,
    pub is_ready: bool,
    pub created_at: Option<Timestamp>,
    /// Since when its container `agent` runs.
    pub agent_since: Option<Timestamp>,
    pub obstacle: Option<Obstacle>,
    /// How a container that is not running ended.
    pub exit: Option<String>,
    pub server: Option<ServerPod>,
}

/// What keeps a pod from running, and will not pass by itself.
#[derive(Clone, Debug)]
pub struct Obstacle {
    /// Unless the pod has no node.
    pub container: Option<String>,
    /// The kubelet's or the scheduler's.
    pub words: String,
}

impl OwnPod {
    pub fn of(pod: &Pod) -> Self {
        let statuses = pod.status.iter().flat_map(|status| {
            status
                .init_container_statuses
                .iter()
                .chain(&status.container_statuses)
        });
        let statuses = Vec::from_iter(statuses.flatten());
        let agent = statuses.iter().find(|status| status.name == "agent");
        let running = agent.and_then(|agent| agent.state.as_ref()?.running.as_ref());
        Self {
            name: pod.name_any(),
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
            is_ready: is_serving(pod),
            created_at: pod.metadata.creation_timestamp.as_ref().map(|time| time.0),
            agent_since: running.and_then(|running| Some(running.started_at.as_ref()?.0)),
            exit: statuses.iter().find_map(|status| {
                let exit = status.state.as_ref()?.terminated.as_ref()?;
                Some(format!(
                    "{} and exit code {}",
                    exit.reason.as_deref().unwrap_or("no reason"),
                    exit.exit_code
                ))
            }),
            obstacle: statuses
                .into_iter()
                .find_map(Obstacle::of_container)
                .or_else(|| Obstacle::of_scheduler(pod)),
            server: ServerPod::of(pod),
        }
    }

    /// Those that are not being deleted, the one that serves first.
    pub async fn list(
        cluster: &Cluster,
        namespace: &str,
        selector: &str,
    ) -> kube::Result<Vec<Self>> {
        let pods = cluster
            .within::<Pod>(namespace)
            .list(&ListParams::default().labels(selector))
            .await?;
        let staying = pods
            .iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none());

        let mut own = Vec::from_iter(staying.map(Self::of));
        own.sort_by_key(|pod| std::cmp::Reverse((pod.runs_server(), pod.is_ready, pod.created_at)));
        Ok(own)
    }

    pub fn runs_server(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.is_running)
    }
}

impl Obstacle {
    fn of_container(status: &ContainerStatus) -> Option<Self> {
        let waiting = status.state.as_ref()?.waiting.as_ref()?;
        let reason = waiting
            .reason
            .as_deref()
            .filter(|reason| !matches!(*reason, "ContainerCreating" | "PodInitializing"))?;
        Some(Self::new(
            Some(status.name.clone()),
            reason,
            waiting.message.as_deref(),
        ))
    }

    fn of_scheduler(pod: &Pod) -> Option<Self> {
        let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
        let unscheduled = conditions.find(|one| one.reason.as_deref() == Some("Unschedulable"))?;
        Some(Self::new(
            None,
            "Unschedulable",
            unscheduled.message.as_deref(),
        ))
    }

    fn new(container: Option<String>, reason: &str, message: Option<&str>) -> Self {
        let message = clip(&without_credentials(message.unwrap_or_default()), 600);
        Self {
            container,
            words: format!("{reason}: {message}"),
        }
    }
}
