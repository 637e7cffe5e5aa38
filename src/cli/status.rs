//! `status`: finds the installations, and prints the diagnosis of each.

use std::process::ExitCode;

use super::options::{Connection, namespace};
use super::{block_on, print};
use crate::k8s::{Cluster, in_time};
use crate::status::{self, Diagnosis, Installation};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if healthy, 1 if not, 2 if there is nothing to look at.")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Which installation, in which cluster.
#[derive(clap::Args)]
pub struct Target {
    /// Only the installation whose webhook configurations have this name (the operator's is nvca)
    #[arg(long)]
    name: Option<String>,
    /// Only installations in this namespace
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Target {
    pub async fn find(&self) -> anyhow::Result<(Cluster, Vec<Installation>)> {
        let cluster = self.connection.open().await?;
        let found = status::find(&cluster, self.name.as_deref(), self.namespace.as_deref()).await?;
        Ok((cluster, found))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let diagnoses = block_on(in_time(async {
        let (cluster, installations) = args.target.find().await?;
        let diagnoses = installations.iter().map(|one| Diagnosis::of(one, &cluster));
        Ok(futures::future::join_all(diagnoses).await)
    }))?;
    let healthy = diagnoses.iter().all(|diagnosis| diagnosis.healthy);
    let output = match args.output {
        Format::Json => {
            let report = serde_json::json!({"healthy": healthy, "installations": diagnoses});
            format!("{report:#}\n")
        }
        Format::Text => {
            let reports: Vec<_> = diagnoses.iter().map(Diagnosis::to_string).collect();
            reports.join("\n")
        }
    };
    print(&output)?;
    Ok(u8::from(!healthy).into())
}
