//! The `proxy` section.

use std::path::PathBuf;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector, SelectorExt};

use super::reader::{Reader, Result};
use crate::policy::WORKLOAD_TYPE;
use crate::policy::registration::Labels;
use crate::proxy::{Injection, NoProxy, ProxyUrl, Settings, Traffic};

/// Where clouds serve a node's metadata, and a pod's credentials. No proxy can reach them.
const CLOUD_ADDRESSES: [&str; 6] = [
    "169.254.169.254",
    "fd00:ec2::254",
    "metadata.google.internal",
    // EKS Pod Identity, and the older endpoint that it stands in for.
    "169.254.170.23",
    "fd00:ec2::23",
    "169.254.170.2",
];
/// With `BYOObservability`, NVCA has pods send telemetry to this short Service name.
const TELEMETRY_COLLECTOR: &str = "byoo-otel-collector";

const URLS_UNUSED: &str =
    "proxy.httpProxy and proxy.httpsProxy have no effect unless proxy.source is static";
const NO_NETWORKS: &str =
    "proxy.clusterNetworks is empty, so traffic between pods will go to the proxy";

/// The values of `proxy.source`.
#[derive(Clone, Copy, PartialEq)]
enum SourceKind {
    None,
    Static,
    OpenShift,
}

#[derive(Clone, Debug)]
pub struct Proxy {
    pub source: ProxySource,
    /// What is added to the source's own NO_PROXY.
    pub always_direct: NoProxy,
    /// Used when no webhook entry says which namespaces are picked.
    pub namespaces: Selector,
}

#[derive(Clone, Debug)]
pub enum ProxySource {
    Static(Box<StaticProxy>),
    OpenShift,
}

#[derive(Clone, Debug)]
pub struct StaticProxy {
    pub http: Option<ProxyUrl>,
    pub https: Option<ProxyUrl>,
    pub no_proxy: String,
    pub credentials_secret: Option<String>,
    pub trusted_ca: Option<String>,
    /// Where the kubelet mounts that Secret and ConfigMap, for a restart after an upgrade took the
    /// right to read them.
    pub fallback_folder: Option<PathBuf>,
}

impl Proxy {
    /// What static settings would give a pod, as far as the config alone tells.
    pub fn preview(&self, namespace: &Labels) -> Injection {
        let ProxySource::Static(fixed) = &self.source else {
            return Injection::None;
        };
        let no_proxy = self.always_direct.clone().with(&fixed.no_proxy);
        match Settings::new(fixed.http.clone(), fixed.https.clone(), no_proxy, &[], None) {
            Ok(settings) if settings.is_active() && self.namespaces.matches(namespace) => {
                Injection::Ready {
                    no_proxy: settings.no_proxy,
                    fingerprint: settings.fingerprint,
                    has_ca: fixed.trusted_ca.is_some(),
                    foreign: Vec::new(),
                }
            }
            _ => Injection::None,
        }
    }

    pub(super) fn read(reader: &Reader, cluster_domain: &str) -> Result<Option<Self>> {
        let url = |key, traffic| {
            let parse = |text: String| {
                ProxyUrl::parse(text.trim(), traffic).map_err(|problem| reader.error(key, problem))
            };
            reader.string(key)?.map(parse).transpose()
        };
        let fixed = StaticProxy {
            http: url("proxy.httpProxy", Traffic::Http)?,
            https: url("proxy.httpsProxy", Traffic::Https)?,
            no_proxy: reader.list("proxy.noProxy")?.unwrap_or_default().join(","),
            credentials_secret: reader.name("proxy.credentialsSecret")?,
            trusted_ca: reader.name("proxy.trustedCA")?,
            fallback_folder: reader.string("proxy.fallbackFolder")?.map(PathBuf::from),
        };
        let networks = networks(reader)?;
        let namespaces = namespaces(reader)?;
        let has_url = fixed.http.is_some() || fixed.https.is_some();
        let choices = [
            ("none", SourceKind::None),
            ("static", SourceKind::Static),
            ("openshift", SourceKind::OpenShift),
        ];
        let kind = reader.choice("proxy.source", &choices)?;
        if has_url && kind != Some(SourceKind::Static) {
            reader.warn(URLS_UNUSED.into());
        } else if has_url && networks.is_empty() {
            reader.warn(NO_NETWORKS.into());
        }
        let source = match kind {
            None | Some(SourceKind::None) => return Ok(None),
            Some(SourceKind::Static) => ProxySource::Static(Box::new(fixed)),
            Some(SourceKind::OpenShift) => ProxySource::OpenShift,
        };
        let api_server = reader.variable("KUBERNETES_SERVICE_HOST");
        let always_direct = [
            "localhost",
            "127.0.0.1",
            "::1",
            ".svc",
            &format!(".{cluster_domain}"),
            api_server.unwrap_or_default(),
            &CLOUD_ADDRESSES.join(","),
            TELEMETRY_COLLECTOR,
            &networks,
        ];
        Ok(Some(Self {
            source,
            always_direct: NoProxy::default().with(&always_direct.join(",")),
            namespaces,
        }))
    }
}

fn networks(reader: &Reader) -> Result<String> {
    let key = "proxy.clusterNetworks";
    let networks = reader.list(key)?.unwrap_or_default();
    match networks
        .iter()
        .find(|network| network.parse::<ipnet::IpNet>().is_err())
    {
        Some(bad) => Err(reader.error(
            key,
            format!("must list CIDRs such as 10.96.0.0/12, not {bad:?}"),
        )),
        None => Ok(networks.join(",")),
    }
}

fn namespaces(reader: &Reader) -> Result<Selector> {
    let key = "proxy.namespaceSelector";
    let Some(value) = reader.structure(key)? else {
        return Ok(Expression::Exists(WORKLOAD_TYPE.into()).into());
    };
    // A mistyped key would be dropped, and the empty selector that is left picks every namespace.
    let known = |map: &serde_json::Map<_, _>| {
        map.keys()
            .all(|key| key == "matchLabels" || key == "matchExpressions")
    };
    let selector = Some(value).filter(|value| value.as_object().is_some_and(known));
    let selector = selector.and_then(|value| {
        serde_json::from_value::<LabelSelector>(value)
            .ok()?
            .try_into()
            .ok()
    });
    selector.ok_or_else(|| {
        reader.error(
            key,
            "must be a label selector, made of matchLabels and matchExpressions",
        )
    })
}
