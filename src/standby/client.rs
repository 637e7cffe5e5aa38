//! Calls the server in the agent's pod, and verifies its certificate against the webhook configurations.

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
use rustls::client::Resumption;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};

use crate::controllers::certs::CertificateState;
use crate::pki::bundle::Entry;
use crate::pki::client::{Shown, verifier};

/// Marks a call from a standby. A pod's address may pass to another standby, which refuses it.
pub const FROM_STANDBY: &str = "nvca-webhook-standby";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the 120 s after which the agent's server closes a connection.
const IDLE: Duration = Duration::from_secs(90);

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub struct Client {
    inner: legacy::Client<Connector, Full<Bytes>>,
    has_refused: Arc<AtomicBool>,
}

impl Client {
    /// It keeps up to `idle_connections` open to each server.
    pub fn new(
        certificates: watch::Receiver<CertificateState>,
        idle_connections: usize,
    ) -> anyhow::Result<Self> {
        let has_refused = Arc::new(AtomicBool::new(false));
        let refusal = has_refused.clone();
        let verifier = verifier(move |shown| {
            if is_trusted(shown, &certificates.borrow()) {
                return Ok(());
            }
            refusal.store(true, Relaxed);
            Err(CertificateError::UnknownIssuer.into())
        });
        let mut tls = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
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
        Ok(Self { inner, has_refused })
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
        self.has_refused.swap(false, Relaxed)
    }
}

/// We dial an address, so the name that counts is the one in the webhook configurations. In a
/// rollout the two differ for a moment, and either of them is enough.
fn is_trusted(shown: &Shown, state: &CertificateState) -> bool {
    let trusts = |entry: &Entry| {
        let name = ServerName::try_from(entry.host.as_str());
        name.is_ok_and(|name| shown.verify(&entry.bundle, &name).is_ok())
    };
    let mut registrations = state.registrations.iter().flatten();
    state.step.serving.iter().any(|ours| shown.is(&ours.leaf))
        || registrations.any(|one| !one.entries.is_empty() && one.entries.iter().all(trusts))
}
