//! Where the certificate comes from, and who may connect.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Installation;
use super::reader::{Reader, Result};

#[derive(Clone, Debug)]
pub struct Tls {
    /// `None` means plain HTTP.
    pub source: Option<Source>,
    pub only_tls13: bool,
    /// How long a CA must have stood in every bundle before a chain from it is served.
    pub settle_time: Duration,
    /// How long a silent replica still counts as one.
    pub replica_timeout: Duration,
    pub client_ca_file: Option<PathBuf>,
    pub client_names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Files { cert: PathBuf, key: PathBuf },
    Secret(SecretKeys),
    Managed(Lifetimes),
    CertManager(Issuer),
}

/// A Secret, and its keys that hold the chain and the private key.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretKeys {
    pub name: String,
    pub cert: String,
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lifetimes {
    pub leaf: Duration,
    pub ca: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Issuer {
    pub name: String,
    pub kind: String,
    pub group: String,
    /// Whether cainjector, and not the server, adds CAs to the bundles.
    pub cainjector: bool,
}

impl Source {
    /// As `tls.source` spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Files { .. } => "files",
            Self::Secret(_) => "secret",
            Self::Managed(_) => "managed",
            Self::CertManager(_) => "cert-manager",
        }
    }
}

impl Tls {
    pub(super) fn read(reader: &Reader, installation: Option<&Installation>) -> Result<Self> {
        let settle_time = reader
            .duration("tls.settleTime", Duration::ZERO)?
            .unwrap_or(Duration::from_secs(30));
        let replica_timeout = reader.duration("tls.replicaTimeout", Duration::from_secs(2))?;
        let tls = Self {
            source: source(reader)?,
            only_tls13: reader
                .choice("tls.minVersion", &[("1.2", false), ("1.3", true)])?
                .unwrap_or(false),
            settle_time,
            replica_timeout: replica_timeout.unwrap_or(Duration::from_secs(120)),
            client_ca_file: reader.string("tls.clientCaFile")?.map(PathBuf::from),
            client_names: reader.list("tls.clientNames")?.unwrap_or_default(),
        };
        match &tls.source {
            Some(source @ (Source::Managed(_) | Source::CertManager(_)))
                if installation.is_none() =>
            {
                let problem = format!(
                    "must name the server's Service when tls.source is {}",
                    source.name()
                );
                Err(reader.error("installation.name", problem))
            }
            Some(Source::Managed(lifetimes)) if lifetimes.ca / 6 <= settle_time => {
                let problem =
                    format!("must be more than six times tls.settleTime ({settle_time:?})");
                Err(reader.error("tls.managed.caLifetime", problem))
            }
            None if tls.client_ca_file.is_some() => Err(reader.error(
                "tls.clientCaFile",
                "needs TLS; set tls.source or webhook.tlsCertFile",
            )),
            _ if tls.client_ca_file.is_none() && !tls.client_names.is_empty() => {
                Err(reader.error("tls.clientNames", "needs tls.clientCaFile"))
            }
            _ => Ok(tls),
        }
    }
}

fn source(reader: &Reader) -> Result<Option<Source>> {
    let (cert, key) = (
        reader.string("webhook.tlsCertFile")?,
        reader.string("webhook.tlsKeyFile")?,
    );
    let secret = reader.name("webhook.tlsSecretName")?;
    let lifetime = |key, days: u64| {
        Ok(reader
            .duration(key, Duration::from_secs(3))?
            .unwrap_or(Duration::from_hours(days * 24)))
    };
    let lifetimes = Lifetimes {
        leaf: lifetime("tls.managed.leafLifetime", 7)?,
        ca: lifetime("tls.managed.caLifetime", 365)?,
    };
    let injector = reader.choice(
        "tls.certManager.injector",
        &[("server", false), ("cainjector", true)],
    )?;
    let issuer = Issuer {
        name: reader
            .name("tls.certManager.issuerName")?
            .unwrap_or("compute-plane-ca-issuer".into()),
        kind: reader
            .string("tls.certManager.issuerKind")?
            .unwrap_or("ClusterIssuer".into()),
        group: reader
            .name("tls.certManager.issuerGroup")?
            .unwrap_or("cert-manager.io".into()),
        cainjector: injector.unwrap_or(false),
    };

    let named = reader.choice(
        "tls.source",
        &["files", "secret", "managed", "cert-manager"].map(|name| (name, name)),
    )?;
    let missing = |key, what: &str| reader.error(key, format!("must be set: {what}"));
    Ok(Some(match named.or(secret.as_ref().map(|_| "secret")) {
        None if cert.is_none() && key.is_none() => return Ok(None),
        Some("managed") => Source::Managed(lifetimes),
        Some("cert-manager") => Source::CertManager(issuer),
        Some("secret") => Source::Secret(SecretKeys {
            name: secret.ok_or_else(|| {
                missing(
                    "webhook.tlsSecretName",
                    "the Secret that holds the certificate",
                )
            })?,
            cert: base_name(cert, "tls.crt"),
            key: base_name(key, "tls.key"),
        }),
        _ => Source::Files {
            cert: cert
                .ok_or_else(|| missing("webhook.tlsCertFile", "the PEM file of the certificate"))?
                .into(),
            key: key
                .ok_or_else(|| missing("webhook.tlsKeyFile", "the PEM file of the private key"))?
                .into(),
        },
    }))
}

fn base_name(path: Option<String>, default: &str) -> String {
    path.as_deref()
        .and_then(|path| Path::new(path).file_name()?.to_str())
        .unwrap_or(default)
        .into()
}
