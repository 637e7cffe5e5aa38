//! How NVIDIA's servers differ from ours, as a value that the real rules read.
//!
//! A server always speaks the default dialect, our own. A comparison runs the same rules again in
//! one of NVIDIA's, so a fault in a rule is in both answers and excuses nothing.

use std::collections::BTreeSet;

use crate::finding::Id;

/// The differences that every server of NVIDIA's has.
const EVERY_VERSION: [Id; 5] = [
    Id::HarmlessUpdate,
    Id::RestoredTolerations,
    Id::SecondPass,
    Id::SeveralGpuNames,
    Id::PodResources,
];

/// Its rule changes that we follow, oldest first. An agent has the first so many of them.
const LATER_CHANGES: [Id; 4] = [
    Id::ReadOnlyModelCache,
    Id::CliqueInEveryTerm,
    Id::NvlinkOptOut,
    Id::ExemptModelCache,
];

#[derive(Clone, Debug, Default)]
pub struct Dialect {
    /// Where the rules do as NVIDIA's server does.
    pub imitated: Vec<Id>,
    /// Of several GPU names in one list, NVIDIA's server renames one by chance. These are the ones
    /// that it left this time: the container's name, `limits` or `requests`, and the resource.
    pub kept_gpus: BTreeSet<[String; 3]>,
}

impl Dialect {
    /// What each known version of NVIDIA's server does otherwise than ours, the oldest first.
    pub fn versions() -> impl Iterator<Item = Vec<Id>> {
        (0..=LATER_CHANGES.len()).map(|made| [&EVERY_VERSION, &LATER_CHANGES[made..]].concat())
    }

    pub fn imitates(&self, difference: Id) -> bool {
        self.imitated.contains(&difference)
    }
}
