//! Checks what files or a Secret hold, and keeps the last pair that was good.

use std::io::ErrorKind;
use std::path::Path;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use zeroize::Zeroizing;

use crate::config::SecretKeys;
use crate::files;
use crate::pki::rotation::Offer;
use crate::pki::{Cert, Identity};

pub const CA_FILE: &str = "ca.crt";

#[derive(Clone, PartialEq)]
pub struct Material {
    /// Where it is from, for messages.
    origin: String,
    chain: Vec<u8>,
    key: Zeroizing<Vec<u8>>,
    ca: Vec<u8>,
}

/// The material, or why there is none.
pub type Reading = Result<Material, String>;

impl Material {
    pub fn from_files(cert: &Path, key: &Path) -> Reading {
        let read = |path: &Path| {
            files::read(path).map_err(|error| {
                (
                    error.kind(),
                    format!("cannot read {}: {error}", path.display()),
                )
            })
        };
        let ca = match read(&cert.with_file_name(CA_FILE)) {
            Err((ErrorKind::NotFound, _)) => Vec::new(),
            other => other.map_err(|(_, message)| message)?.to_vec(),
        };
        let [chain, private] = [cert, key].map(|path| read(path).map_err(|(_, message)| message));
        Ok(Self {
            origin: format!("{} and {}", cert.display(), key.display()),
            chain: chain?.to_vec(),
            key: private?,
            ca,
        })
    }

    pub fn from_secret(secret: Secret, keys: &SecretKeys) -> Reading {
        let (origin, data) = (
            format!("the Secret {}", keys.name),
            secret.data.unwrap_or_default(),
        );
        let field = |key: &str| {
            data.get(key)
                .map(|bytes| bytes.0.clone())
                .ok_or_else(|| format!("{origin} has no key {key}"))
        };
        Ok(Self {
            chain: field(&keys.cert)?,
            key: field(&keys.key)?.into(),
            ca: field(CA_FILE).unwrap_or_default(),
            origin,
        })
    }

    fn check(&self, now: Timestamp) -> Result<Offer, String> {
        let origin = &self.origin;
        let identity = Identity::from_pem(&self.chain, &self.key)
            .map_err(|error| format!("{origin}: {error}"))?;
        if now > identity.leaf.not_after {
            return Err(format!(
                "{origin}: the certificate expired at {}",
                identity.leaf.not_after
            ));
        }
        let cas = Cert::parse_all(&self.ca)
            .filter(|cas| !cas.is_empty() || self.ca.trim_ascii().is_empty());
        Ok(Offer {
            chains: vec![identity],
            cas: cas.ok_or_else(|| format!("{origin}: {CA_FILE} is damaged or not PEM"))?,
        })
    }
}

#[derive(Default)]
pub struct Loader {
    last: Option<Reading>,
    pub offer: Offer,
    /// What is wrong with the latest reading.
    pub failure: Option<String>,
}

impl Loader {
    pub fn load(&mut self, reading: &Reading, now: Timestamp) {
        if self.last.as_ref() != Some(reading) {
            let checked = reading
                .as_ref()
                .map_err(String::clone)
                .and_then(|material| material.check(now));
            self.failure = checked.map(|offer| self.offer = offer).err();
            self.last = Some(reading.clone());
        }
    }
}
