//! Signatures on certificates: which ones Go refuses, and whether one is genuine.

use aws_lc_rs::signature::{self as lc, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::asn1_rs::{Oid, oid};
use x509_parser::oid_registry::{
    OID_EC_P256, OID_NIST_EC_P384, OID_NIST_EC_P521, OID_NIST_HASH_SHA256, OID_NIST_HASH_SHA384,
    OID_NIST_HASH_SHA512, OID_PKCS1_RSASSAPSS, OID_PKCS1_SHA256WITHRSA, OID_PKCS1_SHA384WITHRSA,
    OID_PKCS1_SHA512WITHRSA, OID_SIG_ECDSA_WITH_SHA256, OID_SIG_ECDSA_WITH_SHA384,
    OID_SIG_ECDSA_WITH_SHA512, OID_SIG_ED25519,
};
use x509_parser::prelude::{AlgorithmIdentifier, SubjectPublicKeyInfo, X509Certificate};
use x509_parser::public_key::PublicKey;
use x509_parser::signature_algorithm::RsaSsaPssParams;

use super::Fault;
use crate::pki::Cert;

pub const P224: Oid = oid!(1.3.132.0.33);

#[derive(Clone, Copy, Debug)]
enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

/// The signature algorithms that Go accepts.
#[derive(Clone, Copy, Debug)]
enum Scheme {
    Rsa(Hash),
    RsaPss(Hash),
    Ecdsa(Hash),
    Ed25519,
}

#[derive(Clone, Copy, Debug)]
enum Key {
    Rsa { bits: usize },
    P224,
    P256,
    P384,
    P521,
    Ed25519,
    Other,
}

/// How a certificate is signed, and the key with which it signs others.
#[derive(Debug)]
pub struct Signing {
    /// Or what it is signed with instead of a scheme that Go accepts.
    scheme: Result<Scheme, &'static str>,
    key: Key,
    key_bytes: Vec<u8>,
}

impl Signing {
    pub fn of(x509: &X509Certificate) -> Self {
        Self {
            scheme: scheme(&x509.signature_algorithm),
            key: key(x509.public_key()),
            key_bytes: x509.public_key().subject_public_key.data.to_vec(),
        }
    }
}

/// Refuses a signature by `parent` on `child` that Go would refuse even if it is genuine.
pub fn check_strength(child: &Cert, parent: &Cert) -> Result<(), Fault> {
    child.signing.scheme.map_err(Fault::WeakSignature)?;
    match parent.signing.key {
        Key::Rsa { bits: ..1024 } => Err(Fault::WeakSignature("an RSA key under 1024 bits")),
        Key::Other => Err(Fault::WeakSignature(
            "a key that is not plain RSA, ECDSA or Ed25519",
        )),
        _ => Ok(()),
    }
}

/// For a certificate that the server presents. A root that is only in the bundle has no limit.
pub fn check_key_size(cert: &Cert) -> Result<(), Fault> {
    match cert.signing.key {
        Key::Rsa { bits: 8193.. } => Err(Fault::KeyTooLarge),
        _ => Ok(()),
    }
}

/// False if `parent`'s key did not sign `child`. True if it did, or if we have no way to check.
pub fn may_be_signed_by(child: &Cert, parent: &Cert) -> bool {
    let Ok(scheme) = child.signing.scheme else {
        // `check_strength` then names the fault.
        return true;
    };
    let algorithm: &'static dyn VerificationAlgorithm = match (scheme, parent.signing.key) {
        (Scheme::Rsa(hash), Key::Rsa { bits: 2048..=8192 }) => match hash {
            Hash::Sha256 => &lc::RSA_PKCS1_2048_8192_SHA256,
            Hash::Sha384 => &lc::RSA_PKCS1_2048_8192_SHA384,
            Hash::Sha512 => &lc::RSA_PKCS1_2048_8192_SHA512,
        },
        (Scheme::Rsa(Hash::Sha256), Key::Rsa { bits: 1024..2048 }) => {
            &lc::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY
        }
        (Scheme::Rsa(Hash::Sha512), Key::Rsa { bits: 1024..2048 }) => {
            &lc::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY
        }
        (Scheme::RsaPss(hash), Key::Rsa { bits: 2048..=8192 }) => match hash {
            Hash::Sha256 => &lc::RSA_PSS_2048_8192_SHA256,
            Hash::Sha384 => &lc::RSA_PSS_2048_8192_SHA384,
            Hash::Sha512 => &lc::RSA_PSS_2048_8192_SHA512,
        },
        (Scheme::Ecdsa(Hash::Sha256), Key::P256) => &lc::ECDSA_P256_SHA256_ASN1,
        (Scheme::Ecdsa(Hash::Sha384), Key::P256) => &lc::ECDSA_P256_SHA384_ASN1,
        (Scheme::Ecdsa(Hash::Sha512), Key::P256) => &lc::ECDSA_P256_SHA512_ASN1,
        (Scheme::Ecdsa(Hash::Sha256), Key::P384) => &lc::ECDSA_P384_SHA256_ASN1,
        (Scheme::Ecdsa(Hash::Sha384), Key::P384) => &lc::ECDSA_P384_SHA384_ASN1,
        (Scheme::Ecdsa(Hash::Sha512), Key::P384) => &lc::ECDSA_P384_SHA512_ASN1,
        (Scheme::Ecdsa(Hash::Sha256), Key::P521) => &lc::ECDSA_P521_SHA256_ASN1,
        (Scheme::Ecdsa(Hash::Sha384), Key::P521) => &lc::ECDSA_P521_SHA384_ASN1,
        (Scheme::Ecdsa(Hash::Sha512), Key::P521) => &lc::ECDSA_P521_SHA512_ASN1,
        (Scheme::Ed25519, Key::Ed25519) => &lc::ED25519,
        // aws-lc-rs has no algorithm for these.
        (Scheme::Rsa(_) | Scheme::RsaPss(_), Key::Rsa { .. })
        | (Scheme::Ecdsa(_), Key::P224)
        | (_, Key::Other) => return true,
        // The key is of another kind than the signature.
        _ => return false,
    };
    let Some(child) = child.x509() else {
        return false;
    };
    UnparsedPublicKey::new(algorithm, &parent.signing.key_bytes)
        .verify(child.tbs_certificate.as_ref(), &child.signature_value.data)
        .is_ok()
}

