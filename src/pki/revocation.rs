//! Revocation: replacing every CA, and then removing the old ones for good.
//!
//! A request's status is the only state. The leader moves it through the four [`Stage`]s with
//! [`advance`], one at a time. Every replica reads it as [`Revoking`] and does the work as part of
//! its ordinary rotation. So any of them may crash at any point, and no admission fails: the old
//! CAs leave only after every live replica has said that it serves a new one.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::bundle::{self, Registration};
use super::rotation::{Next, Peer};
use super::{KeyId, elapsed};
use crate::api::{Conditions, INSTALLATION, RevocationStatus, whole_seconds};

/// Each is a condition of the request.
#[derive(Clone, Copy)]
enum Stage {
    NewCaExists,
    NewCaTrusted,
    NewCaServed,
    OldCasRemoved,
}

impl Stage {
    const ALL: [Self; 4] = [
        Self::NewCaExists,
        Self::NewCaTrusted,
        Self::NewCaServed,
        Self::OldCasRemoved,
    ];

    fn condition(self) -> &'static str {
        match self {
            Self::NewCaExists => "RootCertificatesRegenerated",
            Self::NewCaTrusted => "NewCertificatesTrusted",
            Self::NewCaServed => "LeafCertificatesRegenerated",
            Self::OldCasRemoved => "PreviousCertificatesRevoked",
        }
    }

    fn is_passed(self, request: &RevocationStatus) -> bool {
        Conditions::holding(&request.conditions, self.condition()).is_some()
    }
}

pub fn is_done(request: &RevocationStatus) -> bool {
    Stage::OldCasRemoved.is_passed(request)
}

/// How far requests have come with each CA. Each set holds the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revoking {
    /// To be replaced.
    pub condemned: BTreeSet<KeyId>,
    /// Its replacement is trusted, so no replica takes it up any more.
    pub retired: BTreeSet<KeyId>,
    /// To be removed everywhere.
    pub revoked: BTreeSet<KeyId>,
}

impl Revoking {
    pub fn of(requests: &[RevocationStatus]) -> Self {
        let mut revoking = Self::default();
        for request in requests {
            let keys = request.revoked_keys.iter().cloned();
            revoking.condemned.extend(keys.clone());
            if Stage::NewCaTrusted.is_passed(request) {
                revoking.retired.extend(keys.clone());
            }
            if Stage::NewCaServed.is_passed(request) {
                revoking.revoked.extend(keys);
            }
        }
        revoking
    }

    /// Adds keys that are past every stage.
    pub fn revoke(&mut self, keys: &BTreeSet<KeyId>) {
        for set in [&mut self.condemned, &mut self.retired, &mut self.revoked] {
            set.extend(keys.iter().cloned());
        }
    }
}

/// What the leader sees.
pub struct Progress<'a> {
    pub registrations: &'a [Registration],
    /// A configuration that should exist and does not.
    pub missing: Option<&'a str>,
    /// The CAs whose private keys are in the CA Secret.
    pub stored: &'a BTreeSet<KeyId>,
    pub next: Option<&'a Next>,
    /// `None` unless the Leases are known to be current.
    pub peers: Option<&'a [Peer]>,
    /// The installations that the request may be meant for. It moves on only if there is one.
    pub addressees: &'a BTreeSet<String>,
    pub settle: Duration,
}

/// With the message of its condition.
enum Outcome {
    Passed(String),
    WaitingFor(String),
}

/// The next status. It moves at most one stage, since replicas act only on what is stored.
/// `clear_since` is the caller's memory of since when the old CAs have been out of the bundles.
pub fn advance(
    stored: &RevocationStatus,
    generation: Option<i64>,
    progress: &Progress,
    clear_since: &mut Option<Timestamp>,
    now: Timestamp,
) -> RevocationStatus {
    let mut status = stored.clone();
    let mut conditions = Conditions::new(&stored.conditions, generation, now);
    let mut open_stage: Option<Stage> = None;
    for stage in Stage::ALL {
        let kind = stage.condition();
        let outcome = if let Some(earlier) = open_stage {
            Outcome::WaitingFor(earlier.condition().into())
        } else if let Some(passed) = Conditions::holding(&stored.conditions, kind) {
            Outcome::Passed(passed.message.clone())
        } else {
            open_stage = Some(stage);
            attempt(stage, &mut status, progress, clear_since, now)
        };
        match outcome {
            Outcome::Passed(message) => conditions.set(kind, true, "Done", &message),
            Outcome::WaitingFor(what) => {
                conditions.set(kind, false, "Waiting", &format!("waiting for {what}"));
            }
        }
    }
    status.conditions = conditions.list;
    status
}

