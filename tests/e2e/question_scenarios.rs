//! `status`, `compare` and `explain` on real pods, beside stand-ins for the NVCA operator and its agent.

use serde_json::{Value, json};

use crate::explain::{fail, meet_a_passing_fault, wait_for_record};
use crate::outputs::assert_live;
use crate::standby::agent_config;
use crate::standby_scenarios::Operator;
use crate::status::says;
use crate::support::cluster::Cluster;
use crate::support::node::IMAGE;
use crate::support::objects::*;
use crate::support::{assert_has, eventually, until};

#[test]
#[ignore = "needs a kubelet"]
fn an_administrators_questions_get_true_answers() {
    let mut operator = Operator::install();
    for kind in ["nvcfbackends", "miniservices", "icmsrequests"] {
        operator.cluster.install_crds(kind);
    }
    operator.cluster.put(&object(
        "NVCFBackend",
        "nvca-system/backend",
        json!({"spec": {"version": "3.2.7"}}),
    ));
    is_it_working(&operator);
    is_the_swap_safe(&mut operator);
    operator.install_standby();
    why_did_it_fail(&operator);
}

fn is_it_working(operator: &Operator) {
    let cluster = &operator.cluster;
    let agent = operator.agent();
    let swapped = says(cluster, 0, "the image is swapped");
    assert_has(&swapped, &["a pod in functions was admitted in"]);
    assert!(!swapped.contains("Advice"), "{swapped}");

    cluster.edit(CONFIGURATIONS[0], "nvca", |configuration| {
        configuration["webhooks"][0]["timeoutSeconds"] = json!(2)
    });
    cluster.on_process(&agent, "webhook", "kill -STOP $PID");
    assert_has(
        says(cluster, 1, "3 of 3 tries"),
        &["NOT HEALTHY", "it is frozen"],
    );
    cluster.on_process(&agent, "webhook", "kill -CONT $PID");

    cluster.exec(&agent, "agent", "touch /unready").ok();
    says(cluster, 1, "the agent is not ready");
    cluster.exec(&agent, "agent", "rm /unready").ok();
    says(cluster, 0, "admissions work");

    operator.kubectl(&[
        "set",
        "image",
        "deployment/nvca",
        "webhook=local.test/missing:1",
    ]);
    assert_has(
        says(cluster, 1, "two agents are at work"),
        &[
            "the rollout is stuck",
            "local.test/missing:1",
            "nvca-webhook swap --undo",
        ],
    );
    operator.kubectl(&["rollout", "undo", "deployment/nvca"]);
    says(cluster, 0, "the operator is not running");
}

fn compare(cluster: &Cluster, code: i32, options: &[&str]) -> String {
    let output = cluster.run(
        &[
            &["nvca-webhook", "compare", "--image", IMAGE, "--yes"],
            options,
        ]
        .concat(),
        "",
    );
    assert_eq!(output.code, code, "{output:?}");
    output.out
}

fn is_the_swap_safe(operator: &mut Operator) {
    let cluster = &operator.cluster;
    assert_has(
        compare(cluster, 2, &[]),
        &["no function runs here", "compare/not-exercised"],
    );
    for function in ["a", "b", "c"] {
        let fields =
            json!({"metadata": {"labels": {"function-id": function}}, "spec": {"replicas": 0}});
        cluster.put(&merged(
            gpu_workload("Deployment", &format!("functions/{function}")),
            fields,
        ));
    }
    let report: Value = serde_json::from_str(&compare(cluster, 0, &["-o", "json"])).unwrap();
    assert_eq!(
        (&report["advice"], list(&report["functions"]).len()),
        (&json!("swap"), 3)
    );
    assert_eq!(
        report["routes"]["/nvca-mutating-webhook"]["equal"], 1,
        "one shape is sent once"
    );

    cluster.put(&agent_config("other-config", "PassthroughGPUEnabled"));
    operator.roll_agent("other-config");
    let text = compare(&operator.cluster, 1, &["--verbose"]);
    assert_has(
        text,
        &[
            "compare/different",
            "on /mutate-pod-enforcement, for Pod a-* of Deployment a in functions",
            "nvidia.com~1pgpu",
            "theirs: \"1\"",
        ],
    );
    assert!(!compare(&operator.cluster, 1, &[]).contains("theirs:"));

    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r"nvca-webhook-trial-\w{5}\b", "nvca-webhook-trial-gn9db");
    let line = format!("compare --image {IMAGE} --yes --verbose");
    settings.bind(|| assert_live(&operator.cluster, "compare", &line, &["text", "json"]));
}

fn why_did_it_fail(operator: &Operator) {
    let cluster = &operator.cluster;
    let explains = |id: &str, cause: &str| {
        until(cause, || {
            let output = cluster.run(&["nvca-webhook", "explain", id], "");
            if output.out.contains(cause) {
                Ok(output.out)
            } else {
                Err(output)
            }
        })
    };
    cluster.namespace("sr-1");
    meet_a_passing_fault(cluster, "sr-1");
    fail(cluster, "sr-1");
    wait_for_record(cluster, "passing-fault");
    eventually("both standbys' lines", || {
        operator
            .kubectl(&["logs", "-l", "nvca-webhook.io/standby"])
            .matches("an instance has failed")
            .count()
            == 2
    });
    cluster.delete("MiniService", "sr-1").unwrap();
    cluster.delete("Event", "sr-1/e").unwrap();
    assert_eq!(
        explains("f-sr-1", "failure/passing-fault")
            .matches("has failed")
            .count(),
        1
    );

    // A container function whose pod is denied.
    cluster.put(&object("ICMSRequest", "functions/sr-2", json!({})));
    let line = r#"time="2026-01-01T00:00:00Z" level=error msg="Failed to sync ICMS request, requeuing" error="admission webhook \"a.nvca.nvcf.nvidia.io\" denied the request: no" name=sr-2"#;
    cluster
        .exec(
            &operator.agent(),
            "agent",
            &format!("printf '%s\\n' '{line}' >>/log"),
        )
        .ok();
    explains("sr-2", "failure/nvca-rule");
}
