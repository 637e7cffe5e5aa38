//! Status conditions.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::text::clip;

/// Builds a new list of conditions from the stored one, so that an unchanged status compares equal.
pub struct Conditions<'a> {
    stored: &'a [Condition],
    generation: Option<i64>,
    now: Time,
    pub list: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    pub fn new(stored: &'a [Condition], generation: Option<i64>, now: Timestamp) -> Self {
        Self {
            stored,
            generation,
            now: super::whole_seconds(now),
            list: Vec::new(),
        }
    }

    pub fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        let status = if holds { "True" } else { "False" };
        let same = self
            .stored
            .iter()
            .find(|old| old.type_ == kind && old.status == status);
        self.list.push(Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: clip(message, 2000),
            observed_generation: self.generation,
            last_transition_time: same
                .map_or(&self.now, |old| &old.last_transition_time)
                .clone(),
        });
    }

    pub fn holding(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
        conditions
            .iter()
            .find(|condition| condition.type_ == kind && condition.status == "True")
    }
}
