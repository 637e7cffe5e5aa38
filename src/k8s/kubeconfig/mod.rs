//! Finding the API server as kubectl does, where the `kube` crate alone would differ from it.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, bail};
use axum::http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::SocksV5;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use percent_encoding::percent_decode_str;
use tower::{BoxError, ServiceBuilder};
use url::Url;

/// Uses the file if one is named, else `KUBECONFIG`, `~/.kube/config` or the pod's service account.
pub async fn load(path: Option<&Path>, context: Option<String>) -> anyhow::Result<Config> {
    // A parser's own message may quote the file, and so a token. None is passed on.
    if let Some(path) = path {
        // Read first for the plain message that a missing file gets.
        crate::yaml::read_named(path)?;
        let file = Kubeconfig::read_from(path)
            .ok()
            .with_context(|| format!("{} is not a kubeconfig", path.display()))?;
        return from_file(file, context).await;
    }
    if context.is_some() {
        let file = usual_files().context("there is no readable kubeconfig; set KUBECONFIG")?;
        return from_file(file, context).await;
    }
    if let Some(file) = usual_files()
        && let Ok(config) = from_file(file, None).await
    {
        return Ok(config);
    }
    Config::incluster()
        .ok()
        .context("no cluster to connect to: there is no usable kubeconfig, and this is not a pod")
}

/// The files in `KUBECONFIG` that exist, merged, or else `~/.kube/config`.
fn usual_files() -> Option<Kubeconfig> {
    let Some(paths) = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) else {
        return Kubeconfig::read().ok();
    };
    let mut merged = Kubeconfig::default();
    for path in std::env::split_paths(&paths).filter(|path| path.exists()) {
        merged = merged.merge(Kubeconfig::read_from(path).ok()?).ok()?;
    }
    Some(merged)
}

async fn from_file(file: Kubeconfig, context: Option<String>) -> anyhow::Result<Config> {
    let own_proxy = proxy_of(&file, context.as_deref());
    let options = KubeConfigOptions {
        context,
        ..Default::default()
    };
    let mut config = Config::from_custom_kubeconfig(file, &options).await?;
    // `NO_PROXY` and loopback are exceptions to `HTTPS_PROXY`, but not to a cluster's own proxy.
    if let Some(proxy) = own_proxy {
        config.proxy_url = Some(proxy.parse().context("proxy-url is not a URL")?);
    } else if is_loopback(&config.cluster_url) {
        config.proxy_url = None;
    }
    if let Some(bare) = config.proxy_url.take_if(|url| url.scheme().is_none()) {
        config.proxy_url = Some(format!("http://{bare}").parse()?);
    }
    trim_token_file(&mut config.auth_info);
    Ok(config)
}

/// `kube` would send a token file's last line break. Only a file without one is read again later.
fn trim_token_file(user: &mut AuthInfo) {
    if let Some(path) = &user.token_file
        && let Ok(token) = std::fs::read_to_string(path)
        && token.trim() != token
    {
        user.token = Some(token.trim().into());
        user.token_file = None;
    }
}

/// The `proxy-url` of a context's cluster.
fn proxy_of(file: &Kubeconfig, context: Option<&str>) -> Option<String> {
    let name = context.or(file.current_context.as_deref())?;
    let context = file.contexts.iter().find(|named| named.name == name)?;
    let name = &context.context.as_ref()?.cluster;
    let cluster = file.clusters.iter().find(|named| named.name == *name)?;
    let proxy = cluster.cluster.as_ref()?.proxy_url.clone()?;
    (!proxy.is_empty()).then_some(proxy)
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub fn client(config: Config) -> anyhow::Result<Client> {
    let Some(proxy) = &config.proxy_url else {
        return Ok(config.try_into()?);
    };
    // The URL stays out of messages, since it may hold a password.
    let proxy = Url::parse(&proxy.to_string()).context("the proxy's URL is not valid")?;
    match proxy.scheme() {
        "socks5" | "socks5h" if !proxy.username().is_empty() => through_socks(config, &proxy),
        "socks5" | "socks5h" | "http" | "https" => Ok(config.try_into()?),
        other => bail!("a proxy's URL must begin with http, https or socks5, not {other}"),
    }
}

/// `kube`'s own SOCKS client sends no user name or password.
fn through_socks(config: Config, proxy: &Url) -> anyhow::Result<Client> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let host = proxy.host_str().unwrap_or_default();
    let address = format!("socks5://{host}:{}", proxy.port().unwrap_or(1080));
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    let socks = SocksV5::new(address.parse()?, tcp).with_auth(
        decoded(proxy.username()),
        decoded(proxy.password().unwrap_or_default()),
    );
    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .build(config.rustls_https_connector_with_connector(socks)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(client);
    Ok(Client::new(service, config.default_namespace))
}
