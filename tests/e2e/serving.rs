//! The listener: start-up, limits, telemetry and shutdown. No cluster is needed.

use std::io::BufReader;
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::cluster::{scratch, write};
use crate::support::objects::{decode, merged, pod, review};
use crate::support::process::{finish, free_port, webhook};
use crate::support::server::{Server, probe};
use crate::support::wire::Wire;
use crate::support::{assert_has, binary, eventually, project, until};

fn small() -> String {
    review(&pod("sr-example/p")).to_string()
}

#[test]
fn dev_mode_prints_a_curl_line_that_comes_back_patched() {
    let folder = scratch();
    let mut command = Command::new(binary());
    let server = Server::spawn(
        command.args(["serve", "--dev"]).current_dir(&folder),
        folder.path(),
    )
    .ready();
    let line = until("the curl line", || {
        server
            .log()
            .lines()
            .find(|line| line.contains("curl "))
            .map(String::from)
            .ok_or("none")
    });
    let answer = finish(
        Command::new("sh").args(["-c", &line]).current_dir(&folder),
        "",
    )
    .ok();
    assert_has(
        decode(&serde_json::from_str::<Value>(&answer).unwrap()["response"]["patch"]),
        &["NVCF_FUNCTION_ID", "H100_1x"],
    );
}

#[test]
fn a_start_up_error_names_its_cause() {
    let folder = scratch();
    let start = |config: &str| {
        let path = write(folder.path(), "config.yaml", config);
        let output = finish(
            Command::new(binary()).env_clear().args(["--config", &path]),
            "",
        );
        assert_eq!(output.code, 2);
        output.err
    };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let free = free_port();
    assert_has(
        start("tls:\n  settelTime: 1s\n"),
        &["tls.settelTime: is not a setting; did you mean tls.settleTime?"],
    );
    assert_has(start("agent:\n  a: [\n"), &["config.yaml: line "]);
    assert_has(
        start(&format!(
            "webhook: {{svcAddress: '{}'}}",
            taken.local_addr().unwrap()
        )),
        &["cannot listen on 127.0.0.1:"],
    );
    assert_has(
        start(&format!("webhook: {{svcAddress: '127.0.0.1:{free}'}}")),
        &["there is no kubeconfig, and this is not a pod"],
    );
    assert_has(
        webhook(&["--config", "absent.yaml"], "").failed(),
        &["absent.yaml cannot be read"],
    );
}

#[test]
fn a_proxy_source_that_gives_no_answer_stops_start_up() {
    let folder = scratch();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = json!({"name": "a", "cluster": {"server": format!("http://{}", silent.local_addr().unwrap())}});
    let kubeconfig = json!({"current-context": "a", "clusters": [cluster], "contexts": [{"name": "a", "context": {"cluster": "a"}}]});
    let agent =
        json!({"kubeconfigPath": write(folder.path(), "kubeconfig", kubeconfig.to_string())});
    let mut server = Server::alone(
        json!({"agent": agent, "proxy": {"source": "openshift"}}),
        folder.path(),
    );
    assert_eq!(server.process.wait().code(), Some(2));
    assert_has(
        server.log(),
        &["cannot read the proxy's settings: the API server gave no answer in 30s"],
    );
}

