//! `status`: reads an installation as kubectl would, and explains what is wrong with it.
//!
//! Each file examines one subject and adds to the [`Findings`]. A subject that cannot be read is a
//! finding too, and never hides the others. Nothing in the cluster is changed.

mod certificates;
mod conditions;
mod configurations;
mod functions;
mod permissions;
mod proxy;
mod replicas;
mod report;
mod settings;
mod standby;
mod version;

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;

pub use self::report::Status;
use self::report::{Diagnosis, Findings};
use crate::installation::{Installation, Survey};
use crate::k8s::Cluster;

/// For each call. `status` is for when things are bad, and must still come to an end.
pub const PATIENCE: Duration = Duration::from_secs(10);

impl Status {
    pub async fn of(installations: &[&Installation], survey: &Survey, cluster: &Cluster) -> Self {
        let diagnoses = installations
            .iter()
            .map(|one| diagnose(one, survey, cluster));
        Self::new(join_all(diagnoses).await)
    }
}

async fn diagnose(installation: &Installation, survey: &Survey, cluster: &Cluster) -> Diagnosis {
    let findings = &Findings::default();
    configurations::examine(installation, survey, findings);
    let mut diagnosis = Diagnosis::new(installation);
    let (version, settings, signs, ()) = tokio::join!(
        version::examine(installation, cluster, findings),
        settings::examine(installation, cluster, findings),
        functions::examine(installation, cluster, findings),
        examine_servers(installation, cluster, findings, &mut diagnosis),
    );
    diagnosis.agent_version = version.map(|version| version.to_string());
    diagnosis.settings = settings;
    if let Some(standby) = &mut diagnosis.standby {
        standby.conclude(version, signs);
    }
    diagnosis.conclude(findings)
}

async fn examine_servers(
    installation: &Installation,
    cluster: &Cluster,
    findings: &Findings,
    diagnosis: &mut Diagnosis,
) {
    let now = Timestamp::now();
    let ready_endpoints = replicas::examine_service(installation, cluster, findings).await;
    if installation.is_operators() {
        certificates::examine_operators(installation, cluster, now, findings).await;
        diagnosis.standby = standby::examine(installation, cluster, findings).await;
        return;
    }
    permissions::examine(installation, cluster, findings).await;
    let mut counts = replicas::Counts::new(installation, ready_endpoints);
    replicas::examine(installation, cluster, now, &mut counts, findings).await;
    diagnosis.status = conditions::examine(installation, cluster, &counts, findings).await;
    let stored = diagnosis
        .status
        .as_ref()
        .and_then(|status| status.proxy.as_ref());
    if let (Some(stored), Ok(settings)) = (stored, &installation.settings) {
        diagnosis.proxy = proxy::examine(&settings.config, stored, cluster, findings).await;
    }
}
