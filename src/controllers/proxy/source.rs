//! Where the proxy's settings come from. Invalid or unreadable settings never replace good ones.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::config::{Proxy, ProxySource};
use crate::files;
use crate::k8s::{Cache, Cluster, Signal, Watch};
use crate::pki::Cert;
use crate::proxy::{CA_KEY, Key, NoProxy, ProxyUrl, Settings, Traffic};
use crate::telemetry::logs::Once;

const START_UP: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Current {
    pub settings: Arc<Settings>,
    /// Why newer settings are not in force.
    pub failure: Option<String>,
}

type Data = BTreeMap<String, Vec<u8>>;

/// One watched object. Only administrators can write these.
struct Input {
    title: String,
    cache: Cache<Data>,
    may_be_absent: bool,
    /// The kubelet's copy, for a replica that starts without the right to read the object.
    fallback: Option<Data>,
}

struct Source {
    addresses: AddressSource,
    always_direct: NoProxy,
    key: Option<Key>,
    credentials: Option<Input>,
    ca: Option<Input>,
}

enum AddressSource {
    Static(Addresses),
    OpenShift(Input),
}

#[derive(Clone)]
struct Addresses {
    http: Option<ProxyUrl>,
    https: Option<ProxyUrl>,
    no_proxy: String,
}

/// Returns once the first settings are in, or with the reason why they cannot be had.
pub async fn start(
    cluster: &Cluster,
    config: &Proxy,
    installation: Option<&str>,
    changed: &Signal,
) -> anyhow::Result<(watch::Receiver<Current>, Option<Key>)> {
    let signal = Signal::default();
    let mut changes = signal.listen();
    let first = async {
        let mut source = Source::watch(cluster, config, installation, &signal);
        if let Some(name) = installation {
            source.key = read_key(cluster, name).await;
        }
        for input in source.inputs() {
            input.cache.until(|view| view.is_answered()).await;
        }
        let settings = source.settings().map_err(|cause| anyhow!(cause))?;
        anyhow::Ok((source, settings))
    };
    let first = tokio::time::timeout(START_UP, first)
        .await
        .unwrap_or_else(|_| Err(anyhow!("the API server gave no answer in {START_UP:?}")));
    let (source, settings) = first.context("cannot read the proxy's settings")?;
    announce(&settings);

    let (sender, current) = watch::channel(Current {
        settings: Arc::new(settings),
        failure: None,
    });
    let key = source.key.clone();
    let changed = changed.clone();
    tokio::spawn(async move {
        let mut log = Once::default();
        loop {
            changes.wait(Duration::from_secs(60)).await;
            let next = source.follow(&sender.borrow());
            if let Some(cause) = log.changed(next.failure.as_deref()) {
                warn!(cause, "keeping the last good proxy settings");
            }
            sender.send_replace(next);
            changed.raise();
        }
    });
    Ok((current, key))
}

fn announce(settings: &Settings) {
    info!(
        http = settings.http.as_ref().map(ProxyUrl::to_string),
        https = settings.https.as_ref().map(ProxyUrl::to_string),
        settings = settings.fingerprint,
        "proxy settings are in force"
    );
    for warning in settings.warnings() {
        warn!(warning, "check the proxy settings");
    }
}

