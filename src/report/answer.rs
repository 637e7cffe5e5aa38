//! What a command that answers one question prints: lines for a person, or JSON.

use serde::Serialize;

use super::print;
use crate::text::printable;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum AnswerFormat {
    Text,
    Json,
}

/// Scripts read the JSON, so fields are only ever added.
pub trait Answer: Serialize {
    fn lines(&self) -> Vec<String>;

    fn print(&self, format: AnswerFormat) -> anyhow::Result<()> {
        match format {
            AnswerFormat::Json => print(&(serde_json::to_string_pretty(self)? + "\n")),
            AnswerFormat::Text => print(&String::from_iter(
                self.lines().iter().map(|line| printable(line) + "\n"),
            )),
        }
    }
}
