//! Kubernetes Events on the `AdmissionServer`. They are best effort: nothing waits for one.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use tokio::sync::mpsc;
use tracing::debug;

use crate::api::AdmissionServer;
use crate::k8s::{Cluster, FIELD_MANAGER, describe};
use crate::text::clip;

#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    pub fn start(cluster: &Cluster, installation: &str, pod: &str) -> Self {
        let (sender, mut queue) = mpsc::channel::<Event>(32);
        let reporter = Reporter {
            controller: FIELD_MANAGER.into(),
            instance: Some(pod.into()),
        };
        let cluster = cluster.clone();
        let name = installation.to_owned();
        tokio::spawn(async move {
            while let Some(event) = queue.recv().await {
                let publishing = publish(&cluster, &name, &reporter, &event);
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
        self.send(EventType::Normal, reason, note);
    }

    pub fn warning(&self, reason: &str, note: &str) {
        self.send(EventType::Warning, reason, note);
    }

    fn send(&self, type_: EventType, reason: &str, note: &str) {
        _ = self.0.try_send(Event {
            type_,
            action: reason.into(),
            reason: reason.into(),
            note: Some(clip(note, 250)),
            secondary: None,
        });
    }
}

async fn publish(
    cluster: &Cluster,
    installation: &str,
    reporter: &Reporter,
    event: &Event,
) -> kube::Result<()> {
    // `kubectl describe` finds an object's Events by its UID.
    let servers = cluster.own::<AdmissionServer>();
    let stored = servers.get_metadata(installation).await.ok();
    let regarding = ObjectReference {
        namespace: Some(cluster.namespace.clone()),
        uid: stored.and_then(|server| server.metadata.uid),
        ..AdmissionServer::new(installation, Default::default()).object_ref(&())
    };
    // A recorder folds Events with one reason into a series and drops their notes, so none is kept.
    let recorder = Recorder::new(cluster.client.clone(), reporter.clone());
    recorder.publish(event, &regarding).await
}
