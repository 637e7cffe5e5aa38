//! One large StatefulSet, whose pods the real controller makes. A single failed admission would cost the function.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::contender::Contender;
use crate::measure::timed;
use crate::operator::{CpuLimit, register};
use crate::support::cluster::Cluster;
use crate::support::objects::{gpu_workload, merged, tolerates_gpus};
use crate::workloads::example_cluster;

const SIZES: [u64; 2] = [400, 2_000];
const NAMESPACE: &str = "sr-example";
/// What managed clusters give their controllers. The default of 20 would hide the webhook's share.
const CALLS_A_SECOND: u32 = 100;
const PATIENCE: Duration = Duration::from_secs(15 * 60);

/// What answers the API server.
enum Webhook<'a> {
    None,
    Unlimited(&'a Path),
    Limited(&'a Path, &'a CpuLimit),
}

struct Crowd {
    time: Duration,
    /// Each is an event over which the agent would purge the function.
    failures: u64,
    api_server_cpu: Duration,
    webhook_cpu: Duration,
    throttled_periods: u64,
}

pub fn run(others: &[PathBuf]) {
    let limit = match CpuLimit::new() {
        Ok(limit) => limit,
        Err(error) => return println!("Not measured, since limiting CPU needs root: {error}"),
    };
    let binaries = Contender::binaries(others);

    println!(
        "| Pods | Server | Time | ÷ no webhook | Failed | API server's CPU | Server's CPU | Throttled periods |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for pods in SIZES {
        let floor = measure(pods, &Webhook::None);
        let print = |name: &str, crowd: &Crowd| {
            println!(
                "| {pods} | {name} | {:.1?} | {:.2} | {} | {:.1?} | {:.1?} | {} |",
                crowd.time,
                crowd.time.div_duration_f64(floor.time),
                crowd.failures,
                crowd.api_server_cpu,
                crowd.webhook_cpu,
                crowd.throttled_periods,
            );
        };
        print("no webhook", &floor);
        // What this adds to the floor is no fault of the limit's.
        print(
            "ours, with no limit",
            &measure(pods, &Webhook::Unlimited(&binaries[0].1)),
        );
        for (name, binary) in &binaries {
            print(name, &measure(pods, &Webhook::Limited(binary, &limit)));
        }
    }
}

/// Each gets a cluster of its own, which has no connection to the webhook yet and no pods of an earlier one.
fn measure(pods: u64, webhook: &Webhook) -> Crowd {
    let mut cluster = example_cluster();
    cluster.run_controllers_at("statefulset", CALLS_A_SECOND);
    create_pods(&cluster, "warm-up", 20);

    let (contender, limit) = match *webhook {
        Webhook::None => (None, None),
        Webhook::Unlimited(binary) => (
            Some(Contender::start("ours".into(), binary, &cluster)),
            None,
        ),
        Webhook::Limited(binary, limit) => {
            let contender = Contender::start(binary.display().to_string(), binary, &cluster);
            limit.apply_to(contender.server.process.id());
            (Some(contender), Some(limit))
        }
    };
    if let Some(contender) = &contender {
        register(&cluster, contender);
    }

    let throttled_periods = || limit.map_or(0, CpuLimit::throttled_periods);
    let throttled_before = throttled_periods();
    let work = || {
        cluster
            .api_server()
            .cpu_during(|| timed(|| create_pods(&cluster, "crowd", pods)).1)
    };
    let ((time, api_server_cpu), webhook_cpu) = match &contender {
        Some(contender) => contender.server.process.cpu_during(work),
        None => (work(), Duration::ZERO),
    };

    let last = cluster.get("Pod", &format!("{NAMESPACE}/crowd-{}", pods - 1));
    assert_eq!(tolerates_gpus(&last.unwrap()), contender.is_some());
    Crowd {
        time,
        failures: failures(&cluster),
        api_server_cpu,
        webhook_cpu,
        throttled_periods: throttled_periods() - throttled_before,
    }
}

/// Returns once the last pod is stored.
fn create_pods(cluster: &Cluster, name: &str, pods: u64) {
    let place = format!("{NAMESPACE}/{name}");
    let spec = json!({"spec": {"replicas": pods, "podManagementPolicy": "Parallel"}});
    cluster
        .create(&merged(gpu_workload("StatefulSet", &place), spec))
        .unwrap();

    let deadline = Instant::now() + PATIENCE;
    while cluster.get("StatefulSet", &place).unwrap()["status"]["replicas"] != pods {
        assert!(Instant::now() < deadline, "{name} did not get its pods");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// By the API server's count of calls that got no answer. The controller drops most of its events.
fn failures(cluster: &Cluster) -> u64 {
    let metrics = cluster
        .run(&["kubectl", "get", "--raw", "/metrics"], "")
        .ok();
    let rejections = metrics
        .lines()
        .filter(|line| line.starts_with("apiserver_admission_webhook_rejection_count{"));
    rejections
        .filter(|line| !line.contains("marker-"))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}
