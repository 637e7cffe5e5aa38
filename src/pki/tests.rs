use std::time::Duration;

use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::bundle::{Entry, Registration};
use super::issue::Authority;
use super::managed::{self, Leaves, Revoking, Stored};
use super::rotation::{Claim, Mode, Observed, Offer, Rotation, Step};
use super::*;

pub const HOST: &str = "svc.ns.svc";
const SETTLE: Duration = Duration::from_secs(30);

pub fn at(seconds: f64) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + (seconds * 1000.0) as i64).unwrap()
}

fn authority() -> Authority {
    Authority::new(at(0.0), Duration::from_secs(6000)).unwrap()
}

fn offer(authority: &Authority, lifetime: u64) -> Offer {
    Offer {
        chains: vec![
            authority
                .issue(&[HOST.into()], at(0.0), Duration::from_secs(lifetime))
                .unwrap(),
        ],
        cas: vec![authority.cert.clone()],
    }
}

pub fn registration(title: &str, bundle: &[Cert]) -> Registration {
    let entry = |name: &str| Entry {
        name: name.into(),
        host: HOST.into(),
        bundle: bundle.into(),
    };
    Registration {
        title: title.into(),
        resource_version: "0".into(),
        entries: vec![entry("a"), entry("b")],
        ..Default::default()
    }
}

/// One replica, and the one configuration that it writes.
struct Bench {
    rotation: Rotation,
    stored: Registration,
    peers: Vec<Claim>,
}

impl Bench {
    fn new(stored: Registration) -> Self {
        Self {
            rotation: Rotation::new(Mode::Publish, SETTLE),
            stored,
            peers: Vec::new(),
        }
    }

    /// Plans and writes until nothing is left to write.
    fn run(&mut self, offer: &Offer, seconds: f64) -> Step {
        for _ in 0..3 {
            let registrations = Some(std::slice::from_ref(&self.stored));
            let observed = Observed {
                offer,
                registrations,
                missing: None,
                peers: Some(&self.peers),
                revoking: &Revoking::default(),
            };
            let mut step = self.rotation.plan(&observed, at(seconds));
            let Some(write) = step.writes.pop() else {
                return step;
            };
            self.stored = write;
        }
        panic!("it keeps writing");
    }

    fn serves(&mut self, offer: &Offer, seconds: f64) -> bool {
        let step = self.run(offer, seconds);
        step.unready.is_none() && step.serving.as_ref() == offer.chains.first()
    }
}

#[test]
fn a_first_install_and_a_renewal_do_not_wait_but_a_new_ca_does() {
    let (first, mut bench) = (authority(), Bench::new(registration("c", &[])));
    assert!(bench.serves(&offer(&first, 900), 0.0) && bench.serves(&offer(&first, 900), 1.0));
    assert!(
        Bench::new(bench.stored.clone()).serves(&offer(&first, 900), 1.0),
        "nor does the second replica"
    );

    let second = offer(&authority(), 900);
    assert!(!bench.serves(&second, 10.0) && !bench.serves(&second, 39.0));
    assert!(bench.run(&second, 39.0).unready.is_none());
    let mut restarted = Bench::new(bench.stored.clone());
    assert!(
        restarted
            .run(&second, 39.0)
            .unready
            .is_some_and(|reason| reason.contains("must stand in every caBundle for 30s"))
    );
    assert!(
        bench.serves(&second, 40.0) && restarted.serves(&second, 40.0),
        "a restart goes by the stamp"
    );
}

#[test]
fn an_old_ca_leaves_once_nobody_has_needed_it_for_the_settle_time() {
    let (old, new, mut bench) = (
        offer(&authority(), 900),
        offer(&authority(), 900),
        Bench::new(registration("c", &[])),
    );
    bench.peers = vec![bench.run(&old, 0.0).claim];
    [10.0, 50.0, 200.0]
        .iter()
        .for_each(|time| _ = bench.run(&new, *time));
    bench.peers.clear();
    bench.run(&new, 229.0);
    assert_eq!(bench.stored.entries[0].bundle.len(), 2);
    assert!(
        !Bench::new(bench.stored.clone()).serves(&old, 229.0),
        "no replica takes up a CA that is on its way out"
    );
    bench.run(&new, 231.0);
    assert_eq!(bench.stored.entries[1].bundle, new.cas);
}

#[test]
fn a_running_replica_switches_early_only_when_its_chain_is_about_to_fail() {
    let (new, mut bench) = (offer(&authority(), 900), Bench::new(registration("c", &[])));
    bench.run(&offer(&authority(), 100), 0.0);
    assert!(!bench.serves(&new, 85.0) && bench.serves(&new, 95.0));

    let (newer, mut pruning) = (
        offer(&authority(), 900),
        Bench {
            rotation: Rotation::new(Mode::Prune, SETTLE),
            ..bench
        },
    );
    assert!(pruning.serves(&new, 200.0) && !pruning.serves(&newer, 201.0));
    pruning.stored = registration("c", &newer.cas);
    assert!(pruning.serves(&newer, 202.0));
}

