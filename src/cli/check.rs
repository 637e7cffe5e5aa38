//! `check`: its options, and its output streams.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;

use super::{Connection, block_on, in_time, print};
use crate::check::{Environment, Format, Options, Report, admit_all, read_all};
use crate::config;
use crate::facts::ClusterState;
use crate::text::is_dns_label;

const EXAMPLES: &str = "Exit status: 0 if all is admitted, 1 on a denial, 2 on unreadable input.

Examples:
  helm template ./my-function | nvca-webhook check -
  nvca-webhook check --attributes KataRuntimeIsolation manifests/
  nvca-webhook check --config nvcfbackend.yaml --live -n sr-1234 -o yaml pod.yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(value_name = "FILE|FOLDER|-")]
    inputs: Vec<PathBuf>,
    /// The agent's config file, or an NVCFBackend [default: limits are enforced]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Feature flags on top of the config; -Name turns one off
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    feature_flags: Vec<String>,
    /// Cluster attributes on top of the config
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    attributes: Vec<String>,
    /// The namespace that every object goes into [default: sr-example]
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// Who submits the objects [default: the function's service account]
    #[arg(long)]
    user: Option<String>,
    /// Do not add the labels that NVCA adds
    #[arg(long)]
    as_is: bool,
    /// Nodes, RuntimeClasses, Namespaces and metadata ConfigMaps, as YAML
    #[arg(long, value_name = "FILE", conflicts_with = "live")]
    cluster_state: Option<PathBuf>,
    /// Read that state from a cluster
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    connection: Connection,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// `auto` colours a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: clap::ColorChoice,
}

pub(super) fn namespace(name: &str) -> Result<String, &'static str> {
    if is_dns_label(name) {
        Ok(name.into())
    } else {
        Err("a namespace's name is at most 63 lower-case letters, digits and -")
    }
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    if args.inputs.is_empty() {
        if std::io::stdin().is_terminal() {
            bail!(
                "name a file or a folder, or pipe manifests in: helm template CHART | nvca-webhook check -"
            );
        }
        args.inputs.push("-".into());
    }
    let mut options = Options {
        config: args.config.as_deref().map(config::read_file).transpose()?,
        flags: args
            .feature_flags
            .iter()
            .map(|flag| flag.trim().to_owned())
            .collect(),
        attributes: args.attributes,
        namespace: args.namespace,
        user: args.user,
        as_is: args.as_is,
    };
    let config = options.config()?;
    let state = match &args.cluster_state {
        Some(path) => Some(ClusterState::read_file(path, &config.policy.nvca)?),
        None if args.live => Some(block_on(in_time(async {
            let cluster = args.connection.open().await?;
            ClusterState::read_live(
                &cluster,
                options.namespace.get_or_insert(cluster.namespace.clone()),
                &config.policy.nvca,
            )
            .await
        }))?),
        None => None,
    };
    let environment = Environment::new(options, config, state)?;

    let colour = match args.color {
        clap::ColorChoice::Auto => {
            std::io::stdout().is_terminal()
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        }
        choice => choice == clap::ColorChoice::Always,
    };
    let (mut report, mut outcome) = (
        Report::new(args.output, colour, &environment.assumptions),
        Ok(()),
    );
    read_all(&args.inputs, &mut |found| {
        let added = match found {
            Ok(manifest) => admit_all(&environment, manifest)
                .iter()
                .try_for_each(|admission| report.add(admission)),
            Err(unreadable) => {
                report.add_unreadable(unreadable);
                Ok(())
            }
        };
        if let Err(error) = added.and_then(|()| flush(&mut report)) {
            outcome = Err(error);
        }
    });
    outcome?;
    let code = report.finish();
    flush(&mut report).map(|()| code.into())
}

fn flush(report: &mut Report) -> anyhow::Result<()> {
    _ = std::io::stderr().write_all(std::mem::take(&mut report.err).as_bytes());
    print(&std::mem::take(&mut report.out))
}
