//! The report on a chart for a person: its findings grouped by their fix, and long groups cut short.
use std::collections::{BTreeMap, BTreeSet};

use super::Located;
use super::pen::{DIM, GREEN, PLAIN, Pen, RED};
use crate::finding::{Severity, Stage, Subject};
use crate::report::event::ChartVerdict;
use crate::simulate::{Admission, keeps_token_regardless};

pub const TOKEN_STAYS: &str = "the API server mounts it before the webhook sets \
    automountServiceAccountToken: false; set that in the pod's spec to go without";

/// How many findings are shown, unless all are asked for. Each group still shows its first.
const MAX_SHOWN: usize = 8;

/// Findings that share all of this are mended in the same way. The fields give the order of the report.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct Group {
    severity: Severity,
    stage: Stage,
    fix: Option<String>,
    assumption: Option<String>,
}

#[derive(Default)]
pub struct Digest {
    groups: BTreeMap<Group, Vec<Located>>,
    /// How many objects each route changed, in the order of their first change.
    changes: Vec<(&'static str, usize)>,
    pods_keep_tokens: bool,
}

impl Digest {
    pub fn add_object(&mut self, admission: &Admission, findings: Vec<Located>) {
        findings.into_iter().for_each(|located| self.add(located));
        if !admission.is_allowed() {
            return;
        }

        self.pods_keep_tokens |= keeps_token_regardless(&admission.object);
        for route in admission.changes.iter().map(|change| change.by.name()) {
            match self.changes.iter_mut().find(|(known, _)| *known == route) {
                Some((_, count)) => *count += 1,
                None => self.changes.push((route, 1)),
            }
        }
    }

    pub fn add(&mut self, located: Located) {
        let finding = &located.finding;
        let group = Group {
            severity: finding.severity,
            stage: finding.stage(),
            fix: finding.fix.clone(),
            assumption: finding.assumption.clone(),
        };
        self.groups.entry(group).or_default().push(located);
    }

    pub fn write(self, chart: &Subject, verdict: ChartVerdict, is_verbose: bool, pen: &mut Pen) {
        let shown = if pen.is_quiet || is_verbose {
            usize::MAX
        } else {
            self.shown_per_group()
        };
        for group in self.groups.values() {
            group
                .iter()
                .take(shown)
                .for_each(|located| pen.state(located));
            if let Some(rest @ [_, ..]) = group.get(shown..) {
                pen.say(DIM, &left_out(rest));
            }
            if let Some(first) = group.first() {
                pen.advise(&first.finding);
            }
        }

        if !self.changes.is_empty() && !is_verbose {
            let changes = Vec::from_iter(
                self.changes
                    .iter()
                    .map(|(route, count)| format!("{count} by {route}")),
            );
            pen.remark(
                PLAIN,
                &format!("Changed: {} (--verbose shows how)", changes.join(", ")),
            );
            if self.pods_keep_tokens {
                pen.remark(DIM, &format!("Pods keep their API token: {TOKEN_STAYS}"));
            }
        }

        let (style, words) = match verdict {
            ChartVerdict::Refused => (RED, "this chart will not deploy"),
            ChartVerdict::FailsOnWarnings => (
                RED,
                "this chart fails the check, as its warnings count as errors",
            ),
            ChartVerdict::Passes => (GREEN, "nothing that was checked stops this chart"),
            ChartVerdict::Empty | ChartVerdict::Unknown => return,
        };
        pen.remark(style, &format!("{chart}: {words}"));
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
fn left_out(rest: &[Located]) -> String {
    let rules = list(rest.iter().map(|one| one.finding.id.name()));
    let mut kinds = list(rest.iter().map(|one| one.subject.kind.as_str()));
    if !kinds.is_empty() {
        kinds.insert_str(0, " in ");
    }
    format!(
        "  and {} more: {rules}{kinds} (--quiet lists all)",
        rest.len()
    )
}

fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let distinct = BTreeSet::from_iter(names.filter(|name| !name.is_empty()));
    Vec::from_iter(distinct).join(", ")
}
