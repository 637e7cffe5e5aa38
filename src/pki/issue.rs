//! Makes CAs and serving certificates, all ECDSA P-256.

use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use zeroize::Zeroizing;

use super::{Cert, Identity, IdentityError, elapsed, later, pem_block};
use crate::text::sha256;

/// Certificates are dated this far back, for verifiers whose clocks are behind.
const BACKDATE: Duration = Duration::from_hours(1);

#[derive(Clone, PartialEq)]
pub struct Authority {
    pub cert: Cert,
    pub key_pem: Zeroizing<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("cannot make a certificate: {0}")]
    Unusable(#[from] IdentityError),
}

impl Authority {
    pub fn new(now: Timestamp, lifetime: Duration) -> Result<Self, IssueError> {
        let key = KeyPair::generate()?;
        // Verifiers look for an issuer by its name, so each CA has its own.
        let mut params = params(
            &format!(
                "nvca-webhook CA {:.8}",
                sha256(&key.subject_public_key_info())
            ),
            &[],
            now,
            later(now, lifetime),
        )?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let cert =
            Cert::from_der(params.self_signed(&key)?.into()).ok_or(IdentityError::NoCertificate)?;
        Ok(Self {
            cert,
            key_pem: key.serialize_pem().into(),
        })
    }

    /// A serving certificate and its key, as PEM. It ends no later than its CA.
    pub fn issue_pem(
        &self,
        names: &[String],
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<(String, Zeroizing<String>), IssueError> {
        let issuer = Issuer::from_ca_cert_der(&self.cert.der, KeyPair::from_pem(&self.key_pem)?)?;
        let mut params = params(
            "nvca-webhook",
            names,
            now,
            later(now, lifetime).min(self.cert.not_after),
        )?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((
            pem_block(params.signed_by(&key, &issuer)?.der()),
            key.serialize_pem().into(),
        ))
    }

    pub fn issue(
        &self,
        names: &[String],
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<Identity, IssueError> {
        let (chain, key) = self.issue_pem(names, now, lifetime)?;
        Ok(Identity::from_pem(chain.as_bytes(), key.as_bytes())?)
    }
}

/// Whether a certificate of ours has lived `numerator / denominator` of its life.
pub fn has_lived(cert: &Cert, (numerator, denominator): (u32, u32), now: Timestamp) -> bool {
    let made = later(cert.not_before, BACKDATE);
    elapsed(made, now) * denominator >= elapsed(made, cert.not_after) * numerator
}

fn params(
    common_name: &str,
    names: &[String],
    now: Timestamp,
    end: Timestamp,
) -> Result<CertificateParams, rcgen::Error> {
    let time = |seconds| {
        time::OffsetDateTime::from_unix_timestamp(seconds).map_err(|_| rcgen::Error::Time)
    };
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_before = time(now.as_second() - BACKDATE.as_secs() as i64)?;
    params.not_after = time(end.as_second())?;
    Ok(params)
}
