//! Whether both webhook configurations exist, and nobody else registers the same routes.

use super::Findings;
use crate::finding::Id;
use crate::installation::{Installation, Survey};

pub fn examine(installation: &Installation, survey: &Survey, findings: &Findings) {
    let cure = if installation.is_operators() {
        "a rollout of the agent by the operator"
    } else {
        "helm upgrade"
    };
    match installation.registrations.len() {
        0 => findings.problem(Id::Configurations, format!(
            "both webhook configurations are missing, so pods are admitted unchecked; {cure} restores them"
        )),
        1 => findings.problem(Id::Configurations, format!(
            "one of the two webhook configurations is missing, so its routes are not called; {cure} restores it"
        )),
        _ => {}
    }
    let serving = survey
        .installations
        .iter()
        .filter(|one| one.serves_nvca_routes());
    if installation.serves_nvca_routes() && serving.count() > 1 {
        findings.problem(
            Id::RegisteredTwice,
            "the NVCA routes are registered twice; beside an NVCA operator set nvcaRoutes.enabled=false",
        );
    }
    if let Err(cause) = &survey.deployments {
        let message =
            format!("cannot look for installations that have lost their configurations: {cause}");
        findings.warning(Id::Configurations, message);
    }
}
