//! The signs of an agent that expects more than this server does.

use serde_json::{Value, json};

use crate::support::cluster::{client, scratch, write};
use crate::support::objects::*;
use crate::support::process::webhook;
use crate::support::server::Server;
use crate::support::{assert_has, project};

#[test]
fn each_sign_is_logged_and_counted_and_the_server_starts() {
    let folder = scratch();
    let agent = json!({"featureFlags": ["NodeCordonSignal"]});
    let mut command = Server::command(&json!({"agent": agent}), folder.path());
    command
        .args(["--utils-provenance-mode", "audit"])
        .args(["--utils-provenance-replicaset-controller-user", "system:a"])
        .args(["--utils-provenance-deployment-controller-user", "system:b"])
        .arg("--cluster-state")
        .arg(project("examples/cluster-state.yaml"));
    let server = Server::spawn(&mut command, folder.path()).ready();
    let role = json!({"metadata": {"labels": {"nvca.nvcf.nvidia.io/pod-role": "utils"}}});
    ask(
        &server,
        "/mutate-miniservice",
        &merged(pod("sr-example/utils-1"), role),
    );
    assert_eq!(server.metric(r#"unknown_total{kind="feature"}"#), 3.0);
    assert_has(
        server.log(),
        &["NodeCordonSignal", "pod-role", "/validate-utils-provenance"],
    );
}

#[test]
fn enforced_provenance_stops_start_up() {
    let output = webhook(
        &[
            "--config",
            "unread.yaml",
            "--utils-provenance-mode",
            "enforce",
        ],
        "",
    );
    assert_has(output.failed(), &["needs NVIDIA's server"]);
}

#[test]
fn the_files_storage_class_holds_only_where_the_metadata_asks_for_it() {
    let folder = scratch();
    let key = "nvca.nvcf.nvidia.io/storage-internalpersistentstorage-storage-class-name";
    let state = format!(
        "{}\n{}",
        metadata_config_map("sr-new", json!({"podAnnotations": {key: "fast"}})),
        metadata_config_map("sr-old", json!({}))
    );
    let storage = json!({"agent": {"internalPersistentStorage": {"storageClassName": " fast "}}});
    let mut command = Server::command(&storage, folder.path());
    command
        .arg("--cluster-state")
        .arg(write(folder.path(), "state.json", state));
    let server = Server::spawn(&mut command, folder.path()).ready();
    for (namespace, is_changed) in [("sr-new", true), ("sr-old", false), ("sr-absent", false)] {
        let fields = json!({"metadata": {"annotations": {key: "fast"}}, "spec": {"storageClassName": "slow"}});
        let claim = object(
            "PersistentVolumeClaim",
            &format!("{namespace}/data"),
            fields,
        );
        let answer = ask(&server, "/mutate-helm-persistent-storage", &claim);
        assert_eq!(answer["allowed"], true);
        assert_eq!(
            decode(&answer["patch"]).contains("fast"),
            is_changed,
            "{namespace}"
        );
    }
}

/// Without a certificate the server speaks plain HTTP.
fn ask(server: &Server, route: &str, object: &Value) -> Value {
    let request = client(None)
        .build()
        .unwrap()
        .post(format!("http://127.0.0.1:{}{route}", server.port));
    let text = request
        .body(review(object).to_string())
        .send()
        .unwrap()
        .text()
        .unwrap();
    serde_json::from_str::<Value>(&text).unwrap()["response"].take()
}
