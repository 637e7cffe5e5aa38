//! The ways in which we answer otherwise than NVIDIA's server, on purpose.

use super::Id;

/// Reports list them in this order.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Difference {
    NewerFields,
    HarmlessUpdate,
    RestoredTolerations,
    SecondPass,
    SeveralGpuNames,
    PodResources,
    FreshFacts,
    NoRule,
    ReadOnlyModelCache,
    CliqueInEveryTerm,
    NvlinkOptOut,
    ExemptModelCache,
}

impl Difference {
    pub fn id(self) -> Id {
        match self {
            Self::NewerFields => Id::NewerFields,
            Self::HarmlessUpdate => Id::HarmlessUpdate,
            Self::RestoredTolerations => Id::RestoredTolerations,
            Self::SecondPass => Id::SecondPass,
            Self::SeveralGpuNames => Id::SeveralGpuNames,
            Self::PodResources => Id::PodResources,
            Self::FreshFacts => Id::FreshFacts,
            Self::NoRule => Id::NoRule,
            Self::ReadOnlyModelCache => Id::ReadOnlyModelCache,
            Self::CliqueInEveryTerm => Id::CliqueInEveryTerm,
            Self::NvlinkOptOut => Id::NvlinkOptOut,
            Self::ExemptModelCache => Id::ExemptModelCache,
        }
    }
}