/// The curve that a key names.
pub fn curve<'a>(key: &'a SubjectPublicKeyInfo) -> Option<Oid<'a>> {
    let parameters = key.algorithm.parameters.as_ref()?;
    let is_oid = parameters.tag() == x509_parser::asn1_rs::Tag::Oid;
    is_oid.then(|| Oid::new(parameters.data.into()))
}

fn scheme(algorithm: &AlgorithmIdentifier) -> Result<Scheme, &'static str> {
    if algorithm.algorithm == OID_PKCS1_RSASSAPSS {
        let scheme = pss_hash(algorithm).map(Scheme::RsaPss);
        return scheme.ok_or("RSA-PSS and a salt that is not as long as its SHA-2 hash");
    }
    let known = [
        (OID_PKCS1_SHA256WITHRSA, Scheme::Rsa(Hash::Sha256)),
        (OID_PKCS1_SHA384WITHRSA, Scheme::Rsa(Hash::Sha384)),
        (OID_PKCS1_SHA512WITHRSA, Scheme::Rsa(Hash::Sha512)),
        (OID_SIG_ECDSA_WITH_SHA256, Scheme::Ecdsa(Hash::Sha256)),
        (OID_SIG_ECDSA_WITH_SHA384, Scheme::Ecdsa(Hash::Sha384)),
        (OID_SIG_ECDSA_WITH_SHA512, Scheme::Ecdsa(Hash::Sha512)),
        (OID_SIG_ED25519, Scheme::Ed25519),
    ];
    match known.iter().find(|(oid, _)| *oid == algorithm.algorithm) {
        Some((_, scheme)) => Ok(*scheme),
        None => Err("SHA-1, or another algorithm than Ed25519 and SHA-256, -384 or -512"),
    }
}

/// Go takes PSS only with one hash throughout, and a salt of that hash's length.
fn pss_hash(algorithm: &AlgorithmIdentifier) -> Option<Hash> {
    let parameters = RsaSsaPssParams::try_from(algorithm.parameters.as_ref()?).ok()?;
    let (oid, hash) = match parameters.salt_length() {
        32 => (OID_NIST_HASH_SHA256, Hash::Sha256),
        48 => (OID_NIST_HASH_SHA384, Hash::Sha384),
        64 => (OID_NIST_HASH_SHA512, Hash::Sha512),
        _ => return None,
    };
    let mask = parameters.mask_gen_algorithm().ok()?;
    (*parameters.hash_algorithm_oid() == oid && mask.hash == oid).then_some(hash)
}

fn key(info: &SubjectPublicKeyInfo) -> Key {
    if info.algorithm.algorithm == OID_SIG_ED25519 {
        return Key::Ed25519;
    }
    if let Ok(PublicKey::RSA(rsa)) = info.parsed() {
        let modulus = x509_parser::num_bigint::BigUint::from_bytes_be(rsa.modulus);
        let bits = modulus.bits() as usize;
        return Key::Rsa { bits };
    }
    match curve(info) {
        Some(curve) if curve == P224 => Key::P224,
        Some(curve) if curve == OID_EC_P256 => Key::P256,
        Some(curve) if curve == OID_NIST_EC_P384 => Key::P384,
        Some(curve) if curve == OID_NIST_EC_P521 => Key::P521,
        _ => Key::Other,
    }
}
