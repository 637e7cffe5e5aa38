//! A chain and the private key that matches it.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use zeroize::Zeroizing;

use super::pem::tidy;
use super::{Cert, PemError};

#[derive(Clone)]
pub struct Identity {
    pub leaf: Cert,
    pub intermediates: Vec<Cert>,
    pub key: Arc<CertifiedKey>,
}

/// None of these quotes its input, which may be a key.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum IdentityError {
    #[error(transparent)]
    BadCertificate(#[from] PemError),
    #[error("there is no PEM certificate")]
    NoCertificate,
    #[error("the private key is encrypted; store it without a passphrase")]
    EncryptedKey,
    #[error("there is no whole PEM private key (PKCS#1, SEC1 or PKCS#8)")]
    NoKey,
    #[error(
        "the private key is not RSA (2048 to 8192 bits), ECDSA (P-256, P-384, P-521) or Ed25519"
    )]
    UnsupportedKey,
    #[error("the private key does not match the first certificate")]
    Mismatch,
}

impl Identity {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, IdentityError> {
        let chain = Cert::parse_pem(chain)?;
        let (leaf, intermediates) = chain.split_first().ok_or(IdentityError::NoCertificate)?;
        let key = tidy(key);
        if key.contains("BEGIN ENCRYPTED") || key.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(IdentityError::EncryptedKey);
        }
        let key =
            PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| IdentityError::NoKey)?;
        let key = Zeroizing::new(key);
        let key = any_supported_type(&key).map_err(|_| IdentityError::UnsupportedKey)?;
        let x509 = leaf.x509().ok_or(IdentityError::NoCertificate)?;
        if key
            .public_key()
            .is_none_or(|public| *public != *x509.public_key().raw)
        {
            return Err(IdentityError::Mismatch);
        }
        let key = CertifiedKey::new(chain.iter().map(|cert| cert.der.clone()).collect(), key);
        Ok(Self {
            leaf: leaf.clone(),
            intermediates: intermediates.to_vec(),
            key: Arc::new(key),
        })
    }

    /// The leaf, then the intermediates.
    pub fn chain(&self) -> Vec<Cert> {
        [&self.leaf]
            .into_iter()
            .chain(&self.intermediates)
            .cloned()
            .collect()
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.leaf == other.leaf && self.intermediates == other.intermediates
    }
}
