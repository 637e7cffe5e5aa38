//! Keeps the `AdmissionServer`: the one place that says whether the webhook is healthy.
//!
//! The replica that writes the conditions also exports them as a metric, so the alerts cannot
//! disagree with them.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::node::v1::RuntimeClass;
use tokio::sync::watch;

use crate::api::{
    AdmissionServer, Condition, Conditions, ProxyStatus, ReplicaStatus, ServerStatus, whole_seconds,
};
use crate::controllers::certs::CertificateState;
use crate::k8s::{
    Cache, Lean, Reconciler, Watch, add_common, create, failing_watches, owned_by, replace_status,
    spawn_reconciler,
};
use crate::pki::bundle::{self, Registration};
use crate::pki::{Cert, chain_end, distrust};
use crate::policy::settings::Nvca;
use crate::replicas::{Member, Replica};
use crate::telemetry::METRICS;

/// The condition that admissions work.
pub const READY: &str = "Ready";
pub const ROLLING_OUT: &str = "RollingOut";
const SETTLING: &str = "Settling";
const NO_CA: &str = "NoCA";
/// The reasons for which a false condition is no ill health.
pub const HARMLESS_REASONS: [&str; 3] = [ROLLING_OUT, SETTLING, NO_CA];

/// A watch that breaks and resumes within this time is no news.
const WATCH_GRACE: Duration = Duration::from_secs(15);

/// Why a condition is false.
#[derive(Clone, PartialEq)]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }
}

/// A condition that only some settings call for.
pub struct Check {
    pub condition: &'static str,
    /// The reason and the message while it is true.
    pub reason: &'static str,
    pub message: &'static str,
    pub fault: Box<dyn Fn() -> Option<Fault> + Send + Sync>,
}

#[derive(Clone, Default, PartialEq)]
pub struct ProxyReport {
    pub status: ProxyStatus,
    /// Why the settings are not in force everywhere.
    pub pending: Option<Fault>,
}

pub fn keep_status(
    member: &Member,
    source: &'static str,
    certificates: watch::Receiver<CertificateState>,
    proxy: Option<watch::Receiver<ProxyReport>>,
    checks: Vec<Check>,
) {
    let stored = Watch::new("status", member.cluster.own::<AdmissionServer>())
        .named(&member.installation.name)
        .raising(&member.signal)
        .polled()
        .spawn(|server| server);
    let reconciler = StatusReconciler {
        member: member.clone(),
        source,
        stored,
        certificates,
        proxy,
        checks,
    };
    spawn_reconciler(&member.signal, reconciler);
}

/// With Kata on, the API server refuses every pod to which we give a class that does not exist.
pub fn check_runtime_class(member: &Member, nvca: &Nvca) -> Option<Check> {
    if !(nvca.enabled && nvca.attributes.kata) {
        return None;
    }
    let name = nvca.kata_gpu_class.clone();
    let api = member.cluster.all::<Lean<RuntimeClass>>();
    let class = Watch::new("gpu-runtime-class", api)
        .named(&name)
        .raising(&member.signal)
        .spawn(drop);
    let fault = move || match class.current() {
        Some(None) => Some(Fault::new("NotFound", missing_runtime_class(&name))),
        Some(Some(())) => None,
        None => Some(Fault::new(SETTLING, class.view().unread()?)),
    };
    Some(Check {
        condition: "RuntimeClassFound",
        reason: "Found",
        message: "Kata's RuntimeClass exists",
        fault: Box::new(fault),
    })
}

pub fn missing_runtime_class(name: &str) -> String {
    format!(
        "KataRuntimeIsolation is on but the RuntimeClass {name} does not exist, so function pods \
         are refused; install Kata or remove the attribute"
    )
}

struct StatusReconciler {
    member: Member,
    source: &'static str,
    stored: Cache<AdmissionServer>,
    certificates: watch::Receiver<CertificateState>,
    proxy: Option<watch::Receiver<ProxyReport>>,
    checks: Vec<Check>,
}

impl Reconciler for StatusReconciler {
    const NAME: &'static str = "status";

