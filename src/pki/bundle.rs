//! What the webhook configurations trust, and how one of them should change.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Cert, KeyId};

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
    /// The stamps: since when each certificate, by fingerprint, has been in every entry.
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

pub fn entries(registrations: &[Registration]) -> impl Iterator<Item = &Entry> + Clone {
    registrations
        .iter()
        .flat_map(|registration| &registration.entries)
}

pub fn certs(registrations: &[Registration]) -> impl Iterator<Item = &Cert> {
    entries(registrations).flat_map(|entry| &entry.bundle)
}

/// In bytes, before PEM makes it a third longer.
pub fn size(bundle: &[Cert]) -> usize {
    bundle.iter().map(|cert| cert.der.len()).sum()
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

/// What is to become of a certificate that is in a bundle.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// This replica serves it or means to, so it sees to its stamp.
    Wanted,
    Stays,
    /// It loses its stamp first, so that a replica that starts now does not take it up as it goes.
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
        // A stamp outlives its CA when someone overwrites a bundle, and is then worth nothing.
        let was_everywhere = common(self.entries.iter());
        let stamps = common(next.entries.iter()).into_iter().filter_map(|cert| {
            let old = self
                .published
                .get(&cert.fingerprint)
                .filter(|_| was_everywhere.contains(&cert))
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
