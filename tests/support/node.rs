//! What only a cluster with a kubelet can do: run pods, look inside them, and break them.
//!
//! Everything goes through the API server, so it works on kind as on any other cluster.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::objects::{condition, list, object};
use super::process::Output;
use super::{eventually, until};

/// The project's image, which has no shell.
pub const IMAGE: &str = "nvca-webhook:e2e";
/// BusyBox.
pub const SHELL_IMAGE: &str = "local.test/shell:1";
/// A script that idles, and ends as soon as its pod is deleted.
pub const IDLE: &str = "trap exit TERM; sleep 86400 & wait";

const TOOLBOX_NAMESPACE: &str = "e2e-toolbox";

/// A pod that runs `script` in its one container, `app`.
pub fn shell_pod(place: &str, script: &str) -> Value {
    let container = json!({
        "name": "app",
        "image": SHELL_IMAGE,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", script],
        "resources": {"limits": {"cpu": "100m", "memory": "32Mi"}},
    });
    let spec = json!({"restartPolicy": "Never", "containers": [container]});
    object("Pod", place, json!({"spec": spec}))
}

/// The `namespace/name` of an object.
pub fn place_of(object: &Value) -> String {
    let field = |key: &str| object["metadata"][key].as_str().unwrap();
    format!("{}/{}", field("namespace"), field("name"))
}

pub fn node_of(pod: &Value) -> &str {
    pod["spec"]["nodeName"].as_str().unwrap_or_default()
}

impl Cluster {
    /// The cluster that `E2E_KUBECONFIG` names.
    pub fn with_kubelet() -> Self {
        assert!(
            std::env::var_os("E2E_KUBECONFIG").is_some(),
            "this test needs real pods: run it through tests/kind"
        );
        Self::any()
    }

    /// Returns the pod once it is ready.
    #[track_caller]
    pub fn wait_for_pod(&self, place: &str) -> Value {
        until(&format!("the pod {place}"), || {
            let pod = self.get("Pod", place)?;
            if condition(&pod, "Ready")["status"] != "True" {
                return Err(pod["status"].to_string());
            }
            Ok(pod)
        })
    }

    /// The pods with this `app.kubernetes.io/name` that are not being deleted.
    pub fn pods_of(&self, namespace: &str, app: &str) -> Vec<Value> {
        let mut pods = self.list("Pod", namespace);
        pods.retain(|pod| pod["metadata"]["labels"]["app.kubernetes.io/name"] == app);
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    /// Runs `script` in a container that has a shell.
    pub fn exec(&self, place: &str, container: &str, script: &str) -> Output {
        let (namespace, pod) = place.split_once('/').unwrap();
        let target = ["kubectl", "exec", "-n", namespace, pod, "-c", container];
        self.run(&[&target[..], &["--", "sh", "-c", script]].concat(), "")
    }

    /// Runs `script` where it sees the node's processes, with `$PID` set to a container's first one.
    ///
    /// `kill -STOP $PID` freezes the container, and `nsenter -t $PID -n` enters its pod's network.
    #[track_caller]
    pub fn on_process(&self, place: &str, container: &str, script: &str) -> String {
        let pod = self.get("Pod", place).unwrap();
        let toolbox = self.toolbox(node_of(&pod));
        let status = list(&pod["status"]["containerStatuses"])
            .iter()
            .find(|status| status["name"] == container)
            .unwrap();
        let (_, id) = status["containerID"]
            .as_str()
            .and_then(|url| url.split_once("://"))
            .unwrap();
        let processes = format!("grep -ls {id} /proc/[0-9]*/cgroup | cut -d/ -f3");
        let script = format!("set -e; PID=$({processes} | sort -n | head -n 1); {script}");
        self.exec(&toolbox, "app", &script).ok()
    }

    /// The most memory that a container's first process has held.
    #[track_caller]
    pub fn peak_mebibytes(&self, place: &str, container: &str) -> u64 {
        let script = "awk '/VmHWM/ {print $2}' /proc/$PID/status";
        let kibibytes = self.on_process(place, container, script);
        kibibytes.trim().parse::<u64>().unwrap() / 1024
    }

    /// Drops whatever a pod sends to the API server's Service. Calls to the pod are still answered.
    #[track_caller]
    pub fn cut_off(&self, place: &str, container: &str) {
        self.route_to_api_server(place, container, "add");
    }

    /// Undoes `cut_off`.
    #[track_caller]
    pub fn reconnect(&self, place: &str, container: &str) {
        self.route_to_api_server(place, container, "del");
    }

    #[track_caller]
    fn route_to_api_server(&self, place: &str, container: &str, verb: &str) {
        let service = self.get("Service", "default/kubernetes").unwrap();
        let address = service["spec"]["clusterIP"].as_str().unwrap();
        // Packets that are routed to loopback vanish, so the pod sees silence and not an error.
        let script = format!("nsenter -t $PID -n ip route {verb} {address} dev lo");
        self.on_process(place, container, &script);
    }

    /// Waits until a Service's address leads somewhere from the API server's node.
    ///
    /// A dial that comes just before kube-proxy's NAT rule leaves a conntrack entry without NAT.
    /// For two minutes, a dial from the same address and port then fails with "no route to host".
    /// So these dials come from a pod, and not from the API server.
    pub fn wait_for_kube_proxy(&self, service: &str, port: u16) {
        let service = self.get("Service", service).unwrap();
        let address = service["spec"]["clusterIP"].as_str().unwrap();
        let toolbox = self.toolbox(&self.api_servers_node());
        let dial = format!("nc -w 1 {address} {port} </dev/null");
        eventually("kube-proxy's rules", || {
            self.exec(&toolbox, "app", &dial).code == 0
        });
    }

    /// Where the API server is no pod, any node.
    pub fn api_servers_node(&self) -> String {
        let pods = self.list("Pod", "kube-system");
        let api_server = pods
            .iter()
            .find(|pod| pod["metadata"]["labels"]["component"] == "kube-apiserver");
        match api_server {
            Some(pod) => node_of(pod).into(),
            None => self.list("Node", "")[0]["metadata"]["name"]
                .as_str()
                .unwrap()
                .into(),
        }
    }

    /// Starts the pod that `on_process` works from, unless it is there.
    fn toolbox(&self, node: &str) -> String {
        let place = format!("{TOOLBOX_NAMESPACE}/on-{node}");
        if self.get("Pod", &place).is_err() {
            self.namespace(TOOLBOX_NAMESPACE);
            let mut pod = shell_pod(&place, IDLE);
            pod["spec"]["hostPID"] = json!(true);
            pod["spec"]["nodeName"] = json!(node);
            let container = &mut pod["spec"]["containers"][0];
            container["resources"] = json!({});
            container["securityContext"] =
                json!({"capabilities": {"add": ["NET_ADMIN", "SYS_ADMIN", "SYS_PTRACE"]}});
            self.create(&pod).unwrap();
        }
        self.wait_for_pod(&place);
        place
    }
}
