//! What a real kubelet and scheduler make of pods that the API server takes: what `explain` calls it, and whether `check` foresaw it.

use serde_json::{Value, json};

use crate::check_charts::found;
use crate::explain::{add_instance, begin_to_fail, verdict};
use crate::support::cluster::Cluster;
use crate::support::node::{IDLE, shell_pod};
use crate::support::objects::*;
use crate::support::{assert_has, settles, until};

/// A Deployment of BusyBox that serves HTTP, with changes to its container and its pod.
fn deployment(place: &str, container: Value, pod: Value) -> Value {
    let mut spec = shell_pod(place, &format!("httpd -p 8080; {IDLE}"))["spec"].take();
    let plain =
        json!({"imagePullPolicy": null, "ports": [{"name": "http", "containerPort": 8080}]});
    spec["containers"][0] = merged(merged(spec["containers"][0].take(), plain), container);
    spec["restartPolicy"] = "Always".into();

    let mut workload = gpu_workload("Deployment", place);
    workload["spec"]["template"]["spec"] = merged(spec, pod);
    workload
}

#[test]
#[ignore = "needs a kubelet"]
fn explain_names_what_the_kubelet_and_the_scheduler_report() {
    let cluster = &Cluster::with_kubelet();
    cluster.install_crds("miniservices");
    cluster.install_crds("icmsrequests");
    let script = |text: &str| json!({"command": ["sh", "-c", text]});
    let probe = json!({"exec": script("echo exceeded quota: not found; exit 1"), "periodSeconds": 1, "failureThreshold": 1});
    let cases = [
        ("sr-well", json!({}), "notFailing"),
        ("sr-crash", script("exit 3"), "failing crash author"),
        (
            "sr-memory",
            script("x=a; while :; do x=$x$x; done"),
            "failing out-of-memory author",
        ),
        (
            "sr-probe",
            json!({"startupProbe": probe}),
            "failing probe author",
        ),
        (
            "sr-image",
            json!({"image": "local.test/missing:1", "imagePullPolicy": "Never"}),
            "failing image author",
        ),
        (
            "sr-room",
            json!({"resources": {"limits": {"cpu": "9000"}}}),
            "notFailing",
        ),
    ];

    for (name, container, _) in &cases {
        add_instance(cluster, name);
        cluster.put(&deployment(
            &format!("{name}/app"),
            container.clone(),
            json!({}),
        ));
    }

    for (name, _, expected) in cases {
        settles(name, expected, || verdict(cluster, name));
    }
    let table = cluster.run(&["nvca-webhook", "explain"], "").ok();
    assert_has(table, &["exit code 3", "limit 32Mi", "startupProbe"]);

    let waiting = &cluster.list("Pod", "sr-room")[0]["metadata"]["name"];
    begin_to_fail(
        cluster,
        "sr-room",
        &format!("v1.Pod {}: PodStuckScheduling", waiting.as_str().unwrap()),
    );
    settles("the agent's word", "failing no-node administrator", || {
        verdict(cluster, "sr-room")
    });
}

/// A rule, a Deployment that breaks it, its sound twin, and the cluster's words for why the first does not run.
fn never_running() -> Vec<(&'static str, Value, Value, &'static str)> {
    let container = |fields| deployment("app", fields, json!({}));
    let pod = |fields| deployment("app", json!({}), fields);
    let probe = |port| {
        container(json!({"readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1}}))
    };
    let memory = |amount| container(json!({"resources": {"limits": {"memory": amount}}}));
    let user = |id: u32| pod(json!({"securityContext": {"runAsNonRoot": true, "runAsUser": id}}));
    let system = |name| pod(json!({"os": {"name": name}}));
    let sysctl =
        |name| pod(json!({"securityContext": {"sysctls": [{"name": name, "value": "1"}]}}));
    let paused = |is_paused: bool| merged(pod(json!({})), json!({"spec": {"paused": is_paused}}));
    let apart = |replicas: u32| {
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "app"}}});
        let affinity =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        merged(
            pod(json!({"affinity": affinity})),
            json!({"spec": {"replicas": replicas}}),
        )
    };

    vec![
        ("probe-port", probe("web"), probe("http"), "probe errored"),
        (
            "tiny-amount",
            memory("512m"),
            memory("32Mi"),
            "no space left on device|FailedCreatePodSandBox",
        ),
        ("root", user(0), user(1000), "non-root policy"),
        (
            "os",
            system("windows"),
            system("linux"),
            "PodOSNotSupported",
        ),
        (
            "sysctl",
            sysctl("net.core.somaxconn"),
            sysctl("net.ipv4.tcp_syncookies"),
            "SysctlForbidden",
        ),
        ("paused", paused(true), paused(false), "DeploymentPaused"),
        ("apart", apart(4), apart(1), "anti-affinity"),
    ]
}

#[test]
#[ignore = "needs a kubelet"]
fn what_check_says_never_runs_does_not_and_its_twin_does() {
    let cluster = &Cluster::with_kubelet();
    let put = |namespace: &str, workload: &Value| {
        cluster.namespace(namespace);
        cluster.put(&merged(
            workload.clone(),
            json!({"metadata": {"namespace": namespace}}),
        ));
    };
    let is_ready = |namespace: &str| {
        let stored = cluster
            .get("Deployment", &format!("{namespace}/app"))
            .unwrap();
        stored["status"]["readyReplicas"] == stored["spec"]["replicas"]
    };

    for (rule, spoilt, twin, words) in never_running() {
        let is_found = |workload: &Value| {
            let findings = found("--instance-type A.GPU.H_1x", std::slice::from_ref(workload));
            findings
                .iter()
                .any(|one| one.ends_with(&format!(" instance/{rule}")))
        };
        assert!(is_found(&spoilt) && !is_found(&twin), "{rule}");

        let twins = format!("{rule}-twin");
        put(rule, &spoilt);
        put(&twins, &twin);

        until(words, || {
            let said = json!(["Event", "Pod", "Deployment"].map(|kind| cluster.list(kind, rule)))
                .to_string();
            words
                .split('|')
                .any(|one| said.contains(one))
                .then_some(())
                .ok_or(said)
        });
        assert!(!is_ready(rule), "{rule}");
        // The kubelet refuses some of them outright, and their controller would make more without end.
        cluster
            .delete("Deployment", &format!("{rule}/app"))
            .unwrap();
        settles(&twins, true, || is_ready(&twins));
    }
}
