//! Which of this process's watches are failing, for the metric, the conditions and readiness.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;

use crate::telemetry::METRICS;

static FAILING: Mutex<BTreeMap<&str, FailingWatch>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Debug)]
pub struct FailingWatch {
    pub name: &'static str,
    pub cause: String,
    pub since: Instant,
}

pub fn failing_watches() -> Vec<FailingWatch> {
    FAILING.lock().values().cloned().collect()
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
        let mut failing = FAILING.lock();
        let earlier = failing.remove(name);
        if let Some(cause) = cause {
            let since = earlier.map_or_else(Instant::now, |earlier| earlier.since);
            let cause = cause.to_owned();
            failing.insert(name, FailingWatch { name, cause, since });
        }
    }
}

impl Drop for WatchHealth {
    fn drop(&mut self) {
        FAILING.lock().remove(self.name);
    }
}
