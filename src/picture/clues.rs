//! The pieces of evidence about one instance, of which the weightiest names the cause.
use std::cmp::Reverse;

use super::Home;
use crate::failure::{Cause, Evidence, Reason, Weight};

const MAX_SHOWN: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Clue {
    pub reason: Reason,
    pub evidence: Evidence,
}

/// The weightiest first, and of equals the one that came first.
#[derive(Default)]
pub struct Clues(Vec<Clue>);

impl Clue {
    pub fn new(reason: Reason, evidence: Evidence) -> Self {
        Self { reason, evidence }
    }

    pub fn weighing(mut self, weight: Weight) -> Self {
        self.reason.weight = Reason::new(self.reason.cause, weight).weight;
        self
    }
}

impl Clues {
    pub fn extend(&mut self, more: impl IntoIterator<Item = Clue>) {
        self.0.extend(more);
        self.0.sort_by_key(|clue| Reverse(clue.reason.weight));
    }

    /// Whether the pods show that the cause is gone: it was a pod's own, or a pod has been made since it was last seen.
    pub fn are_over(&self, home: &Home) -> bool {
        let Some(cause) = self.0.first().map(|best| best.reason.cause) else {
            return false;
        };
        if matches!(cause, Cause::Image | Cause::NoNode) {
            return home.pods.values().all(|pod| pod.trouble.is_none());
        }
        let same = self.0.iter().filter(|clue| clue.reason.cause == cause);
        let last_seen = same.filter_map(|clue| clue.evidence.time).max();
        home.pods.values().filter_map(|pod| pod.created_at).max() > last_seen
    }

    /// The cause, and a few pieces of evidence: for that cause, and what the agent acted on.
    pub fn weigh(self) -> (Reason, Vec<Evidence>) {
        let best = self.0.first().map(|clue| clue.reason.clone());
        let best = best.unwrap_or(Reason::new(Cause::Other, Weight::Unknown));

        let mut shown = Vec::<Evidence>::new();
        for Clue { reason, evidence } in self.0 {
            let is_news = shown.iter().all(|known| {
                (&known.object, &known.message) != (&evidence.object, &evidence.message)
            });
            if (reason.cause == best.cause || evidence.is_fatal)
                && is_news
                && shown.len() < MAX_SHOWN
            {
                shown.push(evidence);
            }
        }
        (best, shown)
    }
}
