//! Where the certificate comes from, and who may connect.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Map, Value};

use super::Installation;
use super::reader::{Reader, Result};
use crate::text::clip;

const YEAR: Duration = Duration::from_hours(365 * 24);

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
    CertManager(Box<CertManager>),
}

/// A Secret, and its keys that hold the chain and the private key.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretKeys {
    pub name: String,
    /// `None` for the server's own.
    pub namespace: Option<String>,
    pub cert: String,
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lifetimes {
    pub leaf: Duration,
    pub ca: Duration,
}

/// The Certificate to ask cert-manager for.
#[derive(Clone, Debug, PartialEq)]
pub struct CertManager {
    pub issuer_name: String,
    pub issuer_kind: String,
    pub issuer_group: String,
    pub injector: Injector,
    /// `None` means the Service's name.
    pub common_name: Option<String>,
    /// As a Certificate's `spec.subject`.
    pub subject: Map<String, Value>,
    pub duration: Duration,
    pub renew_before: Duration,
    /// As cert-manager spells it. `None` leaves the choice to cert-manager.
    pub key_algorithm: Option<&'static str>,
    pub key_size: Option<usize>,
}

/// Who adds CAs to the bundles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Injector {
    Server,
    Cainjector,
}

/// None of these has a catch-all arm, so the compiler asks each question of a new source.
impl Source {
    /// Replicas tell each other their source by name.
    pub const MANAGED: &str = "managed";

    /// As `tls.source` spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Files { .. } => "files",
            Self::Secret(_) => "secret",
            Self::Managed(_) => Self::MANAGED,
            Self::CertManager(_) => "cert-manager",
        }
    }

    pub fn needs_cluster(&self) -> bool {
        match self {
            Self::Files { .. } => false,
            Self::Secret(_) | Self::Managed(_) | Self::CertManager(_) => true,
        }
    }

    /// Whether it asks for a certificate, and so must know the Service's name.
    fn needs_installation(&self) -> bool {
        match self {
            Self::Files { .. } | Self::Secret(_) => false,
            Self::Managed(_) | Self::CertManager(_) => true,
        }
    }

    /// Whether, with no installation named, the certificate is taken to be the NVCA operator's.
    pub fn may_be_operators(&self) -> bool {
        match self {
            Self::Secret(_) => true,
            Self::Files { .. } | Self::Managed(_) | Self::CertManager(_) => false,
        }
    }

    pub fn uses_ca_secret(&self) -> bool {
        match self {
            Self::Managed(_) => true,
            Self::Files { .. } | Self::Secret(_) | Self::CertManager(_) => false,
        }
    }

    pub fn injector(&self) -> Injector {
        match self {
            Self::CertManager(settings) => settings.injector,
            Self::Files { .. } | Self::Secret(_) | Self::Managed(_) => Injector::Server,
        }
    }
}

impl Tls {
    pub(super) fn read(reader: &Reader, installation: Option<&Installation>) -> Result<Self> {
        let settle_time = reader.duration("tls.settleTime", Duration::ZERO)?;
        let replica_timeout = reader.duration("tls.replicaTimeout", Duration::from_secs(2))?;
        let tls = Self {
            source: read_source(reader)?,
            only_tls13: reader
                .choice("tls.minVersion", &[("1.2", false), ("1.3", true)])?
                .unwrap_or(false),
            settle_time: settle_time.unwrap_or(Duration::from_secs(30)),
            replica_timeout: replica_timeout.unwrap_or(Duration::from_secs(120)),
            client_ca_file: reader.string("tls.clientCaFile")?.map(PathBuf::from),
            client_names: reader.list("tls.clientNames")?.unwrap_or_default(),
        };
        tls.check(reader, installation)?;
        Ok(tls)
    }

    /// What must hold between the settings.
    fn check(&self, reader: &Reader, installation: Option<&Installation>) -> Result<()> {
        if let Some(source) = &self.source
            && source.needs_installation()
            && installation.is_none()
        {
            let name = source.name();
            let problem = format!("must name the server's Service when tls.source is {name}");
            return Err(reader.error("installation.name", problem));
        }
        let settle_time = self.settle_time;
        if let Some(Source::Managed(lifetimes)) = &self.source
            && lifetimes.ca / 6 <= settle_time
        {
            let problem = format!("must be more than six times tls.settleTime ({settle_time:?})");
            return Err(reader.error("tls.managed.caLifetime", problem));
        }
        if self.source.is_none() && self.client_ca_file.is_some() {
            let problem = "needs TLS; set tls.source or webhook.tlsCertFile";
            return Err(reader.error("tls.clientCaFile", problem));
        }
        if self.client_ca_file.is_none() && !self.client_names.is_empty() {
            return Err(reader.error("tls.clientNames", "needs tls.clientCaFile"));
        }
        Ok(())
    }
}

/// Every source's keys are read, whichever is picked, so that none counts as unknown.
fn read_source(reader: &Reader) -> Result<Option<Source>> {
    let cert = reader.string("webhook.tlsCertFile")?;
    let key = reader.string("webhook.tlsKeyFile")?;
    let secret_name = reader.name("webhook.tlsSecretName")?;
    let managed = Source::Managed(Lifetimes::read(reader)?);
    let cert_manager = Source::CertManager(Box::new(CertManager::read(reader)?));

    // These two lack a required key unless they are in use, which is an error only if they are.
    let files = || files_source(reader, cert.as_deref(), key.as_deref());
    let secret = || secret_source(reader, secret_name.as_deref(), &cert, &key);
    let sources: [(&str, &dyn Fn() -> Result<Source>); 4] = [
        ("files", &files),
        ("secret", &secret),
        (Source::MANAGED, &|| Ok(managed.clone())),
        ("cert-manager", &|| Ok(cert_manager.clone())),
    ];
    match reader.choice("tls.source", &sources)? {
        Some(named) => named().map(Some),
        None if secret_name.is_some() => secret().map(Some),
        None if cert.is_some() || key.is_some() => files().map(Some),
        None => Ok(None),
    }
}

