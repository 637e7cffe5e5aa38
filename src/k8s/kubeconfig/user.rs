//! A kubeconfig's user. kube acts on its fields, but for a certificate and a plugin.
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use kube::config::AuthInfo;
use rustls::client::ResolvesClientCert;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::Value;

use super::Section;
use super::plugin::Plugin;
use crate::yaml;

/// The fields that `kube` acts on as kubectl does.
const LEFT_TO_KUBE: [&str; 8] = [
    "token",
    "username",
    "password",
    "auth-provider",
    "as",
    "as-uid",
    "as-groups",
    "as-user-extra",
];

pub struct User {
    pub certificate: Option<Arc<dyn ResolvesClientCert>>,
    pub plugin: Option<Arc<Plugin>>,
    pub rest: AuthInfo,
}

impl User {
    pub fn read(user: Section, cluster: &Section) -> anyhow::Result<Self> {
        let mut rest = user.fields.as_object().cloned().unwrap_or_default();
        rest.retain(|key, _| LEFT_TO_KUBE.contains(&key.as_str()));
        let mut rest: AuthInfo = serde_path_to_error::deserialize(Value::Object(rest))
            .map_err(|error| anyhow!("the user's {} has the wrong type", error.path()))?;
        // For kubectl the file wins.
        if let Some(path) = user.text("tokenFile") {
            let path = user.folder.join(path);
            let text = yaml::read_named(&path).context("cannot read the tokenFile")?;
            // kube follows a file that is renewed, but would send the line break that an editor leaves in it.
            (rest.token_file, rest.token) = match text.trim() == text {
                true => (Some(path.display().to_string()), None),
                false => (None, Some(text.trim().into())),
            };
        }

        if let Some((chain, key)) = user
            .content("client-certificate")?
            .zip(user.content("client-key")?)
        {
            let fixed = SingleCertAndKey::from(certificate(&chain, &key)?);
            return Ok(Self {
                certificate: Some(Arc::new(fixed)),
                plugin: None,
                rest,
            });
        }
        if rest.token.is_some() || rest.token_file.is_some() || !user.fields["exec"].is_object() {
            return Ok(Self {
                certificate: None,
                plugin: None,
                rest,
            });
        }
        let plugin = Plugin::start(user, cluster.clone())?;
        Ok(Self {
            certificate: Some(plugin.clone()),
            plugin: Some(plugin),
            rest,
        })
    }
}

/// rustls's usual way parses the certificate, and so refuses one of version 1.
pub fn certificate(chain: &[u8], key: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = Vec::from_iter(CertificateDer::pem_slice_iter(chain).flatten());
    ensure!(!chain.is_empty(), "the client's certificate is not in PEM");
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .context("the client's key is not in PEM")?;
    let key = any_supported_type(&key).context("the client's key cannot be used")?;
    Ok(CertifiedKey::new(chain, key).into())
}
