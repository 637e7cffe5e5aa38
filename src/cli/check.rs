//! `check`: its options.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;

use super::options::{Connection, Overrides, namespace};
use crate::check::{self, StateSource, Target};
use crate::config;
use crate::report::{Output, Report};
use crate::simulate::Options;
use crate::simulate::chart::ChartOptions;

const EXAMPLES: &str =
    "Exit status: 0 if nothing is refused, 1 if something is, 2 on unreadable input.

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
    /// The agent's config file, or an NVCFBackend [default: with --live, the settings in force; else limits are enforced]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
    /// The namespace that every object goes into [default: sr-example; with --live, its own]
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// Who submits the objects [default: the function's service account]
    #[arg(long)]
    user: Option<String>,
    /// Do not add the labels that NVCA adds
    #[arg(long)]
    as_is: bool,
    /// Apply the tenant guard too, with every rule enforced
    #[arg(long)]
    guard: bool,
    /// Call /validate-instance-type-nodeaffinity too [default: if --live finds it registered]
    #[arg(long)]
    validate_instance_type: bool,
    /// Nodes, RuntimeClasses, Namespaces and metadata ConfigMaps, as YAML
    #[arg(long, value_name = "FILE", conflicts_with = "live")]
    cluster_state: Option<PathBuf>,
    /// Read that state from a cluster
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    chart: ChartOptions,
    #[command(flatten)]
    output: Output,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    if args.inputs.is_empty() {
        if std::io::stdin().is_terminal() {
            bail!("name a chart, a file or a folder, or pipe manifests in; --help has examples");
        }
        args.inputs.push("-".into());
    }
    let config = args.config.as_deref().map(config::read_file).transpose()?;
    let mut changes = args.overrides.changes(args.guard);
    changes.validate_instance_type = args.validate_instance_type;
    let options = Options {
        changes,
        user: args.user,
        as_is: args.as_is,
        task: args.chart.task,
    };
    let live = args.live.then(|| args.connection.open()).transpose()?;
    let source = match (args.cluster_state, &live) {
        (Some(path), _) => StateSource::File(path),
        (None, Some(live)) => StateSource::Live(live),
        (None, None) => StateSource::Assumed,
    };
    let mut report = Report::new(&args.output);
    let target = Target::new(
        options,
        config.as_ref(),
        &source,
        args.namespace,
        &mut report,
    )?;
    let not_checked = check::run(&args.inputs, &args.chart, &target, &mut report)?;
    Ok(report.finish(&not_checked)?.into())
}
