//! The counts of comparisons, and the report in which a standby replica serves them to `status`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Comparison, Skipped};
use crate::policy::Route;

/// On the webhook's port, which API servers can reach wherever they can call a webhook.
pub const REPORT_PATH: &str = "/nvca-standby/report";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StandbyReport {
    /// Why the replica is not ready.
    pub unready: Option<String>,
    /// Whether `standby.answer` is `self`, under which nothing is compared.
    pub answers_itself: bool,
    /// No server runs in the agent's pod, or the last call to it failed.
    pub finds_agent_down: bool,
    /// The image of the agent's server. The comparisons start again when it or a setting changes.
    pub image: String,
    pub routes: BTreeMap<String, Tally>,
    /// How many of the comparisons were about a new pod.
    pub new_pod_reviews: u64,
    /// Our own answers, by their reason.
    pub fallbacks: BTreeMap<String, u64>,
    /// What the agent's server does and ours does not.
    pub unfollowed: BTreeSet<String>,
}

/// How many comparisons came to each result.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Counts {
    pub equal: u64,
    pub expected: u64,
    pub different: u64,
    pub skipped: u64,
}

/// The comparisons on one route.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tally {
    #[serde(flatten)]
    pub counts: Counts,
    /// How many of those that were compared were about a new pod or, on their own route, new claims.
    pub new_objects: u64,
    /// The ids of the expected differences.
    pub expected_kinds: BTreeSet<String>,
    pub latest_difference: Option<Difference>,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Difference {
    pub at: jiff::Timestamp,
    pub paths: Vec<String>,
}

impl Counts {
    /// Returns the name of the count.
    pub fn count(&mut self, outcome: &Result<Comparison, Skipped>) -> &'static str {
        let (count, name) = match outcome {
            Ok(Comparison::Equal) => (&mut self.equal, "equal"),
            Ok(Comparison::Expected(_)) => (&mut self.expected, "expected"),
            Ok(Comparison::Different(_)) => (&mut self.different, "different"),
            Err(Skipped) => (&mut self.skipped, "skipped"),
        };
        *count += 1;
        name
    }

    pub fn add(&mut self, other: Self) {
        self.equal += other.equal;
        self.expected += other.expected;
        self.different += other.different;
        self.skipped += other.skipped;
    }
}

impl Tally {
    /// Returns the name of the count.
    pub fn count(
        &mut self,
        outcome: &Result<Comparison, Skipped>,
        now: jiff::Timestamp,
    ) -> &'static str {
        match outcome {
            Ok(Comparison::Expected(kinds)) => {
                self.expected_kinds
                    .extend(kinds.iter().map(|kind| kind.id().to_string()));
            }
            Ok(Comparison::Different(paths)) => {
                self.latest_difference = Some(Difference {
                    at: now,
                    paths: paths.clone(),
                });
            }
            Ok(Comparison::Equal) | Err(Skipped) => {}
        }
        self.counts.count(outcome)
    }

    pub fn count_new_object(&mut self, route: &Route, is_pod: bool) {
        self.new_objects += u64::from(route.proves_itself_on(is_pod));
    }

    pub fn add(&mut self, other: Self) {
        self.counts.add(other.counts);
        self.new_objects += other.new_objects;
        self.expected_kinds.extend(other.expected_kinds);
        self.latest_difference = self.latest_difference.take().max(other.latest_difference);
    }
}
