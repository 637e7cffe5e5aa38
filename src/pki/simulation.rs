//! Replicas, a store and API servers in simulated time, with the real plans and certificates.
//!
//! After each tick it checks the invariant of [`super::rotation`], and what a finished revocation
//! promises.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;

use super::bundle::{self, Entry, Registration};
use super::issue::Authority;
use super::managed::{self, Leaves};
use super::revocation::{self, Progress, Revoking};
use super::rotation::{Claim, Mode, Observed, Peer, Rotation, Step};
use super::tests::{HOST, at, registration};
use super::{Identity, anchors};
use crate::api::RevocationStatus;
use crate::testing::seeded;

/// A tick is a second.
const TICKS: usize = 130;
const SETTLE: Duration = Duration::from_secs(6);
/// With the skew between two clocks, it stays below the settle time.
const API_LAG: usize = 4;
/// By then a first install has filled the bundles.
const INSTALLED: usize = 15;
const REPLICA_TIMEOUT: usize = 12;
const REPLICAS: usize = 3;
const LEAF_LIFETIME: Duration = Duration::from_secs(9);
const CA_LIFETIME: Duration = Duration::from_secs(48);

/// What the API server stores.
#[derive(Clone)]
struct Store {
    secret: Versioned<Vec<Authority>>,
    registrations: [Registration; 2],
    leases: [Lease; REPLICAS],
    request: Versioned<Option<RevocationStatus>>,
}

#[derive(Clone, Default)]
struct Lease {
    claim: Claim,
    renewed: usize,
}

#[derive(Clone, Default)]
struct Versioned<T> {
    version: u32,
    value: T,
}

impl<T> Versioned<T> {
    fn set(&mut self, value: T) {
        self.version += 1;
        self.value = value;
    }

