//! What the commands print, in each format, and the exit status that goes with it.
//!
//! `check` and `scan` give their findings to a [`Report`] as they come. The others make an [`Answer`].

mod answer;
mod digest;
mod format;
mod prose;
mod spot;
mod stream;

use std::fmt;

use serde::Serialize;

pub use self::answer::{Answer, AnswerFormat};
use self::digest::Digest;
use self::format::{Ending, Format, Renderer};
use self::prose::Style;
use self::spot::{Locator, Spot};
use self::stream::Stream;
pub use self::stream::print;
use crate::finding::{Finding, Id, Place, Severity, Subject, Unreadable};
use crate::simulate::{Admission, Assumption};

/// How to report.
#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// The report's format
    #[arg(short = 'o', long = "output", default_value = "text")]
    format: Format,
    /// Print errors and warnings alone
    #[arg(short, long)]
    pub quiet: bool,
    /// Print every finding and every change
    #[arg(short, long, conflicts_with = "quiet")]
    pub verbose: bool,
    /// Exit 1 on a warning too
    #[arg(long)]
    pub warnings_as_errors: bool,
    /// `auto` colours a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub color: clap::ColorChoice,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Summary {
    objects: usize,
    changed: usize,
    /// Refused objects, and errors that belong to no one object.
    refused: usize,
    warnings: usize,
    unreadable: usize,
    /// Warnings and notes that an author has asked not to see.
    silenced: usize,
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            objects,
            changed,
            refused,
            warnings,
            unreadable,
            silenced,
        } = self;
        write!(
            out,
            "Objects: {objects}, changed: {changed}, refused: {refused}, warnings: {warnings}, unreadable: {unreadable}"
        )?;
        if *silenced > 0 {
            write!(out, ", silenced: {silenced}")?;
        }
        Ok(())
    }
}

/// What is to be made of warnings. Each chart may have its own.
#[derive(Default)]
pub struct Warnings {
    pub ignored: Vec<Id>,
    pub are_errors: bool,
}

pub struct Report {
    pub warnings: Warnings,
    has_fatal_warning: bool,
    /// Whether some input was rightly not checked.
    has_passed_over: bool,
    locator: Locator,
    /// Of the assumptions, for one line at the end.
    briefs: Vec<String>,
    output: Output,
    out: Stream,
    renderer: Box<dyn Renderer>,
    summary: Summary,
    assumptions: Vec<String>,
    attached: Vec<(&'static str, String)>,
    /// Of the chart at hand.
    digest: Digest,
}

impl Report {
    pub fn new(output: &Output) -> Self {
        Self {
            warnings: Warnings::default(),
            has_fatal_warning: false,
            has_passed_over: false,
            locator: Locator::default(),
            briefs: Vec::new(),
            output: *output,
            out: Stream::new(),
            renderer: format::renderer(output),
            summary: Summary::default(),
            assumptions: Vec::new(),
            attached: Vec::new(),
            digest: Digest::default(),
        }
    }

    /// States a guess that the verdicts rest on, once.
    pub fn assume(&mut self, assumption: &str) {
        if self.assumptions.iter().all(|known| known != assumption) {
            self.assumptions.push(assumption.into());
            self.remark(Style::Dim, &format!("Assumed: {assumption}"));
        }
    }

    /// Like [`Self::assume`], but a person gets the whole sentence only on request.
    pub fn assume_briefly(&mut self, Assumption { brief, full }: &Assumption) {
        if self.output.verbose {
            self.assume(full);
        } else if !self.assumptions.contains(full) {
            self.assumptions.push(full.clone());
            if !brief.is_empty() && !self.briefs.contains(brief) {
                self.briefs.push(brief.clone());
            }
        }
    }

    pub fn pass_over(&mut self, reason: &str) {
        self.has_passed_over = true;
        self.remark(Style::Dim, reason);
    }

    /// Reports an object with its findings and its changes.
    pub fn add(&mut self, admission: &mut Admission) {
        self.sift(admission);
        self.count(admission);
        let spots = Vec::from_iter(
            admission
                .findings
                .iter()
                .map(|finding| self.record(&admission.subject, finding)),
        );
        self.describe(admission, &spots);
        self.renderer.object(&mut self.out, admission);
    }

