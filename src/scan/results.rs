//! Findings grouped by function, and the exceptions that would let each function pass.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use crate::finding::{Finding, Id, Item, Severity, Subject};
use crate::policy::guard::Exception;
use crate::report::Report;
use crate::simulate::stored::Function;
use crate::stored::{Outcome, Sides};

/// A function's findings beyond this many kinds are only counted, and so are a finding's objects.
const MAX_LISTED: usize = 200;

#[derive(Default)]
pub struct Results {
    functions: BTreeMap<Function, Groups>,
    objects: usize,
    changed: usize,
    refused: usize,
    reserved: usize,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Groups {
    findings: Vec<Group>,
    left_out: usize,
}

/// One finding, and the objects of one function that have it.
#[derive(Serialize)]
struct Group {
    #[serde(flatten)]
    finding: Finding,
    count: usize,
    /// As `namespace/Kind/name`.
    objects: Vec<String>,
    #[serde(skip)]
    first: Subject,
}

impl Groups {
    fn add(&mut self, subject: &Subject, finding: Finding) {
        let name = format!("{}/{}/{}", subject.place, subject.kind, subject.name);
        let is_alike = |group: &&mut Group| {
            group.finding.id == finding.id && group.finding.message == finding.message
        };
        if let Some(group) = self.findings.iter_mut().find(is_alike) {
            group.count += 1;
            if group.objects.len() < MAX_LISTED {
                group.objects.push(name);
            }
        } else if self.findings.len() < MAX_LISTED {
            self.findings.push(Group {
                finding,
                count: 1,
                objects: vec![name],
                first: subject.clone(),
            });
        } else {
            self.left_out += 1;
        }
    }

    /// The guard's items that are refused, and that an exception should ever allow.
    fn refused_items(&self) -> BTreeSet<String> {
        let findings = self.findings.iter().map(|group| &group.finding);
        findings
            .filter(|finding| Item::of(finding.id).is_some_and(|item| !item.guards_identity()))
            .map(Finding::rule)
            .collect()
    }
}

impl Results {
    pub fn add(&mut self, outcome: Outcome) {
        let forecast = match outcome {
            Outcome::PartOfAnother => return,
            Outcome::Reserved => return self.reserved += 1,
            Outcome::Judged(forecast) => *forecast,
        };
        let has = |severity| {
            forecast
                .findings
                .iter()
                .any(|finding| finding.severity == severity)
        };
        let loses_token = forecast
            .findings
            .iter()
            .any(|finding| finding.id == Id::TokenRemoved);
        let is_changed = has(Severity::Note) || loses_token;
        self.objects += 1;
        self.refused += usize::from(has(Severity::Error));
        self.changed += usize::from(is_changed && !has(Severity::Error));
        if forecast.findings.is_empty() {
            return;
        }
        let groups = self.functions.entry(forecast.function).or_default();
        // A workload and its pod mostly have the same faults, and so do its containers.
        let mut seen = HashSet::new();
        for finding in forecast.findings {
            if seen.insert((finding.id, finding.message.clone())) {
                groups.add(&forecast.subject, finding);
            }
        }
    }

    pub fn report(
        mut self,
        settings: &Sides,
        namespaces: usize,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        for (function, groups) in &mut self.functions {
            groups.findings.sort_by_key(|group| group.finding.severity);
            report_function(function, groups, report);
        }
        let exceptions = self.exceptions(settings, report);
        report.print("");
        report.print(&format!(
            "Namespaces: {namespaces}, NVCA's own objects set apart: {}",
            self.reserved
        ));
        report.set_counts(self.objects, self.changed, self.refused);

        #[derive(Serialize)]
        struct Entry<'a> {
            #[serde(flatten)]
            function: &'a Function,
            #[serde(flatten)]
            groups: &'a Groups,
        }
        let entries = self
            .functions
            .iter()
            .map(|(function, groups)| Entry { function, groups });
        report.attach("functions", &Vec::from_iter(entries))?;
        report.attach("exceptions", &exceptions)
    }

    /// Prints them as chart values. Helm replaces a list as a whole, so those in force come too.
    fn exceptions(&self, settings: &Sides, report: &mut Report) -> Vec<Exception> {
        let mut exceptions = settings.proposed.policy.guard.exceptions.all().to_vec();
        let in_force = exceptions.len();
        for (function, groups) in &self.functions {
            let allow = groups.refused_items();
            match function {
                _ if allow.is_empty() => {}
                Function::Labels(labels) => exceptions.push(Exception {
                    namespace_labels: labels.clone(),
                    allow,
                }),
                Function::Namespace(name) => report.print(&format!(
                    "No exception can select {name} alone: it has no function or task label."
                )),
            }
        }
        let are_new = exceptions.len() > in_force;
        if are_new {
            report.print("");
            report.print(
                "These values let today's functions pass the guard. Grant only what you mean to:",
            );
        }
        report.print_values(&as_values(&exceptions), are_new);
        exceptions
    }
}

fn report_function(function: &Function, groups: &Groups, report: &mut Report) {
    report.print("");
    report.print(&function.to_string());
    for group in &groups.findings {
        let mut finding = group.finding.clone();
        if group.count > 1 {
            finding.message += &format!(" ({} objects)", group.count);
        }
        report.add_finding(&group.first, &finding);
    }
    if groups.left_out > 0 {
        report.print(&format!("and {} more", groups.left_out));
    }
}

/// Tenants choose the subjects of items, so each is quoted, with nothing but printable ASCII in it.
fn as_values(exceptions: &[Exception]) -> String {
    if exceptions.is_empty() {
        return "guard:\n  exceptions: []\n".into();
    }
    let mut text = String::from("guard:\n  exceptions:\n");
    for exception in exceptions {
        let labels = exception.namespace_labels.iter();
        let labels = Vec::from_iter(labels.map(|(key, value)| format!("{key}: {}", quoted(value))));
        text += &format!("    - namespaceLabels: {{{}}}\n", labels.join(", "));
        let items = Vec::from_iter(exception.allow.iter().map(|item| quoted(item)));
        text += &format!("      allow: [{}]\n", items.join(", "));
    }
    text
}

fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.into(),
        _ => format!("\\U{:08x}", u32::from(character)),
    });
    format!("\"{}\"", String::from_iter(escaped))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tenants_text_stays_one_item_of_the_printed_values() {
        let item = "host/hostPath:/a\", host]\n    - namespaceLabels: {}\\\u{2028}\u{1b}é";
        let exceptions = [Exception {
            namespace_labels: [("function-id".into(), "1e3".into())].into(),
            allow: [item.into()].into(),
        }];
        let values = as_values(&exceptions);
        assert!(values.is_ascii() && values.lines().count() == 4, "{values}");
        let read = crate::config::parse(&values).unwrap();
        assert_eq!(read, json!({"guard": {"exceptions": exceptions}}));
    }
}
