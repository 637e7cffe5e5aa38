//! What the guard knows of a namespace.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::placement;
use crate::admission::{Fact, Trouble};
use crate::json::Value;
use crate::object::{Result, Toleration};
use crate::policy::registration::{Labels, is_helm};
use crate::policy::settings::{Enforced, Nvca};
use crate::policy::{METADATA_CONFIG_MAP, Metadata};

/// The labels with which the agent says whose a namespace is.
pub const IDENTITY_LABELS: [&str; 8] = [
    "nca-id",
    "NCA_ID",
    "function-id",
    "FUNCTION_ID",
    "function-version-id",
    "FUNCTION_VERSION_ID",
    "task-id",
    "TASK_ID",
];

#[derive(Clone)]
pub struct Facts {
    pub identity: Fact<Arc<Identity>>,
    /// Also unknown if the metadata ConfigMap is absent or broken.
    pub tolerations: Fact<Tolerations>,
    /// `None` while the agent's settings are not known, which skips the rule `limits`.
    pub limits: Option<Limits>,
    /// `/mutate-guard` may have seen this pod under other settings, or not at all.
    pub settings_are_changing: bool,
}

/// A Namespace, reduced to its identity labels. One is kept for each, so it is small.
#[derive(Debug, PartialEq)]
pub struct Identity {
    is_helm: bool,
    /// In the order of [`IDENTITY_LABELS`]. An absent label is empty.
    values: [Box<str>; 8],
}

/// Those of the metadata's tolerations that `placement` would refuse if a tenant had written them.
#[derive(Clone)]
pub struct Tolerations(BTreeSet<String>);

/// Whose resource limits the agent enforces.
#[derive(Clone, Copy)]
pub struct Limits {
    pub(super) kata: bool,
    pub(super) helm: Enforced,
    pub(super) container: Enforced,
}

/// A fact that a rule needed and did not have.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Missing {
    #[error("cannot read the Namespace")]
    Namespace,
    #[error("cannot read the ConfigMap {METADATA_CONFIG_MAP}")]
    Metadata,
}

impl Facts {
    pub fn new(namespace: &Labels, metadata: Option<&Metadata>, nvca: &Nvca) -> Self {
        Self {
            identity: Fact::Known(Arc::new(Identity::new(namespace))),
            tolerations: Tolerations::of(metadata).into(),
            limits: Some(Limits::new(nvca)),
            settings_are_changing: false,
        }
    }

    pub fn unknown(trouble: &Trouble) -> Self {
        Self {
            identity: Fact::Unknown(trouble.clone()),
            tolerations: Fact::Unknown(trouble.clone()),
            limits: None,
            settings_are_changing: false,
        }
    }

    pub(super) fn known_identity(&self) -> Option<&Identity> {
        self.identity.known().map(Arc::as_ref)
    }

    /// Why a fact is missing, in words that follow "the guard".
    pub(super) fn trouble(&self, missing: Missing) -> Trouble {
        let trouble = match missing {
            Missing::Namespace => self.identity.get().err(),
            Missing::Metadata => self.tolerations.get().err(),
        };
        trouble.map_or(Trouble::Lasting(missing.to_string()), |trouble| {
            trouble.context(missing)
        })
    }

    /// The namespace is known not to be a Helm function's.
    pub(super) fn is_unguarded(&self) -> bool {
        let identity = self.known_identity();
        identity.is_some_and(|identity| !identity.is_helm)
    }
}

impl Default for Facts {
    fn default() -> Self {
        Self::unknown(&Trouble::Lasting("it is not in the cluster's state".into()))
    }
}

impl Identity {
    pub fn new(labels: &Labels) -> Self {
        let value = |key| labels.get(key).map_or("", String::as_str).into();
        Self {
            is_helm: is_helm(labels),
            values: IDENTITY_LABELS.map(value),
        }
    }

    pub(super) fn label(&self, key: &str) -> &str {
        let position = IDENTITY_LABELS.iter().position(|known| *known == key);
        position.map_or("", |position| &self.values[position])
    }

    pub(super) fn has_all(&self, labels: &Labels) -> bool {
        labels.iter().all(|(key, value)| self.label(key) == value)
    }
}

impl Tolerations {
    /// `metadata` is `None` if the ConfigMap is absent or broken.
    pub fn of(metadata: Option<&Metadata>) -> Result<Self, Trouble> {
        let metadata =
            metadata.ok_or_else(|| Trouble::Lasting("it is absent or unusable".into()))?;
        let mut watched = BTreeSet::new();
        for toleration in metadata.tolerations() {
            let key = toleration.text("key");
            if key.is_ok_and(|key| placement::is_watched_key(&key)) {
                watched.extend(fingerprint(&toleration));
            }
        }
        Ok(Self(watched))
    }

    pub(super) fn contains(&self, toleration: &Value) -> Result<bool> {
        Ok(self.0.contains(&fingerprint(toleration)?))
    }
}

/// Equal for two tolerations that Kubernetes reads as the same.
fn fingerprint(toleration: &Value) -> Result<String> {
    let seconds = toleration.get("tolerationSeconds")?.integer()?;
    Ok(format!("{:?} {seconds:?}", Toleration::read(toleration)?))
}

impl Limits {
    pub fn new(nvca: &Nvca) -> Self {
        Self {
            kata: nvca.attributes.kata,
            helm: nvca.flags.helm_limits,
            container: nvca.flags.container_limits,
        }
    }
}
