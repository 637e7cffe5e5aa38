//! The prose alone, in colour on a terminal.

use std::io::IsTerminal;

use super::{Output, Renderer, Stream, Style};

pub struct Text {
    has_colour: bool,
}

impl Text {
    pub fn new(output: &Output) -> Self {
        let has_colour = match output.color {
            clap::ColorChoice::Auto => {
                let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
                std::io::stdout().is_terminal() && !declined
            }
            choice => choice == clap::ColorChoice::Always,
        };
        Self { has_colour }
    }
}

impl Renderer for Text {
    fn prose(&mut self, out: &mut Stream, style: Style, line: &str) {
        if !self.has_colour {
            return out.write(&format!("{line}\n"));
        }
        let code = match style {
            Style::Plain => 0,
            Style::Bold => 1,
            Style::Dim => 2,
            Style::Red => 31,
            Style::Green => 32,
            Style::Yellow => 33,
        };
        out.write(&format!("\x1b[{code}m{line}\x1b[0m\n"));
    }
}
