//! The loop around [`Rotation`]: it gathers what the caches hold, and hands out the decisions.
//!
//! It does no I/O itself, so a slow API server never delays it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;

use super::Configurations;
use super::announcer::Announcer;
use super::configurations::ConfigurationsSnapshot;
use super::presented::Presented;
use super::requests::Requests;
use super::sources::{self, CertificateSource, SourceState};
use crate::config::{Injector, Source, Tls};
use crate::installation::OPERATOR_CONFIGURATION;
use crate::k8s::{Cluster, ReconcileHandle, Signal};
use crate::pki::bundle::Registration;
use crate::pki::revocation::Revoking;
use crate::pki::rotation::{Mode, Observed, Obstacle, Rotation, Step};
use crate::pki::{Identity, KeyId, to_pem};
use crate::replicas::{Leases, Member, PeerTracker, Replica, Report};
use crate::telemetry::Readiness;

/// Dates pass and CAs settle with no event to say so.
const TICK: Duration = Duration::from_millis(500);

/// All that the rotation loop saw and decided in its last tick, for the reconcilers to act on.
#[derive(Clone, Default, PartialEq)]
pub struct CertificateState {
    pub step: Step,
    /// Why the source's newest certificate is of no use.
    pub source_failure: Option<String>,
    /// Why the bundles cannot be written.
    pub publish_failure: Option<String>,
    /// The webhook configurations that exist; `None` until they have been read.
    pub registrations: Option<Vec<Registration>>,
    /// One that should exist and does not.
    pub missing: Option<String>,
    /// `None` unless the Leases are known to be current.
    pub replicas: Option<Vec<Replica>>,
    /// The CAs in the CA Secret.
    pub stored: BTreeSet<KeyId>,
}

/// The running certificate machinery.
pub struct Certificates {
    pub certificate_state: watch::Receiver<CertificateState>,
    pub configurations: Option<Configurations>,
    pub leases: Option<Leases>,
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
        let signal = member.map_or_else(Signal::default, |member| member.signal.clone());
        let (state, certificate_state) = watch::channel(CertificateState::default());
        let mode = match (member, source.injector()) {
            (None, _) => Mode::Follow,
            (Some(_), Injector::Server) => Mode::Publish,
            (Some(_), Injector::Cainjector) => Mode::Prune,
        };
        let watched = match member {
            Some(member) => Some(&*member.installation.name),
            None => source.may_be_operators().then_some(OPERATOR_CONFIGURATION),
        };
        let configurations = cluster
            .zip(watched)
            .map(|(cluster, name)| Configurations::watch(cluster, name, &signal));
        let (membership, leases) = member
            .zip(configurations.as_ref())
            .map(|(member, configurations)| {
                let state = certificate_state.clone();
                Membership::start(member, tls, source, configurations, state, readiness)
            })
            .unzip();

