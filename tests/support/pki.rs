//! Throw-away CAs.

use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::process::run;

pub struct Ca(CertifiedIssuer<'static, KeyPair>);

#[derive(Clone)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

impl Ca {
    pub fn new(name: &str) -> Self {
        Self(CertifiedIssuer::self_signed(ca_params(name), KeyPair::generate().unwrap()).unwrap())
    }

    /// With the same name and key, as cert-manager renews a CA, and ending after `life`.
    pub fn renewed(&self, name: &str, life: time::Duration) -> Self {
        let mut params = ca_params(name);
        params.not_after = time::OffsetDateTime::now_utc() + life;
        let key = KeyPair::from_pem(&self.0.key().serialize_pem()).unwrap();
        Self(CertifiedIssuer::self_signed(params, key).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, names: &[&str]) -> Pair {
        self.issue_with(names, &KeyPair::generate().unwrap(), |_| {})
    }

    pub fn issue_with(
        &self,
        names: &[&str],
        key: &KeyPair,
        change: impl FnOnce(&mut CertificateParams),
    ) -> Pair {
        let mut params = leaf_params(names);
        change(&mut params);
        Pair {
            cert: params.signed_by(key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    /// With an RSA key in PKCS#1, as the NVCA operator writes it.
    pub fn issue_rsa(&self, names: &[&str]) -> Pair {
        let pair = self.issue_with(
            names,
            &KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap(),
            |_| {},
        );
        Pair {
            key: traditional(&pair.key),
            ..pair
        }
    }
}

fn ca_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

pub fn leaf_params(names: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(
        names
            .iter()
            .map(|name| name.to_string())
            .collect::<Vec<_>>(),
    )
    .unwrap();
    params.distinguished_name.push(DnType::CommonName, names[0]);
    params
}

/// PKCS#8 as PKCS#1 or SEC1.
pub fn traditional(key: &str) -> String {
    run("openssl", ["pkey", "-traditional"], key).ok()
}

impl Pair {
    pub fn write(&self, folder: &Path) {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join("tls.crt"), &self.cert).unwrap();
        std::fs::write(folder.join("tls.key"), &self.key).unwrap();
    }
}

/// The DER of each certificate in a PEM text.
pub fn certificates(pem: &str) -> Vec<Vec<u8>> {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .map(|der| der.unwrap().to_vec())
        .collect()
}
