//! Reads a request's body within the limits on its size, its time, and the bytes held over all requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::routes::Refusal;
use crate::admission::MAX_BODY;

/// Bodies above this are rare. They may use only part of the budget, and are decided off the I/O threads.
pub const LARGE: usize = 256 << 10;

pub struct Budget {
    held: AtomicUsize,
    limit: usize,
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
        })
    }

    pub async fn read(
        self: &Arc<Self>,
        mut body: Body,
        longest: Duration,
    ) -> Result<(Vec<u8>, Share), Refusal> {
        let outcome = timeout(longest, self.collect(&mut body))
            .await
            .unwrap_or(Err(Refusal::SlowBody));
        if matches!(outcome, Err(Refusal::TooLarge | Refusal::Buffers)) {
            discard(body).await;
        }
        outcome
    }

    async fn collect(self: &Arc<Self>, body: &mut Body) -> Result<(Vec<u8>, Share), Refusal> {
        let mut share = Share {
            budget: self.clone(),
            size: 0,
        };
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        share.grow_to(announced)?;
        let mut bytes = Vec::with_capacity(announced);
        while let Some(frame) = body.frame().await {
            if let Ok(data) = frame.map_err(|_| Refusal::BrokenBody)?.into_data() {
                let needed = bytes.len() + data.len();
                if needed > share.size {
                    share.grow_to(needed.max((share.size * 2).min(MAX_BODY)))?;
                    bytes.reserve_exact(share.size - bytes.len());
                }
                bytes.extend_from_slice(&data);
            }
        }
        Ok((bytes, share))
    }
}

impl Share {
    fn grow_to(&mut self, size: usize) -> Result<(), Refusal> {
        if size > MAX_BODY {
            return Err(Refusal::TooLarge);
        }
        let limit = if size > LARGE {
            self.budget.limit / 2
        } else {
            self.budget.limit
        };
        let take = |held: usize| Some(held + size - self.size).filter(|held| *held <= limit);
        self.budget
            .held
            .fetch_update(Relaxed, Relaxed, take)
            .map_err(|_| Refusal::Buffers)?;
        self.size = size;
        Ok(())
    }

    /// Keeps the share for as long as a large answer waits for its client.
    pub fn holding(mut self, answer: String) -> bytes::Bytes {
        struct Held(
            String,
            #[expect(dead_code, reason = "kept for its drop")] Share,
        );
        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                self.0.as_bytes()
            }
        }
        if answer.len() <= LARGE {
            return answer.into();
        }
        self.budget.held.fetch_add(answer.len(), Relaxed);
        self.size += answer.len();
        bytes::Bytes::from_owner(Held(answer, self))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.held.fetch_sub(self.size, Relaxed);
    }
}

/// Closing on a client that is still sending resets the connection, and it would never see our answer.
pub async fn discard(mut body: Body) {
    let read_all = async {
        let mut room = 2 * MAX_BODY;
        while let Ok(Some(Ok(frame))) = timeout(Duration::from_secs(1), body.frame()).await {
            let Some(left) = room.checked_sub(frame.data_ref().map_or(0, |data| data.len())) else {
                break;
            };
            room = left;
        }
    };
    _ = timeout(Duration::from_secs(10), read_all).await;
}
