//! Options that several commands have.

use std::path::PathBuf;

use crate::k8s::Cluster;
use crate::text::is_dns_label;

/// How to reach a cluster, as for kubectl.
#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    pub async fn open(&self) -> anyhow::Result<Cluster> {
        Cluster::connect(self.kubeconfig.as_deref(), self.context.clone(), None).await
    }
}

/// Settings of the agent to try, on top of a config file's or a cluster's.
#[derive(clap::Args)]
pub struct Overrides {
    /// Feature flags on top of the agent's; -Name turns one off
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        value_parser = trimmed,
        allow_hyphen_values = true
    )]
    pub feature_flags: Vec<String>,
    /// Cluster attributes on top of the agent's; Name=false turns one off
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub attributes: Vec<String>,
}

fn trimmed(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().into())
}

pub fn namespace(name: &str) -> Result<String, &'static str> {
    if is_dns_label(name) {
        Ok(name.into())
    } else {
        Err("a namespace's name is at most 63 lower-case letters, digits and -")
    }
}
