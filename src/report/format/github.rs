//! GitHub's workflow commands, which annotate a pull request.

use super::{Ending, Output, Renderer, Spot, Stream, message, relative};
use crate::finding::{Finding, Severity, Subject};
use crate::text::printable;

pub struct Github {
    quiet: bool,
}

impl Github {
    pub fn new(output: &Output) -> Self {
        Self {
            quiet: output.quiet,
        }
    }
}

impl Renderer for Github {
    /// One line, whatever the finding holds.
    fn finding(&mut self, out: &mut Stream, subject: &Subject, finding: &Finding, spot: &Spot) {
        let command = match finding.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "notice",
        };
        let place = spot
            .file
            .as_ref()
            .map(|file| format!("file={},line={},", property(&relative(file)), spot.line));
        let place = place.unwrap_or_default();
        let title = property(&finding.id.to_string());
        let message = data(&message(subject, finding));
        out.write(&format!("::{command} {place}title={title}::{message}\n"));
    }

    fn finish(&mut self, out: &mut Stream, ending: &Ending) {
        if !self.quiet {
            out.write(&format!("{}\n", ending.summary));
        }
    }
}

fn data(text: &str) -> String {
    printable(text).replace('%', "%25")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