        let mut changes = signal.listen();
        let events = member.map(|member| member.events.clone());
        let mut rotation_loop = RotationLoop {
            source: sources::start(source, cluster, member, &signal, &certificate_state)?,
            rotation: Rotation::new(mode, tls.settle_time),
            configurations: configurations.clone(),
            membership,
            presented,
            readiness: readiness.clone(),
            announcer: Announcer::new(mode, tls.settle_time, events),
            state,
            signal,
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

struct RotationLoop {
    source: Box<dyn CertificateSource>,
    rotation: Rotation,
    configurations: Option<Configurations>,
    membership: Option<Membership>,
    presented: Arc<Presented>,
    readiness: Readiness,
    announcer: Announcer,
    state: watch::Sender<CertificateState>,
    signal: Signal,
}

impl RotationLoop {
    fn tick(&mut self, now: Timestamp) {
        let snapshot = self.snapshot();
        let (replicas, requests) = match &mut self.membership {
            Some(membership) => (membership.peers.replicas(), membership.requests.statuses()),
            None => (None, Some(Vec::new())),
        };
        let peers = replicas.as_deref().map(Replica::peers);
        let observed = Observed {
            registrations: snapshot.registrations.as_deref(),
            missing: snapshot.missing.as_deref(),
            peers: peers.as_deref(),
            requests: requests.as_deref(),
        };
        let mut source = SourceState::default();
        let offer = |revoking: &Revoking, serving: Option<&Identity>| {
            source = self.source.look(revoking, serving, now);
            std::mem::take(&mut source.offer)
        };
        let mut step = self.rotation.plan(&observed, offer, now);

        self.presented.set(step.serving.as_ref());
        let cause = source.failure.as_ref().or(snapshot.failure.as_ref());
        let unready = step.unready.as_ref().map(|reason| match cause {
            Some(cause) => format!("{reason}: {cause}"),
            None => reason.clone(),
        });
        self.readiness.set("certificate", unready);

        let writes = std::mem::take(&mut step.writes);
        let mut publish_failure = None;
        if let Some(membership) = &self.membership {
            membership.share(&step, writes);
            publish_failure = membership.publisher.get();
        }
        let state = CertificateState {
            source_failure: source.failure.or_else(|| refusal(&step)),
            step,
            publish_failure,
            registrations: snapshot.registrations,
            missing: snapshot.missing,
            replicas,
            stored: source.stored,
        };
        self.announcer.announce(&state, now);
        if *self.state.borrow() != state {
            self.state.send_replace(state);
            self.signal.raise();
        }
    }

    fn snapshot(&self) -> ConfigurationsSnapshot {
        let watched = self.configurations.as_ref();
        let mut snapshot = watched.map(Configurations::snapshot).unwrap_or_default();
        // Outside an installation, configurations that we cannot read hold nothing back.
        if self.membership.is_none() && (watched.is_none() || snapshot.forbidden) {
            snapshot.registrations = Some(Vec::new());
        }
        snapshot
    }
}

/// A chain that Go refuses is the source's fault, as much as one that does not parse.
fn refusal(step: &Step) -> Option<String> {
    match step.obstacle()? {
        refused @ Obstacle::Refused(_) => Some(refused.to_string()),
        _ => None,
    }
}

/// What only a replica of an installation has.
struct Membership {
    peers: PeerTracker,
    requests: Requests,
    report: watch::Sender<Report>,
    writes: watch::Sender<Vec<Registration>>,
    /// Not the main signal: a write's stamp changes each tick, and would wake the loop for ever.
    writes_changed: Signal,
    publisher: ReconcileHandle,
}

impl Membership {
    fn start(
        member: &Member,
        tls: &Tls,
        source: &Source,
        configurations: &Configurations,
        state: watch::Receiver<CertificateState>,
        readiness: &Readiness,
    ) -> (Self, Leases) {
        let report = watch::Sender::new(Report {
            source: source.name().into(),
            ..Default::default()
        });
        let leases = Leases::start(member, tls.replica_timeout, report.subscribe(), readiness);
        let writes = watch::Sender::default();
        let writes_changed = Signal::default();
        let membership = Self {
            peers: leases.tracker(),
            requests: Requests::start(member, tls.settle_time, leases.tracker(), state),
            publisher: configurations.publish(member, &writes_changed, writes.subscribe()),
            report,
            writes,
            writes_changed,
        };
        (membership, leases)
    }

    /// Hands the claim to the Lease's reconciler, and the writes to the bundles'.
    fn share(&self, step: &Step, writes: Vec<Registration>) {
        let chain = step.serving.as_ref().map(Identity::chain);
        self.report.send_modify(|report| {
            report.chain = to_pem(chain.iter().flatten());
            report.waiting.clone_from(&step.waiting);
            report.claim.clone_from(&step.claim);
        });
        if *self.writes.borrow() != writes {
            self.writes.send_replace(writes);
            self.writes_changed.raise();
        }
    }
}
