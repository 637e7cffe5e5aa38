//! Where the proxy's settings come from. Settings that are invalid or unreadable never replace good ones.

use std::collections::BTreeMap;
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
use crate::proxy::{CA_KEY, Settings};
use crate::proxy::{ProxyUrl, Traffic};
use crate::telemetry::logs::Once;

const START_UP: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Current {
    pub settings: Arc<Settings>,
    /// Why newer settings are not in force.
    pub failure: Option<String>,
}

type Data = BTreeMap<String, Vec<u8>>;

/// One watched object.
struct Input {
    title: String,
    cache: Cache<Data>,
    /// The kubelet's copy, for a replica that starts without the right to read the object.
    fallback: Option<Data>,
}

struct Source {
    config: Proxy,
    key: Option<String>,
    openshift: Option<Input>,
    credentials: Option<Input>,
    ca: Option<Input>,
}

/// Returns once the first settings are in, or with the reason why they cannot be had.
pub async fn start(
    cluster: &Cluster,
    config: &Proxy,
    installation: Option<&str>,
    changed: &Signal,
) -> anyhow::Result<watch::Receiver<Current>> {
    let signal = Signal::default();
    let mut changes = signal.listen();
    let first = async {
        let source = Source::watch(cluster, config, installation, &signal).await;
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
    let changed = changed.clone();
    tokio::spawn(async move {
        let mut log = Once::default();
        loop {
            changes.wait(Duration::from_secs(60)).await;
            let outcome = source.settings();
            let unreadable = source.inputs().find_map(|input| {
                Some(format!(
                    "cannot read {}: {}",
                    input.title,
                    input.cache.view().failure.as_ref()?.0
                ))
            });
            let failure = outcome.as_ref().err().cloned().or(unreadable);
            if let Some(cause) = log.changed(failure.as_deref()) {
                warn!(cause, "keeping the last good proxy settings");
            }
            sender.send_modify(|current| {
                current.failure = failure;
                if let Some(settings) = outcome
                    .ok()
                    .filter(|settings| *settings != *current.settings)
                {
                    announce(&settings);
                    current.settings = Arc::new(settings);
                }
            });
            changed.raise();
        }
    });
    Ok(current)
}

fn announce(settings: &Settings) {
    let [http, https] =
        [&settings.http, &settings.https].map(|url| url.as_ref().map(ProxyUrl::to_string));
    info!(
        http,
        https,
        settings = settings.fingerprint,
        "proxy settings are in force"
    );
    settings
        .warnings()
        .iter()
        .for_each(|warning| warn!(warning, "check the proxy settings"));
}

impl Source {
    async fn watch(
        cluster: &Cluster,
        config: &Proxy,
        installation: Option<&str>,
        signal: &Signal,
    ) -> Self {
        let (secret_name, ca_name, folder) = match &config.source {
            ProxySource::Static(fixed) => (
                fixed.credentials_secret.clone(),
                fixed.trusted_ca.clone(),
                fixed.fallback_folder.as_ref(),
            ),
            ProxySource::OpenShift => (
                None,
                Some(format!(
                    "{}-trusted-ca",
                    installation.unwrap_or("nvca-webhook")
                )),
                None,
            ),
        };
        let fallback = |keys: &[&str]| {
            keys.iter()
                .map(|key| {
                    Some((
                        key.to_string(),
                        files::read(&folder?.join(key)).ok()?.to_vec(),
                    ))
                })
                .collect()
        };
        let credentials = secret_name.map(|name| Input {
            title: format!("the Secret {name}"),
            cache: Watch::new("proxy-credentials", cluster.own::<Secret>())
                .named(&name)
                .raising(signal)
                .polled()
                .spawn(|secret| {
                    secret
                        .data
                        .into_iter()
                        .flatten()
                        .map(|(key, value)| (key, value.0))
                        .collect()
                }),
            fallback: fallback(&["username", "password"]),
        });
        let ca = ca_name.map(|name| Input {
            title: format!("the ConfigMap {name}"),
            cache: Watch::new("proxy-trusted-ca", cluster.own::<ConfigMap>())
                .named(&name)
                .raising(signal)
                .spawn(|map| {
                    let binary = map
                        .binary_data
                        .into_iter()
                        .flatten()
                        .map(|(key, value)| (key, value.0));
                    map.data
                        .into_iter()
                        .flatten()
                        .map(|(key, value)| (key, value.into_bytes()))
                        .chain(binary)
                        .collect()
                }),
            fallback: fallback(&[CA_KEY]),
        });
        let openshift = matches!(config.source, ProxySource::OpenShift).then(|| {
            let kind = ApiResource::from_gvk_with_plural(
                &GroupVersionKind::gvk("config.openshift.io", "v1", "Proxy"),
                "proxies",
            );
            let watch = Watch::new(
                "openshift-proxy",
                Api::<DynamicObject>::all_with(cluster.client.clone(), &kind),
            );
            // Its spec is only a wish.
            let cache = watch
                .named("cluster")
                .raising(signal)
                .polled()
                .spawn(|proxy| {
                    let status = proxy.data["status"].as_object().into_iter().flatten();
                    status
                        .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())))
                        .collect()
                });
            Input {
                title: "OpenShift's Proxy cluster".into(),
                cache,
                fallback: None,
            }
        });

        // Only those who may read Secrets here know this UID, and the chart renders no random value.
        let key = match installation {
            Some(name) => loop {
                match cluster
                    .own::<Secret>()
                    .get_metadata(&format!("{name}-proxy-key"))
                    .await
                {
                    Ok(secret) => break secret.uid(),
                    Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {
                        break None;
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
                }
            },
            None => None,
        };
        Self {
            config: config.clone(),
            key,
            openshift,
            credentials,
            ca,
        }
    }

    fn inputs(&self) -> impl Iterator<Item = &Input> {
        [&self.openshift, &self.credentials, &self.ca]
            .into_iter()
            .flatten()
    }

    fn settings(&self) -> Result<Settings, String> {
        let read = |input: &Option<Input>, may_be_absent| {
            input
                .as_ref()
                .map(|input| input.read(may_be_absent))
                .transpose()
        };
        let (status, credentials) = (
            read(&self.openshift, true)?.unwrap_or_default(),
            read(&self.credentials, false)?,
        );
        let text = |key: &str| String::from_utf8_lossy(status.get(key).map_or(&[], Vec::as_slice));
        let (mut urls, no_proxy) = match &self.config.source {
            ProxySource::Static(fixed) => (
                [fixed.http.clone(), fixed.https.clone()],
                fixed.no_proxy.clone(),
            ),
            ProxySource::OpenShift => {
                let url = |key, traffic| {
                    let parsed = Some(text(key))
                        .filter(|url| !url.is_empty())
                        .map(|url| ProxyUrl::parse(&url, traffic));
                    parsed
                        .transpose()
                        .map_err(|problem| format!("status.{key} of OpenShift's Proxy {problem}"))
                };
                (
                    [
                        url("httpProxy", Traffic::Http)?,
                        url("httpsProxy", Traffic::Https)?,
                    ],
                    text("noProxy").into(),
                )
            }
        };
        if let Some((input, data)) = self.credentials.as_ref().zip(credentials) {
            // A file's last line break is no part of a password.
            let field = |key| {
                data.get(key)
                    .map(|value| trim_line_end(value))
                    .ok_or_else(|| format!("{} has no key {key}", input.title))
            };
            let (user, password) = (field("username")?, field("password")?);
            urls = urls.map(|url| url.map(|url| url.with_credentials(user, password)));
        }
        let [http, https] = urls;
        Settings::new(
            http,
            https,
            self.config.always_direct.clone().with(&no_proxy),
            &self.trusted()?,
            self.key.as_deref(),
        )
    }

    fn trusted(&self) -> Result<Vec<Cert>, String> {
        let Some(input) = &self.ca else {
            return Ok(Vec::new());
        };
        // OpenShift fills the ConfigMap when it gets to it.
        let optional = self.openshift.is_some();
        let data = input.read(optional)?;
        match data.get(CA_KEY).filter(|pem| !pem.trim_ascii().is_empty()) {
            None if optional => Ok(Vec::new()),
            None => Err(format!(
                "{} has nothing under the key {CA_KEY}",
                input.title
            )),
            Some(pem) => Cert::parse_all(pem)
                .filter(|certs| !certs.is_empty())
                .ok_or_else(|| format!("{CA_KEY} in {} is damaged or not PEM", input.title)),
        }
    }
}

impl Input {
    fn read(&self, may_be_absent: bool) -> Result<Data, String> {
        let (view, title) = (self.cache.view(), &self.title);
        match (view.one(), view.unread()) {
            (Some(data), _) => Ok(data.clone()),
            (None, Some(cause)) => self
                .fallback
                .clone()
                .filter(|_| view.is_forbidden())
                .ok_or_else(|| format!("cannot read {title}: {cause}")),
            (None, None) if may_be_absent => Ok(Data::new()),
            (None, None) => Err(format!("{title} does not exist")),
        }
    }
}

fn trim_line_end(value: &[u8]) -> &[u8] {
    value
        .strip_suffix(b"\r\n")
        .or(value.strip_suffix(b"\n"))
        .unwrap_or(value)
}
