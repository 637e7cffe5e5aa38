//! Whether the shield is installed.

use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};

use super::Findings;
use crate::finding::Id;
use crate::k8s::{Cluster, readable};

/// For events, ReplicaSets and Deployments.
const POLICIES: usize = 3;
const MODES: [(&str, &str, &str); 3] = [
    ("refuse", "v1", "ValidatingAdmissionPolicy"),
    ("rewrite", "v1", "MutatingAdmissionPolicy"),
    ("rewrite", "v1beta1", "MutatingAdmissionPolicy"),
];

pub async fn examine(cluster: &Cluster, findings: &Findings) {
    let modes = MODES.map(async |(mode, version, kind)| {
        let binding = format!("{kind}Binding");
        let (policies, bindings) = tokio::try_join!(
            count(cluster, version, kind),
            count(cluster, version, &binding)
        )?;
        Ok::<_, kube::Error>((policies.min(bindings) >= POLICIES).then_some(mode))
    });
    let answers = futures::future::join_all(modes).await;
    if let Some(mode) = answers.iter().flatten().flatten().next() {
        return findings.ok(
            Id::Shield,
            format!("the shield is installed, in the mode {mode}"),
        );
    }
    let message = match answers.into_iter().find_map(|answer| readable(answer).err()) {
        Some(cause) => format!("cannot tell whether the shield is installed: {cause}"),
        None => "the shield is not installed, so five seconds without a webhook can get a running function \
                 purged; helm install nvca-shield charts/nvca-shield"
            .into(),
    };
    findings.warning(Id::Shield, message);
}

/// A kind that the cluster does not serve has none.
async fn count(cluster: &Cluster, version: &str, kind: &str) -> kube::Result<usize> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "admissionregistration.k8s.io",
        version,
        kind,
    ));
    let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &kind);
    match api
        .list(&ListParams::default().labels("app.kubernetes.io/name=nvca-shield"))
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(0),
        listed => Ok(listed?.items.len()),
    }
}
