//! `nvca-webhook status` names each kind of trouble.

use serde_json::{Value, json};

use crate::operator::{Operator, store_certificate};
use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::pki::Ca;
use crate::support::release::{OWN, Release};
use crate::support::{assert_has, eventually, until};

/// Waits for an exit code and a text.
#[track_caller]
fn says(cluster: &Cluster, code: i32, part: &str) -> String {
    until(part, || {
        let output = cluster.run(&["nvca-webhook", "status"], "");
        if output.code == code && output.out.contains(part) {
            Ok(output.out)
        } else {
            Err(output)
        }
    })
}

#[test]
fn it_explains_a_chart_installation() {
    let cluster = Cluster::start();
    let nothing = cluster.run(&["nvca-webhook", "status"], "");
    assert!(
        nothing.code == 2 && nothing.err.contains("found no webhook configuration"),
        "{nothing:?}"
    );
    let mut release = Release::install(cluster, json!({}));
    let cluster = &release.cluster;
    assert_has(
        says(cluster, 0, "Ready: 2 of 2"),
        &[
            "tls.source managed): healthy",
            "issued by CN=nvca-webhook CA",
            HOST,
        ],
    );
    let report: Value = serde_json::from_str(
        &cluster
            .run(&["nvca-webhook", "status", "-o", "json"], "")
            .ok(),
    )
    .unwrap();
    let status = &report["installations"][0]["status"];
    assert!(
        report["healthy"] == true
            && status["caNotAfter"].as_str() > status["certificateNotAfter"].as_str(),
        "{report}"
    );
    assert_eq!(list(&status["replicas"]).len(), 2);

    let service =
        json!({"name": "nvca", "namespace": "nvca-system", "path": "/nvca-mutating-webhook"});
    let entry = json!({"name": "defaults.nvca.example", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"service": service}});
    cluster.put(&object(
        CONFIGURATIONS[0],
        "nvca",
        json!({"webhooks": [entry]}),
    ));
    says(cluster, 1, "the NVCA routes are registered twice");
    release.wait_for_event("RegisteredTwice");
    assert_has(
        release.logs(),
        &[r#""level":"ERROR""#, "set nvcaRoutes.enabled=false"],
    );
    cluster.delete(CONFIGURATIONS[0], "nvca").unwrap();
    says(cluster, 0, "healthy");

    cluster
        .patch(
            "Service",
            OWN,
            json!({"spec": {"type": "ClusterIP", "externalName": null}}),
        )
        .unwrap();
    says(cluster, 1, "the Service nvca-webhook has no ready endpoint");
    let slice = json!({"metadata": {"labels": {"kubernetes.io/service-name": NAME}}, "addressType": "IPv4",
        "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": true}}, {"addresses": ["192.0.2.2"], "conditions": {"ready": false}}]});
    cluster.put(&object("EndpointSlice", OWN, slice));
    says(cluster, 0, "has ready endpoints: 1");

    // The stored status still says Ready, and must not be believed.
    release.kill(0);
    release.kill(0);
    says(&release.cluster, 1, "no replica has renewed its Lease");
}

#[test]
fn it_explains_an_operators_installation_and_writes_nothing() {
    let operator = Operator::start("", true);
    let cluster = &operator.cluster;
    says(
        cluster,
        0,
        "nvca in nvca-system (from the NVCA operator): healthy",
    );
    store_certificate(cluster, &Ca::new("stranger"));
    says(
        cluster,
        1,
        "in the MutatingWebhookConfiguration nvca does not trust CN=stranger",
    );
    cluster.put(&tls_secret(
        "nvca-system/nvca-webhook-tls-server-certs",
        &operator.ca.issue(&["other.example"]),
        None,
    ));
    says(cluster, 1, "lacks the name nvca.nvca-system.svc");
    assert_has(
        cluster.run(&["nvca-webhook", "revoke"], "").failed(),
        &["the NVCA operator's"],
    );

    cluster.put(&object("ServiceAccount", "default/viewer", json!({})));
    let readable = [
        "services",
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    ];
    cluster.grant(
        "system:serviceaccount:default:viewer",
        &["", "admissionregistration.k8s.io"],
        &readable,
        &["get", "list"],
    );
    let kubeconfig = cluster.kubeconfig_of("default", "viewer", cluster.port);
    let output = cluster.run(
        &[
            "nvca-webhook",
            "status",
            "--kubeconfig",
            kubeconfig.to_str().unwrap(),
        ],
        "",
    );
    assert_has(
        output.failed(),
        &["cannot read the certificate", "forbidden"],
    );
    eventually("its requests", || {
        cluster
            .audit()
            .iter()
            .any(|(request, _)| request.starts_with("get services"))
    });
    assert_eq!(cluster.writes_since(0), [""; 0]);
}
