//! When to ask an issuer for a new leaf because the chain's CA is about to end.
//!
//! cert-manager renews a leaf by the leaf's dates alone, and copies its CA into `ca.crt` only then.
//! A CA that ends first would end the chain, even though it has long been renewed.

use std::time::Duration;

use jiff::Timestamp;

use super::elapsed;
use super::rotation::Lifetime;

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_hours(24);

/// `renew_before` is how early the leaf itself is renewed.
pub fn is_due(
    lifetime: &Lifetime,
    renew_before: Duration,
    last_asked: Option<Timestamp>,
    now: Timestamp,
) -> bool {
    let Lifetime { leaf, ends_with } = lifetime;
    if ends_with.not_after >= leaf.not_after {
        return false;
    }
    // With a short-lived CA, a leaf that has just come is left alone for half of what remained.
    let useful_life = elapsed(leaf.not_before, lifetime.end());
    if lifetime.left(now) > renew_before.min(useful_life / 2) {
        return false;
    }
    // The CA may not have been renewed yet. Ask most often around its end.
    let distance = now.duration_until(lifetime.end()).unsigned_abs();
    let pause = distance.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    last_asked.is_none_or(|asked| elapsed(asked, now) >= pause)
}
