//! What a standby replica has seen, as it serves it and as `status` reads it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// On the webhook's port, which API servers can reach wherever they can call a webhook.
pub const REPORT_PATH: &str = "/nvca-standby/report";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StandbyReport {
    /// Why the replica is not ready.
    pub unready: Option<String>,
    /// Whether `standby.answer` is `self`, under which nothing is compared.
    pub answers_itself: bool,
    /// The image of the agent's server. The comparisons start again when it changes.
    pub image: String,
    pub routes: BTreeMap<String, Tally>,
    /// How many of the comparisons were about a new pod.
    pub new_pod_reviews: u64,
    /// Our own answers, by their reason.
    pub fallbacks: BTreeMap<String, u64>,
    /// What the agent's server does and ours does not.
    pub unfollowed: BTreeSet<String>,
}

/// The comparisons on one route.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tally {
    pub equal: u64,
    pub expected: u64,
    pub different: u64,
    pub skipped: u64,
    pub latest_difference: Option<Difference>,
}

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Difference {
    pub at: jiff::Timestamp,
    pub paths: Vec<String>,
}
