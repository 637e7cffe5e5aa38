//! The newest failures, as the standbys keep them in a ConfigMap. Pure.
//!
//! The invariant: it stays within its bounds, and what must go is taken from the account that holds the most.
use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Evidence, Identity, Instance, Kind, Reason, State};

/// On the ConfigMap, which the standby's chart makes.
pub const LABEL: &str = "nvca-webhook.io/failure-record";
pub const KEY: &str = "failures.json";

const FORMAT: u32 = 1;
const MAX_ENTRIES: usize = 300;
/// A quarter of what a ConfigMap holds.
const MAX_BYTES: usize = 256 << 10;

/// The oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record(Vec<Sized>);

#[derive(Clone, Debug, PartialEq)]
struct Sized {
    entry: Entry,
    bytes: usize,
}

#[derive(Deserialize, Serialize)]
struct Stored<E> {
    format: u32,
    entries: Vec<E>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    name: String,
    namespace: String,
    kind: Kind,
    #[serde(flatten)]
    identity: Identity,
    failed_at: Timestamp,
    reason: Option<Reason>,
    evidence: Vec<Evidence>,
}

impl Record {
    /// `text` is absent until the first failure.
    pub fn parse(text: Option<&str>) -> anyhow::Result<Self> {
        let Some(text) = text else {
            return Ok(Self::default());
        };
        let broken = || format!("it is no record of failures; remove its key {KEY} to begin anew");
        let stored: Stored<serde_json::Value> =
            serde_json::from_str(text).ok().with_context(broken)?;
        ensure!(
            stored.format <= FORMAT,
            "it has the format {}, of a later release; upgrade, or remove its key {KEY}",
            stored.format
        );

        let mut record = Self::default();
        for entry in stored.entries {
            record.insert(serde_json::from_value(entry).ok().with_context(broken)?);
        }
        Ok(record)
    }

    pub fn to_text(&self) -> String {
        let entries = self.0.iter().map(|sized| &sized.entry).collect();
        serde_json::to_string(&Stored {
            format: FORMAT,
            entries,
        })
        .unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, instance: &Instance, now: Timestamp) {
        self.insert(Entry {
            name: instance.name.clone(),
            namespace: instance.namespace.clone(),
            kind: instance.kind,
            identity: instance.identity.clone(),
            failed_at: instance.ended_at.unwrap_or(now),
            reason: instance.reason.clone().map(|reason| Reason {
                fatal_events: None,
                ..reason
            }),
            evidence: instance.evidence.clone(),
        });
    }

    pub fn merge(&mut self, other: &Self) {
        other
            .0
            .iter()
            .for_each(|sized| self.insert(sized.entry.clone()));
    }

    pub fn into_instances(self) -> impl Iterator<Item = Instance> {
        self.0.into_iter().map(|Sized { entry, .. }| Instance {
            name: entry.name,
            namespace: entry.namespace,
            kind: entry.kind,
            identity: entry.identity,
            state: State::Failed,
            ended_at: Some(entry.failed_at),
            reason: entry.reason,
            evidence: entry.evidence,
            ..Instance::default()
        })
    }

    /// Each standby reports each failure, and the one that saw more stands.
    fn insert(&mut self, entry: Entry) {
        let weight = |entry: &Entry| entry.reason.as_ref().map(|reason| reason.weight);
        if let Some(known) = self
            .0
            .iter()
            .position(|known| known.entry.name == entry.name)
        {
            if weight(&self.0[known].entry) >= weight(&entry) {
                return;
            }
            self.0.remove(known);
        }

        // With the comma after it.
        let bytes = serde_json::to_string(&entry).map_or(0, |text| text.len() + 1);
        let position = self
            .0
            .partition_point(|known| known.entry.failed_at <= entry.failed_at);
        self.0.insert(position, Sized { entry, bytes });

        while self.0.len() > MAX_ENTRIES {
            self.evict(|_| 1);
        }
        while self.0.iter().map(|sized| sized.bytes).sum::<usize>() > MAX_BYTES {
            self.evict(|sized| sized.bytes);
        }
    }

    /// Removes the oldest entry of the account that holds the most, by `measure`.
    fn evict(&mut self, measure: fn(&Sized) -> usize) {
        let mut held = BTreeMap::<_, usize>::new();
        for sized in &self.0 {
            *held.entry(&sized.entry.identity.account).or_default() += measure(sized);
        }
        let most = held.values().max();
        let oldest = self
            .0
            .iter()
            .position(|sized| held.get(&sized.entry.identity.account) == most);
        self.0.remove(oldest.unwrap_or(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::{Cause, Weight};

    fn add(record: &mut Record, account: &str, number: i64, words: usize, weight: Weight) {
        let instance = Instance {
            name: format!("{account}-{number}"),
            identity: Identity {
                account: Some(account.into()),
                ..Identity::default()
            },
            reason: Some(Reason::new(Cause::Crash, weight)),
            evidence: vec![Evidence::new("Pod/p", &"\u{1}".repeat(words), None, true); 4],
            ..Instance::default()
        };
        record.add(&instance, Timestamp::from_second(number).unwrap());
    }

    #[test]
    fn ten_thousand_failures_of_one_account_stay_in_bounds_and_leave_the_others_entries() {
        for (failures, words) in [(10_000, 0), (200, 600)] {
            let mut record = Record::default();
            (0..20).for_each(|number| add(&mut record, "quiet", number, 50, Weight::Named));
            (20..failures)
                .for_each(|number| add(&mut record, "noisy", number, words, Weight::Named));

            assert!(record.0.len() <= MAX_ENTRIES && record.to_text().len() <= MAX_BYTES + 30);
            let names = Vec::from_iter(record.into_instances().map(|one| one.name));
            assert_eq!(
                names
                    .iter()
                    .filter(|name| name.starts_with("quiet"))
                    .count(),
                20
            );
            assert_eq!(names.last().unwrap(), &format!("noisy-{}", failures - 1));
        }
    }

    #[test]
    fn a_second_report_changes_an_entry_only_if_it_saw_more() {
        let mut record = Record::default();
        add(&mut record, "a", 1, 0, Weight::Named);
        let first = record.clone();
        add(&mut record, "a", 1, 9, Weight::Named);
        assert_eq!(record, first);
        add(&mut record, "a", 1, 9, Weight::Detailed);
        assert!(record != first && record.0.len() == 1);
    }

    #[test]
    fn format_1_opens_whole_and_a_later_one_is_left_alone() {
        let stored = include_str!("../../tests/fixtures/failures-format-1.json").trim();
        assert_eq!(Record::parse(Some(stored)).unwrap().to_text(), stored);

        let later = Record::parse(Some(r#"{"format": 2, "entries": [7]}"#));
        assert!(later.unwrap_err().to_string().contains("a later release"));
    }
}
