//! Certificates and the rules for changing them. Pure: time is an argument, and writes are returned as plans.

pub mod bundle;
mod cert;
mod identity;
pub mod issue;
pub mod managed;
pub mod revocation;
pub mod rotation;
mod verify;

use std::time::Duration;

pub use cert::{Cert, KeyId, pem_block, to_pem};
pub use identity::{Identity, IdentityError};
use jiff::Timestamp;
pub use verify::{anchors, distrust, is_valid_for};

/// The time from `since` to `now`; zero if `since` is still to come.
pub fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
