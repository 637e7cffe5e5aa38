//! Each command's whole output, in each of its formats. The manual's samples are these.

use std::process::Command;

use serde_json::json;

use crate::explain::{NO_ANSWER, begin_to_fail, warn};
use crate::guard_fixtures::{add_function, wait_for_guard, workload};
use crate::operator::Operator;
use crate::status::{agent, says};
use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::process::finish;
use crate::support::release::Release;
use crate::support::snapshot::assert_output;
use crate::support::{binary, project};

const REPORT_FORMATS: [&str; 5] = ["text", "json", "yaml", "sarif", "github"];
const ANSWER_FORMATS: [&str; 2] = ["text", "json"];

fn in_format(line: &str, format: &str) -> String {
    match format {
        "text" => line.into(),
        _ => format!("{line} -o {format}"),
    }
}

fn assert_offline(name: &str, line: &str, formats: &[&str]) {
    for format in formats {
        let line = in_format(line, format);
        let mut command = Command::new(binary());
        let output = finish(command.args(line.split(' ')).current_dir(project("")), "");
        assert_output(&format!("{name}-{format}"), &line, &output);
    }
}

pub fn assert_live(cluster: &Cluster, name: &str, line: &str, formats: &[&str]) {
    for format in formats {
        let line = in_format(line, format);
        let words = Vec::from_iter(["nvca-webhook"].into_iter().chain(line.split(' ')));
        assert_output(&format!("{name}-{format}"), &line, &cluster.run(&words, ""));
    }
}

#[test]
fn check_of_charts() {
    assert_offline(
        "check-sound",
        "check examples/chart --service entrypoint:8000",
        &["text"],
    );
    assert_offline(
        "check-verbose",
        "check examples/chart --verbose --policy default",
        &["text"],
    );
    assert_offline(
        "check-faulty",
        "check tests/fixtures/commands/faulty-chart",
        &REPORT_FORMATS,
    );
    assert_offline(
        "check-quiet",
        "check tests/fixtures/commands/faulty-chart --quiet",
        &["text"],
    );
}

#[test]
fn check_of_other_objects() {
    let files = "examples/no-limits.yaml tests/fixtures/commands/unreadable.yaml";
    assert_offline("check-refused", &format!("check {files}"), &REPORT_FORMATS);
    assert_offline(
        "check-colour",
        &format!("check {files} --color always"),
        &["text"],
    );
    let config = "--config tests/fixtures/commands/proxy-and-guard.yaml";
    assert_offline(
        "check-changed",
        &format!("check {config} examples/function.yaml"),
        &["text", "json"],
    );
}

#[test]
fn scan_of_two_functions() {
    let cluster = Cluster::start();
    for (namespace, function, spec) in [
        ("sr-1", "chat", json!({"hostIPC": true})),
        ("sr-2", "embed", json!({})),
    ] {
        add_function(&cluster, namespace, function);
        let pod = merged(pod(&format!("{namespace}/app")), json!({"spec": spec}));
        cluster.put(&workload("Deployment", &pod));
    }
    assert_live(&cluster, "scan", "scan --guard", &REPORT_FORMATS);
}

#[test]
fn status_beside_an_operator() {
    let operator = Operator::start("", true);
    let cluster = &operator.cluster;
    let config = json!({"data": {"config.yaml": "cluster: {attributes: [HostIsolation]}"}});
    cluster.put(&object("ConfigMap", "nvca-system/agent-config", config));
    cluster.put(&agent("3.2.7"));
    cluster.put(&metadata_config_map("sr-1", json!({})));
    crate::explain::with_agents_kinds(cluster);
    crate::explain::add_instance(cluster, "sr-1");
    says(cluster, 0, "1 instance: 1 well");
    assert_live(cluster, "status", "status", &ANSWER_FORMATS);

    cluster.delete(CONFIGURATIONS[1], "nvca").unwrap();
    cluster
        .delete("Secret", "nvca-system/nvca-webhook-tls-server-certs")
        .unwrap();
    assert_live(cluster, "status-broken", "status", &["text"]);
}

#[test]
fn explain_of_a_failing_instance() {
    let cluster = Cluster::start();
    cluster.install_crds("miniservices");
    cluster.install_crds("icmsrequests");
    cluster.namespace("sr-1");
    warn(&cluster, "sr-1", NO_ANSWER);
    begin_to_fail(
        &cluster,
        "sr-1",
        "apps/v1.StatefulSet a: terminal error event(s)",
    );
    assert_live(&cluster, "explain", "explain", &ANSWER_FORMATS);
}

#[test]
fn explain_of_a_pod() {
    let values = json!({"cluster": {"attributes": ["TimeSlicingGPUEnabled"]}, "guard": {"mode": "enforce"},
        "proxy": {"source": "static", "httpProxy": "http://proxy.example:3128"}});
    let release = Release::install(Cluster::start(), values);
    let cluster = &release.cluster;
    add_function(cluster, "sr-1", "chat");
    wait_for_guard(cluster, "sr-1");
    cluster.create(&pod("sr-1/app")).unwrap();

    // The proxy's fingerprint is keyed, and so differs in each cluster.
    let mut settings = insta::Settings::clone_current();
    settings.add_filter(r#""[0-9a-f]{16}""#, r#""0123456789abcdef""#);
    settings.bind(|| {
        assert_live(
            cluster,
            "explain-pod",
            "explain -n sr-1 pod/app",
            &ANSWER_FORMATS,
        )
    });
}
