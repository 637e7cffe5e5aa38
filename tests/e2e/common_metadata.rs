//! `commonLabels` and `commonAnnotations` on what the server makes.

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::issuer::{CERTIFICATE, Signer, StandInIssuer, cluster_issuer};
use crate::support::objects::*;
use crate::support::pki::Ca;
use crate::support::release::Release;
use crate::support::{eventually, settles};

fn values(team: &str) -> Value {
    json!({
        "commonLabels": {"team": team, "app.kubernetes.io/managed-by": "someone"},
        "global": {"commonAnnotations": {"example.com/owner": team}},
        "proxy": {"source": "static", "httpProxy": "http://proxy.example:3128"},
    })
}

/// The server's objects that lack the label or the annotation.
fn unmarked(cluster: &Cluster, team: &str) -> Vec<String> {
    let is_servers =
        |object: &Value| object["metadata"]["labels"]["app.kubernetes.io/managed-by"] == NAME;
    let is_marked = |meta: &Value| {
        meta["labels"]["team"] == team && meta["annotations"]["example.com/owner"] == team
    };
    let mut names = Vec::new();
    for kind in ["Secret", "ConfigMap", "Lease", "AdmissionServer"] {
        let made = Vec::from_iter(cluster.list(kind, "").into_iter().filter(is_servers));
        if made.is_empty() {
            names.push(format!("any {kind}"));
        }
        let lacking = made.iter().filter(|object| !is_marked(&object["metadata"]));
        names.extend(lacking.map(|object| format!("{kind} {}", object["metadata"]["name"])));
    }
    names
}

fn demand_the_label(cluster: &Cluster) {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"],
        "resources": ["secrets", "configmaps", "leases", "events", "admissionservers", "certificaterevocationrequests"]});
    let expression =
        "object.metadata.name.startsWith('sh.helm.') || object.metadata.?labels.team.hasValue()";
    let namespaces = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": [NAME, "functions"]}]});
    let spec = json!({"matchConstraints": {"namespaceSelector": namespaces, "resourceRules": [rule]}, "validations": [{"expression": expression}]});
    cluster.put(&object(
        "ValidatingAdmissionPolicy",
        "team",
        json!({"spec": spec}),
    ));
    let spec = json!({"policyName": "team", "validationActions": ["Deny"]});
    cluster.put(&object(
        "ValidatingAdmissionPolicyBinding",
        "team",
        json!({"spec": spec}),
    ));
    eventually("the policy", || {
        cluster
            .dry_run(&object("Secret", "functions/bare", json!({})))
            .is_err()
    });
}

#[test]
fn the_server_works_under_a_policy_that_demands_a_label_and_follows_a_change_of_it() {
    let mut release = Release::prepare(Cluster::start());
    demand_the_label(&release.cluster);
    release.upgrade(values("gpu"));
    release
        .cluster
        .create(&merged(pod("functions/p"), json!({})))
        .unwrap();
    release.wait_for_event("CACreated");
    release.cluster.run(&["nvca-webhook", "revoke"], "").ok();
    settles("the objects", [""; 0], || unmarked(&release.cluster, "gpu"));

    release.upgrade(values("ai"));
    settles("the older objects", [""; 0], || {
        unmarked(&release.cluster, "ai")
    });
}

#[test]
fn cert_manager_is_asked_to_put_them_on_its_secret() {
    let cluster = Cluster::start();
    cluster.install_crds("cert-manager");
    cluster.put(&cluster_issuer());
    let _issuer = StandInIssuer::start(&cluster, Signer::Ca(Ca::new("issuer")));
    let release = Release::install(
        cluster,
        merged(values("gpu"), json!({"tls": {"source": "cert-manager"}})),
    );

    let certificate = release.cluster.get("Certificate", CERTIFICATE).unwrap();
    assert_eq!(certificate["metadata"]["labels"]["team"], "gpu");
    let template = json!({"labels": {"team": "gpu"}, "annotations": {"example.com/owner": "gpu"}});
    assert_eq!(certificate["spec"]["secretTemplate"], template);
}