    async fn step(&mut self) -> anyhow::Result<()> {
        let certificates = self.certificates.borrow().clone();
        let replicas = certificates.replicas.iter().flatten();
        let live: Vec<_> = replicas.filter(|replica| replica.live).collect();
        if !self.is_reporter(&live) {
            METRICS.condition.clear();
            return Ok(());
        }
        // The metric does not wait for the object, whose CRD may be missing.
        let stored = self.stored.current();
        let server = stored.as_ref().and_then(Option::as_ref);
        let status = self.status(server, &certificates, &live, Timestamp::now());

        let api = self.member.cluster.own();
        match stored {
            // Before the status, since a policy that demands a label may refuse that write too.
            Some(Some(server)) if !self.member.common().is_on(&server.metadata) => {
                add_common(&api, &server.metadata, self.member.common()).await?;
            }
            Some(Some(mut server)) if server.status.as_ref() != Some(&status) => {
                server.status = Some(status);
                replace_status(&api, &server).await?;
            }
            Some(None) => {
                let owner = self.member.owner().await?;
                let server = AdmissionServer {
                    metadata: owned_by(owner, &self.member.installation.name, self.member.common()),
                    spec: Default::default(),
                    status: None,
                };
                create(&api, server).await?;
            }
            Some(Some(_)) | None => {}
        }
        Ok(())
    }
}

impl StatusReconciler {
    /// The leader reports. With no replica ready there is no leader, and that is when the status
    /// matters most, so the first replica stands in.
    fn is_reporter(&self, live: &[&Replica]) -> bool {
        let Some(first) = live.first() else {
            return false;
        };
        let leadership = &self.member.leadership;
        let none_is_ready = live.iter().all(|one| one.report.unready.is_some());
        leadership.is_held()
            || (leadership.is_vacant() && none_is_ready && first.name == self.member.name)
    }

    fn status(
        &self,
        server: Option<&AdmissionServer>,
        certificates: &CertificateState,
        live: &[&Replica],
        now: Timestamp,
    ) -> ServerStatus {
        let registrations = certificates.registrations.as_deref().unwrap_or_default();
        let replicas: Vec<_> = live
            .iter()
            .map(|one| replica_status(one, registrations))
            .collect();
        let is_served = |ca: &&Cert| {
            live.iter()
                .any(|replica| replica.report.claim.serving.contains(&ca.key_id))
        };
        ServerStatus {
            conditions: self.conditions(server, certificates, live, now),
            source: self.source.into(),
            certificate_not_after: replicas
                .iter()
                .filter_map(|replica| replica.not_after.clone())
                .min(),
            ca_not_after: bundle::certs(registrations)
                .filter(is_served)
                .map(|ca| whole_seconds(ca.not_after))
                .min(),
            replicas,
            proxy: self.proxy.as_ref().map(|all| all.borrow().status.clone()),
        }
    }

    /// Also sets the metric.
    fn conditions(
        &self,
        server: Option<&AdmissionServer>,
        certificates: &CertificateState,
        live: &[&Replica],
        now: Timestamp,
    ) -> Vec<Condition> {
        let stored = server.and_then(|server| server.status.as_ref());
        let stored = stored.map_or(&[][..], |status| &status.conditions);
        let generation = server.and_then(|server| server.metadata.generation);
        let mut conditions = Conditions::new(stored, generation, now);
        let mut set = |condition: &'static str, fault: Option<Fault>, reason, message: &str| {
            METRICS
                .condition
                .get_or_create(&[("condition", condition)])
                .set(fault.is_none().into());
            match fault {
                Some(fault) => conditions.set(condition, false, fault.reason, &fault.message),
                None => conditions.set(condition, true, reason, message),
            }
        };

