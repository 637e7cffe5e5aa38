//! The guard on a real node, beside the objects that NVIDIA's operator makes.

use serde_json::json;

use crate::guard::only_tenants_wait_for_the_guard;
use crate::guard_fixtures::*;
use crate::support::cluster::Cluster;
use crate::support::node::{IDLE, IMAGE, place_of, shell_pod};
use crate::support::objects::*;
use crate::support::pki::Ca;
use crate::support::release::{OWN, Release};
use crate::support::{assert_has, eventually, project, until};

const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// The agent's pod has only its webhook container, which runs our image in place of NVIDIA's.
fn install_operators_objects(cluster: &Cluster) {
    let ca = Ca::new("operator");
    let text = std::fs::read_to_string(project("../shared/operator/installed.yaml")).unwrap();
    for mut object in yaml_objects(&text) {
        let webhooks = object
            .get_mut("webhooks")
            .and_then(|list| list.as_array_mut());
        for webhook in webhooks.into_iter().flatten() {
            webhook["clientConfig"]["caBundle"] = json!(encode(ca.pem()));
        }
        if object["kind"] == "Deployment" {
            let containers = &mut object["spec"]["template"]["spec"]["containers"];
            *containers = json!([merged(containers[1].take(), json!({"image": IMAGE}))]);
        }
        cluster.put(&object);
    }
    let pair = ca.issue_rsa(&["nvca.nvca-system.svc"]);
    cluster.put(&tls_secret(
        "nvca-system/nvca-webhook-tls-server-certs",
        &pair,
        None,
    ));
    for name in ["nvca-webhook-tls-ca-certs", "ngc-service-api-key"] {
        let data = json!({"stringData": {"ca.pem": ca.pem()}});
        cluster.put(&object("Secret", &format!("nvca-system/{name}"), data));
    }
    grant_everything(cluster, AGENT);
    until("the operator's webhook", || {
        cluster.dry_run(&pod("nvcf-backend/p"))
    });
}

#[test]
#[ignore = "needs a kubelet and ../shared"]
fn shared_data_a_tenants_pod_runs_without_a_token_or_gpus_and_nvca_needs_no_guard() {
    let cluster = Cluster::with_kubelet();
    install_operators_objects(&cluster);
    let values = json!({"nvcaRoutes": {"enabled": false}, "guard": {"mode": "enforce"}});
    let release = Release::install(cluster, values);
    let cluster = &release.cluster;
    add_function(cluster, "sr-1", "f");
    wait_for_guard(cluster, "sr-1");
    release.wait_for_condition("GuardEffective", "True", "");

    let status = || cluster.run(&["nvca-webhook", "status", "--name", NAME], "");
    let tenant = cluster.as_user(&tenant("sr-1"));
    let mut function = shell_pod("sr-1/function", IDLE);
    function["metadata"]["labels"] = identity("f");
    function["spec"]["containers"][0]["env"] = json!([{"name": DEVICES, "value": "all"}]);
    tenant.put(&function);
    tenant.put(&workload(
        "Job",
        &merged(function.clone(), json!({"metadata": {"name": "job"}})),
    ));
    let of_job = until("the Job's pod", || {
        let mut pods = cluster.list("Pod", "sr-1").into_iter();
        let pod = pods.find(|pod| pod["metadata"]["generateName"] == "job-");
        pod.map(|pod| place_of(&pod)).ok_or("none yet")
    });
    for place in ["sr-1/function", &of_job] {
        cluster.wait_for_pod(place);
        let script = format!("echo ${DEVICES} $NVCF_ENV; ls {TOKEN} || echo no token");
        assert_eq!(
            cluster.exec(place, "app", &script).ok(),
            "void prod\nno token\n"
        );
    }
    // It is bound to a node by now, and that is no fault.
    tenant.put(&function);

    assert_has(status().ok(), &["enforce"]);
    cluster
        .patch("Deployment", OWN, json!({"spec": {"replicas": 0}}))
        .unwrap();
    eventually("the replicas to go", || {
        cluster.list("Pod", NAME).is_empty()
    });
    only_tenants_wait_for_the_guard(cluster, "sr-1");
    assert_has(status().failed(), &["NOT HEALTHY", "has no ready endpoint"]);
    cluster
        .as_user(AGENT)
        .create(&shell_pod("sr-1/utils", IDLE))
        .unwrap();
    cluster.wait_for_pod("sr-1/utils");
    cluster
        .exec("sr-1/utils", "app", &format!("test -s {TOKEN}"))
        .ok();
    // The Job controller removes its finalizer from the pod.
    cluster.as_user(AGENT).delete("Pod", &of_job).unwrap();
    eventually("the Job's pod to go", || {
        cluster.get("Pod", &of_job).is_err()
    });
}
