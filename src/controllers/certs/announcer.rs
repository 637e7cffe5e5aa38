//! Logs, metrics and Events for what the rotation loop has decided.

use std::time::Duration;

use jiff::Timestamp;
use tracing::{info, warn};

use super::CertificateState;
use crate::pki::rotation::{Mode, Obstacle, Step};
use crate::pki::{Identity, elapsed};
use crate::replicas::Events;
use crate::telemetry::METRICS;
use crate::telemetry::logs::Once;

pub struct Announcer {
    mode: Mode,
    settle: Duration,
    events: Option<Events>,
    served: Option<Identity>,
    /// Since when the operator's configurations have not trusted its newest certificate.
    untrusted_since: Option<Timestamp>,
    failure_log: Once,
    waiting_log: Once,
    untrusted_log: Once,
}

impl Announcer {
    pub fn new(mode: Mode, settle: Duration, events: Option<Events>) -> Self {
        Self {
            mode,
            settle,
            events,
            served: None,
            untrusted_since: None,
            failure_log: Once::default(),
            waiting_log: Once::default(),
            untrusted_log: Once::default(),
        }
    }

    pub fn announce(&mut self, state: &CertificateState, now: Timestamp) {
        let step = &state.step;
        self.rejection(state.source_failure.as_deref());
        // An unready replica logs the same reason as its readiness.
        let waiting = step.waiting.as_deref().filter(|_| step.unready.is_none());
        if let Some(reason) = self.waiting_log.changed(waiting) {
            info!(reason, "a new certificate waits");
        }
        METRICS.trust_published.set(self.is_published(state).into());
        self.served(step);
        if self.mode == Mode::Follow {
            self.operators_renewal(step, now);
        }
    }

    fn is_published(&self, state: &CertificateState) -> bool {
        // Outside an installation the configurations may have any name, so none is missed.
        let lacks_configuration = state.missing.is_some() && self.mode != Mode::Follow;
        let step = &state.step;
        step.serving.is_some()
            && step.waiting.is_none()
            && step.untrusted.is_none()
            && state.publish_failure.is_none()
            && !lacks_configuration
    }

    fn rejection(&mut self, failure: Option<&str>) {
        let Some(cause) = self.failure_log.changed(failure) else {
            return;
        };
        warn!(
            cause,
            "the certificate source is unusable; the last good certificate, if any, stays"
        );
        count_reload("rejected");
        if let Some(events) = &self.events {
            events.warning("CertificateRejected", cause);
        }
    }

    fn served(&mut self, step: &Step) {
        let (Some(identity), Some(lifetime)) = (&step.serving, &step.lifetime) else {
            return;
        };
        // A renewed CA moves the end of a chain that itself stays the same.
        METRICS.certificate_start.set(lifetime.start().as_second());
        METRICS.certificate_expiry.set(lifetime.end().as_second());
        if self.served.as_ref() == Some(identity) {
            return;
        }
        let is_renewal = self.served.replace(identity.clone()).is_some();
        let issuer = &identity.leaf.issuer;
        let end = lifetime.end();
        info!(issuer, not_after = %end, "serving a certificate");
        count_reload("loaded");
        if is_renewal && let Some(events) = &self.events {
            let note = format!("serving a certificate from {issuer}, valid until {end}");
            events.normal("CertificateRenewed", &note);
        }
    }

    /// In a rollout the operator writes the bundles moments after the Secret. In its yearly renewal
    /// some versions never do, and only the length of the wait tells the two apart.
    fn operators_renewal(&mut self, step: &Step, now: Timestamp) {
        let is_held_back = step.obstacle() == Some(&Obstacle::OnlyPreviousTrusted);
        let consequence = match (&step.untrusted, &step.lifetime) {
            (Some(cause), _) => Some(format!("admissions fail: {cause}")),
            (None, Some(lifetime)) if is_held_back => Some(format!(
                "admissions will fail at {}, or as soon as this process restarts",
                lifetime.end()
            )),
            (None, _) => None,
        };
        self.untrusted_since = match consequence {
            Some(_) => self.untrusted_since.or(Some(now)),
            None => None,
        };
        let since = self.untrusted_since;
        let has_lasted = since.is_some_and(|since| elapsed(since, now) >= self.settle);
        METRICS
            .operator_certificate_untrusted
            .set(has_lasted.into());
        let lasting = consequence.as_deref().filter(|_| has_lasted);
        if let Some(consequence) = self.untrusted_log.changed(lasting) {
            warn!(
                consequence,
                "the operator's webhook configurations do not trust the certificate in its \
                 Secret; make the operator roll the agent out"
            );
        }
    }
}

fn count_reload(result: &'static str) {
    let reloads = &METRICS.certificate_reloads;
    reloads.get_or_create(&[("result", result)]).inc();
}
