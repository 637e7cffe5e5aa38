//! The settings of a standby: a replica that joins the NVCA operator's Service.

use std::time::Duration;

use super::reader::{Reader, Result};

#[derive(Clone, Debug)]
pub struct Standby {
    pub answer: Answer,
    /// How long to wait for the agent's server before giving our own answer.
    pub fallback_after: Duration,
    /// Whether to log why instances fail.
    pub records_failures: bool,
    /// The ConfigMap that keeps those causes too.
    pub record: Option<String>,
}

/// Whose answer the API server gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Agent,
    Own,
}

impl Standby {
    /// `None` unless `standby.answer` makes this server a standby.
    pub(super) fn read(reader: &Reader) -> Result<Option<Self>> {
        let choices = [("agent", Answer::Agent), ("self", Answer::Own)];
        let answer = reader.choice("standby.answer", &choices)?;
        let fallback_after = reader
            .duration("standby.fallbackAfter", Duration::from_millis(100))?
            .unwrap_or(Duration::from_secs(2));
        let records_failures = reader.switch("standby.recordFailures")?.unwrap_or(false);
        let record = reader.name("standby.recordConfigMap")?;
        Ok(answer.map(|answer| Self {
            record,
            answer,
            fallback_after,
            records_failures,
        }))
    }
}
