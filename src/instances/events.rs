//! What Kubernetes' events and pods say of an instance.

use std::borrow::Cow;

use jiff::Timestamp;
use kube::api::{ListParams, ObjectMeta};
use kube::core::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use serde::Deserialize;

use super::objects::{Condition, ids, resource};
use crate::failure::{Evidence, Instance, State, is_fatal_event};
use crate::k8s::{Cluster, for_each, lean};
use crate::text::is_dns_label;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    #[serde(deserialize_with = "lean::metadata")]
    metadata: ObjectMeta,
    involved_object: Involved,
    reason: String,
    message: String,
    last_timestamp: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Involved {
    kind: String,
    name: String,
}

/// A pod, without its spec.
#[derive(Clone, Debug, Deserialize)]
pub struct Pod {
    #[serde(deserialize_with = "lean::metadata")]
    metadata: ObjectMeta,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    /// It has a reason and a message, as a condition does.
    waiting: Option<Condition>,
}

resource!(Event, NamespaceResourceScope, "", "v1", "Event", "events");
resource!(Pod, NamespaceResourceScope, "", "v1", "Pod", "pods");

impl Pod {
    /// What keeps it from running, if that will not pass by itself.
    pub fn obstacle(&self) -> Option<Evidence> {
        let status = &self.status;
        let containers = status
            .init_container_statuses
            .iter()
            .chain(&status.container_statuses);
        let waiting = containers.filter_map(|container| container.state.waiting.as_ref());
        let mut obstacles = waiting.chain(
            status
                .conditions
                .iter()
                .filter(|one| one.reason == "Unschedulable"),
        );
        let found = obstacles
            .find(|one| !matches!(&*one.reason, "" | "ContainerCreating" | "PodInitializing"))?;
        let message = format!("{}: {}", found.reason, found.message);
        Some(Evidence::new(
            format!("Pod/{}", self.name_any()),
            &message,
            found.time(),
            false,
        ))
    }

    pub fn created_at(&self) -> Option<Timestamp> {
        self.metadata.creation_timestamp.as_ref().map(|time| time.0)
    }
}

impl Event {
    fn evidence(&self, message: &str, is_fatal: bool) -> Evidence {
        let Involved { kind, name } = &self.involved_object;
        let time = self
            .last_timestamp
            .as_ref()
            .and_then(|text| text.parse().ok());
        let time = time.or(self.metadata.creation_timestamp.as_ref().map(|time| time.0));
        Evidence::new(format!("{kind}/{name}"), message, time, is_fatal)
    }
}

/// Adds the warnings in a Helm instance's own namespace.
pub async fn add_events(cluster: &Cluster, instance: &mut Instance) -> kube::Result<()> {
    each_event(
        cluster,
        &instance.namespace.clone(),
        "type=Warning",
        |event| {
            let is_fatal = is_fatal_event(&event.reason, &event.message);
            instance
                .add([event.evidence(&format!("{}: {}", event.reason, event.message), is_fatal)]);
        },
    )
    .await
}

/// Visits the little that requests' events say of instances that have failed.
pub async fn ended_requests(
    cluster: &Cluster,
    namespace: &str,
    mut visit: impl FnMut(Instance),
) -> kube::Result<()> {
    each_event(
        cluster,
        namespace,
        "involvedObject.kind=ICMSRequest",
        |event| {
            if let Some(category) = event.annotations().get("nvcf.nvidia.io/failure-category") {
                visit(Instance {
                    name: event.involved_object.name.clone(),
                    namespace: namespace.into(),
                    ids: ids(event.annotations()),
                    state: State::Failed,
                    evidence: vec![event.evidence(
                        &format!("{} (failure-category {category})", event.message),
                        false,
                    )],
                    ..Instance::default()
                });
            }
        },
    )
    .await
}

async fn each_event(
    cluster: &Cluster,
    namespace: &str,
    selector: &str,
    visit: impl FnMut(Event),
) -> kube::Result<()> {
    // The name goes into a URL.
    if !is_dns_label(namespace) {
        return Ok(());
    }
    for_each(
        cluster.within::<Event>(namespace),
        ListParams::default().fields(selector),
        visit,
    )
    .await
}
