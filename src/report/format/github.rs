//! GitHub's workflow commands, which annotate a pull request.

use super::{Ending, Event, Located, Output, Renderer, Stream, message, relative};
use crate::finding::Severity;
use crate::text::printable;

pub struct Github {
    out: Stream,
    is_quiet: bool,
}

impl Github {
    pub fn new(output: &Output) -> Self {
        Self {
            out: Stream::new(),
            is_quiet: output.quiet,
        }
    }
}

impl Renderer for Github {
    fn take(&mut self, event: Event) {
        for located in event.into_findings() {
            self.out.write(&annotation(&located));
        }
    }

    fn finish(mut self: Box<Self>, ending: &Ending) -> anyhow::Result<()> {
        if !self.is_quiet {
            self.out.write(&format!("{}\n", ending.summary));
        }
        self.out.finish()
    }
}

/// One line, whatever the finding holds.
fn annotation(located: &Located) -> String {
    let Located { finding, spot, .. } = located;
    let command = match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "notice",
    };
    let place = spot.file.as_ref().map_or(String::new(), |file| {
        format!("file={},line={},", property(&relative(file)), spot.line)
    });
    let title = property(&finding.id.to_string());
    format!(
        "::{command} {place}title={title}::{}\n",
        data(&message(located))
    )
}

fn data(text: &str) -> String {
    printable(text).replace('%', "%25")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
