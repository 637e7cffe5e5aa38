//! Checked proxy settings, and the data that a namespace gets from them. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

use aws_lc_rs::hmac;
use webpki_root_certs::TLS_SERVER_ROOT_CERTS;

use super::{CA_FOLDER, NoProxy, ProxyUrl};
use crate::pki::{Cert, pem_block};
use crate::text::{hex, sha256};

pub const CA_KEY: &str = "ca-bundle.crt";
const CA_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
];
/// A ConfigMap holds 1 MiB.
const MAX_BUNDLE: usize = 1000 << 10;

/// One of the three objects in a namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Variables,
    Credentials,
    Trust,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Variables, Self::Credentials, Self::Trust];

    pub fn name(self) -> &'static str {
        if self == Self::Trust {
            "nvca-proxy-ca"
        } else {
            "nvca-proxy"
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "the {} {}",
            if *self == Self::Credentials {
                "Secret"
            } else {
                "ConfigMap"
            },
            self.name()
        )
    }
}

/// An object's data, and a tag that changes when the data does.
#[derive(PartialEq)]
pub struct Content {
    pub data: BTreeMap<String, String>,
    pub tag: String,
}

#[derive(PartialEq)]
pub struct Settings {
    pub http: Option<ProxyUrl>,
    pub https: Option<ProxyUrl>,
    pub no_proxy: Arc<NoProxy>,
    /// Names these settings without giving away a password.
    pub fingerprint: String,
    has_ca: bool,
    /// By [`Part`].
    contents: [Arc<Content>; 3],
}

impl Settings {
    /// `key` is a secret that replicas share. Without one, a change of credentials alone keeps the fingerprint.
    pub fn new(
        http: Option<ProxyUrl>,
        https: Option<ProxyUrl>,
        no_proxy: NoProxy,
        ca: &[Cert],
        key: Option<&str>,
    ) -> Result<Self, String> {
        let is_active = http.is_some() || https.is_some();
        let has_ca = is_active && !ca.is_empty();
        let (mut variables, mut credentials) = (BTreeMap::new(), BTreeMap::new());
        let both_cases = |name: &str, value: String| {
            [
                (name.to_owned(), value.clone()),
                (name.to_lowercase(), value),
            ]
        };
        for (name, url) in [("HTTP_PROXY", &http), ("HTTPS_PROXY", &https)] {
            if let Some(url) = url {
                if url.has_credentials() {
                    &mut credentials
                } else {
                    &mut variables
                }
                .extend(both_cases(name, url.expose().into()));
            }
        }
        if is_active {
            variables.extend(both_cases("NO_PROXY", no_proxy.to_string()));
        }
        variables.extend(
            CA_VARIABLES
                .iter()
                .filter(|_| has_ca)
                .map(|name| (name.to_string(), format!("{CA_FOLDER}/{CA_KEY}"))),
        );

        // Most of those variables replace a client's own roots, so the public ones come along.
        let mut seen = BTreeSet::new();
        let roots = ca
            .iter()
            .filter(|_| has_ca)
            .map(|cert| &cert.der)
            .chain(TLS_SERVER_ROOT_CERTS);
        let bundle: String = roots
            .filter(|der| seen.insert(&der[..]))
            .map(|der| pem_block(der))
            .collect();
        if bundle.len() > MAX_BUNDLE {
            return Err(
                "with the public roots, the trusted CA bundle does not fit a ConfigMap; shorten it"
                    .into(),
            );
        }
        let bundle_tag = sha256(bundle.as_bytes());

        let secret_part = key.filter(|_| !credentials.is_empty()).map(|key| {
            hex(hmac::sign(
                &hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()),
                serde_json::json!(credentials).to_string().as_bytes(),
            )
            .as_ref())
        });
        let urls = [&http, &https].map(|url| url.as_ref().map(ProxyUrl::to_string));
        let summary =
            serde_json::json!([urls, variables, has_ca.then_some(&bundle_tag), secret_part]);
        let fingerprint = format!("{:.16}", sha256(summary.to_string().as_bytes()));
        let content = |data, tag| Arc::new(Content { data, tag });
        // Tags stay in memory, so this one may depend on the password.
        let credentials_tag = sha256(serde_json::json!(credentials).to_string().as_bytes());
        let contents = [
            content(variables, fingerprint.clone()),
            content(credentials, credentials_tag),
            content([(CA_KEY.into(), bundle)].into(), bundle_tag),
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

    /// What a picked namespace should hold, ordered so that nothing ever points at a file that is not there yet.
    ///
    /// `ca_in_use` says that pods there may still point at the CA file, which then keeps the public roots.
    pub fn wanted(&self, ca_in_use: bool) -> [(Part, Option<Arc<Content>>); 3] {
        let part =
            |part: Part, wanted: bool| (part, wanted.then(|| self.contents[part as usize].clone()));
        let (credentials, variables) = (
            part(Part::Credentials, self.is_active()),
            part(Part::Variables, self.is_active()),
        );
        match self.has_ca {
            true => [part(Part::Trust, true), credentials, variables],
            false => [credentials, variables, part(Part::Trust, ca_in_use)],
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let hosts: BTreeSet<_> = [&self.http, &self.https]
            .into_iter()
            .flatten()
            .map(ProxyUrl::host)
            .collect();
        let is_blocked =
            |ip: Ipv4Addr| ip.is_private() || matches!(ip.octets(), [100, 64..128, ..]);
        let blocked = hosts
            .into_iter()
            .filter(|host| host.parse().is_ok_and(is_blocked))
            .map(|host| {
                let fix = "allow it in the NVCA chart's networkPolicy.customPolicies";
                format!("NVCA's default NetworkPolicy blocks egress to {host}; {fix}")
            });
        let ranges = self
            .no_proxy
            .ipv6_ranges()
            .filter(|_| self.is_active())
            .take(5);
        blocked
            .chain(ranges.map(|range| {
                format!("NO_PROXY has the IPv6 range {range}, which crashes Python's httpx")
            }))
            .collect()
    }
}
