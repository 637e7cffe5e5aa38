//! `status`: finds the installations, and prints the diagnosis of each.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::options::{Connection, duration};
use crate::installation::{Installation, Survey};
use crate::k8s::Cluster;
use crate::report::{Answer, AnswerFormat};
use crate::status;
use crate::text::namespace;

const BETWEEN_TRIES: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 without a problem, 1 with one, 2 if there is nothing to look at."
)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// Try again until the exit status would be 0, for at most this long, such as 5m
    #[arg(long, value_name = "TIME", value_parser = duration)]
    wait: Option<Duration>,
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
    let began = Instant::now();
    loop {
        let survey = live.run(args.target.survey(&live.with_deadline(status::PATIENCE)));
        let status = args
            .target
            .pick(&survey)
            .map(|picked| status::diagnose(&live, &survey, &picked));
        let passes = status
            .as_ref()
            .is_ok_and(|status| status.passes(args.strict));

        if passes || args.wait.is_none_or(|limit| began.elapsed() >= limit) {
            _ = status?.print(args.output)?;
            return Ok(u8::from(!passes).into());
        }
        std::thread::sleep(BETWEEN_TRIES);
    }
}
