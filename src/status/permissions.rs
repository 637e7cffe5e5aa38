//! Asks what the server's account may do.
//!
//! A replica that has lost its permissions cannot report that, because reporting takes one too, and
//! a watch that is already open goes on for minutes. So the API server is asked, with
//! SubjectAccessReviews, which it answers and does not store.
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;

use crate::admission::account_user;
use crate::diagnosis::permissions::{Refused, Watched, watches};
use crate::installation::Installation;
use crate::k8s::{Cluster, Read, readable};

pub async fn read(installation: &Installation, cluster: &Cluster) -> Read<Vec<Refused>> {
    let (Ok(launch), Ok(settings)) = (&installation.launch, &installation.settings) else {
        return Ok(Vec::new());
    };
    let reviews = watches(installation, &settings.config)
        .into_iter()
        .map(async |watched| {
            let verbs =
                refused_verbs(cluster, &installation.namespace, &launch.account, &watched).await?;
            Ok::<_, kube::Error>(Refused { watched, verbs })
        });

    let mut refusals = readable(try_join_all(reviews).await)?;
    refusals.retain(|refused| !refused.verbs.is_empty());
    Ok(refusals)
}

async fn refused_verbs(
    cluster: &Cluster,
    namespace: &str,
    account: &str,
    watched: &Watched,
) -> kube::Result<Vec<&'static str>> {
    let mut refused = Vec::new();
    for verb in ["list", "watch"] {
        let spec = SubjectAccessReviewSpec {
            user: Some(account_user(namespace, account)),
            groups: Some(vec![
                "system:authenticated".into(),
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{namespace}"),
            ]),
            resource_attributes: Some(ResourceAttributes {
                verb: Some(verb.into()),
                ..watched.objects.clone()
            }),
            ..Default::default()
        };
        let review = SubjectAccessReview {
            spec,
            ..Default::default()
        };
        let answer = cluster
            .all()
            .create(&PostParams::default(), &review)
            .await?;
        if !answer.status.is_some_and(|status| status.allowed) {
            refused.push(verb);
        }
    }
    Ok(refused)
}
