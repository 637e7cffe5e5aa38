//! Findings for a CI system: SARIF 2.1.0, and GitHub's workflow commands.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::check::{Finding, Severity, Subject};
use crate::text::printable;

pub const SARIF_START: &str = concat!(
    r#"{"$schema":"https://json.schemastore.org/sarif-2.1.0.json","#,
    r#""version":"2.1.0","runs":[{"results":["#
);

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

pub fn rule_id(finding: &Finding) -> String {
    format!("{}/{}", finding.stage, finding.rule.trim_start_matches('/'))
}

pub fn sarif_result(subject: &Subject, finding: &Finding) -> Value {
    let (file, line) = subject.place.editable();
    let uri = utf8_percent_encode(file.trim_start_matches("./"), ESCAPED_IN_PATH).to_string();
    // SARIF reads `[text](target)` in a message as a link.
    let message = message(subject, finding).replace("](", "] (");
    json!({
        "ruleId": rule_id(finding),
        "level": finding.severity,
        "message": {"text": message},
        "locations": [{
            "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}},
        }],
    })
}

/// What follows the results.
pub fn sarif_end(rules: &BTreeSet<String>) -> String {
    let rules: Vec<_> = rules.iter().map(|id| json!({"id": id})).collect();
    let driver = json!({
        "name": env!("CARGO_PKG_NAME"),
        "version": env!("CARGO_PKG_VERSION"),
        "rules": rules,
    });
    format!(r#""tool":{{"driver":{driver}}}}}]}}"#)
}

/// One line, whatever the finding holds.
pub fn annotation(subject: &Subject, finding: &Finding) -> String {
    let command = match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "notice",
    };
    let data = |text: &str| printable(text).replace('%', "%25");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let (file, line) = subject.place.editable();
    let file = property(file.trim_start_matches("./"));
    let title = property(&rule_id(finding));
    let message = data(&message(subject, finding));
    format!("::{command} file={file},line={line},title={title}::{message}\n")
}

fn message(subject: &Subject, finding: &Finding) -> String {
    let mut message = format!("{subject}: {}", finding.problem());
    for (label, advice) in [("Fix", &finding.fix), ("Assumes", &finding.assumption)] {
        if let Some(advice) = advice {
            message += &format!(". {label}: {advice}");
        }
    }
    message
}
