//! Which of this process's watches are failing, for the metric, the conditions and readiness.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::telemetry::METRICS;

/// A watch has recovered once it has worked for this long. A polled one that can list, and not
/// watch, seems to work for a moment every ten seconds.
pub(super) const CALM: Duration = Duration::from_secs(20);

static SPELLS: Mutex<BTreeMap<&str, Spell>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Debug)]
pub struct FailingWatch {
    pub name: &'static str,
    pub cause: String,
    /// The first failure that no calm has followed.
    pub since: Instant,
}

/// A watch's failures, with no calm between them.
struct Spell {
    watch: FailingWatch,
    working_since: Option<Instant>,
    has_relapsed: bool,
}

/// Those that fail at this moment.
pub fn failing_watches() -> Vec<FailingWatch> {
    watches(|spell| spell.working_since.is_none())
}

/// Those that fail, or that keep failing and recovering.
pub fn unsteady_watches() -> Vec<FailingWatch> {
    watches(|spell| spell.is_unsteady(Instant::now()))
}

fn watches(picks: impl Fn(&Spell) -> bool) -> Vec<FailingWatch> {
    let spells = SPELLS.lock();
    let picked = spells.values().filter(|spell| picks(spell));
    picked.map(|spell| spell.watch.clone()).collect()
}

impl Spell {
    /// What follows `earlier` when the watch is seen to fail with `cause`, or to work.
    fn next(
        earlier: Option<Self>,
        name: &'static str,
        cause: Option<&str>,
        now: Instant,
    ) -> Option<Self> {
        let earlier = earlier.filter(|spell| !spell.is_over(now));
        let Some(cause) = cause else {
            return earlier.map(|spell| Self {
                working_since: spell.working_since.or(Some(now)),
                ..spell
            });
        };
        Some(Self {
            watch: FailingWatch {
                name,
                cause: cause.into(),
                since: earlier.as_ref().map_or(now, |spell| spell.watch.since),
            },
            working_since: None,
            has_relapsed: earlier
                .is_some_and(|spell| spell.has_relapsed || spell.working_since.is_some()),
        })
    }

    fn is_over(&self, now: Instant) -> bool {
        self.working_since.is_some_and(|since| now - since >= CALM)
    }

    fn is_unsteady(&self, now: Instant) -> bool {
        self.working_since.is_none() || (self.has_relapsed && !self.is_over(now))
    }
}

/// One watch's entry, which goes when the watch ends.
pub(super) struct WatchHealth {
    name: &'static str,
}

impl WatchHealth {
    pub fn new(name: &'static str) -> Self {
        Self { name }
    }

    pub fn set(&self, cause: Option<&str>) {
        let name = self.name;
        let healthy = METRICS
            .watch_healthy
            .get_or_create_owned(&[("watch", name)]);
        healthy.set(cause.is_none().into());
        let mut spells = SPELLS.lock();
        let spell = Spell::next(spells.remove(name), name, cause, Instant::now());
        spells.extend(spell.map(|spell| (name, spell)));
    }
}

impl Drop for WatchHealth {
    fn drop(&mut self) {
        SPELLS.lock().remove(self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many seconds a watch has been unsteady at `now`, after it failed or worked at these seconds.
    fn unsteady_for(history: &[(u64, bool)], now: u64) -> Option<u64> {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut spell = None;
        for (second, works) in history {
            spell = Spell::next(spell, "nodes", (!works).then_some("reset"), at(*second));
        }
        let spell = spell.filter(|spell| spell.is_unsteady(at(now)))?;
        Some((at(now) - spell.watch.since).as_secs())
    }

    #[test]
    fn a_watch_that_keeps_failing_counts_from_its_first_failure_until_it_is_calm() {
        let flapping = [
            (0, false),
            (10, true),
            (11, false),
            (20, true),
            (21, false),
            (30, true),
        ];
        assert_eq!(unsteady_for(&flapping, 31), Some(31));
        assert_eq!(unsteady_for(&flapping, 50), None);
    }

    #[test]
    fn one_outage_ends_when_the_watch_works_and_a_later_one_counts_anew() {
        assert_eq!(unsteady_for(&[(0, false), (60, true)], 60), None);
        assert_eq!(
            unsteady_for(&[(0, false), (60, true), (90, false)], 95),
            Some(5)
        );
    }
}
