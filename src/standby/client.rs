//! Calls the server in the agent's pod, and verifies its certificate as an API server would.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use axum::http::{Request, Response, StatusCode, Uri, header};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use jiff::Timestamp;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};

use crate::controllers::certs::CertificateState;
use crate::pki::{Cert, distrust};

/// Marks a call from a standby. A pod's address may pass to another standby, which refuses it.
pub const FROM_STANDBY: &str = "nvca-webhook-standby";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the 120 s after which the agent's server closes a connection.
const IDLE: Duration = Duration::from_secs(90);

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub struct Client {
    inner: legacy::Client<Connector, Full<Bytes>>,
    verifier: Arc<Verifier>,
}

#[derive(Debug)]
struct Verifier {
    certificates: Certificates,
    algorithms: WebPkiSupportedAlgorithms,
    has_refused: AtomicBool,
}

struct Certificates(watch::Receiver<CertificateState>);

impl Client {
    /// It keeps up to `idle_connections` open to each server.
    pub fn new(
        certificates: watch::Receiver<CertificateState>,
        idle_connections: usize,
    ) -> anyhow::Result<Self> {
        let provider = default_provider();
        let verifier = Arc::new(Verifier {
            certificates: Certificates(certificates),
            algorithms: provider.signature_verification_algorithms,
            has_refused: AtomicBool::new(false),
        });
        let mut tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_no_client_auth();
        // A resumed session would skip the verifier.
        tls.resumption = Resumption::disabled();

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let https = HttpsConnector::from((tcp, tls));
        // A dial outlives its call when another connection comes free first.
        let connector = service_fn(move |uri| {
            let dial = tokio::time::timeout(CONNECT_TIMEOUT, https.clone().oneshot(uri));
            async { dial.await? }
        });
        let inner = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE)
            .pool_max_idle_per_host(idle_connections)
            .http1_max_buf_size(32 << 10)
            .build(Connector::new(connector));
        Ok(Self { inner, verifier })
    }

    /// `target` is a path with its query.
    pub async fn post(
        &self,
        server: SocketAddr,
        target: &str,
        review: Bytes,
    ) -> anyhow::Result<Response<Incoming>> {
        let request = Request::post(format!("https://{server}{target}"))
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "application/json")
            .header(FROM_STANDBY, "true")
            .body(Full::new(review))
            .context("the path cannot be passed on")?;
        let response = self.inner.request(request).await?;
        anyhow::ensure!(
            response.status() != StatusCode::LOOP_DETECTED,
            "the address belongs to a standby"
        );
        Ok(response)
    }

    /// Whether a server has shown an untrusted certificate since this was last asked.
    pub fn has_refused_a_certificate(&self) -> bool {
        self.verifier.has_refused.swap(false, Relaxed)
    }
}

impl Certificates {
    /// In a rollout the two configurations differ for a moment, and either of them is enough.
    fn trust(&self, chain: &[Cert]) -> bool {
        let state = self.0.borrow();
        let ours = state.step.serving.as_ref().map(|identity| &identity.leaf);
        let mut registrations = state.registrations.iter().flatten();
        ours == chain.first()
            || registrations.any(|registration| {
                !registration.entries.is_empty()
                    && distrust(chain, registration, Timestamp::now()).is_none()
            })
    }
}

impl std::fmt::Debug for Certificates {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Certificates")
    }
}

impl ServerCertVerifier for Verifier {
    /// We dial an address, so the name that counts is the one in the webhook configurations.
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let chain: Option<Vec<_>> = std::iter::once(leaf)
            .chain(intermediates)
            .map(|der| Cert::from_der(der.clone().into_owned()))
            .collect();
        if chain.is_some_and(|chain| self.certificates.trust(&chain)) {
            return Ok(ServerCertVerified::assertion());
        }
        self.has_refused.store(true, Relaxed);
        Err(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
