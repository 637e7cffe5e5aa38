//! The server to compare with. The one in the agent's pod is small and live, so it gets one call at a time, at a set rate.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};

use crate::comparison::{Limits, Response};
use crate::installation::{AGENT_PODS, Installation, Maker, ServerPod, settings_changed_at};
use crate::k8s::{Live, readable};
use crate::policy::Route;

/// After so many calls in a row without an answer, it is left alone.
const MAX_FAILURES: usize = 5;

pub struct Server<'a> {
    pub pod: ServerPod,
    /// Unless its metrics do not say.
    pub maker: Option<Maker>,
    /// It runs in a pod of its own.
    pub is_trial: bool,
    live: &'a Live,
    pause: Duration,
    last_call: Option<Instant>,
    failures_in_a_row: usize,
    /// Of the latest call that failed.
    failure: Option<String>,
}

impl<'a> Server<'a> {
    /// It must run with the installation's settings, or its answers would say nothing of ours.
    pub fn find(live: &'a Live, installation: &Installation, rate: u32) -> anyhow::Result<Self> {
        let namespace = &installation.namespace;
        let (pods, changed_at) = live.read(async |cluster| {
            let pods = ServerPod::list(cluster, namespace, AGENT_PODS)
                .await
                .context("cannot list the agent's pods")?;
            Ok((pods, settings_changed_at(cluster, namespace).await?))
        })?;
        let pod = pods.into_iter().find(|pod| pod.is_running);
        let pod = pod.with_context(|| {
            format!("no server runs in an agent's pod in {namespace}; see nvca-webhook status")
        })?;
        let launch = installation
            .launch
            .as_ref()
            .map_err(|cause| anyhow!("{cause}"))?;
        ensure!(
            *pod.env == launch.env && pod.started_at >= changed_at,
            "the server in the pod {} started before its settings last changed; try again once the operator has restarted it",
            pod.name
        );
        Self::reach(live, pod, false, rate)
    }

    pub fn in_trial_pod(live: &'a Live, pod: ServerPod, rate: u32) -> anyhow::Result<Self> {
        Self::reach(live, pod, true, rate)
    }

    fn reach(live: &'a Live, pod: ServerPod, is_trial: bool, rate: u32) -> anyhow::Result<Self> {
        let maker = match live.read(async |cluster| pod.maker(cluster).await) {
            Err(error) if error.is::<kube::Error>() => {
                return Err(error.context(format!("cannot call the server in the pod {}, which takes get and create on pods/proxy", pod.name)));
            }
            maker => maker.ok(),
        };
        let pause = Duration::from_secs(1) / rate;
        Ok(Self {
            pod,
            maker,
            is_trial,
            live,
            pause,
            last_call: None,
            failures_in_a_row: 0,
            failure: None,
        })
    }

    /// `None` if the review is too large to compare, or got no answer.
    pub fn ask(&mut self, route: &Route, review: &str) -> Option<Response> {
        if review.len() > Limits::OF_COMMAND.bytes || self.failures_in_a_row == MAX_FAILURES {
            return None;
        }
        if let Some(last) = self.last_call {
            std::thread::sleep(self.pause.saturating_sub(last.elapsed()));
        }
        self.last_call = Some(Instant::now());
        let response = self.live.read(async |cluster| {
            let answer = self.pod.call(cluster, route.path, Some(review)).await?;
            Response::read(answer.as_bytes()).context("its answer is no AdmissionReview")
        });
        match readable(response) {
            Ok(response) => {
                self.failures_in_a_row = 0;
                Some(response)
            }
            Err(cause) => {
                self.failures_in_a_row += 1;
                self.failure = Some(format!("a call of {} failed: {cause}", route.path));
                None
            }
        }
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }
}
