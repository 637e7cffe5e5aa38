//! Reads a request's body within the limits on its size and its time, and keeps the bodies and
//! answers of all requests within one budget of memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::routes::Refusal;
use crate::admission::MAX_BODY;
use crate::telemetry::METRICS;

/// Bodies and answers above this are rare. They may use only half of the budget, and are decided
/// off the I/O threads.
pub const LARGE: usize = 256 << 10;
/// Bodies leave this much of the budget, so that one that has been read can be answered.
const ANSWER_RESERVE: usize = 2 << 20;
const USUAL_CONNECTIONS: usize = 256;
const CONNECTION_BUFFERS: usize = 24 << 10;
/// An API server sends a body in milliseconds. One that takes longer than this gives way when the
/// budget runs out.
const STALLED: Duration = Duration::from_secs(1);
/// A small body waits for room this often, and this many times: long enough for others to stall.
const ROOM_POLL: Duration = Duration::from_millis(50);
const ROOM_POLLS: usize = 30;

// A request that waits for room, or whose body is being discarded, keeps its connection's buffers
// full without counting against the budget. So only this many do either at one time.
static WAITING: Semaphore = Semaphore::const_new(128);
static DISCARDING: Semaphore = Semaphore::const_new(128);

static OPEN_CONNECTIONS: AtomicUsize = AtomicUsize::new(0);

/// Counts a connection against every budget, until it is dropped.
pub struct OpenConnection(());

impl OpenConnection {
    pub fn new() -> Self {
        OPEN_CONNECTIONS.fetch_add(1, Relaxed);
        METRICS.connections.inc();
        Self(())
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        OPEN_CONNECTIONS.fetch_sub(1, Relaxed);
        METRICS.connections.dec();
    }
}

pub struct Budget {
    held: AtomicUsize,
    limit: usize,
    /// Notified when a small body finds no room.
    exhausted: Notify,
}

/// A share of the budget, given back when it is dropped.
pub struct Share {
    budget: Arc<Budget>,
    size: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            held: AtomicUsize::new(0),
            limit,
            exhausted: Notify::new(),
        })
    }

    /// Each connection has buffers of its own, so a flood of them leaves less for requests. The
    /// count is of the whole process, on the probe port too.
    fn for_connections(&self) -> usize {
        let open = OPEN_CONNECTIONS.load(Relaxed);
        let buffers = open.saturating_sub(USUAL_CONNECTIONS) * CONNECTION_BUFFERS;
        buffers.min(self.limit / 4 * 3)
    }

    pub async fn read(
        self: &Arc<Self>,
        mut body: Body,
        longest: Duration,
    ) -> Result<(Vec<u8>, Share), Refusal> {
        match self.collect(&mut body, longest).await {
            Err(refusal @ (Refusal::TooLarge | Refusal::Buffers)) => {
                Err(refusal.after_discarding(body).await)
            }
            outcome => outcome.map_err(Refusal::closing),
        }
    }

    /// The share grows with what arrives, to at most twice that: announcing a body reserves nothing.
    async fn collect(
        self: &Arc<Self>,
        body: &mut Body,
        longest: Duration,
    ) -> Result<(Vec<u8>, Share), Refusal> {
        if body.size_hint().lower() > MAX_BODY as u64 {
            return Err(Refusal::TooLarge);
        }
        let whole = body
            .size_hint()
            .exact()
            .map_or(MAX_BODY, |size| size as usize);
        let mut bytes = Vec::new();
        let mut share = Share {
            budget: self.clone(),
            size: 0,
        };
        // The time that we keep a body waiting for room is not its sender's, so it moves this on.
        let mut began = Instant::now();
        loop {
            let must_give_way = async {
                sleep_until(began + STALLED).await;
                self.exhausted.notified().await;
            };
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame,
                () = must_give_way => return Err(Refusal::Stalled),
                () = async { sleep_until(began + longest).await } => return Err(Refusal::SlowBody),
            };
            let Some(frame) = frame else {
                return Ok((bytes, share));
            };
            let frame = frame.map_err(|_| Refusal::BrokenBody)?;
            let data = frame.into_data().unwrap_or_default();
            let arrived = bytes.len() + data.len();
            if arrived > whole {
                return Err(Refusal::TooLarge);
            }
            if arrived > share.size {
                began += share.wait_to_grow((2 * arrived).min(whole)).await?;
                bytes.reserve_exact(share.size - bytes.len());
            }
            bytes.extend_from_slice(&data);
        }
    }
}

