//! The loop that every writer runs in. It looks again on each change, and every second without one.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::describe;
use super::retry::Retry;
use crate::telemetry::METRICS;
use crate::telemetry::logs::Once;

const STEP_DEADLINE: Duration = Duration::from_secs(8);
/// Losing a race is how replicas agree, so a conflict is a failure only if it lasts longer than this.
const LONGEST_RACE: Duration = Duration::from_secs(15);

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

pub fn spawn_reconciler<R: Reconciler>(signal: &Signal, reconciler: R) -> ReconcileHandle {
    let (failure, cause) = watch::channel(None);
    let task = tokio::spawn(reconcile(reconciler, signal.listen(), failure));
    ReconcileHandle {
        cause,
        task: task.abort_handle(),
    }
}

async fn reconcile<R: Reconciler>(
    mut reconciler: R,
    mut changes: Listener,
    failure: watch::Sender<Option<String>>,
) {
    let mut retry = Retry::between(Duration::from_millis(50), Duration::from_secs(1));
    let mut log = Once::default();
    let mut failing_since = None;
    loop {
        let outcome = timeout(STEP_DEADLINE, reconciler.step()).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(anyhow!("the API server did not answer in time")));
        let Err(error) = outcome else {
            failure.send_replace(None);
            log.changed(None);
            retry.reset();
            failing_since = None;
            // Gives the watch a moment to deliver our own write.
            sleep(Duration::from_millis(25)).await;
            changes.wait(Duration::from_secs(1)).await;
            continue;
        };
        let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
        let is_conflict =
            matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409);
        if !is_conflict || failing_for > LONGEST_RACE {
            let cause = describe(&error);
            if let Some(cause) = log.changed(Some(&cause)) {
                warn!(reconciler = R::NAME, cause, "cannot write; will try again");
            }
            let errors = &METRICS.reconcile_errors;
            errors.get_or_create(&[("reconciler", R::NAME)]).inc();
            failure.send_replace(Some(cause));
        }
        sleep(retry.pause_after(error.downcast_ref())).await;
    }
}
