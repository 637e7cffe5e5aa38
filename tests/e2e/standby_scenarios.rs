//! The standby's chart on real pods, beside stand-ins for the NVCA operator and its agent.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::standby::{
    AGENT_LABELS, NAMESPACE, agent_config, configurations, register, rsa_4096, store,
};
use crate::support::cluster::Cluster;
use crate::support::load::Load;
use crate::support::node::{IDLE, IMAGE, SHELL_IMAGE, place_of};
use crate::support::objects::*;
use crate::support::pki::Ca;
use crate::support::{assert_has, eventually, settles, until};

const STANDBY_LABEL: &str = "nvca-webhook.io/standby";
/// Connections end soon, so that the load goes to every pod behind the Service in turn.
const CONNECTION_AGE: (&str, &str) = ("NVCA_SERVER_MAX_CONNECTION_AGE", "300ms");
/// How long the stand-in for the operator takes from one bundle to the other.
const BETWEEN_WRITES: Duration = Duration::from_secs(1);

/// The cluster, with the objects that the operator would make.
pub struct Operator {
    pub cluster: Cluster,
    rollouts: u32,
}

impl Operator {
    pub fn install() -> Self {
        let cluster = Cluster::with_kubelet();
        cluster.namespace(NAMESPACE);
        cluster.put(&function_namespace("functions", "pod_spec"));
        cluster.put(&object("ServiceAccount", "nvca-system/nvca", json!({})));
        cluster.grant(
            "system:serviceaccount:nvca-system:nvca",
            &["", "node.k8s.io", "admissionregistration.k8s.io"],
            &[
                "secrets",
                "configmaps",
                "nodes",
                "runtimeclasses",
                "mutatingwebhookconfigurations",
                "validatingwebhookconfigurations",
            ],
            &["get", "list", "watch"],
        );
        let ports = json!([
            {"name": "nvca", "port": 8000, "targetPort": "http"},
            {"name": "webhooks", "port": 8443, "targetPort": "webhook-https"},
        ]);
        let spec = json!({"selector": *AGENT_LABELS, "ports": ports});
        cluster.put(&object(
            "Service",
            "nvca-system/nvca",
            json!({"spec": spec}),
        ));
        let ca = Ca::new("first");
        store(&cluster, &rsa_4096(&ca));
        register(&cluster, &ca, 8443);
        cluster.put(&agent_config("agent-config", ""));
        let mut operator = Self {
            cluster,
            rollouts: 0,
        };
        operator.roll_agent("agent-config");
        operator
            .cluster
            .wait_for_kube_proxy("nvca-system/nvca", 8443);
        until("the routes", || {
            operator.cluster.dry_run(&pod("functions/p"))
        });
        operator
    }

    /// Replaces the agent's pod with one whose server reads the ConfigMap `config`.
    pub fn roll_agent(&mut self, config: &str) {
        self.rollouts += 1;
        let agent = json!({
            "name": "agent", "image": SHELL_IMAGE, "imagePullPolicy": "Never",
            "command": ["sh", "-c", format!("httpd -p 8000; touch /log; tail -f /log & {IDLE}")],
            "ports": [{"name": "http", "containerPort": 8000}],
            "readinessProbe": {
                "exec": {"command": ["test", "!", "-e", "/unready"]},
                "initialDelaySeconds": 3, "periodSeconds": 1, "timeoutSeconds": 5,
                "failureThreshold": 1,
            },
        });
        let webhook = json!({
            "name": "webhook", "image": IMAGE, "imagePullPolicy": "Never",
            "args": ["/usr/bin/webhook-server", "--config", "/var/run/nvca/config.yaml"],
            "env": [
                {"name": "POD_NAMESPACE", "value": NAMESPACE},
                {"name": CONNECTION_AGE.0, "value": CONNECTION_AGE.1},
            ],
            "ports": [{"name": "webhook-https", "containerPort": 8443}],
            "volumeMounts": [{"name": "config", "mountPath": "/var/run/nvca"}],
        });
        let template = json!({
            "metadata": {"labels": *AGENT_LABELS, "annotations": {"rollout": self.rollouts.to_string()}},
            "spec": {
                "serviceAccountName": "nvca",
                "containers": [agent, webhook],
                "volumes": [{"name": "config", "configMap": {"name": config}}],
            },
        });
        let spec = json!({"selector": {"matchLabels": *AGENT_LABELS}, "template": template});
        self.cluster.put(&object(
            "Deployment",
            "nvca-system/nvca",
            json!({"metadata": {"labels": *AGENT_LABELS}, "spec": spec}),
        ));
        self.kubectl(&["rollout", "status", "deployment/nvca", "--timeout=3m"]);
    }

