//! Decides which namespace's job runs next, so that those whose writes hang hold up no other.
//!
//! kube's `Controller` does not fit here. It has one limit on concurrency for all keys, so a few
//! hanging namespaces would take every slot, and with no limit the memory would have none either.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::job::Job;

const FIRST_TRIES_AT_ONCE: usize = 8;
/// Namespaces that have failed before have slots of their own.
const RETRIES_AT_ONCE: usize = 4;
/// A first try that hangs this long gives up its slot, while fewer than [`MOST_RUNNING`] run.
const SLOT_TIME: Duration = Duration::from_secs(2);
const MOST_RUNNING: usize = 40;

#[derive(Default)]
pub struct Queue {
    first_tries: VecDeque<Job>,
    retries: VecDeque<Job>,
    /// By namespace.
    running: BTreeMap<String, Attempt>,
}

enum Attempt {
    First { began: Instant },
    Retry,
}

impl Queue {
    /// Replaces the jobs that wait. Each list runs in its order.
    pub fn refill(&mut self, mut first_tries: Vec<Job>, mut retries: Vec<Job>) {
        first_tries.retain(|job| !self.running.contains_key(&job.namespace));
        retries.retain(|job| !self.running.contains_key(&job.namespace));
        self.first_tries = first_tries.into();
        self.retries = retries.into();
    }

    /// A job for which there is a free slot. It counts as running until it is [`Self::finished`].
    pub fn take(&mut self, now: Instant) -> Option<Job> {
        if self.running.len() >= MOST_RUNNING {
            return None;
        }
        let mut first_tries = 0;
        let mut retries = 0;
        for attempt in self.running.values() {
            match attempt {
                Attempt::First { began } if now - *began < SLOT_TIME => first_tries += 1,
                Attempt::First { .. } => {}
                Attempt::Retry => retries += 1,
            }
        }
        let (job, attempt) = if first_tries < FIRST_TRIES_AT_ONCE && !self.first_tries.is_empty() {
            (self.first_tries.pop_front()?, Attempt::First { began: now })
        } else if retries < RETRIES_AT_ONCE {
            (self.retries.pop_front()?, Attempt::Retry)
        } else {
            return None;
        };
        self.running.insert(job.namespace.clone(), attempt);
        Some(job)
    }

    pub fn finished(&mut self, namespace: &str) {
        self.running.remove(namespace);
    }
}
