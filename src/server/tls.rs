//! The TLS side of the listener. The chain and the clients' CA change under it with no restart.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use arc_swap::ArcSwap;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig, version};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::warn;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::turns::Turns;
use crate::config::Tls;
use crate::controllers::certs::Presented;
use crate::files;
use crate::pki::Cert;
use crate::telemetry::logs::Once;

/// An RSA public key from 3,072 bits on is longer than this; no other kind of key is.
const COSTLY_PUBLIC_KEY: usize = 400;

pub struct Acceptor {
    config: Arc<ArcSwap<ServerConfig>>,
    presented: Arc<Presented>,
    /// `None` if anyone may ask for admissions; empty if any client of the CA may.
    client_names: Option<Vec<String>>,
    pub(super) turns: Turns,
}

impl Acceptor {
    pub fn new(tls: &Tls, presented: Arc<Presented>) -> anyhow::Result<Self> {
        let resolver: Arc<dyn ResolvesServerCert> = presented.clone();
        let config = Arc::new(ArcSwap::from_pointee(server_config(tls, &resolver)?));
        if let Some(path) = &tls.client_ca_file {
            follow_client_ca(path, tls.clone(), resolver, config.clone());
        }
        let has_client_ca = tls.client_ca_file.is_some();
        Ok(Self {
            config,
            presented,
            client_names: has_client_ca.then(|| tls.client_names.clone()),
            // The count follows the container's CPU limit.
            turns: Turns::start(std::thread::available_parallelism().map_or(1, usize::from)),
        })
    }

    /// Shakes hands by `deadline`. A dial that was never given its turn ends as one that hung up.
    pub(super) async fn accept(
        &self,
        socket: TcpStream,
        deadline: Instant,
    ) -> io::Result<TlsStream<TcpStream>> {
        let hello = LazyConfigAcceptor::new(Default::default(), socket);
        let start = timeout_at(deadline, hello).await??;
        // Under the operator we are called as soon as we listen. An alert would fail the admission.
        let key = tokio::select! {
            biased;
            key = self.presented.wait() => key,
            () = hang_up(&start.io) => return Err(io::ErrorKind::UnexpectedEof.into()),
            () = sleep_until(deadline) => return Err(io::Error::other("there is no certificate yet")),
        };
        let config = self.config.load_full();
        if !key.is_some_and(|key| is_costly(&key)) {
            return timeout_at(deadline, start.into_stream(config)).await?;
        }
        let turn = tokio::select! {
            turn = self.turns.wait() => turn,
            () = hang_up(&start.io) => None,
            () = sleep_until(deadline) => None,
        };
        let turn = turn.ok_or(io::ErrorKind::UnexpectedEof)?;
        // The signature is made here, away from the thread that answers admissions.
        let signed = spawn_blocking(move || {
            let _turn = turn;
            start.into_stream(config)
        });
        timeout_at(deadline, signed.await?).await?
    }

    /// Whether the client of `stream` may ask for admissions.
    pub(super) fn knows(&self, stream: &TlsStream<TcpStream>) -> bool {
        let Some(allowed) = &self.client_names else {
            return true;
        };
        let Some([client, ..]) = stream.get_ref().1.peer_certificates() else {
            return false;
        };
        allowed.is_empty() || names(client).iter().any(|name| allowed.contains(name))
    }
}

fn is_costly(key: &CertifiedKey) -> bool {
    let public = key.key.public_key();
    public.is_some_and(|public| public.len() > COSTLY_PUBLIC_KEY)
}

/// Returns when a client that waits for our first flight has closed its connection.
async fn hang_up(socket: &TcpStream) {
    if socket.peek(&mut [0]).await.is_ok_and(|read| read > 0) {
        // It has sent more, behind which a close cannot be seen.
        std::future::pending().await
    }
}

fn server_config(
    tls: &Tls,
    resolver: &Arc<dyn ResolvesServerCert>,
) -> anyhow::Result<ServerConfig> {
    let versions: &[_] = if tls.only_tls13 {
        &[&version::TLS13]
    } else {
        &[&version::TLS13, &version::TLS12]
    };
    let verifier = match &tls.client_ca_file {
        Some(path) => client_verifier(path).context("tls.clientCaFile")?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(versions)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(resolver.clone());
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    // A resumed session would outlive the certificates that it was made with.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn follow_client_ca(
    path: &Path,
    tls: Tls,
    resolver: Arc<dyn ResolvesServerCert>,
    config: Arc<ArcSwap<ServerConfig>>,
) {
    let mut log = Once::default();
    files::follow(vec![path.into()], move || {
        let outcome = server_config(&tls, &resolver).map(|new| config.store(Arc::new(new)));
        let failure = outcome.err().map(|error| format!("{error:#}"));
        if let Some(cause) = log.changed(failure.as_deref()) {
            warn!(cause, "keeping the last good client CA");
        }
    });
}

fn client_verifier(path: &Path) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
    let pem = files::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        Cert::parse_all(&pem)
            .into_iter()
            .flatten()
            .map(|cert| cert.der.clone()),
    );
    // Probes and scrapers have no certificate; the admission routes refuse them later.
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into())
            .allow_unauthenticated()
            .build();
    verifier.map_err(|_| anyhow!("{} is damaged or holds no PEM certificate", path.display()))
}

/// A client's common names and DNS names.
fn names(der: &rustls::pki_types::CertificateDer<'static>) -> Vec<String> {
    let Ok((_, x509)) = X509Certificate::from_der(der) else {
        return Vec::new();
    };
    let Some(cert) = Cert::from_der(der.clone()) else {
        return Vec::new();
    };
    let common = x509
        .subject()
        .iter_common_name()
        .filter_map(|name| name.as_str().ok())
        .map(String::from);
    common.chain(cert.dns_names.iter().cloned()).collect()
}
