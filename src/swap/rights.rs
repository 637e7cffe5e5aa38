//! The rights that a swap takes. They are asked for first, so that none is found missing half way.
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::PostParams;

use crate::k8s::Cluster;

const WEBHOOKS: &str = "admissionregistration.k8s.io";

#[derive(Clone, Copy)]
enum Scope {
    Cluster,
    OfAgent,
    OfOperator,
}

/// The verbs, the group, and the resource with any subresource.
type Right = (&'static [&'static str], &'static str, &'static str, Scope);

/// To change the field, and to see that the change has worked.
const TO_CHANGE: [Right; 7] = [
    (&["list"], "nvcf.nvidia.io", "nvcfbackends", Scope::Cluster),
    (
        &["patch"],
        "nvcf.nvidia.io",
        "nvcfbackends",
        Scope::OfOperator,
    ),
    (
        &["list"],
        WEBHOOKS,
        "mutatingwebhookconfigurations",
        Scope::Cluster,
    ),
    (
        &["list"],
        WEBHOOKS,
        "validatingwebhookconfigurations",
        Scope::Cluster,
    ),
    (&["get"], "apps", "deployments", Scope::OfAgent),
    (&["list"], "", "pods", Scope::OfAgent),
    (&["get", "create"], "", "pods/proxy", Scope::OfAgent),
];

/// For the checks and the trials.
const TO_TRY: [Right; 18] = [
    (&["create", "get", "delete"], "", "pods", Scope::OfAgent),
    (&["get"], "", "pods/log", Scope::OfAgent),
    (&["get"], "", "configmaps", Scope::OfAgent),
    (&["create", "list"], "", "pods", Scope::Cluster),
    (&["create"], "", "events", Scope::Cluster),
    (&["list"], "", "namespaces", Scope::Cluster),
    (&["list"], "", "nodes", Scope::Cluster),
    (&["list"], "", "configmaps", Scope::Cluster),
    (&["list"], "", "persistentvolumeclaims", Scope::Cluster),
    (&["list"], "apps", "deployments", Scope::Cluster),
    (&["list"], "apps", "statefulsets", Scope::Cluster),
    (&["list"], "apps", "replicasets", Scope::Cluster),
    (&["list"], "batch", "jobs", Scope::Cluster),
    (&["list"], "batch", "cronjobs", Scope::Cluster),
    (&["get"], "node.k8s.io", "runtimeclasses", Scope::Cluster),
    (
        &["list"],
        "nvca.nvcf.nvidia.io",
        "miniservices",
        Scope::Cluster,
    ),
    (
        &["list"],
        WEBHOOKS,
        "validatingadmissionpolicies",
        Scope::Cluster,
    ),
    (
        &["list"],
        WEBHOOKS,
        "validatingadmissionpolicybindings",
        Scope::Cluster,
    ),
];

pub struct Namespaces<'a> {
    pub of_agent: &'a str,
    pub of_operator: &'a str,
}

/// Each that the user lacks, in words. An undo takes fewer.
pub async fn missing(
    cluster: &Cluster,
    namespaces: &Namespaces<'_>,
    is_undo: bool,
) -> kube::Result<Vec<String>> {
    let rights = TO_CHANGE.iter().chain(TO_TRY.iter().filter(|_| !is_undo));
    let each = rights.flat_map(|(verbs, group, resource, scope)| {
        verbs
            .iter()
            .map(move |verb| (*verb, *group, *resource, *scope))
    });

    let answers = each.map(async |(verb, group, resource, scope)| {
        let namespace = match scope {
            Scope::Cluster => None,
            Scope::OfAgent => Some(namespaces.of_agent),
            Scope::OfOperator => Some(namespaces.of_operator),
        };
        let is_allowed = may(cluster, verb, group, resource, namespace).await?;
        Ok::<_, kube::Error>((!is_allowed).then(|| {
            format!(
                "{verb} {resource} in {}",
                namespace.unwrap_or("the whole cluster")
            )
        }))
    });
    Ok(try_join_all(answers).await?.into_iter().flatten().collect())
}

async fn may(
    cluster: &Cluster,
    verb: &str,
    group: &str,
    resource: &str,
    namespace: Option<&str>,
) -> kube::Result<bool> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = ResourceAttributes {
        verb: Some(verb.into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        namespace: namespace.map(String::from),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec {
        resource_attributes: Some(attributes),
        ..Default::default()
    };
    let answer = cluster
        .all()
        .create(
            &PostParams::default(),
            &SelfSubjectAccessReview {
                spec,
                ..Default::default()
            },
        )
        .await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
