//! Our server beside others, each started as the NVCA operator starts it.
//!
//! The servers take turns within each round, so that a ratio holds even where the machine's speed
//! drifts.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::measure::{geometric_mean, insecure, percentile};
use crate::support::cluster::{Cluster, write};
use crate::support::pki::Ca;
use crate::support::server::Server;
use crate::support::{binary, until};
use crate::workloads::{
    Pods, Run, VALIDATE, body, example_cluster, kilobytes, load, tenants_review,
};

const ROUNDS: usize = 3;

struct Contender {
    name: String,
    server: Server,
    /// CPU microseconds an admission, for each workload so far.
    costs: Vec<f64>,
}

impl Contender {
    /// Runs `binary` on the first core, with only the settings that NVIDIA's server has too.
    fn start(name: String, binary: &Path, cluster: &Cluster) -> Self {
        let folder = cluster.path("contenders");
        Ca::new("operator").issue_rsa(&["localhost"]).write(&folder);
        let config = json!({
            "agent": {"kubeconfigPath": cluster.kubeconfig},
            "cluster": {"attributes": ["KataRuntimeIsolation=true"]},
            "webhook": {"tlsCertFile": folder.join("tls.crt"), "tlsKeyFile": folder.join("tls.key")},
        });
        let mut command = Command::new("taskset");
        command
            .args(["-c", "0"])
            .arg(binary)
            .arg("--config")
            .arg(write(&folder, "config.yaml", config.to_string()))
            .env("POD_NAMESPACE", "default")
            .env("NO_PROXY", "*");
        let mut server = Server::spawn(&mut command, &folder);
        until(&name, || {
            assert!(server.process.exited().is_none(), "{}", server.log());
            insecure().get(server.url("/metrics")).send()
        });
        Self {
            name,
            server,
            costs: Vec::new(),
        }
    }

    /// A server that refuses the pod, or leaves it alone, would look fast for the wrong reason.
    fn wait_for_right_answer(&self, route: &str, pod: &Value) {
        until(&format!("{} to admit on {route}", self.name), || {
            let request = insecure()
                .post(self.server.url(route))
                .header("Content-Type", "application/json")
                .body(tenants_review(pod).to_string());
            let text = request.send().unwrap().text().unwrap();
            let answer: Value = serde_json::from_str(&text).unwrap_or_default();
            let is_patched = answer["response"]["patch"].is_string();
            let is_right =
                answer["response"]["allowed"] == true && is_patched == (route != VALIDATE);
            is_right.then_some(()).ok_or(text)
        });
    }
}

pub fn run(others: &[PathBuf]) {
    let cluster = example_cluster();
    let pods = Pods::from(&cluster);
    let mut contenders = vec![Contender::start("ours".into(), binary().as_ref(), &cluster)];
    for other in others {
        let name = other.display().to_string();
        contenders.push(Contender::start(name, other, &cluster));
    }

    println!("| Route | Review | Server | CPU µs | p99 ms |\n|---|---|---|---|---|");
    for (route, pod) in pods.workloads() {
        let body = body(&cluster.path(""), pod);
        let mut runs: Vec<Vec<Run>> = Vec::new();
        for contender in &contenders {
            contender.wait_for_right_answer(route, pod);
            runs.push(Vec::new());
        }
        for _ in 0..ROUNDS {
            for (contender, runs) in contenders.iter().zip(&mut runs) {
                runs.push(load(&contender.server, route, &body, &["-c8", "-D2"]));
            }
        }
        for (contender, runs) in contenders.iter_mut().zip(runs) {
            let cpu = percentile(runs.iter().map(|run| run.cpu_micros).collect(), 50);
            let p99 = percentile(runs.iter().map(|run| run.p99_millis).collect(), 50);
            let size = kilobytes(&body);
            let name = &contender.name;
            println!("| `{route}` | {size} KB | {name} | {cpu:.0} | {p99:.1} |");
            contender.costs.push(cpu);
        }
    }

    println!("\n| Server | CPU µs, geometric mean | Times ours | Peak MiB |\n|---|---|---|---|");
    let ours = geometric_mean(&contenders[0].costs);
    for contender in &contenders {
        let mean = geometric_mean(&contender.costs);
        let peak = contender.server.memory("VmHWM");
        let name = &contender.name;
        println!("| {name} | {mean:.0} | {:.2} | {peak:.1} |", mean / ours);
    }
}
