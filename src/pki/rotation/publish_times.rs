//! The clock for rule 1: since when each CA has been in every bundle.
//!
//! Counting from too late only delays a new chain. Counting from too early fails admissions. So a
//! replica counts from the moment at which it saw the CA arrive, by its own clock.
//!
//! A replica that has just started saw no arrival. For it there are *stamps*: the patch that adds a
//! CA to a configuration also writes the time into an annotation there.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::pki::bundle::{self, Registration};
use crate::pki::{Cert, elapsed};

/// The stamp of a first install's CA. No API server can hold a better bundle, so nobody waits.
const FROM_THE_START: Timestamp = Timestamp::UNIX_EPOCH;

#[derive(Default)]
pub struct PublishTimes {
    /// The CAs that are in every bundle, by fingerprint.
    published: BTreeMap<String, Published>,
    has_observed: bool,
    /// The bundles were empty, and no CA has reached all of them since.
    in_first_install: bool,
}

struct Published {
    since: Timestamp,
    /// Its stamp in each configuration, when last seen.
    stamps: Vec<Option<Timestamp>>,
}

impl PublishTimes {
    pub fn observe(
        &mut self,
        registrations: &[Registration],
        is_first_install: bool,
        now: Timestamp,
    ) {
        // A CA that is missing from any one bundle is forgotten, and starts again when it is back.
        let mut published = BTreeMap::new();
        for ca in bundle::common(bundle::entries(registrations)) {
            let stamps: Vec<_> = registrations
                .iter()
                .map(|registration| registration.published.get(&ca.fingerprint).copied())
                .collect();
            let since = self.since(ca, &stamps, now);
            published.insert(ca.fingerprint.clone(), Published { since, stamps });
        }
        self.published = published;
        self.has_observed = true;
        // The two configurations are filled one after the other, and between the two it goes on.
        self.in_first_install =
            is_first_install || (self.in_first_install && self.published.is_empty());
    }

    fn since(&self, ca: &Cert, stamps: &[Option<Timestamp>], now: Timestamp) -> Timestamp {
        if let Some(known) = self.published.get(&ca.fingerprint) {
            // A stamp that changed or went shows that the CA was out while we were not looking,
            // or that another replica is about to remove it.
            let mut pairs = known.stamps.iter().zip(stamps);
            let is_restamped = pairs.any(|(old, new)| old.is_some() && old != new);
            return if is_restamped { now } else { known.since };
        }
        if self.in_first_install {
            return FROM_THE_START;
        }
        // The configuration that got it last decides. One without a stamp may have just got it.
        let latest = stamps.iter().map(|stamp| stamp.unwrap_or(now)).max();
        let stamped = latest.unwrap_or(now).min(now);
        let was_there_at_start = !self.has_observed;
        if was_there_at_start || stamped == FROM_THE_START {
            return stamped;
        }
        now
    }

    /// `None` unless the CA is in every bundle.
    pub fn age(&self, ca: &Cert, now: Timestamp) -> Option<Duration> {
        let published = self.published.get(&ca.fingerprint)?;
        Some(elapsed(published.since, now))
    }

    /// The stamp for a CA that has none yet.
    pub fn stamp(&self, ca: &Cert, now: Timestamp) -> Timestamp {
        let since = self.published.get(&ca.fingerprint).map(|known| known.since);
        if self.in_first_install || since == Some(FROM_THE_START) {
            FROM_THE_START
        } else {
            now
        }
    }
}