impl Share {
    /// Takes `more` bytes from the budget, if it has them.
    pub fn add(&mut self, more: usize) -> Result<(), Refusal> {
        self.add_leaving(0, more)
    }

    fn add_leaving(&mut self, reserve: usize, more: usize) -> Result<(), Refusal> {
        let whole = self.budget.limit;
        let for_connections = self.budget.for_connections();
        let limit = if self.size + more > LARGE {
            (whole / 2).saturating_sub(for_connections)
        } else {
            whole.saturating_sub(for_connections + reserve)
        };
        let take = |held: usize| Some(held + more).filter(|held| *held <= limit);
        self.budget
            .held
            .fetch_update(Relaxed, Relaxed, take)
            .map_err(|_| Refusal::Buffers)?;
        METRICS.buffered_bytes.inc_by(more as i64);
        self.size += more;
        Ok(())
    }

    /// Makes the share at least `size`.
    pub fn grow_to(&mut self, size: usize) -> Result<(), Refusal> {
        match size.saturating_sub(self.size) {
            0 => Ok(()),
            more => self.add(more),
        }
    }

    /// Grows the share for a body. A small one makes stalled bodies give way, and waits for that.
    /// Returns how long it waited.
    async fn wait_to_grow(&mut self, size: usize) -> Result<Duration, Refusal> {
        let more = size - self.size;
        let outcome = self.add_leaving(ANSWER_RESERVE, more);
        if outcome.is_ok() || size > LARGE {
            return outcome.map(|()| Duration::ZERO);
        }
        let began = Instant::now();
        self.budget.exhausted.notify_waiters();
        let _place = WAITING.try_acquire().map_err(|_| Refusal::Buffers)?;
        for _ in 0..ROOM_POLLS {
            sleep(ROOM_POLL).await;
            if self.add_leaving(ANSWER_RESERVE, more).is_ok() {
                return Ok(began.elapsed());
            }
            self.budget.exhausted.notify_waiters();
        }
        Err(Refusal::Buffers)
    }

    fn shrink_to(&mut self, size: usize) {
        let less = self.size.saturating_sub(size);
        self.budget.held.fetch_sub(less, Relaxed);
        METRICS.buffered_bytes.dec_by(less as i64);
        self.size -= less;
    }

    /// Keeps the answer's part of the share for as long as the answer waits for its client.
    pub fn holding(mut self, answer: Vec<u8>) -> bytes::Bytes {
        struct Held(
            Vec<u8>,
            #[expect(dead_code, reason = "kept for its drop")] Share,
        );
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        self.shrink_to(answer.len());
        bytes::Bytes::from_owner(Held(answer, self))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// Closing on a client that is still sending resets the connection, and it would never see our answer.
/// Returns whether the body was read to its end.
pub async fn discard(mut body: Body) -> bool {
    let Ok(_place) = DISCARDING.try_acquire() else {
        return false;
    };
    let read_all = async {
        let mut room = 2 * MAX_BODY;
        loop {
            let Some(frame) = timeout(Duration::from_secs(1), body.frame()).await.ok()? else {
                return Some(());
            };
            room = room.checked_sub(frame.ok()?.data_ref().map_or(0, |data| data.len()))?;
        }
    };
    timeout(Duration::from_secs(10), read_all).await == Ok(Some(()))
}
