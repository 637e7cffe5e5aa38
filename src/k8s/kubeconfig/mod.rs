//! Reaches the same server, by the same route and as the same user, as kubectl.
//!
//! The `kube` crate's own reader refuses files that kubectl takes.
//! No message here quotes a value, which may be a token.

mod plugin;
mod route;
mod user;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use rustls::client::Resumption;
use serde_json::Value;
use tower::filter::AsyncFilterLayer;
use tower::{BoxError, ServiceBuilder};

use self::user::User;
use crate::pki::Cert;
use crate::pki::client::verifier;
use crate::yaml::{self, Repeats};

/// Uses the file if one is named, else `KUBECONFIG` or `~/.kube/config`. Only where there is none at
/// all does a pod turn to its own cluster.
pub fn connect(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<Client> {
    let paths = path.map_or_else(usual_paths, |path| vec![path.into()]);
    let files = Files::read(&paths)?;
    if path.is_none() && context.is_none() && files.is_empty() {
        let mut config = Config::incluster()
            .ok()
            .context("no cluster to connect to: there is no kubeconfig, and this is not a pod")?;
        // Each caller has its own deadline and retries.
        config.default_retry = false;
        config.connect_timeout = Some(route::CONNECT_TIMEOUT);
        return Ok(config.try_into()?);
    }
    if paths.is_empty() {
        bail!("there is no kubeconfig; set KUBECONFIG");
    }
    let names = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    files.client(context).with_context(|| names.join(", "))
}

fn usual_paths() -> Vec<PathBuf> {
    let mut paths = match std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => std::env::split_paths(&paths).collect(),
        None => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
    };
    paths.retain(|path| path.exists());
    paths
}

/// Each file's content, with its folder. The first to name something wins.
struct Files(Vec<(PathBuf, Value)>);

/// One cluster, context or user.
#[derive(Clone, Default)]
struct Section {
    folder: PathBuf,
    fields: Value,
}

impl Files {
    fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            let not_one = || format!("{} is not a kubeconfig", path.display());
            let text = yaml::read_named(path)?;
            let folder = std::path::absolute(path)?.with_file_name("");
            for content in yaml::objects(&text, Repeats::LastWins).with_context(not_one)? {
                if !content.is_object() || content.get("kind").is_some_and(|kind| kind != "Config")
                {
                    bail!(not_one());
                }
                files.push((folder.clone(), content));
            }
        }
        Ok(Self(files))
    }

    fn current_context(&self) -> Option<&str> {
        let mut names = self
            .0
            .iter()
            .filter_map(|(_, file)| file["current-context"].as_str());
        names.find(|name| !name.is_empty())
    }

    fn is_empty(&self) -> bool {
        let has_no_cluster = |(_, file): &(_, Value)| file["clusters"][0].is_null();
        self.current_context().is_none() && self.0.iter().all(has_no_cluster)
    }

    fn find(&self, kind: &str, name: &str) -> Option<Section> {
        self.0.iter().find_map(|(folder, file)| {
            let mut entries = file[format!("{kind}s")].as_array()?.iter();
            let mut fields = entries.find(|entry| entry["name"] == name)?[kind].clone();
            // Go cannot tell an empty field from an absent one.
            fields
                .as_object_mut()?
                .retain(|_, value| !value.is_null() && value != "");
            Some(Section {
                folder: folder.clone(),
                fields,
            })
        })
    }

    fn client(&self, context: Option<&str>) -> anyhow::Result<Client> {
        let name = context.or(self.current_context());
        let name = name.context("no current-context is set; name one with --context")?;
        let context = self.find("context", name);
        let context = context.ok_or_else(|| anyhow!("there is no context {name:?}"))?;
        let name = context.text("cluster").unwrap_or_default();
        let cluster = self.find("cluster", name);
        let cluster = cluster.ok_or_else(|| anyhow!("there is no cluster {name:?}"))?;
        let user = context
            .text("user")
            .and_then(|name| self.find("user", name));
        let user = User::read(user.unwrap_or_default(), &cluster)?;
        client(
            &cluster,
            user,
            context.text("namespace").unwrap_or("default"),
        )
    }
}

impl Section {
    fn text(&self, key: &str) -> Option<&str> {
        self.fields[key].as_str()
    }

    /// What `KEY-data` holds in base64, or else the file that `KEY` names.
    fn content(&self, key: &str) -> anyhow::Result<Option<Vec<u8>>> {
        if let Some(data) = self.text(&format!("{key}-data")) {
            let bytes = STANDARD.decode(String::from_iter(data.split_whitespace()));
            return bytes
                .map(Some)
                .map_err(|_| anyhow!("{key}-data is not base64"));
        }
        let Some(path) = self.text(key).map(|path| self.folder.join(path)) else {
            return Ok(None);
        };
        let bytes = std::fs::read(&path);
        bytes
            .map(Some)
            .with_context(|| format!("cannot read the {key} {}", path.display()))
    }
}

fn client(cluster: &Section, user: User, namespace: &str) -> anyhow::Result<Client> {
    let roots = cluster
        .content("certificate-authority")?
        .map(|pem| Cert::parse_bundle(&pem));
    let is_insecure = cluster.fields["insecure-skip-tls-verify"] == true;
    let server = cluster
        .text("server")
        .context("the cluster has no server")?;
    // As for kubectl, a bare host and port are plain HTTP.
    let scheme = if server.contains("://") {
        ""
    } else {
        "http://"
    };
    let url = format!("{scheme}{server}").parse().ok();
    let mut config = Config::new(url.context("the cluster's server is not a URL")?);
    // With roots, kube's verifier is replaced below, and must not look for the system's.
    config.accept_invalid_certs = is_insecure || roots.is_some();
    let mut tls = config.rustls_client_config()?;
    if let Some(roots) = roots.filter(|_| !is_insecure) {
        anyhow::ensure!(
            !roots.is_empty(),
            "the certificate-authority holds no certificate"
        );
        let verifier = verifier(move |shown| shown.verify(&roots, shown.name));
        tls.dangerous().set_certificate_verifier(verifier);
    }
    let tcp = route::connector(&config.cluster_url, cluster.text("proxy-url"), tls.clone())?;
    if let Some(certificate) = user.certificate {
        tls.client_auth_cert_resolver = certificate;
    }
    let mut connections = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    if user
        .plugin
        .as_ref()
        .is_some_and(|plugin| plugin.has_ending_certificate())
    {
        connections.pool_max_idle_per_host(0);
        tls.resumption = Resumption::disabled();
    }

    let mut https = HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_or_http();
    if let Some(name) = cluster.text("tls-server-name") {
        let name = name
            .to_owned()
            .try_into()
            .context("tls-server-name is not a host's name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let connections = connections
        .pool_timer(TokioTimer::new())
        .build(https.enable_http1().wrap_connector(tcp));

    config.auth_info = user.rest;
    let plugin = user
        .plugin
        .map(|plugin| AsyncFilterLayer::new(move |request| plugin.clone().authorize(request)));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .option_layer(plugin)
        .map_err(BoxError::from)
        .service(connections);
    Ok(Client::new(service, namespace))
}
