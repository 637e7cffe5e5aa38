//! What a command that answers one question prints: lines for a person, or JSON.

mod compare;
mod explain;
mod pod;
mod status;

use std::ops::ControlFlow;

use serde::Serialize;

use super::stream::Stream;
use crate::text::printable;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum AnswerFormat {
    Text,
    Json,
}

/// Scripts read the JSON, so fields are only ever added.
pub trait Answer: Serialize {
    fn lines(&self) -> Vec<String>;

    /// Breaks if nobody reads the output any more.
    fn print(&self, format: AnswerFormat) -> anyhow::Result<ControlFlow<()>> {
        let mut out = Stream::new();
        match format {
            AnswerFormat::Json => out.write(&(serde_json::to_string_pretty(self)? + "\n")),
            AnswerFormat::Text => self
                .lines()
                .iter()
                .for_each(|line| out.write(&(printable(line) + "\n"))),
        }
        out.flush()
    }
}