#[test]
fn a_revoked_key_is_never_published_and_whoever_serves_it_is_unready() {
    let (old, mut bench) = (offer(&authority(), 900), Bench::new(registration("c", &[])));
    bench.run(&old, 0.0);
    let backup = bench.stored.clone();
    bench.stored.revoked.insert(old.cas[0].key_id.clone());
    assert!(
        bench
            .run(&old, 1.0)
            .unready
            .is_some_and(|reason| reason.contains("revoked"))
    );
    bench.stored = backup;
    bench.run(&old, 2.0);
    assert!(bench.stored.entries[0].bundle.is_empty() && bench.stored.revoked.len() == 1);
}

#[test]
fn the_next_ca_is_made_at_half_life_used_from_two_thirds_and_the_old_one_kept_until_it_ends() {
    let (life, none) = (Duration::from_secs(600), Revoking::default());
    let plan = |stored: &[Authority], time| managed::plan(stored, &none, life, at(time)).unwrap();
    let first = plan(&[], 0.0).unwrap();
    assert!(plan(&first, 299.0).is_none());
    let both = plan(&first, 300.0).unwrap();
    let mut leaves = Leaves::new(vec![HOST.into()], Duration::from_secs(90));
    let mut best = |time| {
        leaves
            .offer(&both, &none, None, at(time))
            .unwrap()
            .chains
            .remove(0)
            .leaf
    };
    let leaf = best(310.0);
    assert!(
        best(369.0) == leaf && best(370.0) != leaf,
        "a leaf is renewed at two thirds"
    );
    assert_eq!(
        [&best(399.0).issuer, &best(400.0).issuer],
        [&both[0].cert.subject, &both[1].cert.subject]
    );
    assert!(plan(&both, 599.0).is_none() && !plan(&both, 601.0).unwrap().contains(&both[0]));
}

/// Format 1, as the first release stores it. Every later release must open it.
#[test]
fn the_stored_ca_secret_opens_and_a_newer_format_is_refused() {
    let ca = authority();
    let filled = include_str!("../../tests/fixtures/ca-secret-format-1.json")
        .replace("CERTIFICATE", &to_pem([&ca.cert]).replace('\n', "\\\\n"))
        .replace("PRIVATE_KEY", &ca.key_pem.replace('\n', "\\\\n"));
    let secret: serde_json::Value = serde_json::from_str(&filled).unwrap();
    let open = |format: Option<&str>| {
        Stored::decode(|key| {
            format
                .filter(|_| key == "format")
                .or(secret["stringData"][key].as_str())
                .map(str::as_bytes)
        })
    };
    assert!(
        open(None) == Stored::Authorities(vec![ca.clone()])
            && open(Some("2")) == Stored::TooNew(2)
            && open(Some("")) == Stored::Damaged
    );
    let written = managed::encode(std::slice::from_ref(&ca));
    assert!(Stored::decode(|key| written.get(key).map(Vec::as_slice)) == open(None));
    let wrong_key = managed::encode(&[Authority {
        key_pem: authority().key_pem,
        ..ca
    }]);
    assert!(Stored::decode(|key| wrong_key.get(key).map(Vec::as_slice)) == Stored::Damaged);
}

#[test]
fn a_verifier_five_minutes_behind_accepts_ours() {
    let Offer { chains, cas } = offer(&authority(), 60);
    assert_eq!(anchors(&chains[0].chain(), &cas, at(-300.0)), cas);
    assert!(anchors(&chains[0].chain(), &cas, at(61.0)).is_empty());
    assert!(is_valid_for(&chains[0].leaf, HOST) && !is_valid_for(&chains[0].leaf, "other.ns.svc"));
}

#[test]
fn chains_verify_as_they_do_in_go() {
    type Made = CertifiedIssuer<'static, KeyPair>;
    let make = |name: &str, is_ca: IsCa, year, by: Option<&Made>| {
        let mut params = CertificateParams::new([HOST.into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        (params.is_ca, params.not_after) = (is_ca, rcgen::date_time_ymd(year, 1, 1));
        match by {
            Some(by) => Made::signed_by(params, KeyPair::generate().unwrap(), by).unwrap(),
            None => Made::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
        }
    };
    let verifies = |chain: &[&Made], anchor: &Made| {
        let cert = |made: &&Made| Cert::from_der(made.der().clone()).unwrap();
        !anchors(
            &chain.iter().map(cert).collect::<Vec<_>>(),
            [&cert(&anchor)],
            at(0.0),
        )
        .is_empty()
    };
    let ca = || IsCa::Ca(BasicConstraints::Unconstrained);
    for (root, holds) in [
        (make("root", ca(), 2100, None), true),
        (make("expired", ca(), 2020, None), false),
        (
            make(
                "no intermediates",
                IsCa::Ca(BasicConstraints::Constrained(0)),
                2100,
                None,
            ),
            false,
        ),
        (make("no CA", IsCa::ExplicitNoCa, 2100, None), false),
    ] {
        let middle = make("middle", ca(), 2100, Some(&root));
        for leaf in [
            make("leaf", IsCa::NoCa, 2100, Some(&middle)),
            make("leaf marked as a CA", ca(), 2100, Some(&middle)),
        ] {
            assert_eq!(verifies(&[&leaf, &middle], &root), holds);
            assert!(
                verifies(&[&leaf], &middle)
                    && verifies(&[&leaf], &leaf)
                    && !verifies(&[&leaf], &root)
            );
        }
    }
}
