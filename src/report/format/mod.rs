//! The output formats. Each is one file, which takes what it has a place for.

mod github;
mod json;
mod sarif;
mod text;
mod yaml;

use super::prose::Style;
use super::stream::Stream;
use super::{Output, Spot, Summary};
use crate::finding::{Finding, Id, Subject, Unreadable};
use crate::simulate::Admission;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For a person
    Text,
    /// The objects as admitted; the rest goes to standard error
    Yaml,
    /// Everything, as one object
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// Annotations for GitHub Actions
    Github,
}

pub fn renderer(output: &Output) -> Box<dyn Renderer> {
    match output.format {
        Format::Text => Box::new(text::Text::new(output)),
        Format::Yaml => Box::new(yaml::Yaml),
        Format::Json => Box::new(json::Json::new(output)),
        Format::Sarif => Box::new(sarif::Sarif::new()),
        Format::Github => Box::new(github::Github::new(output)),
    }
}

/// What is known only at the end.
pub struct Ending<'a> {
    pub summary: Summary,
    pub assumptions: &'a [String],
    pub not_checked: &'a str,
    /// More top-level fields, each already in JSON.
    pub attached: &'a [(&'static str, String)],
}

pub trait Renderer {
    /// One line for a person to read, already printable.
    fn prose(&mut self, _out: &mut Stream, _style: Style, _line: &str) {}

    fn finding(&mut self, _out: &mut Stream, _subject: &Subject, _finding: &Finding, _spot: &Spot) {
    }

    fn unreadable(&mut self, out: &mut Stream, unreadable: Unreadable) {
        let finding = Id::Unreadable.finding(unreadable.message);
        let spot = Spot::of(&unreadable.place);
        self.finding(out, &Subject::whole(unreadable.place), &finding, &spot);
    }

    fn object(&mut self, _out: &mut Stream, _admission: &Admission) {}

    fn finish(&mut self, _out: &mut Stream, _ending: &Ending) {}
}

/// A finding with all its advice, for a format that has one text for it.
fn message(subject: &Subject, finding: &Finding) -> String {
    let mut message = format!("{subject}: {}", finding.problem());
    for (label, advice) in [("Fix", &finding.fix), ("Assumes", &finding.assumption)] {
        if let Some(advice) = advice {
            message += &format!(". {label}: {advice}");
        }
    }
    crate::text::printable(&message)
}

/// A file's path as a CI system knows it: from the folder that the command runs in.
fn relative(file: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let path = std::path::Path::new(file);
    let parts = path.strip_prefix(here).unwrap_or(path).components();
    let parts = parts.filter(|part| *part != std::path::Component::CurDir);
    std::path::PathBuf::from_iter(parts).display().to_string()
}
