//! `status`: tries an admission, reads an installation as kubectl would, and explains what is wrong.
//!
//! Each file examines one subject and adds to the [`Findings`]. A subject that cannot be read is a
//! finding too, and never hides the others. Nothing is stored in the cluster.

mod certificates;
mod conditions;
mod configurations;
mod functions;
mod namespaces;
mod permissions;
mod pods;
mod proxy;
mod replicas;
mod report;
mod settings;
mod shield;
mod standby;
mod trial;
mod version;

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;

use self::namespaces::Namespaces;
pub use self::report::Status;
use self::report::{Diagnosis, Findings};
use crate::installation::{Installation, Survey};
use crate::k8s::{Cluster, Read};

/// For each call. `status` is for when things are bad, and must still come to an end.
pub const PATIENCE: Duration = Duration::from_secs(10);

impl Status {
    pub async fn of(installations: &[&Installation], survey: &Survey, cluster: &Cluster) -> Self {
        let namespaces = namespaces::read(cluster).await;
        let diagnoses = installations
            .iter()
            .map(|one| diagnose(one, survey, &namespaces, cluster));
        Self::new(join_all(diagnoses).await)
    }
}

async fn diagnose(
    installation: &Installation,
    survey: &Survey,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
) -> Diagnosis {
    let findings = &Findings::default();
    configurations::examine(installation, survey, findings);
    let mut diagnosis = Diagnosis::new(installation);
    let servers = async {
        match installation.is_operators() {
            true => {
                examine_operators(installation, namespaces, cluster, findings, &mut diagnosis).await
            }
            false => examine_release(installation, cluster, findings, &mut diagnosis).await,
        }
    };
    let shield = async {
        // Any webhook that fails closed can cost a function.
        if installation.is_operators()
            || installation.entries.iter().any(|entry| entry.fails_closed)
        {
            shield::examine(cluster, findings).await;
        }
    };
    let (trial, version, settings, signs, ..) = tokio::join!(
        trial::examine(installation, namespaces, cluster, findings),
        version::examine(installation, cluster, findings),
        settings::examine(installation, cluster, findings),
        functions::examine(installation, namespaces, cluster, findings),
        pods::examine_rollout(installation, cluster, findings),
        servers,
        shield,
    );
    diagnosis.trial = trial;
    diagnosis.agent_version = version.map(|version| version.to_string());
    diagnosis.settings = settings;
    if let Some(standby) = &mut diagnosis.standby {
        standby.conclude(version, diagnosis.serving, signs);
    }
    diagnosis.conclude(findings)
}

async fn examine_operators(
    installation: &Installation,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
    findings: &Findings,
    diagnosis: &mut Diagnosis,
) {
    (diagnosis.serving, diagnosis.standby, ..) = tokio::join!(
        pods::examine_agent(installation, cluster, findings),
        standby::examine(installation, namespaces, cluster, findings),
        replicas::examine_service(installation, cluster, findings),
        certificates::examine_operators(installation, cluster, Timestamp::now(), findings),
    );
}

async fn examine_release(
    installation: &Installation,
    cluster: &Cluster,
    findings: &Findings,
    diagnosis: &mut Diagnosis,
) {
    let ready_endpoints = replicas::examine_service(installation, cluster, findings).await;
    permissions::examine(installation, cluster, findings).await;
    let mut counts = replicas::Counts::new(installation, ready_endpoints);
    replicas::examine(
        installation,
        cluster,
        Timestamp::now(),
        &mut counts,
        findings,
    )
    .await;
    diagnosis.status = conditions::examine(installation, cluster, &counts, findings).await;
    let stored = diagnosis
        .status
        .as_ref()
        .and_then(|status| status.proxy.as_ref());
    if let (Some(stored), Ok(settings)) = (stored, &installation.settings) {
        diagnosis.proxy = proxy::examine(&settings.config, stored, cluster, findings).await;
    }
}
