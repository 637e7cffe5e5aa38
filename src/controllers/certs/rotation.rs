//! The loop that decides what this replica serves. It does no I/O itself, so a slow API server never delays it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tracing::{info, warn};

use super::presented::Presented;
use super::requests::Requests;
use super::sources::{CertificateSource, SourceState, managed};
use super::{Configurations, OPERATOR_CONFIGURATION};
use crate::config::{Source, Tls};
use crate::k8s::{Cluster, ReconcileHandle, Signal};
use crate::pki::bundle::Registration;
use crate::pki::managed::Revoking;
use crate::pki::rotation::{Mode, Observed, Rotation, Step};
use crate::pki::{Identity, KeyId, to_pem};
use crate::replicas::{Leases, Member, PeerTracker, Replica, Report};
use crate::telemetry::logs::Once;
use crate::telemetry::{METRICS, Readiness};

/// Dates pass and CAs settle with no event to say so.
const TICK: Duration = Duration::from_millis(500);

/// All that the rotation loop saw and decided in its last tick, for the reconcilers to act on.
#[derive(Clone, Default, PartialEq)]
pub struct CertificateState {
    pub step: Step,
    pub source_failure: Option<String>,
    pub publish_failure: Option<String>,
    pub registrations: Option<Vec<Registration>>,
    pub missing: Option<String>,
    /// `None` unless the Leases are known to be current.
    pub replicas: Option<Vec<Replica>>,
    pub revoking: Revoking,
    /// The CAs in the CA Secret.
    pub stored: BTreeSet<KeyId>,
}

/// The running certificate machinery.
pub struct Certificates {
    pub certificate_state: watch::Receiver<CertificateState>,
    pub configurations: Option<Configurations>,
    pub leases: Option<Leases>,
}

/// What only a replica of an installation has.
struct Membership {
    member: Member,
    peers: PeerTracker,
    requests: Requests,
    report: watch::Sender<Report>,
    writes: watch::Sender<Vec<Registration>>,
    /// Apart from the main signal: a write's stamp changes with each tick, and would wake the loop for ever.
    writes_changed: Signal,
    publisher: ReconcileHandle,
}

struct RotationLoop {
    source: CertificateSource,
    rotation: Rotation,
    configurations: Option<Configurations>,
    membership: Option<Membership>,
    presented: Arc<Presented>,
    readiness: Readiness,
    certificate_state: watch::Sender<CertificateState>,
    signal: Signal,
    in_use: Option<Identity>,
    failure_log: Once,
    waiting_log: Once,
}

impl Certificates {
    pub fn start(
        tls: &Tls,
        source: &Source,
        cluster: Option<&Cluster>,
        member: Option<&Member>,
        presented: Arc<Presented>,
        readiness: &Readiness,
    ) -> anyhow::Result<Self> {
        readiness.expect("certificate", "starting");
        let signal = member
            .map(|member| member.signal.clone())
            .unwrap_or_default();
        let (sender, certificate_state) = watch::channel(CertificateState::default());
        let (watched, mode) = match (member, source) {
            (Some(member), Source::CertManager(issuer)) if issuer.cainjector => {
                (Some(&*member.installation.name), Mode::Prune)
            }
            (Some(member), _) => (Some(&*member.installation.name), Mode::Publish),
            (None, Source::Secret(_)) => (Some(OPERATOR_CONFIGURATION), Mode::Follow),
            (None, _) => (None, Mode::Follow),
        };
        let configurations = cluster
            .zip(watched)
            .map(|(cluster, name)| Configurations::watch(cluster, name, &signal));
        let (membership, leases) = member
            .zip(configurations.as_ref())
            .map(|(member, configurations)| {
                let report = watch::Sender::new(Report {
                    source: source.name().into(),
                    ..Default::default()
                });
                let (leases, peers) =
                    Leases::start(member, tls.replica_timeout, report.subscribe(), readiness);
                let (writes, writes_changed) = (watch::Sender::default(), Signal::default());
                let publisher = configurations.publish(member, &writes_changed, writes.subscribe());
                let requests = Requests::start(member, tls.settle_time, certificate_state.clone());
                if !matches!(source, Source::Managed(_)) {
                    managed::clear_away(member, certificate_state.clone());
                }
                (
                    Membership {
                        member: member.clone(),
                        peers,
                        requests,
                        report,
                        writes,
                        writes_changed,
                        publisher,
                    },
                    leases,
                )
            })
            .unzip();

        let mut changes = signal.listen();
        let mut rotation_loop = RotationLoop {
            source: CertificateSource::start(source, cluster, member, &signal, &certificate_state)?,
            rotation: Rotation::new(mode, tls.settle_time),
            configurations: configurations.clone(),
            membership,
            presented,
            readiness: readiness.clone(),
            certificate_state: sender,
            signal,
            in_use: None,
            failure_log: Once::default(),
            waiting_log: Once::default(),
        };
        tokio::spawn(async move {
            loop {
                rotation_loop.tick(Timestamp::now());
                changes.wait(TICK).await;
            }
        });
        Ok(Self {
            certificate_state,
            configurations,
            leases,
        })
    }
}