fn attempt(
    stage: Stage,
    status: &mut RevocationStatus,
    progress: &Progress,
    clear_since: &mut Option<Timestamp>,
    now: Timestamp,
) -> Outcome {
    if let Some(what) = progress.hindrance() {
        *clear_since = None;
        return Outcome::WaitingFor(what);
    }
    if status.revocation_timestamp.is_none() {
        return begin(status, progress, now);
    }
    let old = &status.revoked_keys;
    let new_chain = progress.next.filter(|next| has_other(&next.cas, old));
    match (stage, new_chain) {
        (Stage::NewCaExists | Stage::NewCaTrusted, None) => Outcome::WaitingFor(NEW_CA.into()),
        (Stage::NewCaExists, Some(_)) => Outcome::Passed("a new CA exists".into()),
        (Stage::NewCaTrusted, Some(chain)) if chain.is_settled => {
            Outcome::Passed("every caBundle trusts the new CA".into())
        }
        (Stage::NewCaTrusted, Some(_)) => Outcome::WaitingFor(format!(
            "the new CA to stand in every caBundle for {:?}",
            progress.settle
        )),
        (Stage::NewCaServed, _) => check_replicas(old, progress),
        (Stage::OldCasRemoved, _) => check_removal(old, progress, clear_since, now),
    }
}

const NEW_CA: &str = "the certificate source to deliver a chain from another CA";

impl Progress<'_> {
    /// What holds up any stage.
    fn hindrance(&self) -> Option<String> {
        if self.addressees.len() > 1 {
            // Each installation's leader writes the same words, so they do not fight over them.
            let names = Vec::from_iter(self.addressees.iter().map(String::as_str)).join(", ");
            return Some(format!(
                "the label {INSTALLATION} on this request, to name one of {names}"
            ));
        }
        self.missing.map(|title| format!("{title} to exist"))
    }
}

/// Fixes which CAs the request revokes.
fn begin(status: &mut RevocationStatus, progress: &Progress, now: Timestamp) -> Outcome {
    // A CA that is stored but not yet published has leaked with the rest.
    let mut keys = progress.stored.clone();
    keys.extend(bundle::certs(progress.registrations).map(|ca| ca.key_id.clone()));
    if keys.is_empty() {
        return Outcome::WaitingFor("a CA to revoke: the caBundles are empty".into());
    }
    status.revocation_timestamp = Some(whole_seconds(now));
    status.revoked_keys = keys.into_iter().collect();
    Outcome::WaitingFor(NEW_CA.into())
}

fn check_replicas(old: &[KeyId], progress: &Progress) -> Outcome {
    let Some(peers) = progress.peers else {
        return Outcome::WaitingFor("the replicas' Leases to be read".into());
    };
    let mut behind = Vec::new();
    let mut silent = Vec::new();
    for Peer { name, claim, live } in peers {
        if !live {
            silent.push(name.as_str());
        } else if !claim.serving.is_empty() && !has_other(&claim.serving, old) {
            behind.push(name.as_str());
        }
    }
    if !behind.is_empty() {
        return Outcome::WaitingFor(format!("{} to serve the new CA", behind.join(", ")));
    }
    if silent.is_empty() {
        return Outcome::Passed("every replica serves the new CA".into());
    }
    Outcome::Passed(format!(
        "every replica serves the new CA, except {}, which fell silent",
        silent.join(", ")
    ))
}

fn check_removal(
    old: &[KeyId],
    progress: &Progress,
    clear_since: &mut Option<Timestamp>,
    now: Timestamp,
) -> Outcome {
    let lists_them = |listed: &BTreeSet<KeyId>| old.iter().all(|key| listed.contains(key));
    let mut registrations = progress.registrations.iter();
    let are_listed = registrations.all(|registration| lists_them(&registration.revoked));
    let are_trusted = bundle::certs(progress.registrations).any(|ca| old.contains(&ca.key_id));
    if are_trusted || !are_listed {
        *clear_since = None;
        return Outcome::WaitingFor("the old CAs to leave every caBundle".into());
    }
    // API servers may still trust them, for as long as they might not yet trust a new one.
    let settle = progress.settle;
    if elapsed(*clear_since.get_or_insert(now), now) < settle {
        return Outcome::WaitingFor(format!(
            "the old CAs to stay out of every caBundle for {settle:?}"
        ));
    }
    if old.iter().any(|key| progress.stored.contains(key)) {
        return Outcome::WaitingFor("the old keys to leave the CA Secret".into());
    }
    Outcome::Passed("no caBundle trusts the old CAs".into())
}

fn has_other(cas: &BTreeSet<KeyId>, old: &[KeyId]) -> bool {
    cas.iter().any(|key| !old.contains(key))
}
