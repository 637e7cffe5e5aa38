//! The config file and the environment, read into checked settings.

mod common;
mod guard;
mod nvca;
mod proposed;
mod proxy;
mod reader;
mod server;
mod standby;
mod tls;

use std::path::{Path, PathBuf};

#[cfg(test)]
pub use self::nvca::STORAGE_VARIABLE;
use anyhow::{Context, bail};
pub use common::CommonMetadata;
pub use guard::add_exceptions;
pub use proposed::Proposed;
pub use proxy::{Proxy, ProxySource};
use reader::Reader;
pub use reader::{Env, Error, parse_duration, variable_name};
use serde_json::Value;
pub use server::{Server, Telemetry};
pub use standby::{Answer, Standby};
pub use tls::{CertManager, Injector, Lifetimes, SecretKeys, Source, Tls};

use crate::policy::settings::{Nvca, Policy, Validation};
use crate::yaml::{self, Repeats};

/// The file is the whole agent's, so only in these sections is an unknown key a mistake.
pub const OUR_SECTIONS: [&str; 9] = [
    "guard",
    "installation",
    "nvcaRoutes",
    "proxy",
    "server",
    "standby",
    "telemetry",
    "tls",
    "validation",
];

#[derive(Debug)]
pub struct Config {
    pub policy: Policy,
    pub server: Server,
    pub telemetry: Telemetry,
    pub tls: Tls,
    pub proxy: Option<Proxy>,
    pub standby: Option<Standby>,
    pub installation: Option<Installation>,
    pub kubeconfig: Option<PathBuf>,
    /// The server's own namespace, if the environment says.
    pub namespace: Option<String>,
    pub pod_name: Option<String>,
    pub warnings: Vec<String>,
}

/// The names that the chart gave its objects. Without them the server writes no Lease, bundle or status.
#[derive(Clone, Debug)]
pub struct Installation {
    /// Of the Service, of both webhook configurations, and of the Role that owns what the server creates.
    pub name: String,
    pub cluster_domain: String,
    pub common: CommonMetadata,
}

impl Config {
    /// Reads `path`, if there is one, and the process's environment.
    pub fn load(path: Option<&Path>) -> anyhow::Result<Self> {
        let mut file = path.map(read_file).transpose()?.unwrap_or_default();
        let env = environment();
        let config = Self::new(&file, &env)?;
        if config.policy.guard.exception_files.is_empty() {
            return Ok(config);
        }
        for path in config.policy.guard.exception_files {
            let text = yaml::read_named(path.as_ref())?;
            add_exceptions(&mut file, &text).context(path)?;
        }
        Ok(Self::new(&file, &env)?)
    }

    /// The feature flags and the attributes that a file lists.
    pub fn lists(file: &Value, env: &Env) -> Result<(Vec<String>, Vec<String>), Error> {
        let reader = Reader::new(file, env);
        let flags = reader.list("agent.featureFlags")?.unwrap_or_default();
        let attributes = reader.list("cluster.attributes")?.unwrap_or_default();
        Ok((flags, attributes))
    }

    pub fn new(file: &Value, env: &Env) -> Result<Self, Error> {
        Self::proposed(file, env, &Proposed::default())
    }

    pub fn proposed(file: &Value, env: &Env, proposed: &Proposed) -> Result<Self, Error> {
        let reader = Reader::new(file, env);
        let cluster_domain = reader
            .name("installation.clusterDomain")?
            .unwrap_or("cluster.local".into());
        let proxy = Proxy::read(&reader, &cluster_domain)?;
        let common = CommonMetadata::read(&reader)?;
        let installation = reader.name("installation.name")?.map(|name| Installation {
            name,
            cluster_domain,
            common,
        });
        let operator = "system:serviceaccount:nvca-operator:nvca-operator";
        let validation = Validation {
            strict: reader.switch("validation.strict")?.unwrap_or(false),
            operator_users: reader
                .list("validation.operatorUsers")?
                .unwrap_or(vec![operator.into()]),
        };
        let nvca = Nvca::read(&reader, proposed)?;
        Ok(Self {
            policy: Policy {
                guard: crate::policy::guard::Settings::read(&reader, &nvca, proposed)?,
                nvca,
                allow_pod_opt_out: reader.switch("proxy.allowPodOptOut")?.unwrap_or(true),
                validation,
            },
            server: Server::read(&reader)?,
            telemetry: Telemetry::read(&reader)?,
            tls: Tls::read(&reader, installation.as_ref())?,
            proxy,
            standby: Standby::read(&reader)?,
            installation,
            kubeconfig: reader.string("agent.kubeconfigPath")?.map(PathBuf::from),
            namespace: reader.variable("POD_NAMESPACE").map(String::from),
            pod_name: reader
                .variable("POD_NAME")
                .or(reader.variable("HOSTNAME"))
                .map(String::from),
            warnings: reader.finish(&OUR_SECTIONS)?,
        })
    }
}

pub fn environment() -> Env {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

/// The one document of a config file; `null` if it is empty.
pub fn read_file(path: &Path) -> anyhow::Result<Value> {
    let text = yaml::read_named(path)?;
    parse(&text).with_context(|| path.display().to_string())
}

pub fn parse(text: &str) -> anyhow::Result<Value> {
    let mut documents = yaml::objects(text, Repeats::Refuse)?;
    match documents.pop() {
        Some(_) if !documents.is_empty() => {
            bail!("a config file has one YAML document; remove the --- between them")
        }
        Some(document) if !document.is_object() => {
            bail!("a config file is made of sections, such as `webhook:`")
        }
        document => Ok(document.unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests;
