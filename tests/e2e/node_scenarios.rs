//! What one node cannot show: where replicas land, a drain, and a node that loses power. They need kind's three nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::standby::NAMESPACE;
use crate::standby_scenarios::Operator;
use crate::support::cluster::Cluster;
use crate::support::load::Load;
use crate::support::node::node_of;
use crate::support::objects::*;
use crate::support::process::run;
use crate::support::release::Release;
use crate::support::{Background, eventually, settles};

/// Connections stay open, as they do by default.
fn install_main_chart() -> Release {
    Release::install(
        Cluster::with_kubelet(),
        json!({"server": {"maxConnectionAge": "5m"}}),
    )
}

/// The same. A connection that ends early would uncover an idle one to a dead node, which the API server
/// otherwise closes after 90 s.
fn install_standby() -> Operator {
    let operator = Operator::install();
    operator.install_standby_with(json!({}));
    operator
}

fn replicas(cluster: &Cluster) -> Vec<Value> {
    cluster.pods_of(NAME, NAME)
}

fn standbys(cluster: &Cluster) -> Vec<Value> {
    let mut pods = cluster.pods_of(NAMESPACE, "nvca");
    pods.retain(|pod| pod["spec"]["containers"][0]["name"] == "standby");
    pods
}

#[track_caller]
fn assert_apart(pods: &[Value]) {
    let nodes = BTreeSet::from_iter(pods.iter().map(node_of));
    assert_eq!(nodes.len(), 2, "{nodes:?}");
}

fn wait_for_two_elsewhere(node: &str, pods: impl Fn() -> Vec<Value>) {
    let serves_elsewhere =
        |pod: &&Value| node_of(pod) != node && condition(pod, "Ready")["status"] == "True";
    settles("two ready replicas on other nodes", 2, || {
        pods().iter().filter(serves_elsewhere).count()
    });
}

/// A node that takes no pods until this is dropped.
struct Drained<'a>(&'a Cluster, &'a str);

impl<'a> Drained<'a> {
    fn new(cluster: &'a Cluster, node: &'a str) -> Self {
        let drained = Self(cluster, node);
        let options = [
            "--ignore-daemonsets",
            "--delete-emptydir-data",
            "--force",
            "--timeout=3m",
        ];
        cluster
            .run(&[&["kubectl", "drain", node], &options[..]].concat(), "")
            .ok();
        drained
    }
}

impl Drop for Drained<'_> {
    fn drop(&mut self) {
        self.0.run(&["kubectl", "uncordon", self.1], "");
    }
}

/// A node that does nothing and answers no packet until this is dropped. A node of kind's that was
/// really stopped may not start again.
struct Powerless<'a>(&'a Cluster, &'a str);

impl<'a> Powerless<'a> {
    fn new(cluster: &'a Cluster, node: &'a str) -> Self {
        let powerless = Self(cluster, node);
        powerless.drop_packets("--insert");
        run("docker", ["pause", node], "").ok();
        powerless
    }

    fn drop_packets(&self, verb: &str) {
        for (chain, side) in [("PREROUTING", "-i"), ("POSTROUTING", "-o")] {
            let rule = [
                "iptables", "-t", "mangle", verb, chain, side, "eth0", "-j", "DROP",
            ];
            run("docker", [&["exec", self.1], &rule[..]].concat(), "").ok();
        }
    }
}

impl Drop for Powerless<'_> {
    fn drop(&mut self) {
        run("docker", ["unpause", self.1], "");
        self.drop_packets("--delete");
        let node = format!("node/{}", self.1);
        self.0.run(
            &[
                "kubectl",
                "wait",
                "--for=condition=Ready",
                &node,
                "--timeout=2m",
            ],
            "",
        );
    }
}

#[test]
#[ignore = "needs kind"]
fn a_drain_fails_no_admission_of_the_main_charts() {
    let release = install_main_chart();
    let cluster = &release.cluster;
    let pods = replicas(cluster);
    assert_apart(&pods);

    let load = release.load();
    let node = node_of(&pods[0]);
    let _drained = Drained::new(cluster, node);
    wait_for_two_elsewhere(node, || replicas(cluster));
    println!("{} admissions, none failed", load.assert_no_failure());
}

#[test]
#[ignore = "needs kind"]
fn with_the_standby_a_drain_of_the_agents_node_fails_no_admission() {
    let operator = install_standby();
    let cluster = &operator.cluster;
    assert_apart(&standbys(cluster));

    let load = Load::start(cluster, Default::default());
    let agent = cluster.get("Pod", &operator.agent()).unwrap();
    let _drained = Drained::new(cluster, node_of(&agent));
    wait_for_two_elsewhere(node_of(&agent), || standbys(cluster));
    println!("{} admissions, none failed", load.assert_no_failure());
}

/// Both charts at once, since Kubernetes takes nearly a minute to notice. Each pod needs both to answer.
#[test]
#[ignore = "needs kind"]
fn no_admission_fails_once_kubernetes_has_noticed_that_the_agents_node_lost_power() {
    let operator = install_standby();
    let release = install_main_chart();
    let cluster = &release.cluster;
    let agent = cluster.get("Pod", &operator.agent()).unwrap();
    let node = node_of(&agent);
    let mut lost = [replicas(cluster), standbys(cluster), vec![agent.clone()]].concat();
    lost.retain(|pod| node_of(pod) == node);
    assert_eq!(lost.len(), 3, "one replica, one standby and the agent");
    release.load().assert_no_failure();

    // The API server learns that an open connection is dead only by trying it, so pods keep coming.
    let clients = Vec::from_iter((0..24).map(|_| {
        let api = cluster.api.clone();
        Background::every(Duration::from_secs(1), move || {
            _ = api.dry_run(&pod("functions/meanwhile"))
        })
    }));
    let _powerless = Powerless::new(cluster, node);
    wait_until_no_service_leads_to(cluster, &lost);
    drop(clients);

    let load = release.load();
    // By default Kubernetes would wait for 300 s, which is past the patience of these two.
    wait_for_two_elsewhere(node, || replicas(cluster));
    wait_for_two_elsewhere(node, || standbys(cluster));
    println!("{} admissions, none failed", load.assert_no_failure());
}

/// By kube-proxy's rules on the API server's own node.
fn wait_until_no_service_leads_to(cluster: &Cluster, pods: &[Value]) {
    let node = cluster.api_servers_node();
    eventually("Kubernetes to notice", || {
        std::thread::sleep(Duration::from_secs(1));
        let rules = run("docker", ["exec", &node, "iptables-save", "-t", "nat"], "").ok();
        assert!(
            rules.contains("KUBE-SVC"),
            "kube-proxy does not use these tables"
        );
        let is_listed = |pod: &Value| {
            rules.contains(&format!("-> {}:", pod["status"]["podIP"].as_str().unwrap()))
        };
        !pods.iter().any(is_listed)
    });
}
