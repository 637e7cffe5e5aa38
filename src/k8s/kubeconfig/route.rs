//! The way to the API server: direct, or through the proxy that Go would pick.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};
use url::Url;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// `tls` is for a proxy that is itself reached by HTTPS.
pub fn connector(
    server: &Uri,
    own_proxy: Option<&str>,
    tls: rustls::ClientConfig,
) -> anyhow::Result<Connector> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // `NO_PROXY` and loopback are exceptions to `HTTPS_PROXY`, but not to a cluster's own proxy.
    let Some(proxy) = own_proxy
        .map(String::from)
        .or_else(|| proxy_in_environment(server))
    else {
        return Ok(Connector::new(
            tcp.map_response(MaybeHttpsStream::Http)
                .map_err(BoxError::from),
        ));
    };
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    let proxy = Url::parse(&format!("{scheme}{proxy}")).context("the proxy's URL is not valid")?;
    let host = proxy.host_str().unwrap_or_default();
    let port = proxy.port_or_known_default().unwrap_or(1080);
    let address: Uri = format!("{}://{host}:{port}", proxy.scheme()).parse()?;
    let [name, password] = [proxy.username(), proxy.password().unwrap_or_default()]
        .map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
    match proxy.scheme() {
        "socks5" | "socks5h" => {
            let mut socks = SocksV5::new(address, tcp);
            if !name.is_empty() {
                socks = socks.with_auth(name, password);
            }
            Ok(Connector::new(
                socks
                    .map_response(MaybeHttpsStream::Http)
                    .map_err(BoxError::from),
            ))
        }
        "http" | "https" => {
            let mut tunnel = Tunnel::new(address, HttpsConnector::from((tcp, tls)));
            if !name.is_empty() {
                let credentials = STANDARD.encode(format!("{name}:{password}"));
                tunnel = tunnel.with_auth(format!("Basic {credentials}").try_into()?);
            }
            Ok(Connector::new(tunnel.map_err(BoxError::from)))
        }
        other => bail!("a proxy's URL must begin with http, https or socks5, not {other}"),
    }
}

fn proxy_in_environment(server: &Uri) -> Option<String> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()].into_iter();
        spellings
            .flat_map(std::env::var)
            .find(|value| !value.is_empty())
    };
    let is_spared = is_spared(server, &variable("NO_PROXY").unwrap_or_default());
    variable("HTTPS_PROXY").filter(|_| !is_spared && server.scheme_str() == Some("https"))
}

/// Go passes over an entry that it cannot read.
fn is_spared(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().to_lowercase();
    let host = host.trim_matches(['[', ']']);
    let address = host.parse::<IpAddr>().ok();
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let matches = |entry: &str| {
        if let Ok(range) = entry.parse::<ipnet::IpNet>() {
            return address.is_some_and(|address| range.contains(&address));
        }
        let name = entry
            .strip_suffix(&port)
            .unwrap_or(entry)
            .trim_matches(['[', ']']);
        if address.is_some() {
            return name.parse().ok() == address;
        }
        match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => host == name || host.ends_with(&format!(".{name}")),
        }
    };
    let no_proxy = no_proxy.to_lowercase();
    let mut entries = no_proxy
        .split(',')
        .map(str::trim)
        .filter(|entry| !entry.is_empty());
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || entries.any(|entry| entry == "*" || matches(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, expected) in [
            ("api.k8s.example:6443", ", ,K8S.example ,", true),
            ("api.k8s.example:6443", "http://odd,10.*,*.example", true),
            ("api.k8s.example:6443", "api.k8s.example:6443", true),
            ("api.k8s.example:6443", "api.k8s.example:443", false),
            ("k8s.example", ".k8s.example", false),
            ("notk8s.example", "k8s.example", false),
            ("k8s.example", "other,*", true),
            ("10.1.2.3:6443", "10.0.0.0/8", true),
            ("10.1.2.3:6443", "2.3,10.1.2.30", false),
            ("[fd00::1]:6443", "fd00:0::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("127.0.0.2", "", true),
        ] {
            let url = format!("https://{server}").parse().unwrap();
            assert_eq!(
                is_spared(&url, no_proxy),
                expected,
                "{server} with {no_proxy}"
            );
        }
    }
}
