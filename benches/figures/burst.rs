//! Many pods at once through a real API server that has no connection to the webhook yet.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::contender::Contender;
use crate::measure::{in_parallel, timed};
use crate::operator::{CpuLimit, register};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::objects::tolerates_gpus;
use crate::workloads::{example_cluster, function_pod};

const PODS: usize = 200;
const CLIENTS: usize = 32;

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
