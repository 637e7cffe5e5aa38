//! For a command that takes its time: it says what it does, and asks before it changes anything.
use std::io::{self, IsTerminal, Write};

use anyhow::ensure;

use crate::text::printable;

pub struct Terminal {
    /// The answer to every question is yes.
    pub is_agreed: bool,
    /// Standard output is kept for the command's result.
    pub uses_stderr: bool,
}

impl Terminal {
    /// A reader that has gone must not stop a change half way, so an error is passed over.
    pub fn say(&self, line: &str) {
        let line = printable(line);
        _ = match self.uses_stderr {
            true => writeln!(io::stderr(), "{line}"),
            false => writeln!(io::stdout(), "{line}"),
        };
    }

    pub fn can_ask(&self) -> anyhow::Result<()> {
        ensure!(
            self.is_agreed || io::stdin().is_terminal(),
            "there is no terminal to ask on; pass --yes"
        );
        Ok(())
    }

    pub fn confirm(&self, question: &str) -> anyhow::Result<bool> {
        self.can_ask()?;
        if self.is_agreed {
            return Ok(true);
        }
        _ = write!(io::stderr(), "{question} [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
    }
}
