//! The signs of an agent that expects more than this server does.

use serde_json::json;

use crate::support::cluster::scratch;
use crate::support::process::webhook;
use crate::support::server::Server;
use crate::support::{assert_has, project};

#[test]
fn each_sign_is_logged_and_counted_and_the_server_starts() {
    let folder = scratch();
    let storage = json!({"enabled": true, "storageClassName": "fast"});
    let agent = json!({"featureFlags": ["NodeCordonSignal"], "internalPersistentStorage": storage});
    let mut command = Server::command(&json!({"agent": agent}), folder.path());
    command
        .args(["--utils-provenance-mode", "audit"])
        .args(["--utils-provenance-replicaset-controller-user", "system:a"])
        .args(["--utils-provenance-deployment-controller-user", "system:b"])
        .arg("--cluster-state")
        .arg(project("examples/cluster-state.yaml"));
    let server = Server::spawn(&mut command, folder.path()).ready();
    assert_eq!(server.metric(r#"unknown_total{kind="feature"}"#), 3.0);
    assert_has(
        server.log(),
        &[
            "NodeCordonSignal",
            "agent.internalPersistentStorage",
            "/validate-utils-provenance",
        ],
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
