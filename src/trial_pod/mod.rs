//! A pod in which an image is tried beside the agent's, for `swap` and `compare --image`.
//!
//! The invariant: the Service never calls it, and none stays behind. It is deleted when it is dropped, it has a
//! deadline of its own in case the command is killed, and the next command removes what that leaves.
mod spec;

use std::time::{Duration, Instant};

use anyhow::Context;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, LogParams, PostParams};
use serde_json::json;

pub use self::spec::Purpose;
use crate::comparison::Response;
use crate::installation::{Maker, OwnPod, ServerPod};
use crate::interrupt::{self, Deferral};
use crate::k8s::{Cluster, Live, describe};
use crate::policy::AGENT;
use crate::simulate::CONTROLLER;
use crate::simulate::api_server::review;
use crate::text::{clip, without_credentials};

const LABEL: &str = "nvca-webhook.io/trial";
/// To find a node, and to pull the image.
const TIME_TO_START: Duration = Duration::from_secs(300);
const TIME_TO_ANSWER: Duration = Duration::from_secs(60);
/// For one call of a server.
const PATIENCE: Duration = Duration::from_secs(5);
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// The image is at fault, and not the command or the cluster.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(pub String);

pub struct TrialPod<'a> {
    live: &'a Live,
    namespace: &'a str,
    name: String,
    _deferral: Deferral,
}

impl<'a> TrialPod<'a> {
    /// `namespace` is the agent's.
    pub fn create(
        live: &'a Live,
        namespace: &'a str,
        image: &str,
        purpose: Purpose,
    ) -> anyhow::Result<Self> {
        let agents = live.read(async |cluster| agents_spec(cluster, namespace).await)?;
        let pod = spec::pod(agents, image, purpose)
            .context("the agent's pod has no container named webhook")?;

        let deferral = interrupt::defer();
        let created = live.read(async |cluster| {
            Ok(cluster
                .within::<Pod>(namespace)
                .create(&PostParams::default(), &pod)
                .await?)
        });
        let name = created.context("cannot create the trial pod")?.name_any();
        Ok(Self {
            live,
            namespace,
            name,
            _deferral: deferral,
        })
    }

    /// What its container has printed, once that has ended.
    pub fn output(&self) -> anyhow::Result<String> {
        let mut running_since = None;
        self.wait(TIME_TO_START, |pod| {
            if pod.runs_server()
                && running_since.get_or_insert_with(Instant::now).elapsed() > TIME_TO_ANSWER / 4
            {
                return Ok(Some(()));
            }
            Ok(pod.exit.as_ref().map(drop))
        })?;
        self.log()
    }

    /// Its server, once that answers a review.
    pub fn server(&self) -> anyhow::Result<(ServerPod, Option<Maker>)> {
        let mut running_since = None;
        self.wait(TIME_TO_START + TIME_TO_ANSWER, |pod| {
            if let Some(exit) = &pod.exit {
                return Err(Unfit(format!(
                    "its server ended with {exit}: {}",
                    self.last_line()
                ))
                .into());
            }
            let Some(server) = pod.server.as_ref().filter(|server| server.is_running) else {
                return Ok(None);
            };
            match self.live.run(greet(&self.live.cluster, server)) {
                Ok(maker) => Ok(Some((server.clone(), maker))),
                Err(error)
                    if running_since.get_or_insert_with(Instant::now).elapsed()
                        > TIME_TO_ANSWER =>
                {
                    Err(Unfit(format!("its server gives no answer: {}", describe(&error))).into())
                }
                Err(_) => Ok(None),
            }
        })
    }

    fn wait<T>(
        &self,
        limit: Duration,
        mut look: impl FnMut(&OwnPod) -> anyhow::Result<Option<T>>,
    ) -> anyhow::Result<T> {
        let began = Instant::now();
        loop {
            interrupt::check()?;
            let pod = self.live.read(async |cluster| {
                Ok(cluster
                    .within::<Pod>(self.namespace)
                    .get(&self.name)
                    .await?)
            });
            let pod = OwnPod::of(&pod.context("cannot read the trial pod")?);

            // A pod without a node may get one yet.
            if let Some(obstacle) = pod
                .obstacle
                .as_ref()
                .filter(|obstacle| obstacle.container.is_some())
            {
                return Err(Unfit(format!("it does not start: {}", obstacle.words)).into());
            }
            if let Some(found) = look(&pod)? {
                return Ok(found);
            }
            let why = pod
                .obstacle
                .map_or(String::new(), |obstacle| format!(": {}", obstacle.words));
            anyhow::ensure!(
                began.elapsed() < limit,
                "the trial pod did not start in {} s{why}",
                limit.as_secs()
            );
            self.live.pause(BETWEEN_LOOKS);
        }
    }

    fn log(&self) -> anyhow::Result<String> {
        let params = LogParams {
            tail_lines: Some(20),
            limit_bytes: Some(16 << 10),
            ..LogParams::default()
        };
        let log = self.live.read(async |cluster| {
            Ok(cluster
                .within::<Pod>(self.namespace)
                .logs(&self.name, &params)
                .await?)
        });
        log.context("cannot read the trial pod's log")
    }

    fn last_line(&self) -> String {
        let log = self.log().unwrap_or_default();
        clip(
            &without_credentials(log.lines().last().unwrap_or("it printed nothing")),
            400,
        )
    }
}

impl Drop for TrialPod<'_> {
    fn drop(&mut self) {
        // If this fails, its deadline and the next command still end it.
        _ = self
            .live
            .read(async |cluster| delete(cluster, self.namespace, &self.name).await);
    }
}

/// Removes the trial pods of commands that were killed. Returns their names.
pub async fn remove_leftovers(cluster: &Cluster, namespace: &str) -> anyhow::Result<Vec<String>> {
    let listed = cluster
        .within::<Pod>(namespace)
        .list_metadata(&ListParams::default().labels(LABEL))
        .await?;
    let names = Vec::from_iter(listed.iter().map(ResourceExt::name_any));
    for name in &names {
        delete(cluster, namespace, name).await?;
    }
    Ok(names)
}

/// Has a server answer one review. Returns whose it is, if its metrics say.
pub async fn greet(cluster: &Cluster, server: &ServerPod) -> anyhow::Result<Option<Maker>> {
    let cluster = &cluster.with_retries(0).with_deadline(PATIENCE);
    let containers = json!([{"name": "trial", "image": "never-pulled"}]);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": {"containers": containers}});

    // Every version of NVIDIA's server has this route.
    let answer = server
        .call(
            cluster,
            "/nvca-mutating-webhook",
            Some(&review("default", CONTROLLER, &pod)),
        )
        .await?;
    Response::read(answer.as_bytes()).context("its answer is no AdmissionReview")?;
    Ok(server.maker(cluster).await.ok())
}

async fn agents_spec(cluster: &Cluster, namespace: &str) -> anyhow::Result<PodSpec> {
    let deployment = cluster
        .within::<Deployment>(namespace)
        .get(AGENT)
        .await
        .context("cannot read the agent's Deployment")?;
    deployment
        .spec
        .and_then(|spec| spec.template.spec)
        .context("the agent's Deployment has no template")
}

/// It holds nothing, so there is nothing to wait for.
async fn delete(cluster: &Cluster, namespace: &str, name: &str) -> anyhow::Result<()> {
    match cluster
        .within::<Pod>(namespace)
        .delete(name, &DeleteParams::default().grace_period(0))
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => Ok(other.map(drop)?),
    }
}