    fn compare_and_swap(&mut self, seen: &Self, value: T) {
        if self.version == seen.version {
            self.set(value);
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Restart,
    /// It keeps serving for this long, but neither hears from the API server nor reaches it.
    CutOff(usize),
    /// Each of its next writes is lost by its bit of the mask, as in a crash between two of them.
    LoseWrites(u16),
}

#[derive(Clone, Copy, Debug, Default)]
struct Quirk {
    /// By how many seconds its clock is off.
    skew: f64,
    /// Its watches run a tick behind.
    lags: bool,
}

#[derive(Clone, Debug, Default)]
struct Script {
    /// When, and to which replica.
    faults: Vec<(usize, usize, Fault)>,
    quirks: [Quirk; REPLICAS],
    secret_deleted_at: Option<usize>,
    revoked_at: Option<usize>,
    /// From then on the first replica is cut off, until it is evicted.
    stranded_at: Option<usize>,
}

/// The safeguards, which some tests weaken to show that the simulation notices.
#[derive(Clone, Copy)]
struct Safeguards {
    settle: Duration,
    evicts: bool,
}

const ALL_SAFEGUARDS: Safeguards = Safeguards {
    settle: SETTLE,
    evicts: true,
};

struct Replica {
    index: usize,
    settle: Duration,
    rotation: Rotation,
    leaves: Leaves,
    step: Step,
    clear_since: Option<Timestamp>,
    /// The tick whose store it last saw.
    seen: usize,
    cut_off_until: usize,
    lost_writes: u16,
}

impl Replica {
    fn start(index: usize, settle: Duration, tick: usize) -> Self {
        Self {
            index,
            settle,
            rotation: Rotation::new(Mode::Publish, settle),
            leaves: Leaves::new(vec![HOST.into()], LEAF_LIFETIME),
            step: Step::default(),
            clear_since: None,
            seen: tick,
            cut_off_until: 0,
            lost_writes: 0,
        }
    }

    fn restart(&mut self, tick: usize) {
        *self = Self::start(self.index, self.settle, tick);
    }

    fn is_connected(&self, tick: usize) -> bool {
        tick >= self.cut_off_until
    }

    fn served(&self) -> Option<&Identity> {
        let is_ready = self.step.unready.is_none();
        self.step.serving.as_ref().filter(|_| is_ready)
    }

    fn peers(&self, view: &Store) -> Vec<Peer> {
        let peer = |lease: &Lease| Peer {
            name: "replica".into(),
            claim: lease.claim.clone(),
            live: self.seen < lease.renewed + REPLICA_TIMEOUT,
        };
        view.leases.iter().map(peer).collect()
    }

    fn write_lands(&mut self, tick: usize) -> bool {
        let is_lost = self.lost_writes & 1 == 1;
        self.lost_writes >>= 1;
        self.is_connected(tick) && !is_lost
    }

    /// What every replica does.
    fn act(&mut self, view: &Store, store: &mut Store, tick: usize, now: Timestamp) {
        let peers = self.peers(view);
        let observed = Observed {
            registrations: Some(&view.registrations),
            missing: None,
            peers: self.is_connected(tick).then_some(&peers),
            requests: Some(view.request.value.as_slice()),
        };
        let cas = &view.secret.value;
        let offer = |revoking: &Revoking, serving: Option<&Identity>| {
            self.leaves.offer(cas, revoking, serving, now).unwrap()
        };
        self.step = self.rotation.plan(&observed, offer, now);

        if self.write_lands(tick) {
            store.leases[self.index] = Lease {
                claim: self.step.claim.clone(),
                renewed: tick,
            };
        }
        if let Some(cas) = managed::plan(cas, &self.step.revoking, CA_LIFETIME, now).unwrap()
            && self.write_lands(tick)
        {
            store.secret.compare_and_swap(&view.secret, cas);
        }
        for write in self.step.writes.clone() {
            let mut stored = store.registrations.iter_mut();
            let stored = stored.find(|one| one.title == write.title).unwrap();
            if self.write_lands(tick) && stored.resource_version == write.resource_version {
                *stored = Registration {
                    resource_version: format!("{tick}-{}", self.index),
                    ..write
                };
            }
        }
    }

    /// What only the leader does.
    fn lead(&mut self, view: &Store, store: &mut Store, tick: usize, now: Timestamp) {
        let Some(stored) = &view.request.value else {
            return;
        };
        let cas = view.secret.value.iter();
        let progress = Progress {
            registrations: &view.registrations,
            missing: None,
            stored: &cas.map(|ca| ca.cert.key_id.clone()).collect(),
            next: self.step.next.as_ref(),
            peers: Some(&self.peers(view)),
            addressees: &BTreeSet::new(),
            settle: self.settle,
        };
        let status = revocation::advance(stored, None, &progress, &mut self.clear_since, now);
        if status != *stored && self.write_lands(tick) {
            store.request.compare_and_swap(&view.request, Some(status));
        }
    }
}

struct Simulation<'a> {
    script: &'a Script,
    safeguards: Safeguards,
    replicas: Vec<Replica>,
    /// The store as it was at the start of each tick.
    history: Vec<Store>,
    served_issuers: BTreeSet<String>,
}

impl<'a> Simulation<'a> {
    /// Fails at the first moment at which an admission could have, or a revoked CA was trusted.
    fn run(script: &'a Script, safeguards: Safeguards) -> Result<Self, String> {
        let empty = Store {
            secret: Versioned::default(),
            registrations: ["mutating", "validating"].map(|title| registration(title, &[])),
            leases: Default::default(),
            request: Versioned::default(),
        };
        let start = |index| Replica::start(index, safeguards.settle, 0);
        let mut simulation = Self {
            script,
            safeguards,
            replicas: (0..REPLICAS).map(start).collect(),
            history: vec![empty],
            served_issuers: BTreeSet::new(),
        };
        for tick in 0..TICKS {
            let mut store = simulation.history[tick].clone();
            simulation.strike(&mut store, tick);
            simulation.act(&mut store, tick);
            simulation.history.push(store);
            simulation.check_trust(tick)?;
            simulation.check_revocation(tick)?;
        }
        Ok(simulation)
    }

    fn strike(&mut self, store: &mut Store, tick: usize) {
        let script = self.script;
        if script.secret_deleted_at == Some(tick) {
            store.secret.set(Vec::new());
        }
        if script.revoked_at == Some(tick) {
            store.request.set(Some(RevocationStatus::default()));
        }
        if script.stranded_at == Some(tick) {
            self.replicas[0].cut_off_until = TICKS;
        }
        for (_, index, fault) in script.faults.iter().filter(|(when, ..)| *when == tick) {
            let replica = &mut self.replicas[*index];
            match *fault {
                Fault::Restart => replica.restart(tick),
                Fault::CutOff(ticks) => {
                    replica.cut_off_until = replica.cut_off_until.max(tick + ticks);
                }
                Fault::LoseWrites(mask) => replica.lost_writes = mask,
            }
        }
        for (replica, lease) in self.replicas.iter_mut().zip(&store.leases) {
            if self.safeguards.evicts && tick - lease.renewed >= REPLICA_TIMEOUT * 3 / 4 {
                replica.restart(tick);
            }
        }
    }

    fn act(&mut self, store: &mut Store, tick: usize) {
        let mut has_leader = false;
        for (replica, quirk) in self.replicas.iter_mut().zip(self.script.quirks) {
            if replica.is_connected(tick) {
                replica.seen = replica.seen.max(tick.saturating_sub(quirk.lags.into()));
            }
            let view = &self.history[replica.seen];
            let now = at(tick as f64 + quirk.skew);
            replica.act(view, store, tick, now);
            if !has_leader && replica.is_connected(tick) && replica.served().is_some() {
                has_leader = true;
                replica.lead(view, store, tick, now);
            } else {
                replica.clear_since = None;
            }
        }
    }

