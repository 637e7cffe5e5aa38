//! What `status` found out, as text and as JSON.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::json;

use super::certificates::CertificateSummary;
use super::proxy::ProxyPods;
use super::settings::SettingsSummary;
use super::standby::StandbySummary;
use super::trial::Trial;
use crate::api::ServerStatus;
use crate::finding::{Finding, Id, Severity};
use crate::installation::{Installation, Maker};
use crate::report::Answer;

type Chains = BTreeMap<String, Vec<CertificateSummary>>;

/// What the examinations of one installation find while they run side by side.
#[derive(Default)]
pub struct Findings {
    found: RefCell<Vec<Finding>>,
    /// By who serves them.
    pub chains: RefCell<Chains>,
}

#[derive(Serialize)]
pub struct Status {
    pub healthy: bool,
    installations: Vec<Diagnosis>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    name: String,
    namespace: String,
    installed_by: &'static str,
    healthy: bool,
    #[serde(serialize_with = "with_levels")]
    findings: Vec<Finding>,
    chains: Chains,
    pub trial: Option<Trial>,
    /// In the agent's pod.
    pub serving: Option<Maker>,
    pub status: Option<ServerStatus>,
    pub agent_version: Option<String>,
    pub standby: Option<StandbySummary>,
    routes: Vec<String>,
    pub settings: Option<SettingsSummary>,
    #[serde(flatten)]
    pub proxy: ProxyPods,
}

impl Findings {
    pub fn add(&self, finding: Finding) {
        self.found.borrow_mut().push(finding);
    }

    pub fn ok(&self, id: Id, message: impl Into<String>) {
        self.add(id.note(message));
    }

    /// Admissions work, but something needs a look.
    pub fn warning(&self, id: Id, message: impl Into<String>) {
        self.add(id.warning(message));
    }

    /// The installation is not healthy.
    pub fn problem(&self, id: Id, message: impl Into<String>) {
        self.add(id.finding(message).with_severity(Severity::Error));
    }
}

fn level(finding: &Finding) -> &'static str {
    match finding.severity {
        Severity::Note => "ok",
        Severity::Warning => "warning",
        Severity::Error => "PROBLEM",
    }
}

fn with_levels<S: Serializer>(findings: &[Finding], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().map(|finding| {
        json!({"id": finding.id, "level": level(finding).to_lowercase(), "message": finding.message})
    }))
}

impl Status {
    pub(super) fn new(installations: Vec<Diagnosis>) -> Self {
        Self {
            healthy: installations.iter().all(|one| one.healthy),
            installations,
        }
    }
}

impl Answer for Status {
    fn lines(&self) -> Vec<String> {
        let reports = Vec::from_iter(self.installations.iter().map(Diagnosis::lines));
        reports.join(&String::new())
    }
}

impl Diagnosis {
    pub fn new(installation: &Installation) -> Self {
        Self {
            name: installation.name.clone(),
            namespace: installation.namespace.clone(),
            installed_by: if installation.is_operators() {
                "the NVCA operator"
            } else {
                "the chart"
            },
            routes: installation.routes(),
            ..Self::default()
        }
    }

    pub fn conclude(mut self, findings: &Findings) -> Self {
        self.findings = findings.found.take();
        // They came in the order of the API server's answers.
        self.findings.sort_by_key(|finding| finding.id);
        self.chains = findings.chains.take();
        self.healthy = !self.findings.iter().any(Finding::is_error);
        self
    }

    /// It says "healthy" only if an admission worked and nothing needs a look.
    fn health(&self) -> String {
        let warnings = self
            .findings
            .iter()
            .filter(|one| one.severity == Severity::Warning && one.id != Id::NotTried);
        let mut names = Vec::from_iter(warnings.map(|warning| warning.id.name()));
        names.dedup();
        let verdict = match self.trial {
            _ if !self.healthy => return "NOT HEALTHY".into(),
            Some(_) if names.is_empty() => return "healthy".into(),
            Some(_) => "admissions work",
            None => "no problem found, but an admission was not tried",
        };
        match names.is_empty() {
            true => verdict.into(),
            false => format!("{verdict}; warnings: {}", names.join(", ")),
        }
    }

    fn headline(&self) -> String {
        let source = match &self.status {
            Some(status) => format!(", tls.source {}", status.source),
            None => String::new(),
        };
        let health = self.health();
        format!(
            "{} in {} (from {}{source}): {health}",
            self.name, self.namespace, self.installed_by
        )
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.headline()];
        for finding in &self.findings {
            let mut line = format!("  {:8} {}", level(finding), finding.message);
            if finding.severity != Severity::Note {
                line += &format!(" ({})", finding.id);
            }
            lines.push(line);
        }
        for (server, chain) in self.chains.iter().filter(|(_, chain)| !chain.is_empty()) {
            lines.push(format!("  The chain of {server}:"));
            lines.extend(chain.iter().map(|certificate| format!("    {certificate}")));
        }
        lines.extend(self.proxy.lines());
        lines.extend(self.standby.iter().flat_map(StandbySummary::lines));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_admission_that_worked_and_no_warning_make_it_healthy() {
        let health = |was_tried: bool, finding: Finding| {
            let findings = Findings::default();
            findings.add(finding);
            let diagnosis = Diagnosis {
                trial: was_tried.then(Trial::default),
                ..Diagnosis::default()
            };
            diagnosis.conclude(&findings).health()
        };
        assert_eq!(health(true, Id::Shield.note("")), "healthy");
        assert_eq!(
            health(true, Id::Shield.warning("")),
            "admissions work; warnings: shield"
        );
        assert_eq!(health(true, Id::Endpoints.finding("")), "NOT HEALTHY");
        assert!(health(false, Id::NotTried.warning("")).ends_with("was not tried"));
    }
}
