//! What `check` and `scan` print, in each format, and the exit status that goes with it.
//!
//! Results are written as they come, so that a report holds no object in memory.

mod ci;
mod digest;
mod text;

use std::collections::BTreeSet;
use std::io::{self, BufWriter, IsTerminal, Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::admission::{Change, Refusal};
use super::{Admission, Finding, Place, Severity, Stage, Subject, Unreadable};
use crate::text::printable;
pub use digest::Digest;
use text::Style;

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

/// How to report.
#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// The report's format
    #[arg(short = 'o', long = "output", default_value = "text")]
    pub format: Format,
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
}

/// An entry of `results` in JSON.
#[derive(Serialize)]
struct ObjectResult<'a> {
    #[serde(flatten)]
    subject: &'a Subject,
    allowed: bool,
    denial: &'a Option<Refusal>,
    warnings: Vec<String>,
    changes: &'a [Change],
    object: &'a Value,
}

/// An entry of `findings` in JSON.
#[derive(Serialize)]
struct PlacedFinding<'a> {
    #[serde(flatten)]
    subject: &'a Subject,
    #[serde(flatten)]
    finding: &'a Finding,
}

pub struct Report {
    output: Output,
    colour: bool,
    stdout: BufWriter<io::Stdout>,
    /// The first error in writing. Nothing is written after it.
    failure: Option<io::Error>,
    summary: Summary,
    assumptions: Vec<String>,
    /// How many entries the streamed list of JSON or SARIF has so far.
    results: usize,
    /// The lists that follow it in JSON, each entry already encoded.
    findings: Vec<String>,
    errors: Vec<String>,
    attached: Vec<(&'static str, String)>,
    /// The rules that SARIF's results name.
    rules: BTreeSet<String>,
}

impl Report {
    pub fn new(output: &Output) -> Self {
        let colour = match output.color {
            clap::ColorChoice::Auto => {
                let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
                io::stdout().is_terminal() && !declined
            }
            choice => choice == clap::ColorChoice::Always,
        };
        Self {
            output: *output,
            colour: colour && output.format == Format::Text,
            stdout: BufWriter::new(io::stdout()),
            failure: None,
            summary: Summary::default(),
            assumptions: Vec::new(),
            results: 0,
            findings: Vec::new(),
            errors: Vec::new(),
            attached: Vec::new(),
            rules: BTreeSet::new(),
        }
    }

    /// States a guess that the verdicts rest on, once.
    pub fn assume(&mut self, assumption: &str) {
        if self.assumptions.iter().all(|known| known != assumption) {
            self.assumptions.push(assumption.into());
            self.remark(Style::Dim, &format!("Assumed: {assumption}"));
        }
    }

    /// Reports an object with its findings and its changes.
    pub fn add(&mut self, admission: &Admission) {
        self.count(admission);
        for finding in &admission.findings {
            self.record(&admission.subject, finding);
        }
        self.describe(admission);
        self.write_object(admission);
    }

    /// Reports a finding that is not among those of an admission.
    pub fn add_finding(&mut self, subject: &Subject, finding: &Finding) {
        self.summary.refused += usize::from(finding.is_error());
        self.record(subject, finding);
        self.describe_finding(subject, finding);
    }

    pub fn add_unreadable(&mut self, unreadable: Unreadable) {
        self.summary.unreadable += 1;
        let Unreadable { place, message } = &unreadable;
        self.say(Style::Red, &format!("{place}: {message}"));
        if self.output.format == Format::Json {
            self.errors.push(json!(unreadable).to_string());
        } else {
            let finding = Finding::error(Stage::Input, "unreadable", unreadable.message);
            self.record(&Subject::whole(unreadable.place), &finding);
        }
    }

    /// A line of prose, for the formats that a person reads.
    pub fn print(&mut self, line: &str) {
        self.remark(Style::Plain, line);
    }

    /// One more top-level field of the JSON format.
    pub fn attach(&mut self, key: &'static str, value: &impl Serialize) {
        let json = serde_json::to_string(value);
        let json = json.unwrap_or_else(|error| self.fail(error.to_string()));
        self.attached.push((key, json));
    }

