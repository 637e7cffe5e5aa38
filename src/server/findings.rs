//! Logs and counts what the guard finds, and the signs of a newer agent. A warning or a denial
//! reaches only the agent or a controller, so this is where an administrator learns of them.

use tracing::{info, warn};

use crate::admission::{Request, Verdict};
use crate::finding::{Finding, Id};
use crate::policy::guard::{Mode, Rule};
use crate::telemetry::METRICS;
use crate::telemetry::logs::Throttle;
use crate::text::clip;

/// One line a review, however many findings it has.
pub fn record(request: &Request, verdict: &Verdict) {
    let mut texts = Vec::new();
    for finding in verdict.all_findings() {
        if finding.id == Id::SeveralUtilsPods {
            record_sign(request, finding);
        }
        let Some(rule) = Rule::of(finding.id) else {
            continue;
        };
        let mode = if finding.is_error() {
            Mode::Enforce
        } else {
            Mode::Warn
        };
        let labels = [("rule", rule.name()), ("mode", mode.name())];
        METRICS.guard_findings.get_or_create(&labels).inc();
        let path = finding.path.as_deref().unwrap_or_default();
        texts.push(format!("{}: {} at {path}", mode.name(), finding.rule()));
    }
    if texts.is_empty() {
        return;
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

fn record_sign(request: &Request, sign: &Finding) {
    static LOG: Throttle = Throttle::new();
    METRICS.unknown.get_or_create(&[("kind", "feature")]).inc();
    if LOG.allows() {
        warn!(
            namespace = clip(&request.namespace, 253),
            feature = sign.message,
            "the agent may expect a feature that this webhook does not have"
        );
    }
}
