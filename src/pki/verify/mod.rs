//! Whether an API server would accept a chain. It verifies with Go, which differs from webpki in a few ways.

use jiff::Timestamp;
use rustls::pki_types::{ServerName, UnixTime};
use webpki::{ALL_VERIFICATION_ALGS, EndEntityCert, KeyUsage, VerifiedPath};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::bundle::{Entry, Registration};
use super::{Cert, elapsed};

/// Those of `candidates` that `chain` would verify against at `now`, names aside. Each appears once.
pub fn anchors<'a>(
    chain: &[Cert],
    candidates: impl IntoIterator<Item = &'a Cert>,
    now: Timestamp,
) -> Vec<Cert> {
    let mut distinct: Vec<Cert> = candidates.into_iter().cloned().collect();
    distinct.sort_by(|a, b| a.fingerprint.cmp(&b.fingerprint));
    distinct.dedup();
    distinct.retain(|anchor| verifies(chain, anchor, now));
    distinct
}

pub fn is_valid_for(leaf: &Cert, host: &str) -> bool {
    let (Ok(leaf), Ok(name)) = (
        EndEntityCert::try_from(&leaf.der),
        ServerName::try_from(host),
    ) else {
        return false;
    };
    leaf.verify_is_valid_for_subject_name(&name).is_ok()
}

/// Why an API server that reads `registration` would refuse `chain`.
pub fn distrust(chain: &[Cert], registration: &Registration, now: Timestamp) -> Option<String> {
    let (leaf, title) = (chain.first()?, &registration.title);
    if !leaf.is_in_date(now) {
        return Some(format!(
            "the certificate is valid only from {} to {}",
            leaf.not_before, leaf.not_after
        ));
    }
    let trusted = anchors(
        chain,
        registration.entries.iter().flat_map(|entry| &entry.bundle),
        now,
    );
    // With no bundle an API server uses its own roots. We cannot see those, but can tell a public chain.
    let is_public = || {
        let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS
            .iter()
            .filter_map(|root| Cert::from_der(root.clone()));
        roots
            .filter(|root| chain.iter().any(|cert| cert.issuer == root.subject))
            .any(|root| verifies(chain, &root, now))
    };
    registration
        .entries
        .iter()
        .find_map(|Entry { name, host, bundle }| match bundle.is_empty() {
            _ if !is_valid_for(leaf, host) => {
                Some(format!("the certificate lacks the name {host}"))
            }
            true if !is_public() => Some(format!("{name} in {title} has no caBundle")),
            false if !bundle.iter().any(|cert| trusted.contains(cert)) => {
                Some(format!("{name} in {title} does not trust {}", leaf.issuer))
            }
            _ => None,
        })
}

fn verifies(chain: &[Cert], anchor: &Cert, now: Timestamp) -> bool {
    let Some((leaf, intermediates)) = chain.split_first() else {
        return false;
    };
    // Go checks the dates of a root, and trusts a leaf that is itself in the bundle.
    if !(leaf.may_serve && leaf.is_in_date(now) && anchor.is_in_date(now)) {
        return false;
    }
    if leaf == anchor {
        return true;
    }
    let short_enough = |intermediates: usize| {
        anchor
            .max_intermediates
            .is_none_or(|most| intermediates <= most as usize)
    };
    let (Ok(end_entity), Ok(root)) = (
        EndEntityCert::try_from(&leaf.der),
        webpki::anchor_from_trusted_cert(&anchor.der),
    ) else {
        return false;
    };
    let check_length =
        |path: &VerifiedPath| match short_enough(path.intermediate_certificates().count()) {
            true => Ok(()),
            false => Err(webpki::Error::PathLenConstraintViolated),
        };
    let (roots, others): (_, Vec<_>) = (
        [root],
        intermediates.iter().map(|cert| cert.der.clone()).collect(),
    );
    let time = UnixTime::since_unix_epoch(elapsed(Timestamp::UNIX_EPOCH, now));
    let usage = KeyUsage::server_auth();
    match end_entity.verify_for_usage(
        ALL_VERIFICATION_ALGS,
        &roots,
        &others,
        time,
        usage,
        None,
        Some(&check_length),
    ) {
        Ok(_) => anchor.may_sign,
        // Go does not mind a leaf that is marked as a CA, as `openssl req -x509` makes them.
        Err(webpki::Error::CaUsedAsEndEntity) => {
            let linked = 1 + chain
                .iter()
                .zip(intermediates)
                .take_while(|(cert, by)| is_signed(cert, by, now))
                .count();
            chain
                .iter()
                .take(linked)
                .position(|cert| is_signed(cert, anchor, now))
                .is_some_and(short_enough)
        }
        Err(_) => false,
    }
}

fn is_signed(cert: &Cert, by: &Cert, now: Timestamp) -> bool {
    let (Ok((_, x509)), Ok(signer)) = (
        X509Certificate::from_der(&cert.der),
        EndEntityCert::try_from(&by.der),
    ) else {
        return false;
    };
    let (signed, signature) = (x509.tbs_certificate.as_ref(), &x509.signature_value.data);
    cert.issuer == by.subject
        && by.may_sign
        && by.is_in_date(now)
        && ALL_VERIFICATION_ALGS.iter().any(|algorithm| {
            signer
                .verify_signature(*algorithm, signed, signature)
                .is_ok()
        })
}
