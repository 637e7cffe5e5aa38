//! One replica, or one function, at a time. `simulation` has several replicas together.

use std::time::Duration;

use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::bundle::{Entry, Registration};
use super::issue::Authority;
use super::managed::{self, Leaves, Stored};
use super::revocation::Revoking;
use super::rotation::{Lifetime, Mode, Observed, Offer, Peer, Rotation, Step};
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
struct Replica {
    rotation: Rotation,
    stored: Registration,
    peers: Vec<Peer>,
}

impl Replica {
    fn new(stored: Registration) -> Self {
        Self {
            rotation: Rotation::new(Mode::Publish, SETTLE),
            stored,
            peers: Vec::new(),
        }
    }

    /// As on a first install.
    fn fresh() -> Self {
        Self::new(registration("c", &[]))
    }

    /// Plans and writes until nothing is left to write.
    fn run(&mut self, offer: &Offer, seconds: f64) -> Step {
        for _ in 0..3 {
            let observed = Observed {
                registrations: Some(std::slice::from_ref(&self.stored)),
                missing: None,
                peers: Some(&self.peers),
                requests: Some(&[]),
            };
            let mut step = self
                .rotation
                .plan(&observed, |_, _| offer.clone(), at(seconds));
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
    let first = authority();
    let mut replica = Replica::fresh();
    assert!(replica.serves(&offer(&first, 900), 0.0) && replica.serves(&offer(&first, 900), 1.0));
    assert!(
        Replica::new(replica.stored.clone()).serves(&offer(&first, 900), 1.0),
        "nor does the second replica"
    );

    let second = offer(&authority(), 900);
    assert!(!replica.serves(&second, 10.0) && !replica.serves(&second, 39.0));
    assert!(replica.run(&second, 39.0).unready.is_none());
    let mut restarted = Replica::new(replica.stored.clone());
    assert!(
        restarted
            .run(&second, 39.0)
            .unready
            .is_some_and(|reason| reason.contains("must stand in every caBundle for 30s"))
    );
    assert!(
        replica.serves(&second, 40.0) && restarted.serves(&second, 40.0),
        "a restart goes by the stamp"
    );
}

#[test]
fn an_old_ca_leaves_once_nobody_has_needed_it_for_the_settle_time() {
    let old = offer(&authority(), 900);
    let new = offer(&authority(), 900);
    let mut replica = Replica::fresh();
    replica.peers = vec![Peer {
        name: "peer".into(),
        claim: replica.run(&old, 0.0).claim,
        live: true,
    }];
    [10.0, 50.0, 200.0]
        .iter()
        .for_each(|time| _ = replica.run(&new, *time));
    replica.peers.clear();
    replica.run(&new, 229.0);
    assert_eq!(replica.stored.entries[0].bundle.len(), 2);
    assert!(
        !Replica::new(replica.stored.clone()).serves(&old, 229.0),
        "no replica takes up a CA that is on its way out"
    );
    replica.run(&new, 231.0);
    assert_eq!(replica.stored.entries[1].bundle, new.cas);
}

#[test]
fn a_running_replica_switches_early_only_when_its_chain_is_about_to_fail() {
    let new = offer(&authority(), 900);
    let mut replica = Replica::fresh();
    replica.run(&offer(&authority(), 100), 0.0);
    assert!(!replica.serves(&new, 85.0) && replica.serves(&new, 95.0));

    let newer = offer(&authority(), 900);
    let mut pruning = Replica {
        rotation: Rotation::new(Mode::Prune, SETTLE),
        ..replica
    };
    assert!(pruning.serves(&new, 200.0) && !pruning.serves(&newer, 201.0));
    pruning.stored = registration("c", &newer.cas);
    assert!(pruning.serves(&newer, 202.0));
}

#[test]
fn a_revoked_key_is_never_published_and_whoever_serves_it_is_unready() {
    let old = offer(&authority(), 900);
    let mut replica = Replica::fresh();
    replica.run(&old, 0.0);
    let backup = replica.stored.clone();
    replica.stored.revoked.insert(old.cas[0].key_id.clone());
    assert!(
        replica
            .run(&old, 1.0)
            .unready
            .is_some_and(|reason| reason.contains("revoked"))
    );
    replica.stored = backup;
    replica.run(&old, 2.0);
    assert!(replica.stored.entries[0].bundle.is_empty() && replica.stored.revoked.len() == 1);
}

#[test]
fn the_next_ca_is_made_at_half_life_used_from_two_thirds_and_the_old_one_kept_until_it_ends() {
    let life = Duration::from_secs(600);
    let none = Revoking::default();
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
        params.is_ca = is_ca;
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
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

/// A leaf that lasts for years, from a CA that ends at 6000 s.
fn outliving_its_ca() -> Offer {
    let ca = authority();
    let ca_key = KeyPair::from_pem(&ca.key_pem).unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_der(&ca.cert.der, ca_key).unwrap();
    let mut params = CertificateParams::new([HOST.into()]).unwrap();
    params.not_before = time::OffsetDateTime::from_unix_timestamp(at(0.0).as_second()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = params.signed_by(&key, &issuer).unwrap().pem();
    Offer {
        chains: vec![Identity::from_pem(leaf.as_bytes(), key.serialize_pem().as_bytes()).unwrap()],
        cas: vec![ca.cert],
    }
}

#[test]
fn a_chain_ends_with_its_ca_which_is_then_named_and_stays_in_the_bundles() {
    let offer = outliving_its_ca();
    let ca = &offer.cas[0];
    let chain = offer.chains[0].chain();
    assert_eq!(chain_end(&chain, [ca]).as_ref(), Some(ca));
    let mut replica = Replica::fresh();
    replica.run(&offer, 0.0);
    let last = replica.run(&offer, 6000.0);
    assert!(last.unready.is_none() && last.lifetime.unwrap().end() == at(6000.0));

    let expired = format!("{} expired at {}", ca.subject, ca.not_after);
    for time in [6001.0, 7000.0] {
        assert!(
            replica
                .run(&offer, time)
                .unready
                .unwrap()
                .contains(&expired)
        );
    }
    let mut restarted = Replica::new(replica.stored.clone());
    assert!(
        restarted
            .run(&offer, 7000.0)
            .unready
            .unwrap()
            .contains(&expired)
    );
    assert!(
        distrust(&chain, &restarted.stored, at(7000.0))
            .unwrap()
            .contains(&expired)
    );
}

#[test]
fn a_new_leaf_is_asked_for_more_and_more_often_as_its_ca_ends() {
    let Offer { chains, cas } = outliving_its_ca();
    let leaf = chains[0].leaf.clone();
    let asks = |ends_with: &Cert| {
        let lifetime = Lifetime {
            leaf: leaf.clone(),
            ends_with: ends_with.clone(),
        };
        let mut asked = None;
        let mut times = Vec::new();
        for time in 0..6000 {
            let now = at(time.into());
            if reissue::is_due(&lifetime, Duration::from_secs(800), asked, now) {
                asked = Some(now);
                times.push(time);
            }
        }
        times
    };
    assert_eq!(
        asks(&cas[0]),
        [5200, 5600, 5800, 5900, 5950, 5975, 5988, 5998]
    );
    assert!(asks(&leaf).is_empty());
}

#[test]
fn pem_that_was_joined_loses_nothing_and_a_damaged_part_is_named() {
    let cas = [authority().cert, authority().cert];
    let [first, second] = cas.each_ref().map(|ca| to_pem([ca]));
    for gap in ["", " ", "\u{feff}", "\r", "\n# a comment\n"] {
        let joined = format!("{}{gap}{second}", first.trim_end());
        assert_eq!(Cert::parse_pem(joined.as_bytes()).unwrap(), cas, "{gap:?}");
    }
    let with = |second: &str| Cert::parse_pem(format!("{first}{second}{first}").as_bytes());
    for damaged in [&second[..200], &second[200..], &second[1..]] {
        assert_eq!(with(damaged), Err(PemError::Damaged(2)));
    }
    let trusted = with(&second.replace("CERT", "TRUSTED CERT"));
    assert!(
        trusted
            .unwrap_err()
            .to_string()
            .contains("2 is a TRUSTED CERTIFICATE")
    );
}

#[test]
fn a_certificate_without_a_subject_goes_by_a_dns_name_or_its_fingerprint() {
    let nameless = |names: &[String]| {
        let mut params = CertificateParams::new(names).unwrap();
        params.distinguished_name = rcgen::DistinguishedName::new();
        let made = params.self_signed(&KeyPair::generate().unwrap());
        Cert::from_der(made.unwrap().into()).unwrap()
    };
    let named = nameless(&[HOST.into()]);
    assert_eq!([&named.subject, &named.issuer], [HOST, HOST]);
    let bare = nameless(&[]);
    assert!(bare.subject.ends_with(&bare.fingerprint));
}
