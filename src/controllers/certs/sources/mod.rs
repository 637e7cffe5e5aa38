//! The four certificate sources behind one question: what is on offer now?

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use tokio::sync::watch;

mod cert_manager;
mod loader;
pub mod managed;

use super::CertificateState;
use crate::config::{SecretKeys, Source};
use crate::files;
use crate::k8s::{Cache, Cluster, Signal, Watch};
use crate::pki::Identity;
use crate::pki::managed::Revoking;
use crate::pki::rotation::Offer;
use crate::replicas::Member;
use cert_manager::Certificate;
use loader::{CA_FILE, Loader, Material, Reading};
use managed::CaSecret;

pub enum CertificateSource {
    Files(watch::Receiver<Option<Reading>>, Loader),
    Secret(WatchedSecret),
    CertManager(WatchedSecret, Certificate),
    Managed(CaSecret),
}

pub struct WatchedSecret {
    name: String,
    cache: Cache<Reading>,
    loader: Loader,
}

#[derive(Default)]
pub struct SourceState {
    pub offer: Offer,
    /// What is wrong with the source. The offer is then the last good one, if there was one.
    pub failure: Option<String>,
}

impl CertificateSource {
    pub fn start(
        source: &Source,
        cluster: Option<&Cluster>,
        member: Option<&Member>,
        signal: &Signal,
        certificate_state: &watch::Receiver<CertificateState>,
    ) -> anyhow::Result<Self> {
        let watch_secret = |keys: SecretKeys| -> anyhow::Result<_> {
            let watch = Watch::new(
                "certificate-secret",
                cluster.context("a Secret needs a cluster")?.own::<Secret>(),
            );
            let name = keys.name.clone();
            let cache = watch
                .named(&name)
                .raising(signal)
                .polled()
                .spawn(move |secret| Material::from_secret(secret, &keys));
            Ok(WatchedSecret {
                name,
                cache,
                loader: Loader::default(),
            })
        };
        let member = || member.context("this tls.source needs installation.name");
        Ok(match source {
            Source::Files { cert, key } => {
                let (sender, readings) = watch::channel(None);
                let (cert, key, signal) = (cert.clone(), key.clone(), signal.clone());
                files::follow(
                    vec![cert.clone(), key.clone(), cert.with_file_name(CA_FILE)],
                    move || {
                        sender.send_replace(Some(Material::from_files(&cert, &key)));
                        signal.raise();
                    },
                );
                Self::Files(readings, Loader::default())
            }
            Source::Secret(keys) => Self::Secret(watch_secret(keys.clone())?),
            Source::Managed(lifetimes) => Self::Managed(CaSecret::start(
                member()?,
                *lifetimes,
                certificate_state.clone(),
            )),
            Source::CertManager(issuer) => {
                let certificate = Certificate::start(member()?, issuer);
                let keys = SecretKeys {
                    name: certificate.name.clone(),
                    cert: "tls.crt".into(),
                    key: "tls.key".into(),
                };
                Self::CertManager(watch_secret(keys)?, certificate)
            }
        })
    }

    pub fn look(
        &mut self,
        revoking: &Revoking,
        serving: Option<&Identity>,
        now: Timestamp,
    ) -> SourceState {
        match self {
            Self::Files(readings, loader) => {
                readings
                    .borrow()
                    .iter()
                    .for_each(|reading| loader.load(reading, now));
                loader.source_state()
            }
            Self::Secret(secret) => secret.look(now),
            Self::CertManager(secret, certificate) => {
                let SourceState { offer, failure } = secret.look(now);
                SourceState {
                    offer,
                    failure: certificate.failure().or(failure),
                }
            }
            Self::Managed(secret) => secret.look(revoking, serving, now),
        }
    }
}

impl WatchedSecret {
    fn look(&mut self, now: Timestamp) -> SourceState {
        let (view, name) = (self.cache.view(), &self.name);
        match (view.one(), &view.failure) {
            (Some(reading), _) => self.loader.load(reading, now),
            _ if view.synced => self
                .loader
                .load(&Err(format!("the Secret {name} does not exist")), now),
            (None, Some((cause, _))) => self
                .loader
                .load(&Err(format!("cannot read the Secret {name}: {cause}")), now),
            (None, None) => {}
        }
        self.loader.source_state()
    }
}

impl Loader {
    fn source_state(&self) -> SourceState {
        SourceState {
            offer: self.offer.clone(),
            failure: self.failure.clone(),
        }
    }
}
