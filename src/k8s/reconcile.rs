//! The loop that every writer runs in. It looks again on each change, and every second without one.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::telemetry::METRICS;
use crate::telemetry::logs::Once;

/// "Something changed." Whoever waits on it compares again; it does not matter what it was.
#[derive(Clone, Default)]
pub struct Signal(watch::Sender<()>);

pub struct Listener(watch::Receiver<()>);

impl Signal {
    pub fn raise(&self) {
        self.0.send_replace(());
    }

    pub fn listen(&self) -> Listener {
        Listener(self.0.subscribe())
    }
}

impl Listener {
    /// Returns on the first change since the last call, or after `longest`.
    pub async fn wait(&mut self, longest: Duration) {
        if let Ok(Err(_closed)) = timeout(longest, self.0.changed()).await {
            sleep(longest).await;
        }
    }
}

pub trait Reconciler: Send + 'static {
    const NAME: &'static str;

    /// Compares what is with what should be, and writes only if they differ.
    fn step(&mut self) -> impl Future<Output = anyhow::Result<()>> + Send;
}

/// Why a reconciler's last step failed.
#[derive(Clone)]
pub struct ReconcileHandle {
    cause: watch::Receiver<Option<String>>,
    task: AbortHandle,
}

impl ReconcileHandle {
    pub fn get(&self) -> Option<String> {
        self.cause.borrow().clone()
    }

    pub fn stop(&self) {
        self.task.abort();
    }
}

pub fn spawn_reconciler<R: Reconciler>(signal: &Signal, mut reconciler: R) -> ReconcileHandle {
    let (failure, cause) = watch::channel(None);
    let mut changes = signal.listen();
    let task = tokio::spawn(async move {
        let (mut pause, mut log) = (Duration::ZERO, Once::default());
        loop {
            let result = timeout(Duration::from_secs(8), reconciler.step()).await;
            let Err(error) = result
                .unwrap_or_else(|_| Err(anyhow::anyhow!("the API server did not answer in time")))
            else {
                failure.send_replace(None);
                log.changed(None);
                pause = Duration::ZERO;
                // Gives the watch a moment to deliver our own write.
                sleep(Duration::from_millis(25)).await;
                changes.wait(Duration::from_secs(1)).await;
                continue;
            };
            // Losing a race is how replicas agree; it is no failure.
            if !matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
            {
                let cause = describe(&error);
                if let Some(cause) = log.changed(Some(&cause)) {
                    warn!(reconciler = R::NAME, cause, "cannot write; will try again");
                }
                METRICS
                    .reconcile_errors
                    .get_or_create(&[("reconciler", R::NAME)])
                    .inc();
                failure.send_replace(Some(cause));
            }
            pause = (pause * 2).clamp(Duration::from_millis(50), Duration::from_secs(2));
            sleep(pause).await;
        }
    });
    ReconcileHandle {
        cause,
        task: task.abort_handle(),
    }
}

/// An error and its causes on one line, with the API server's own words.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        let last = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => status.message.clone(),
            // Its message may quote the answer, which may be a Secret.
            Some(kube::Error::SerdeError(_)) => "the API server's answer cannot be read".into(),
            Some(_) => format!("cannot reach the API server: {}", error.root_cause()),
            None => {
                parts.push(cause.to_string());
                continue;
            }
        };
        parts.push(last);
        break;
    }
    parts.join(": ")
}
