//! SARIF 2.1.0, for code scanning.

use std::collections::HashSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Ending, Event, Located, Renderer, Stream, message, relative};
use crate::finding::Id;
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
    out: Stream,
    results: StreamedList,
    /// Those that the results name.
    rules: HashSet<Id>,
}

impl Sarif {
    pub fn new() -> Self {
        Self {
            out: Stream::new(),
            results: StreamedList::after(START),
            rules: HashSet::new(),
        }
    }

    fn add(&mut self, located: &Located) {
        let Located {
            subject,
            finding,
            spot,
        } = located;
        self.rules.insert(finding.id);
        // Code scanning takes no result without a location.
        let path = relative(spot.file.as_deref().unwrap_or(subject.place.origin.name()));
        let scheme = if path.starts_with('/') { "file://" } else { "" };
        let uri = format!("{scheme}{}", utf8_percent_encode(&path, ESCAPED_IN_PATH));
        let result = json!({
            "ruleId": finding.id,
            "level": finding.severity,
            "message": plain(&message(located)),
            "locations": [{
                "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": spot.line}},
            }],
        });
        self.results.push(&mut self.out, &result);
    }
}

impl Renderer for Sarif {
    fn take(&mut self, event: Event) {
        event
            .into_findings()
            .iter()
            .for_each(|located| self.add(located));
    }

    fn finish(mut self: Box<Self>, _: &Ending) -> anyhow::Result<()> {
        let driver = json!({
            "name": env!("CARGO_PKG_NAME"),
            "version": env!("CARGO_PKG_VERSION"),
            "rules": Vec::from_iter(Id::ALL.iter().copied().filter(|id| self.rules.contains(id)).map(rule)),
        });
        self.results.end(
            &mut self.out,
            &format!(r#""tool":{{"driver":{driver}}}}}]}}"#),
        );
        self.out.finish()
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
