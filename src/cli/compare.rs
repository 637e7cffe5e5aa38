//! `compare`: its options.

use std::process::ExitCode;

use super::options::Connection;
use crate::compare::{self, Options};
use crate::report::{Answer, AnswerFormat};
use crate::standby::advice::Advice;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 to swap, 1 not to, 2 if it cannot be told.")]
pub struct Args {
    /// Calls a second to the server in the agent's pod, one at a time
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rate: u32,
    /// Show both servers' values where they differ, and every function
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    connection: Connection,
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: AnswerFormat,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = Options {
        rate: args.rate,
        shows_values: args.verbose,
    };
    let outcome = compare::run(&args.connection.open()?, &options)?;
    outcome.print(args.output)?;
    Ok(ExitCode::from(match outcome.advice {
        Advice::Swap | Advice::Swapped => 0,
        Advice::DoNotSwap => 1,
        Advice::TooFew => 2,
    }))
}
