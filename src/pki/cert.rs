//! A parsed X.509 certificate.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use x509_parser::prelude::{ASN1Time, FromDer, GeneralName, ParsedExtension, X509Certificate};

use super::pem::{self, PemError};
use super::verify::{Form, Signing};
use crate::text::sha256;

/// The SHA-256 of a public key, in hex. A CA is known by this, whatever dates its certificate has.
pub type KeyId = String;

#[derive(Clone, Debug)]
pub struct Cert(Arc<Fields>);

#[derive(Debug)]
pub struct Fields {
    pub der: CertificateDer<'static>,
    /// Tells apart two certificates for one key.
    pub fingerprint: String,
    pub key_id: KeyId,
    /// For people. An empty subject gives way to the first DNS name, or else the fingerprint.
    pub subject: String,
    /// For people, and never empty either.
    pub issuer: String,
    pub dns_names: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// Verifiers compare names as bytes.
    pub(super) raw_subject: Vec<u8>,
    pub(super) raw_issuer: Vec<u8>,
    pub(super) form: Form,
    pub(super) signing: Signing,
}

impl Cert {
    pub fn from_der(der: CertificateDer<'static>) -> Option<Self> {
        let ([], x509) = X509Certificate::from_der(&der).ok()? else {
            return None;
        };
        let fingerprint = format!("{:.32}", sha256(&der));
        let dns_names = dns_names(&x509);

        let mut subject = x509.subject().to_string();
        if subject.is_empty() {
            let by_fingerprint = || format!("the certificate {fingerprint}");
            subject = dns_names.first().cloned().unwrap_or_else(by_fingerprint);
        }
        let mut issuer = x509.issuer().to_string();
        if x509.issuer().as_raw() == x509.subject().as_raw() {
            issuer.clone_from(&subject);
        } else if issuer.is_empty() {
            issuer = "a CA without a name".into();
        }

        Some(Self(Arc::new(Fields {
            fingerprint,
            key_id: sha256(x509.public_key().raw),
            subject,
            issuer,
            dns_names,
            not_before: timestamp(x509.validity().not_before),
            not_after: timestamp(x509.validity().not_after),
            raw_subject: x509.subject().as_raw().to_vec(),
            raw_issuer: x509.issuer().as_raw().to_vec(),
            form: Form::of(&x509),
            signing: Signing::of(&x509),
            der: der.clone(),
        })))
    }

    /// Every certificate in a PEM text as people save it, or which of them cannot be read.
    pub fn parse_pem(text: &[u8]) -> Result<Vec<Self>, PemError> {
        pem::read_all(text)
    }

    /// As [`Self::parse_pem`], where the cause does not matter.
    pub fn parse_all(text: &[u8]) -> Option<Vec<Self>> {
        Self::parse_pem(text).ok()
    }

    /// The certificates that an API server finds in a bundle: it skips what it cannot read.
    pub fn parse_bundle(text: &[u8]) -> Vec<Self> {
        pem::read_as_go(text)
    }

    pub fn is_in_date(&self, now: Timestamp) -> bool {
        (self.not_before..=self.not_after).contains(&now)
    }

    /// The whole structure, for the few checks that need more than [`Fields`].
    pub(super) fn x509(&self) -> Option<X509Certificate<'_>> {
        let (_, x509) = X509Certificate::from_der(&self.der).ok()?;
        Some(x509)
    }
}

impl std::ops::Deref for Cert {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.0
    }
}

impl PartialEq for Cert {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

fn dns_names(x509: &X509Certificate) -> Vec<String> {
    let mut found = Vec::new();
    for extension in x509.extensions() {
        let ParsedExtension::SubjectAlternativeName(names) = extension.parsed_extension() else {
            continue;
        };
        for name in &names.general_names {
            if let GeneralName::DNSName(name) = name {
                found.push((*name).to_owned());
            }
        }
    }
    found
}

fn timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
}
