//! `status`: finds the installations, and prints the diagnosis of each.

use std::process::ExitCode;

use super::options::Connection;
use crate::installation::{Installation, Survey};
use crate::k8s::Cluster;
use crate::report::{Answer, AnswerFormat};
use crate::status::{self, Status};
use crate::text::namespace;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 without a problem, 1 with one, 2 if there is nothing to look at."
)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: AnswerFormat,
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
    pub connection: Connection,
}

impl Target {
    pub async fn survey(&self, cluster: &Cluster) -> Survey {
        Survey::read(cluster, self.namespace.as_deref()).await
    }

    pub fn pick<'a>(&self, survey: &'a Survey) -> anyhow::Result<Vec<&'a Installation>> {
        survey.pick(self.name.as_deref(), self.namespace.as_deref())
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let live = args.target.connection.open()?;
    let status = live.run(async {
        let cluster = live.cluster.with_deadline(status::PATIENCE);
        let survey = args.target.survey(&cluster).await;
        anyhow::Ok(Status::of(&args.target.pick(&survey)?, &survey, &cluster).await)
    })?;
    status.print(args.output)?;
    Ok(u8::from(!status.healthy).into())
}
