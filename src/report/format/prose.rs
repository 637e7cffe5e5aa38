//! The report for a person: a line for each finding, and a diff for each change.
use std::time::Duration;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::digest::{Digest, TOKEN_STAYS};
use super::pen::{BOLD, DIM, GREEN, PLAIN, Pen, RED, YELLOW, with_id};
use super::{Ending, Event, Located, Output, Renderer, Stream};
use crate::finding::Severity;
use crate::object::conceal::without_secrets;
use crate::report::event::Grouping;
use crate::simulate::{Admission, Change, Refusal, keeps_token_regardless};

/// Beyond this size nobody reads a diff, and making one takes far more memory than the object.
const MAX_DIFFED_BYTES: usize = 256 << 10;

pub struct Prose {
    pen: Pen,
    is_verbose: bool,
    shows_diffs: bool,
    /// Of the assumptions, for one line at the end.
    briefs: Vec<String>,
    /// Of the chart at hand.
    digest: Digest,
}

impl Renderer for Prose {
    fn take(&mut self, event: Event) {
        match event {
            Event::Assumption { full, brief } => self.assume(full, brief),
            Event::Remark(line) => self.pen.remark(PLAIN, line),
            Event::PassedOver(reason) => self.pen.remark(DIM, reason),
            Event::Object {
                admission,
                findings,
                grouping: Grouping::AtOnce,
            } => self.describe(admission, &findings),
            Event::Object {
                admission,
                findings,
                grouping: Grouping::WithItsChart,
            } => {
                if self.is_verbose && admission.is_allowed() {
                    self.describe_changes(admission);
                }
                self.digest.add_object(admission, findings);
            }
            Event::Finding(located, Grouping::AtOnce) => {
                self.pen.state(&located);
                self.pen.advise(&located.finding);
            }
            Event::Finding(located, Grouping::WithItsChart) => self.digest.add(*located),
            Event::Unreadable(one) => self
                .pen
                .say(RED, &format!("{}: {}", one.place, one.message)),
            Event::ChartEnd(chart, verdict) => {
                std::mem::take(&mut self.digest).write(
                    chart,
                    verdict,
                    self.is_verbose,
                    &mut self.pen,
                );
            }
            Event::Values {
                text,
                are_news: true,
            } => text.lines().for_each(|line| self.pen.remark(PLAIN, line)),
            Event::Values { .. } | Event::Attachment { .. } => {}
        }
    }

    fn finish(self: Box<Self>, ending: &Ending) -> anyhow::Result<()> {
        let Self {
            mut pen, briefs, ..
        } = *self;
        pen.remark(
            if ending.passes { GREEN } else { RED },
            &ending.summary.to_string(),
        );
        if !briefs.is_empty() {
            pen.remark(
                DIM,
                &format!("Assumed: {} (--verbose says more)", briefs.join(", ")),
            );
        }
        pen.remark(DIM, &format!("Not checked: {}", ending.not_checked));
        pen.out.finish()
    }
}

impl Prose {
    pub fn new(output: &Output, out: Stream) -> Self {
        Self {
            pen: Pen {
                out,
                is_quiet: output.quiet,
            },
            is_verbose: output.verbose,
            shows_diffs: !output.quiet,
            briefs: Vec::new(),
            digest: Digest::default(),
        }
    }

    pub fn without_diffs(self) -> Self {
        Self {
            shows_diffs: false,
            ..self
        }
    }

    fn assume(&mut self, full: &str, brief: Option<&str>) {
        match brief.filter(|_| !self.is_verbose) {
            None => self.pen.remark(DIM, &format!("Assumed: {full}")),
            Some(brief) if brief.is_empty() || self.briefs.iter().any(|known| known == brief) => {}
            Some(brief) => self.briefs.push(brief.into()),
        }
    }

    fn describe(&mut self, admission: &Admission, findings: &[Located]) {
        match &admission.denial {
            Some(refusal) => self.describe_refusal(admission, refusal, findings),
            None => self.describe_changes(admission),
        }

        for warning in findings
            .iter()
            .filter(|one| one.finding.severity == Severity::Warning)
        {
            self.pen.say(
                YELLOW,
                &format!(
                    "{}: warning: {}",
                    warning.heading(),
                    with_id(&warning.finding)
                ),
            );
            self.pen.show(warning);
            self.pen.advise(&warning.finding);
        }
    }

    fn describe_refusal(&mut self, admission: &Admission, refusal: &Refusal, findings: &[Located]) {
        let errors = Vec::from_iter(findings.iter().filter(|one| one.finding.is_error()));
        let subject = errors
            .first()
            .map_or(admission.subject.clone(), |first| first.heading());
        self.pen
            .say(RED, &format!("{subject}: refused by {}", refusal.by.name()));

        for error in &errors {
            self.pen
                .say(PLAIN, &format!("  {}", with_id(&error.finding)));
            self.pen.show(error);
            if let Some(fix) = &error.finding.fix {
                self.pen.say(PLAIN, &format!("    fix: {fix}"));
            }
        }
        if let Some(assumption) = errors
            .iter()
            .find_map(|error| error.finding.assumption.as_ref())
        {
            self.pen.say(DIM, &format!("  assumes: {assumption}"));
        }
    }

    fn describe_changes(&mut self, admission: &Admission) {
        if !self.shows_diffs {
            return;
        }
        let how = if admission.changes.is_empty() {
            "unchanged"
        } else {
            "with changes"
        };
        self.pen
            .say(BOLD, &format!("{}: admitted {how}", admission.subject));

        for change in &admission.changes {
            self.diff(change);
        }
        if keeps_token_regardless(&admission.object) {
            self.pen.say(
                DIM,
                &format!("  The pod keeps its API token: {TOKEN_STAYS}"),
            );
        }
    }

    fn diff(&mut self, change: &Change) {
        let pen = &mut self.pen;
        pen.say(BOLD, &format!("  {}", change.by.name()));
        if change.before.len() > MAX_DIFFED_BYTES {
            return pen.say(DIM, "    too large to show; -o json has the patch");
        }

        // The patch has been applied to this very text before.
        let mut object: Value = serde_json::from_str(&change.before).unwrap_or_default();
        let old = pen.out.yaml(&without_secrets(&object));
        _ = json_patch::patch(&mut object, &change.patch);
        let new = pen.out.yaml(&without_secrets(&object));

        let diff = TextDiff::configure()
            .timeout(Duration::from_secs(1))
            .diff_lines(&old, &new);
        for (index, group) in diff.grouped_ops(2).iter().enumerate() {
            if index > 0 {
                pen.say(DIM, "    ...");
            }
            for line in group.iter().flat_map(|step| diff.iter_changes(step)) {
                let (style, sign) = match line.tag() {
                    ChangeTag::Delete => (RED, '-'),
                    ChangeTag::Insert => (GREEN, '+'),
                    ChangeTag::Equal => (DIM, ' '),
                };
                pen.say(
                    style,
                    &format!("  {sign} {}", line.value().trim_end_matches('\n')),
                );
            }
        }
    }
}
