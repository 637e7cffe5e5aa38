//! Everything, as one object. Scripts read it, so fields are only ever added.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Ending, Event, Located, Output, Renderer, Stream};
use crate::finding::{Finding, Severity, Subject};
use crate::object::conceal::without_secrets;
use crate::report::spot::Spot;
use crate::report::stream::StreamedList;
use crate::simulate::{Admission, Change, Refusal};

pub struct Json {
    out: Stream,
    quiet: bool,
    results: StreamedList,
    /// The lists that follow the results, each entry already encoded.
    findings: Vec<String>,
    errors: Vec<String>,
    attached: Vec<(&'static str, String)>,
}

/// An entry of `results`.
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

/// An entry of `findings`.
#[derive(Serialize)]
struct PlacedFinding<'a> {
    #[serde(flatten)]
    subject: &'a Subject,
    #[serde(flatten)]
    finding: &'a Finding,
    location: &'a Spot,
}

impl Json {
    pub fn new(output: &Output) -> Self {
        Self {
            out: Stream::new(),
            attached: Vec::new(),
            quiet: output.quiet,
            results: StreamedList::after(r#"{"results":["#),
            findings: Vec::new(),
            errors: Vec::new(),
        }
    }

    fn add_finding(
        &mut self,
        Located {
            subject,
            finding,
            spot,
        }: &Located,
    ) {
        self.findings.push(self.out.json(&PlacedFinding {
            subject,
            finding,
            location: spot,
        }));
    }

    fn add_result(&mut self, admission: &Admission) {
        let warnings = admission.findings.iter();
        let warnings = warnings.filter(|finding| finding.severity == Severity::Warning);
        let result = ObjectResult {
            subject: &admission.subject,
            allowed: admission.is_allowed(),
            denial: &admission.denial,
            warnings: warnings.map(Finding::problem).collect(),
            changes: &admission.changes,
            object: &without_secrets(&admission.object),
        };
        if !self.quiet || !result.allowed || !result.warnings.is_empty() {
            self.results.push(&mut self.out, &result);
        }
    }
}

impl Renderer for Json {
    fn take(&mut self, event: Event) {
        match event {
            Event::Object {
                admission,
                findings,
                ..
            } => {
                findings
                    .iter()
                    .for_each(|located| self.add_finding(located));
                self.add_result(admission);
            }
            Event::Finding(located, _) => self.add_finding(&located),
            Event::Unreadable(unreadable) => self.errors.push(self.out.json(unreadable)),
            Event::Attachment { key, json } => self.attached.push((key, json)),
            _ => {}
        }
    }

    fn finish(mut self: Box<Self>, ending: &Ending) -> anyhow::Result<()> {
        let out = &mut self.out;
        let fields = [
            ("findings", format!("[{}]", self.findings.join(",\n"))),
            ("errors", format!("[{}]", self.errors.join(",\n"))),
            ("assumptions", out.json(&ending.assumptions)),
            ("notChecked", out.json(&ending.not_checked)),
            ("summary", out.json(&ending.summary)),
        ];
        let fields = fields.iter().chain(&self.attached);
        let fields = Vec::from_iter(fields.map(|(key, value)| format!("{}:{value}", json!(key))));
        self.results.end(out, &(fields.join(",\n") + "}"));
        self.out.finish()
    }
}
