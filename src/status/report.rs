//! What `status` found out about one installation, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::Installation;
use super::certificates::CertificateSummary;
use super::proxy::Restart;
use super::settings::SettingsSummary;
use super::standby::StandbySummary;
use crate::api::ServerStatus;
use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Admissions work, but something needs a look.
    Warning,
    /// The installation is not healthy.
    Problem,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    message: String,
}

/// Scripts read the JSON, so fields are only ever added.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    name: String,
    namespace: String,
    installed_by: &'static str,
    pub healthy: bool,
    findings: Vec<Finding>,
    /// By who serves them.
    pub(super) chains: BTreeMap<String, Vec<CertificateSummary>>,
    pub(super) status: Option<ServerStatus>,
    pub(super) agent_version: Option<String>,
    pub(super) standby: Option<StandbySummary>,
    pub(super) routes: Vec<String>,
    pub(super) settings: Option<SettingsSummary>,
    /// Pods that started under older proxy settings, as `namespace/name`.
    pub(super) outdated_pods: Vec<String>,
    /// Pods that should have the proxy and started without it.
    pub(super) pods_without_proxy: Vec<String>,
    /// How to restart both kinds.
    pub(super) restarts: Vec<Restart>,
}

/// The text shows this many restart commands. The JSON has them all.
const RESTARTS_SHOWN: usize = 20;

impl Diagnosis {
    pub(super) fn new(installation: &Installation) -> Self {
        Self {
            name: installation.name.clone(),
            namespace: installation.namespace.clone(),
            installed_by: if installation.is_operators() {
                "the NVCA operator"
            } else {
                "the chart"
            },
            healthy: true,
            ..Self::default()
        }
    }

    pub(super) fn ok(&mut self, message: impl Into<String>) {
        self.note(Level::Ok, message);
    }

    pub(super) fn warning(&mut self, message: impl Into<String>) {
        self.note(Level::Warning, message);
    }

    pub(super) fn problem(&mut self, message: impl Into<String>) {
        self.note(Level::Problem, message);
    }

    pub(super) fn note(&mut self, level: Level, message: impl Into<String>) {
        self.healthy &= level != Level::Problem;
        self.findings.push(Finding {
            level,
            message: message.into(),
        });
    }

    fn headline(&self) -> String {
        let source = match &self.status {
            Some(status) => format!(", tls.source {}", status.source),
            None => String::new(),
        };
        let health = if self.healthy {
            "healthy"
        } else {
            "NOT HEALTHY"
        };
        format!(
            "{} in {} (from {}{source}): {health}",
            self.name, self.namespace, self.installed_by
        )
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut line = |text: String| writeln!(f, "{}", printable(&text));
        line(self.headline())?;
        for Finding { level, message } in &self.findings {
            let label = match level {
                Level::Ok => "ok",
                Level::Warning => "warning",
                Level::Problem => "PROBLEM",
            };
            line(format!("  {label:8} {message}"))?;
        }
        for (server, chain) in self.chains.iter().filter(|(_, chain)| !chain.is_empty()) {
            line(format!("  The chain of {server}:"))?;
            for certificate in chain {
                line(format!("    {certificate}"))?;
            }
        }
        if !self.restarts.is_empty() {
            line("  To give pods the present proxy settings:".into())?;
        }
        for restart in self.restarts.iter().take(RESTARTS_SHOWN) {
            line(format!("    {restart}"))?;
        }
        if self.restarts.len() > RESTARTS_SHOWN {
            let rest = self.restarts.len() - RESTARTS_SHOWN;
            line(format!("    and {rest} more, which -o json lists"))?;
        }
        self.standby
            .iter()
            .flat_map(StandbySummary::lines)
            .try_for_each(line)
    }
}
