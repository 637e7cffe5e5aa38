//! Where rotation leaves its choice for the TLS listener.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::pki::Identity;

/// The chain that new handshakes get.
#[derive(Debug, Default)]
pub struct Presented(ArcSwapOption<CertifiedKey>);

impl Presented {
    pub fn set(&self, identity: Option<&Identity>) {
        self.0.store(identity.map(|identity| identity.key.clone()));
    }
}

impl ResolvesServerCert for Presented {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.load_full()
    }
}
