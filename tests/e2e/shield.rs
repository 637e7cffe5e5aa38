//! The shield, with the real controllers, while our own server is down or asks them to try again.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::chart::Chart;
use crate::support::cluster::Cluster;
use crate::support::objects::{
    condition, function_namespace, gpu_workload, list, metadata_config_map, object,
};
use crate::support::pki::Ca;
use crate::support::process::free_port;
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::{assert_has, eventually, project, settles};
use crate::watches::reader_with;

const KINDS: [&str; 4] = ["Deployment", "ReplicaSet", "StatefulSet", "Job"];
const DOWN: &str = r#"Internal error occurred: failed calling webhook "a.example.com": EOF"#;
const DENIED: &str = r#"admission webhook "a.example.com" denied the request: "#;

fn shielded(mode: &str) -> Cluster {
    let cluster = Cluster::start_with(&[
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ]);
    let mode = format!("--set=mode={mode}");
    cluster
        .run(
            &[
                "helm",
                "install",
                "nvca-shield",
                "charts/nvca-shield",
                &mode,
            ],
            "",
        )
        .ok();
    cluster.put(&function_namespace("sr-events", "miniservice"));
    eventually("the policies", || is_hidden(&cluster, "sr-events", DOWN));
    cluster
}

pub fn event(namespace: &str, message: &str) -> Value {
    let about = json!({"kind": "StatefulSet", "name": "a", "namespace": namespace});
    let fields = json!({"type": "Warning", "reason": "FailedCreate", "message": message, "involvedObject": about});
    object("Event", &format!("{namespace}/e"), fields)
}

/// As NVCA's agent judges an event.
fn is_failure(event: &Value) -> bool {
    let reason = event["reason"].as_str().unwrap();
    matches!(
        reason,
        "FailedCreate" | "FailedUpdate" | "ReplicaSetCreateError"
    ) || event["message"].as_str().unwrap().contains("forbidden:")
}

fn is_hidden(cluster: &Cluster, namespace: &str, message: &str) -> bool {
    match cluster.dry_run(&event(namespace, message)) {
        Ok(stored) => !is_failure(&stored),
        Err(refusal) => {
            assert_has(refusal, &["nvca-shield"]);
            true
        }
    }
}

/// The kinds in a namespace for which the agent would now purge the function.
fn failed_kinds(cluster: &Cluster, namespace: &str) -> Vec<&'static str> {
    let events = cluster.list("Event", namespace);
    let has_failed = |kind: &&str| {
        let name = kind.to_lowercase();
        let Ok(stored) = cluster.get(kind, &format!("{namespace}/{name}")) else {
            return false;
        };
        let mut own = events
            .iter()
            .filter(|event| event["involvedObject"]["name"] == name);
        own.any(is_failure)
            || condition(&stored, "ReplicaFailure")["status"] == "True"
            || condition(&stored, "Progressing")["status"] == "False"
    };
    KINDS.into_iter().filter(has_failed).collect()
}

/// Has the API server send one namespace's new `resource` to `/mutate-miniservice` on `port`.
fn register(cluster: &Cluster, ca: &Ca, namespace: &str, resource: &str, port: u16) {
    let url = format!("https://localhost:{port}/mutate-miniservice");
    let entry = json!({
        "name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": url, "caBundle": crate::support::objects::encode(ca.pem())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}],
    });
    cluster.put(&object(
        "MutatingWebhookConfiguration",
        namespace,
        json!({"webhooks": [entry]}),
    ));
}

