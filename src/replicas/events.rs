//! Kubernetes Events on the `AdmissionServer`. They are best effort: nothing waits for one.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Resource;
use kube::api::PostParams;
use tokio::sync::mpsc;
use tracing::debug;

use crate::api::AdmissionServer;
use crate::config::Installation;
use crate::k8s::{Cluster, FIELD_MANAGER, describe};
use crate::text::clip;

#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    pub fn start(cluster: &Cluster, installation: &Installation, pod: &str) -> Self {
        let (sender, mut queue) = mpsc::channel::<Event>(32);
        let cluster = cluster.clone();
        let installation = installation.clone();
        let pod = pod.to_owned();
        tokio::spawn(async move {
            while let Some(mut event) = queue.recv().await {
                event.reporting_instance = Some(clip(&pod, 100));
                let publishing = publish(&cluster, &installation, event);
                let outcome = tokio::time::timeout(Duration::from_secs(5), publishing).await;
                if let Ok(Err(error)) = outcome {
                    debug!(cause = describe(&error.into()), "cannot record an Event");
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        Self(sender)
    }

    pub fn normal(&self, reason: &str, note: &str) {
        self.send("Normal", reason, note);
    }

    pub fn warning(&self, reason: &str, note: &str) {
        self.send("Warning", reason, note);
    }

    fn send(&self, kind: &str, reason: &str, note: &str) {
        _ = self.0.try_send(Event {
            type_: Some(kind.into()),
            action: Some(reason.into()),
            reason: Some(reason.into()),
            note: Some(clip(note, 250)),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(FIELD_MANAGER.into()),
            ..Event::default()
        });
    }
}

/// kube's recorder could give an Event no labels.
async fn publish(
    cluster: &Cluster,
    installation: &Installation,
    mut event: Event,
) -> kube::Result<()> {
    // `kubectl describe` finds an object's Events by its UID.
    let name = &installation.name;
    let stored = cluster
        .own::<AdmissionServer>()
        .get_metadata(name)
        .await
        .ok();
    event.regarding = Some(ObjectReference {
        namespace: Some(cluster.namespace.clone()),
        uid: stored.and_then(|server| server.metadata.uid),
        ..AdmissionServer::new(name, Default::default()).object_ref(&())
    });

    event.metadata.generate_name = Some(format!("{name}-"));
    installation.common.put_on(&mut event.metadata);
    cluster
        .own()
        .create(&PostParams::default(), &event)
        .await
        .map(drop)
}
