//! The output formats. Each is one file, which takes what it has a place for.

mod digest;
mod github;
mod json;
mod pen;
mod prose;
mod sarif;
mod yaml;

use super::Output;
use super::event::{Ending, Event, Located};
use super::stream::Stream;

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
        Format::Text => Box::new(prose::Prose::new(output, Stream::coloured(output.color))),
        Format::Yaml => Box::new(yaml::Yaml::new(output)),
        Format::Json => Box::new(json::Json::new(output)),
        Format::Sarif => Box::new(sarif::Sarif::new()),
        Format::Github => Box::new(github::Github::new(output)),
    }
}

pub trait Renderer {
    fn take(&mut self, event: Event);

    /// Fails if any of the output could not be written.
    fn finish(self: Box<Self>, ending: &Ending) -> anyhow::Result<()>;
}

/// A finding with all its advice, for a format that has one text for it.
fn message(located: &Located) -> String {
    let (subject, finding) = (located.heading(), &located.finding);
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
