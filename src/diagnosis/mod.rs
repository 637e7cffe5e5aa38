//! Judges what `status` has read. Pure: a test is a [`Snapshot`] and its findings.
//!
//! A PROBLEM is what stops functions and is not a tenant's doing, and each has its command. What could not be
//! read is a warning that names the thing.
mod agent;
mod certificates;
mod conditions;
mod configurations;
pub mod functions;
pub mod metadata;
pub mod permissions;
mod placement;
pub mod proxy;
pub mod replicas;
mod settings;
pub mod shield;
mod snapshot;
pub mod standby;
pub mod trial;
mod version;

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::json;

pub use self::certificates::{CertificateSummary, OPERATOR_SECRET};
use self::functions::FunctionsSummary;
use self::proxy::ProxyPods;
use self::settings::SettingsSummary;
pub use self::snapshot::{ChartSide, OperatorSide, Side, Snapshot};
use self::standby::StandbySummary;
use self::trial::Trial;
use crate::api::ServerStatus;
use crate::finding::{Finding, Id, Severity};
use crate::installation::{Installation, Maker};

/// In the order in which they are shown.
#[derive(Default)]
pub struct Findings {
    found: Vec<Finding>,
    /// By who serves them.
    chains: BTreeMap<String, Vec<CertificateSummary>>,
}

#[derive(Serialize)]
pub struct Status {
    pub healthy: bool,
    pub installations: Vec<Diagnosis>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub name: String,
    pub namespace: String,
    pub installed_by: &'static str,
    /// It has no PROBLEM.
    pub healthy: bool,
    #[serde(serialize_with = "with_levels")]
    pub findings: Vec<Finding>,
    pub chains: BTreeMap<String, Vec<CertificateSummary>>,
    pub trial: Option<Trial>,
    /// In the agent's pod.
    pub serving: Option<Maker>,
    pub status: Option<ServerStatus>,
    pub agent_version: Option<String>,
    pub standby: Option<StandbySummary>,
    pub routes: Vec<String>,
    pub settings: Option<SettingsSummary>,
    pub functions: Option<FunctionsSummary>,
    #[serde(flatten)]
    pub proxy: ProxyPods,
}

impl Status {
    pub fn of(snapshots: &[Snapshot]) -> Self {
        let mut installations = Vec::from_iter(snapshots.iter().map(judge));
        let healthy = installations.iter().all(|one| one.healthy);
        if !healthy {
            installations
                .iter_mut()
                .flat_map(|one| &mut one.standby)
                .for_each(StandbySummary::hold_back);
        }
        Self {
            healthy,
            installations,
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.installations.iter().flat_map(|one| &one.findings)
    }

    /// `is_strict` if a warning fails it too.
    pub fn passes(&self, is_strict: bool) -> bool {
        self.healthy
            && !(is_strict
                && self
                    .findings()
                    .any(|finding| finding.severity == Severity::Warning))
    }
}

fn judge(snapshot: &Snapshot) -> Diagnosis {
    let installation = snapshot.installation;
    let findings = &mut Findings::default();
    let mut diagnosis = Diagnosis {
        name: installation.name.clone(),
        namespace: installation.namespace.clone(),
        installed_by: if installation.is_operators() {
            "the NVCA operator"
        } else {
            "the chart"
        },
        routes: installation.routes(),
        ..Diagnosis::default()
    };

    // First what bears on functions now, then the installation, then its settings.
    diagnosis.trial = trial::judge(snapshot, findings);
    diagnosis.functions = snapshot
        .functions
        .as_ref()
        .and_then(|read| functions::judge(read, snapshot, findings));
    if let Side::Operator(side) = &snapshot.side {
        diagnosis.serving = agent::judge(snapshot, side, findings);
    }
    placement::judge(snapshot, findings);
    if let Some(read) = &snapshot.shield {
        shield::judge(read, findings);
    }

    configurations::judge(snapshot, findings);
    let ready_endpoints = replicas::judge_service(installation, &snapshot.backends, findings);
    match &snapshot.side {
        Side::Operator(side) => {
            certificates::judge_operators(snapshot, &side.certificate, findings)
        }
        Side::Chart(side) => {
            let counts = replicas::judge(snapshot, &side.leases, ready_endpoints, findings);
            permissions::judge(installation, &side.refusals, findings);
            diagnosis.status = conditions::judge(installation, side, &counts, findings);
        }
    }

    let version = snapshot
        .version
        .as_ref()
        .and_then(|read| version::judge(read, findings));
    diagnosis.agent_version = version.map(|version| version.to_string());
    diagnosis.settings = settings::judge(snapshot, findings);
    let signs = snapshot.metadata.as_ref().map_or(Vec::new(), |read| {
        metadata::judge(installation, read, findings)
    });
    match &snapshot.side {
        Side::Operator(side) => {
            diagnosis.standby = standby::judge(installation, &side.standbys, findings)
                .map(|summary| summary.advising(version, diagnosis.serving, signs));
        }
        Side::Chart(side) => {
            if let Some(stored) = diagnosis
                .status
                .as_ref()
                .and_then(|status| status.proxy.as_ref())
            {
                diagnosis.proxy = proxy::judge(stored, &side.stale_pods, findings);
            }
        }
    }

    let Findings { found, chains } = std::mem::take(findings);
    Diagnosis {
        healthy: !found.iter().any(Finding::is_error),
        findings: found,
        chains,
        ..diagnosis
    }
}

impl Findings {
    fn ok(&mut self, id: Id, message: impl Into<String>) {
        self.found.push(id.note(message));
    }

    /// Admissions work, but something needs a look.
    fn warning(&mut self, id: Id, message: impl Into<String>) {
        self.found.push(id.warning(message));
    }

    /// The installation is not healthy. `command` mends that, or shows what does.
    fn problem(&mut self, id: Id, message: impl Into<String>, command: impl Into<String>) {
        self.found.push(
            id.finding(message)
                .with_severity(Severity::Error)
                .fix(command),
        );
    }
}

pub fn level(finding: &Finding) -> &'static str {
    match finding.severity {
        Severity::Note => "ok",
        Severity::Warning => "warning",
        Severity::Error => "PROBLEM",
    }
}

fn with_levels<S: Serializer>(findings: &[Finding], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().map(|finding| {
        json!({"id": finding.id, "level": level(finding).to_lowercase(), "message": finding.message, "command": finding.fix})
    }))
}

/// The command that puts back what an installation's maker installs. A release is named as its Deployment, by default.
fn helm_upgrade(installation: &Installation) -> String {
    format!(
        "helm upgrade -n {} {} charts/nvca-webhook --reuse-values",
        installation.namespace, installation.name
    )
}

fn reinstall(installation: &Installation) -> String {
    match installation.is_operators() {
        true => ROLL_OUT.into(),
        false => helm_upgrade(installation),
    }
}

/// Has the operator write all of its objects again, with a new CA.
const ROLL_OUT: &str = r#"kubectl annotate nvcfbackends -A --all --overwrite nvca.nvcf.nvidia.io/forcedRolloutAt="$(date)""#;

fn see_pods(installation: &Installation) -> String {
    format!("kubectl -n {} get pods -o wide", installation.namespace)
}

#[cfg(test)]
mod tests;
