//! A chain together with what verifying it has shown.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use crate::pki::bundle::{self, Entry, Registration};
use crate::pki::verify::{Rejection, Verification, end_without_root};
use crate::pki::{Cert, Identity, KeyId, elapsed, is_valid_for};

#[derive(Clone)]
pub struct Chain {
    identity: Identity,
    /// The known CAs that it verifies against.
    pub anchors: Vec<Cert>,
    /// Why Go refuses it even with the CA that signed it.
    pub rejection: Option<Rejection>,
    pub lifetime: Lifetime,
}

/// A chain ends when the first of its certificates does.
#[derive(Clone, PartialEq)]
pub struct Lifetime {
    pub leaf: Cert,
    /// The leaf, unless an intermediate or the CA ends before it.
    pub ends_with: Cert,
}

impl Chain {
    pub fn verify(identity: &Identity, known: &[Cert], now: Timestamp) -> Self {
        let presented = identity.chain();
        let verification = Verification::of(&presented, known, now);
        let leaf = identity.leaf.clone();
        let ends_with = verification
            .ends_with
            .or_else(|| end_without_root(&presented))
            .unwrap_or_else(|| leaf.clone());
        Self {
            identity: identity.clone(),
            anchors: verification.anchors,
            rejection: verification.rejection,
            lifetime: Lifetime { leaf, ends_with },
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn is(&self, other: &Self) -> bool {
        self.identity == other.identity
    }

    /// Its anchors, and the CA that it ends with, which is no anchor once it has expired.
    pub fn cas(&self) -> impl Iterator<Item = &Cert> {
        let ends_with = &self.lifetime.ends_with;
        let is_root = !self.identity.chain().contains(ends_with);
        self.anchors.iter().chain(is_root.then_some(ends_with))
    }

    /// Whether it has no way to a CA but through one of `keys`.
    pub fn rests_on(&self, keys: &BTreeSet<KeyId>) -> bool {
        let is_listed = |cert: &Cert| keys.contains(&cert.key_id);
        let presents_one = self.identity.chain().iter().any(is_listed);
        presents_one || (!self.anchors.is_empty() && self.anchors.iter().all(is_listed))
    }

    /// Whether every CA that vouches for `current` vouches for this one too.
    pub fn renews(&self, current: &Self) -> bool {
        !current.anchors.is_empty() && current.anchors.iter().all(|ca| self.anchors.contains(ca))
    }

    /// By the bundles as they are stored now, which API servers may not have yet.
    pub fn is_trusted_by(&self, registrations: &[Registration]) -> bool {
        let trusts = |entry: &Entry| entry.bundle.iter().any(|ca| self.anchors.contains(ca));
        bundle::entries(registrations).all(trusts) && self.missing_name(registrations).is_none()
    }

    /// A name that API servers call, and the leaf does not have.
    pub fn missing_name<'a>(&self, registrations: &'a [Registration]) -> Option<&'a str> {
        let mut hosts = bundle::entries(registrations).map(|entry| entry.host.as_str());
        hosts.find(|host| !is_valid_for(&self.identity.leaf, host))
    }
}

impl Lifetime {
    pub fn end(&self) -> Timestamp {
        self.ends_with.not_after
    }

    pub fn left(&self, now: Timestamp) -> Duration {
        elapsed(now, self.end())
    }

    /// The leaf's start, moved back by as much as a CA cuts its end short. An alert on the last
    /// part of a certificate's life then gives the same notice, whichever certificate ends.
    pub fn start(&self) -> Timestamp {
        let cut_short_by = elapsed(self.end(), self.leaf.not_after);
        let start = self.leaf.not_before.checked_sub(cut_short_by);
        start.unwrap_or(Timestamp::MIN)
    }
}

pub fn key_ids<'a>(certs: impl IntoIterator<Item = &'a Cert>) -> BTreeSet<KeyId> {
    certs.into_iter().map(|cert| cert.key_id.clone()).collect()
}
