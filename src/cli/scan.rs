//! `scan`: its options.

use std::path::PathBuf;
use std::process::ExitCode;

use super::options::Connection;
use crate::config;
use crate::installation::Overrides;
use crate::report::{Output, Report};
use crate::scan;
use crate::stored::Proposal;
use crate::text::namespace;

const EXAMPLES: &str = "Exit status: 0 if all would be admitted, 1 if something would be refused, \
2 if the cluster or a file cannot be read.

Examples:
  nvca-webhook scan
  nvca-webhook scan --feature-flags EnforceHelmFunctionResourceLimits
  nvca-webhook scan --guard -o yaml > exceptions.yaml
  nvca-webhook scan --guard --values exceptions.yaml";

const FORMATS: &str = "The report's format: text, json, sarif, github, or yaml, which is the chart \
values with the exceptions that today's functions need";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("format", |format| format.help(FORMATS).hide_possible_values(true)))]
pub struct Args {
    /// Enforce every rule of the guard; its exceptions still hold
    #[arg(long)]
    guard: bool,
    #[command(flatten)]
    overrides: Overrides,
    /// Values of the nvca-webhook chart on top of those in force; may be repeated
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// Scan one namespace [default: those of all functions and tasks]
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// Where the operator keeps agent-config [default: guard.agentNamespace, or nvca-system]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    agent_namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut proposal = Proposal {
        values: Vec::new(),
        changes: args.overrides.changes(args.guard),
        agent_namespace: args.agent_namespace,
    };
    for path in &args.values {
        let values = config::read_file(path)?;
        proposal.values.push((path.display().to_string(), values));
    }
    let live = args.connection.open()?;
    let mut report = Report::new(&args.output);
    scan::run(&live, &proposal, args.namespace.as_deref(), &mut report)?;
    Ok(report.finish(scan::NOT_CHECKED)?.into())
}
