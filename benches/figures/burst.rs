//! Many pods at once through a real API server that has no connection to the webhook yet.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::contender::{Contender, SERVICE};
use crate::measure::{in_parallel, timed};
use crate::support::cluster::Cluster;
use crate::support::objects::{CONFIGURATIONS, WORKLOAD_TYPE, encode, object, tolerates_gpus};
use crate::support::{assert_has, eventually};
use crate::workloads::{ROUTES, VALIDATE, example_cluster, function_pod};

const PODS: usize = 200;
const CLIENTS: usize = 32;

/// A control group with the operator's limit of 200m: 20 ms of CPU in each 100 ms.
struct CpuLimit(PathBuf);

impl CpuLimit {
    /// Fails without root.
    fn new() -> std::io::Result<Self> {
        let is_v1 = PathBuf::from("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists();
        let (root, file) = match is_v1 {
            true => ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"),
            false => ("/sys/fs/cgroup", "cpu.max"),
        };
        let group = PathBuf::from(format!("{root}/nvca-webhook-{}", std::process::id()));
        std::fs::create_dir(&group)?;
        let limit = Self(group);
        std::fs::write(limit.0.join(file), "20000")?;
        Ok(limit)
    }

    fn apply_to(&self, process: u32) {
        std::fs::write(self.0.join("cgroup.procs"), process.to_string()).unwrap();
    }
}

impl Drop for CpuLimit {
    fn drop(&mut self) {
        _ = std::fs::remove_dir(&self.0);
    }
}

/// Registers the contender's routes, and waits for them without opening a connection to it.
fn register(cluster: &Cluster, contender: &Contender) {
    let port = contender.server.port;
    let entry = |name: &str, path: &str, resource: &str| {
        let service = json!({"namespace": "default", "name": SERVICE, "port": port, "path": path});
        json!({
            "name": format!("{name}.nvca.example"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {"service": service, "caBundle": encode(&contender.ca)},
            "namespaceSelector": {"matchLabels": {WORKLOAD_TYPE: "miniservice"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}],
        })
    };
    let (validating, mutating) = ROUTES.into_iter().partition(|route| *route == VALIDATE);
    // A call for each of these kinds fails at once, and so shows that its configuration is in force.
    let markers = [("ConfigMap", "configmaps"), ("Secret", "secrets")];
    let routes: [Vec<&str>; 2] = [mutating, validating];
    for (index, kind) in CONFIGURATIONS.into_iter().enumerate() {
        let (marker_kind, marker_resource) = markers[index];
        let marker_name = format!("marker-{port}");
        let mut marker = entry(&marker_name, "/", marker_resource);
        marker["clientConfig"]["service"]["name"] = json!("absent");
        let mut entries: Vec<Value> = routes[index]
            .iter()
            .map(|route| entry(&route[1..], route, "pods"))
            .collect();
        entries.push(marker);
        cluster.put(&object(kind, "nvca", json!({"webhooks": entries})));
        eventually("the configuration", || {
            let answer = cluster.dry_run(&object(marker_kind, "sr-example/marker", json!({})));
            answer.is_err_and(|message| message.contains(&marker_name))
        });
    }
}

struct Burst {
    seconds: f64,
    /// Pods for which a call to the webhook failed.
    failed: usize,
}

impl std::fmt::Display for Burst {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:.1} s, {} failed", self.seconds, self.failed)
    }
}

fn burst(cluster: &Cluster, namespace: &str) -> Burst {
    let pod = function_pod(namespace, 3, 45);
    let failed = AtomicUsize::new(0);
    let create = |_| match cluster.dry_run(&pod) {
        Ok(stored) => assert_eq!(tolerates_gpus(&stored), namespace != "default"),
        Err(message) => {
            // Any other error is the benchmark's own.
            assert_has(message, &["failed calling webhook"]);
            failed.fetch_add(1, Ordering::Relaxed);
        }
    };
    let ((), time) = timed(|| in_parallel(CLIENTS, 0..PODS, create));
    Burst {
        seconds: time.as_secs_f64(),
        failed: failed.into_inner(),
    }
}

pub fn run(others: &[PathBuf]) {
    let limit = match CpuLimit::new() {
        Ok(limit) => limit,
        Err(error) => return println!("Not measured, since limiting CPU needs root: {error}"),
    };
    let cluster = example_cluster();
    let service = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    cluster.put(&object("Service", &format!("default/{SERVICE}"), service));
    // The API server is slower at first.
    burst(&cluster, "default");

    println!("| Server | No webhook | Cold | Warm | Cold ÷ no webhook |");
    println!("|---|---|---|---|---|");
    for contender in Contender::start_all(others, &cluster) {
        limit.apply_to(contender.server.process.id());
        register(&cluster, &contender);
        let without = burst(&cluster, "default");
        let cold = burst(&cluster, "sr-example");
        let warm = burst(&cluster, "sr-example");
        let name = &contender.name;
        let ratio = cold.seconds / without.seconds;
        println!("| {name} | {without} | {cold} | {warm} | {ratio:.1} |");
    }
}
