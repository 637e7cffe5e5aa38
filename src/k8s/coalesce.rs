//! Calls to the API server that admissions wait for: shared among those who ask together, and bounded.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::too_slow;
use crate::admission::Trouble;
use crate::telemetry::METRICS;

const AT_ONCE: usize = 16;
/// Well inside the API server's usual ten seconds for a webhook.
const DEADLINE: Duration = Duration::from_secs(5);

type Latest<T> = tokio::sync::Mutex<Option<(Instant, Result<T, Trouble>)>>;

pub struct Coalescer<T> {
    keys: Mutex<HashMap<String, Weak<Latest<T>>>>,
    slots: Semaphore,
}

impl<T: Clone> Coalescer<T> {
    pub fn new() -> Self {
        Self {
            keys: Mutex::default(),
            slots: Semaphore::new(AT_ONCE),
        }
    }

    /// The result of a call for `key` that began after this one was asked for; an earlier one might miss what the
    /// caller has just created.
    pub async fn run(
        &self,
        key: &str,
        call: impl Future<Output = Result<T, Trouble>>,
    ) -> Result<T, Trouble> {
        let asked = Instant::now();
        let latest = self.entry(key);
        let shared = async {
            let mut latest = latest.lock().await;
            if let Some((_, result)) = latest.as_ref().filter(|(began, _)| *began > asked) {
                return result.clone();
            }
            let _slot = self.slots.acquire().await;
            METRICS.live_reads.inc();
            latest.insert((Instant::now(), call.await)).1.clone()
        };
        let outcome = tokio::time::timeout(DEADLINE, shared).await;
        outcome.unwrap_or_else(|_| Err(too_slow()))
    }

    fn entry(&self, key: &str) -> Arc<Latest<T>> {
        let mut keys = self.keys.lock();
        keys.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if keys.len() == keys.capacity() {
                keys.retain(|_, latest| latest.strong_count() > 0);
            }
            let latest = Arc::default();
            keys.insert(key.to_owned(), Arc::downgrade(&latest));
            latest
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn a_burst_shares_one_call_that_began_after_it() {
        let coalescer = Coalescer::new();
        let calls = AtomicUsize::new(0);
        let call = || async {
            tokio::task::yield_now().await;
            Ok(calls.fetch_add(1, SeqCst))
        };
        let results = futures::future::join_all((0..20).map(|_| coalescer.run("a", call()))).await;
        assert_eq!(results[0], Ok(0));
        assert!(
            results[1..].iter().all(|result| *result == Ok(1)),
            "{results:?}"
        );
    }
}
