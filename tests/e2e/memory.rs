//! The server's memory stays bounded whatever tenants write and send, and others are still served.

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, scratch};
use crate::support::objects::{decode, merged, metadata_config_map, pod, review};
use crate::support::server::Server;
use crate::support::wire::Wire;
use crate::support::{assert_has, eventually, until};
use crate::watches::{admit, reader};

#[track_caller]
fn assert_bounded(server: &Server) {
    let peak = server.memory("VmHWM");
    assert!(peak < 150.0, "{peak} MiB");
}

fn variables(count: usize, size: usize) -> Value {
    let variable = |i| json!({"name": format!("V{i}"), "value": "x".repeat(size)});
    json!({"envVars": Vec::from_iter((0..count).map(variable))})
}

#[test]
fn no_metadata_and_no_answer_takes_the_server_past_its_bound() {
    let cluster = Cluster::start();
    let store = |namespace: &str, metadata: Value| {
        cluster.namespace(namespace);
        cluster
            .create(&metadata_config_map(namespace, metadata))
            .unwrap();
    };
    let running = reader(&cluster, cluster.port);
    let nested = (0..50).fold(json!(0), |inner, _| json!({"": inner}));
    store(
        "sr-tiny",
        json!({"tolerations": [{"x": vec![nested; 4000]}]}),
    );
    for number in 0..24 {
        store(&format!("sr-large-{number:02}"), variables(3800, 220));
    }
    store("sr-wide", variables(60, 1000));
    store("sr-with-ordinary-metadata", variables(3, 10));

    let restarted = reader(&cluster, cluster.port);
    for server in [&running, &restarted] {
        let tiny = admit(server, "sr-tiny")["status"].take();
        assert_eq!(tiny["code"], 500);
        assert_has(tiny.to_string(), &["more than 20480 keys and values"]);
        // The first is kept; the last found no room, and is read for this admission.
        for namespace in ["sr-large-00", "sr-large-23"] {
            assert_has(decode(&admit(server, namespace)["patch"]), &["V3799"]);
        }
        assert_bounded(server);
    }
    let reads = restarted.metric("live_reads_total");
    assert_has(
        decode(&admit(&restarted, "sr-with-ordinary-metadata")["patch"]),
        &["V2"],
    );
    assert_eq!(restarted.metric("live_reads_total"), reads);

    // Each of these small reviews gets a patch of 6 MB, and nobody reads the answers yet.
    let containers = json!({"spec": {"containers": vec![json!({}); 100]}});
    let wide = review(&merged(pod("sr-wide/p"), containers)).to_string();
    let mut wires = Vec::from_iter((0..24).map(|_| Wire::open(&restarted)));
    let answered = || restarted.metric(r#"requests_total{webhook="/mutate-miniservice""#);
    let before = answered();
    for wire in &mut wires {
        wire.announce("/mutate-miniservice", wide.len()).send(&wide);
    }
    eventually("the answers", || answered() == before + 24.0);
    assert_eq!(
        admit(&restarted, "sr-with-ordinary-metadata")["allowed"],
        true
    );
    let codes = Vec::from_iter(
        wires
            .iter_mut()
            .map(|wire| wire.receive()[9..12].to_owned()),
    );
    for code in ["200", "429"] {
        assert!(codes.contains(&code.into()), "{codes:?}");
    }
    assert_bounded(&restarted);
}

#[test]
fn bodies_that_are_announced_or_stall_get_no_other_admission_refused() {
    let folder = scratch();
    let limits = json!({"maxBufferedMebibytes": 16, "bodyTimeout": "5m"});
    let server = Server::alone(json!({"server": limits}), folder.path()).ready();
    let size = 256 << 10;
    let mut hogs = Vec::from_iter((0..200).map(|_| Wire::open(&server)));
    for hog in &mut hogs {
        hog.announce("/validate", size);
    }
    eventually("the announcements", || {
        server.metric("requests_in_flight") == 200.0
    });
    assert_eq!(server.metric("buffered_bytes"), 0.0);

    // Together these take all of the budget that bodies may have.
    for hog in &mut hogs[..56] {
        hog.send(" ".repeat(size - 1));
    }
    eventually("a full budget", || {
        server.metric("buffered_bytes") == f64::from(14 << 20)
    });
    assert_eq!(admit(&server, "sr-example")["allowed"], true);

    // The API server repeats a 429, and must not send its next review into a closed connection.
    let given_way = until("a stalled body's answer", || {
        let has_answer = |hog: &&mut Wire| {
            hog.0.get_ref().set_nonblocking(true).unwrap();
            hog.0.get_ref().peek(&mut [0]).is_ok()
        };
        hogs.iter_mut()
            .find(has_answer)
            .map(Wire::receive)
            .ok_or("none")
    });
    assert_has(given_way, &[" 429 ", "retry-after: 1", "connection: close"]);
}
