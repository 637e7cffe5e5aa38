//! The pods that the benchmarks send, and the load generator that sends them.

use std::path::Path;

use serde_json::{Value, json};

use crate::measure::{percentile, timed};
use crate::support::cluster::{Cluster, write};
use crate::support::objects::{merged, object, pod, review};
use crate::support::process::run;
use crate::support::project;
use crate::support::server::Server;

pub const MINISERVICE: &str = "/mutate-miniservice";
pub const VALIDATE: &str = "/validate";
/// The routes that a Helm function's pod goes through.
pub const ROUTES: [&str; 5] = [
    MINISERVICE,
    "/mutate-pod-nodeaffinity",
    "/mutate-pod-enforcement",
    "/nvca-mutating-webhook",
    VALIDATE,
];

/// A cluster that holds examples/cluster-state.yaml, with its function in `sr-example`.
pub fn example_cluster() -> Cluster {
    let cluster = Cluster::start();
    cluster.apply(&std::fs::read_to_string(project("examples/cluster-state.yaml")).unwrap());
    let account = "sr-example/miniservice-instance-permissions";
    cluster.put(&object("ServiceAccount", account, json!({})));
    cluster
}

/// A function's pod, with so many containers and so many variables in each.
pub fn function_pod(namespace: &str, containers: usize, variables: usize) -> Value {
    let env: Vec<_> = (0..variables)
        .map(|i| json!({"name": format!("FUNCTION_SETTING_{i}"), "value": format!("a-value-of-ordinary-length-{i}")}))
        .collect();
    let resources = json!({"limits": {"cpu": "2", "memory": "4Gi", "nvidia.com/gpu": "1"}});
    let containers: Vec<_> = (0..containers)
        .map(|i| json!({"name": format!("c{i}"), "image": "app:1", "env": env, "resources": resources}))
        .collect();
    merged(
        pod(&format!("{namespace}/p")),
        json!({"spec": {"containers": containers}}),
    )
}

/// Three sizes of pod as an API server sends them, with its defaults and `managedFields`.
pub struct Pods {
    pub small: Value,
    pub usual: Value,
    pub large: Value,
}

impl Pods {
    pub fn from(cluster: &Cluster) -> Self {
        let stored = |containers, variables| {
            let pod = function_pod("default", containers, variables);
            cluster.dry_run(&pod).unwrap()
        };
        Self {
            small: stored(1, 0),
            usual: stored(3, 45),
            large: stored(14, 45),
        }
    }

    /// The eight pairs of route and pod that a mean is taken over.
    pub fn workloads(&self) -> Vec<(&'static str, &Value)> {
        let mut workloads = ROUTES.map(|route| (route, &self.usual)).to_vec();
        workloads.push((MINISERVICE, &self.small));
        workloads.push((VALIDATE, &self.small));
        workloads.push((MINISERVICE, &self.large));
        workloads
    }
}

/// The review for a pod that the function in `sr-example` creates.
pub fn tenants_review(pod: &Value) -> Value {
    let pod = merged(
        pod.clone(),
        json!({"metadata": {"namespace": "sr-example"}}),
    );
    let request = json!({
        "name": pod["metadata"]["name"],
        "kind": {"version": "v1"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "userInfo": {"username": "system:serviceaccount:sr-example:miniservice-instance-permissions"},
    });
    merged(review(&pod), json!({"request": request}))
}

/// Writes that review to a file, and returns its path.
pub fn body(folder: &Path, pod: &Value) -> String {
    write(folder, "review.json", tenants_review(pod).to_string())
}

pub fn kilobytes(path: &str) -> u64 {
    std::fs::metadata(path).unwrap().len() / 1000
}

pub struct Run {
    pub cpu_micros: f64,
    pub per_second: f64,
    pub p99_millis: f64,
}

/// Sends `body` over HTTP/1.1 from the second core. `shape` holds h2load's options for how much.
pub fn load(server: &Server, route: &str, body: &str, shape: &[&str]) -> Run {
    let url = format!("https://127.0.0.1:{}{route}", server.port);
    // h2load appends to it.
    let log = write(Path::new(body).parent().unwrap(), "requests.log", "");
    let mut line = vec!["-c", "1", "h2load", "--h1", "-d", body, "--log-file", &log];
    line.extend(["-H", "Content-Type: application/json", &url]);
    line.extend(shape);

    let ((report, took), cpu) = server
        .process
        .cpu_during(|| timed(|| run("taskset", line, "").ok()));
    assert!(
        report.contains(" 0 4xx, 0 5xx") && report.contains(" 0 failed"),
        "{report}"
    );

    // A line holds a request's start, its status, and its duration in microseconds.
    let millis: Vec<_> = std::fs::read_to_string(&log)
        .unwrap()
        .lines()
        .map(|line| line.split('\t').nth(2).unwrap().parse::<f64>().unwrap() / 1e3)
        .collect();
    let count = millis.len() as f64;
    Run {
        cpu_micros: cpu.as_secs_f64() * 1e6 / count,
        per_second: count / took.as_secs_f64(),
        p99_millis: percentile(millis, 99),
    }
}
