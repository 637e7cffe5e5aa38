//! Counts comparisons and our own answers, for the metrics and for the report that `status` reads.

use parking_lot::Mutex;

use crate::comparison::tally::StandbyReport;
use crate::comparison::{Comparison, Skipped};
use crate::policy::{ROUTES, Route};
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
    pub fn new() -> Self {
        for route in ROUTES {
            // Prometheus sees no increase in a series that begins at one.
            _ = METRICS
                .comparisons
                .get_or_create(&[("webhook", route.path), ("result", "different")]);
        }
        Self(Mutex::default())
    }

    pub fn report(&self) -> StandbyReport {
        self.0.lock().clone()
    }

    /// What was learned of another image says nothing about this one.
    pub fn note_image(&self, image: &str) {
        if self.0.lock().image != image {
            self.start_again();
            self.0.lock().image = image.into();
        }
    }

    /// Forgets the comparisons, as when the settings have changed.
    pub fn start_again(&self) {
        let mut report = self.0.lock();
        *report = StandbyReport {
            image: std::mem::take(&mut report.image),
            fallbacks: std::mem::take(&mut report.fallbacks),
            ..StandbyReport::default()
        };
    }

    pub fn count_fallback(&self, fallback: Fallback) {
        let reason = fallback.label();
        METRICS.fallbacks.get_or_create(&[("reason", reason)]).inc();
        *self.0.lock().fallbacks.entry(reason.into()).or_default() += 1;
    }

    pub fn count_comparison(&self, route: &Route, outcome: Result<Comparison, Skipped>) {
        let result = self
            .0
            .lock()
            .routes
            .entry(route.path.into())
            .or_default()
            .count(&outcome, jiff::Timestamp::now());
        METRICS
            .comparisons
            .get_or_create(&[("webhook", route.path), ("result", result)])
            .inc();
    }

    /// One that was compared was about a new object.
    pub fn count_new_object(&self, route: &Route, is_pod: bool) {
        let mut report = self.0.lock();
        report.new_pod_reviews += u64::from(is_pod);
        report
            .routes
            .entry(route.path.into())
            .or_default()
            .count_new_object(route, is_pod);
    }

    /// The agent's server has answered on a route that we do not know.
    pub fn note_unknown_route(&self, path: &str) {
        let unfollowed = &mut self.0.lock().unfollowed;
        if unfollowed.len() < MAX_UNKNOWN_ROUTES {
            unfollowed.insert(format!("the route {}", clip(path, 100)));
        }
    }
}
