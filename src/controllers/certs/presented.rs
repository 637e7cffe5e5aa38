//! Where rotation leaves its choice for the TLS listener.

use std::sync::Arc;

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use crate::pki::Identity;

/// The chain that new handshakes get.
#[derive(Debug, Default)]
pub struct Presented(watch::Sender<Option<Arc<CertifiedKey>>>);

impl Presented {
    pub fn set(&self, identity: Option<&Identity>) {
        self.0
            .send_replace(identity.map(|identity| identity.key.clone()));
    }

    /// The chain, as soon as there is one.
    pub async fn wait(&self) -> Option<Arc<CertifiedKey>> {
        self.0
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()?
            .clone()
    }
}

impl ResolvesServerCert for Presented {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.borrow().clone()
    }
}