    /// Writes a new CA's Secret and then its bundles, and returns how long admissions failed.
    fn replace_ca(&self, name: &str) -> Duration {
        let ca = Ca::new(name);
        let load = self.load();
        store(&self.cluster, &rsa_4096(&ca));
        spread(&load);
        load.assert_no_failure();

        let began = Instant::now();
        let mut gap = Duration::ZERO;
        std::thread::scope(|scope| {
            let writes = scope.spawn(|| {
                let configurations = configurations(&ca, 8443);
                self.cluster.put(&configurations[0]);
                std::thread::sleep(BETWEEN_WRITES);
                self.cluster.put(&configurations[1]);
            });
            let mut in_a_row = 0;
            eventually("admissions to work again", || {
                if self.cluster.dry_run(&pod("functions/p")).is_err() {
                    gap = began.elapsed();
                    in_a_row = 0;
                }
                in_a_row += u32::from(writes.is_finished());
                in_a_row > 20
            });
        });
        gap
    }

    pub fn install_standby(&self) {
        self.install_standby_with(
            json!({"extraEnv": [{"name": CONNECTION_AGE.0, "value": CONNECTION_AGE.1}]}),
        );
    }

    pub fn install_standby_with(&self, values: Value) {
        let (repository, tag) = IMAGE.split_once(':').unwrap();
        let image = json!({"repository": repository, "tag": tag, "pullPolicy": "Never"});
        let values = merged(json!({"image": image}), values);
        let install = ["helm", "install", "nvca-standby", "charts/nvca-standby"];
        let line = [&install[..], &["-n", NAMESPACE, "--wait", "-f", "-"]].concat();
        self.cluster.run(&line, &values.to_string()).ok();
    }

    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let line = [&["kubectl", "-n", NAMESPACE], arguments].concat();
        self.cluster.run(&line, "").ok()
    }

    fn load(&self) -> Load {
        Load::start(&self.cluster, Default::default())
    }

    fn places(&self, standbys: bool) -> Vec<String> {
        let pods = self.cluster.pods_of(NAMESPACE, "nvca");
        let is_standby = |pod: &Value| pod["metadata"]["labels"][STANDBY_LABEL].is_string();
        let picked = pods.iter().filter(|pod| is_standby(pod) == standbys);
        picked.map(place_of).collect()
    }

    fn standbys(&self) -> Vec<String> {
        self.places(true)
    }

    pub fn agent(&self) -> String {
        self.places(false).remove(0)
    }

    /// Waits until the Service has this many ready endpoints for the port of that name.
    #[track_caller]
    fn wait_for_endpoints(&self, port: &str, count: usize) {
        settles("the Service's endpoints", count, || {
            let mut slices = self.cluster.list("EndpointSlice", NAMESPACE);
            slices.retain(|slice| list(&slice["ports"]).iter().any(|p| p["name"] == port));
            let endpoints = slices.iter().flat_map(|slice| list(&slice["endpoints"]));
            endpoints
                .filter(|endpoint| endpoint["conditions"]["ready"] == true)
                .count()
        });
    }

    /// Takes the agent's pod out of the Service, so that every review goes to a standby.
    fn make_agent_unready(&self, load: &Load) {
        self.cluster
            .exec(&self.agent(), "agent", "touch /unready")
            .ok();
        self.wait_for_endpoints("webhooks", 2);
        spread(load);
    }

    fn status(&self) -> String {
        self.cluster.run(&["nvca-webhook", "status"], "").out
    }

    /// The sum of one column of the table in `status`.
    fn compared(&self, result: &str) -> u64 {
        let json = self
            .cluster
            .run(&["nvca-webhook", "status", "-o", "json"], "");
        let status: Value = serde_json::from_str(&json.out).unwrap();
        let routes = status["installations"][0]["standby"]["routes"].as_object();
        routes
            .unwrap()
            .values()
            .map(|tally| tally[result].as_u64().unwrap())
            .sum()
    }

    #[track_caller]
    fn wait_for_status(&self, part: &str) -> String {
        until(part, || match self.status() {
            text if text.contains(part) => Ok(text),
            text => Err(text),
        })
    }
}

