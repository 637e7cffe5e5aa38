//! The Helm functions' metadata: where it cannot be used, whom it is open to, and signs of a newer agent.
use std::collections::BTreeSet;

use super::Findings;
use super::functions::Group;
use crate::finding::Id;
use crate::installation::Installation;
use crate::k8s::Read;
use crate::policy::{METADATA_CONFIG_MAP, POD_ROLE};

#[derive(Default)]
pub struct MetadataSurvey {
    pub total: usize,
    pub with_credentials: usize,
    /// Any pod can call the webhook's port. What cannot be read counts as open.
    pub has_open_port: bool,
    pub broken: Group,
    /// Whose those are, by the namespaces' labels, which no tenant can write.
    pub broken_accounts: BTreeSet<String>,
    /// They have workloads, and no metadata.
    pub stranded: Group,
    pub with_unknown_keys: Group,
    pub with_utils_pods: Group,
}

/// Returns the signs of features that we do not follow. A tenant could have written each, so it
/// names its namespace, and is gone when its object is.
pub(super) fn judge(
    installation: &Installation,
    survey: &Read<MetadataSurvey>,
    findings: &mut Findings,
) -> Vec<String> {
    let survey = match survey {
        Ok(survey) => survey,
        Err(cause) => {
            findings.warning(
                Id::FunctionMetadata,
                format!("cannot read the functions' metadata: {cause}"),
            );
            return Vec::new();
        }
    };
    let signs = survey.signs();
    for sign in &signs {
        findings.warning(
            Id::Unfollowed,
            format!("nvca-webhook does not follow this: {sign}"),
        );
    }

    let MetadataSurvey {
        total,
        with_credentials,
        broken,
        stranded,
        ..
    } = survey;
    if stranded.count > 0 {
        let message = format!(
            "new pods are refused in function namespaces that have workloads and no ConfigMap {METADATA_CONFIG_MAP}: {} ({}); \
             deploy these functions again",
            stranded.count,
            stranded.examples()
        );
        findings.warning(Id::FunctionMetadata, message);
    }
    if broken.count > 0 {
        let message = format!(
            "pods are refused in {} of {total} Helm function namespaces, whose ConfigMap {METADATA_CONFIG_MAP} cannot be used. {}",
            broken.count,
            broken.examples()
        );
        // A tenant can break its own metadata, which says nothing about the installation.
        match broken.count == *total && survey.broken_accounts.len() > 1 {
            true => findings.problem(Id::FunctionMetadata, message, "nvca-webhook scan"),
            false => findings.warning(Id::FunctionMetadata, message),
        }
    }

    if *with_credentials > 0 && survey.has_open_port {
        let chart = if installation.is_operators() {
            "the standby's"
        } else {
            "this"
        };
        let message = format!(
            "the metadata of {with_credentials} of {total} functions holds a worker's token and registries' passwords, and any pod can get them \
             from the webhook's port; set networkPolicy.enabled in {chart} chart, or run the agent with HelmSharedStorage or without CachingSupport"
        );
        findings.warning(Id::OpenPort, message);
    }
    signs
}

impl MetadataSurvey {
    fn signs(&self) -> Vec<String> {
        let Self {
            total,
            with_unknown_keys: keys,
            with_utils_pods: pods,
            ..
        } = self;
        let of_keys = (keys.count > 0).then(|| {
            format!(
                "keys in the metadata of {} of {total} functions ({})",
                keys.count,
                keys.examples()
            )
        });
        let of_pods = (pods.count > 0).then(|| {
            format!(
                "several utils pods, by the label {POD_ROLE} ({})",
                pods.examples()
            )
        });
        of_keys.into_iter().chain(of_pods).collect()
    }
}
