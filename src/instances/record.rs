//! Follows the failures of Helm instances, and keeps their causes in a log, since the agent deletes
//! the evidence within a minute.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};
use tracing::warn;

use super::{MiniService, add_events};
use crate::failure::{Instance, State};
use crate::finding::Id;
use crate::k8s::{Cluster, Signal, Watch, readable};
use crate::telemetry::METRICS;

pub const WATCH_NAME: &str = "miniservices";
const MESSAGE: &str = "an instance has failed";
/// One outage can fail every instance at once, and their events do not wait.
const LISTS_AT_ONCE: usize = 8;

/// Calls `report` when an instance begins to fail, and when it has failed. It never returns.
pub async fn follow(cluster: Cluster, mut report: impl FnMut(&Instance)) {
    let signal = Signal::default();
    let mut changes = signal.listen();
    // Of one that is not failing, only the name is kept.
    let cache = Watch::new(WATCH_NAME, cluster.all::<MiniService>())
        .raising(&signal)
        .optional()
        .spawn(|object| {
            Some(Box::new(object.instance())).filter(|one| one.state != State::NotFailing)
        });
    let mut known = BTreeMap::<String, Instance>::new();
    loop {
        let mut news = Vec::new();
        {
            let view = cache.view();
            known.retain(|name, _| view.items.get(name).is_some_and(Option::is_some));
            for (name, instance) in &view.items {
                let Some(instance) = instance else { continue };
                if known.get(name).is_none_or(|old| old.state < instance.state) {
                    news.push((name.clone(), Instance::clone(instance)));
                }
            }
        }
        let explained = news
            .into_iter()
            .map(|(name, instance)| with_events(&cluster, name, instance));
        let mut explained = futures::stream::iter(explained).buffer_unordered(LISTS_AT_ONCE);
        while let Some((name, mut instance)) = explained.next().await {
            instance.add(known.remove(&name).unwrap_or_default().evidence);
            report(&instance);
            known.insert(name, instance);
        }
        changes.wait(Duration::from_secs(60)).await;
    }
}

async fn with_events(
    cluster: &Cluster,
    name: String,
    mut instance: Instance,
) -> (String, Instance) {
    if let Err(cause) = readable(add_events(cluster, &mut instance).await) {
        warn!(
            namespace = instance.namespace,
            cause, "cannot list the events of a failing instance"
        );
    }
    (name, instance)
}

/// Writes the line of an instance that has failed, and counts it.
pub fn log(instance: &Instance) {
    if instance.state != State::Failed {
        return;
    }
    let cause = instance
        .cause()
        .map_or(Id::ByOther, |cause| cause.id)
        .label();
    METRICS
        .instance_failures
        .get_or_create(&[("cause", cause)])
        .inc();
    warn!(cause, record = %json!(instance), "{MESSAGE}");
}

/// The instance in a line that [`log`] wrote, in either format of the log.
pub fn read_log_line(line: &str) -> Option<Instance> {
    if let Ok(fields) = serde_json::from_str::<Value>(line) {
        let record = fields["record"]
            .as_str()
            .filter(|_| fields["message"] == MESSAGE);
        return serde_json::from_str(record?).ok();
    }
    // Any other line can quote a tenant, but not before its own message.
    let (_time, rest) = line.split_once(' ')?;
    let fields = rest
        .trim_start()
        .strip_prefix("WARN ")?
        .strip_prefix(MESSAGE)?;
    serde_json::from_str(fields.split_once(" record=")?.1).ok()
}
