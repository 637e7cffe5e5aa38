//! Options that several commands have.

use std::path::PathBuf;

use crate::k8s::{Cluster, Live};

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

/// Reads the value of an option.
pub fn duration(text: &str) -> Result<std::time::Duration, &'static str> {
    crate::config::parse_duration(text).ok_or("write a duration such as 90s or 10m")
}
