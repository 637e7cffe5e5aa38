//! SARIF 2.1.0, for code scanning.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Ending, Renderer, Spot, Stream, message, relative};
use crate::finding::{Finding, Id, Subject};
use crate::report::stream::StreamedList;

const START: &str = concat!(
    r#"{"$schema":"https://json.schemastore.org/sarif-2.1.0.json","#,
    r#""version":"2.1.0","runs":[{"results":["#
);

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

pub struct Sarif {
    results: StreamedList,
    /// Those that the results name.
    rules: BTreeSet<Id>,
}

impl Sarif {
    pub fn new() -> Self {
        Self {
            results: StreamedList::after(START),
            rules: BTreeSet::new(),
        }
    }
}

impl Renderer for Sarif {
    fn finding(&mut self, out: &mut Stream, subject: &Subject, finding: &Finding, spot: &Spot) {
        self.rules.insert(finding.id);
        // Code scanning takes no result without a location.
        let path = relative(spot.file.as_ref().unwrap_or(&subject.place.file));
        let scheme = if path.starts_with('/') { "file://" } else { "" };
        let uri = format!("{scheme}{}", utf8_percent_encode(&path, ESCAPED_IN_PATH));
        let result = json!({
            "ruleId": finding.id,
            "level": finding.severity,
            "message": plain(&message(subject, finding)),
            "locations": [{
                "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": spot.line}},
            }],
        });
        self.results.push(out, &result);
    }

    fn finish(&mut self, out: &mut Stream, _: &Ending) {
        let driver = json!({
            "name": env!("CARGO_PKG_NAME"),
            "version": env!("CARGO_PKG_VERSION"),
            "rules": Vec::from_iter(self.rules.iter().copied().map(rule)),
        });
        self.results
            .end(out, &format!(r#""tool":{{"driver":{driver}}}}}]}}"#));
    }
}

fn rule(id: Id) -> Value {
    json!({
        "id": id,
        "shortDescription": plain(id.summary()),
        "help": plain(id.fix().unwrap_or(id.summary())),
        "defaultConfiguration": {"level": id.severity()},
    })
}

/// SARIF reads `[text](target)` in a message as a link, and `{0}` as a placeholder.
fn plain(text: &str) -> Value {
    json!({"text": text.replace("](", "] (").replace('{', "{{").replace('}', "}}")})
}
