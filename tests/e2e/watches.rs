//! The server's view of the cluster when the connection to the API server breaks.

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::objects::{decode, metadata_config_map, object, pod, review};
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::wire::Wire;
use crate::support::{assert_has, eventually, settles};

const HEALTHY: &str = r#"watch_healthy{watch="metadata"}"#;

/// A plain HTTP server that reads the cluster through `port`, as a service account.
pub fn reader(cluster: &Cluster, port: u16) -> Server {
    cluster.namespace("reader");
    cluster.put(&object("ServiceAccount", "reader/reader", json!({})));
    cluster.grant(
        "system:serviceaccount:reader:reader",
        &["", "node.k8s.io"],
        &["configmaps", "nodes", "runtimeclasses"],
        &["get", "list", "watch"],
    );
    let config =
        json!({"agent": {"kubeconfigPath": cluster.kubeconfig_of("reader", "reader", port)}});
    let folder = cluster.path("");
    Server::spawn(&mut Server::command(&config, &folder), &folder).ready()
}

/// The server's `response` to a new pod in `namespace`.
pub fn admit(server: &Server, namespace: &str) -> Value {
    let review = review(&pod(&format!("{namespace}/p")));
    let answer = Wire::open(server).post("/mutate-miniservice", &review.to_string());
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert_has(head, &[" 200 "]);
    serde_json::from_str::<Value>(body).unwrap()["response"].take()
}

#[test]
fn a_broken_watch_is_reported_and_resumed_and_a_mute_one_catches_up() {
    let cluster = Cluster::start();
    let label = |namespace: &str, value: &str| {
        cluster.namespace(namespace);
        cluster.put(&metadata_config_map(
            namespace,
            json!({"labels": {"state": value}}),
        ));
    };
    label("sr-1", "first");
    let network = Relay::to(&[cluster.port]);
    let server = reader(&cluster, network.port);
    let sees = |value: &str| decode(&admit(&server, "sr-1")["patch"]).contains(value);
    let lists = || {
        let audit = cluster.audit();
        audit
            .iter()
            .filter(|(call, _)| call.starts_with("list configmaps"))
            .count()
    };
    eventually("the first list", || lists() == 1);

    network.set_backends(Vec::new());
    network.sever(cluster.port);
    settles("the watch's health", 0.0, || server.metric(HEALTHY));
    assert!(sees("first"));

    // The agent gives up for good on a 403, so a failed look-up must not say that there is none.
    label("sr-2", "new");
    let status = admit(&server, "sr-2")["status"].take();
    assert_eq!(status["code"], 500);
    assert_has(
        status.to_string(),
        &["cannot reach the API server", "try again"],
    );
    assert_has(server.log(), &["cannot read a namespace's metadata"]);
    assert_eq!(server.metric("internal_denials_total"), 1.0);

    label("sr-1", "second");
    network.set_backends(vec![cluster.port]);
    eventually("the missed change", || sees("second"));
    assert_eq!(server.metric(HEALTHY), 1.0);

    network.mute();
    label("sr-1", "third");
    eventually("the change behind the mute connection", || sees("third"));
    assert_eq!(lists(), 1);
}
