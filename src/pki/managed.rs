//! The managed CA: what its Secret holds, when that changes, and the leaves that each replica issues from it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::issue::{Authority, IssueError, has_lived};
use super::rotation::Offer;
use super::{Cert, Identity, KeyId, to_pem};

const FORMAT_KEY: &str = "format";
const FORMAT: u32 = 1;
const STATE_KEY: &str = "authorities.json";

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
        let authority = |Record { certificate, key }| {
            let key_pem = zeroize::Zeroizing::new(key);
            let cert = Identity::from_pem(certificate.as_bytes(), key_pem.as_bytes())
                .ok()?
                .leaf;
            Some(Authority { cert, key_pem }).filter(|authority| authority.cert.may_sign)
        };
        let records = || serde_json::from_slice::<Vec<Record>>(field(STATE_KEY)?).ok();
        match field(FORMAT_KEY)
            .and_then(|format| std::str::from_utf8(format).ok()?.trim().parse().ok())
        {
            Some(format) if format > FORMAT => Self::TooNew(format),
            Some(FORMAT) => records()
                .and_then(|list| list.into_iter().map(authority).collect())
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

/// How far revocation requests have come with each CA. Each set holds the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revoking {
    /// To be replaced.
    pub condemned: BTreeSet<KeyId>,
    /// Its replacement is trusted, so no replica takes it up any more.
    pub retired: BTreeSet<KeyId>,
    /// To be removed everywhere.
    pub revoked: BTreeSet<KeyId>,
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
        let is_due = |cert: &Cert| {
            has_lived(cert, REPLACE_AT, now) || revoking.condemned.contains(&cert.key_id)
        };
        // The oldest that is not due comes first; then those that are, newest first.
        let (due, mut ranked): (Vec<_>, Vec<_>) =
            stored.iter().partition(|authority| is_due(&authority.cert));
        ranked.extend(due.into_iter().rev());
        let in_use = |authority: &&Authority| {
            serving.is_some_and(|serving| serving.leaf.issuer == authority.cert.subject)
        };
        ranked.extend(
            self.issued
                .iter()
                .map(|(authority, _)| authority)
                .filter(in_use)
                .find(|lost| !stored.contains(lost)),
        );

        let mut issued = Vec::new();
        for authority in ranked
            .into_iter()
            .filter(|authority| now <= authority.cert.not_after)
        {
            let is_good = |leaf: &Cert| {
                !has_lived(leaf, REPLACE_AT, now) || leaf.not_after == authority.cert.not_after
            };
            issued.push(
                match self
                    .issued
                    .iter()
                    .find(|(by, identity)| by == authority && is_good(&identity.leaf))
                {
                    Some(kept) => kept.clone(),
                    None => (
                        authority.clone(),
                        authority.issue(&self.names, now, self.lifetime)?,
                    ),
                },
            );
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
}
