//! A parsed X.509 certificate.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};
use zeroize::Zeroizing;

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
    pub subject: String,
    pub issuer: String,
    pub dns_names: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub(super) may_sign: bool,
    pub(super) max_intermediates: Option<u32>,
    pub(super) may_serve: bool,
}

impl Cert {
    pub fn from_der(der: CertificateDer<'static>) -> Option<Self> {
        let (_, x509) = X509Certificate::from_der(&der).ok()?;
        let time = |time: x509_parser::time::ASN1Time| {
            Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
        };
        let constraints = x509
            .basic_constraints()
            .ok()?
            .map(|extension| extension.value.clone());
        let is_ca = constraints
            .as_ref()
            .map_or(x509.version().0 < 2, |constraints| constraints.ca);
        let names = x509
            .subject_alternative_name()
            .ok()?
            .map(|extension| &extension.value.general_names);
        let dns_name = |name: &GeneralName| {
            if let GeneralName::DNSName(name) = name {
                Some((*name).to_owned())
            } else {
                None
            }
        };
        Some(Self(Arc::new(Fields {
            fingerprint: format!("{:.32}", sha256(&der)),
            key_id: sha256(x509.public_key().raw),
            subject: x509.subject().to_string(),
            issuer: x509.issuer().to_string(),
            dns_names: names.into_iter().flatten().filter_map(dns_name).collect(),
            not_before: time(x509.validity().not_before),
            not_after: time(x509.validity().not_after),
            may_sign: is_ca
                && x509
                    .key_usage()
                    .ok()?
                    .is_none_or(|usage| usage.value.key_cert_sign()),
            max_intermediates: constraints.and_then(|constraints| constraints.path_len_constraint),
            may_serve: x509
                .extended_key_usage()
                .ok()?
                .is_none_or(|usage| usage.value.any || usage.value.server_auth),
            der: der.clone(),
        })))
    }

    /// Every certificate in a PEM text, or `None` if one of them is damaged.
    pub fn parse_all(pem: &[u8]) -> Option<Vec<Self>> {
        CertificateDer::pem_slice_iter(&tidy(pem))
            .map(|der| Self::from_der(der.ok()?))
            .collect()
    }

    /// The certificates that an API server finds in a bundle: it skips what it cannot read.
    pub fn parse_bundle(pem: &[u8]) -> Vec<Self> {
        CertificateDer::pem_slice_iter(pem)
            .filter_map(|der| Self::from_der(der.ok()?))
            .collect()
    }

    pub fn is_in_date(&self, now: Timestamp) -> bool {
        (self.not_before..=self.not_after).contains(&now)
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

/// PEM as editors leave it (a byte order mark, UTF-16, indentation, trailing spaces), made plain.
pub(super) fn tidy(pem: &[u8]) -> Zeroizing<Vec<u8>> {
    let text = Zeroizing::new(
        crate::yaml::decode(pem.to_vec()).unwrap_or_else(|_| String::from_utf8_lossy(pem).into()),
    );
    let mut plain = Zeroizing::new(Vec::with_capacity(text.len() + 1));
    text.lines()
        .for_each(|line| plain.extend(line.trim().bytes().chain([b'\n'])));
    plain
}

pub fn to_pem<'a>(certs: impl IntoIterator<Item = &'a Cert>) -> String {
    certs.into_iter().map(|cert| pem_block(&cert.der)).collect()
}

pub fn pem_block(certificate: &[u8]) -> String {
    let lines: String = certificate
        .chunks(48)
        .map(|line| STANDARD.encode(line) + "\n")
        .collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
