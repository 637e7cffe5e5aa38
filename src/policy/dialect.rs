//! How NVIDIA's servers differ from ours, as a value that the real rules read.
//!
//! A server always speaks the default dialect, our own. A comparison runs the same rules again in
//! one of NVIDIA's, so a fault in a rule is in both answers and excuses nothing.

use std::collections::BTreeSet;

use crate::finding::Difference;

/// The differences that every server of NVIDIA's has.
const EVERY_VERSION: [Difference; 5] = [
    Difference::HarmlessUpdate,
    Difference::RestoredTolerations,
    Difference::SecondPass,
    Difference::SeveralGpuNames,
    Difference::PodResources,
];

/// Its rule changes that we follow, oldest first. An agent has the first so many of them.
const LATER_CHANGES: [Difference; 4] = [
    Difference::ReadOnlyModelCache,
    Difference::CliqueInEveryTerm,
    Difference::NvlinkOptOut,
    Difference::ExemptModelCache,
];

#[derive(Clone, Debug, Default)]
pub struct Dialect {
    /// Where the rules do as NVIDIA's server does.
    pub imitated: Vec<Difference>,
    /// Of several GPU names in one list, NVIDIA's server renames one by chance. These are the ones
    /// that it left this time: the container's name, `limits` or `requests`, and the resource.
    pub kept_gpus: BTreeSet<[String; 3]>,
}

impl Dialect {
    /// What each known version of NVIDIA's server does otherwise than ours, the oldest first.
    pub fn versions() -> impl Iterator<Item = Vec<Difference>> {
        (0..=LATER_CHANGES.len()).map(|made| [&EVERY_VERSION, &LATER_CHANGES[made..]].concat())
    }

    pub fn imitates(&self, difference: Difference) -> bool {
        self.imitated.contains(&difference)
    }
}
