//! The TLS side of the listener. The chain and the clients' CA change under it; the listener never restarts.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use arc_swap::ArcSwap;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig, version};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tracing::warn;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::config::Tls;
use crate::files;
use crate::pki::Cert;
use crate::telemetry::logs::Once;

pub struct Acceptor {
    config: Arc<ArcSwap<ServerConfig>>,
    /// `None` if anyone may ask for admissions; empty if any client of the CA may.
    client_names: Option<Vec<String>>,
}

impl Acceptor {
    pub fn new(tls: &Tls, resolver: Arc<dyn ResolvesServerCert>) -> anyhow::Result<Self> {
        let (ca_file, only_tls13) = (tls.client_ca_file.clone(), tls.only_tls13);
        let build = move || -> anyhow::Result<ServerConfig> {
            let versions: &[_] = if only_tls13 {
                &[&version::TLS13]
            } else {
                &[&version::TLS13, &version::TLS12]
            };
            let verifier = ca_file
                .as_deref()
                .map(client_verifier)
                .transpose()
                .context("tls.clientCaFile")?;
            let mut config = ServerConfig::builder_with_provider(default_provider().into())
                .with_protocol_versions(versions)?
                .with_client_cert_verifier(
                    verifier.unwrap_or_else(WebPkiClientVerifier::no_client_auth),
                )
                .with_cert_resolver(resolver.clone());
            config.alpn_protocols = vec![b"http/1.1".to_vec()];
            // A resumed session would outlive the certificates that it was made with.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Ok(config)
        };
        let config = Arc::new(ArcSwap::from_pointee(build()?));
        if let Some(path) = &tls.client_ca_file {
            let (config, mut log) = (config.clone(), Once::default());
            files::follow(vec![path.clone()], move || {
                let failure = build()
                    .map(|new| config.store(Arc::new(new)))
                    .err()
                    .map(|error| format!("{error:#}"));
                if let Some(cause) = log.changed(failure.as_deref()) {
                    warn!(cause, "keeping the last good client CA");
                }
            });
        }
        Ok(Self {
            config,
            client_names: tls
                .client_ca_file
                .as_ref()
                .map(|_| tls.client_names.clone()),
        })
    }

    /// Shakes hands, and says whether this client may ask for admissions.
    pub(super) async fn accept(
        &self,
        socket: TcpStream,
    ) -> std::io::Result<(TlsStream<TcpStream>, bool)> {
        let stream = TlsAcceptor::from(self.config.load_full())
            .accept(socket)
            .await?;
        let client = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first);
        let admitted = self.client_names.as_ref().is_none_or(|allowed| {
            client.is_some_and(|der| {
                allowed.is_empty() || names(der).iter().any(|name| allowed.contains(name))
            })
        });
        Ok((stream, admitted))
    }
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
    let (Ok((_, x509)), Some(cert)) = (X509Certificate::from_der(der), Cert::from_der(der.clone()))
    else {
        return Vec::new();
    };
    let common = x509
        .subject()
        .iter_common_name()
        .filter_map(|name| name.as_str().ok())
        .map(String::from);
    common.chain(cert.dns_names.iter().cloned()).collect()
}
