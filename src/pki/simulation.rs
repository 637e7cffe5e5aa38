//! Replicas, a store and API servers in simulated time, running the real plans on real certificates.

use std::time::Duration;

use proptest::prelude::*;

use super::bundle::{self, Registration};
use super::issue::Authority;
use super::managed::{self, Leaves, Revoking};
use super::rotation::{Claim, Mode, Observed, Rotation, Step};
use super::tests::{HOST, at, registration};
use super::{Identity, anchors};
use crate::testing::seeded;

/// A tick is a second.
const TICKS: usize = 130;
const SETTLE: u64 = 6;
/// With the skew between two clocks, it stays below the settle time.
const API_LAG: usize = 4;
const LEASE_TIMEOUT: usize = 12;
const REPLICAS: usize = 3;

#[derive(Clone)]
struct Store {
    secret: (u32, Vec<Authority>),
    registrations: [Registration; 2],
    /// Each replica's claim, and when it was last renewed.
    leases: [(Claim, usize); REPLICAS],
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Restart,
    /// It keeps serving for this long, but neither hears from the API server nor reaches it.
    CutOff(usize),
    /// Each of its next writes is lost by its bit of the mask, as in a crash between two of them.
    LoseWrites(u16),
}

struct Replica {
    rotation: Rotation,
    leaves: Leaves,
    step: Step,
    /// The state of the store that it last saw.
    seen: usize,
    cut_off_until: usize,
    lost_writes: u16,
}

impl Replica {
    fn start(settle: u64, seen: usize) -> Self {
        let (rotation, leaves) = (
            Rotation::new(Mode::Publish, Duration::from_secs(settle)),
            Leaves::new(vec![HOST.into()], Duration::from_secs(9)),
        );
        Self {
            rotation,
            leaves,
            step: Step::default(),
            seen,
            cut_off_until: 0,
            lost_writes: 0,
        }
    }

    fn act(
        &mut self,
        index: usize,
        view: &Store,
        store: &mut Store,
        tick: usize,
        now: jiff::Timestamp,
    ) {
        let (none, connected) = (Revoking::default(), tick >= self.cut_off_until);
        let live = view
            .leases
            .iter()
            .filter(|(_, renewed)| self.seen < renewed + LEASE_TIMEOUT);
        let peers: Vec<_> = live.map(|(claim, _)| claim.clone()).collect();
        let offer = self
            .leaves
            .offer(&view.secret.1, &none, self.rotation.serving(), now)
            .unwrap();
        let observed = Observed {
            offer: &offer,
            registrations: Some(&view.registrations),
            missing: None,
            peers: connected.then_some(&peers),
            revoking: &none,
        };
        self.step = self.rotation.plan(&observed, now);

        let mut lands = || {
            let lost = self.lost_writes & 1 == 1;
            self.lost_writes >>= 1;
            connected && !lost
        };
        if lands() {
            store.leases[index] = (self.step.claim.clone(), tick);
        }
        let planned = managed::plan(&view.secret.1, &none, Duration::from_secs(48), now).unwrap();
        if let Some(authorities) = planned.filter(|_| lands() && store.secret.0 == view.secret.0) {
            store.secret = (view.secret.0 + 1, authorities);
        }
        for write in &self.step.writes {
            let stored = store
                .registrations
                .iter_mut()
                .find(|stored| stored.title == write.title)
                .unwrap();
            if lands() && stored.resource_version == write.resource_version {
                *stored = Registration {
                    resource_version: format!("{tick}-{index}"),
                    ..write.clone()
                };
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
struct Script {
    faults: Vec<(usize, usize, Fault)>,
    /// For each replica: by how much its clock is off, and whether its watches run a tick behind.
    quirks: [(f64, bool); REPLICAS],
    secret_deleted_at: Option<usize>,
}

/// Returns how many CAs were served, or the first moment at which an admission could have failed.
fn simulate(script: &Script, settle: u64) -> Result<usize, String> {
    let registrations = ["mutating", "validating"].map(|title| registration(title, &[]));
    let mut history = vec![Store {
        secret: (0, Vec::new()),
        registrations,
        leases: Default::default(),
    }];
    let mut replicas: Vec<_> = (0..REPLICAS).map(|_| Replica::start(settle, 0)).collect();
    let mut issuers = std::collections::BTreeSet::new();
    for tick in 0..TICKS {
        let mut store = history[tick].clone();
        if script.secret_deleted_at == Some(tick) {
            store.secret = (store.secret.0 + 1, Vec::new());
        }
        for (index, replica) in replicas.iter_mut().enumerate() {
            for (.., fault) in script
                .faults
                .iter()
                .filter(|(when, who, _)| (*when, *who) == (tick, index))
            {
                match *fault {
                    Fault::Restart => *replica = Replica::start(settle, tick),
                    Fault::CutOff(ticks) => replica.cut_off_until = tick + ticks,
                    Fault::LoseWrites(mask) => replica.lost_writes = mask,
                }
            }
            let (skew, lags) = script.quirks[index];
            if tick >= replica.cut_off_until {
                replica.seen = replica.seen.max(tick.saturating_sub(lags.into()));
            }
            replica.act(
                index,
                &history[replica.seen],
                &mut store,
                tick,
                at(tick as f64 + skew),
            );
        }
        history.push(store);

        // During a first install, an API server with an empty bundle has nothing that could work.
        let held = history
            .iter()
            .rev()
            .take(API_LAG + 1)
            .flat_map(|store| bundle::entries(&store.registrations));
        let bundles: Vec<_> = held
            .map(|entry| &entry.bundle)
            .filter(|bundle| !bundle.is_empty() || tick > 15)
            .collect();
        let ready: Vec<&Identity> = replicas
            .iter()
            .filter(|r| r.step.unready.is_none())
            .filter_map(|r| r.step.serving.as_ref())
            .collect();
        for identity in &ready {
            let trusted = anchors(
                &identity.chain(),
                bundles.iter().copied().flatten(),
                at(tick as f64),
            );
            if !bundles
                .iter()
                .all(|bundle| bundle.iter().any(|cert| trusted.contains(cert)))
            {
                return Err(format!(
                    "at tick {tick} a ready replica's chain from {} does not verify",
                    identity.leaf.issuer
                ));
            }
            issuers.insert(identity.leaf.issuer.clone());
        }
    }
    Ok(issuers.len())
}

fn script() -> impl Strategy<Value = Script> {
    let fault = prop_oneof![
        Just(Fault::Restart),
        (1..6_usize).prop_map(Fault::CutOff),
        any::<u16>().prop_map(Fault::LoseWrites)
    ];
    let quirk = || (-0.45..0.45, any::<bool>());
    (
        prop::collection::vec((0..TICKS, 0..REPLICAS, fault), 0..30),
        [quirk(), quirk(), quirk()],
        prop::option::of(10..TICKS),
    )
        .prop_map(|(faults, quirks, secret_deleted_at)| Script {
            faults,
            quirks,
            secret_deleted_at,
        })
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn every_ready_replica_verifies_under_every_bundle_that_an_api_server_may_still_have(script in script()) {
        let served = simulate(&script, SETTLE).map_err(TestCaseError::fail)?;
        prop_assert!(served >= 4, "only {served} CAs were served");
    }
}

#[test]
fn the_simulation_catches_replicas_that_do_not_wait() {
    assert!(
        simulate(
            &Script {
                secret_deleted_at: Some(20),
                ..Default::default()
            },
            1
        )
        .is_err()
    );
}
