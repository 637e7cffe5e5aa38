//! `tls.source: secret`: a Secret that someone else keeps, watched through the API.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::loader::{CA_FILE, Loader, Material, Reading};
use super::{CertificateSource, SourceState};
use crate::config::SecretKeys;
use crate::k8s::{Cache, Cluster, Signal, Watch};
use crate::pki::Identity;
use crate::pki::revocation::Revoking;

pub struct WatchedSecret {
    name: String,
    cache: Cache<Reading>,
    loader: Loader,
}

impl WatchedSecret {
    pub fn start(cluster: &Cluster, keys: &SecretKeys, signal: &Signal) -> Self {
        let name = keys.name.clone();
        let keys = keys.clone();
        let namespace = keys.namespace.as_ref().unwrap_or(&cluster.namespace);
        let cache = Watch::new("certificate-secret", cluster.within::<Secret>(namespace))
            .named(&name)
            .raising(signal)
            .polled()
            .spawn(move |secret| read(secret, &keys));
        Self {
            name,
            cache,
            loader: Loader::default(),
        }
    }
}

impl CertificateSource for WatchedSecret {
    fn look(&mut self, _: &Revoking, _: Option<&Identity>, now: Timestamp) -> SourceState {
        let view = self.cache.view();
        let name = &self.name;
        if let Some(reading) = view.one() {
            self.loader.load(reading, now);
        } else if view.synced {
            let absent = format!("the Secret {name} does not exist");
            self.loader.load(&Err(absent), now);
        } else if let Some((cause, _)) = &view.failure {
            let unreadable = format!("cannot read the Secret {name}: {cause}");
            self.loader.load(&Err(unreadable), now);
        }
        self.loader.state()
    }
}

fn read(secret: Secret, keys: &SecretKeys) -> Reading {
    let origin = format!("the Secret {}", keys.name);
    let data = secret.data.unwrap_or_default();
    let field = |key: &str| match data.get(key) {
        Some(bytes) => Ok(bytes.0.clone()),
        None => Err(format!("{origin} has no key {key}")),
    };
    Ok(Material {
        chain: field(&keys.cert)?,
        key: field(&keys.key)?.into(),
        ca: field(CA_FILE).unwrap_or_default(),
        origin,
    })
}
