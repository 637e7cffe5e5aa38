//! Each replica keeps a Lease that says what it serves, and reads those of the others.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Member;
use crate::k8s::{
    Cache, ReconcileHandle, Reconciler, Watch, apply, delete, owned_by, spawn_reconciler,
};
use crate::pki::rotation::Claim;
use crate::telemetry::Readiness;

/// The label on every Lease of an installation.
pub const INSTALLATION: &str = "nvca-webhook.io/installation";
const REPORT: &str = "nvca-webhook.io/report";

/// What a replica says of itself. Replicas of other releases read it, so fields are only ever added.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Report {
    pub source: String,
    pub unready: Option<String>,
    /// Why it does not serve its source's newest certificate.
    pub waiting: Option<String>,
    /// The served chain, as PEM.
    pub chain: String,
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
}

/// The running writer of this replica's Lease.
pub struct Leases {
    member: Member,
    writer: ReconcileHandle,
}

/// Tells live replicas from silent ones by when their Leases were seen to change, so no two clocks are compared.
pub struct PeerTracker {
    cache: Cache<Lease>,
    own_lease: String,
    timeout: Duration,
    heard: BTreeMap<String, (Option<String>, Instant)>,
}

impl Leases {
    pub fn start(
        member: &Member,
        timeout: Duration,
        report: watch::Receiver<Report>,
        readiness: &Readiness,
    ) -> (Self, PeerTracker) {
        let selector = format!("{INSTALLATION}={}", member.installation.name);
        let cache = Watch::new("leases", member.cluster.own::<Lease>())
            .labels(&selector)
            .raising(&member.signal)
            .polled()
            .spawn(|lease| lease);
        let peers = || PeerTracker {
            cache: cache.clone(),
            own_lease: lease_name(member),
            timeout,
            heard: BTreeMap::new(),
        };
        super::election::start(member, cache.clone(), timeout, readiness);
        spawn_reconciler(
            &member.signal,
            Sweeper {
                member: member.clone(),
                peers: peers(),
            },
        );
        let writer = LeaseReconciler {
            member: member.clone(),
            peers: peers(),
            report,
            readiness: readiness.clone(),
            written: None,
        };
        (
            Self {
                member: member.clone(),
                writer: spawn_reconciler(&member.signal, writer),
            },
            peers(),
        )
    }

    /// Deletes this replica's Lease, once it serves no more.
    pub async fn leave(self) {
        self.writer.stop();
        let (api, name) = (self.member.cluster.own::<Lease>(), lease_name(&self.member));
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

impl PeerTracker {
    /// Every replica, or `None` while this one does not hear its own Lease: then the silence may be ours.
    pub fn replicas(&mut self) -> Option<Vec<Replica>> {
        let (view, now) = (self.cache.view(), Instant::now());
        let was_current = self
            .heard
            .get(&self.own_lease)
            .is_some_and(|(_, heard)| now - *heard < self.timeout / 2);
        let heard = |(name, lease): (&String, &Lease)| {
            let version = lease.resource_version();
            let unchanged = self
                .heard
                .get(name)
                .filter(|(seen, _)| *seen == version && (was_current || *name == self.own_lease));
            (
                name.clone(),
                (version, unchanged.map_or(now, |(_, heard)| *heard)),
            )
        };
        self.heard = view.items.iter().map(heard).collect();
        let silence = |name: &str| self.heard.get(name).map(|(_, heard)| now - *heard);
        silence(&self.own_lease).filter(|silence| *silence < self.timeout / 2)?;
        let replica = |(name, lease): (&String, _)| {
            Some(Replica {
                live: silence(name)? < self.timeout,
                ..Replica::read(lease)?
            })
        };
        Some(view.items.iter().filter_map(replica).collect())
    }
}

struct LeaseReconciler {
    member: Member,
    peers: PeerTracker,
    report: watch::Receiver<Report>,
    readiness: Readiness,
    written: Option<(Report, Instant)>,
}

impl Reconciler for LeaseReconciler {
    const NAME: &'static str = "lease";

    async fn step(&mut self) -> anyhow::Result<()> {
        let Self { member, peers, .. } = self;
        let report = Report {
            unready: self.readiness.missing(),
            ..self.report.borrow().clone()
        };
        let renewal = (peers.timeout / 6).min(Duration::from_secs(10));
        if self
            .written
            .as_ref()
            .is_some_and(|(written, at)| *written == report && at.elapsed() < renewal)
        {
            return Ok(());
        }
        let known_owner = peers
            .cache
            .view()
            .items
            .get(&peers.own_lease)
            .and_then(|lease| lease.owner_references().first().cloned());
        let owner = if let Some(owner) = known_owner {
            owner
        } else {
            member.owner().await?
        };
        let spec = LeaseSpec {
            holder_identity: Some(member.name.clone()),
            lease_duration_seconds: peers.timeout.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..Default::default()
        };
        let mut lease = Lease {
            metadata: owned_by(owner, &peers.own_lease),
            spec: Some(spec),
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

/// The leader deletes the Leases of replicas that were killed, some time after they stopped counting.
struct Sweeper {
    member: Member,
    peers: PeerTracker,
}

impl Reconciler for Sweeper {
    const NAME: &'static str = "lease-sweep";

    async fn step(&mut self) -> anyhow::Result<()> {
        if self.peers.replicas().is_none() || !self.member.leadership.is_held() {
            return Ok(());
        }
        for (name, (version, heard)) in &self.peers.heard {
            if heard.elapsed() > self.peers.timeout * 2 {
                delete(&self.member.cluster.own::<Lease>(), name, version.clone()).await?;
            }
        }
        Ok(())
    }
}
