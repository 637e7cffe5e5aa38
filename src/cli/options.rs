//! Options that several commands have.

use std::path::PathBuf;

use crate::installation::Changes;
use crate::k8s::{Cluster, Live};
use crate::text::is_dns_label;

/// As many as kubectl gives a call that is told to wait.
const RETRIES: usize = 10;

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
    pub fn open(&self) -> anyhow::Result<Live> {
        Live::connect(|| {
            let cluster =
                Cluster::connect(self.kubeconfig.as_deref(), self.context.as_deref(), None)?;
            Ok(cluster.with_retries(RETRIES))
        })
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
    feature_flags: Vec<String>,
    /// Cluster attributes on top of the agent's; Name=false turns one off
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    attributes: Vec<String>,
}

impl Overrides {
    pub fn changes(&self, enforce_guard: bool) -> Changes {
        Changes {
            flags: self.feature_flags.clone(),
            attributes: self.attributes.clone(),
            enforce_guard,
            validate_instance_type: false,
        }
    }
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