#[test]
fn what_is_no_review_or_past_a_limit_is_refused_with_the_reason() {
    let folder = scratch();
    let server = Server::alone(json!({"server": {"bodyTimeout": "2s"}}), folder.path()).ready();
    let post = |body: &str| Wire::open(&server).post("/nvca-mutating-webhook", body);
    assert_has(post(""), &[" 400 ", "not JSON"]);
    assert_has(post("{}"), &[" 400 ", "it has no request"]);
    assert_has(
        post(&"[".repeat(1000)),
        &[" 400 ", "nested more than 120 levels"],
    );
    assert_has(
        post(&format!("[{}0]", "0,".repeat(1 << 20))),
        &[" 400 ", "more than 1048576 keys and values"],
    );
    assert_has(
        post(&" ".repeat((7 << 20) + 1)),
        &[" 413 ", "larger than 7 MiB"],
    );
    assert_has(
        Wire::open(&server)
            .announce("/validate", usize::MAX / 4)
            .receive(),
        &[" 413 "],
    );
    assert_has(
        Wire::open(&server)
            .announce("/validate", 10)
            .send("{")
            .receive(),
        &[" 408 ", "connection: close", "server.bodyTimeout"],
    );
    assert_has(
        Wire::open(&server).post("/mutate-something-new", "{}"),
        &[" 404 ", "upgrade nvca-webhook"],
    );
    assert_eq!(server.metric(r#"unknown_total{kind="route"}"#), 1.0);

    let chunked = |chunks: &[&str]| {
        let mut wire = Wire::open(&server);
        wire.send("POST /validate HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n");
        chunks
            .iter()
            .chain(&[""])
            .for_each(|chunk| _ = wire.send(format!("{:x}\r\n{chunk}\r\n", chunk.len())));
        wire.receive()
    };
    assert_has(
        chunked(&[&small()[..9], &small()[9..]]),
        &[r#""allowed":true"#],
    );
    assert_has(chunked(&[&*" ".repeat(1 << 20); 8]), &[" 413 "]);
}

#[test]
fn too_many_bytes_or_connections_are_shed_while_small_requests_and_probes_go_on() {
    let folder = scratch();
    let limits = json!({"maxBufferedMebibytes": 16, "maxConnections": 4, "bodyTimeout": "2m"});
    let server = Server::alone(json!({"server": limits}), folder.path()).ready();
    let mut hog = Wire::open(&server);
    hog.announce("/validate", 7 << 20)
        .send(" ".repeat((7 << 20) - 1));
    eventually("the slow sender", || {
        server.metric("buffered_bytes") == f64::from(7 << 20)
    });
    let mut wire = Wire::open(&server);
    assert_has(
        wire.post("/validate", &" ".repeat(2 << 20)),
        &[" 429 ", "retry-after: 1", "server.maxBufferedMebibytes"],
    );
    assert_has(wire.post("/validate", &small()), &[r#""allowed":true"#]);
    drop(hog);
    eventually("the bytes to be given back", || {
        wire.post("/validate", &(small() + &" ".repeat(2 << 20)))
            .contains(" 200 ")
    });

    let idle: Vec<_> = (0..3).map(|_| Wire::open(&server)).collect();
    assert_has(
        Wire::open(&server).post("/validate", &small()),
        &[" 429 ", "server.maxConnections", "connection: close"],
    );
    probe(server.port, "/readyz").unwrap();
    drop(idle);
    eventually("room", || {
        Wire::open(&server)
            .post("/validate", &small())
            .contains(" 200 ")
    });
}

#[test]
fn a_connection_that_never_shakes_hands_is_closed() {
    let folder = scratch();
    crate::support::pki::Ca::new("ca")
        .issue(&["localhost"])
        .write(&folder.path().join("certs"));
    let server = Server::with_files(
        json!({"server": {"handshakeTimeout": "100ms"}}),
        folder.path(),
    )
    .ready();
    assert_eq!(Wire::open(&server).receive(), "");
    eventually("the count", || {
        server.metric(r#"refusals_total{reason="handshake"}"#) == 1.0
    });
}

#[test]
fn an_old_connection_ends_with_connection_close() {
    let folder = scratch();
    let server =
        Server::alone(json!({"server": {"maxConnectionAge": "1s"}}), folder.path()).ready();
    let mut wire = Wire::open(&server);
    let last = until("the last answer", || {
        Some(wire.post("/validate", &small()))
            .filter(|answer| answer.contains("connection: close"))
            .ok_or("none")
    });
    assert_has(last, &[r#""allowed":true"#]);
    assert_eq!(wire.receive(), "");
}

#[test]
fn sigterm_goes_unready_keeps_serving_and_finishes_what_is_in_flight() {
    let folder = scratch();
    let mut server =
        Server::alone(json!({"server": {"shutdownDelay": "2m"}}), folder.path()).ready();
    let mut kept = Wire::open(&server);
    let mut idle = Wire::open(&server);
    let mut slow = Wire::open(&server);
    let body = small();
    assert!(!kept.post("/validate", &body).contains("connection: close"));
    idle.post("/validate", &body);
    slow.announce("/validate", body.len()).send(&body[..10]);

    server.process.signal("TERM");
    server.wait_until_unready("shutting down");
    assert_has(
        kept.post("/validate", &body),
        &["connection: close", r#""allowed":true"#],
    );
    assert_has(
        Wire::open(&server).post("/validate", &body),
        &[r#""allowed":true"#],
    );

    // SIGINT cuts the delay short.
    server.process.signal("INT");
    assert_eq!(idle.receive(), "");
    assert_has(slow.send(&body[10..]).receive(), &[r#""allowed":true"#]);
    assert!(server.process.wait().success());
}

#[test]
fn metrics_count_each_verdict_and_a_denial_logs_one_line_without_the_object() {
    for format in ["json", "text"] {
        let folder = scratch();
        let server = Server::alone(
            json!({"agent": {"logLevel": "trace"}, "telemetry": {"logFormat": format}}),
            folder.path(),
        )
        .ready();
        let secretive = merged(
            pod("sr-unknown/p"),
            json!({"spec": {"hostname": "hunter2"}}),
        );
        let denied = merged(
            review(&secretive),
            json!({"request": {"name": "two\nlines\u{1b}[31m"}}),
        );
        let mut wire = Wire::open(&server);
        assert_has(
            wire.post("/mutate-miniservice", &denied.to_string()),
            &[r#""allowed":false"#],
        );
        wire.post("/mutate-miniservice", &small());
        wire.post("/mutate-miniservice", "");
        assert_has(
            probe(server.port, "/metrics").unwrap(),
            &[
                r#"nvca_webhook_requests_total{webhook="/mutate-miniservice",code="200"} 2"#,
                r#"nvca_webhook_requests_total{webhook="/mutate-miniservice",code="400"} 1"#,
                r#"nvca_webhook_requests_in_flight{webhook="/mutate-miniservice"} 0"#,
                r#"nvca_webhook_latency_seconds_count{webhook="/mutate-miniservice"} 3"#,
                r#"nvca_webhook_verdicts_total{webhook="/mutate-miniservice",verdict="denied"} 1"#,
                r#"nvca_webhook_verdicts_total{webhook="/mutate-miniservice",verdict="patched"} 1"#,
            ],
        );
        let log = server.log();
        let lines: Vec<_> = log
            .lines()
            .filter(|line| line.contains("denied") || line.contains("lines"))
            .collect();
        assert!(
            lines.len() == 1
                && lines[0].contains("sr-unknown")
                && !log.contains("hunter2")
                && !log.contains('\u{1b}'),
            "{log}"
        );
        assert_eq!(
            serde_json::from_str::<Value>(lines[0]).is_ok(),
            format == "json"
        );
    }
}

#[test]
fn the_dashboard_the_alerts_and_the_manual_name_only_metrics_that_exist() {
    let source = std::fs::read_to_string(project("src/telemetry/metrics.rs")).unwrap();
    for file in [
        "examples/grafana-dashboard.json",
        "charts/nvca-webhook/templates/prometheusrule.yaml",
        "charts/nvca-standby/dashboard.json",
        "charts/nvca-standby/templates/prometheusrule.yaml",
        "docs/reference/monitoring.md",
    ] {
        let text = std::fs::read_to_string(project(file)).unwrap();
        let words = text.split(|c: char| !(c.is_ascii_alphanumeric() || c == '_'));
        let names: Vec<_> = words
            .filter_map(|word| word.strip_prefix("nvca_webhook_"))
            .filter(|name| !name.is_empty())
            .collect();
        assert!(!names.is_empty(), "{file}");
        names.iter().for_each(|name| {
            assert!(
                source.contains(&format!(
                    "{:?}",
                    name.trim_end_matches("_total").trim_end_matches("_bucket")
                )),
                "{file}: {name}"
            )
        });
    }
}

/// What a collector receives from a server with these variables, after one admission.
fn exported_span(variables: &[(&str, &str)]) -> String {
    let folder = scratch();
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", collector.local_addr().unwrap());
    let config =
        json!({"telemetry": {"otlpEndpoint": endpoint}, "server": {"shutdownDelay": "0s"}});
    let mut command = Server::command(&config, folder.path());
    command
        .arg("--cluster-state")
        .arg(project("examples/cluster-state.yaml"))
        .envs(variables.iter().copied());
    let server = Server::spawn(&mut command, folder.path()).ready();
    // As bytes, the two ids spell "0123456789abcdef" and "ABCDEFGH".
    let parent = "00-30313233343536373839616263646566-4142434445464748-01";
    let head = format!(
        "POST /validate HTTP/1.1\r\nHost: test\r\ntraceparent: {parent}\r\nContent-Length: {}\r\n\r\n",
        small().len()
    );
    Wire::open(&server).send(head + &small()).receive();
    server.process.signal("TERM");
    collector.set_nonblocking(true).unwrap();
    let (stream, _) = until("an export", || collector.accept());
    stream.set_nonblocking(false).unwrap();
    Wire(BufReader::new(stream)).receive()
}

#[test]
fn a_span_continues_the_api_servers_trace() {
    assert_has(
        exported_span(&[]),
        &[
            "POST /v1/traces",
            "0123456789abcdef",
            "ABCDEFGH",
            "/validate",
            "allowed",
        ],
    );
}

#[test]
fn opentelemetrys_variables_name_the_service() {
    for (variable, value, name) in [
        ("OTEL_SERVICE_NAME", "", "nvca-webhook"),
        ("OTEL_SERVICE_NAME", "gpu-east", "gpu-east"),
        (
            "OTEL_RESOURCE_ATTRIBUTES",
            "service.name=gpu-west",
            "gpu-west",
        ),
    ] {
        let export = exported_span(&[(variable, value)]);
        // In protobuf, two tags and two lengths lie between an attribute's key and its text.
        let (_, attribute) = export.split_once("service.name").unwrap();
        assert!(attribute[4..].starts_with(name), "{attribute:?}");
    }
}
