//! Keeps costly TLS handshakes from starving the admissions on open connections.
//!
//! After a quiet time the API server dials once for every call that finds no idle connection, and
//! the operator's RSA-4096 key makes each handshake cost as much as twenty admissions. But a call
//! that waits for its dial takes any other connection of its webhook that comes free. So most dials
//! are not needed, and handshakes take turns:
//!
//! - **Newest first.** The call behind an old dial has most likely left on another connection. A
//!   webhook that has no connection holds up the pods that need it, so its dials are the newest.
//! - **With a rest between turns**, while clients are reusing connections and CPU is short. A CPU
//!   limit stops the whole process once it is used up, so another thread alone would not help.
//!
//! No dial is refused, because the API server does not retry one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep};

/// The kernel's period for CPU limits. One handshake in each is a third of the operator's 200m.
const REST: Duration = Duration::from_millis(100);
/// A rest ends early when no connection has been reused for this long.
const QUIET: Duration = Duration::from_millis(25);
/// With fewer admissions than this in half a rest, the operator's limit has room for the next turn.
const FEW: usize = 6;

/// The right to sign, until it is dropped.
pub type Turn = OwnedSemaphorePermit;

pub struct Turns {
    /// As long as the listener's limit on connections allows.
    queue: mpsc::UnboundedSender<oneshot::Sender<Turn>>,
    /// Requests on reused connections since the last look.
    reuses: Arc<AtomicUsize>,
}

impl Turns {
    /// With `cores` to spare, handshakes do not rest, and may use all but one.
    pub fn start(cores: usize) -> Self {
        let (queue, arrivals) = mpsc::unbounded_channel();
        let reuses = Arc::new(AtomicUsize::new(0));
        tokio::spawn(hand_out(arrivals, reuses.clone(), cores));
        Self { queue, reuses }
    }

    /// `None` only when the runtime is shutting down.
    pub async fn wait(&self) -> Option<Turn> {
        let (sender, turn) = oneshot::channel();
        self.queue.send(sender).ok()?;
        turn.await.ok()
    }

    /// A request has come on a connection that had one before.
    pub fn note_reuse(&self) {
        self.reuses.fetch_add(1, Relaxed);
    }
}

async fn hand_out(
    mut arrivals: mpsc::UnboundedReceiver<oneshot::Sender<Turn>>,
    reuses: Arc<AtomicUsize>,
    cores: usize,
) {
    let turns = Arc::new(Semaphore::new(cores.saturating_sub(1).clamp(1, 3)));
    let mut waiting = Vec::new();
    let mut last_turn = None;
    while let Ok(turn) = turns.clone().acquire_owned().await {
        if waiting.is_empty() {
            let Some(first) = arrivals.recv().await else {
                return;
            };
            waiting.push(first);
        }
        if let Some(last_turn) = last_turn.filter(|_| cores == 1) {
            rest(last_turn, &reuses).await;
        }
        waiting.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
        waiting.retain(|waiter| !waiter.is_closed());
        if let Some(newest) = waiting.pop() {
            _ = newest.send(turn);
            last_turn = Some(Instant::now());
        }
    }
}

async fn rest(last_turn: Instant, reuses: &AtomicUsize) {
    let mut total = 0;
    loop {
        let recent = reuses.swap(0, Relaxed);
        total += recent;
        if recent == 0 || last_turn.elapsed() >= rest_length(total) {
            return;
        }
        sleep(QUIET).await;
    }
}

fn rest_length(admissions: usize) -> Duration {
    if admissions < FEW { REST / 2 } else { REST }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    /// Dials that come at once, each with the time of its turn.
    async fn dial(turns: &Turns, count: usize) -> Vec<Instant> {
        join_all((0..count).map(|_| turns.wait().map(|_| Instant::now()))).await
    }

    /// Whether `work` ends on the tasks' own steps, with no timer to wait for.
    async fn needs_no_rest(work: impl Future) -> bool {
        let mut work = Box::pin(work);
        for _ in 0..20 {
            if (&mut work).now_or_never().is_some() {
                return true;
            }
            tokio::task::yield_now().await;
        }
        false
    }

    fn busy(cores: usize) -> Arc<Turns> {
        let turns = Arc::new(Turns::start(cores));
        let noted = turns.clone();
        tokio::spawn(async move {
            loop {
                (0..FEW).for_each(|_| noted.note_reuse());
                tokio::task::yield_now().await;
            }
        });
        turns
    }

    #[tokio::test]
    async fn on_one_busy_core_the_newest_dial_goes_first_and_the_others_after_rests() {
        let turns = busy(1);
        let began = Instant::now();
        let times = dial(&turns, 3).await;
        assert!(times[2] < times[1] && times[1] < times[0]);
        assert!(times[1] >= began + REST && times[0] >= began + 2 * REST);
        sleep(REST).await;
        assert!(needs_no_rest(dial(&turns, 1)).await, "a lone dial");
    }

    #[tokio::test]
    async fn nothing_rests_when_no_connection_is_reused_or_there_is_another_core() {
        assert!(needs_no_rest(dial(&Turns::start(1), 3)).await);
        assert!(needs_no_rest(dial(&busy(2), 3)).await);
    }
}
