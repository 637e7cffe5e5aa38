//! Checked proxy settings, and the data that a namespace gets from them. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

use serde_json::json;
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

use super::{CA_FOLDER, Key, NoProxy, ProxyUrl};
use crate::pki::{Cert, pem_block};
use crate::text::{clip, sha256};

pub const CA_KEY: &str = "ca-bundle.crt";
/// The variables that point clients at the CA bundle.
pub const CA_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
];
/// wget reads none of those, so it gets a file of settings beside the bundle.
const WGET_KEY: &str = "wgetrc";
pub const FINGERPRINT_LENGTH: usize = 16;
/// A ConfigMap holds 1 MiB.
const MAX_BUNDLE: usize = 1000 << 10;
/// Of each kind.
const MAX_WARNINGS: usize = 5;

/// One of the three objects in a namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Variables,
    Credentials,
    Trust,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Variables, Self::Credentials, Self::Trust];

    pub fn kind(self) -> &'static str {
        match self {
            Self::Variables | Self::Trust => "ConfigMap",
            Self::Credentials => "Secret",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Variables | Self::Credentials => "nvca-proxy",
            Self::Trust => "nvca-proxy-ca",
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the {} {}", self.kind(), self.name())
    }
}

/// An object's data, and a tag that changes when the data does.
#[derive(PartialEq)]
pub struct Content {
    pub data: BTreeMap<String, String>,
    pub tag: String,
}

impl Content {
    /// The data as one namespace holds it.
    pub fn data_in(&self, namespace: &str) -> BTreeMap<String, String> {
        let mut data = self.data.clone();
        if let Some(list) = self.data.get("NO_PROXY") {
            let list = NoProxy::default().with(list).in_namespace(namespace);
            data.extend(both_cases("NO_PROXY", &list.to_string()));
        }
        data
    }
}

#[derive(PartialEq)]
pub struct Settings {
    pub http: Option<ProxyUrl>,
    pub https: Option<ProxyUrl>,
    pub no_proxy: Arc<NoProxy>,
    /// Names these settings without giving away a password.
    pub fingerprint: String,
    /// Pods are pointed at a private CA.
    pub has_ca: bool,
    /// By [`Part`].
    contents: [Arc<Content>; 3],
}

impl Settings {
    /// Without a `key`, a change of the credentials alone keeps the fingerprint.
    pub fn new(
        http: Option<ProxyUrl>,
        https: Option<ProxyUrl>,
        no_proxy: NoProxy,
        ca: &[Cert],
        key: Option<&Key>,
    ) -> Result<Self, String> {
        let is_active = http.is_some() || https.is_some();
        let has_ca = is_active && !ca.is_empty();
        let mut variables = BTreeMap::new();
        let mut credentials = BTreeMap::new();
        for (name, url) in [("HTTP_PROXY", &http), ("HTTPS_PROXY", &https)] {
            match url {
                Some(url) if url.has_credentials() => {
                    credentials.extend(both_cases(name, url.expose()));
                }
                Some(url) => variables.extend(both_cases(name, url.expose())),
                None => {}
            }
        }
        if is_active {
            variables.extend(both_cases("NO_PROXY", &no_proxy.to_string()));
        }
        let file = format!("{CA_FOLDER}/{CA_KEY}");
        if has_ca {
            variables.extend(CA_VARIABLES.map(|name| (name.to_owned(), file.clone())));
            variables.insert("SYSTEM_WGETRC".into(), format!("{CA_FOLDER}/{WGET_KEY}"));
        }
        let bundle = with_public_roots(if has_ca { ca } else { &[] })?;
        let bundle_tag = sha256(bundle.as_bytes());

        let secret = json!(credentials).to_string();
        let signed_secret = key
            .filter(|_| !credentials.is_empty())
            .map(|key| key.sign(&secret));
        let urls = [&http, &https].map(|url| url.as_ref().map(ProxyUrl::to_string));
        let summary = json!([
            urls,
            variables,
            has_ca.then_some(&bundle_tag),
            signed_secret
        ]);
        let mut fingerprint = sha256(summary.to_string().as_bytes());
        fingerprint.truncate(FINGERPRINT_LENGTH);

        let trust = [
            (CA_KEY.into(), bundle),
            (WGET_KEY.into(), format!("ca_certificate = {file}\n")),
        ];
        let content = |data, tag| Arc::new(Content { data, tag });
        let contents = [
            content(variables, fingerprint.clone()),
            // This tag stays in memory, so it may depend on the password.
            content(credentials, sha256(secret.as_bytes())),
            content(trust.into(), bundle_tag),
        ];
        Ok(Self {
            http,
            https,
            no_proxy: Arc::new(no_proxy),
            fingerprint,
            has_ca,
            contents,
        })
    }

    pub fn is_active(&self) -> bool {
        self.http.is_some() || self.https.is_some()
    }

    pub fn content(&self, part: Part) -> &Arc<Content> {
        &self.contents[part as usize]
    }

    /// Whether a picked namespace should hold each part, in an order of writing in which nothing
    /// ever points at a file that is not there.
    ///
    /// `ca_in_use` says that pods there may still point at the CA file, which then keeps the public
    /// roots.
    pub fn wanted(&self, ca_in_use: bool) -> [(Part, bool); 3] {
        let credentials = (Part::Credentials, self.is_active());
        let variables = (Part::Variables, self.is_active());
        if self.has_ca {
            [(Part::Trust, true), credentials, variables]
        } else {
            [credentials, variables, (Part::Trust, ca_in_use)]
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.is_active() {
            return warnings;
        }
        let urls = self.http.iter().chain(&self.https);
        for host in urls.map(ProxyUrl::host).collect::<BTreeSet<_>>() {
            if host.parse().is_ok_and(is_blocked_by_nvca) {
                warnings.push(format!(
                    "NVCA's default NetworkPolicy blocks egress to {host}; \
                     allow it in the NVCA chart's networkPolicy.customPolicies"
                ));
            }
        }
        for range in self.no_proxy.ipv6_ranges().take(MAX_WARNINGS) {
            warnings.push(format!(
                "NO_PROXY has the IPv6 range {range}, which crashes Python's httpx"
            ));
        }
        for entry in self.no_proxy.unmatchable().take(MAX_WARNINGS) {
            // It may be a proxy's URL with its password, pasted into the wrong field.
            let shown = clip(entry.rsplit('@').next().unwrap_or_default(), 60);
            warnings.push(format!(
                "NO_PROXY has {shown:?}, which most clients match with nothing; \
                 write a host, a .suffix, an IP address or a CIDR"
            ));
        }
        warnings
    }
}

fn both_cases(name: &str, value: &str) -> [(String, String); 2] {
    [name.to_owned(), name.to_lowercase()].map(|name| (name, value.to_owned()))
}

/// Most of [`CA_VARIABLES`] replace a client's own roots, so the public ones come along.
fn with_public_roots(ca: &[Cert]) -> Result<String, String> {
    let mut seen = BTreeSet::new();
    let roots = ca.iter().map(|cert| &cert.der).chain(TLS_SERVER_ROOT_CERTS);
    let bundle: String = roots
        .filter(|der| seen.insert(&der[..]))
        .map(|der| pem_block(der))
        .collect();
    if bundle.len() > MAX_BUNDLE {
        let problem = "with the public roots, the trusted CA bundle does not fit a ConfigMap";
        return Err(format!("{problem}; shorten it"));
    }
    Ok(bundle)
}

fn is_blocked_by_nvca(address: Ipv4Addr) -> bool {
    address.is_private() || matches!(address.octets(), [100, 64..128, ..])
}
