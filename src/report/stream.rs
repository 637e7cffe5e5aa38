//! Standard output, written as results come, so that a report holds no object in memory.

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;

use anstream::{AutoStream, ColorChoice};
use serde::Serialize;

pub struct Stream {
    writer: Box<dyn Write>,
    /// The first error. Nothing is written after it.
    failure: Option<io::Error>,
}

impl Stream {
    pub fn new() -> Self {
        Self::to(BufWriter::new(io::stdout()))
    }

    /// For text with colours, which it takes out where they are not wanted.
    pub fn coloured(choice: clap::ColorChoice) -> Self {
        let choice = match choice {
            clap::ColorChoice::Auto => AutoStream::choice(&io::stdout()),
            clap::ColorChoice::Always => ColorChoice::Always,
            clap::ColorChoice::Never => ColorChoice::Never,
        };
        Self::to(AutoStream::new(Self::new().writer, choice))
    }

    /// Standard error, without colours.
    pub fn of_errors() -> Self {
        Self::to(AutoStream::never(io::stderr()))
    }

    fn to(writer: impl Write + 'static) -> Self {
        Self {
            writer: Box::new(writer),
            failure: None,
        }
    }

    pub fn write(&mut self, text: &str) {
        if self.failure.is_none() {
            self.failure = self.writer.write_all(text.as_bytes()).err();
        }
    }

    pub fn json(&mut self, value: &impl Serialize) -> String {
        serde_json::to_string(value).unwrap_or_else(|error| self.fail(error))
    }

    pub fn yaml(&mut self, value: &impl Serialize) -> String {
        serde_saphyr::to_string(value).unwrap_or_else(|error| self.fail(error))
    }

    fn fail(&mut self, cause: impl ToString) -> String {
        self.failure
            .get_or_insert(io::Error::other(cause.to_string()));
        String::new()
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.flush().map(drop)
    }

    /// Breaks if the reader has seen enough, as `head` may have, which is no error.
    pub fn flush(mut self) -> anyhow::Result<ControlFlow<()>> {
        match self.failure.or(self.writer.flush().err()) {
            None => Ok(ControlFlow::Continue(())),
            Some(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
            Some(error) => Err(anyhow::Error::new(error).context("cannot write the output")),
        }
    }
}

/// The long list in a JSON document. What stands before it is not written until something follows,
/// so that an early error leaves no half document.
pub struct StreamedList {
    opening: Option<&'static str>,
}

impl StreamedList {
    pub fn after(opening: &'static str) -> Self {
        Self {
            opening: Some(opening),
        }
    }

    pub fn push(&mut self, out: &mut Stream, item: &impl Serialize) {
        let json = out.json(item);
        out.write(self.opening.take().unwrap_or(","));
        out.write("\n");
        out.write(&json);
    }

    /// `rest` is all that follows the list.
    pub fn end(&mut self, out: &mut Stream, rest: &str) {
        out.write(self.opening.take().unwrap_or_default());
        out.write(&format!("\n],{rest}\n"));
    }
}

/// Prints a whole text.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut out = Stream::new();
    out.write(text);
    out.finish()
}
