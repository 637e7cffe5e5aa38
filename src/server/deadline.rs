//! How long the API server waits for an answer. One that comes later is a failed call, not a retry.

use std::time::Duration;

use axum::http::Uri;
use axum::http::request::Parts;
use tokio::time::Instant;

use crate::config::parse_duration;

/// An entry's `timeoutSeconds` if it names none, and the least and most that it can name.
const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);

/// When a request stops waiting for anything, and gets a retryable answer instead.
///
/// A standby that has spent some of the time on the agent's server hands it on as an extension.
#[derive(Clone, Copy)]
pub struct Deadline(pub Instant);

impl Deadline {
    /// The last quarter is left for the handshake that came before, and for the way back.
    pub fn of(request: &Parts) -> Self {
        request.extensions.get().copied().unwrap_or_else(|| {
            let timeout = caller_timeout(&request.uri).unwrap_or(USUAL_TIMEOUT);
            Self(Instant::now() + timeout / 4 * 3)
        })
    }
}

/// The API server says in the query how long it will wait, as in `?timeout=10s`.
pub fn caller_timeout(uri: &Uri) -> Option<Duration> {
    let mut parameters = uri.query()?.split('&');
    let given =
        parameters.find_map(|parameter| parse_duration(parameter.strip_prefix("timeout=")?))?;
    Some(given.clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT))
}
