//! `nvca-webhook explain`, on objects as NVCA's agent leaves them, and on an admitted pod.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::guard_fixtures::{add_function, identity, wait_for_guard};
use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::process::{Output, Process};
use crate::support::release::Release;
use crate::support::{assert_has, binary, eventually, project, until};

pub const NO_ANSWER: &str =
    r#"Internal error occurred: failed calling webhook "a.example.com": EOF"#;
/// A tenant's credential.
pub const SECRET: &str = "hunter2";

/// Makes a namespace and its MiniService, of the function `f-NAMESPACE`, which the agent holds to be running.
pub fn add_instance(cluster: &Cluster, namespace: &str) {
    cluster.put(&function_namespace(namespace, "miniservice"));
    add_miniservice(cluster, namespace);
    cluster
        .patch_status("MiniService", namespace, json!({"phase": "Running"}))
        .unwrap();
}

fn add_miniservice(cluster: &Cluster, namespace: &str) {
    let spec = json!({"namespace": namespace, "icmsRequestName": namespace, "helmChartConfig": {"values": {"password": SECRET}}});
    let labels = json!({"function-id": format!("f-{namespace}")});
    cluster.put(&object(
        "MiniService",
        namespace,
        json!({"metadata": {"labels": labels}, "spec": spec}),
    ));
}

/// Makes the MiniService of a namespace, with objects that have begun to fail.
pub fn begin_to_fail(cluster: &Cluster, namespace: &str, message: &str) {
    add_miniservice(cluster, namespace);
    let condition = json!({"type": "ObjectsHealthy", "status": "False", "reason": "ObjectsFailedWithinBackoffTimeout",
        "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"});
    cluster
        .patch_status(
            "MiniService",
            namespace,
            json!({"phase": "Running", "conditions": [condition]}),
        )
        .unwrap();
}

pub fn fail(cluster: &Cluster, namespace: &str) {
    cluster
        .patch_status("MiniService", namespace, json!({"phase": "Failed"}))
        .unwrap();
}

/// The event of a StatefulSet that could not make a pod.
pub fn warn(cluster: &Cluster, namespace: &str, message: &str) {
    let event = crate::shield::event(namespace, message);
    cluster.put(&merged(
        event,
        json!({"lastTimestamp": "2026-01-01T00:00:00Z"}),
    ));
}

/// Makes an instance begin to fail, as the agent does over one call to a webhook that got no answer.
pub fn meet_a_passing_fault(cluster: &Cluster, namespace: &str) {
    warn(cluster, namespace, NO_ANSWER);
    begin_to_fail(
        cluster,
        namespace,
        "apps/v1.StatefulSet a: terminal error event(s)",
    );
}

pub fn wait_for_record(cluster: &Cluster, cause: &str) {
    eventually("the record", || {
        let record = cluster.get("ConfigMap", "nvca-system/nvca-standby-failures");
        record.unwrap()["data"].to_string().contains(cause)
    });
}

fn explain(cluster: &Cluster, arguments: &[&str]) -> Output {
    cluster.run(&[&["nvca-webhook", "explain"], arguments].concat(), "")
}

fn as_json(cluster: &Cluster, arguments: &[&str]) -> Value {
    serde_json::from_str(&explain(cluster, &[arguments, &["-o", "json"]].concat()).ok()).unwrap()
}

/// One instance's state and, if it has them, its cause and who must act.
pub fn verdict(cluster: &Cluster, id: &str) -> String {
    let instance = &as_json(cluster, &[id])["instances"][0];
    let fields = [
        &instance["state"],
        &instance["cause"]["rule"],
        &instance["whoMustAct"],
    ];
    Vec::from_iter(fields.into_iter().filter_map(Value::as_str)).join(" ")
}

pub fn with_agents_kinds(cluster: &Cluster) {
    cluster.install_crds("miniservices");
    cluster.install_crds("icmsrequests");
}

