//! The certificate sources, behind one question: what is on offer now?
//!
//! Each has a file here that implements [`CertificateSource`], and an arm in [`start`].

mod cert_manager;
mod files;
mod loader;
mod managed;
mod secret;

use std::collections::BTreeSet;

use anyhow::Context;
use jiff::Timestamp;
use tokio::sync::watch;

use super::CertificateState;
use crate::config::Source;
use crate::k8s::{Cluster, Signal};
use crate::pki::revocation::Revoking;
use crate::pki::rotation::Offer;
use crate::pki::{Identity, KeyId};
use crate::replicas::Member;

pub trait CertificateSource: Send {
    /// Called at least twice a second, so it does no I/O.
    fn look(
        &mut self,
        revoking: &Revoking,
        serving: Option<&Identity>,
        now: Timestamp,
    ) -> SourceState;
}

#[derive(Clone, Default)]
pub struct SourceState {
    pub offer: Offer,
    /// What is wrong with the source. The offer is then the last good one, if there was one.
    pub failure: Option<String>,
    /// The CAs whose private keys the server itself stores. A revocation waits for them to go.
    pub stored: BTreeSet<KeyId>,
}

/// A source raises `signal` when its offer may have changed.
pub fn start(
    source: &Source,
    cluster: Option<&Cluster>,
    member: Option<&Member>,
    signal: &Signal,
    state: &watch::Receiver<CertificateState>,
) -> anyhow::Result<Box<dyn CertificateSource>> {
    if let Some(member) = member
        && !source.uses_ca_secret()
    {
        managed::delete_when_unused(member, state.clone());
    }
    let cluster = cluster.context("this tls.source needs a cluster");
    let member = member.context("this tls.source needs installation.name");
    Ok(match source {
        Source::Files { cert, key } => Box::new(files::Files::start(cert, key, signal)),
        Source::Secret(keys) => Box::new(secret::WatchedSecret::start(cluster?, keys, signal)),
        Source::Managed(lifetimes) => {
            Box::new(managed::CaSecret::start(member?, *lifetimes, state.clone()))
        }
        Source::CertManager(settings) => Box::new(cert_manager::Certificate::start(
            member?,
            settings,
            state.clone(),
        )),
    })
}
