//! What the server says of itself: the AdmissionServer's conditions, and unfinished revocations.

use kube::ResourceExt;
use kube::api::ListParams;

use super::Findings;
use super::replicas::Counts;
use crate::api::{AdmissionServer, CertificateRevocationRequest, Condition, ServerStatus};
use crate::controllers::status::{HARMLESS_REASONS, READY};
use crate::finding::{Id, Severity};
use crate::installation::Installation;
use crate::k8s::{Cluster, readable};

pub async fn examine(
    installation: &Installation,
    cluster: &Cluster,
    counts: &Counts,
    findings: &Findings,
) -> Option<ServerStatus> {
    examine_revocations(installation, cluster, findings).await;
    let servers = cluster.within::<AdmissionServer>(&installation.namespace);
    let server = readable(servers.get_opt(&installation.name).await);
    match server.map(|server| server?.status) {
        Ok(Some(status)) => {
            examine_status(&status, counts, findings);
            return Some(status);
        }
        Ok(None) => findings.problem(
            Id::Condition,
            "the AdmissionServer has no status: no replica has run, or its CRD is not installed",
        ),
        Err(cause) => findings.problem(
            Id::Revocation,
            format!("cannot read the AdmissionServer: {cause}"),
        ),
    }
    None
}

fn examine_status(status: &ServerStatus, counts: &Counts, findings: &Findings) {
    if counts.all_silent {
        return findings.warning(
            Id::Condition,
            "no replica keeps the AdmissionServer's conditions, so they are left out",
        );
    }
    let ready = status.replicas.iter().filter(|one| one.ready).count();
    for condition in &status.conditions {
        let message = format!("{}: {}", condition.type_, condition.message);
        match severity(condition) {
            // The server counts a replica that has died until its Lease runs out, and knows nothing
            // of one that never started.
            Severity::Note if condition.type_ == READY && !counts.confirm(ready) => {
                findings.warning(
                    Id::Condition,
                    format!("{message}, counting only those that it hears from"),
                );
            }
            severity => findings.add(Id::Condition.finding(message).with_severity(severity)),
        }
    }
}

fn severity(condition: &Condition) -> Severity {
    if condition.status == "True" {
        Severity::Note
    } else if HARMLESS_REASONS.contains(&&*condition.reason) {
        Severity::Warning
    } else {
        Severity::Error
    }
}

async fn examine_revocations(installation: &Installation, cluster: &Cluster, findings: &Findings) {
    let api = cluster.within::<CertificateRevocationRequest>(&installation.namespace);
    let requests = match readable(api.list(&ListParams::default()).await) {
        Ok(requests) => requests,
        Err(cause) => {
            return findings.warning(
                Id::Revocation,
                format!("cannot read the revocations: {cause}"),
            );
        }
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
            findings.warning(
                Id::Revocation,
                format!("the revocation {name} is {}", open.message),
            );
        }
    }
}
