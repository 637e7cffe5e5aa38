//! `status`.

use std::process::ExitCode;

use super::{Connection, block_on, in_time, print};
use crate::diagnosis::{self, Diagnosis, Site};
use crate::k8s::Cluster;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if healthy, 1 if not, 2 if there is nothing to look at.")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[arg(short, long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    output: String,
}

/// Which installation, in which cluster.
#[derive(clap::Args)]
pub struct Target {
    /// Only the installation whose webhook configurations have this name (the operator's is nvca)
    #[arg(long)]
    name: Option<String>,
    /// Only installations in this namespace
    #[arg(short, long, value_parser = super::check::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Target {
    pub async fn find(&self) -> anyhow::Result<(Cluster, Vec<Site>)> {
        let cluster = self.connection.open().await?;
        let sites =
            diagnosis::find(&cluster, self.name.as_deref(), self.namespace.as_deref()).await?;
        Ok((cluster, sites))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let diagnoses = block_on(in_time(async {
        let (cluster, sites) = args.target.find().await?;
        Ok(futures::future::join_all(sites.iter().map(|site| Diagnosis::of(site, &cluster))).await)
    }))?;
    let healthy = diagnoses.iter().all(|diagnosis| diagnosis.healthy);
    if args.output == "json" {
        print(&format!(
            "{:#}\n",
            serde_json::json!({"healthy": healthy, "installations": diagnoses})
        ))?;
    } else {
        print(
            &diagnoses
                .iter()
                .map(Diagnosis::to_string)
                .collect::<Vec<_>>()
                .join("\n"),
        )?;
    }
    Ok(u8::from(!healthy).into())
}
