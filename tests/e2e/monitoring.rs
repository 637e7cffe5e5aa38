//! What an administrator who has only the standby is told: its record of failures, and its dashboard.

use std::process::Command;

use serde_json::{Value, json};

use crate::explain::{NO_ANSWER, SECRET, begin_to_fail, fail, warn};
use crate::standby::{HOST, Setup};
use crate::status::install_shield;
use crate::support::chart::Chart;
use crate::support::cluster::{Cluster, client, write};
use crate::support::objects::*;
use crate::support::process::{Process, free_port};
use crate::support::server::Server;
use crate::support::{assert_has, eventually, project, settles, until};

#[test]
fn a_standby_records_a_failure_and_each_query_of_its_dashboard_has_data() {
    let setup = Setup::new();
    let cluster = &setup.cluster;
    // The kind does not exist yet, so the record's watch fails.
    let standby = setup.standby("agent");
    until("the routes", || cluster.dry_run(&pod("functions/p")));
    cluster.install_crds("miniservices");

    cluster.put(&function_namespace("sr-1", "miniservice"));
    warn(cluster, "sr-1", NO_ANSWER);
    begin_to_fail(
        cluster,
        "sr-1",
        "apps/v1.StatefulSet a: terminal error event(s)",
    );
    eventually("the events to be listed", || {
        cluster
            .audit()
            .iter()
            .any(|(call, _)| call.starts_with("list events"))
    });
    install_shield(cluster);
    fail(cluster, "sr-1");
    settles("the count", 1.0, || {
        standby.metric(r#"instance_failures_total{cause="passing-fault"}"#)
    });
    assert_has(standby.log(), &["an instance has failed", "a.example.com"]);
    assert!(!standby.log().contains(SECRET));

    setup.ca.issue(&[HOST]).write(&cluster.path("certs"));
    let agent = Server::with_files(json!({}), &cluster.path("")).ready();
    setup.agent_pod("agent", agent.port, true);
    let port = free_port();
    let _prometheus = start_prometheus(cluster, port, &standby, &agent);
    for query in queries() {
        until(&query, || {
            cluster.dry_run(&pod("functions/p"))?;
            // The shield refuses it.
            _ = cluster.create(&crate::shield::event("sr-1", NO_ANSWER));
            let found = self::query(port, &query)?;
            let has_a_number = found.iter().any(|series| series["value"][1] != "NaN");
            has_a_number.then_some(()).ok_or(json!(found).to_string())
        });
    }

    cluster
        .run(
            &[
                "kubectl",
                "delete",
                "crd",
                "miniservices.nvca.nvcf.nvidia.io",
            ],
            "",
        )
        .ok();
    settles("the watch's end", 0.0, || {
        standby.metric(r#"watch_healthy{watch="miniservices"}"#)
    });
    standby.wait_until_ready();
}

fn standbys_objects(values: Value) -> Vec<Value> {
    Chart::at(project("charts/nvca-standby")).objects(&values)
}

/// Those of the panels, with values for the variables.
fn queries() -> Vec<String> {
    let objects = standbys_objects(json!({"dashboard": {"enabled": true}}));
    let config_map = objects
        .iter()
        .find(|one| one["metadata"]["labels"]["grafana_dashboard"] == "1")
        .unwrap();
    let dashboard: Value =
        serde_json::from_str(config_map["data"]["nvca-standby.json"].as_str().unwrap()).unwrap();
    let targets = list(&dashboard["panels"])
        .iter()
        .flat_map(|panel| list(&panel["targets"]));
    let queries = Vec::from_iter(targets.map(|target| {
        target["expr"]
            .as_str()
            .unwrap()
            .replace("$cluster", "a")
            .replace("$service", "nvca-standby")
    }));
    assert!(queries.len() > 5);
    queries
}

/// The series that the Prometheus on `port` finds.
pub fn query(port: u16, query: &str) -> Result<Vec<Value>, String> {
    let url = reqwest::Url::parse_with_params(
        &format!("http://127.0.0.1:{port}/api/v1/query"),
        [("query", query)],
    );
    let answer = client(None)
        .build()
        .unwrap()
        .get(url.unwrap())
        .send()
        .and_then(|answer| answer.text());
    let answer: Value =
        serde_json::from_str(&answer.map_err(|error| error.to_string())?).unwrap_or_default();
    Ok(list(&answer["data"]["result"]).to_vec())
}

/// It labels its target as the Prometheus operator would from the chart's monitors.
fn job(service: &str, scheme: &str, port: u16) -> Value {
    let target = json!({"targets": [format!("127.0.0.1:{port}")], "labels": {"cluster": "a", "service": service}});
    json!({"job_name": service, "scheme": scheme, "tls_config": {"insecure_skip_verify": true}, "static_configs": [target]})
}

pub fn api_servers_job(cluster: &Cluster) -> Value {
    let kubeconfig: Value =
        serde_json::from_slice(&std::fs::read(&cluster.kubeconfig).unwrap()).unwrap();
    let token = json!({"authorization": {"credentials": kubeconfig["users"][0]["user"]["token"]}, "scrape_interval": "3s"});
    merged(job("kubernetes", "https", cluster.port), token)
}

fn start_prometheus(cluster: &Cluster, port: u16, standby: &Server, agent: &Server) -> Process {
    let jobs = [
        job("nvca-standby", "http", standby.probes),
        job("nvca", "https", agent.port),
        api_servers_job(cluster),
    ];
    let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs});
    run_prometheus(cluster, port, &config)
}

pub fn run_prometheus(cluster: &Cluster, port: u16, config: &Value) -> Process {
    let mut command = Command::new("prometheus");
    command
        .arg(format!(
            "--config.file={}",
            write(&cluster.path(""), "prometheus.yaml", config.to_string())
        ))
        .arg(format!(
            "--storage.tsdb.path={}",
            cluster.path("series").display()
        ))
        .arg(format!("--web.listen-address=127.0.0.1:{port}"));
    Process::spawn(&mut command, &cluster.path("prometheus.log"))
}

#[test]
fn the_record_and_the_agents_scrape_leave_nothing_when_they_are_off() {
    let text = |is_on: bool| {
        let values = json!({"failureRecord": {"enabled": is_on}, "serviceMonitor": {"enabled": true, "agentServer": is_on}});
        json!(standbys_objects(values)).to_string()
    };
    let parts = [
        "miniservices",
        "icmsrequests",
        "nvca-webhook.io/failure-record",
        "events",
        "PodMonitor",
        r#""NVCA_STANDBY_RECORD_FAILURES","value":"true""#,
    ];
    assert_has(text(true), &parts);
    let off = text(false);
    assert_eq!(parts.map(|part| off.contains(part)), [false; 6]);
}