impl RotationLoop {
    fn tick(&mut self, now: Timestamp) {
        let mut snapshot = self
            .configurations
            .as_ref()
            .map(Configurations::snapshot)
            .unwrap_or_default();
        let revoking = self
            .membership
            .as_ref()
            .map_or(Some(Revoking::default()), |membership| {
                membership.requests.revoking()
            });
        if self.membership.is_none() && (snapshot.forbidden || self.configurations.is_none()) {
            snapshot.registrations = Some(Vec::new());
        }
        // A chain is not taken up before it is known whether its CA is being revoked.
        let registrations = snapshot.registrations.filter(|_| revoking.is_some());
        let mut revoking = revoking.unwrap_or_default();
        let listed = registrations
            .iter()
            .flatten()
            .flat_map(|registration| &registration.revoked);
        for keys in [
            &mut revoking.condemned,
            &mut revoking.retired,
            &mut revoking.revoked,
        ] {
            keys.extend(listed.clone().chain(self.rotation.revoked()).cloned());
        }
        let replicas = self
            .membership
            .as_mut()
            .and_then(|membership| membership.peers.replicas());
        let peers: Option<Vec<_>> = replicas.as_ref().map(|all| {
            all.iter()
                .filter(|r| r.live)
                .map(|r| r.report.claim.clone())
                .collect()
        });

        let SourceState { offer, failure } =
            self.source.look(&revoking, self.rotation.serving(), now);
        let (missing, peers) = (snapshot.missing.as_deref(), peers.as_deref());
        let mut step = self.rotation.plan(
            &Observed {
                offer: &offer,
                registrations: registrations.as_deref(),
                missing,
                peers,
                revoking: &revoking,
            },
            now,
        );

        self.presented.set(step.serving.as_ref());
        let cause = failure.as_ref().or(snapshot.failure.as_ref());
        let explain =
            |reason: &String| cause.map_or(reason.clone(), |cause| format!("{reason}: {cause}"));
        self.readiness
            .set("certificate", step.unready.as_ref().map(explain));
        self.announce(&step, failure.as_deref());
        let writes = std::mem::take(&mut step.writes);
        if let Some(membership) = &self.membership {
            membership.share(&step, writes);
        }
        let is_managed = matches!(self.source, CertificateSource::Managed(_));
        let certificate_state = CertificateState {
            step,
            source_failure: failure,
            publish_failure: self
                .membership
                .as_ref()
                .and_then(|membership| membership.publisher.get()),
            registrations,
            missing: snapshot.missing,
            replicas,
            revoking,
            stored: offer
                .cas
                .iter()
                .filter(|_| is_managed)
                .map(|ca| ca.key_id.clone())
                .collect(),
        };
        if *self.certificate_state.borrow() != certificate_state {
            self.certificate_state.send_replace(certificate_state);
            self.signal.raise();
        }
    }

    /// Logs, metrics and Events for what has changed since the last round.
    fn announce(&mut self, step: &Step, failure: Option<&str>) {
        let events = self
            .membership
            .as_ref()
            .map(|membership| &membership.member.events);
        if let Some(cause) = self.failure_log.changed(failure) {
            warn!(
                cause,
                "the certificate source is unusable; the last good certificate, if any, stays"
            );
            METRICS
                .certificate_reloads
                .get_or_create(&[("result", "rejected")])
                .inc();
            events.inspect(|events| events.warning("CertificateRejected", cause));
        }
        if let Some(reason) = self
            .waiting_log
            .changed(step.waiting.as_deref().filter(|_| step.unready.is_none()))
        {
            info!(reason, "a new certificate waits");
        }
        let can_publish = self
            .membership
            .as_ref()
            .is_none_or(|membership| membership.publisher.get().is_none());
        METRICS
            .trust_published
            .set((step.waiting.is_none() && can_publish).into());
        if let Some(identity) = self
            .rotation
            .serving()
            .filter(|serving| self.in_use.as_ref() != Some(serving))
        {
            let leaf = &identity.leaf;
            info!(issuer = leaf.issuer, not_after = %leaf.not_after, "serving a certificate");
            METRICS
                .certificate_reloads
                .get_or_create(&[("result", "loaded")])
                .inc();
            METRICS.certificate_start.set(leaf.not_before.as_second());
            METRICS.certificate_expiry.set(leaf.not_after.as_second());
            if let (Some(events), Some(_)) = (events, self.in_use.replace(identity.clone())) {
                events.normal(
                    "CertificateRenewed",
                    &format!(
                        "serving a certificate from {}, valid until {}",
                        leaf.issuer, leaf.not_after
                    ),
                );
            }
        }
    }
}

impl Membership {
    fn share(&self, step: &Step, writes: Vec<Registration>) {
        self.report.send_modify(|report| {
            report.chain = step
                .serving
                .as_ref()
                .map(|identity| to_pem(&identity.chain()))
                .unwrap_or_default();
            report.waiting.clone_from(&step.waiting);
            report.claim.clone_from(&step.claim);
        });
        if *self.writes.borrow() != writes {
            self.writes.send_replace(writes);
            self.writes_changed.raise();
        }
    }
}
