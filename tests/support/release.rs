//! The chart, installed with Helm. On a local control plane this also plays the kubelet and the Service.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::cluster::{Cluster, write};
use super::load::Load;
use super::objects::{
    CONFIGURATIONS, NAME, condition, decode, function_namespace, list, merged, pod, tolerates_gpus,
};
use super::previous::Previous;
use super::process::{Output, free_port};
use super::relay::Relay;
use super::server::{Server, probe};
use super::{Background, binary, eventually, settles, until};

pub const OWN: &str = "nvca-webhook/nvca-webhook";
const CHART: &str = "charts/nvca-webhook";
pub const SETTLE: Duration = Duration::from_secs(2);
/// A namespace of container functions, which needs no metadata.
pub const TENANT: &str = "functions";

pub struct Replica {
    pub name: String,
    pub server: Server,
    /// Between the replica and the API server.
    pub network: Relay,
    template: Value,
}

pub struct Release {
    pub replicas: Vec<Replica>,
    pub service: Arc<Relay>,
    pub chart: String,
    /// What new replicas run, in place of the image.
    pub binary: String,
    /// The program that installs it.
    pub helm: &'static str,
    /// The logs of replicas that have stopped.
    old_logs: String,
    kills: Arc<Mutex<Vec<Instant>>>,
    /// The ports of the replicas that the Service may pick, and their probe ports.
    pub endpoints: Arc<Mutex<Vec<(u16, u16)>>>,
    _prober: Background,
    pub cluster: Cluster,
}

impl Release {
    /// Installs the chart and waits for two ready replicas.
    pub fn install(cluster: Cluster, values: Value) -> Self {
        let mut release = Self::prepare(cluster);
        release.upgrade(values);
        release
    }

    /// Only the namespaces.
    pub fn prepare(cluster: Cluster) -> Self {
        cluster.namespace(NAME);
        cluster.put(&function_namespace(TENANT, "pod_spec"));
        let service = Arc::new(Relay::to(&[]));
        let endpoints = Arc::new(Mutex::new(Vec::<(u16, u16)>::new()));
        let relay = service.clone();
        let known = endpoints.clone();
        let prober = Background::every(Duration::from_millis(100), move || {
            let mut ready = known.lock().unwrap().clone();
            ready.retain(|(_, probes)| probe(*probes, "/readyz").is_ok());
            let known = known.lock().unwrap();
            relay.set_backends(
                ready
                    .iter()
                    .filter(|ports| known.contains(ports))
                    .map(|(port, _)| *port)
                    .collect(),
            );
        });

        Self {
            replicas: Vec::new(),
            service,
            chart: CHART.into(),
            binary: binary(),
            helm: "helm",
            old_logs: String::new(),
            kills: Arc::default(),
            endpoints,
            _prober: prober,
            cluster,
        }
    }

    /// From now on, Helm installs the chart of an earlier release, and new replicas run its binary.
    pub fn use_previous(&mut self, previous: &Previous) {
        self.chart = previous.chart(NAME);
        self.binary = previous.binary();
    }

    pub fn use_current(&mut self) {
        self.chart = CHART.into();
        self.binary = binary();
    }

    /// `values` over short times, and connections that end at once so that they hide no bad certificate.
    pub fn values(&self, values: Value) -> String {
        let place = match self.cluster.external {
            true => {
                json!({"image": {"tag": "e2e", "pullPolicy": "Never"}, "tls": {"settleTime": "5s"}})
            }
            false => {
                json!({"ports": {"service": self.service.port}, "server": {"shutdownDelay": "1s"}})
            }
        };
        let quick = json!({"nvcaRoutes": {"enabled": true}, "server": {"maxConnectionAge": "100ms"},
            "tls": {"settleTime": format!("{}s", SETTLE.as_secs()), "replicaTimeout": "8s"}});
        merged(merged(quick, place), values).to_string()
    }

