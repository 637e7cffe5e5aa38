//! `check`: its options.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;

use super::options::Connection;
use crate::check::{self, CheckOptions, Clusters, Files};
use crate::report::{Output, Report};

const EXAMPLES: &str =
    "Exit status: 0 if nothing is refused, 1 if something is, 2 on unreadable input.

A chart can keep its options in a file .nvca-check.yaml in its folder, under their long names.

Examples:
  nvca-webhook check ./my-function --service entrypoint:8000 --instance-type AWS.GPU.H100_1x
  helm template ./my-function | nvca-webhook check -
  nvca-webhook check --attributes KataRuntimeIsolation manifests/
  nvca-webhook check --config nvcfbackend.yaml --live -n sr-1234 -o yaml pod.yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A chart's folder or archive, YAML or JSON files, folders of them, or - for standard input
    #[arg(value_name = "CHART|FILE|FOLDER|-")]
    inputs: Vec<PathBuf>,
    /// Check the chart that each file belongs to, and pass over other files, as for a hook of git
    #[arg(long, conflicts_with = "no_chart")]
    only_charts: bool,
    /// Read the settings, the namespace and the nodes from a cluster
    #[arg(long, conflicts_with = "cluster_state")]
    live: bool,
    /// Also have any cluster's API server validate each object, in the context's namespace; it stores nothing
    #[arg(long, value_name = "WHERE", value_parser = ["server"])]
    dry_run: Option<String>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    options: CheckOptions,
    #[command(flatten)]
    output: Output,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    if args.inputs.is_empty() && !args.only_charts {
        if std::io::stdin().is_terminal() {
            bail!("name a chart, a file or a folder, or pipe manifests in; --help has examples");
        }
        args.inputs.push("-".into());
    }
    let live = (args.live || args.dry_run.is_some())
        .then(|| args.connection.open())
        .transpose()?;
    let clusters = Clusters {
        for_state: live.as_ref().filter(|_| args.live),
        for_dry_runs: live.as_ref().filter(|_| args.dry_run.is_some()),
    };
    let files = match (args.only_charts, args.options.chart.no_chart) {
        (true, _) => Files::OnlyCharts,
        (_, true) => Files::Themselves,
        _ => Files::TheirCharts,
    };
    let mut report = Report::new(&args.output);
    let not_checked = check::run(&args.inputs, files, &args.options, &clusters, &mut report)?;
    Ok(report.finish(&not_checked)?.into())
}
