//! Whether the shield's policies are in the cluster.
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};

use crate::k8s::{Cluster, Read, Unread, readable};

/// For events, ReplicaSets and Deployments.
const POLICIES: usize = 3;
const MODES: [(&str, &str, &str); 3] = [
    ("refuse", "v1", "ValidatingAdmissionPolicy"),
    ("rewrite", "v1", "MutatingAdmissionPolicy"),
    ("rewrite", "v1beta1", "MutatingAdmissionPolicy"),
];

/// Its mode, if it is installed. That does not show that it acts.
pub async fn installed_shield(cluster: &Cluster) -> Read<Option<&'static str>> {
    let modes = MODES.map(async |(mode, version, kind)| {
        let binding = format!("{kind}Binding");
        let (policies, bindings) = tokio::try_join!(
            count(cluster, version, kind),
            count(cluster, version, &binding)
        )?;
        Ok((policies.min(bindings) >= POLICIES).then_some(mode))
    });
    let answers: Vec<Read<_>> = futures::future::join_all(modes).await;

    match answers.iter().flatten().flatten().next() {
        Some(mode) => Ok(Some(mode)),
        None => answers.into_iter().find(Result::is_err).unwrap_or(Ok(None)),
    }
}

/// A kind that the cluster does not serve has none.
async fn count(cluster: &Cluster, version: &str, kind: &str) -> Read<usize> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "admissionregistration.k8s.io",
        version,
        kind,
    ));
    let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &kind);
    match readable(
        api.list(&ListParams::default().labels("app.kubernetes.io/name=nvca-shield"))
            .await,
    ) {
        Err(Unread::Absent(_)) => Ok(0),
        listed => Ok(listed?.items.len()),
    }
}
