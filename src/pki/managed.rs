//! The managed CA: what its Secret holds, when that changes, and the leaves issued from it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::issue::{Authority, IssueError, has_lived};
use super::revocation::Revoking;
use super::rotation::Offer;
use super::{Cert, Identity, to_pem};

const FORMAT_KEY: &str = "format";
const FORMAT: u32 = 1;
const STATE_KEY: &str = "authorities.json";

/// Fractions of a certificate's life.
const MAKE_NEXT_AT: (u32, u32) = (1, 2);
const REPLACE_AT: (u32, u32) = (2, 3);

/// The content of the CA Secret.
#[derive(Clone, PartialEq)]
pub enum Stored {
    /// Oldest first.
    Authorities(Vec<Authority>),
    Damaged,
    /// Written by a later release, in this format. It is left untouched.
    TooNew(u32),
}

#[derive(Deserialize, Serialize)]
struct Record {
    certificate: String,
    key: String,
}

impl Stored {
    pub fn decode<'a>(field: impl Fn(&str) -> Option<&'a [u8]>) -> Self {
        let format = field(FORMAT_KEY).and_then(|bytes| str::from_utf8(bytes).ok());
        match format.and_then(|text| text.trim().parse().ok()) {
            Some(format) if format > FORMAT => Self::TooNew(format),
            Some(FORMAT) => field(STATE_KEY)
                .and_then(decode_authorities)
                .map_or(Self::Damaged, Self::Authorities),
            _ => Self::Damaged,
        }
    }

    pub fn authorities(&self) -> &[Authority] {
        if let Self::Authorities(authorities) = self {
            authorities
        } else {
            &[]
        }
    }
}

/// `None` if any one of them is unusable.
fn decode_authorities(json: &[u8]) -> Option<Vec<Authority>> {
    let records: Vec<Record> = serde_json::from_slice(json).ok()?;
    let mut authorities = Vec::new();
    for Record { certificate, key } in records {
        let key_pem = zeroize::Zeroizing::new(key);
        let identity = Identity::from_pem(certificate.as_bytes(), key_pem.as_bytes()).ok()?;
        if !identity.leaf.form.may_sign() {
            return None;
        }
        let cert = identity.leaf;
        authorities.push(Authority { cert, key_pem });
    }
    Some(authorities)
}

pub fn encode(authorities: &[Authority]) -> BTreeMap<String, Vec<u8>> {
    let record = |authority: &Authority| Record {
        certificate: to_pem([&authority.cert]),
        key: authority.key_pem.to_string(),
    };
    let records: Vec<_> = authorities.iter().map(record).collect();
    let state = serde_json::to_vec(&records).unwrap_or_default();
    [
        (FORMAT_KEY.into(), FORMAT.to_string().into()),
        (STATE_KEY.into(), state),
    ]
    .into()
}

/// What the Secret should hold instead of `stored`, if that differs.
pub fn plan(
    stored: &[Authority],
    revoking: &Revoking,
    lifetime: Duration,
    now: Timestamp,
) -> Result<Option<Vec<Authority>>, IssueError> {
    let keeps = |authority: &&Authority| {
        now <= authority.cert.not_after && !revoking.revoked.contains(&authority.cert.key_id)
    };
    let mut next: Vec<_> = stored.iter().filter(keeps).cloned().collect();
    let is_young = |cert: &Cert| {
        !has_lived(cert, MAKE_NEXT_AT, now) && !revoking.condemned.contains(&cert.key_id)
    };
    if !next.iter().any(|authority| is_young(&authority.cert)) {
        next.push(Authority::new(now, lifetime)?);
    }
    Ok(Some(next).filter(|next| next != stored))
}

/// One replica's leaves: one from each stored CA, so that any of them is ready to serve.
pub struct Leaves {
    names: Vec<String>,
    lifetime: Duration,
    issued: Vec<(Authority, Identity)>,
}

impl Leaves {
    pub fn new(names: Vec<String>, lifetime: Duration) -> Self {
        Self {
            names,
            lifetime,
            issued: Vec::new(),
        }
    }

    /// Renews what is due. The CA of the leaf being served is kept even if the Secret has lost it.
    pub fn offer(
        &mut self,
        stored: &[Authority],
        revoking: &Revoking,
        serving: Option<&Identity>,
        now: Timestamp,
    ) -> Result<Offer, IssueError> {
        let mut ranked = rank(stored, revoking, now);
        let is_in_use = |authority: &Authority| {
            serving.is_some_and(|serving| serving.leaf.issuer == authority.cert.subject)
        };
        for (authority, _) in &self.issued {
            if is_in_use(authority) && !stored.contains(authority) {
                ranked.push(authority);
            }
        }
        ranked.retain(|authority| now <= authority.cert.not_after);

        let mut issued = Vec::new();
        for authority in ranked {
            issued.push((authority.clone(), self.leaf_from(authority, now)?));
        }
        self.issued = issued;
        Ok(Offer {
            chains: self
                .issued
                .iter()
                .map(|(_, identity)| identity.clone())
                .collect(),
            cas: stored
                .iter()
                .map(|authority| authority.cert.clone())
                .collect(),
        })
    }

    /// The leaf that it has, or a new one if that is due and a new one would last longer.
    fn leaf_from(&self, authority: &Authority, now: Timestamp) -> Result<Identity, IssueError> {
        let is_good = |leaf: &Cert| {
            !has_lived(leaf, REPLACE_AT, now) || leaf.not_after == authority.cert.not_after
        };
        match self.issued.iter().find(|(by, _)| by == authority) {
            Some((_, identity)) if is_good(&identity.leaf) => Ok(identity.clone()),
            _ => authority.issue(&self.names, now, self.lifetime),
        }
    }
}

/// Best first: the CAs that are not due for replacement, oldest first, then the rest, newest first.
fn rank<'a>(stored: &'a [Authority], revoking: &Revoking, now: Timestamp) -> Vec<&'a Authority> {
    let is_due = |authority: &&Authority| {
        let cert = &authority.cert;
        has_lived(cert, REPLACE_AT, now) || revoking.condemned.contains(&cert.key_id)
    };
    let good = stored.iter().filter(|authority| !is_due(authority));
    let due = stored.iter().filter(is_due).rev();
    good.chain(due).collect()
}