    /// The entries that an API server may still be using.
    fn entries_in_use(&self) -> Vec<&Entry> {
        let recent = self.history.iter().rev().take(API_LAG + 1);
        let entries = recent.flat_map(|store| bundle::entries(&store.registrations));
        entries.collect()
    }

    fn check_trust(&mut self, tick: usize) -> Result<(), String> {
        let mut entries = self.entries_in_use();
        // During a first install, an API server with an empty bundle has nothing that could work.
        entries.retain(|entry| tick > INSTALLED || !entry.bundle.is_empty());
        let mut issuers = Vec::new();
        for identity in self.replicas.iter().filter_map(Replica::served) {
            let roots = entries.iter().flat_map(|entry| &entry.bundle);
            let anchors = anchors(&identity.chain(), roots, at(tick as f64));
            let trusts = |entry: &&Entry| entry.bundle.iter().any(|ca| anchors.contains(ca));
            let issuer = &identity.leaf.issuer;
            if !entries.iter().all(trusts) {
                return Err(format!(
                    "at tick {tick} a chain from {issuer} is not trusted"
                ));
            }
            issuers.push(issuer.clone());
        }
        self.served_issuers.extend(issuers);
        Ok(())
    }

    fn finished_revocation(&self) -> Option<&RevocationStatus> {
        let request = self.history.last()?.request.value.as_ref();
        request.filter(|request| revocation::is_done(request))
    }

    fn check_revocation(&self, tick: usize) -> Result<(), String> {
        let Some(request) = self.finished_revocation() else {
            return Ok(());
        };
        let entries = self.entries_in_use();
        let trusted = entries.iter().flat_map(|entry| &entry.bundle);
        let stored = self.history[tick + 1].secret.value.iter();
        let mut cas = trusted.chain(stored.map(|ca| &ca.cert));
        match cas.find(|ca| request.revoked_keys.contains(&ca.key_id)) {
            Some(ca) => Err(format!(
                "at tick {tick} the revoked {} is there",
                ca.subject
            )),
            None => Ok(()),
        }
    }
}

fn script() -> impl Strategy<Value = Script> {
    let fault = prop_oneof![
        Just(Fault::Restart),
        (1..6_usize).prop_map(Fault::CutOff),
        any::<u16>().prop_map(Fault::LoseWrites)
    ];
    let quirk = || (-0.45..0.45, any::<bool>()).prop_map(|(skew, lags)| Quirk { skew, lags });
    (
        prop::collection::vec((0..TICKS, 0..REPLICAS, fault), 0..30),
        [quirk(), quirk(), quirk()],
        prop::option::of(10..TICKS),
        prop::option::weighted(0.7, 10..TICKS / 2),
        prop::option::of(10..TICKS / 2),
    )
        .prop_map(
            |(faults, quirks, secret_deleted_at, revoked_at, stranded_at)| Script {
                faults,
                quirks,
                secret_deleted_at,
                revoked_at,
                stranded_at,
            },
        )
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn every_ready_replica_stays_trusted_and_every_revocation_ends(script in script()) {
        let simulation = Simulation::run(&script, ALL_SAFEGUARDS).map_err(TestCaseError::fail)?;
        let served = simulation.served_issuers.len();
        prop_assert!(served >= 4, "only {served} CAs were served");
        let revoked = simulation.finished_revocation().map_or(0, |done| done.revoked_keys.len());
        prop_assert_eq!(revoked > 0, script.revoked_at.is_some());
    }
}

fn fails_only_without(script: &Script, weakened: Safeguards) {
    assert_eq!(Simulation::run(script, ALL_SAFEGUARDS).err(), None);
    let failure = Simulation::run(script, weakened).err().unwrap();
    assert!(failure.contains("is not trusted"), "{failure}");
}

#[test]
fn the_simulation_catches_replicas_that_do_not_wait() {
    let hasty = Safeguards {
        settle: Duration::from_secs(1),
        ..ALL_SAFEGUARDS
    };
    let deletion = Script {
        secret_deleted_at: Some(20),
        ..Default::default()
    };
    fails_only_without(&deletion, hasty);
    let revocation = Script {
        revoked_at: Some(20),
        ..Default::default()
    };
    fails_only_without(&revocation, hasty);
}

#[test]
fn the_simulation_catches_a_cut_off_replica_that_is_left_in_the_service() {
    let script = Script {
        stranded_at: Some(19),
        revoked_at: Some(20),
        ..Default::default()
    };
    let lenient = Safeguards {
        evicts: false,
        ..ALL_SAFEGUARDS
    };
    fails_only_without(&script, lenient);
}
