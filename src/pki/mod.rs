//! Certificates and the rules for changing them. Start with [`rotation`], which has the invariant.
//!
//! All of it is pure: time is an argument, and writes are returned as plans.

pub mod bundle;
mod cert;
pub mod client;
mod identity;
pub mod issue;
pub mod managed;
mod pem;
pub mod reissue;
pub mod revocation;
pub mod rotation;
mod verify;

use std::time::Duration;

pub use cert::{Cert, KeyId};
pub use identity::{Identity, IdentityError};
use jiff::Timestamp;
pub use pem::{PemError, pem_block, to_pem};
pub use verify::{anchors, chain_end, check_presented, distrust, is_valid_for};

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
pub mod tests;
