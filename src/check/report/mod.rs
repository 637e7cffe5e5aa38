//! What `check` prints.

use std::fmt::Write;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::{Admission, Unreadable};
use crate::text::printable;

const NOT_CHECKED: &str =
    "quotas, NVIDIA's own chart validation and the API server's schema checks";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const BOLD: &str = "1";
const DIM: &str = "2";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Refusals, and a diff of each change
    Text,
    /// The objects as admitted; the rest goes to standard error
    Yaml,
    /// Everything, as one object
    Json,
}

#[derive(Default, Serialize)]
struct Summary {
    objects: usize,
    changed: usize,
    refused: usize,
    warnings: usize,
    unreadable: usize,
}

/// Gathers text for standard output and standard error; the caller drains both as it goes.
pub struct Report {
    format: Format,
    colour: bool,
    summary: Summary,
    errors: Vec<Unreadable>,
    pub out: String,
    pub err: String,
}

impl Report {
    pub fn new(format: Format, colour: bool, assumptions: &[String]) -> Self {
        let colour = colour && format == Format::Text;
        let mut report = Self {
            format,
            colour,
            summary: Summary::default(),
            errors: Vec::new(),
            out: String::new(),
            err: String::new(),
        };
        if format == Format::Json {
            report.out = format!(
                r#"{{"assumptions":{},"notChecked":{},"results":["#,
                json!(assumptions),
                json!(NOT_CHECKED)
            );
        }
        assumptions
            .iter()
            .for_each(|assumption| report.say(DIM, &format!("Assumed: {assumption}")));
        report
    }

    pub fn add(&mut self, admission: &Admission) -> anyhow::Result<()> {
        let Admission {
            file,
            line,
            kind,
            name,
            made_by,
            denial,
            warnings,
            changes,
            object,
            ..
        } = admission;
        if self.format == Format::Json {
            self.out.push_str(if self.summary.objects == 0 {
                "\n"
            } else {
                ",\n"
            });
            self.out.push_str(&serde_json::to_string(admission)?);
        }
        self.summary.objects += 1;
        self.summary.changed += usize::from(denial.is_none() && !changes.is_empty());
        self.summary.refused += usize::from(denial.is_some());
        self.summary.warnings += warnings.len();

        let title = format!(
            "{file}:{line}: {kind} {name}{}",
            made_by
                .as_ref()
                .map(|maker| format!(" of {maker}"))
                .unwrap_or_default()
        );
        match (denial, self.format) {
            (Some(denial), _) => {
                self.say(RED, &format!("{title}: refused by {}", denial.route));
                denial
                    .message
                    .split("; container")
                    .enumerate()
                    .for_each(|(i, part)| {
                        self.say(
                            "",
                            &format!("  {}{part}", if i > 0 { "container" } else { "" }),
                        )
                    });
            }
            (None, Format::Text) => {
                self.say(
                    BOLD,
                    &format!(
                        "{title}: admitted {}",
                        if changes.is_empty() {
                            "unchanged"
                        } else {
                            "with changes"
                        }
                    ),
                );
                let states = changes.iter().map(|change| &change.before).chain([object]);
                let states = states
                    .filter(|_| !changes.is_empty())
                    .map(to_yaml)
                    .collect::<anyhow::Result<Vec<_>>>()?;
                changes
                    .iter()
                    .zip(states.iter().zip(states.iter().skip(1)))
                    .for_each(|(change, (old, new))| self.diff(change.route, old, new));
            }
            (None, Format::Yaml) => write!(
                self.out,
                "---\n# {}\n{}",
                printable(&title),
                to_yaml(object)?
            )?,
            (None, Format::Json) => {}
        }
        warnings
            .iter()
            .for_each(|warning| self.say(YELLOW, &format!("{title}: warning: {warning}")));
        Ok(())
    }

    pub fn add_unreadable(&mut self, error: Unreadable) {
        let line = error
            .line
            .map(|line| format!(":{line}"))
            .unwrap_or_default();
        self.say(RED, &format!("{}{line}: {}", error.file, error.message));
        self.summary.unreadable += 1;
        self.errors.push(error);
    }

    /// Returns the exit code.
    pub fn finish(&mut self) -> u8 {
        // A failed `helm template` leaves an empty pipe, which must not pass.
        if self.summary.objects + self.summary.unreadable == 0 {
            self.add_unreadable(Unreadable {
                file: "input".into(),
                line: None,
                message: "holds no Kubernetes objects".into(),
            });
        }
        if self.format == Format::Json {
            _ = writeln!(
                self.out,
                "\n],\"errors\":{},\"summary\":{}}}",
                json!(self.errors),
                json!(self.summary)
            );
        }
        let Summary {
            objects,
            changed,
            refused,
            warnings,
            unreadable,
        } = self.summary;
        let code = if unreadable > 0 {
            2
        } else {
            u8::from(refused > 0)
        };
        let counts = format!(
            "Objects: {objects}, changed: {changed}, refused: {refused}, warnings: {warnings}, unreadable: {unreadable}"
        );
        self.say(if code == 0 { GREEN } else { RED }, &counts);
        self.say(DIM, &format!("Not checked: {NOT_CHECKED}"));
        code
    }

    fn diff(&mut self, route: &str, old: &str, new: &str) {
        self.say(BOLD, &format!("  {route}"));
        let diff = TextDiff::configure()
            .timeout(Duration::from_secs(1))
            .diff_lines(old, new);
        for (index, group) in diff.grouped_ops(2).iter().enumerate() {
            if index > 0 {
                self.say(DIM, "    ...");
            }
            for change in group
                .iter()
                .flat_map(|operation| diff.iter_changes(operation))
            {
                let (style, sign) = match change.tag() {
                    ChangeTag::Delete => (RED, '-'),
                    ChangeTag::Insert => (GREEN, '+'),
                    ChangeTag::Equal => (DIM, ' '),
                };
                self.say(
                    style,
                    &format!("  {sign} {}", change.value().trim_end_matches('\n')),
                );
            }
        }
    }

    /// One line for a person to read.
    fn say(&mut self, style: &str, line: &str) {
        let target = match self.format {
            Format::Text => &mut self.out,
            Format::Yaml => &mut self.err,
            Format::Json => return,
        };
        let line = printable(line);
        _ = if self.colour && !style.is_empty() {
            writeln!(target, "\x1b[{style}m{line}\x1b[0m")
        } else {
            writeln!(target, "{line}")
        };
    }
}

fn to_yaml(object: &Value) -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string(object)?)
}