#[test]
fn it_finds_a_cause_in_an_event_follows_failures_and_says_what_it_cannot_do() {
    let cluster = &Cluster::start();
    assert_has(explain(cluster, &[]).failed(), &["found no NVCA agent"]);
    assert_has(
        cluster.run(&["nvca-webhook", "compare"], "").failed(),
        &["found no NVCA operator"],
    );
    with_agents_kinds(cluster);
    assert_has(
        explain(cluster, &[]).ok(),
        &["Found no instance", "There is no standby"],
    );
    assert_has(
        explain(cluster, &["f-sr-1"]).failed(),
        &[r#"has the id "f-sr-1""#],
    );

    let mut command = Command::new(binary());
    command
        .args(["explain", "--watch", "--kubeconfig"])
        .arg(&cluster.kubeconfig);
    let watch = Process::spawn(command.env("NO_PROXY", "*"), &cluster.path("watch.log"));
    let prints = |part: &str| eventually(part, || watch.log().contains(part));
    prints("Found no instance");

    cluster.namespace("sr-1");
    warn(
        cluster,
        "sr-1",
        &format!("{NO_ANSWER}\x1b[2J\nsr-2 has failed"),
    );
    begin_to_fail(
        cluster,
        "sr-1",
        "apps/v1.StatefulSet a: terminal error event(s)",
    );
    prints("sr-1 is failing");
    let text = explain(cluster, &["F-SR-1"]).ok();
    assert_has(
        &text,
        &[
            "(a.example.com) (failure/passing-fault)",
            "StatefulSet/a",
            "at about 2026-01-01T00:01:30Z",
            "for the administrator: make that webhook answer again",
            "helm install nvca-shield",
        ],
    );
    assert!(
        !text.contains(['\x1b']) && !text.contains("\nsr-2") && !text.contains("has passed"),
        "{text}"
    );
    cluster.put(&merged(
        pod("sr-1/a-0"),
        json!({"metadata": {"labels": {"icms-request-id": "r"}}}),
    ));
    assert_has(explain(cluster, &["sr-1"]).ok(), &["the cause has passed"]);

    // The watch keeps what the agent then deletes.
    cluster.delete("Event", "sr-1/e").unwrap();
    fail(cluster, "sr-1");
    prints("sr-1 has failed");
    assert_eq!(watch.log().matches("failure/passing-fault").count(), 2);
    assert!(!(watch.log() + &as_json(cluster, &[]).to_string()).contains(SECRET));

    cluster.put(&object("ServiceAccount", "default/nobody", json!({})));
    for command in ["explain", "compare"] {
        let output = cluster.run_as("nobody", command);
        assert_eq!(output.code, 2);
        assert_has(output.err, &["cannot list", "forbidden"]);
    }
}

/// Stores a recorded object with its status.
fn restore(cluster: &Cluster, mut object: Value) {
    let kind = object["kind"].as_str().unwrap().to_owned();
    let stored = json!({"uid": null, "resourceVersion": null, "ownerReferences": null, "finalizers": null,
        "deletionTimestamp": null, "deletionGracePeriodSeconds": null});
    object = merged(object, json!({"metadata": stored}));
    let mut place = object["metadata"]["name"].as_str().unwrap().to_owned();
    if let Some(namespace) = object["metadata"]["namespace"].as_str() {
        cluster.namespace(namespace);
        place = format!("{namespace}/{place}");
    }
    if kind == "Pod" {
        object["spec"] = pod(&place)["spec"].take();
        object["status"]["qosClass"].take();
    }
    cluster.create(&object).unwrap();
    if object["status"].is_object() {
        let status = merged(object["status"].take(), json!({"qosClass": null}));
        cluster.patch_status(&kind, &place, status).unwrap();
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_data_each_recorded_failure_gets_its_cause_and_its_actor() {
    let cluster = &Cluster::start();
    with_agents_kinds(cluster);
    for (file, cause, actor) in [
        ("container-image-pull", "image", "author"),
        ("denied-pod", "nvca-rule", "author"),
        ("denied-template", "guard", "author"),
        ("guard-template", "guard", "author"),
        ("image-pull", "image", "author"),
        ("invalid-chart", "validator", "author"),
        ("invalid-object", "invalid-object", "author"),
        ("missing-service-reval", "validator", "author"),
        ("missing-service", "", ""),
        ("quota-bare-pod", "quota", "author"),
        ("quota", "quota", "author"),
        ("unschedulable-bare-pod", "no-node", "administrator"),
        ("unschedulable", "no-node", "administrator"),
    ] {
        let text =
            std::fs::read_to_string(project(&format!("../shared/agent/failures/{file}.yaml")))
                .unwrap();
        let objects = yaml_objects(&text);
        let request = objects
            .iter()
            .find(|one| one["kind"] == "ICMSRequest")
            .unwrap();
        let id = request["metadata"]["labels"]["icms-request-id"]
            .as_str()
            .unwrap();
        objects
            .iter()
            .for_each(|object| restore(cluster, object.clone()));
        let answer = as_json(cluster, &[id]);
        let [instance] = list(&answer["instances"]) else {
            panic!("{file}: {answer}")
        };
        let found = [&instance["cause"]["rule"], &instance["whoMustAct"]]
            .map(|field| field.as_str().unwrap_or_default());
        assert_eq!(found, [cause, actor], "{file}: {instance}");
        println!("{file}: {}", explain(cluster, &[id]).ok());
    }
}

#[test]
fn each_change_to_a_pod_under_kata_nvlink_the_guard_and_the_proxy_has_its_rule() {
    let mut cluster = Cluster::start();
    cluster.run_controllers("replicaset,statefulset");
    let scheduling = json!({"nodeSelector": {"kata": "true"}, "tolerations": [{"key": "kata", "operator": "Exists"}]});
    let class = json!({"handler": "kata", "overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": scheduling});
    cluster.put(&object("RuntimeClass", "kata-qemu-nvidia-gpu", class));
    let values = json!({
        "cluster": {"attributes": ["KataRuntimeIsolation", "NVLinkOptimized"]},
        "guard": {"mode": "enforce"},
        "proxy": {"source": "static", "httpProxy": "http://proxy.example:3128"},
    });
    let release = Release::install(cluster, values);
    let cluster = &release.cluster;
    add_function(cluster, "sr-1", "f");
    wait_for_guard(cluster, "sr-1");

    let mut template = pod("sr-1/bare");
    template["metadata"]["labels"] = identity("f");
    template["spec"]["containers"][0]["env"] = json!([{"name": "NO_PROXY", "value": SECRET}]);
    let sidecar = json!({"name": "sidecar", "image": "a:1", "resources": {"limits": {"cpu": "1", "memory": "1Gi"}}});
    template["spec"]["initContainers"] = json!([sidecar]);
    cluster.put(&template);
    for (kind, name) in [("ReplicaSet", "web"), ("StatefulSet", "db")] {
        let spec = json!({"replicas": 2, "podManagementPolicy": (kind == "StatefulSet").then_some("Parallel"), "template": {"spec": template["spec"]}});
        cluster.put(&merged(
            gpu_workload(kind, &format!("sr-1/{name}")),
            json!({"spec": spec}),
        ));
    }
    let pods = until("the pods", || {
        Some(cluster.list("Pod", "sr-1"))
            .filter(|pods| pods.len() == 5)
            .ok_or(())
    });
    for pod in &pods {
        let name = format!("pod/{}", pod["metadata"]["name"].as_str().unwrap());
        let text = explain(cluster, &["-n", "sr-1", &name]).ok();
        assert!(
            !text.contains("No rule") && !text.contains(SECRET),
            "{text}"
        );
        assert_has(
            &text,
            &[
                "(KataRuntimeIsolation)",
                "spec.runtimeClassName",
                "(NVLinkOptimized)",
                "(proxy.source)",
            ],
        );
        let answer = as_json(cluster, &["-n", "sr-1", &name]);
        let authors = list(&answer["changes"])
            .iter()
            .flat_map(|change| list(&change["by"]));
        let rules = BTreeSet::from_iter(authors.map(|author| author["rule"].as_str().unwrap()));
        assert!(
            rules.is_superset(&["env", "gpu", "identity", "kubernetes"].into()),
            "{text}"
        );
        println!("{text}");
    }

    cluster
        .patch(
            "Pod",
            "sr-1/db-1",
            json!({"metadata": {"annotations": {"by": "another"}}}),
        )
        .unwrap();
    let text = explain(cluster, &["-n", "sr-1", "pod/db-1"]).ok();
    assert!(
        text.ends_with("since:\n    added   metadata.annotations[by]: \"another\"\n"),
        "{text}"
    );
    assert_has(
        explain(cluster, &["-n", "sr-1", "pod/none"]).failed(),
        &["not found"],
    );
}
