//! A kubeconfig's `exec`: a program that gives a token or a certificate, and another when that has ended.
//!
//! kube runs a plugin that gives a certificate twice, though each run may prompt, and never renews that
//! certificate. Its errors also quote what the plugin printed.
use std::fmt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwap;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::Request;
use hyper::header::{AUTHORIZATION, HeaderValue};
use jiff::Timestamp;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Section;
use super::user::certificate;

pub struct Plugin {
    user: Section,
    cluster: Section,
    latest: ArcSwap<Credential>,
    /// Held while the program runs, so that calls that wait together prompt once.
    renewal: tokio::sync::Mutex<()>,
}

struct Credential {
    authorization: Option<HeaderValue>,
    certificate: Option<Arc<CertifiedKey>>,
    ends_at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Answer {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    expiration_timestamp: Option<Timestamp>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl Plugin {
    pub fn start(user: Section, cluster: Section) -> anyhow::Result<Arc<Self>> {
        let latest = ArcSwap::from_pointee(run(&user, &cluster)?);
        Ok(Arc::new(Self {
            user,
            cluster,
            latest,
            renewal: Default::default(),
        }))
    }

    /// A connection keeps the certificate that it began with, so it must not outlive one that ends.
    pub fn has_ending_certificate(&self) -> bool {
        let latest = self.latest.load();
        latest.certificate.is_some() && latest.ends_at.is_some()
    }

    pub async fn authorize<B>(
        self: Arc<Self>,
        mut request: Request<B>,
    ) -> anyhow::Result<Request<B>> {
        let _renewal = self.renewal.lock().await;
        if self
            .latest
            .load()
            .ends_at
            .is_some_and(|end| end <= Timestamp::now())
        {
            let plugin = self.clone();
            let renewed =
                tokio::task::spawn_blocking(move || run(&plugin.user, &plugin.cluster)).await??;
            self.latest.store(renewed.into());
        }

        if let Some(header) = &self.latest.load().authorization {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        Ok(request)
    }
}

impl ResolvesClientCert for Plugin {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.latest.load().certificate.clone()
    }

    fn has_certs(&self) -> bool {
        self.latest.load().certificate.is_some()
    }
}

/// Without its credentials.
impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Plugin")
    }
}

impl Credential {
    fn new(status: Status) -> anyhow::Result<Self> {
        let token = status.token.filter(|token| !token.is_empty());
        let header = token.map(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())));
        let mut authorization = header
            .transpose()
            .context("the token holds a character that HTTP does not allow")?;
        if let Some(header) = &mut authorization {
            header.set_sensitive(true);
        }

        let chain = status
            .client_certificate_data
            .filter(|chain| !chain.is_empty());
        let pair = chain.zip(status.client_key_data);
        Ok(Self {
            authorization,
            certificate: pair
                .map(|(chain, key)| certificate(chain.as_bytes(), key.as_bytes()))
                .transpose()?,
            ends_at: status.expiration_timestamp,
        })
    }
}

fn run(user: &Section, cluster: &Section) -> anyhow::Result<Credential> {
    let plugin = &user.fields["exec"];
    let program = plugin["command"]
        .as_str()
        .context("the user's exec has no command")?;
    let mut command = match program.contains('/') {
        true => Command::new(user.folder.join(program)),
        false => Command::new(program),
    };
    let listed = |key| plugin[key].as_array().into_iter().flatten();
    command.args(listed("args").filter_map(Value::as_str));
    command.envs(listed("env").filter_map(|one| one["name"].as_str().zip(one["value"].as_str())));

    // Standard input may hold the manifests to check.
    let is_interactive =
        plugin["interactiveMode"] != "Never" && std::io::IsTerminal::is_terminal(&std::io::stdin());
    let mut spec = json!({"interactive": is_interactive});
    if plugin["provideClusterInfo"] == true {
        spec["cluster"] = cluster_info(cluster)?;
    }
    let info = json!({"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec});
    command
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stderr(Stdio::inherit());
    if is_interactive {
        command.stdin(Stdio::inherit());
    }

    let output = command
        .output()
        .with_context(|| format!("cannot run the plugin {program}"))?;
    ensure!(
        output.status.success(),
        "the plugin {program} failed with {}",
        output.status
    );
    let answer: Answer = serde_json::from_slice(&output.stdout)
        .map_err(|_| anyhow!("the plugin {program} gave no ExecCredential"))?;
    Credential::new(answer.status)
}

fn cluster_info(cluster: &Section) -> anyhow::Result<Value> {
    let mut info = cluster.fields.clone();
    let authority = cluster.content("certificate-authority")?;
    info["certificate-authority-data"] = authority.map(|pem| STANDARD.encode(pem)).into();
    let mut extensions = cluster.fields["extensions"]
        .as_array()
        .into_iter()
        .flatten();
    if let Some(own) = extensions.find(|one| one["name"] == "client.authentication.k8s.io/exec") {
        info["config"] = own["extension"].clone();
    }
    Ok(info)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Once this fails, kube has mended what this file is for.
    #[tokio::test]
    async fn kube_runs_a_plugin_that_gives_a_certificate_more_than_once() {
        let folder = tempfile::tempdir().unwrap();
        let runs = folder.path().join("runs");
        let pair = rcgen::generate_simple_self_signed(["admin".into()]).unwrap();
        let status = json!({"clientCertificateData": pair.cert.pem(), "clientKeyData": pair.signing_key.serialize_pem()});
        let version = "client.authentication.k8s.io/v1";
        let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        let arguments = json!([
            "-c",
            r#"printf x >>"$0"; printf %s "$1""#,
            runs,
            answer.to_string()
        ]);
        let user = json!({"exec": {"apiVersion": version, "command": "sh", "args": arguments, "interactiveMode": "Never"}});

        let mut config = kube::Config::new("https://127.0.0.1:1".parse().unwrap());
        config.accept_invalid_certs = true;
        config.auth_info = serde_json::from_value(user.clone()).unwrap();
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        kube::Client::try_from(config).unwrap();
        assert!(std::fs::read(&runs).unwrap().len() > 1);

        std::fs::write(&runs, "").unwrap();
        let plugin = Plugin::start(
            Section {
                fields: user,
                ..Section::default()
            },
            Section::default(),
        )
        .unwrap();
        plugin.clone().authorize(Request::new(())).await.unwrap();
        assert!(plugin.has_certs());
        assert_eq!(std::fs::read(&runs).unwrap(), b"x");
    }
}
