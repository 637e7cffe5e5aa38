//! Counts comparisons and our own answers, for the metrics and for the report that `status` reads.

use jiff::Timestamp;
use parking_lot::Mutex;

use super::compare::{Comparison, Skipped};
use super::report::{Difference, StandbyReport};
use crate::policy::Route;
use crate::telemetry::METRICS;
use crate::text::clip;

const MAX_UNKNOWN_ROUTES: usize = 16;

/// Why the API server got our own answer.
#[derive(Clone, Copy)]
pub enum Fallback {
    Configured,
    NoAgent,
    /// An earlier call failed, and no probe has been answered since.
    Down,
    Timeout,
    CallFailed,
    NoReview,
}

#[derive(Default)]
pub struct Ledger(Mutex<StandbyReport>);

impl Fallback {
    fn label(self) -> &'static str {
        match self {
            Self::Configured => "self",
            Self::NoAgent => "no_agent",
            Self::Down => "down",
            Self::Timeout => "timeout",
            Self::CallFailed => "call_failed",
            Self::NoReview => "no_review",
        }
    }
}

impl Ledger {
    pub fn report(&self) -> StandbyReport {
        self.0.lock().clone()
    }

    /// What was learned of another image says nothing about this one.
    pub fn note_image(&self, image: &str) {
        let mut report = self.0.lock();
        if report.image != image {
            *report = StandbyReport {
                image: image.into(),
                fallbacks: std::mem::take(&mut report.fallbacks),
                ..StandbyReport::default()
            };
        }
    }

    pub fn count_fallback(&self, fallback: Fallback) {
        let reason = fallback.label();
        METRICS.fallbacks.get_or_create(&[("reason", reason)]).inc();
        *self.0.lock().fallbacks.entry(reason.into()).or_default() += 1;
    }

    pub fn count_comparison(&self, route: &Route, outcome: Result<Comparison, Skipped>) {
        let mut report = self.0.lock();
        let tally = report.routes.entry(route.path.into()).or_default();
        let (count, result) = match outcome {
            Ok(Comparison::Equal) => (&mut tally.equal, "equal"),
            Ok(Comparison::Expected(_)) => (&mut tally.expected, "expected"),
            Ok(Comparison::Different(paths)) => {
                let at = Timestamp::now();
                tally.latest_difference = Some(Difference { at, paths });
                (&mut tally.different, "different")
            }
            Err(Skipped) => (&mut tally.skipped, "skipped"),
        };
        *count += 1;
        let labels = [("webhook", route.path), ("result", result)];
        METRICS.comparisons.get_or_create(&labels).inc();
    }

    pub fn count_new_pod_review(&self) {
        self.0.lock().new_pod_reviews += 1;
    }

    /// The agent's server has answered on a route that we do not know.
    pub fn note_unknown_route(&self, path: &str) {
        let unfollowed = &mut self.0.lock().unfollowed;
        if unfollowed.len() < MAX_UNKNOWN_ROUTES {
            unfollowed.insert(format!("the route {}", clip(path, 100)));
        }
    }
}
