//! What the server says of itself: the AdmissionServer's conditions, and unfinished revocations.

use kube::ResourceExt;
use kube::api::ListParams;

use super::replicas::Counts;
use super::report::Level;
use super::{Diagnosis, Installation, readable};
use crate::api::{AdmissionServer, CertificateRevocationRequest, Condition, ServerStatus};
use crate::controllers::status::{HARMLESS_REASONS, READY};
use crate::k8s::Cluster;

pub async fn examine(
    installation: &Installation,
    cluster: &Cluster,
    counts: &Counts,
    diagnosis: &mut Diagnosis,
) {
    let servers = cluster.within::<AdmissionServer>(&installation.namespace);
    let server = readable(servers.get_opt(&installation.name).await);
    match server.map(|server| server?.status) {
        Ok(Some(status)) => {
            examine_status(&status, counts, diagnosis);
            diagnosis.status = Some(status);
        }
        Ok(None) => diagnosis.problem(
            "the AdmissionServer has no status: no replica has run, or its CRD is not installed",
        ),
        Err(cause) => diagnosis.problem(format!("cannot read the AdmissionServer: {cause}")),
    }
    examine_revocations(installation, cluster, diagnosis).await;
}

fn examine_status(status: &ServerStatus, counts: &Counts, diagnosis: &mut Diagnosis) {
    if counts.all_silent {
        return diagnosis
            .warning("no replica keeps the AdmissionServer's conditions, so they are left out");
    }
    let ready = status.replicas.iter().filter(|one| one.ready).count();
    for condition in &status.conditions {
        let message = format!("{}: {}", condition.type_, condition.message);
        match level(condition) {
            // The server counts a replica that has died until its Lease runs out, and knows nothing
            // of one that never started.
            Level::Ok if condition.type_ == READY && !counts.confirm(ready) => {
                diagnosis.warning(format!("{message}, counting only those that it hears from"));
            }
            level => diagnosis.note(level, message),
        }
    }
}

fn level(condition: &Condition) -> Level {
    if condition.status == "True" {
        Level::Ok
    } else if HARMLESS_REASONS.contains(&&*condition.reason) {
        Level::Warning
    } else {
        Level::Problem
    }
}

async fn examine_revocations(
    installation: &Installation,
    cluster: &Cluster,
    diagnosis: &mut Diagnosis,
) {
    let api = cluster.within::<CertificateRevocationRequest>(&installation.namespace);
    let requests = match readable(api.list(&ListParams::default()).await) {
        Ok(requests) => requests,
        Err(cause) => return diagnosis.warning(format!("cannot read the revocations: {cause}")),
    };
    for request in requests {
        if request
            .installation()
            .is_some_and(|name| name != installation.name)
        {
            continue;
        }
        let mut conditions = request.status.iter().flat_map(|status| &status.conditions);
        if let Some(open) = conditions.find(|condition| condition.status != "True") {
            let name = request.name_any();
            diagnosis.warning(format!("the revocation {name} is {}", open.message));
        }
    }
}