/// The key is a Secret's UID: only who may read Secrets here knows it, and the chart need render no
/// random value.
async fn read_key(cluster: &Cluster, installation: &str) -> Option<Key> {
    let name = format!("{installation}-proxy-key");
    loop {
        match cluster.own::<Secret>().get_metadata(&name).await {
            Ok(secret) => return Some(Key::new(&secret.uid()?)),
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => return None,
            Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}

impl Source {
    fn watch(
        cluster: &Cluster,
        config: &Proxy,
        installation: Option<&str>,
        signal: &Signal,
    ) -> Self {
        let always_direct = config.always_direct.clone();
        match &config.source {
            ProxySource::Static(fixed) => {
                let folder = fixed.fallback_folder.as_deref();
                let credentials = fixed.credentials_secret.as_deref();
                let ca = fixed.trusted_ca.as_deref();
                Self {
                    addresses: AddressSource::Static(Addresses {
                        http: fixed.http.clone(),
                        https: fixed.https.clone(),
                        no_proxy: fixed.no_proxy.clone(),
                    }),
                    always_direct,
                    key: None,
                    credentials: credentials
                        .map(|name| Input::credentials(cluster, name, folder, signal)),
                    ca: ca.map(|name| Input::ca(cluster, name, folder, signal)),
                }
            }
            ProxySource::OpenShift => {
                let name = format!("{}-trusted-ca", installation.unwrap_or("nvca-webhook"));
                Self {
                    addresses: AddressSource::OpenShift(Input::openshift(cluster, signal)),
                    always_direct,
                    key: None,
                    credentials: None,
                    ca: Some(Input {
                        // OpenShift fills it when it gets to it.
                        may_be_absent: true,
                        ..Input::ca(cluster, &name, None, signal)
                    }),
                }
            }
        }
    }

    fn inputs(&self) -> impl Iterator<Item = &Input> {
        let openshift = match &self.addresses {
            AddressSource::OpenShift(input) => Some(input),
            AddressSource::Static(_) => None,
        };
        openshift
            .into_iter()
            .chain(&self.credentials)
            .chain(&self.ca)
    }

    /// What is in force after `current`, given the inputs as they are now.
    fn follow(&self, current: &Current) -> Current {
        let mut next = Current {
            settings: current.settings.clone(),
            failure: self.inputs().find_map(Input::watch_failure),
        };
        match self.settings() {
            Ok(settings) if settings == *current.settings => {}
            Ok(settings) => {
                announce(&settings);
                next.settings = Arc::new(settings);
            }
            Err(failure) => next.failure = Some(failure),
        }
        next
    }

    fn settings(&self) -> Result<Settings, String> {
        let mut addresses = match &self.addresses {
            AddressSource::Static(addresses) => addresses.clone(),
            AddressSource::OpenShift(input) => openshift_addresses(&input.read()?)?,
        };
        if let Some(input) = &self.credentials {
            let data = input.read()?;
            let field = |key| match data.get(key) {
                Some(value) => Ok(trim_line_end(value)),
                None => Err(format!("{} has no key {key}", input.title)),
            };
            let user = field("username")?;
            let password = field("password")?;
            for url in addresses.http.iter_mut().chain(&mut addresses.https) {
                *url = url.with_credentials(user, password);
            }
        }
        Settings::new(
            addresses.http,
            addresses.https,
            self.always_direct.clone().with(&addresses.no_proxy),
            &self.trusted()?,
            self.key.as_ref(),
        )
    }

    fn trusted(&self) -> Result<Vec<Cert>, String> {
        let Some(input) = &self.ca else {
            return Ok(Vec::new());
        };
        let title = &input.title;
        let data = input.read()?;
        match data.get(CA_KEY).filter(|pem| !pem.trim_ascii().is_empty()) {
            None if input.may_be_absent => Ok(Vec::new()),
            None => Err(format!("{title} has nothing under the key {CA_KEY}")),
            Some(pem) => match Cert::parse_pem(pem) {
                Ok(certs) if certs.is_empty() => {
                    Err(format!("{CA_KEY} in {title} is damaged or not PEM"))
                }
                Ok(certs) => Ok(certs),
                Err(error) => Err(format!("in {CA_KEY} of {title}, {error}")),
            },
        }
    }
}

fn openshift_addresses(status: &Data) -> Result<Addresses, String> {
    let text = |key: &str| String::from_utf8_lossy(status.get(key).map_or(&[], Vec::as_slice));
    let url = |key, traffic| match &*text(key) {
        "" => Ok(None),
        url => ProxyUrl::parse(url, traffic)
            .map(Some)
            .map_err(|problem| format!("status.{key} of OpenShift's Proxy {problem}")),
    };
    Ok(Addresses {
        http: url("httpProxy", Traffic::Http)?,
        https: url("httpsProxy", Traffic::Https)?,
        no_proxy: text("noProxy").into(),
    })
}

impl Input {
    fn credentials(cluster: &Cluster, name: &str, folder: Option<&Path>, signal: &Signal) -> Self {
        let cache = Watch::new("proxy-credentials", cluster.own::<Secret>())
            .named(name)
            .raising(signal)
            .polled()
            .spawn(|secret| {
                let data = secret.data.into_iter().flatten();
                data.map(|(key, value)| (key, value.0)).collect()
            });
        Self {
            title: format!("the Secret {name}"),
            cache,
            may_be_absent: false,
            fallback: folder.and_then(|folder| read_mounted(folder, &["username", "password"])),
        }
    }

    fn ca(cluster: &Cluster, name: &str, folder: Option<&Path>, signal: &Signal) -> Self {
        let cache = Watch::new("proxy-trusted-ca", cluster.own::<ConfigMap>())
            .named(name)
            .raising(signal)
            .spawn(|config_map| {
                let text = config_map.data.into_iter().flatten();
                let binary = config_map.binary_data.into_iter().flatten();
                text.map(|(key, value)| (key, value.into_bytes()))
                    .chain(binary.map(|(key, value)| (key, value.0)))
                    .collect()
            });
        Self {
            title: format!("the ConfigMap {name}"),
            cache,
            may_be_absent: false,
            fallback: folder.and_then(|folder| read_mounted(folder, &[CA_KEY])),
        }
    }

    /// The Proxy's status. Its spec is only a wish.
    fn openshift(cluster: &Cluster, signal: &Signal) -> Self {
        let kind = GroupVersionKind::gvk("config.openshift.io", "v1", "Proxy");
        let resource = ApiResource::from_gvk_with_plural(&kind, "proxies");
        let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &resource);
        let cache = Watch::new("openshift-proxy", api)
            .named("cluster")
            .raising(signal)
            .polled()
            .spawn(|proxy| {
                let status = proxy.data["status"].as_object().into_iter().flatten();
                status
                    .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())))
                    .collect()
            });
        Self {
            title: "OpenShift's Proxy cluster".into(),
            cache,
            may_be_absent: true,
            fallback: None,
        }
    }

    fn read(&self) -> Result<Data, String> {
        let view = self.cache.view();
        if let Some(data) = view.one() {
            return Ok(data.clone());
        }
        match (view.unread(), &self.fallback) {
            (Some(_), Some(mounted)) if view.is_forbidden() => Ok(mounted.clone()),
            (Some(cause), _) => Err(format!("cannot read {}: {cause}", self.title)),
            (None, _) if self.may_be_absent => Ok(Data::new()),
            (None, _) => Err(format!("{} does not exist", self.title)),
        }
    }

    fn watch_failure(&self) -> Option<String> {
        let view = self.cache.view();
        let (cause, _) = view.failure.as_ref()?;
        Some(format!("cannot read {}: {cause}", self.title))
    }
}

/// `None` unless every key has its file.
fn read_mounted(folder: &Path, keys: &[&str]) -> Option<Data> {
    let read = |key: &&str| {
        let content = files::read(&folder.join(key)).ok()?;
        Some((key.to_string(), content.to_vec()))
    };
    keys.iter().map(read).collect()
}

/// A file's last line break is no part of a password.
fn trim_line_end(value: &[u8]) -> &[u8] {
    value
        .strip_suffix(b"\r\n")
        .or(value.strip_suffix(b"\n"))
        .unwrap_or(value)
}
