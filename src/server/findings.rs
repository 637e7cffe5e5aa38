//! Logs and counts what the guard finds. Its warnings and denials reach only the agent or a
//! controller, so this is where an administrator learns of them.

use tracing::info;

use crate::admission::{Note, Request};
use crate::telemetry::METRICS;
use crate::text::clip;

/// One line a review, however many findings it has.
pub fn record(request: &Request, findings: &[Note]) {
    if findings.is_empty() {
        return;
    }
    let mut texts = Vec::new();
    for Note { rule, mode, text } in findings {
        let labels = [("rule", *rule), ("mode", *mode)];
        METRICS.guard_findings.get_or_create(&labels).inc();
        texts.push(format!("{mode}: {text}"));
    }
    info!(
        kind = clip(&request.kind, 253),
        namespace = clip(&request.namespace, 253),
        name = clip(&request.name, 253),
        user = clip(&request.user, 253),
        findings = clip(&texts.join("; "), 2000),
        "the guard found faults"
    );
}
