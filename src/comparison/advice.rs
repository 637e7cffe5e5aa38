//! Whether to swap the image in the agent's pod. `status` and `compare` go by this one rule. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::tally::{Counts, Tally};
use crate::installation::Version;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Advice {
    Swap,
    DoNotSwap,
    /// It cannot be told.
    #[default]
    TooFew,
    /// There is nothing left to advise.
    Swapped,
}

pub struct Evidence<'a> {
    pub agent: Option<Version>,
    /// What the agent's server does and ours does not.
    pub unfollowed: &'a BTreeSet<String>,
    pub routes: &'a BTreeMap<String, Tally>,
    /// The routes that do something under the settings in force, and that some stored object matches.
    pub needed: &'a BTreeSet<String>,
    /// Why the counts are not whole.
    pub gap: Option<String>,
}

impl Evidence<'_> {
    /// With the reason.
    pub fn advise(&self) -> (Advice, String) {
        if let Some(reason) = self.objection() {
            return (Advice::DoNotSwap, reason);
        }
        if let Some(reason) = self.doubt() {
            return (Advice::TooFew, reason);
        }
        let outcome = match self.sum(|counts| counts.expected) {
            0 => "none differed".into(),
            count => format!("{count} differed, each in an expected way"),
        };
        let compared = self.sum(|counts| counts.equal + counts.expected);
        (
            Advice::Swap,
            format!(
                "{compared} reviews were compared, with new pods on every route that acts, and {outcome}"
            ),
        )
    }

    fn objection(&self) -> Option<String> {
        if let Some(version) = self.agent.filter(|version| version.is_before_3_1()) {
            return Some(format!("the agent is {version}, which is before 3.1"));
        }
        if !self.unfollowed.is_empty() {
            return Some("the agent uses a feature that nvca-webhook does not follow".into());
        }
        let different = self.sum(|counts| counts.different);
        (different > 0).then(|| format!("answers that differed: {different}"))
    }

    fn doubt(&self) -> Option<String> {
        let is_unseen = |route: &&String| {
            self.routes
                .get(*route)
                .is_none_or(|tally| tally.new_objects == 0)
        };
        let unseen = Vec::from_iter(self.needed.iter().filter(is_unseen).map(String::as_str));
        if self.gap.is_some() {
            self.gap.clone()
        } else if self.needed.is_empty() {
            Some("no function runs here, so there is nothing to go by".into())
        } else if !unseen.is_empty() {
            Some(format!("no new pod was compared on {}", unseen.join(", ")))
        } else {
            self.agent
                .is_none()
                .then(|| "the agent's version is unknown".into())
        }
    }

    fn sum(&self, count: impl Fn(&Counts) -> u64) -> u64 {
        self.routes.values().map(|tally| count(&tally.counts)).sum()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::merged;

    fn advise(
        changes: Value,
        agent: &str,
        needed: &[&str],
        unfollowed: &[&str],
    ) -> (Advice, String) {
        let routes = json!({"/a": {"equal": 1, "newObjects": 1}, "/idle": {"equal": 500, "newObjects": 500}});
        let set = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
        let evidence = Evidence {
            agent: agent.parse().ok(),
            unfollowed: &set(unfollowed),
            routes: &serde_json::from_value(merged(routes, changes)).unwrap(),
            needed: &set(needed),
            gap: None,
        };
        evidence.advise()
    }

    #[test]
    fn a_swap_is_advised_only_on_evidence_from_every_route_that_acts_and_none_against() {
        let none = || json!({});
        for (given, advice) in [
            (advise(none(), "3.2.7", &["/a"], &[]), Advice::Swap),
            (advise(none(), "3.2.7", &["/a", "/b"], &[]), Advice::TooFew),
            (
                advise(json!({"/a": {"newObjects": 0}}), "3.2.7", &["/a"], &[]),
                Advice::TooFew,
            ),
            (advise(none(), "3.2.7", &[], &[]), Advice::TooFew),
            (advise(none(), "latest", &["/a"], &[]), Advice::TooFew),
            (advise(none(), "3.0.9", &["/a"], &[]), Advice::DoNotSwap),
            (
                advise(none(), "3.2.7", &["/a"], &["a flag"]),
                Advice::DoNotSwap,
            ),
            (
                advise(json!({"/idle": {"different": 1}}), "3.2.7", &["/a"], &[]),
                Advice::DoNotSwap,
            ),
        ] {
            assert_eq!(given.0, advice, "{}", given.1);
        }
    }

    #[test]
    fn expected_differences_are_not_called_none() {
        let (_, reason) = advise(json!({"/a": {"expected": 2}}), "3.2.7", &["/a"], &[]);
        assert!(
            reason.ends_with("2 differed, each in an expected way"),
            "{reason}"
        );
    }
}
