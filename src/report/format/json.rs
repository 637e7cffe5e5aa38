//! Everything, as one object. Scripts read it, so fields are only ever added.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Ending, Output, Renderer, Spot, Stream};
use crate::finding::{Finding, Severity, Subject, Unreadable};
use crate::report::stream::StreamedList;
use crate::simulate::{Admission, Change, Refusal};

pub struct Json {
    quiet: bool,
    results: StreamedList,
    /// The lists that follow the results, each entry already encoded.
    findings: Vec<String>,
    errors: Vec<String>,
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
            quiet: output.quiet,
            results: StreamedList::after(r#"{"results":["#),
            findings: Vec::new(),
            errors: Vec::new(),
        }
    }
}

impl Renderer for Json {
    fn finding(&mut self, out: &mut Stream, subject: &Subject, finding: &Finding, spot: &Spot) {
        self.findings.push(out.json(&PlacedFinding {
            subject,
            finding,
            location: spot,
        }));
    }

    fn unreadable(&mut self, out: &mut Stream, unreadable: Unreadable) {
        self.errors.push(out.json(&unreadable));
    }

    fn object(&mut self, out: &mut Stream, admission: &Admission) {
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
        if !self.quiet || !result.allowed || !result.warnings.is_empty() {
            self.results.push(out, &result);
        }
    }

    fn finish(&mut self, out: &mut Stream, ending: &Ending) {
        let fields = [
            ("findings", format!("[{}]", self.findings.join(",\n"))),
            ("errors", format!("[{}]", self.errors.join(",\n"))),
            ("assumptions", out.json(&ending.assumptions)),
            ("notChecked", out.json(&ending.not_checked)),
            ("summary", out.json(&ending.summary)),
        ];
        let fields = fields.iter().chain(ending.attached);
        let fields = Vec::from_iter(fields.map(|(key, value)| format!("{}:{value}", json!(key))));
        self.results.end(out, &(fields.join(",\n") + "}"));
    }
}
