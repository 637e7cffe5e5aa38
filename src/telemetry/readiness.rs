//! What keeps this replica from being ready.

use std::collections::BTreeMap;

use tokio::sync::watch;
use tracing::info;

use super::METRICS;

/// Each part that is not ready, and what it waits for.
#[derive(Clone, Default)]
pub struct Readiness(watch::Sender<BTreeMap<&'static str, String>>);

impl Readiness {
    /// Holds readiness back for a part that has only just started, which is not worth a log line.
    pub fn expect(&self, part: &'static str, waits_for: &str) {
        self.0
            .send_modify(|missing| _ = missing.insert(part, waits_for.into()));
    }

    pub fn set(&self, part: &'static str, waits_for: Option<String>) {
        self.0.send_if_modified(|missing| {
            if missing.get(part) == waits_for.as_ref() {
                return false;
            }
            match waits_for {
                Some(reason) => {
                    info!(part, reason, "not ready");
                    missing.insert(part, reason);
                }
                None => _ = missing.remove(part),
            }
            if missing.is_empty() {
                info!("ready");
            }
            METRICS.ready.set(missing.is_empty().into());
            true
        });
    }

    /// `None` when the replica is ready.
    pub fn missing(&self) -> Option<String> {
        let parts: Vec<_> = self
            .0
            .borrow()
            .iter()
            .map(|(part, reason)| format!("{part}: {reason}"))
            .collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}
