//! Passing trouble of the server's own, and facts that its watches have yet to deliver.

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::objects::{
    decode, function_namespace, merged, metadata_config_map, pod, review,
};
use crate::support::pki::Ca;
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::{assert_has, eventually};
use crate::watches::{admit, ask, assert_retryable, reader_with};

#[test]
fn a_denial_never_rests_on_a_watch_alone() {
    let cluster = Cluster::start();
    let owned_by = |account: &str| json!({"metadata": {"labels": {"nca-id": account}}});
    cluster.put(&merged(
        function_namespace("sr-1", "miniservice"),
        owned_by("old"),
    ));
    cluster.put(&metadata_config_map("sr-1", json!({})));
    cluster.put(&function_namespace("sr-2", "miniservice"));
    cluster.put(&metadata_config_map("sr-2", json!("broken")));
    let network = Relay::to(&[cluster.port]);
    let server = reader_with(
        &cluster,
        network.port,
        json!({"guard": {"mode": "enforce"}}),
    );
    let judge = |fields: Value| ask(&server, "/validate-guard", &merged(pod("sr-1/p"), fields));
    assert_eq!(judge(owned_by("old"))["allowed"], true);

    // A connection that is idle now would swallow a read too, and is given up on.
    network.mute();
    let toleration = json!({"key": "CriticalAddonsOnly", "operator": "Exists"});
    cluster.patch("Namespace", "sr-1", owned_by("new")).unwrap();
    cluster.put(&metadata_config_map(
        "sr-1",
        json!({"tolerations": [toleration]}),
    ));
    cluster.put(&metadata_config_map(
        "sr-2",
        json!({"labels": {"state": "mended"}}),
    ));
    let legal = merged(
        owned_by("new"),
        json!({"spec": {"tolerations": [toleration]}}),
    );
    let is_allowed = |answer: &Value| {
        if answer["allowed"] == false {
            assert_retryable(&answer["status"], "did not answer in time");
        }
        answer["allowed"] == true
    };
    let hurried = merged(pod("sr-1/p"), legal);
    eventually("the legal pod", || {
        is_allowed(&ask(&server, "/validate-guard?timeout=1s", &hurried))
    });
    eventually("the mended metadata", || {
        is_allowed(&admit(&server, "sr-2"))
    });
    assert_has(decode(&admit(&server, "sr-2")["patch"]), &["mended"]);
    assert_eq!(judge(owned_by("another"))["status"]["code"], 403);
    assert_eq!(
        judge(owned_by("old"))["allowed"],
        true,
        "the watch is still behind"
    );

    network.set_backends(Vec::new());
    network.sever(cluster.port);
    assert_retryable(
        &judge(owned_by("new"))["status"],
        "cannot read the Namespace",
    );
    let privileged = merged(owned_by("new"), json!({"spec": {"hostPID": true}}));
    assert_eq!(judge(privileged)["status"]["code"], 403);
}

#[test]
fn a_handshake_waits_for_the_first_certificate() {
    let folder = crate::support::cluster::scratch();
    std::fs::create_dir(folder.path().join("certs")).unwrap();
    let settings = json!({"server": {"handshakeTimeout": "60s"}});
    let server = Server::with_files(settings, folder.path());
    eventually("the listener", || server.log().contains("listening"));
    let client = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true);
    let url = server.url("/validate");
    let request = client
        .build()
        .unwrap()
        .post(url)
        .body(review(&pod("sr-1/p")).to_string());
    let early = std::thread::spawn(move || request.send().unwrap().status());
    // The other one is that of this scrape.
    eventually("the dial", || {
        server.metric("connections") == 2.0 || early.is_finished()
    });
    Ca::new("late")
        .issue(&["localhost"])
        .write(&folder.path().join("certs"));
    assert_eq!(early.join().unwrap(), 200);
}
