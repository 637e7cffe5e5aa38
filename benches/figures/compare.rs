//! What an admission costs our server and others.
//!
//! The servers take turns within each round, so that a ratio holds even where the machine's speed
//! drifts.

use std::path::PathBuf;

use crate::contender::Contender;
use crate::measure::{geometric_mean, percentile};
use crate::workloads::{Pods, Run, body, example_cluster, kilobytes, load};

const ROUNDS: usize = 3;

pub fn run(others: &[PathBuf]) {
    let cluster = example_cluster();
    let pods = Pods::from(&cluster);
    let mut contenders = Contender::start_all(others, &cluster);
    // For each contender, the CPU microseconds of each workload.
    let mut costs = vec![Vec::new(); contenders.len()];

    println!("| Route | Review | Server | CPU µs | p99 ms |\n|---|---|---|---|---|");
    for (route, pod) in pods.workloads() {
        let body = body(&cluster.path(""), pod);
        for contender in &mut contenders {
            contender.wait_for_right_answer(route, pod);
        }
        let run = |contender: &Contender| load(&contender.server, route, &body, &["-c8", "-D2"]);
        let rounds: [Vec<Run>; ROUNDS] =
            std::array::from_fn(|_| contenders.iter().map(run).collect());
        for (index, Contender { name, .. }) in contenders.iter().enumerate() {
            let median = |pick: fn(&Run) -> f64| {
                percentile(rounds.iter().map(|round| pick(&round[index])).collect(), 50)
            };
            let cpu = median(|run| run.cpu_micros);
            let p99 = median(|run| run.p99_millis);
            let size = kilobytes(&body);
            println!("| `{route}` | {size} KB | {name} | {cpu:.0} | {p99:.1} |");
            costs[index].push(cpu);
        }
    }

    println!("\n| Server | CPU µs, geometric mean | Times ours | Peak MiB |\n|---|---|---|---|");
    let ours = geometric_mean(&costs[0]);
    for (Contender { name, server, .. }, costs) in contenders.iter().zip(&costs) {
        let mean = geometric_mean(costs);
        let peak = server.memory("VmHWM");
        println!("| {name} | {mean:.0} | {:.2} | {peak:.1} |", mean / ours);
    }
}
