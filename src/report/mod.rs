//! What the commands print, in each format, and the exit status that goes with it.
//!
//! `check` and `scan` give their findings to a [`Report`] as they come. It counts them, and passes them on as
//! [`Event`]s to the renderer of one format. The other commands make an [`Answer`].
mod answer;
mod event;
mod format;
mod spot;
mod stream;
mod summary;
mod terminal;

use serde::Serialize;

pub use self::answer::{Answer, AnswerFormat};
use self::event::{ChartVerdict, Ending, Event, Grouping, Located};
use self::format::{Format, Renderer};
use self::spot::Locator;
pub use self::stream::print;
use self::summary::Tally;
pub use self::terminal::Terminal;
use crate::finding::{Finding, Id, Place, Severity, Subject, Unreadable};
use crate::simulate::chart::Sink;
use crate::simulate::{Admission, Assumption};

/// Past this many findings a chart is read no further, which bounds the memory that they take.
const MAX_CHART_FINDINGS: usize = 20_000;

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

/// What is to be made of warnings. Each chart may have its own.
#[derive(Default)]
pub struct Warnings {
    pub ignored: Vec<Id>,
    pub are_errors: bool,
}

pub struct Report {
    pub warnings: Warnings,
    output: Output,
    tally: Tally,
    locator: Locator,
    /// Each is stated once.
    assumptions: Vec<String>,
    renderer: Box<dyn Renderer>,
}

impl Report {
    pub fn new(output: &Output) -> Self {
        Self {
            warnings: Warnings::default(),
            output: *output,
            tally: Tally::default(),
            locator: Locator::default(),
            assumptions: Vec::new(),
            renderer: format::renderer(output),
        }
    }

    /// States a guess that the verdicts rest on.
    pub fn assume(&mut self, full: &str) {
        self.add_assumption(full, None);
    }

    /// Like [`Self::assume`], but a person gets the whole sentence only on request.
    pub fn assume_briefly(&mut self, assumption: &Assumption) {
        self.add_assumption(&assumption.full, Some(&assumption.brief));
    }

    fn add_assumption(&mut self, full: &str, brief: Option<&str>) {
        if self.assumptions.iter().all(|known| known != full) {
            self.assumptions.push(full.into());
            self.renderer.take(Event::Assumption { full, brief });
        }
    }

    pub fn pass_over(&mut self, reason: &str) {
        self.tally.has_passed_over = true;
        self.renderer.take(Event::PassedOver(reason));
    }

    /// Reports an object with its findings and its changes.
    pub fn add(&mut self, admission: &mut Admission) {
        self.add_object(admission, Grouping::AtOnce);
    }

    /// Reports a finding that is not among those of an admission.
    pub fn add_finding(&mut self, subject: &Subject, finding: &Finding) {
        self.add_lone_finding(subject, finding, Grouping::AtOnce);
    }

    pub fn add_unreadable(&mut self, unreadable: Unreadable) {
        self.tally.summary.unreadable += 1;
        self.renderer.take(Event::Unreadable(&unreadable));
    }

    /// A failed `helm template` leaves an empty pipe, which must not pass.
    pub fn add_empty(&mut self, place: Place) {
        let message = "holds no Kubernetes objects".into();
        self.add_unreadable(Unreadable { place, message });
    }

    /// A line of prose, for the formats that a person reads.
    pub fn print(&mut self, line: &str) {
        self.renderer.take(Event::Remark(line));
    }

    /// One more top-level field of the JSON format.
    pub fn attach(&mut self, key: &'static str, value: &impl Serialize) -> anyhow::Result<()> {
        let json = serde_json::to_string(value)?;
        self.renderer.take(Event::Attachment { key, json });
        Ok(())
    }

    /// Chart values, which are the whole of the YAML format. Text shows them if they are news.
    pub fn print_values(&mut self, text: &str, are_news: bool) {
        self.renderer.take(Event::Values { text, are_news });
    }

