//! A kubeconfig's user: a token or a certificate, from the file or from a plugin.

use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::Request;
use hyper::header::{AUTHORIZATION, HeaderValue};
use jiff::Timestamp;
use kube::config::AuthInfo;
use parking_lot::Mutex;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Section;

/// The fields that `kube` acts on as kubectl does.
const LEFT_TO_KUBE: [&str; 7] = [
    "username",
    "password",
    "auth-provider",
    "as",
    "as-uid",
    "as-groups",
    "as-user-extra",
];

pub struct User {
    pub certificate: Option<Arc<SingleCertAndKey>>,
    pub token: Token,
    pub rest: AuthInfo,
}

#[derive(Clone)]
pub struct Token {
    source: Arc<Source>,
    latest: Arc<Mutex<Credential>>,
}

enum Source {
    /// It is read again each minute, as a projected token is replaced before it ends.
    File(std::path::PathBuf),
    Plugin {
        user: Section,
        cluster: Section,
    },
    Fixed(Option<String>),
}

/// The `status` of a plugin's answer.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    expiration_timestamp: Option<Timestamp>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl User {
    pub fn read(user: Section, cluster: &Section) -> anyhow::Result<Self> {
        let mut rest = user.fields.as_object().cloned().unwrap_or_default();
        rest.retain(|key, _| LEFT_TO_KUBE.contains(&key.as_str()));
        let rest = serde_path_to_error::deserialize(Value::Object(rest))
            .map_err(|error| anyhow!("the user's {} has the wrong type", error.path()))?;

        let mut pair = user
            .content("client-certificate")?
            .zip(user.content("client-key")?);
        let source = match (user.text("tokenFile"), user.text("token")) {
            (Some(path), _) => Source::File(user.folder.join(path)),
            (None, None) if pair.is_none() && user.fields["exec"].is_object() => Source::Plugin {
                user,
                cluster: cluster.clone(),
            },
            (None, token) => Source::Fixed(token.map(String::from)),
        };
        let mut credential = source.fetch()?;
        let given = credential
            .client_certificate_data
            .take()
            .zip(credential.client_key_data.take());
        if let Some((chain, key)) = given.filter(|(chain, _)| !chain.is_empty()) {
            pair = Some((chain.into(), key.into()));
        }
        Ok(Self {
            certificate: pair
                .map(|(chain, key)| certificate(&chain, &key))
                .transpose()?,
            token: Token {
                source: source.into(),
                latest: Arc::new(credential.into()),
            },
            rest,
        })
    }
}

/// rustls's usual way parses the certificate, and so refuses one of version 1.
fn certificate(chain: &[u8], key: &[u8]) -> anyhow::Result<Arc<SingleCertAndKey>> {
    let chain = Vec::from_iter(CertificateDer::pem_slice_iter(chain).flatten());
    ensure!(!chain.is_empty(), "the client's certificate is not in PEM");
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .context("the client's key is not in PEM")?;
    let key = any_supported_type(&key).context("the client's key cannot be used")?;
    Ok(Arc::new(CertifiedKey::new(chain, key).into()))
}

impl Token {
    pub fn add_to<B>(&self, mut request: Request<B>) -> anyhow::Result<Request<B>> {
        let mut latest = self.latest.lock();
        if latest
            .expiration_timestamp
            .is_some_and(|end| end <= Timestamp::now())
        {
            *latest = self.source.fetch()?;
        }
        if let Some(token) = latest.token.as_deref().filter(|token| !token.is_empty()) {
            let header = HeaderValue::try_from(format!("Bearer {}", token.trim()));
            let mut header =
                header.context("the token holds a character that HTTP does not allow")?;
            header.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, header);
        }
        Ok(request)
    }
}

impl Source {
    fn fetch(&self) -> anyhow::Result<Credential> {
        let mut credential = Credential::default();
        match self {
            Self::Plugin { user, cluster } => return run_plugin(user, cluster),
            Self::Fixed(token) => credential.token.clone_from(token),
            Self::File(path) => {
                let token = std::fs::read_to_string(path);
                let token = token
                    .with_context(|| format!("cannot read the tokenFile {}", path.display()))?;
                credential.token = Some(token);
                credential.expiration_timestamp =
                    Some(Timestamp::now() + jiff::SignedDuration::from_mins(1));
            }
        }
        Ok(credential)
    }
}

fn run_plugin(user: &Section, cluster: &Section) -> anyhow::Result<Credential> {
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
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    Credential::deserialize(&answer["status"])
        .map_err(|_| anyhow!("the plugin {program} gave no ExecCredential"))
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
