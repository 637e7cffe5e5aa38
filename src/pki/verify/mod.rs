//! Whether an API server would accept a chain.
//!
//! API servers verify with Go's `crypto/x509`, so that is the judge here, and not RFC 5280 or
//! webpki. It differs from them both ways. It ignores a directory name constraint that is not
//! critical, and trusts a leaf that is itself in the bundle. It also holds a root to its own dates,
//! usage and extensions. `tests/e2e/chains.rs` compares our verdicts with a real API server's.
//!
//! Where we cannot tell, we accept, since a wrong refusal would keep a replica unready: that is so
//! for the few signatures that [`signature`] cannot check, and for extensions that do not parse.

mod form;
mod names;
mod policies;
mod signature;

use jiff::Timestamp;
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

pub(super) use form::Form;
pub use names::is_valid_for;
pub(super) use signature::Signing;

use super::Cert;
use super::bundle::{Entry, Registration};

/// Go gives up after as many, which also bounds our search.
const MAX_SIGNATURE_CHECKS: usize = 100;

/// Why Go refuses a chain, other than that it knows no CA for it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{subject} {fault}")]
pub struct Rejection {
    subject: String,
    fault: Fault,
}

/// What is wrong with one certificate. Each reads on from the certificate's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Fault {
    #[error("expired at {0}")]
    Expired(Timestamp),
    #[error("is valid only from {0}")]
    NotYetValid(Timestamp),
    #[error("cannot be read by Go: {0}")]
    Unreadable(&'static str),
    #[error("has the critical extension {0}, which Go does not handle")]
    CriticalExtension(String),
    #[error("has an extended key usage without serverAuth")]
    NotForServers,
    #[error("may not sign certificates: it needs CA:TRUE, and keyCertSign if it has a key usage")]
    NotACa,
    #[error("allows only {0} intermediates below it")]
    PathTooLong(u32),
    #[error("is signed with {0}, which Go refuses")]
    WeakSignature(&'static str),
    #[error("has an RSA key over 8192 bits, which Go refuses in a handshake")]
    KeyTooLarge,
    #[error("has name constraints that rule out {0}")]
    NameRuledOut(String),
    #[error("has no certificate policy that its CAs allow, and they require one")]
    NoPolicy,
}

impl Fault {
    fn of(self, cert: &Cert) -> Rejection {
        Rejection {
            subject: cert.subject.clone(),
            fault: self,
        }
    }
}

/// What Go makes of a chain, given some roots. The server's name is a separate question.
#[derive(Clone, Default)]
pub struct Verification {
    /// The roots that the chain verifies against. Each appears once.
    pub anchors: Vec<Cert>,
    /// With no anchor: why not, unless none of the roots has anything to do with the chain.
    pub rejection: Option<Rejection>,
    /// The certificate that ends first, on the path to a root that lasts longest. It may be over.
    pub ends_with: Option<Cert>,
}

impl Verification {
    /// `chain` is what a server presents: the leaf, then intermediates in any order.
    pub fn of<'a>(
        chain: &[Cert],
        roots: impl IntoIterator<Item = &'a Cert>,
        now: Timestamp,
    ) -> Self {
        let mut found = Self::default();
        if let Err(rejection) = check_presented(chain) {
            found.rejection = Some(rejection);
            return found;
        }
        let mut roots: Vec<&Cert> = roots.into_iter().collect();
        roots.sort_by_key(|root| &root.fingerprint);
        roots.dedup();
        for root in roots {
            for path in signed_paths(chain, root) {
                let outcome = check_path(&path).and_then(|()| {
                    found.note_end(&path);
                    check_dates(&path, now)
                });
                match outcome {
                    Ok(()) if found.anchors.contains(root) => {}
                    Ok(()) => found.anchors.push(root.clone()),
                    Err(rejection) => found.rejection = Some(rejection),
                }
            }
        }
        if !found.anchors.is_empty() {
            found.rejection = None;
        }
        found
    }

    fn note_end(&mut self, path: &[&Cert]) {
        let Some(first_to_end) = path.iter().copied().min_by_key(|cert| cert.not_after) else {
            return;
        };
        let lasts_longer = |known: &Cert| first_to_end.not_after > known.not_after;
        if self.ends_with.as_ref().is_none_or(lasts_longer) {
            self.ends_with = Some(first_to_end.clone());
        }
    }
}

/// Those of `roots` that `chain` verifies against at `now`, names aside.
pub fn anchors<'a>(
    chain: &[Cert],
    roots: impl IntoIterator<Item = &'a Cert>,
    now: Timestamp,
) -> Vec<Cert> {
    Verification::of(chain, roots, now).anchors
}

/// The certificate with which `chain` ends: the leaf, unless an intermediate or the CA ends first.
pub fn chain_end<'a>(chain: &[Cert], roots: impl IntoIterator<Item = &'a Cert>) -> Option<Cert> {
    // The time has no bearing on the end.
    let verification = Verification::of(chain, roots, Timestamp::UNIX_EPOCH);
    verification.ends_with.or_else(|| end_without_root(chain))
}

/// With no root known, all that is sure is that the chain needs its leaf and the leaf's issuer.
pub(super) fn end_without_root(chain: &[Cert]) -> Option<Cert> {
    let (leaf, intermediates) = chain.split_first()?;
    let issuer = intermediates
        .iter()
        .filter(|cert| cert.raw_subject == leaf.raw_issuer)
        .max_by_key(|cert| cert.not_after)
        .filter(|issuer| issuer.not_after < leaf.not_after);
    Some(issuer.unwrap_or(leaf).clone())
}

