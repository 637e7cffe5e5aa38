//! The report on a chart for a person: its findings grouped by their fix, and long groups cut short.

use std::collections::{BTreeMap, BTreeSet};

use super::prose::{Style, TOKEN_STAYS};
use super::{Report, Spot};
use crate::finding::{Finding, Id, Severity, Stage, Subject, Unreadable};
use crate::simulate::chart::Sink;
use crate::simulate::{Admission, keeps_token_regardless};

/// How many findings are shown, unless all are asked for. Each group still shows its first.
const MAX_SHOWN: usize = 8;

/// Past this many findings a chart is read no further, which bounds the memory that they take.
const MAX_FINDINGS: usize = 20_000;

/// Findings that share all of this are mended in the same way.
type Group = (Severity, Stage, Option<String>, Option<String>);

type Held = (Subject, Finding, Spot);

#[derive(Default)]
pub struct Digest {
    groups: BTreeMap<Group, Vec<Held>>,
    /// How many objects each route changed, in the order of their first change.
    changes: Vec<(&'static str, usize)>,
    pods_keep_tokens: bool,
    objects: usize,
}

impl Sink for Report {
    fn object(&mut self, mut admission: Admission) {
        self.sift(&mut admission);
        self.renderer.object(&mut self.out, &admission);
        if admission.is_allowed() {
            if self.output.verbose {
                self.describe_changes(&admission);
            }
            for change in &admission.changes {
                self.digest.count_change(change.route);
            }
            self.digest.pods_keep_tokens |= keeps_token_regardless(&admission.object);
        }
        self.take_findings(admission);
    }

    fn uncreated(&mut self, mut admission: Admission) {
        admission.changes.clear();
        self.sift(&mut admission);
        if admission.is_allowed() {
            self.take_findings(admission);
        } else {
            self.object(admission);
        }
    }

    fn finding(&mut self, subject: Subject, finding: Finding) {
        if !self.silences(&subject, &finding) {
            self.summary.refused += usize::from(finding.is_error());
            self.hold(subject, finding);
        }
    }

    fn unreadable(&mut self, unreadable: Unreadable) {
        self.add_unreadable(unreadable);
    }

    fn overflow(&self) -> Option<Finding> {
        let held: usize = self.digest.groups.values().map(Vec::len).sum();
        let message = || format!("the rest was not read, after more than {MAX_FINDINGS} findings");
        (held > MAX_FINDINGS).then(|| Id::TooMany.finding(message()))
    }

    fn end(&mut self, chart: &Subject) {
        std::mem::take(&mut self.digest).finish(chart, self);
    }
}

impl Report {
    fn take_findings(&mut self, admission: Admission) {
        self.digest.objects += 1;
        self.count(&admission);
        for finding in admission.findings {
            self.hold(admission.subject.clone(), finding);
        }
    }

    fn hold(&mut self, subject: Subject, finding: Finding) {
        let spot = self.record(&subject, &finding);
        if finding.severity != Severity::Note || !self.output.quiet {
            let group = (
                finding.severity,
                finding.stage(),
                finding.fix.clone(),
                finding.assumption.clone(),
            );
            self.digest
                .groups
                .entry(group)
                .or_default()
                .push((subject, finding, spot));
        }
    }
}

impl Digest {
    fn count_change(&mut self, route: &'static str) {
        match self.changes.iter_mut().find(|(known, _)| *known == route) {
            Some((_, count)) => *count += 1,
            None => self.changes.push((route, 1)),
        }
    }

    fn finish(self, chart: &Subject, report: &mut Report) {
        let shown = if report.output.quiet || report.output.verbose {
            usize::MAX
        } else {
            self.shown_per_group()
        };
        for group in self.groups.values() {
            for (subject, finding, spot) in group.iter().take(shown) {
                report.state(subject, finding, spot);
            }
            if let Some(rest @ [_, ..]) = group.get(shown..) {
                report.say(Style::Dim, &left_out(rest));
            }
            if let Some((_, finding, _)) = group.first() {
                report.advise(finding);
            }
        }
        if !self.changes.is_empty() && !report.output.verbose {
            let changes = self
                .changes
                .iter()
                .map(|(route, count)| format!("{count} by {route}"));
            let changes = changes.collect::<Vec<_>>().join(", ");
            report.remark(
                Style::Plain,
                &format!("Changed: {changes} (--verbose shows how)"),
            );
            if self.pods_keep_tokens {
                report.remark(
                    Style::Dim,
                    &format!("Pods keep their API token: {TOKEN_STAYS}"),
                );
            }
        }
        if self
            .groups
            .keys()
            .any(|(severity, ..)| *severity == Severity::Error)
        {
            report.remark(Style::Red, &format!("{chart}: this chart will not deploy"));
        } else if self.objects == 0 && report.summary.unreadable == 0 {
            report.add_empty(chart.place.clone());
        } else if report.summary.unreadable == 0 {
            report.remark(
                Style::Green,
                &format!("{chart}: nothing that was checked stops this chart"),
            );
        }
    }

    fn shown_per_group(&self) -> usize {
        let total = |shown: usize| -> usize {
            self.groups
                .values()
                .map(|group| group.len().min(shown))
                .sum()
        };
        (1..=MAX_SHOWN)
            .rfind(|shown| total(*shown) <= MAX_SHOWN)
            .unwrap_or(1)
    }
}

/// Stands for findings that do not fit, and still names their rules and kinds.
fn left_out(rest: &[Held]) -> String {
    let list = |names: BTreeSet<&str>| {
        Vec::from_iter(names.into_iter().filter(|name| !name.is_empty())).join(", ")
    };
    let rules = list(
        rest.iter()
            .map(|(_, finding, _)| finding.id.name())
            .collect(),
    );
    let mut kinds = list(rest.iter().map(|(subject, ..)| &*subject.kind).collect());
    if !kinds.is_empty() {
        kinds.insert_str(0, " in ");
    }
    format!(
        "  and {} more: {rules}{kinds} (--quiet lists all)",
        rest.len()
    )
}
