//! `explain`: its options.

use std::process::ExitCode;

use anyhow::ensure;

use super::options::Connection;
use crate::explain::{self, Question};
use crate::report::{Answer, AnswerFormat};
use crate::text::namespace;

const EXAMPLES: &str =
    "Exit status: 0 with an answer, 2 if nothing matches or the cluster cannot be read.

Examples:
  nvca-webhook explain
  nvca-webhook explain 5a3d4a7e-9ee3-4762-8d37-d3b40a6f84c6
nvca-webhook explain --all
  nvca-webhook explain --watch
  nvca-webhook explain -n NAMESPACE pod/NAME";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A function's name, an id or its start, a namespace, or pod/NAME [default: all that are not well]
    #[arg(value_name = "ID")]
    subject: Option<String>,
    /// The pod's namespace [default: the context's]. Without a pod, it serves as the ID
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// Print a table of every instance
    #[arg(short = 'A', long, conflicts_with_all = ["subject", "namespace", "watch"])]
    all: bool,
    /// Go on, and print each failure as it happens
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    connection: Connection,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: AnswerFormat,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let live = args.connection.open()?;
    let id = args
        .subject
        .as_deref()
        .or(args.namespace.as_deref())
        .map(str::trim);
    if let Some(("pod" | "pods" | "po", name)) = id.and_then(|id| id.split_once('/')) {
        ensure!(!args.watch, "--watch follows instances, and not a pod");
        let namespace = args.namespace.as_ref().unwrap_or(&live.cluster.namespace);
        _ = explain::pod(&live, namespace, name)?.print(args.output)?;
        return Ok(ExitCode::SUCCESS);
    }

    let question = match id {
        Some(id) => Question::Named(id),
        None if args.all => Question::All,
        None => Question::Unwell,
    };
    if args.watch {
        live.run(explain::watch(&live.cluster, question, |news| {
            news.print(args.output)
        }))?;
    } else {
        _ = live
            .run(explain::instances(&live.cluster, question))?
            .print(args.output)?;
    }
    Ok(ExitCode::SUCCESS)
}
