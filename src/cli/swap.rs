//! `swap`: its options.
use std::process::ExitCode;
use std::time::Duration;

use super::options::{Connection, duration};
use crate::interrupt;
use crate::report::Terminal;
use crate::swap::{self, Check, Image, Options, Outcome};

const EXAMPLES: &str = "Exit status: 0 if it is done or there was nothing to do, 1 if it was refused or undone, 2 if that cannot be told.

Examples:
  nvca-webhook swap registry.example/nvca-webhook:1.0.0 --dry-run
  nvca-webhook swap registry.example/nvca-webhook:1.0.0
  nvca-webhook swap --undo";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// An image of nvca-webhook, as REPOSITORY:TAG
    #[arg(required_unless_present = "undo")]
    image: Option<String>,
    /// Go back to the image from before the first swap
    #[arg(long, conflicts_with_all = ["image", "force"])]
    undo: bool,
    /// Stop after the checks and the first look at the image
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Pass over this check; repeat it for more
    #[arg(long, value_name = "CHECK", value_delimiter = ',')]
    force: Vec<Check>,
    /// How long the agent's new pod may take, before the swap is undone
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let terminal = Terminal {
        is_agreed: args.yes,
        uses_stderr: false,
    };
    let options = Options {
        is_dry_run: args.dry_run,
        timeout: args.timeout,
        forced: args.force,
    };
    let outcome = match args.image.as_deref().map(str::parse::<Image>).transpose() {
        Ok(image) => {
            interrupt::listen(1)?;
            swap::run(
                &args.connection.open()?,
                image.as_ref(),
                &options,
                &terminal,
            )
        }
        Err(fault) => Outcome::Refused(format!(
            "Refused the image, and nothing was changed: {fault}."
        )),
    };

    let (status, last_line) = match outcome {
        Outcome::Done(words) => (0, words),
        Outcome::Refused(words) => (1, words),
        Outcome::CannotTell(words) => (2, words),
    };
    terminal.say(&last_line);
    Ok(ExitCode::from(status))
}
