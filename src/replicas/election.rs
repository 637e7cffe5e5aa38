//! One ready replica is the leader, for the writes that need a single author. No admission depends on it.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use tokio::sync::watch;
use tracing::info;

use super::{INSTALLATION, Member};
use crate::k8s::{Cache, Reconciler, create, owned_by, replace, spawn_reconciler};
use crate::telemetry::{METRICS, Readiness};

#[derive(Clone, Default)]
pub struct Leadership(watch::Sender<State>);

#[derive(Default)]
struct State {
    held_until: Option<Instant>,
    vacant: bool,
}

impl Leadership {
    /// It lapses by itself before another replica may take over, so a frozen leader wakes up as a follower.
    pub fn is_held(&self) -> bool {
        self.0
            .borrow()
            .held_until
            .is_some_and(|until| Instant::now() < until)
    }

    /// Nobody leads, as when no replica is ready.
    pub fn is_vacant(&self) -> bool {
        self.0.borrow().vacant
    }
}

pub(super) fn start(
    member: &Member,
    leases: Cache<Lease>,
    replica_timeout: Duration,
    readiness: &Readiness,
) {
    let term = replica_timeout.min(Duration::from_secs(15));
    let election = Election {
        member: member.clone(),
        leases,
        readiness: readiness.clone(),
        term,
        seen: None,
        renewed: None,
    };
    spawn_reconciler(&member.signal, election);
}

struct Election {
    member: Member,
    leases: Cache<Lease>,
    readiness: Readiness,
    term: Duration,
    /// The Lease's version, and when it was first seen.
    seen: Option<(Option<String>, Instant)>,
    renewed: Option<Instant>,
}

impl Reconciler for Election {
    const NAME: &'static str = "election";

    async fn step(&mut self) -> anyhow::Result<()> {
        let Self { member, term, .. } = self;
        let (name, leadership) = (&member.installation.name, &member.leadership);
        METRICS.leader.set(leadership.is_held().into());
        let Some(stored) = Some(self.leases.view())
            .filter(|view| view.synced)
            .map(|view| view.items.get(name).cloned())
        else {
            return Ok(());
        };
        let version = stored.as_ref().and_then(Lease::resource_version);
        self.seen.take_if(|(seen, _)| *seen != version);
        let unchanged_for = self
            .seen
            .get_or_insert((version, Instant::now()))
            .1
            .elapsed();
        let holder = stored
            .as_ref()
            .and_then(|lease| lease.spec.as_ref()?.holder_identity.as_ref());
        let (mine, ready) = (
            holder == Some(&member.name),
            self.readiness.missing().is_none(),
        );
        let vacant = holder.is_none() || unchanged_for > *term;
        leadership.0.send_modify(|state| {
            *state = State {
                held_until: state.held_until.filter(|_| ready && (mine || vacant)),
                vacant,
            }
        });

        let renewal_due = self.renewed.is_none_or(|at| at.elapsed() > *term / 4);
        let must_write = if mine {
            renewal_due || !ready
        } else {
            vacant && ready
        };
        if !must_write {
            return Ok(());
        }
        let spec = Some(LeaseSpec {
            holder_identity: ready.then(|| member.name.clone()),
            lease_duration_seconds: term.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..Default::default()
        });
        let (began, api) = (Instant::now(), member.cluster.own());
        if let Some(stored) = stored {
            replace(&api, &Lease { spec, ..stored }).await?;
        } else {
            let mut lease = Lease {
                metadata: owned_by(member.owner().await?, name),
                spec,
            };
            lease.labels_mut().insert(INSTALLATION.into(), name.clone());
            create(&api, lease).await?;
        }
        self.renewed = Some(began);
        if ready != leadership.is_held() {
            info!("this replica is the leader");
        }
        leadership.0.send_replace(State {
            held_until: ready.then(|| began + *term * 3 / 4),
            vacant: !ready,
        });
        Ok(())
    }
}
