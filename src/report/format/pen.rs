//! Writes lines for a person: made printable, in colour where that is wanted, and with excerpts.
use annotate_snippets::renderer::{AnsiColor, Style};
use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::{Located, Stream};
use crate::finding::{Finding, Severity, Stage};
use crate::report::spot::Excerpt;
use crate::text::printable;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Wider than any line of an excerpt, which the library would otherwise cut again.
const WIDTH: usize = 1000;

pub struct Pen {
    pub out: Stream,
    pub is_quiet: bool,
}

impl Pen {
    pub fn say(&mut self, style: Style, line: &str) {
        self.out
            .write(&format!("{style}{}{style:#}\n", printable(line)));
    }

    /// A line that `--quiet` leaves out.
    pub fn remark(&mut self, style: Style, line: &str) {
        if !self.is_quiet {
            self.say(style, line);
        }
    }

    /// Says what is wrong, where, and at which stage.
    pub fn state(&mut self, located: &Located) {
        let finding = &located.finding;
        let (style, verdict) = match finding.severity {
            Severity::Error if finding.stage() == Stage::Webhook => {
                (RED, format!("refused by {}", finding.rule()))
            }
            Severity::Error => (RED, "refused".into()),
            Severity::Warning => (YELLOW, "warning".into()),
            Severity::Note => (DIM, "note".into()),
        };
        let (subject, stage) = (located.heading(), finding.stage().name());
        self.say(
            style,
            &format!("{subject}: {verdict} [{stage}]: {}", with_id(finding)),
        );
        self.show(located);
    }

    pub fn show(&mut self, located: &Located) {
        let level = match located.finding.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Note => return,
        };
        let Some(excerpt) = &located.spot.excerpt else {
            return;
        };

        // The first line is the bare margin.
        for line in render(excerpt, level).lines().skip(1) {
            self.out.write(&format!("    {line}\n"));
        }
    }

    pub fn advise(&mut self, finding: &Finding) {
        if let Some(fix) = &finding.fix {
            self.say(PLAIN, &format!("  fix: {fix}"));
        }
        if let Some(assumption) = &finding.assumption {
            self.say(DIM, &format!("  assumes: {assumption}"));
        }
    }
}

pub fn with_id(finding: &Finding) -> String {
    format!("{} ({})", finding.problem(), finding.id)
}

fn render(excerpt: &Excerpt, level: Level) -> String {
    let mut text = String::new();
    let mut marked = 0..0;
    for (index, line) in excerpt.lines.iter().enumerate() {
        let line = printable(line.trim_end());
        if index == excerpt.marked {
            let end = text.len() + line.len();
            marked = end - line.trim_start().len()..end;
        }
        text += &line;
        text.push('\n');
    }

    let label = excerpt.is_rendered.then_some("as rendered");
    let snippet = Snippet::source(&text)
        .line_start(excerpt.first_line)
        .fold(false);
    let snippet = snippet.annotation(AnnotationKind::Primary.span(marked).label(label));
    Renderer::styled()
        .term_width(WIDTH)
        .render(&[Group::with_level(level).element(snippet)])
}
