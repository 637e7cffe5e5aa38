//! What the webhook configurations trust, since when, and how that should change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Cert, KeyId, elapsed};

/// Which of an installation's two webhook configurations.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    Mutating,
    Validating,
}

impl Kind {
    /// What messages call the configuration of this kind and name.
    pub fn title(self, name: &str) -> String {
        match self {
            Self::Mutating => format!("the MutatingWebhookConfiguration {name}"),
            Self::Validating => format!("the ValidatingWebhookConfiguration {name}"),
        }
    }
}

/// One webhook configuration, as far as trust goes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registration {
    pub kind: Kind,
    /// Kind and name, for messages.
    pub title: String,
    pub resource_version: String,
    pub entries: Vec<Entry>,
    /// Since when each certificate, by fingerprint, has stood in every entry.
    pub published: BTreeMap<String, Timestamp>,
    pub revoked: BTreeSet<KeyId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    /// The name that the API server expects in the certificate.
    pub host: String,
    pub bundle: Vec<Cert>,
}

/// The stamp of a CA that went into empty bundles: no API server can be holding a better one, so nobody waits.
pub const FROM_THE_START: Timestamp = Timestamp::UNIX_EPOCH;

pub fn entries(registrations: &[Registration]) -> impl Iterator<Item = &Entry> + Clone {
    registrations
        .iter()
        .flat_map(|registration| &registration.entries)
}

pub fn certs(registrations: &[Registration]) -> impl Iterator<Item = &Cert> {
    entries(registrations).flat_map(|entry| &entry.bundle)
}

/// The certificates that every one of the entries has.
pub fn common<'a>(entries: impl Iterator<Item = &'a Entry> + Clone) -> Vec<&'a Cert> {
    let first = entries
        .clone()
        .next()
        .into_iter()
        .flat_map(|entry| &entry.bundle);
    first
        .filter(|cert| entries.clone().all(|entry| entry.bundle.contains(cert)))
        .collect()
}

/// One replica's memory of how long each CA has stood in every entry.
///
/// An arrival that it saw is timed by its own clock. Only for what it found on starting does it go by the stamps.
#[derive(Default)]
pub struct PublishTimes {
    /// For each fingerprint, its stamps when last seen and the time that counts.
    since: BTreeMap<String, (Vec<Option<Timestamp>>, Timestamp)>,
    has_looked: bool,
    was_blank: bool,
}

impl PublishTimes {
    /// `blank` says that the bundles are empty and no replica serves, as on a first install.
    pub fn observe(&mut self, registrations: &[Registration], blank: bool, now: Timestamp) {
        let publish_times = common(entries(registrations)).into_iter().map(|cert| {
            let stamps: Vec<_> = registrations
                .iter()
                .map(|r| r.published.get(&cert.fingerprint).copied())
                .collect();
            let stamped = stamps
                .iter()
                .map(|stamp| stamp.unwrap_or(now))
                .max()
                .unwrap_or(now)
                .min(now);
            let is_restamped = |old: &[Option<Timestamp>]| {
                old.iter()
                    .zip(&stamps)
                    .any(|(old, new)| old.is_some() && old != new)
            };
            let since = match self.since.get(&cert.fingerprint) {
                Some((old, since)) if !is_restamped(old) => *since,
                None if self.was_blank => FROM_THE_START,
                None if !self.has_looked || stamped == FROM_THE_START => stamped,
                _ => now,
            };
            (cert.fingerprint.clone(), (stamps, since))
        });
        self.since = publish_times.collect();
        self.has_looked = true;
        // The two configurations are filled one after the other.
        self.was_blank = blank || self.was_blank && self.since.is_empty();
    }

    pub fn age(&self, cert: &Cert, now: Timestamp) -> Option<Duration> {
        self.since
            .get(&cert.fingerprint)
            .map(|(_, since)| elapsed(*since, now))
    }

    /// The stamp for a CA that has none yet.
    pub fn stamp(&self, cert: &Cert, now: Timestamp) -> Timestamp {
        let from_the_start = self
            .since
            .get(&cert.fingerprint)
            .is_some_and(|(_, since)| *since == FROM_THE_START);
        if self.was_blank || from_the_start {
            FROM_THE_START
        } else {
            now
        }
    }
}

/// What is to become of a certificate that is in a bundle.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// This replica serves it or means to, so it sees to its stamp.
    Wanted,
    Stays,
    /// It loses its stamp first. A replica that starts now then waits for it, and cannot begin to serve it as it goes.
    Leaving,
    Leaves,
}

impl Registration {
    /// This configuration as it should be.
    pub fn revised(
        &self,
        add: &[Cert],
        revoked: &BTreeSet<KeyId>,
        fate: impl Fn(&Cert) -> Fate,
        stamp: impl Fn(&Cert) -> Timestamp,
    ) -> Self {
        let mut next = self.clone();
        for Entry { bundle, .. } in &mut next.entries {
            bundle.retain(|cert| fate(cert) != Fate::Leaves);
            for cert in add {
                if !bundle.contains(cert) {
                    bundle.push(cert.clone());
                }
            }
            bundle.retain(|cert| !revoked.contains(&cert.key_id));
        }
        let stood = common(self.entries.iter());
        let stamps = common(next.entries.iter()).into_iter().filter_map(|cert| {
            let old = self
                .published
                .get(&cert.fingerprint)
                .filter(|_| stood.contains(&cert))
                .copied();
            let stamp = match fate(cert) {
                Fate::Wanted => old.unwrap_or_else(|| stamp(cert)),
                Fate::Stays => old?,
                Fate::Leaving | Fate::Leaves => return None,
            };
            Some((cert.fingerprint.clone(), stamp))
        });
        next.published = stamps.collect();
        next.revoked.extend(revoked.iter().cloned());
        next
    }
}
