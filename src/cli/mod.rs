//! The command line. It wires the other modules together.

mod check;
mod compare;
mod dev;
mod explain;
mod options;
mod provenance;
mod revoke;
mod scan;
mod serve;
mod startup;
mod status;
mod swap;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::k8s::describe;
use crate::report::print;
use crate::text::printable;

/// An admission webhook for clusters that run the NVIDIA Cluster Agent (NVCA).
///
/// Without a command it serves, as NVIDIA's webhook-server does.
#[derive(Parser)]
#[command(name = "nvca-webhook", version, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Args,
}

const EXAMPLES: &str = "Examples:
  nvca-webhook serve --dev
  nvca-webhook --config /etc/nvca/config.yaml
  helm template ./my-function | nvca-webhook check -
  nvca-webhook scan --guard
  nvca-webhook status
  nvca-webhook compare
nvca-webhook swap registry.example/nvca-webhook:1.0.0
  nvca-webhook explain
  nvca-webhook revoke --wait";

#[derive(clap::Subcommand)]
enum Command {
    /// Answer admission requests
    Serve(serve::Args),
    /// Say whether a chart will deploy, and what the webhook would do to it
    Check(Box<check::Args>),
    /// Say which of a cluster's functions a setting would refuse or change
    Scan(scan::Args),
    /// Say whether admissions work now and, if not, why
    Status(status::Args),
    /// Say whether NVIDIA's server and this one would answer this cluster's workloads alike
    Compare(compare::Args),
    /// Put this server into the agent's pod in place of NVIDIA's, or take it out again
    Swap(swap::Args),
    /// Say why a function failed, or what admission did to a pod
    Explain(explain::Args),
    /// Replace the serving CA and stop trusting the old one
    Revoke(revoke::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the program with the process's arguments.
pub fn run() -> ExitCode {
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let cli = Cli::parse();
    let outcome = match cli.command.unwrap_or(Command::Serve(cli.serve)) {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => check::run(*args),
        Command::Scan(args) => scan::run(args),
        Command::Status(args) => status::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Swap(args) => swap::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Revoke(args) => revoke::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nvca-webhook", &mut script);
            print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| {
        _ = writeln!(std::io::stderr(), "error: {}", printable(&describe(&error)));
        ExitCode::from(2)
    })
}