        let ready = live.iter().filter(|one| one.report.unready.is_none());
        set(
            READY,
            unready(certificates, live, now),
            "Serving",
            &format!("{} of {} replicas are ready", ready.count(), live.len()),
        );
        set(
            "CertificateValid",
            invalid(certificates, now),
            "Valid",
            "the certificate is in date and matches its key",
        );
        set(
            "TrustPublished",
            unpublished(certificates),
            "Published",
            "every caBundle trusts the certificate",
        );
        set(
            "WatchesHealthy",
            failing_watch(),
            "Watching",
            "the leader's view of the cluster is current",
        );
        if let Some(proxy) = &self.proxy {
            set(
                "ProxyApplied",
                proxy.borrow().pending.clone(),
                "Applied",
                "every picked namespace has the present settings",
            );
        }
        for check in &self.checks {
            let fault = (check.fault)();
            set(check.condition, fault, check.reason, check.message);
        }
        conditions.list
    }
}

fn replica_status(
    Replica { name, report, .. }: &Replica,
    registrations: &[Registration],
) -> ReplicaStatus {
    let chain = Cert::parse_bundle(report.chain.as_bytes());
    ReplicaStatus {
        name: name.clone(),
        ready: report.unready.is_none(),
        source: report.source.clone(),
        message: report.unready.clone().or(report.waiting.clone()),
        issuer: chain.first().map(|leaf| leaf.issuer.clone()),
        ca_keys: report.claim.serving.iter().cloned().collect(),
        not_after: chain_end(&chain, bundle::certs(registrations))
            .map(|last| whole_seconds(last.not_after)),
    }
}

/// Ready means that admissions work: API servers call us, some replica gets the calls, and they
/// accept each replica that does.
fn unready(certificates: &CertificateState, live: &[&Replica], now: Timestamp) -> Option<Fault> {
    if let Some(configuration) = &certificates.missing {
        let message = format!("{configuration} does not exist, so objects are admitted unchecked");
        return Some(Fault::new("ConfigurationMissing", message));
    }
    let mut ready = live
        .iter()
        .filter(|replica| replica.report.unready.is_none())
        .peekable();
    if ready.peek().is_none() {
        let first = live.first()?;
        let awaited = first.report.unready.as_ref()?;
        let message = format!("{} waits for {awaited}", first.name);
        return Some(Fault::new("NoReadyReplica", message));
    }
    for replica in ready {
        let chain = Cert::parse_bundle(replica.report.chain.as_bytes());
        for registration in certificates.registrations.iter().flatten() {
            if let Some(cause) = distrust(&chain, registration, now) {
                let message = format!("{}: {cause}", replica.name);
                return Some(Fault::new("NotTrusted", message));
            }
        }
    }
    None
}

fn invalid(certificates: &CertificateState, now: Timestamp) -> Option<Fault> {
    if let Some(failure) = &certificates.source_failure {
        return Some(Fault::new("SourceUnusable", failure));
    }
    let Some(identity) = &certificates.step.serving else {
        return Some(no_certificate());
    };
    if !identity.leaf.is_in_date(now) {
        let message = "waiting for a certificate that is in date";
        return Some(Fault::new("OutOfDate", message));
    }
    None
}

fn unpublished(certificates: &CertificateState) -> Option<Fault> {
    let step = &certificates.step;
    if let Some(configuration) = &certificates.missing {
        let message = format!("waiting for {configuration} to exist");
        return Some(Fault::new("ConfigurationMissing", message));
    }
    if let Some(failure) = &certificates.publish_failure {
        return Some(Fault::new("WriteFailed", failure));
    }
    if let Some(waiting) = &step.waiting {
        return Some(Fault::new(SETTLING, waiting));
    }
    if step.serving.is_none() {
        return Some(no_certificate());
    }
    if step.claim.serving.is_empty() {
        let message = "the source has no ca.crt and no caBundle has its CA; \
            API servers use their own trust roots";
        return Some(Fault::new(NO_CA, message));
    }
    None
}

fn failing_watch() -> Option<Fault> {
    let mut failing = failing_watches().into_iter();
    let watch = failing.find(|watch| watch.since.elapsed() > WATCH_GRACE)?;
    let message = format!("the watch {} fails: {}", watch.name, watch.cause);
    Some(Fault::new("WatchFailing", message))
}

fn no_certificate() -> Fault {
    Fault::new("NoCertificate", "waiting for a certificate")
}
