//! The servers in the agent's pods: where they are, which to call, and which do not answer.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{info, warn};

use super::client::Client;
use crate::installation::{AGENT_PODS, ServerPod};
use crate::k8s::{Cache, Cluster, Signal, Watch};

/// A review that `/validate` allows without looking anything up.
const PROBE: &str = r#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
    "uid": "nvca-standby-probe", "operation": "CREATE", "dryRun": true, "namespace": "default",
    "kind": {"version": "v1", "kind": "Service"}, "userInfo": {"username": "nvca-standby"},
    "object": {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "probe"}}}}"#;

#[derive(Clone, Debug, PartialEq)]
pub struct AgentServer {
    pub address: SocketAddr,
    pub pod: Arc<ServerPod>,
}

pub struct Agent {
    pods: Cache<Option<AgentServer>>,
    /// Those whose last call failed. Only a probe takes one out, so no admission waits to find out.
    down: watch::Sender<BTreeSet<SocketAddr>>,
}

impl Agent {
    pub fn watch(cluster: &Cluster, signal: &Signal) -> Self {
        let pods = Watch::new("agent-pods", cluster.own::<Pod>())
            .labels(AGENT_PODS)
            .raising(signal)
            .polled()
            .spawn(AgentServer::of);
        Self {
            pods,
            down: watch::Sender::default(),
        }
    }

    /// Why it is not known yet which pods there are.
    pub fn unread(&self) -> Option<String> {
        self.pods.view().unread()
    }

    /// The server to call: one that answers, then one in a ready pod, then the newer.
    pub fn best(&self) -> Option<AgentServer> {
        let pods = self.pods.view();
        let servers = pods.items.values().flatten();
        servers
            .max_by_key(|server| {
                (
                    !self.is_down(server),
                    server.pod.is_ready,
                    server.pod.created_at,
                )
            })
            .cloned()
    }

    pub fn has_a_ready_pod(&self) -> bool {
        self.pods
            .view()
            .items
            .values()
            .flatten()
            .any(|server| server.pod.is_ready)
    }

    /// Whether some server runs, and has not failed its last call.
    pub fn answers(&self) -> bool {
        self.best().is_some_and(|server| !self.is_down(&server))
    }

    pub fn is_down(&self, server: &AgentServer) -> bool {
        self.down.borrow().contains(&server.address)
    }

    pub fn mark_down(&self, address: SocketAddr, cause: &str) {
        if self.down.send_if_modified(|down| down.insert(address)) {
            warn!(%address, cause, "the agent's server does not answer");
        }
    }

    /// Asks the servers that are down, or with `all` every one, whether they answer in time.
    pub async fn probe(&self, client: &Client, patience: Duration, all: bool) {
        let addresses: BTreeSet<_> = {
            let pods = self.pods.view();
            pods.items.values().flatten().map(|s| s.address).collect()
        };
        self.down
            .send_modify(|down| down.retain(|address| addresses.contains(address)));
        let asked = if all {
            addresses
        } else {
            self.down.borrow().clone()
        };
        let ask = async |address| {
            let call = client.post(address, "/validate", Bytes::from_static(PROBE.as_bytes()));
            match timeout(patience, call).await {
                Ok(Ok(_)) => {
                    if self.down.send_if_modified(|down| down.remove(&address)) {
                        info!(%address, "the agent's server answers again");
                    }
                }
                Ok(Err(error)) => self.mark_down(address, &format!("{error:#}")),
                Err(_) => self.mark_down(address, "a probe got no answer in time"),
            }
        };
        join_all(asked.into_iter().map(ask)).await;
    }
}

impl AgentServer {
    /// `None` unless the pod's server is running.
    fn of(pod: Pod) -> Option<Self> {
        let server = ServerPod::of(&pod).filter(|server| server.is_running)?;
        let address = SocketAddr::new(pod.status?.pod_ip?.parse().ok()?, server.port);
        Some(Self {
            address,
            pod: server.into(),
        })
    }
}