    /// `helm upgrade --install`, with nothing started or stopped.
    pub fn helm_upgrade(&self, values: Value) {
        self.run_helm(&["upgrade", "--install"], values).ok();
        if !self.cluster.external {
            self.cluster.point_service_here(OWN);
        }
    }

    /// Runs a Helm command that takes the release's name, its chart and values.
    pub fn run_helm(&self, command: &[&str], values: Value) -> Output {
        let target = [NAME, &self.chart, "-n", NAME, "-f", "-"];
        let line = [&[self.helm], command, &target].concat();
        self.cluster.run(&line, &self.values(values))
    }

    pub fn upgrade(&mut self, values: Value) {
        self.helm_upgrade(values);
        self.roll();
    }

    pub fn roll_back(&mut self) {
        self.cluster
            .run(&[self.helm, "rollback", NAME, "-n", NAME], "")
            .ok();
        self.roll();
    }

    pub fn uninstall(&mut self) {
        self.cluster
            .run(&[self.helm, "uninstall", NAME, "-n", NAME], "")
            .ok();
        while !self.replicas.is_empty() {
            self.stop(0);
        }
    }

    /// Does what the Deployment's controller would: one new replica up, then one old one down.
    pub fn roll(&mut self) {
        if self.cluster.external {
            self.cluster
                .run(
                    &[
                        "kubectl",
                        "-n",
                        NAME,
                        "rollout",
                        "status",
                        "deployment/nvca-webhook",
                        "--timeout=5m",
                    ],
                    "",
                )
                .ok();
            self.cluster.wait_for_kube_proxy(OWN, 443);
        }
        let template = self.template();
        let is_new = |replica: &Replica| replica.template == template;
        while let Some(stuck) = self.replicas.iter().position(|replica| {
            !is_new(replica) && probe(replica.server.probes, "/readyz").is_err()
        }) {
            self.stop(stuck);
        }
        while !self.cluster.external
            && self
                .replicas
                .iter()
                .filter(|replica| is_new(replica))
                .count()
                < 2
        {
            let added = self.add();
            self.wait_for(added);
            if let Some(old) = self
                .replicas
                .iter()
                .position(|replica| !is_new(replica))
                .filter(|_| self.replicas.len() > 2)
            {
                self.stop(old);
            }
        }
        (0..self.replicas.len()).for_each(|index| self.wait_for(index));
        until("an admission", || {
            self.cluster.dry_run(&pod("functions/first"))
        });
    }

    /// Waits until the API server calls the NVCA routes.
    pub fn wait_for_routes(&self) {
        eventually("the routes", || {
            self.cluster
                .dry_run(&pod("functions/first"))
                .is_ok_and(|pod| tolerates_gpus(&pod))
        });
    }

    fn template(&self) -> Value {
        self.cluster.get("Deployment", OWN).unwrap()["spec"]["template"].take()
    }

    /// Starts a replica of the present Deployment, and returns its index.
    pub fn add(&mut self) -> usize {
        self.start(format!("{NAME}-{}", free_port()), self.template())
    }

