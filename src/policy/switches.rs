//! The agent's feature flags and cluster attributes that something here acts on, and what a list of them says.

use std::collections::BTreeSet;

/// Makes an enum whose variants are spelled as the agent spells them.
macro_rules! switches {
    ($type:ident: $($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
        pub enum $type { $($name,)* }

        impl $type {
            const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }
        }
    };
}

switches! {
    Flag:
    AllowWorkloadKubernetesAPIAccess,
    BYOObservability,
    CachingSupport,
    CordonAndDrainMaintenance,
    CordonMaintenance,
    DynamoOperatorSupport,
    EnforceContainerFunctionResourceLimits,
    EnforceContainerTaskResourceLimits,
    EnforceHelmFunctionResourceLimits,
    EnforceHelmTaskResourceLimits,
    GXCache,
    HelmAllowCPUNodes,
    HelmPostRender,
    HelmRBACEnforcement,
    HelmResourceConstraints,
    HelmSharedStorage,
    InfraResourceOverhead,
    MiniServiceRevisionHistory,
    NVMeshEncryption,
    NodeCordonSignal,
    UniformInstanceLabels,
}

switches! {
    Attribute:
    AccountIsolation,
    HostIsolation,
    KataRuntimeIsolation,
    NVLinkOptimized,
    PassthroughGPUEnabled,
    TimeSlicingGPUEnabled,
}

/// Those that are on.
#[derive(Clone, Debug)]
pub struct Switches<T>(BTreeSet<T>);

impl<T: Ord> Switches<T> {
    pub fn is_on(&self, switch: T) -> bool {
        self.0.contains(&switch)
    }
}

impl Flag {
    const ON_BY_DEFAULT: [Self; 6] = [
        Self::HelmPostRender,
        Self::HelmRBACEnforcement,
        Self::HelmResourceConstraints,
        Self::HelmSharedStorage,
        Self::MiniServiceRevisionHistory,
        Self::UniformInstanceLabels,
    ];

    /// Of several entries about one flag, the last counts.
    pub fn read(entries: &[impl AsRef<str>]) -> Switches<Self> {
        let is_on = |flag: &Self| {
            last_word(entries, parse_flag, flag.name())
                .unwrap_or(Self::ON_BY_DEFAULT.contains(flag))
        };
        Switches(Self::ALL.iter().copied().filter(is_on).collect())
    }
}

impl Attribute {
    pub fn read(entries: &[impl AsRef<str>]) -> Switches<Self> {
        let is_on =
            |attribute: &Self| last_word(entries, parse_attribute, attribute.name()) == Some(true);
        Switches(Self::ALL.iter().copied().filter(is_on).collect())
    }
}

/// Reads an entry of a list as a name, and whether the entry turns it on.
pub type Parse = fn(&str) -> (&str, bool);

fn last_word(entries: &[impl AsRef<str>], parse: Parse, name: &str) -> Option<bool> {
    let mut entries = entries.iter().map(|entry| parse(entry.as_ref()));
    entries.rfind(|(given, _)| *given == name).map(|(_, on)| on)
}

/// A feature flag's name and whether the entry turns it on.
pub fn parse_flag(entry: &str) -> (&str, bool) {
    (
        entry.strip_prefix(['+', '-']).unwrap_or(entry),
        !entry.starts_with('-'),
    )
}

/// An attribute's name and whether the entry turns it on.
pub fn parse_attribute(entry: &str) -> (&str, bool) {
    let (name, value) = entry.split_once('=').unwrap_or((entry, ""));
    (
        name.trim(),
        !matches!(value.trim(), "0" | "f" | "F" | "false" | "False" | "FALSE"),
    )
}
