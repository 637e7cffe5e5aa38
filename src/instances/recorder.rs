//! What a standby does with a failure: a line in its log, a count, and an entry in the record.
//!
//! The record is written by a task of its own, so a write that fails touches nothing else.
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tracing::warn;

use crate::failure::record::{KEY, Record};
use crate::failure::{Cause, Instance, State};
use crate::k8s::{Cluster, describe, replace};
use crate::telemetry::METRICS;

/// Between two writes.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Recorder {
    started_at: Timestamp,
    /// What is not written yet. It has a record's own bounds.
    pending: Arc<Mutex<Record>>,
    has_news: Arc<Notify>,
}

impl Recorder {
    /// Without a ConfigMap's name it only logs and counts.
    pub fn start(cluster: &Cluster, config_map: Option<String>) -> Self {
        for cause in Cause::OF_FAILURES {
            // Prometheus sees no increase in a series that begins at one.
            _ = METRICS
                .instance_failures
                .get_or_create(&[("cause", cause.id().name())]);
        }

        let recorder = Self {
            started_at: Timestamp::now(),
            pending: Arc::default(),
            has_news: Arc::default(),
        };
        if let Some(name) = config_map {
            tokio::spawn(recorder.clone().keep_writing(cluster.clone(), name));
        }
        recorder
    }

    pub fn take(&self, instance: &Instance) {
        if instance.state != State::Failed {
            return;
        }
        self.pending.lock().add(instance, Timestamp::now());
        self.has_news.notify_one();

        // A new replica finds the last hour's events, which its predecessor has counted.
        if instance
            .ended_at
            .is_none_or(|time| time.as_second() >= self.started_at.as_second())
        {
            let cause = instance.cause().unwrap_or(Cause::Other).id().name();
            METRICS
                .instance_failures
                .get_or_create(&[("cause", cause)])
                .inc();
            warn!(cause, record = %json!(instance), "an instance has failed");
        }
    }

    async fn keep_writing(self, cluster: Cluster, name: String) {
        loop {
            self.has_news.notified().await;
            let news = std::mem::take(&mut *self.pending.lock());
            let mut pause = PAUSE;

            if let Err(error) = write(&cluster, &name, &news).await {
                // A conflict is the other standby's write, and the next try builds on that.
                if !matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
                {
                    warn!(
                        config_map = name,
                        cause = describe(&error),
                        "cannot write the record of failures; trying again"
                    );
                    pause = PAUSE_AFTER_FAILURE;
                }
                self.pending.lock().merge(&news);
                self.has_news.notify_one();
            }
            tokio::time::sleep(pause).await;
        }
    }
}

/// A compare-and-swap.
async fn write(cluster: &Cluster, name: &str, news: &Record) -> anyhow::Result<()> {
    if news.is_empty() {
        return Ok(());
    }
    let api = cluster.own::<ConfigMap>();
    let mut stored = api.get(name).await?;
    let data = stored.data.get_or_insert_default();
    let before = Record::parse(data.get(KEY).map(String::as_str)).context("cannot add to it")?;

    let mut after = before.clone();
    after.merge(news);
    if after != before {
        data.insert(KEY.into(), after.to_text());
        replace(&api, &stored).await?;
    }
    Ok(())
}