/// Waits for so many admissions that every connection has been replaced several times.
fn spread(load: &Load) {
    (0..6).for_each(|_| load.go_on());
}

#[test]
#[ignore = "needs a kubelet"]
fn the_standby_ends_the_outage_and_fails_no_admission_of_its_own() {
    let mut operator = Operator::install();
    let gap_without = operator.replace_ca("second");

    println!("installing");
    let load = operator.load();
    operator.install_standby();
    operator.wait_for_endpoints("webhooks", 3);
    operator.wait_for_endpoints("nvca", 1);
    eventually("comparisons", || operator.compared("equal") > 20);
    assert_eq!(operator.compared("different"), 0);
    load.assert_no_failure();

    println!("a rollout with a new CA and new flags");
    operator
        .cluster
        .put(&agent_config("agent-config", "TimeSlicingGPUEnabled"));
    let gap_with = operator.replace_ca("third");
    println!("the operator's gap: {gap_without:?} without the standby, {gap_with:?} with it");
    let load = operator.load();
    operator.roll_agent("agent-config");
    operator.make_agent_unready(&load);
    assert_eq!(operator.compared("different"), 0);
    load.assert_no_failure();

    println!("a frozen agent server");
    let load = operator.load();
    let cluster = &operator.cluster;
    cluster.on_process(&operator.agent(), "webhook", "kill -STOP $PID");
    spread(&load);
    let admitted = cluster.dry_run(&pod("functions/p")).unwrap();
    let limits = &admitted["spec"]["containers"][0]["resources"]["limits"];
    assert_eq!(limits["nvidia.com/gpu.shared"], "1", "the new flags hold");
    assert_has(operator.status(), &["itself (timeout)", "itself (down)"]);
    cluster.on_process(&operator.agent(), "webhook", "kill -CONT $PID");
    load.assert_no_failure();

    println!("the agent's pod is deleted, and a standby is killed");
    let load = operator.load();
    for place in [operator.agent(), operator.standbys().remove(0)] {
        let (_, name) = place.split_once('/').unwrap();
        operator.kubectl(&["delete", "pod", name, "--force", "--grace-period=0"]);
        spread(&load);
        operator.wait_for_endpoints("webhooks", 3);
    }
    load.assert_no_failure();

    println!("a standby is cut off from the API server, and agent-config is bad meanwhile");
    let load = operator.load();
    let isolated = operator.standbys().remove(0);
    cluster.cut_off(&isolated, "standby");
    cluster.put(&agent_config(
        "agent-config",
        "HostIsolation, AccountIsolation",
    ));
    operator.wait_for_status("agent-config is unusable");
    operator.wait_for_status("has failed for 30s, and the agent's server answers");
    operator.wait_for_endpoints("webhooks", 1);
    cluster.put(&agent_config("agent-config", ""));
    cluster.reconnect(&isolated, "standby");
    operator.wait_for_endpoints("webhooks", 3);
    load.assert_no_failure();

    println!("an agent's server that differs");
    let load = operator.load();
    cluster.put(&agent_config("other-config", "PassthroughGPUEnabled"));
    operator.roll_agent("other-config");
    operator.make_agent_unready(&load);
    let admitted = operator.cluster.dry_run(&pod("functions/p")).unwrap();
    let limits = &admitted["spec"]["containers"][0]["resources"]["limits"];
    assert_eq!(
        limits["nvidia.com/pgpu"], "1",
        "pods get the agent's answer"
    );
    let status = operator.wait_for_status("answers of the standby that differed");
    assert_has(
        &status,
        &["/spec/containers/0/resources/limits/nvidia.com~1pgpu"],
    );
    println!("{status}");

    println!("uninstalling");
    operator
        .cluster
        .exec(&operator.agent(), "agent", "rm /unready")
        .ok();
    operator.wait_for_endpoints("webhooks", 3);
    let uninstall = ["helm", "uninstall", "nvca-standby", "-n", NAMESPACE];
    operator.cluster.run(&uninstall, "").ok();
    settles("the standby's end", 1, || {
        operator.cluster.list("Pod", NAMESPACE).len()
    });
    spread(&load);
    load.assert_no_failure();
}