    /// Runs the binary with a pod's args, environment and files, under its service account.
    fn start(&mut self, name: String, template: Value) -> usize {
        let spec = &template["spec"];
        let root = self.cluster.path(&name);
        let container = &spec["containers"][0];
        let field = |path: &Value| match path.as_str().unwrap() {
            "metadata.name" => name.clone(),
            "metadata.namespace" => NAME.to_owned(),
            path => {
                let key = path
                    .strip_prefix("metadata.annotations['")
                    .unwrap()
                    .trim_end_matches("']");
                template["metadata"]["annotations"][key]
                    .as_str()
                    .unwrap()
                    .to_owned()
            }
        };
        let mounts: Vec<_> = list(&container["volumeMounts"])
            .iter()
            .map(|mount| (mount["mountPath"].as_str().unwrap(), &mount["name"]))
            .collect();
        let moved = |text: &str| {
            let roots: std::collections::BTreeSet<_> = mounts
                .iter()
                .map(|(path, _)| *path)
                .filter(|path| {
                    !mounts
                        .iter()
                        .any(|(other, _)| path != other && path.starts_with(other))
                })
                .collect();
            roots.iter().fold(text.to_owned(), |text, path| {
                text.replace(path, &format!("{}{path}", root.display()))
            })
        };
        for (path, volume) in &mounts {
            let volume = list(&spec["volumes"])
                .iter()
                .find(|candidate| candidate["name"] == **volume)
                .unwrap();
            let folder = root.join(&path[1..]);
            for item in list(&volume["downwardAPI"]["items"]) {
                write(
                    &folder,
                    item["path"].as_str().unwrap(),
                    moved(&field(&item["fieldRef"]["fieldPath"])),
                );
            }
            list(&volume["projected"]["sources"])
                .iter()
                .chain([volume])
                .for_each(|source| self.project(source, &folder));
        }

        let args: Vec<_> = list(&container["args"])
            .iter()
            .map(|arg| moved(arg.as_str().unwrap()))
            .collect();
        assert_eq!(args[0], "/usr/bin/nvca-webhook");
        let network = Relay::to(&[self.cluster.port]);
        let mut command = Command::new(&self.binary);
        command
            .args(&args[1..])
            .env_clear()
            .env("KUBERNETES_SERVICE_HOST", "10.96.0.1");
        command.env(
            "KUBECONFIG",
            self.cluster.kubeconfig_of(
                NAME,
                spec["serviceAccountName"].as_str().unwrap(),
                network.port,
            ),
        );
        for variable in list(&container["env"]) {
            let value = variable["value"].as_str().map_or_else(
                || field(&variable["valueFrom"]["fieldRef"]["fieldPath"]),
                String::from,
            );
            command.env(variable["name"].as_str().unwrap(), value);
        }
        let server = Server::spawn(&mut command, &root);
        self.endpoints
            .lock()
            .unwrap()
            .push((server.port, server.probes));
        self.replicas.push(Replica {
            name,
            server,
            network,
            template,
        });
        self.replicas.len() - 1
    }

    fn project(&self, source: &Value, folder: &Path) {
        let secret = source["secret"]["name"]
            .as_str()
            .or(source["secret"]["secretName"].as_str());
        for (kind, name) in [
            ("Secret", secret),
            ("ConfigMap", source["configMap"]["name"].as_str()),
        ] {
            let Some(Ok(object)) =
                name.map(|name| self.cluster.get(kind, &format!("{NAME}/{name}")))
            else {
                continue;
            };
            for (key, value) in object["data"].as_object().into_iter().flatten() {
                write(
                    folder,
                    key,
                    if kind == "Secret" {
                        decode(value)
                    } else {
                        value.as_str().unwrap().into()
                    },
                );
            }
        }
    }

    /// Waits until a replica gets traffic.
    #[track_caller]
    pub fn wait_for(&self, index: usize) {
        self.replicas[index].server.wait_until_ready();
        eventually("an endpoint", || {
            self.service
                .backends()
                .contains(&self.replicas[index].server.port)
        });
    }

    /// SIGTERM, as when a pod is deleted.
    pub fn stop(&mut self, index: usize) {
        let process = &mut self.replicas[index].server.process;
        if process.exited().is_none() {
            process.signal("TERM");
            assert!(process.wait().success());
        }
        self.remove(index);
    }

    /// SIGKILL. Returns the pod's name and template.
    pub fn kill(&mut self, index: usize) -> (String, Value) {
        self.cut_off(index);
        self.remove(index)
    }

    /// Kills a replica and starts it again in the same pod, as the last of the list.
    pub fn restart(&mut self, index: usize) {
        let (name, template) = self.kill(index);
        let index = self.start(name, template);
        self.wait_for(index);
    }

    pub fn freeze(&mut self, index: usize) {
        self.cut_off(index);
        self.replicas[index].server.process.signal("STOP");
    }

    pub fn thaw(&mut self, index: usize) {
        self.replicas[index].server.process.signal("CONT");
    }

