//! Verifies a server with rustls's own checks, for clients whose roots or names are not fixed.

use std::fmt;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::Cert;

/// What a server showed in a handshake.
pub struct Shown<'a> {
    leaf: &'a CertificateDer<'a>,
    intermediates: &'a [CertificateDer<'a>],
    now: UnixTime,
    /// The name that was dialled.
    pub name: &'a ServerName<'a>,
}

impl Shown<'_> {
    pub fn is(&self, cert: &Cert) -> bool {
        let valid = cert.not_before.as_second()..=cert.not_after.as_second();
        *self.leaf == cert.der && valid.contains(&self.now.as_secs().cast_signed())
    }

    /// Whether it is good for `name`, and one of `roots` has issued it or, as Go allows, is it.
    pub fn verify(&self, roots: &[Cert], name: &ServerName) -> Result<(), Error> {
        let leaf = ParsedCertificate::try_from(self.leaf)?;
        if !roots.iter().any(|root| self.is(root)) {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().map(|root| root.der.clone()));
            let algorithms = algorithms().all;
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                &store,
                self.intermediates,
                self.now,
                algorithms,
            )?;
        }
        verify_server_name(&leaf, name)
    }
}

/// A verifier that leaves the certificate to `judge`, and checks the handshake as usual.
pub fn verifier(
    judge: impl Fn(&Shown) -> Result<(), Error> + Send + Sync + 'static,
) -> Arc<dyn ServerCertVerifier> {
    Arc::new(Verifier(judge))
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    default_provider().signature_verification_algorithms
}

struct Verifier<Judge>(Judge);

impl<Judge> fmt::Debug for Verifier<Judge> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Verifier")
    }
}

impl<Judge: Fn(&Shown) -> Result<(), Error> + Send + Sync> ServerCertVerifier for Verifier<Judge> {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (self.0)(&Shown {
            leaf,
            intermediates,
            now,
            name,
        })?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, cert, signature, &algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, cert, signature, &algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
