//! NVCFBackend validation through a real API server.

use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::release::Release;
use crate::support::{assert_has, until};

#[test]
fn three_mistakes_are_refused_at_once_but_never_when_the_operator_writes_them() {
    let cluster = Cluster::start();
    cluster.install_crds("nvcfbackends");
    cluster.namespace("nvca-operator");
    let mut release = Release::install(cluster, json!({"nvcaRoutes": {"enabled": false}}));
    let cluster = &release.cluster;
    let good = crate::examples::backend("example");
    let mistakes = json!({"version": "", "clusterConfig": {"logLevel": "loud"}, "agentConfig": {"workerDegradationPeriod": "30m"}});
    let bad = merged(good.clone(), json!({"spec": mistakes}));
    let refusal = until("a refusal", || {
        cluster.dry_run(&bad).err().ok_or("it was allowed")
    });
    assert_has(
        refusal,
        &[
            "spec.version",
            "spec.clusterConfig.logLevel",
            "spec.agentConfig.workerDegradationPeriod",
        ],
    );
    let (created, warnings) = cluster.create_with(&good, "?dryRun=All");
    assert!(
        created.is_ok() && warnings.is_empty(),
        "{created:?} {warnings:?}"
    );

    let operator = "system:serviceaccount:nvca-operator:nvca-operator";
    cluster.grant(
        operator,
        &["nvcf.nvidia.io"],
        &["nvcfbackends"],
        &["create"],
    );
    let (created, warnings) = cluster.as_user(operator).create_with(&bad, "");
    assert!(
        created.is_ok() && warnings.len() == 3,
        "{created:?} {warnings:?}"
    );
    cluster
        .patch(
            "NVCFBackend",
            "nvca-operator/example",
            json!({"metadata": {"labels": {"a": "b"}}}),
        )
        .expect("the spec is left alone");

    release.kill(0);
    release.kill(0);
    release
        .cluster
        .dry_run(&merged(bad, json!({"metadata": {"name": "other"}})))
        .expect("it fails open");
}
