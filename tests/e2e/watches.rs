//! The server's view of the cluster when the connection to the API server breaks.

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::objects::{decode, merged, metadata_config_map, object, pod, review};
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::wire::Wire;
use crate::support::{assert_has, eventually, settles};

const HEALTHY: &str = r#"watch_healthy{watch="metadata"}"#;

/// A plain HTTP server that reads the cluster through `port`, as a service account.
pub fn reader(cluster: &Cluster, port: u16) -> Server {
    reader_with(cluster, port, json!({}))
}

/// With more settings.
pub fn reader_with(cluster: &Cluster, port: u16, settings: Value) -> Server {
    cluster.namespace("reader");
    cluster.put(&object("ServiceAccount", "reader/reader", json!({})));
    cluster.grant(
        "system:serviceaccount:reader:reader",
        &["", "node.k8s.io"],
        &["configmaps", "namespaces", "nodes", "runtimeclasses"],
        &["get", "list", "watch"],
    );
    let config =
        json!({"agent": {"kubeconfigPath": cluster.kubeconfig_of("reader", "reader", port)}});
    let folder = cluster.path("");
    Server::spawn(
        &mut Server::command(&merged(config, settings), &folder),
        &folder,
    )
    .ready()
}

/// The server's `response` to a new pod in `namespace`.
pub fn admit(server: &Server, namespace: &str) -> Value {
    ask(
        server,
        "/mutate-miniservice",
        &pod(&format!("{namespace}/p")),
    )
}

/// The `response` of a plain HTTP server to a new object.
pub fn ask(server: &Server, route: &str, object: &Value) -> Value {
    let answer = Wire::open(server).post(route, &review(object).to_string());
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert_has(head, &[" 200 "]);
    serde_json::from_str::<Value>(body).unwrap()["response"].take()
}

#[track_caller]
pub fn assert_retryable(status: &Value, cause: &str) {
    assert_eq!(status["code"], 503, "{status}");
    assert_eq!(status["details"]["retryAfterSeconds"], 1);
    let message = status["message"].as_str().unwrap();
    assert!(
        message.starts_with("temporarily unavailable: "),
        "{message}"
    );
    assert!(!message.contains("forbidden:"), "{message}");
    assert_has(message, &[cause]);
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

    // A denial costs a function, so a failed look-up must not say that there is none.
    label("sr-2", "new");
    let status = admit(&server, "sr-2")["status"].take();
    assert_retryable(&status, "cannot reach the API server");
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

/// Stores a namespace's metadata with `entry` as a part of its `managedFields`, byte for byte.
fn store_with_managed_fields(cluster: &Cluster, namespace: &str, entry: &[u8]) {
    cluster.namespace(namespace);
    let mut config_map = metadata_config_map(namespace, json!({"labels": {"state": namespace}}));
    config_map["metadata"]["managedFields"] = json!([
        {"manager": "m", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1", "ENTRY": 0},
    ]);
    let text = config_map.to_string();
    let (before, after) = text.split_once(r#""ENTRY":0"#).unwrap();
    let body = [before.as_bytes(), entry, after.as_bytes()].concat();
    let stored = cluster.post_bytes(&format!("/api/v1/namespaces/{namespace}/configmaps"), body);
    assert!(stored.windows(entry.len()).any(|part| part == entry));
}

#[test]
fn no_object_that_the_api_server_stores_harms_a_watch_a_list_or_a_read() {
    let cluster = Cluster::start();
    let running = reader(&cluster, cluster.port);
    let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(300), "}".repeat(300));
    let entries = [
        b"\"fieldsV1\":{\"f:\xff\xfe\":{}}".to_vec(),
        format!(r#""fieldsV1":{deep}"#).into(),
        br#""time":"9999-12-31T23:59:59Z","fieldsType":"FieldsV1","fieldsV1":{"f:a":{}}"#.to_vec(),
    ];
    let namespaces = ["sr-bytes", "sr-depth", "sr-date"];
    for (namespace, entry) in namespaces.into_iter().zip(entries) {
        store_with_managed_fields(&cluster, namespace, &entry);
    }

    let started_later = reader(&cluster, cluster.port);
    for server in [running, started_later] {
        for namespace in namespaces {
            eventually("an answer from the watch", || {
                let reads = server.metric("live_reads_total");
                assert_has(decode(&admit(&server, namespace)["patch"]), &[namespace]);
                server.metric("live_reads_total") == reads
            });
        }
        assert!(!server.log().contains("cannot watch"));
    }
}