    /// For a caller that reports findings in groups, and counts its objects itself.
    pub fn set_counts(&mut self, objects: usize, changed: usize, refused: usize) {
        let summary = &mut self.tally.summary;
        (summary.objects, summary.changed, summary.refused) = (objects, changed, refused);
    }

    /// Whether there was neither an object nor a reason for that.
    pub fn is_empty(&self) -> bool {
        self.tally.is_empty()
    }

    /// Ends the output, and returns the exit status.
    pub fn finish(self, not_checked: &str) -> anyhow::Result<u8> {
        let status = self.tally.exit_status();
        self.renderer.finish(&Ending {
            summary: self.tally.summary,
            passes: status == 0,
            assumptions: &self.assumptions,
            not_checked,
        })?;
        Ok(status)
    }

    fn add_object(&mut self, admission: &mut Admission, grouping: Grouping) {
        let Admission {
            subject, findings, ..
        } = admission;
        findings.retain(|finding| !self.silences(subject, finding));
        self.tally.count_object(admission, grouping);

        let findings = admission.findings.iter();
        let findings =
            findings.filter_map(|finding| self.locate(&admission.subject, finding, grouping));
        let findings = findings.collect();
        self.renderer.take(Event::Object {
            admission,
            findings,
            grouping,
        });
    }

    fn add_lone_finding(&mut self, subject: &Subject, finding: &Finding, grouping: Grouping) {
        if self.silences(subject, finding) {
            return;
        }
        self.tally.summary.refused += usize::from(finding.is_error());
        if let Some(located) = self.locate(subject, finding, grouping) {
            self.renderer.take(Event::Finding(located.into(), grouping));
        }
    }

    /// A refusal is never silenced.
    fn silences(&mut self, subject: &Subject, finding: &Finding) -> bool {
        let mut ignored = self.warnings.ignored.iter().chain(&subject.place.ignored);
        let is_silenced = !finding.is_error() && ignored.any(|id| *id == finding.id);
        self.tally.summary.silenced += usize::from(is_silenced);
        is_silenced
    }

    /// Counts a finding, and finds its line unless it is not to be shown.
    fn locate(
        &mut self,
        subject: &Subject,
        finding: &Finding,
        grouping: Grouping,
    ) -> Option<Located> {
        let warnings_are_errors = self.output.warnings_as_errors || self.warnings.are_errors;
        self.tally
            .count_finding(finding.severity, warnings_are_errors, grouping);

        let is_shown = finding.severity != Severity::Note || !self.output.quiet;
        is_shown.then(|| Located {
            spot: self.locator.find(&subject.place, finding),
            subject: subject.clone(),
            finding: finding.clone(),
        })
    }
}

impl Sink for Report {
    fn object(&mut self, mut admission: Admission) {
        self.add_object(&mut admission, Grouping::WithItsChart);
    }

    fn uncreated(&mut self, mut admission: Admission) {
        admission.changes.clear();
        if !admission.is_allowed() {
            return self.object(admission);
        }
        self.tally.count_object(&admission, Grouping::WithItsChart);
        for finding in &admission.findings {
            self.add_lone_finding(&admission.subject, finding, Grouping::WithItsChart);
        }
    }

    fn finding(&mut self, subject: Subject, finding: Finding) {
        self.add_lone_finding(&subject, &finding, Grouping::WithItsChart);
    }

    fn unreadable(&mut self, unreadable: Unreadable) {
        self.add_unreadable(unreadable);
    }

    fn overflow(&self) -> Option<Finding> {
        (self.tally.chart.findings > MAX_CHART_FINDINGS).then(|| {
            Id::TooMany.finding(format!(
                "the rest was not read, after more than {MAX_CHART_FINDINGS} findings"
            ))
        })
    }

    fn end(&mut self, chart: &Subject) {
        let verdict = self.tally.end_chart();
        self.renderer.take(Event::ChartEnd(chart, verdict));
        if verdict == ChartVerdict::Empty {
            self.add_empty(chart.place.clone());
        }
    }
}