    /// Reports a finding that is not among those of an admission.
    pub fn add_finding(&mut self, subject: &Subject, finding: &Finding) {
        if self.silences(subject, finding) {
            return;
        }
        self.summary.refused += usize::from(finding.is_error());
        let spot = self.record(subject, finding);
        self.describe_finding(subject, finding, &spot);
    }

    pub fn add_unreadable(&mut self, unreadable: Unreadable) {
        self.summary.unreadable += 1;
        let Unreadable { place, message } = &unreadable;
        self.say(Style::Red, &format!("{place}: {message}"));
        self.renderer.unreadable(&mut self.out, unreadable);
    }

    /// A line of prose, for the formats that a person reads.
    pub fn print(&mut self, line: &str) {
        self.remark(Style::Plain, line);
    }

    /// One more top-level field of the JSON format.
    pub fn attach(&mut self, key: &'static str, value: &impl Serialize) {
        self.attached.push((key, self.out.json(value)));
    }

    /// Chart values, which are the whole of the YAML format. Text shows them if they are news.
    pub fn print_values(&mut self, values: &str, are_news: bool) {
        if self.output.format == Format::Yaml {
            self.out.write(values);
        } else if are_news {
            values.lines().for_each(|line| self.print(line));
        }
    }

    /// For a caller that reports findings in groups, and counts its objects itself.
    pub fn set_counts(&mut self, objects: usize, changed: usize, refused: usize) {
        self.summary.objects = objects;
        self.summary.changed = changed;
        self.summary.refused = refused;
    }

    /// A failed `helm template` leaves an empty pipe, which must not pass.
    pub fn add_empty(&mut self, place: Place) {
        let message = "holds no Kubernetes objects".into();
        self.add_unreadable(Unreadable { place, message });
    }

    /// Whether there was neither an object nor a reason for that.
    pub fn is_empty(&self) -> bool {
        self.summary.objects + self.summary.unreadable + self.summary.refused == 0
            && !self.has_passed_over
    }

    /// Ends the output, and returns the exit status.
    pub fn finish(mut self, not_checked: &str) -> anyhow::Result<u8> {
        let summary = self.summary;
        let fails = summary.refused > 0 || self.has_fatal_warning;
        let status = if summary.unreadable > 0 {
            2
        } else {
            u8::from(fails)
        };
        let style = if status == 0 {
            Style::Green
        } else {
            Style::Red
        };
        self.remark(style, &summary.to_string());
        if !self.briefs.is_empty() {
            self.remark(
                Style::Dim,
                &format!("Assumed: {} (--verbose says more)", self.briefs.join(", ")),
            );
        }
        self.remark(Style::Dim, &format!("Not checked: {not_checked}"));
        let ending = Ending {
            summary,
            assumptions: &self.assumptions,
            not_checked,
            attached: &self.attached,
        };
        self.renderer.finish(&mut self.out, &ending);
        self.out.finish().map(|()| status)
    }

    fn count(&mut self, admission: &Admission) {
        let allowed = admission.is_allowed();
        self.summary.objects += 1;
        self.summary.changed += usize::from(allowed && !admission.changes.is_empty());
        self.summary.refused += usize::from(!allowed);
    }

    /// Takes out the findings that are silenced.
    fn sift(&mut self, admission: &mut Admission) {
        admission
            .findings
            .retain(|finding| !self.silences(&admission.subject, finding));
    }

    /// A refusal is never silenced.
    fn silences(&mut self, subject: &Subject, finding: &Finding) -> bool {
        let mut ignored = self.warnings.ignored.iter().chain(&subject.place.ignored);
        let is_silenced = !finding.is_error() && ignored.any(|id| *id == finding.id);
        self.summary.silenced += usize::from(is_silenced);
        is_silenced
    }

    /// Counts a finding, and gives it to the formats that programs read.
    fn record(&mut self, subject: &Subject, finding: &Finding) -> Spot {
        if finding.severity == Severity::Warning {
            self.summary.warnings += 1;
            self.has_fatal_warning |= self.output.warnings_as_errors || self.warnings.are_errors;
        }
        let spot = self.locator.find(&subject.place, finding);
        if !self.output.quiet || finding.severity != Severity::Note {
            self.renderer
                .finding(&mut self.out, subject, finding, &spot);
        }
        spot
    }
}
