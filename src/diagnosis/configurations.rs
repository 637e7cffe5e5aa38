//! Whether both webhook configurations exist, and nobody else registers the same routes.
use super::{Findings, Snapshot, helm_upgrade, reinstall};
use crate::finding::Id;

pub fn judge(snapshot: &Snapshot, findings: &mut Findings) {
    let installation = snapshot.installation;
    let missing = match installation.registrations.len() {
        0 => Some("both webhook configurations are missing, so pods are admitted unchecked"),
        1 => Some("one of the two webhook configurations is missing, so its routes are not called"),
        _ => None,
    };
    if let Some(message) = missing {
        findings.problem(Id::Configurations, message, reinstall(installation));
    }
    if let Err(cause) = &snapshot.deployments {
        findings.warning(
            Id::Configurations,
            format!("cannot look for installations that have lost their configurations: {cause}"),
        );
    }

    if installation.serves_nvca_routes() && snapshot.registrants > 1 {
        let command = match installation.is_operators() {
            true => "helm list -A".into(),
            false => helm_upgrade(installation) + " --set nvcaRoutes.enabled=false",
        };
        findings.problem(Id::RegisteredTwice, "the NVCA routes are registered twice; beside an NVCA operator set nvcaRoutes.enabled=false", command);
    }
}
