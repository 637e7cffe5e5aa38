//! The report for a person: a line for each finding, and a diff for each change.

use std::time::Duration;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::{Format, Report, Spot};
use crate::finding::{Finding, Severity, Stage, Subject};
use crate::simulate::{Admission, Change, keeps_token_regardless};
use crate::text::printable;

/// Beyond this size nobody reads a diff, and making one takes far more memory than the object.
const MAX_DIFFED_BYTES: usize = 256 << 10;

pub const TOKEN_STAYS: &str = "the API server mounts it before the webhook sets \
    automountServiceAccountToken: false; set that in the pod's spec to go without";

#[derive(Clone, Copy)]
pub enum Style {
    Plain,
    Bold,
    Dim,
    Red,
    Green,
    Yellow,
}

impl Style {
    fn of(severity: Severity) -> Self {
        match severity {
            Severity::Error => Self::Red,
            Severity::Warning => Self::Yellow,
            Severity::Note => Self::Dim,
        }
    }
}

impl Report {
    pub(super) fn describe(&mut self, admission: &Admission, spots: &[Spot]) {
        let findings = admission.findings.iter().zip(spots);
        let subject = &admission.subject;
        if let Some(denial) = &admission.denial {
            let title = format!("{subject}: refused by {}", denial.route);
            self.say(Style::Red, &title);
            let errors = findings.clone().filter(|(each, _)| each.is_error());
            for (error, spot) in errors.clone() {
                self.say(Style::Plain, &format!("  {}", with_id(error)));
                self.show(spot);
                if let Some(fix) = &error.fix {
                    self.say(Style::Plain, &format!("    fix: {fix}"));
                }
            }
            if let Some(assumption) = errors
                .filter_map(|(error, _)| error.assumption.as_ref())
                .next()
            {
                self.say(Style::Dim, &format!("  assumes: {assumption}"));
            }
        } else {
            self.describe_changes(admission);
        }
        for (finding, spot) in findings {
            if finding.severity == Severity::Warning {
                let line = format!("{subject}: warning: {}", with_id(finding));
                self.say(Style::Yellow, &line);
                self.show(spot);
                self.advise(finding);
            }
        }
    }

    pub(super) fn describe_changes(&mut self, admission: &Admission) {
        if self.output.format != Format::Text || self.output.quiet {
            return;
        }
        let how = if admission.changes.is_empty() {
            "unchanged"
        } else {
            "with changes"
        };
        let title = format!("{}: admitted {how}", admission.subject);
        self.say(Style::Bold, &title);
        for change in &admission.changes {
            self.diff(change);
        }
        if keeps_token_regardless(&admission.object) {
            let line = format!("  The pod keeps its API token: {TOKEN_STAYS}");
            self.say(Style::Dim, &line);
        }
    }

    pub(super) fn describe_finding(&mut self, subject: &Subject, finding: &Finding, spot: &Spot) {
        if finding.severity != Severity::Note || !self.output.quiet {
            self.state(subject, finding, spot);
            self.advise(finding);
        }
    }

    /// Says what is wrong, where, and at which stage.
    pub(super) fn state(&mut self, subject: &Subject, finding: &Finding, spot: &Spot) {
        let verdict = match (finding.severity, finding.stage()) {
            (Severity::Error, Stage::Webhook) => format!("refused by {}", finding.rule()),
            (Severity::Error, _) => "refused".into(),
            (Severity::Warning, _) => "warning".into(),
            (Severity::Note, _) => "note".into(),
        };
        let stage = finding.stage().name();
        let line = format!("{subject}: {verdict} [{stage}]: {}", with_id(finding));
        self.say(Style::of(finding.severity), &line);
        if finding.severity != Severity::Note {
            self.show(spot);
        }
    }

    fn show(&mut self, spot: &Spot) {
        for line in &spot.excerpt {
            let style = if line.starts_with('>') {
                Style::Plain
            } else {
                Style::Dim
            };
            self.say(style, &format!("  {line}"));
        }
    }

    pub(super) fn advise(&mut self, finding: &Finding) {
        if let Some(fix) = &finding.fix {
            self.say(Style::Plain, &format!("  fix: {fix}"));
        }
        if let Some(assumption) = &finding.assumption {
            self.say(Style::Dim, &format!("  assumes: {assumption}"));
        }
    }

    fn diff(&mut self, change: &Change) {
        self.say(Style::Bold, &format!("  {}", change.route));
        if change.before.len() > MAX_DIFFED_BYTES {
            return self.say(Style::Dim, "    too large to show; -o json has the patch");
        }
        // The patch has been applied to this very text before.
        let mut object: Value = serde_json::from_str(&change.before).unwrap_or_default();
        let old = self.out.yaml(&object);
        _ = json_patch::patch(&mut object, &change.patch);
        let new = self.out.yaml(&object);
        let diff = TextDiff::configure()
            .timeout(Duration::from_secs(1))
            .diff_lines(&old, &new);
        for (index, group) in diff.grouped_ops(2).iter().enumerate() {
            if index > 0 {
                self.say(Style::Dim, "    ...");
            }
            for line in group.iter().flat_map(|step| diff.iter_changes(step)) {
                let (style, sign) = match line.tag() {
                    ChangeTag::Delete => (Style::Red, '-'),
                    ChangeTag::Insert => (Style::Green, '+'),
                    ChangeTag::Equal => (Style::Dim, ' '),
                };
                let text = line.value().trim_end_matches('\n');
                self.say(style, &format!("  {sign} {text}"));
            }
        }
    }

    /// A line that `--quiet` leaves out.
    pub(super) fn remark(&mut self, style: Style, line: &str) {
        if !self.output.quiet {
            self.say(style, line);
        }
    }

    /// One line for a person to read. The formats that programs read have no place for it.
    pub(super) fn say(&mut self, style: Style, line: &str) {
        self.renderer.prose(&mut self.out, style, &printable(line));
    }
}

fn with_id(finding: &Finding) -> String {
    format!("{} ({})", finding.problem(), finding.id)
}
