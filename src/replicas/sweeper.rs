//! The leader clears away replicas that have fallen silent.
//!
//! A pod that is cut off from the API server stays ready: it cannot tell its own trouble from an
//! outage, through which it must serve. But it learns of no new CA, and would fail admissions once
//! its own has left the bundles. The leader can tell, since it is not cut off, and evicts the pod.
//! When all replicas are cut off there is no leader, and all keep serving.

use std::time::{Duration, Instant};

use anyhow::Context;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::EvictParams;
use tracing::warn;

use super::Member;
use super::liveness::Health;
use super::peers::{PeerTracker, Tracked};
use crate::k8s::pods::is_serving;
use crate::k8s::{Reconciler, delete, describe, spawn_reconciler};
use crate::telemetry::logs::Once;

pub(super) fn start(member: &Member, peers: PeerTracker, replica_timeout: Duration) {
    let sweeper = Sweeper {
        member: member.clone(),
        peers,
        pause: replica_timeout / 24,
        swept_at: None,
        failure_log: Once::default(),
    };
    spawn_reconciler(&member.signal, sweeper);
}

struct Sweeper {
    member: Member,
    peers: PeerTracker,
    /// Between two looks at the same pods.
    pause: Duration,
    swept_at: Option<Instant>,
    failure_log: Once,
}

impl Reconciler for Sweeper {
    const NAME: &'static str = "lease-sweep";

    async fn step(&mut self) -> anyhow::Result<()> {
        // Followers keep count too, so that a new leader need not start from zero.
        let mut overdue = self.peers.tracked().unwrap_or_default();
        overdue.retain(|peer| peer.health >= Health::Overdue);
        let is_due = self.swept_at.is_none_or(|at| at.elapsed() >= self.pause);
        if !is_due || !self.member.leadership.is_held() {
            return Ok(());
        }
        let mut outcome = Ok(());
        for peer in &overdue {
            outcome = self.sweep(peer).await.and(outcome);
        }
        let failure = outcome.as_ref().err().map(describe);
        if let Some(cause) = self.failure_log.changed(failure.as_deref()) {
            self.member.events.warning("EvictionFailed", cause);
        }
        outcome?;
        self.swept_at = Some(Instant::now());
        Ok(())
    }
}

impl Sweeper {
    /// The Lease stays for as long as the pod gets traffic, so that `status` can name it.
    async fn sweep(&self, peer: &Tracked) -> anyhow::Result<()> {
        let name = &peer.replica.name;
        self.evict_if_serving(name)
            .await
            .with_context(|| format!("cannot evict the silent replica {name}"))?;
        if peer.health == Health::Gone {
            let leases = self.member.cluster.own::<Lease>();
            delete(&leases, &peer.lease, peer.version.clone()).await?;
        }
        Ok(())
    }

    /// An eviction, unlike a deletion, keeps to the disruption budget.
    async fn evict_if_serving(&self, name: &str) -> kube::Result<()> {
        let pods = self.member.cluster.own::<Pod>();
        let pod = pods.get_opt(name).await?;
        if !pod.as_ref().is_some_and(is_serving_replica) {
            return Ok(());
        }
        pods.evict(name, &EvictParams::default()).await?;
        warn!(
            pod = name,
            "evicted a replica that cannot reach the API server"
        );
        let note = format!("evicted {name}, which was ready but had stopped renewing its Lease");
        self.member.events.warning("ReplicaEvicted", &note);
        Ok(())
    }
}

/// The name comes from a Lease, so the label must bear out that the pod is one of ours. One that
/// has crashed gets no traffic, and is left with its logs.
fn is_serving_replica(pod: &Pod) -> bool {
    let app = pod.labels().get("app.kubernetes.io/name");
    app.is_some_and(|app| app == "nvca-webhook") && is_serving(pod)
}
