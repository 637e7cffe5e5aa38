//! The servers in pods behind the operator's Service, and how a command reaches them.

use std::sync::Arc;

use hyper::Request;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use serde::Serialize;

use super::OwnPod;
use super::launch::settings_env;
use crate::config::Env;
use crate::k8s::Cluster;
use crate::k8s::pods::is_serving;

/// The operator's Service selects these, which a standby's pods have too.
pub const AGENT_PODS: &str = "app.kubernetes.io/name=nvca,app.kubernetes.io/instance=nvca,\
                              app.kubernetes.io/managed-by=nvca-operator,!nvca-webhook.io/standby";
pub const STANDBY_LABEL: &str = "nvca-webhook.io/standby";
/// The Service's target port.
const PORT_NAME: &str = "webhook-https";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServerPod {
    pub name: String,
    namespace: String,
    pub port: u16,
    pub image: Arc<str>,
    pub env: Arc<Env>,
    /// Of the whole pod.
    pub is_ready: bool,
    pub is_running: bool,
    /// When the server read its settings.
    pub started_at: Option<Timestamp>,
    pub created_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Maker {
    Nvidia,
    Ours,
}

impl ServerPod {
    /// `None` for a pod that the Service sends no webhook call to.
    pub fn of(pod: &Pod) -> Option<Self> {
        let (container, port) = pod.spec.as_ref()?.containers.iter().find_map(with_port)?;
        let mut statuses = pod
            .status
            .iter()
            .flat_map(|status| &status.container_statuses)
            .flatten();
        let status = statuses.find(|status| status.name == container.name);
        let running = status.and_then(|status| status.state.as_ref()?.running.as_ref());
        Some(Self {
            name: pod.name_any(),
            namespace: pod.namespace().unwrap_or_default(),
            port,
            image: container.image.as_deref().unwrap_or_default().into(),
            env: settings_env(container).into(),
            is_ready: is_serving(pod),
            is_running: running.is_some(),
            started_at: running.and_then(|running| Some(running.started_at.as_ref()?.0)),
            created_at: pod.metadata.creation_timestamp.as_ref().map(|time| time.0),
        })
    }

    /// Those that are not being deleted, the one that serves first: a ready one, then the newer.
    pub async fn list(
        cluster: &Cluster,
        namespace: &str,
        selector: &str,
    ) -> kube::Result<Vec<Self>> {
        let pods = OwnPod::list(cluster, namespace, selector).await?;
        Ok(pods.into_iter().filter_map(|pod| pod.server).collect())
    }

    /// Calls the server through the API server's proxy: a POST if there is a body, and else a GET.
    pub async fn call(
        &self,
        cluster: &Cluster,
        path: &str,
        body: Option<&str>,
    ) -> kube::Result<String> {
        let Self {
            namespace,
            name,
            port,
            ..
        } = self;
        let request = Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(format!(
                "/api/v1/namespaces/{namespace}/pods/https:{name}:{port}/proxy{path}"
            ))
            .header("Content-Type", "application/json")
            .body(body.unwrap_or_default().into());
        cluster
            .client
            .request_text(request.map_err(kube::Error::HttpError)?)
            .await
    }

    /// By its metrics, since an image can have any name.
    pub async fn maker(&self, cluster: &Cluster) -> anyhow::Result<Maker> {
        let metrics = self.call(cluster, "/metrics", None).await?;
        let has = |name| metrics.lines().any(|line| line.starts_with(name));
        match (has("nvca_webhook_ready"), has("go_info")) {
            (true, _) => Ok(Maker::Ours),
            (_, true) => Ok(Maker::Nvidia),
            _ => anyhow::bail!("its metrics are neither NVIDIA's nor ours"),
        }
    }
}

fn with_port(container: &Container) -> Option<(&Container, u16)> {
    let mut ports = container.ports.iter().flatten();
    let port = ports.find(|port| port.name.as_deref() == Some(PORT_NAME))?;
    Some((container, port.container_port.try_into().ok()?))
}