    /// Lets the Service pick a thawed replica again.
    pub fn readmit(&mut self, index: usize) {
        let server = &self.replicas[index].server;
        self.endpoints
            .lock()
            .unwrap()
            .push((server.port, server.probes));
        self.wait_for(index);
    }

    fn cut_off(&mut self, index: usize) {
        let port = self.replicas[index].server.port;
        let mut endpoints = self.endpoints.lock().unwrap();
        endpoints.retain(|(known, _)| *known != port);
        self.service.set_backends(
            self.service
                .backends()
                .into_iter()
                .filter(|known| *known != port)
                .collect(),
        );
        self.kills.lock().unwrap().push(Instant::now());
        self.service.sever(port);
        self.kills.lock().unwrap().push(Instant::now());
    }

    fn remove(&mut self, index: usize) -> (String, Value) {
        let replica = self.replicas.remove(index);
        self.endpoints
            .lock()
            .unwrap()
            .retain(|(port, _)| *port != replica.server.port);
        self.old_logs += &replica.server.log();
        (replica.name.clone(), replica.template.clone())
    }

    pub fn logs(&self) -> String {
        self.replicas
            .iter()
            .fold(self.old_logs.clone(), |logs, replica| {
                logs + &replica.server.log()
            })
    }

    pub fn leader(&self) -> usize {
        until("a leader", || {
            let lease = self.cluster.get("Lease", OWN)?;
            self.replicas
                .iter()
                .position(|replica| lease["spec"]["holderIdentity"] == *replica.name)
                .ok_or(lease.to_string())
        })
    }

    pub fn load(&self) -> Load {
        self.wait_for_routes();
        Load::start(&self.cluster, self.kills.clone())
    }

    pub fn status(&self) -> Value {
        self.cluster.get("AdmissionServer", OWN).unwrap_or_default()
    }

    /// Waits for a condition to have this status and to mention `part`.
    #[track_caller]
    pub fn wait_for_condition(&self, kind: &str, status: &str, part: &str) {
        until(&format!("{kind}={status} with {part:?}"), || {
            let found = condition(&self.status(), kind);
            if found["status"] == status && found["message"].as_str().unwrap().contains(part) {
                Ok(())
            } else {
                Err(found)
            }
        });
    }

    /// Every entry's bundle, as PEM.
    pub fn bundles(&self) -> Vec<String> {
        let configurations = CONFIGURATIONS.map(|kind| self.cluster.get(kind, NAME).unwrap());
        configurations
            .iter()
            .flat_map(|found| list(&found["webhooks"]))
            .map(|entry| decode(&entry["clientConfig"]["caBundle"]))
            .collect()
    }

    /// Waits until every entry trusts this CA and no other.
    #[track_caller]
    pub fn wait_for_only(&self, ca: &str) {
        let wanted = super::pki::certificates(ca);
        settles("the bundles", 0, || {
            self.bundles()
                .iter()
                .filter(|bundle| super::pki::certificates(bundle) != wanted)
                .count()
        });
    }

    /// The CAs in the CA Secret, oldest first, with their keys.
    pub fn authorities(&self) -> Vec<(String, String)> {
        let secret = until("the CA Secret", || {
            self.cluster.get("Secret", "nvca-webhook/nvca-webhook-ca")
        });
        let records: Value =
            serde_json::from_str(&decode(&secret["data"]["authorities.json"])).unwrap_or_default();
        list(&records)
            .iter()
            .map(|record| {
                (
                    record["certificate"].as_str().unwrap().into(),
                    record["key"].as_str().unwrap().into(),
                )
            })
            .collect()
    }

    pub fn wait_for_event(&self, reason: &str) {
        eventually(reason, || {
            self.cluster
                .list("Event", NAME)
                .iter()
                .any(|event| event["reason"] == reason)
        });
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        if self.cluster.external {
            self.cluster.run(
                &[
                    "helm",
                    "uninstall",
                    NAME,
                    "-n",
                    NAME,
                    "--wait",
                    "--ignore-not-found",
                ],
                "",
            );
        }
    }
}
