//! The four steps of a revocation. Replicas do the work from [`Revoking`]; this only says how far they have come.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::bundle::{self, Registration};
use super::managed::Revoking;
use super::{KeyId, elapsed};
use crate::api::{Conditions, RevocationStatus, whole_seconds};

pub const STEPS: [&str; 4] = [
    "RootCertificatesRegenerated",
    "NewCertificatesTrusted",
    "LeafCertificatesRegenerated",
    "PreviousCertificatesRevoked",
];

/// A replica's name, and the CAs that it serves unless it has fallen silent.
pub type Serving<'a> = (&'a str, Option<&'a BTreeSet<KeyId>>);

/// What the leader sees.
pub struct Progress<'a> {
    pub registrations: &'a [Registration],
    /// A configuration that should exist and does not.
    pub missing: Option<&'a str>,
    /// The CAs whose private keys are in the CA Secret.
    pub stored: &'a BTreeSet<KeyId>,
    /// The CAs of the best chain on offer, and whether they have settled.
    pub next: Option<&'a (BTreeSet<KeyId>, bool)>,
    /// `None` if the Leases are stale.
    pub replicas: Option<Vec<Serving<'a>>>,
    pub settle: Duration,
}

impl Revoking {
    pub fn add(&mut self, request: &RevocationStatus) {
        let passed = |step: usize| Conditions::holding(&request.conditions, STEPS[step]).is_some();
        for (keys, reached) in [
            (&mut self.condemned, true),
            (&mut self.retired, passed(1)),
            (&mut self.revoked, passed(2)),
        ] {
            keys.extend(request.revoked_keys.iter().filter(|_| reached).cloned());
        }
    }
}

pub fn is_done(request: &RevocationStatus) -> bool {
    Conditions::holding(&request.conditions, STEPS[3]).is_some()
}

/// The next status. It moves at most one step, since replicas act only on what is stored. `clear_since` is the
/// caller's memory of how long the old CAs have been out of the bundles.
pub fn advance(
    stored: &RevocationStatus,
    generation: Option<i64>,
    progress: &Progress,
    clear_since: &mut Option<Timestamp>,
    now: Timestamp,
) -> RevocationStatus {
    let mut next = stored.clone();
    let mut conditions = Conditions::new(&stored.conditions, generation, now);
    let mut blocked_by = None;
    for (index, step) in STEPS.into_iter().enumerate() {
        let outcome = match (Conditions::holding(&stored.conditions, step), blocked_by) {
            (_, Some(earlier)) => Err(format!("waiting for {earlier}")),
            (Some(done), None) => Ok(done.message.clone()),
            (None, None) => {
                blocked_by = Some(step);
                match progress.missing {
                    Some(title) => {
                        *clear_since = None;
                        Err(format!("waiting for {title} to exist"))
                    }
                    None if stored.revocation_timestamp.is_none() => {
                        Err(begin(&mut next, progress, now))
                    }
                    None => check(index, &stored.revoked_keys, progress, clear_since, now),
                }
            }
        };
        let (Ok(message) | Err(message)) = &outcome;
        conditions.set(
            step,
            outcome.is_ok(),
            if outcome.is_ok() { "Done" } else { "Waiting" },
            message,
        );
    }
    next.conditions = conditions.list;
    next
}

fn begin(status: &mut RevocationStatus, progress: &Progress, now: Timestamp) -> String {
    // A CA that is stored but not yet published has leaked with the rest.
    let keys: BTreeSet<_> = bundle::certs(progress.registrations)
        .map(|cert| &cert.key_id)
        .chain(progress.stored)
        .collect();
    if keys.is_empty() {
        return "waiting for a CA to revoke: the caBundles are empty".into();
    }
    status.revocation_timestamp = Some(whole_seconds(now));
    status.revoked_keys = keys.into_iter().cloned().collect();
    NO_NEW_CA.into()
}

const NO_NEW_CA: &str = "waiting for the certificate source to deliver a chain from another CA";

fn check(
    step: usize,
    old: &[KeyId],
    progress: &Progress,
    clear_since: &mut Option<Timestamp>,
    now: Timestamp,
) -> Result<String, String> {
    let has_new = |keys: &BTreeSet<KeyId>| keys.iter().any(|key| !old.contains(key));
    let settle = progress.settle;
    match (step, progress.next.filter(|(keys, _)| has_new(keys))) {
        (0 | 1, None) => Err(NO_NEW_CA.into()),
        (0, _) => Ok("a new CA exists".into()),
        (1, Some((_, false))) => Err(format!(
            "waiting for the new CA to stand in every caBundle for {settle:?}"
        )),
        (1, _) => Ok("every caBundle trusts the new CA".into()),
        (2, _) => {
            let replicas = progress
                .replicas
                .as_ref()
                .ok_or("waiting to read the replicas' Leases")?;
            let names = |test: &dyn Fn(Option<&BTreeSet<KeyId>>) -> bool| {
                replicas
                    .iter()
                    .filter(|(_, serving)| test(*serving))
                    .map(|(name, _)| *name)
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            let behind =
                names(&|serving| serving.is_some_and(|keys| !keys.is_empty() && !has_new(keys)));
            match names(&|serving| serving.is_none()) {
                _ if !behind.is_empty() => Err(format!("waiting for {behind} to serve the new CA")),
                silent if silent.is_empty() => Ok("every replica serves the new CA".into()),
                silent => Ok(format!(
                    "every replica serves the new CA, except {silent}, which fell silent"
                )),
            }
        }
        _ => {
            let is_listed = |registration: &Registration| {
                old.iter().all(|key| registration.revoked.contains(key))
            };
            if bundle::certs(progress.registrations).any(|cert| old.contains(&cert.key_id))
                || !progress.registrations.iter().all(is_listed)
            {
                *clear_since = None;
                return Err("waiting for the old CAs to leave every caBundle".into());
            }
            if elapsed(*clear_since.get_or_insert(now), now) < settle {
                return Err(format!(
                    "waiting for the old CAs to stay out of every caBundle for {settle:?}"
                ));
            }
            match old.iter().any(|key| progress.stored.contains(key)) {
                true => Err("waiting for the old keys to leave the CA Secret".into()),
                false => Ok("no caBundle trusts the old CAs".into()),
            }
        }
    }
}
