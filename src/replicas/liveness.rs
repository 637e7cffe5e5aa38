//! Which replicas are alive, with time as an argument.
//!
//! To call a live replica silent is the dangerous mistake: its CA could then leave the bundles. So:
//!
//! - Silence is the time since we saw a replica's Lease change, by our own clock. No two clocks are
//!   compared.
//! - We judge only while we see our own Lease change. That shows that our writes arrive and that
//!   our watch is current. Otherwise the silence may be ours, or the API server's.
//! - After such a time, everyone starts again from zero.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// What a replica's silence means, from none to the longest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Health {
    Live,
    /// Silent for three quarters of the timeout. It still counts, but its pod is to be evicted, so
    /// that it gets no more traffic by the time that it does not.
    Overdue,
    /// Silent for the timeout. Its claims no longer count, and no revocation waits for it.
    Silent,
    /// Silent for twice the timeout. Its Lease is to be deleted.
    Gone,
}

pub struct Liveness {
    own_lease: String,
    timeout: Duration,
    /// By the Lease's name.
    heard: BTreeMap<String, Heard>,
}

struct Heard {
    version: Option<String>,
    at: Instant,
}

impl Liveness {
    pub fn new(own_lease: String, timeout: Duration) -> Self {
        Self {
            own_lease,
            timeout,
            heard: BTreeMap::new(),
        }
    }

    /// Takes the name and version of each Lease.
    pub fn observe<'a>(
        &mut self,
        leases: impl IntoIterator<Item = (&'a str, Option<String>)>,
        now: Instant,
    ) {
        let was_current = self.is_current(now);
        let mut heard = BTreeMap::new();
        for (name, version) in leases {
            let silence_counts = was_current || name == self.own_lease;
            let at = match self.heard.get(name) {
                Some(last) if last.version == version && silence_counts => last.at,
                _ => now,
            };
            heard.insert(name.to_owned(), Heard { version, at });
        }
        self.heard = heard;
    }

    /// Whether we have lately seen our own Lease change. If not, nothing is known of the others.
    pub fn is_current(&self, now: Instant) -> bool {
        let own = self.heard.get(&self.own_lease);
        own.is_some_and(|heard| now - heard.at < self.timeout / 2)
    }

    pub fn health(&self, lease: &str, now: Instant) -> Health {
        let heard = self.heard.get(lease);
        match heard.map_or(Duration::ZERO, |heard| now - heard.at) {
            silence if silence >= self.timeout * 2 => Health::Gone,
            silence if silence >= self.timeout => Health::Silent,
            silence if silence >= self.timeout * 3 / 4 => Health::Overdue,
            _ => Health::Live,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A replica with one peer, and a timeout of 120 s.
    struct Pair {
        liveness: Liveness,
        start: Instant,
    }

    impl Pair {
        fn new() -> Self {
            Self {
                liveness: Liveness::new("own".into(), Duration::from_secs(120)),
                start: Instant::now(),
            }
        }

        /// The peer's health, given the versions of the two Leases.
        fn see(&mut self, seconds: u64, own: u64, peer: u64) -> Option<Health> {
            let now = self.start + Duration::from_secs(seconds);
            let leases = [("own", own), ("peer", peer)];
            let leases = leases.map(|(name, version)| (name, Some(version.to_string())));
            self.liveness.observe(leases, now);
            let health = self.liveness.health("peer", now);
            self.liveness.is_current(now).then_some(health)
        }
    }

    #[test]
    fn a_silent_peer_is_overdue_before_it_stops_counting() {
        let mut pair = Pair::new();
        let healths: Vec<_> = (0..=240).map(|time| pair.see(time, time, 0)).collect();
        let first = |health| healths.iter().position(|seen| *seen == Some(health));
        assert_eq!(first(Health::Overdue), Some(90));
        assert_eq!(first(Health::Silent), Some(120));
        assert_eq!(first(Health::Gone), Some(240));
        assert_eq!(pair.see(241, 241, 1), Some(Health::Live));
    }

    #[test]
    fn a_replica_that_does_not_see_its_own_renewals_judges_nobody() {
        let mut pair = Pair::new();
        assert_eq!(pair.see(0, 0, 0), Some(Health::Live));
        assert_eq!(pair.see(59, 0, 0), Some(Health::Live));
        assert_eq!(pair.see(60, 0, 0), None);
        assert_eq!(pair.see(600, 0, 0), None);
    }

    #[test]
    fn after_an_outage_or_a_freeze_a_peer_gets_its_whole_time_again() {
        let mut pair = Pair::new();
        pair.see(0, 0, 0);
        for time in 600..690 {
            assert_eq!(pair.see(time, time, 0), Some(Health::Live));
        }
        assert_eq!(pair.see(690, 690, 0), Some(Health::Overdue));
    }

    #[test]
    fn a_replica_without_a_lease_judges_nobody() {
        let mut liveness = Pair::new().liveness;
        let now = Instant::now();
        liveness.observe([("peer", None)], now);
        assert!(!liveness.is_current(now));
    }
}
