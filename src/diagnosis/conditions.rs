//! What the server says of itself: the AdmissionServer's conditions, and unfinished revocations.

use super::replicas::Counts;
use super::{ChartSide, Findings};
use crate::api::{CertificateRevocationRequest, Condition, ServerStatus};
use crate::controllers::status::{HARMLESS_REASONS, READY};
use crate::finding::{Id, Severity};
use crate::installation::Installation;
use crate::k8s::Read;
use kube::ResourceExt;

pub fn judge(
    installation: &Installation,
    side: &ChartSide,
    counts: &Counts,
    findings: &mut Findings,
) -> Option<ServerStatus> {
    let command = format!(
        "kubectl -n {} describe admissionserver {}",
        installation.namespace, installation.name
    );
    match &side.status {
        Ok(Some(_)) if counts.all_silent => findings.warning(
            Id::Condition,
            "no replica keeps the AdmissionServer's conditions, so they are left out",
        ),
        Ok(Some(status)) => judge_conditions(status, counts, &command, findings),
        Ok(None) => findings.problem(
            Id::Condition,
            "the AdmissionServer has no status: no replica has run, or its CRD is not installed",
            command,
        ),
        Err(cause) => findings.warning(
            Id::Condition,
            format!("cannot read the AdmissionServer: {cause}"),
        ),
    }
    judge_revocations(installation, &side.revocations, findings);
    side.status.clone().ok().flatten()
}

fn judge_conditions(
    status: &ServerStatus,
    counts: &Counts,
    command: &str,
    findings: &mut Findings,
) {
    let ready = status.replicas.iter().filter(|one| one.ready).count();
    for condition in &status.conditions {
        let message = format!("{}: {}", condition.type_, condition.message);
        // The server counts a replica that has died until its Lease runs out, and knows nothing of one that never started.
        let counts_replicas = condition.type_ == READY;
        match (severity(condition), counts.reporting_ready) {
            (Severity::Note, Some(alive)) if counts_replicas && alive < ready => {
                findings.warning(Id::Condition, format!("{READY}: this condition is out of date; replicas that are alive and ready: {alive}"));
            }
            (Severity::Note, _) if counts_replicas && !counts.confirm(ready) => {
                findings.warning(
                    Id::Condition,
                    format!("{message}, counting only those that it hears from"),
                );
            }
            (Severity::Note, _) => findings.ok(Id::Condition, message),
            (Severity::Warning, _) => findings.warning(Id::Condition, message),
            (Severity::Error, _) => findings.problem(Id::Condition, message, command),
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

fn judge_revocations(
    installation: &Installation,
    requests: &Read<Vec<CertificateRevocationRequest>>,
    findings: &mut Findings,
) {
    let requests = match requests {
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
