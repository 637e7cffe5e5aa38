//! What the administrator allows some functions, found in a time that their number does not decide.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{IDENTITY_LABELS, Identity, Rule};

/// Only the Namespace's labels select an exception, because a tenant cannot write those.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exception {
    pub namespace_labels: BTreeMap<String, String>,
    /// Whole rules, and items as `rule/item`.
    pub allow: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Exceptions {
    all: Arc<[Exception]>,
    /// The positions of those whose narrowest label has this value. Without labels it is empty.
    by_value: Arc<BTreeMap<String, Vec<usize>>>,
}

impl Exceptions {
    pub fn new(all: Vec<Exception>) -> Self {
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for (position, exception) in all.iter().enumerate() {
            // An account comes before its functions there.
            let mut labels = IDENTITY_LABELS.iter().rev();
            let narrowest = labels.find_map(|key| exception.namespace_labels.get(*key));
            by_value
                .entry(narrowest.cloned().unwrap_or_default())
                .or_default()
                .push(position);
        }
        Self {
            all: all.into(),
            by_value: by_value.into(),
        }
    }

    pub fn all(&self) -> &[Exception] {
        &self.all
    }

    /// Those that select a namespace, or may if it is not known.
    pub(super) fn selecting(&self, identity: Option<&Identity>) -> Vec<&Exception> {
        let Some(identity) = identity.filter(|_| !self.all.is_empty()) else {
            return self.all.iter().collect();
        };
        let values = BTreeSet::from_iter(
            IDENTITY_LABELS
                .map(|key| identity.label(key))
                .into_iter()
                .chain([""]),
        );
        let candidates = values
            .into_iter()
            .filter_map(|value| self.by_value.get(value))
            .flatten();
        candidates
            .filter_map(|position| self.all.get(*position))
            .filter(|exception| identity.has_all(&exception.namespace_labels))
            .collect()
    }
}

impl Exception {
    /// Whether one of `exceptions` allows `item`. `None` if that depends on a Namespace that is not known.
    pub(super) fn any_allows<'a>(
        exceptions: impl Iterator<Item = &'a Self>,
        rule: Rule,
        item: &str,
        identity: Option<&Identity>,
    ) -> Option<bool> {
        let mut allowed = Some(false);
        for exception in exceptions {
            if !exception.allow.contains(rule.name()) && !exception.allow.contains(item) {
                continue;
            }
            if identity.is_some() || exception.namespace_labels.is_empty() {
                return Some(true);
            }
            allowed = None;
        }
        allowed
    }
}
