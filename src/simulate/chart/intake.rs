//! The first stage: rendered text becomes documents, within NVIDIA's limits, and hooks are left out.
use std::collections::BTreeSet;
use std::ops::ControlFlow;

use serde_json::Value;

use super::pieces::{self, Piece};
use super::{Coverage, Found, Sink, decoding};
use crate::finding::{Id, Place, Source, Subject, Unreadable};
use crate::simulate::{Admission, template_hint};
use crate::yaml::{self, Repeats};

/// Takes a document on to the later stages.
pub type Next<'a> = &'a mut dyn FnMut(Place, Value, &mut dyn Sink);

#[derive(Default)]
pub struct Intake {
    pub coverage: Coverage,
    /// As Helm names them.
    templates: BTreeSet<String>,
    /// How many pieces count against NVIDIA's limit so far.
    pieces: usize,
    tests: usize,
    /// A limit was passed, after which nothing more is read.
    has_stopped: bool,
}

impl Intake {
    /// `helm template --output-dir` writes a file for each template.
    pub fn is_continued_by(&self, text: &str) -> bool {
        let own = self.templates.first().map(|first| chart_of(first));
        pieces::sources(text).all(|template| {
            !self.templates.contains(template) && own.is_none_or(|own| own == chart_of(template))
        })
    }

    /// A piece has one document, or none. If it is JSON objects in a row, each counts as a piece.
    pub fn read(
        &mut self,
        piece: &Piece,
        start: &Place,
        report: &mut dyn Sink,
        next: Next,
    ) -> ControlFlow<()> {
        if self.has_stopped {
            return ControlFlow::Break(());
        }
        self.templates.extend(piece.source.map(String::from));

        let mut chunks = yaml::chunks(piece.text);
        if !decoding::is_worth_reading(piece.text) {
            chunks.clear();
        }
        if piece.text.is_empty() {
            self.pieces += 1;
        } else if chunks.is_empty() {
            self.count(start, piece.text, report);
        }

        for chunk in &chunks {
            let mut place = at_line(start, chunk.line());
            place.source = Some(Source::new(chunk.text(), place.line.unwrap_or(1)));

            for document in chunk.documents(Repeats::LastWins) {
                match document.and_then(yaml::Document::into_value) {
                    Ok(hook) if decoding::is_hook(&hook) => {
                        self.leave_out(Admission::of_author(place.clone(), hook), report)
                    }
                    _ if !self.count(start, piece.text, report) => return ControlFlow::Continue(()),
                    Ok(Value::Null) => {}
                    Ok(document) => {
                        match decoding::dropped(&document).filter(|_| document.is_object()) {
                            Some(warning) => report.finding(Subject::whole(place.clone()), warning),
                            None => next(place.clone(), document, report),
                        }
                    }
                    Err(error) => {
                        self.coverage = Coverage::Partial;
                        report.unreadable(syntax_error(
                            at_line(start, error.line),
                            error.message,
                            chunk,
                        ));
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    pub fn finish(self, chart: &Subject) -> Found {
        let message = format!("tests are never created; left out: {}", self.tests);
        Vec::from_iter((self.tests > 0).then(|| (chart.clone(), Id::HooksLeftOut.finding(message))))
    }

    fn leave_out(&mut self, hook: Admission, report: &mut dyn Sink) {
        if decoding::is_test(&hook.object) {
            self.tests += 1;
        } else if report.overflow().is_none() {
            report.finding(hook.subject, decoding::never_runs());
        }
    }

    /// Returns whether the piece is within every limit.
    fn count(&mut self, place: &Place, text: &str, report: &mut dyn Sink) -> bool {
        self.pieces += 1;
        let reason_to_stop = decoding::too_many(self.pieces).or(report.overflow());
        self.has_stopped = reason_to_stop.is_some();

        let Some(finding) = reason_to_stop.or(decoding::too_large(text)) else {
            return true;
        };
        self.coverage = Coverage::Partial;
        report.finding(Subject::whole(place.clone()), finding);
        false
    }
}

fn chart_of(template: &str) -> &str {
    template.split('/').next().unwrap_or_default()
}

/// `line` counts from the piece that begins at `start`.
fn at_line(start: &Place, line: usize) -> Place {
    Place {
        line: start.line.map(|first| first + line - 1),
        ..start.clone()
    }
}

fn syntax_error(place: Place, message: String, chunk: &yaml::Chunk) -> Unreadable {
    let message = match (&place.template, place.line) {
        (Some(_), Some(line)) => format!("{message}, in line {line} of what Helm rendered"),
        _ => message + template_hint(chunk),
    };
    Unreadable { place, message }
}
