//! What the NVCA operator does to a server: it limits its CPU, and registers its routes.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::contender::{Contender, SERVICE};
use crate::support::cluster::Cluster;
use crate::support::eventually;
use crate::support::objects::{CONFIGURATIONS, WORKLOAD_TYPE, encode, object};
use crate::workloads::{ROUTES, VALIDATE};

/// A control group with the operator's limit of 200m: 20 ms of CPU in each 100 ms.
pub struct CpuLimit(PathBuf);

impl CpuLimit {
    /// Fails without root.
    pub fn new() -> std::io::Result<Self> {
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

    /// In how many periods of 100 ms the kernel has stopped the group's processes.
    pub fn throttled_periods(&self) -> u64 {
        let counts = std::fs::read_to_string(self.0.join("cpu.stat")).unwrap();
        let count = counts
            .lines()
            .find_map(|line| line.strip_prefix("nr_throttled "));
        count.unwrap().parse().unwrap()
    }

    pub fn apply_to(&self, process: u32) {
        std::fs::write(self.0.join("cgroup.procs"), process.to_string()).unwrap();
    }
}

impl Drop for CpuLimit {
    fn drop(&mut self) {
        _ = std::fs::remove_dir(&self.0);
    }
}

/// Registers the contender's routes, and waits for them without opening a connection to it.
pub fn register(cluster: &Cluster, contender: &Contender) {
    let service = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    cluster.put(&object("Service", &format!("default/{SERVICE}"), service));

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
