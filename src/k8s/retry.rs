//! How long to wait after a failed call.

use std::time::Duration;

use backon::ExponentialBuilder;
use kube::runtime::utils::Backoff;
use kube::runtime::watcher::ExponentialBackoff;

/// The API server asks for seconds. Anything longer is a fault of whatever stands in between.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// kube's backoff, with jitter so that replicas do not return together. kube's default grows to a
/// minute, which is too long to go on deciding from an old view.
pub struct Retry(ExponentialBackoff);

impl Retry {
    /// Pauses double from `first` to `longest`, and jitter adds up to as much again.
    pub fn between(first: Duration, longest: Duration) -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(longest)
            .with_jitter()
            .without_max_times();
        Self(pauses.into())
    }

    /// The next pause, which begins when the API server's `Retry-After` has passed.
    pub fn pause_after(&mut self, error: Option<&kube::Error>) -> Duration {
        let details = match error {
            Some(kube::Error::Api(status)) => status.details.as_ref(),
            _ => None,
        };
        let asked = details.map_or(0, |details| details.retry_after_seconds);
        Duration::from_secs(asked.into()).min(MAX_RETRY_AFTER) + self.0.next().unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}