fn files_source(reader: &Reader, cert: Option<&str>, key: Option<&str>) -> Result<Source> {
    let missing = |key, of: &str| reader.error(key, format!("must be set: the PEM file of {of}"));
    let cert = cert.ok_or_else(|| missing("webhook.tlsCertFile", "the certificate"))?;
    let key = key.ok_or_else(|| missing("webhook.tlsKeyFile", "the private key"))?;
    Ok(Source::Files {
        cert: cert.into(),
        key: key.into(),
    })
}

/// The Secret's keys are named like the files that the operator would mount them as.
fn secret_source(
    reader: &Reader,
    name: Option<&str>,
    cert_file: &Option<String>,
    key_file: &Option<String>,
) -> Result<Source> {
    let problem = "must be set: the Secret that holds the certificate";
    let name = name.ok_or_else(|| reader.error("webhook.tlsSecretName", problem))?;
    let base_name = |path: &Option<String>| {
        let name = Path::new(path.as_ref()?).file_name()?;
        name.to_str().map(String::from)
    };
    Ok(Source::Secret(SecretKeys {
        name: name.into(),
        namespace: reader.name("agent.systemNamespace")?,
        cert: base_name(cert_file).unwrap_or("tls.crt".into()),
        key: base_name(key_file).unwrap_or("tls.key".into()),
    }))
}

impl Lifetimes {
    fn read(reader: &Reader) -> Result<Self> {
        let shortest = Duration::from_secs(3);
        let leaf = reader.duration("tls.managed.leafLifetime", shortest)?;
        let ca = reader.duration("tls.managed.caLifetime", shortest)?;
        Ok(Self {
            leaf: leaf.unwrap_or(Duration::from_hours(7 * 24)),
            ca: ca.unwrap_or(YEAR),
        })
    }
}

impl CertManager {
    fn read(reader: &Reader) -> Result<Self> {
        // The two least values are cert-manager's.
        let duration = reader.duration("tls.certManager.duration", Duration::from_hours(1))?;
        let duration = duration.unwrap_or(YEAR);
        let renew_before = reader
            .duration("tls.certManager.renewBefore", Duration::from_mins(5))?
            .unwrap_or(Duration::from_hours(15 * 24).min(duration / 3));
        if renew_before >= duration {
            let problem = "must be less than tls.certManager.duration";
            return Err(reader.error("tls.certManager.renewBefore", problem));
        }
        let injectors = [
            ("server", Injector::Server),
            ("cainjector", Injector::Cainjector),
        ];
        let algorithms = ["RSA", "ECDSA", "Ed25519"].map(|name| (name, name));
        let key_algorithm = reader.choice("tls.certManager.privateKey.algorithm", &algorithms)?;
        let key_size = reader.number("tls.certManager.privateKey.size", 0..=8192)?;
        let fits = |name: &str| (name.len() <= 64).then(|| name.to_owned());
        Ok(Self {
            issuer_name: reader
                .name("tls.certManager.issuerName")?
                .unwrap_or("compute-plane-ca-issuer".into()),
            issuer_kind: reader
                .string("tls.certManager.issuerKind")?
                .unwrap_or("ClusterIssuer".into()),
            issuer_group: reader
                .name("tls.certManager.issuerGroup")?
                .unwrap_or("cert-manager.io".into()),
            injector: reader
                .choice("tls.certManager.injector", &injectors)?
                .unwrap_or(Injector::Server),
            common_name: reader.parsed("tls.certManager.commonName", "at most 64 bytes", fits)?,
            subject: read_subject(reader)?,
            duration,
            renew_before,
            key_algorithm,
            key_size: key_size.filter(|size| *size != 0),
        })
    }
}

/// The API server would drop an unknown field, and the Certificate would never look as it should.
fn read_subject(reader: &Reader) -> Result<Map<String, Value>> {
    const KEY: &str = "tls.certManager.subject";
    const LISTS: [&str; 7] = [
        "organizations",
        "organizationalUnits",
        "countries",
        "provinces",
        "localities",
        "streetAddresses",
        "postalCodes",
    ];
    let fields = match reader.structure(KEY)? {
        None => return Ok(Map::new()),
        Some(Value::Object(fields)) => fields,
        Some(_) => return Err(reader.error(KEY, "must be a map, as in a Certificate's subject")),
    };
    let mut subject = Map::new();
    for (name, value) in fields {
        let is_list_field = LISTS.contains(&name.as_str());
        match &value {
            Value::Null => continue,
            Value::Array(items) if items.is_empty() => continue,
            Value::Array(items) if is_list_field && items.iter().all(Value::is_string) => {}
            Value::String(_) if name == "serialNumber" => {}
            _ => {
                let problem = format!(
                    "cannot use {:?}; it takes the string serialNumber, and lists of strings: {}",
                    clip(&name, 60),
                    LISTS.join(", ")
                );
                return Err(reader.error(KEY, problem));
            }
        }
        subject.insert(name, value);
    }
    Ok(subject)
}
