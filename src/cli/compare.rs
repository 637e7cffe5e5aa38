//! `compare`: its options.

use std::process::ExitCode;

use anyhow::Context;

use super::options::Connection;
use crate::compare::{self, Server};
use crate::comparison::advice::Advice;
use crate::installation::Survey;
use crate::interrupt;
use crate::report::{Answer, AnswerFormat, Terminal};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 if the answers agree, 1 if they do not, 2 if it cannot be told."
)]
pub struct Args {
    /// Compare with this image's server, in a trial pod that has the agent's account
    #[arg(long)]
    image: Option<String>,
    /// With --image, do not ask
    #[arg(short, long, requires = "image")]
    yes: bool,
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
    let live = args.connection.open()?;
    let survey = live.run(Survey::read(&live.cluster, None));
    let installation = survey.operators()?;
    let outcome = match &args.image {
        None => compare::run(
            &live,
            installation,
            Server::find(&live, installation, args.rate)?,
            args.verbose,
        )?,
        Some(image) => {
            interrupt::listen(2)?;
            let terminal = Terminal {
                is_agreed: args.yes,
                uses_stderr: true,
            };
            let pod = compare::start_trial(&live, installation, image.trim(), &terminal)?;
            let (server, _) = pod.server().with_context(|| image.clone())?;
            compare::run(
                &live,
                installation,
                Server::in_trial_pod(&live, server, args.rate)?,
                args.verbose,
            )?
        }
    };

    _ = outcome.print(args.output)?;
    Ok(ExitCode::from(match outcome.advice {
        Advice::Swap => 0,
        Advice::DoNotSwap => 1,
        Advice::TooFew | Advice::Swapped => 2,
    }))
}