/// The faults for which Go refuses a chain whatever it trusts, dates aside.
pub fn check_presented(chain: &[Cert]) -> Result<(), Rejection> {
    // Its TLS client reads every certificate that it is sent, needed or not.
    for cert in chain {
        cert.form.check_readable().map_err(|fault| fault.of(cert))?;
        signature::check_key_size(cert).map_err(|fault| fault.of(cert))?;
    }
    match chain.first() {
        Some(leaf) => leaf.form.check_usable().map_err(|fault| fault.of(leaf)),
        None => Ok(()),
    }
}

/// Why an API server that reads `registration` would refuse `chain`.
pub fn distrust(chain: &[Cert], registration: &Registration, now: Timestamp) -> Option<String> {
    let leaf = chain.first()?;
    if !leaf.is_in_date(now) {
        return Some(format!(
            "the certificate is valid only from {} to {}",
            leaf.not_before, leaf.not_after
        ));
    }
    let roots = registration.entries.iter().flat_map(|entry| &entry.bundle);
    let verification = Verification::of(chain, roots, now);
    if let Some(rejection) = verification.rejection {
        return Some(format!("API servers refuse the chain: {rejection}"));
    }
    let title = &registration.title;
    for Entry { name, host, bundle } in &registration.entries {
        if !is_valid_for(leaf, host) {
            return Some(format!("the certificate lacks the name {host}"));
        }
        if bundle.is_empty() {
            if !is_public(chain, now) {
                return Some(format!("{name} in {title} has no caBundle"));
            }
        } else if !bundle.iter().any(|ca| verification.anchors.contains(ca)) {
            return Some(format!("{name} in {title} does not trust {}", leaf.issuer));
        }
    }
    None
}

/// With no bundle an API server uses its own roots. We cannot see those, but know the public ones.
fn is_public(chain: &[Cert], now: Timestamp) -> bool {
    // A search for the name spares parsing every root.
    let names_an_issuer = |der: &[u8]| {
        chain
            .iter()
            .map(|cert| &cert.raw_issuer[..])
            .any(|issuer| der.windows(issuer.len()).any(|window| window == issuer))
    };
    let roots: Vec<Cert> = TLS_SERVER_ROOT_CERTS
        .iter()
        .filter(|der| names_an_issuer(der))
        .filter_map(|der| Cert::from_der(der.clone()))
        .collect();
    !anchors(chain, &roots, now).is_empty()
}

/// Each way from the leaf to `root` on which every certificate is signed by the next.
fn signed_paths<'a>(chain: &'a [Cert], root: &'a Cert) -> Vec<Vec<&'a Cert>> {
    let Some((leaf, intermediates)) = chain.split_first() else {
        return Vec::new();
    };
    if leaf == root {
        return vec![vec![leaf]];
    }
    let mut checks = 0;
    let mut is_issuer = |parent: &Cert, child: &Cert| {
        if parent.raw_subject != child.raw_issuer {
            return false;
        }
        checks += 1;
        checks <= MAX_SIGNATURE_CHECKS && signature::may_be_signed_by(child, parent)
    };
    let mut complete = Vec::new();
    let mut partial = vec![(vec![leaf], leaf)];
    while let Some((path, last)) = partial.pop() {
        let is_new = |parent: &Cert| !path.iter().any(|cert| is_same_entity(cert, parent));
        let extended = |parent: &'a Cert| [&path[..], &[parent]].concat();
        if is_new(root) && is_issuer(root, last) {
            complete.push(extended(root));
        }
        for parent in intermediates {
            if is_new(parent) && is_issuer(parent, last) {
                partial.push((extended(parent), parent));
            }
        }
    }
    complete
}

/// Go takes no path that comes back to a name and key, as cross-signed CAs would allow.
fn is_same_entity(a: &Cert, b: &Cert) -> bool {
    a.raw_subject == b.raw_subject && a.key_id == b.key_id && a.dns_names == b.dns_names
}

/// Every rule but the dates, for a path from the leaf to a root.
fn check_path(path: &[&Cert]) -> Result<(), Rejection> {
    for (depth, cert) in path.iter().enumerate().skip(1) {
        let is_root = depth == path.len() - 1;
        let child = path[depth - 1];
        cert.form
            .check_ca(is_root, depth - 1)
            .map_err(|fault| fault.of(cert))?;
        signature::check_strength(child, cert).map_err(|fault| fault.of(child))?;
        names::check_constraints(cert, &path[..depth]).map_err(|fault| fault.of(cert))?;
    }
    match path {
        [leaf, intermediates @ .., _root] if !policies::are_valid(leaf, intermediates) => {
            Err(Fault::NoPolicy.of(leaf))
        }
        _ => Ok(()),
    }
}

fn check_dates(path: &[&Cert], now: Timestamp) -> Result<(), Rejection> {
    for cert in path {
        if now < cert.not_before {
            return Err(Fault::NotYetValid(cert.not_before).of(cert));
        }
        if now > cert.not_after {
            return Err(Fault::Expired(cert.not_after).of(cert));
        }
    }
    Ok(())
}