    /// Chart values, which are the whole of the YAML format. Text shows them if they are news.
    pub fn print_values(&mut self, values: &str, are_news: bool) {
        if self.output.format == Format::Yaml {
            self.write(values);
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
    }

    /// Ends the output, and returns the exit status.
    pub fn finish(mut self, not_checked: &str) -> anyhow::Result<u8> {
        let Summary {
            objects,
            changed,
            refused,
            warnings,
            unreadable,
        } = self.summary;
        let fails = refused > 0 || self.output.warnings_as_errors && warnings > 0;
        let status = if unreadable > 0 { 2 } else { u8::from(fails) };
        let counts = format!(
            "Objects: {objects}, changed: {changed}, refused: {refused}, warnings: {warnings}, \
             unreadable: {unreadable}"
        );
        self.remark(
            if status == 0 {
                Style::Green
            } else {
                Style::Red
            },
            &counts,
        );
        self.remark(Style::Dim, &format!("Not checked: {not_checked}"));
        match self.output.format {
            Format::Json => self.end_json(not_checked),
            Format::Sarif => self.end_results(&ci::sarif_end(&self.rules)),
            Format::Github if !self.output.quiet => self.write(&(counts + "\n")),
            _ => {}
        }
        match self.failure.or(self.stdout.flush().err()) {
            // A reader that has seen enough, such as `head`, is no error.
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(anyhow::Error::new(error).context("cannot write the output"))
            }
            _ => Ok(status),
        }
    }

    fn count(&mut self, admission: &Admission) {
        let allowed = admission.is_allowed();
        self.summary.objects += 1;
        self.summary.changed += usize::from(allowed && !admission.changes.is_empty());
        self.summary.refused += usize::from(!allowed);
    }

    /// Counts a finding, and gives it to the formats that programs read.
    fn record(&mut self, subject: &Subject, finding: &Finding) {
        self.summary.warnings += usize::from(finding.severity == Severity::Warning);
        if self.output.quiet && finding.severity == Severity::Note {
            return;
        }
        match self.output.format {
            Format::Json => {
                let placed = PlacedFinding { subject, finding };
                self.findings.push(json!(placed).to_string());
            }
            Format::Sarif => {
                self.rules.insert(ci::rule_id(finding));
                self.write_result(&ci::sarif_result(subject, finding));
            }
            Format::Github => self.write(&ci::annotation(subject, finding)),
            Format::Text | Format::Yaml => {}
        }
    }

    fn write_object(&mut self, admission: &Admission) {
        let warnings = admission.findings.iter();
        let warnings = warnings.filter(|finding| finding.severity == Severity::Warning);
        let result = ObjectResult {
            subject: &admission.subject,
            allowed: admission.is_allowed(),
            denial: &admission.denial,
            warnings: warnings.map(Finding::problem).collect(),
            changes: &admission.changes,
            object: &admission.object,
        };
        let has_problem = !result.allowed || !result.warnings.is_empty();
        match self.output.format {
            Format::Json if has_problem || !self.output.quiet => self.write_result(&result),
            Format::Yaml if result.allowed => {
                let title = printable(&admission.subject.to_string());
                let yaml = self.encode_yaml(&admission.object);
                self.write(&format!("---\n# {title}\n{yaml}"));
            }
            _ => {}
        }
    }

    fn encode_yaml(&mut self, object: &Value) -> String {
        serde_saphyr::to_string(object).unwrap_or_else(|error| self.fail(error.to_string()))
    }

    fn fail(&mut self, cause: String) -> String {
        self.failure.get_or_insert(io::Error::other(cause));
        String::new()
    }

    /// What stands before the streamed list. It is not written until something follows it, so that
    /// an early error leaves no half document.
    fn opening(&self) -> &'static str {
        match self.output.format {
            Format::Sarif => ci::SARIF_START,
            _ => r#"{"results":["#,
        }
    }

    fn write_result(&mut self, result: &impl Serialize) {
        self.write(if self.results == 0 {
            self.opening()
        } else {
            ","
        });
        self.results += 1;
        let json =
            serde_json::to_string(result).unwrap_or_else(|error| self.fail(error.to_string()));
        self.write("\n");
        self.write(&json);
    }

    fn end_results(&mut self, rest: &str) {
        if self.results == 0 {
            self.write(self.opening());
        }
        self.write(&format!("\n],{rest}\n"));
    }

    fn end_json(&mut self, not_checked: &str) {
        let fields = [
            ("findings", format!("[{}]", self.findings.join(",\n"))),
            ("errors", format!("[{}]", self.errors.join(",\n"))),
            ("assumptions", json!(self.assumptions).to_string()),
            ("notChecked", json!(not_checked).to_string()),
            ("summary", json!(self.summary).to_string()),
        ];
        let fields = fields.iter().chain(&self.attached);
        let fields: Vec<_> = fields
            .map(|(key, value)| format!("{}:{value}", json!(key)))
            .collect();
        self.end_results(&(fields.join(",\n") + "}"));
    }

    fn write(&mut self, text: &str) {
        if self.failure.is_none() {
            self.failure = self.stdout.write_all(text.as_bytes()).err();
        }
    }
}
