//! Each replica keeps a Lease that says what it serves, and reads those of the others.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::liveness::{Health, Liveness};
use super::{INSTALLATION, Member, election, sweeper};
use crate::k8s::{
    Cache, ReconcileHandle, Reconciler, Watch, apply, delete, owned_by, spawn_reconciler,
};
use crate::pki::rotation::{Claim, Peer};
use crate::telemetry::Readiness;

const REPORT: &str = "nvca-webhook.io/report";

/// What a replica says of itself. Other releases read it, so fields are only ever added.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Report {
    pub source: String,
    pub unready: Option<String>,
    /// Why it does not serve its source's newest certificate.
    pub waiting: Option<String>,
    /// The served chain, as PEM.
    pub chain: String,
    /// A digest of the guard's settings; empty while it is off.
    pub guard: String,
    #[serde(flatten)]
    pub claim: Claim,
}

#[derive(Clone, PartialEq)]
pub struct Replica {
    pub name: String,
    pub report: Report,
    /// It has renewed its Lease lately.
    pub live: bool,
}

impl Replica {
    /// `None` for the leader's Lease.
    pub fn read(lease: &Lease) -> Option<Self> {
        let report = serde_json::from_str(lease.annotations().get(REPORT)?).ok()?;
        Some(Self {
            name: lease.spec.as_ref()?.holder_identity.clone()?,
            report,
            live: true,
        })
    }

    /// As much of each as rotation and revocation need.
    pub fn peers(replicas: &[Self]) -> Vec<Peer> {
        let peer = |replica: &Self| Peer {
            name: replica.name.clone(),
            claim: replica.report.claim.clone(),
            live: replica.live,
        };
        replicas.iter().map(peer).collect()
    }
}

/// The Leases in the server's namespace, and the reconcilers that work on them.
pub struct Leases {
    member: Member,
    cache: Cache<Lease>,
    timeout: Duration,
    own_reconciler: ReconcileHandle,
}

impl Leases {
    pub fn start(
        member: &Member,
        timeout: Duration,
        report: watch::Receiver<Report>,
        readiness: &Readiness,
    ) -> Self {
        // Those of other installations too: a revocation must know whether there are any.
        let cache = Watch::new("leases", member.cluster.own::<Lease>())
            .labels(INSTALLATION)
            .raising(&member.signal)
            .polled()
            .spawn(|lease| lease);
        let reconciler = LeaseReconciler {
            member: member.clone(),
            cache: cache.clone(),
            timeout,
            report,
            readiness: readiness.clone(),
            written: None,
        };
        let leases = Self {
            member: member.clone(),
            cache,
            timeout,
            own_reconciler: spawn_reconciler(&member.signal, reconciler),
        };
        election::start(member, timeout, readiness);
        sweeper::start(member, leases.tracker(), timeout);
        leases
    }

    pub fn tracker(&self) -> PeerTracker {
        PeerTracker {
            installation: self.member.installation.name.clone(),
            cache: self.cache.clone(),
            liveness: Liveness::new(lease_name(&self.member), self.timeout),
        }
    }

    /// Deletes this replica's Lease, once it serves no more.
    pub async fn leave(self) {
        self.own_reconciler.stop();
        let api = self.member.cluster.own::<Lease>();
        let name = lease_name(&self.member);
        _ = tokio::time::timeout(Duration::from_secs(2), delete(&api, &name, None)).await;
    }
}

fn lease_name(member: &Member) -> String {
    if member.name.starts_with(&member.object_name("")) {
        member.name.clone()
    } else {
        member.object_name(&member.name)
    }
}

/// Feeds the cached Leases to [`Liveness`], which has the rules. Ask it often: it times a change
/// from when it is asked.
pub struct PeerTracker {
    installation: String,
    cache: Cache<Lease>,
    liveness: Liveness,
}

pub(super) struct Tracked {
    pub replica: Replica,
    pub lease: String,
    pub version: Option<String>,
    pub health: Health,
}

impl PeerTracker {
    /// Every replica of this installation, or `None` while we cannot tell which are live.
    pub fn replicas(&mut self) -> Option<Vec<Replica>> {
        let tracked = self.tracked()?.into_iter();
        Some(tracked.map(|peer| peer.replica).collect())
    }

    /// The installations that have a Lease in this namespace; `None` until that is known.
    pub fn installations(&self) -> Option<BTreeSet<String>> {
        let view = self.cache.view();
        let names = view.items.values().filter_map(installation_of).cloned();
        let own = self.installation.clone();
        view.synced.then(|| names.chain([own]).collect())
    }

    pub(super) fn tracked(&mut self) -> Option<Vec<Tracked>> {
        let view = self.cache.view();
        let now = Instant::now();
        let leases = view.items.iter();
        let ours = leases.filter(|(_, lease)| installation_of(lease) == Some(&self.installation));
        let versions = ours
            .clone()
            .map(|(name, lease)| (name.as_str(), lease.resource_version()));
        self.liveness.observe(versions, now);
        if !self.liveness.is_current(now) {
            return None;
        }
        let mut tracked = Vec::new();
        for (name, lease) in ours {
            let Some(mut replica) = Replica::read(lease) else {
                continue;
            };
            let health = self.liveness.health(name, now);
            replica.live = health < Health::Silent;
            tracked.push(Tracked {
                replica,
                lease: name.clone(),
                version: lease.resource_version(),
                health,
            });
        }
        Some(tracked)
    }
}

fn installation_of(lease: &Lease) -> Option<&String> {
    lease.labels().get(INSTALLATION)
}

/// Writes this replica's Lease when its report changes, and renews it in between.
struct LeaseReconciler {
    member: Member,
    cache: Cache<Lease>,
    timeout: Duration,
    report: watch::Receiver<Report>,
    readiness: Readiness,
    written: Option<(Report, Instant)>,
}

impl Reconciler for LeaseReconciler {
    const NAME: &'static str = "lease";

    async fn step(&mut self) -> anyhow::Result<()> {
        let report = Report {
            unready: self.readiness.missing(),
            guard: self.member.guard_digest.clone(),
            ..self.report.borrow().clone()
        };
        let renew_every = (self.timeout / 6).min(Duration::from_secs(10));
        if let Some((written, at)) = &self.written
            && *written == report
            && at.elapsed() < renew_every
        {
            return Ok(());
        }
        let member = &self.member;
        let name = lease_name(member);
        let owner = match self.known_owner(&name) {
            Some(owner) => owner,
            None => member.owner().await?,
        };
        let mut lease = Lease {
            metadata: owned_by(owner, &name, member.common()),
            spec: Some(LeaseSpec {
                holder_identity: Some(member.name.clone()),
                lease_duration_seconds: self.timeout.as_secs().try_into().ok(),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..Default::default()
            }),
        };
        lease
            .labels_mut()
            .insert(INSTALLATION.into(), member.installation.name.clone());
        lease
            .annotations_mut()
            .insert(REPORT.into(), serde_json::to_string(&report)?);
        apply(&member.cluster.own(), lease).await?;
        self.written = Some((report, Instant::now()));
        Ok(())
    }
}

impl LeaseReconciler {
    /// Spares a read of the Role at each renewal.
    fn known_owner(&self, lease: &str) -> Option<OwnerReference> {
        let view = self.cache.view();
        view.items.get(lease)?.owner_references().first().cloned()
    }
}