/// How often a policy of the shield has acted on `subject`, by the API server's own count.
fn times_acted(cluster: &Cluster, subject: &str) -> f64 {
    let metrics = cluster
        .run(&["kubectl", "get", "--raw", "/metrics"], "")
        .ok();
    let policy = format!(r#"policy="nvca-shield-{subject}""#);
    let counts = metrics
        .lines()
        .filter(|line| line.contains("admission_policy_check_total") && line.contains(&policy));
    counts
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

fn functions_outlive_our_outage(mode: &str) {
    let mut cluster = shielded(mode);
    let ca = Ca::new("webhook");
    ca.issue(&["localhost"]).write(&cluster.path("certs"));
    let files = json!({"tlsCertFile": cluster.path("certs/tls.crt"), "tlsKeyFile": cluster.path("certs/tls.key")});
    let serve = |port| -> Server { reader_with(&cluster, port, json!({"webhook": files})) };
    let working = serve(cluster.port);
    let its_network = Relay::to(&[cluster.port]);
    let cut_off = serve(its_network.port);
    its_network.set_backends(Vec::new());
    its_network.sever(cluster.port);
    let service_of_none = Relay::to(&[free_port()]);

    for (namespace, resource, port) in [
        ("sr-down", "pods", service_of_none.port),
        ("sr-no-replicaset", "replicasets", service_of_none.port),
        ("sr-retrying", "pods", cut_off.port),
        ("sr-denied", "pods", working.port),
    ] {
        cluster.put(&function_namespace(namespace, "miniservice"));
        if namespace != "sr-denied" {
            cluster.put(&metadata_config_map(namespace, json!({})));
        }
        register(&cluster, &ca, namespace, resource, port);
        let kinds = if resource == "pods" {
            &KINDS[..]
        } else {
            &KINDS[..1]
        };
        for kind in kinds {
            cluster.put(&gpu_workload(
                kind,
                &format!("{namespace}/{}", kind.to_lowercase()),
            ));
        }
    }
    let last = crate::support::objects::pod("sr-denied/p");
    eventually("the entries", || cluster.dry_run(&last).is_err());
    let events_before = times_acted(&cluster, "events");
    cluster.run_controllers("deployment,replicaset,statefulset,job");

    // A lasting denial must still fail its function.
    settles("the denied", KINDS, || failed_kinds(&cluster, "sr-denied"));
    // A controller's client tries eleven times before it gives up, and each kind has then begun again.
    eventually("the retries to run out", || {
        cut_off.metric("retryable_answers_total") > 4.0 * 13.0
    });
    eventually("the shield to have seen each sign", || {
        times_acted(&cluster, "events") >= events_before + 9.0
            && ["replicasets", "deployments"]
                .iter()
                .all(|sign| times_acted(&cluster, sign) > 0.0)
    });
    let passing = [("sr-down", 4), ("sr-no-replicaset", 1), ("sr-retrying", 4)];
    for (namespace, _) in passing {
        assert_eq!(failed_kinds(&cluster, namespace), [""; 0], "{namespace}");
    }

    service_of_none.set_backends(vec![working.port]);
    its_network.set_backends(vec![cluster.port]);
    for (namespace, pods) in passing {
        // Any change of a workload ends its controller's back-off.
        for kind in KINDS {
            for stored in cluster.list(kind, namespace) {
                let place = format!(
                    "{namespace}/{}",
                    stored["metadata"]["name"].as_str().unwrap()
                );
                cluster
                    .patch(
                        kind,
                        &place,
                        json!({"metadata": {"labels": {"woken": "true"}}}),
                    )
                    .unwrap();
            }
        }
        settles("the pods", pods, || cluster.list("Pod", namespace).len());
        assert_eq!(failed_kinds(&cluster, namespace), [""; 0], "{namespace}");
    }
    let renamed = cluster
        .list("Event", "sr-retrying")
        .into_iter()
        .any(|event| event["reason"] == "AdmissionUnavailable");
    assert_eq!(renamed, mode == "rewrite");
    only_a_passing_message_of_a_helm_function_is_hidden(&cluster);
    if mode == "rewrite" {
        a_repeated_event_is_judged_by_its_new_message(&cluster);
        a_deployment_keeps_its_stored_progress(&cluster);
    }
}

fn only_a_passing_message_of_a_helm_function_is_hidden(cluster: &Cluster) {
    let of_claim = "Create Claim v-a-0 for Pod a-0 in StatefulSet a failed error: ";
    let of_claims = "create Pod a-0 in StatefulSet a failed error: [failed to create PVC v-a-0: ";
    for (message, hidden) in [
        (
            format!("(combined from similar events): Error creating job: {DOWN}"),
            true,
        ),
        (format!("{of_claim}{DOWN}: forbidden: by a proxy"), true),
        (
            format!("{of_claims}{DENIED}temporarily unavailable: a]"),
            true,
        ),
        (format!("Error creating: {DENIED}hostPath /{DOWN}"), false),
        (
            format!("Error creating: {DENIED}a\n{DENIED}temporarily unavailable: a"),
            false,
        ),
        (
            r#"Error creating: pods "a" is forbidden: exceeded quota"#.into(),
            false,
        ),
    ] {
        assert_eq!(
            is_hidden(cluster, "sr-events", &message),
            hidden,
            "{message}"
        );
    }
    assert!(!is_hidden(cluster, "default", DOWN));
}

fn a_repeated_event_is_judged_by_its_new_message(cluster: &Cluster) {
    cluster.create(&event("sr-events", DOWN)).unwrap();
    let repeat = |message: String| {
        cluster
            .patch("Event", "sr-events/e", json!({"message": message}))
            .unwrap()
    };
    assert!(!is_failure(&repeat(format!(
        "{DOWN}: forbidden: by a proxy"
    ))));
    assert_eq!(
        repeat(format!("{DENIED}it is privileged"))["reason"],
        "FailedCreate"
    );
}

fn a_deployment_keeps_its_stored_progress(cluster: &Cluster) {
    let place = "sr-down/deployment";
    let stored = condition(&cluster.get("Deployment", place).unwrap(), "Progressing");
    let message = format!(r#"Failed to create new replica set "a": {DOWN}"#);
    let failed = json!([{"type": "Progressing", "status": "False", "message": message}]);
    let path = crate::support::cluster::path("Deployment", place) + "/status?dryRun=All";
    let written = cluster.call(
        Method::PATCH,
        &path,
        Some(&json!({"status": {"conditions": failed}})),
    );
    let written = written.unwrap();
    assert_eq!(stored["status"], "True");
    assert_eq!(list(&written["status"]["conditions"]), [stored]);
}

#[test]
fn functions_outlive_our_outage_when_the_shield_rewrites() {
    functions_outlive_our_outage("rewrite");
}

#[test]
fn functions_outlive_our_outage_when_the_shield_refuses() {
    functions_outlive_our_outage("refuse");
}

#[test]
fn auto_rewrites_only_where_that_is_stable_and_the_shield_is_policies_that_fail_open() {
    let chart = Chart::at(project("charts/nvca-shield"));
    let render = |mode: &str, served: &str| {
        let served = format!("--api-versions=admissionregistration.k8s.io/{served}AdmissionPolicy");
        let line = [
            "template",
            chart.folder.to_str().unwrap(),
            &served,
            &format!("--set=mode={mode}"),
        ];
        crate::support::process::run("helm", line, "")
    };
    for (mode, served, made) in [
        ("auto", "v1/Mutating", "v1 Mutating"),
        ("auto", "v1beta1/Mutating", "v1 Validating"),
        ("rewrite", "v1beta1/Mutating", "v1beta1 Mutating"),
        ("refuse", "v1/Mutating", "v1 Validating"),
    ] {
        let objects = crate::support::objects::yaml_objects(&render(mode, served).ok());
        assert!(objects.len() >= 6);
        for object in objects {
            let [version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap());
            assert_has(
                format!("{version} {kind}"),
                &[&format!("/{made}AdmissionPolicy")],
            );
            assert!(kind.ends_with("Binding") || object["spec"]["failurePolicy"] == "Ignore");
        }
    }
    assert_has(
        render("rewrite", "v1/Validating").failed(),
        &["set mode=refuse"],
    );
}
