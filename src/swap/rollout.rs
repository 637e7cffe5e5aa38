//! How far the agent's Deployment has come: one look at it, and what that means.
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;

use super::field::Goal;
use crate::installation::{AGENT_PODS, OwnPod, ServerPod};
use crate::k8s::Cluster;
use crate::policy::AGENT;

pub struct Rollout {
    /// Of the container `webhook`, in the Deployment.
    pub image: String,
    /// Its controller has seen its latest change.
    is_observed: bool,
    pods: Vec<OwnPod>,
    /// An agent runs on in a pod that is being deleted.
    has_leaving_agent: bool,
}

pub enum Progress<'a> {
    /// One pod is left, which is ready and has the image.
    Done(&'a ServerPod),
    /// With what is still to come.
    UnderWay(String),
    /// The new pod will not start, with why.
    Stuck(String),
}

impl Rollout {
    pub async fn read(cluster: &Cluster, namespace: &str) -> anyhow::Result<Self> {
        let (deployments, pods) = (
            cluster.within::<Deployment>(namespace),
            cluster.within::<Pod>(namespace),
        );
        let agents = ListParams::default().labels(AGENT_PODS);
        let (deployment, pods) = tokio::try_join!(deployments.get(AGENT), pods.list(&agents))?;

        let containers = deployment
            .spec
            .iter()
            .flat_map(|spec| &spec.template.spec)
            .flat_map(|spec| &spec.containers);
        let mut images = containers
            .filter(|container| container.name == "webhook")
            .filter_map(|container| container.image.clone());
        let (leaving, staying): (Vec<_>, Vec<_>) = pods
            .iter()
            .partition(|pod| pod.metadata.deletion_timestamp.is_some());
        // A pod that was evicted stays listed, and does nothing.
        let is_alive = |pod: &&Pod| {
            pod.status
                .as_ref()
                .and_then(|status| status.phase.as_deref())
                != Some("Failed")
        };
        Ok(Self {
            image: images.next().unwrap_or_default(),
            is_observed: deployment
                .status
                .as_ref()
                .and_then(|status| status.observed_generation)
                >= deployment.metadata.generation,
            pods: staying
                .into_iter()
                .filter(is_alive)
                .map(OwnPod::of)
                .collect(),
            has_leaving_agent: leaving
                .into_iter()
                .any(|pod| OwnPod::of(pod).agent_since.is_some()),
        })
    }

    pub fn has_ready_agent(&self) -> bool {
        self.pods.iter().any(|pod| pod.is_ready)
    }

    pub fn is_at_rest(&self) -> bool {
        self.is_observed && self.pods.len() <= 1 && !self.has_leaving_agent
    }

    pub fn towards(&self, goal: &Goal) -> Progress<'_> {
        if !goal.is_met_by(&self.image) {
            return Progress::UnderWay(
                "the operator has not changed the agent's Deployment".into(),
            );
        }
        let has_image = |pod: &&OwnPod| {
            pod.server
                .as_ref()
                .is_some_and(|server| *server.image == *self.image)
        };
        let mut new = self.pods.iter().filter(has_image);

        // A pod without a node may get one when the old pod has gone.
        let stuck = new.clone().find_map(|pod| {
            Some((
                &pod.name,
                pod.obstacle
                    .as_ref()
                    .filter(|obstacle| obstacle.container.is_some())?,
            ))
        });
        if let Some((name, obstacle)) = stuck {
            return Progress::Stuck(format!("the pod {name} does not start: {}", obstacle.words));
        }
        match new
            .find(|pod| pod.is_ready)
            .and_then(|pod| pod.server.as_ref())
        {
            Some(server) if self.is_at_rest() => Progress::Done(server),
            Some(_) => Progress::UnderWay("another pod of the agent's is still there".into()),
            None => Progress::UnderWay("the agent's new pod is not ready".into()),
        }
    }
}
