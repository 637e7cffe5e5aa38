//! A cluster as its administrator sees it: etcd and kube-apiserver on loopback, or the one in `E2E_KUBECONFIG`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::objects::{api_version, list, object};
use super::pki::Ca;
use super::process::{Output, Process, finish, free_port};
use super::{binary, eventually, project, until};

/// The API server's message, or why it gave none.
pub type Answer = Result<Value, String>;

#[derive(Clone)]
pub struct Api {
    client: Client,
    url: String,
    token: String,
    user: Option<String>,
    /// How often a restart of the API server has begun or ended: odd while it is down.
    restart_steps: Arc<AtomicUsize>,
}

pub struct Cluster {
    pub api: Api,
    pub kubeconfig: PathBuf,
    pub port: u16,
    pub external: bool,
    ca: Ca,
    api_server: Option<(Command, Process)>,
    others: Vec<Process>,
    /// What an external cluster held before the test. Whatever else it holds afterwards is deleted.
    inventory: Vec<String>,
    folder: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With more flags for the API server.
    pub fn start_with(flags: &[&str]) -> Self {
        let folder = scratch();
        let ca = Ca::new("cluster");
        let port = free_port();
        let at = |name: &str| folder.path().join(name).display().to_string();
        ca.issue_rsa(&["localhost", "127.0.0.1"])
            .write(folder.path());
        let token = super::objects::encode(rcgen::KeyPair::generate().unwrap().public_key_raw());
        std::fs::write(at("ca.crt"), ca.pem()).unwrap();
        std::fs::write(
            at("tokens"),
            format!("{token},admin,admin,system:masters\n"),
        )
        .unwrap();
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted", "ResponseComplete"],
            "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]});
        std::fs::write(at("audit.json"), audit.to_string()).unwrap();

        let store = format!("http://127.0.0.1:{}", free_port());
        let peer = format!("http://127.0.0.1:{}", free_port());
        let mut etcd = Command::new("etcd");
        etcd.args([
            "--data-dir",
            &at("etcd"),
            "--listen-client-urls",
            &store,
            "--advertise-client-urls",
            &store,
        ]);
        let etcd = Process::spawn(
            etcd.args(["--listen-peer-urls", &peer, "--unsafe-no-fsync"]),
            at("etcd.log").as_ref(),
        );
        let mut command = Command::new("kube-apiserver");
        command.args([
            "--etcd-servers",
            &store,
            "--secure-port",
            &port.to_string(),
            "--token-auth-file",
            &at("tokens"),
        ]);
        command.args([
            "--tls-cert-file",
            &at("tls.crt"),
            "--audit-policy-file",
            &at("audit.json"),
            "--audit-log-path",
            &at("audit.log"),
        ]);
        for flag in [
            "--tls-private-key-file",
            "--service-account-key-file",
            "--service-account-signing-key-file",
        ] {
            command.args([flag, &at("tls.key")]);
        }
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
        ]);
        command.args([
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://test.invalid",
            "--service-cluster-ip-range=10.96.0.0/16",
        ]);
        // OpenShift turns this plug-in on, and it asks more of whoever sets an owner.
        command.arg("--enable-admission-plugins=OwnerReferencesPermissionEnforcement");
        // As on any cluster with GPUs, whose device plug-in is privileged.
        command.arg("--allow-privileged").args(flags);
        let process = Process::spawn(
            command.env("GOGC", "400").env("NO_PROXY", "*"),
            at("apiserver.log").as_ref(),
        );

        let api = Api {
            client: client(Some(&ca.pem())).build().unwrap(),
            url: format!("https://127.0.0.1:{port}"),
            token,
            user: None,
            restart_steps: Arc::default(),
        };
        let mut cluster = Self {
            api,
            kubeconfig: PathBuf::new(),
            port,
            external: false,
            ca,
            api_server: Some((command, process)),
            others: vec![etcd],
            inventory: Vec::new(),
            folder,
        };
        cluster.kubeconfig = cluster.write_kubeconfig("admin", &cluster.api.token, port);
        cluster.wait_for_api_server();
        for namespace in ["default", "kube-system"] {
            until("the namespace", || cluster.get("Namespace", namespace));
            cluster.add_default_account(namespace);
        }
        cluster
    }

    /// With the controllers that collect garbage, empty namespaces and count quotas.
    pub fn with_controllers() -> Self {
        let mut cluster = Self::start();
        cluster.run_controllers("garbagecollector,namespace,resourcequota");
        cluster
    }

    /// Starts the controller manager with the named controllers.
    pub fn run_controllers(&mut self, names: &str) {
        self.run_controllers_at(names, 200);
    }

    pub fn run_controllers_at(&mut self, names: &str, calls_a_second: u32) {
        let mut command = Command::new("kube-controller-manager");
        command.arg("--kubeconfig").arg(&self.kubeconfig).args([
            "--secure-port=0",
            "--leader-elect=false",
            &format!("--kube-api-qps={calls_a_second}"),
        ]);
        command
            .arg(format!("--controllers={names}"))
            .env("NO_PROXY", "*");
        self.others
            .push(Process::spawn(&mut command, &self.path("controllers.log")));
    }

    pub fn run_scheduler(&mut self) {
        let mut command = Command::new("kube-scheduler");
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        command
            .args(["--secure-port=0", "--leader-elect=false"])
            .env("NO_PROXY", "*");
        self.others
            .push(Process::spawn(&mut command, &self.path("scheduler.log")));
    }

    #[allow(dead_code, reason = "only the benchmarks measure it")]
    pub fn api_server(&self) -> &Process {
        &self.api_server.as_ref().unwrap().1
    }

    /// The cluster that `E2E_KUBECONFIG` names, which has kubelets, or else a local one.
    pub fn any() -> Self {
        let Some(kubeconfig) = std::env::var_os("E2E_KUBECONFIG").map(PathBuf::from) else {
            return Self::with_controllers();
        };
        let folder = scratch();
        let port = free_port();
        let mut command = Command::new("kubectl");
        command
            .arg("--kubeconfig")
            .arg(&kubeconfig)
            .args(["proxy", "--port", &port.to_string()]);
        let others = vec![Process::spawn(
            &mut command,
            &folder.path().join("proxy.log"),
        )];
        let api = Api {
            client: client(None).build().unwrap(),
            url: format!("http://127.0.0.1:{port}"),
            token: String::new(),
            user: None,
            restart_steps: Arc::default(),
        };
        let mut cluster = Self {
            api,
            kubeconfig,
            port,
            external: true,
            ca: Ca::new("unused"),
            api_server: None,
            others,
            inventory: Vec::new(),
            folder,
        };
        cluster.wait_for_api_server();
        cluster.inventory = cluster.cluster_wide_objects();
        cluster
    }

    /// The objects outside namespaces that tests make, as `kind/name`, those that can refuse first.
    fn cluster_wide_objects(&self) -> Vec<String> {
        let kinds = [
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
            "validatingadmissionpolicybindings",
            "validatingadmissionpolicies",
            "namespaces",
            "clusterrolebindings",
            "clusterroles",
            "runtimeclasses",
            "persistentvolumes",
        ];
        let names = self.run(&["kubectl", "get", &kinds.join(","), "-o", "name"], "");
        names.ok().lines().map(String::from).collect()
    }

    /// `kubectl apply`, after which pods can be made in the namespaces among the manifests.
    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        let line = ["kubectl", "apply", "-f", "-", "-o", "name"];
        for name in self.run(&line, manifests).ok().lines() {
            if let Some(namespace) = name.strip_prefix("namespace/") {
                self.add_default_account(namespace);
            }
        }
    }

    /// A forced server-side apply, as the agent makes, with `more` flags for kubectl.
    pub fn force_apply(&self, manifest: &str, more: &[&str]) -> Output {
        let apply = ["kubectl", "apply", "--server-side", "--force-conflicts"];
        self.run(&[&apply[..], &["-f", "-"], more].concat(), manifest)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Kills the API server, lets `meanwhile` run, and starts it again.
    pub fn restart_api_server(&mut self, meanwhile: impl FnOnce()) {
        let (mut command, process) = self.api_server.take().unwrap();
        self.api.restart_steps.fetch_add(1, SeqCst);
        drop(process);
        meanwhile();
        let process = Process::spawn(&mut command, &self.path("apiserver.log"));
        self.api_server = Some((command, process));
        self.wait_for_api_server();
        self.api.restart_steps.fetch_add(1, SeqCst);
    }

    fn wait_for_api_server(&self) {
        until("the API server", || {
            self.api
                .call(Method::GET, "/readyz", None)
                .and_then(|_| self.api.get("Namespace", "default"))
        });
    }

    /// A kubeconfig with a service account's own token, reaching the API server through `port`.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str, port: u16) -> PathBuf {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let token = self
            .api
            .call(
                Method::POST,
                &path,
                Some(&json!({"spec": {"expirationSeconds": 7200}})),
            )
            .unwrap();
        self.write_kubeconfig(
            &format!("{account}-{}", free_port()),
            token["status"]["token"].as_str().unwrap(),
            port,
        )
    }

    fn write_kubeconfig(&self, name: &str, token: &str, port: u16) -> PathBuf {
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": super::objects::encode(self.ca.pem())});
        let config = json!({"apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}], "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]});
        let path = self.path(&format!("{name}.kubeconfig"));
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// Runs kubectl, helm or our own binary (`nvca-webhook`) as the administrator.
    pub fn run(&self, line: &[&str], input: &str) -> Output {
        let mut command = Command::new(if line[0] == "nvca-webhook" {
            binary()
        } else {
            line[0].into()
        });
        command
            .args(&line[1..])
            .env("KUBECONFIG", &self.kubeconfig)
            .env("HOME", self.folder.path())
            .env("NO_PROXY", "*");
        finish(command.current_dir(project("")), input)
    }

    /// Runs one of our commands with the rights of a service account in the namespace `default`.
    pub fn run_as(&self, account: &str, command: &str) -> Output {
        let kubeconfig = self.kubeconfig_of("default", account, self.port);
        let kubeconfig = kubeconfig.to_str().unwrap();
        self.run(&["nvca-webhook", command, "--kubeconfig", kubeconfig], "")
    }

    /// Installs our minimal CRDs for one product, or its real ones from the folder in `REAL_CRDS`.
    pub fn install_crds(&self, product: &str) {
        let folder = std::env::var_os("REAL_CRDS").map_or(project("tests/fixtures"), PathBuf::from);
        let files = std::fs::read_dir(&folder)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let files: Vec<_> = files
            .filter(|path| {
                path.file_name()
                    .unwrap()
                    .to_string_lossy()
                    .starts_with(product)
            })
            .collect();
        assert!(
            !files.is_empty(),
            "no CRD of {product} in {}",
            folder.display()
        );
        for file in files.iter().map(|path| path.to_str().unwrap()) {
            self.run(&["kubectl", "apply", "--server-side", "-f", file], "")
                .ok();
            eventually("the CRD", || {
                self.run(
                    &["kubectl", "wait", "--for=condition=Established", "-f", file],
                    "",
                )
                .code
                    == 0
            });
        }
    }

    /// Each request that a service account has made, as `verb resource name`, and its API group.
    pub fn audit(&self) -> Vec<(String, String)> {
        let log = std::fs::read_to_string(self.path("audit.log")).unwrap_or_default();
        let entry = |line: &str| {
            let event: Value = serde_json::from_str(line).ok()?;
            let field = |key: &str| event["objectRef"][key].as_str().unwrap_or_default();
            Some((
                format!(
                    "{} {} {}",
                    event["verb"].as_str()?,
                    field("resource"),
                    field("name")
                ),
                field("apiGroup").into(),
            ))
        };
        log.lines().filter_map(entry).collect()
    }

    /// The writes among the audit entries from number `from` on.
    pub fn writes_since(&self, from: usize) -> Vec<String> {
        let is_write = |request: &String| {
            ["create", "update", "patch", "delete"]
                .iter()
                .any(|verb| request.starts_with(verb))
        };
        self.audit()
            .into_iter()
            .skip(from)
            .map(|(request, _)| request)
            .filter(is_write)
            .collect()
    }

    /// Waits until `resource` has been listed `times` more, which shows that resyncs have passed.
    pub fn wait_for_lists(&self, resource: &str, times: usize) {
        let count = || {
            self.audit()
                .iter()
                .filter(|(request, _)| request.starts_with(&format!("list {resource}")))
                .count()
        };
        let wanted = count() + times;
        eventually("resyncs", || count() >= wanted);
    }

    /// Makes the API server dial loopback for a Service, while it still checks the Service's name.
    pub fn point_service_here(&self, place: &str) {
        let spec = json!({"spec": {"type": "ExternalName", "externalName": "localhost", "clusterIP": null, "clusterIPs": null, "ipFamilies": null, "ipFamilyPolicy": null}});
        self.api.patch("Service", place, spec).unwrap();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !self.external {
            return;
        }
        if std::thread::panicking() {
            let warnings = "--field-selector=type=Warning,reason!=MissingClusterDNS";
            for line in [["pods", "-owide"], ["events", warnings]] {
                let line = [&["kubectl", "get", "-A"], &line[..]].concat();
                eprintln!("{}", self.run(&line, "").out);
            }
        }
        let mut added = self.cluster_wide_objects();
        added.retain(|name| !self.inventory.contains(name));
        let mut line = vec!["kubectl", "delete", "--ignore-not-found", "--timeout=3m"];
        line.extend(added.iter().map(String::as_str));
        self.run(&line, "");
    }
}

impl std::ops::Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Api {
    pub fn as_user(&self, user: &str) -> Self {
        Self {
            user: Some(user.into()),
            ..self.clone()
        }
    }

    /// Runs `request`, and says whether a test had the API server down at any time meanwhile.
    pub fn noting_restarts<T>(&self, request: impl FnOnce() -> T) -> (T, bool) {
        let before = self.restart_steps.load(SeqCst);
        let outcome = request();
        let was_down = before % 2 == 1 || self.restart_steps.load(SeqCst) != before;
        (outcome, was_down)
    }

    pub fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Answer {
        self.call_with_warnings(method, path, body).0
    }

    pub fn call_with_warnings(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> (Answer, Vec<String>) {
        let kind = match method {
            Method::PATCH if path.contains("fieldManager") => "application/apply-patch+yaml",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let mut request = self
            .client
            .request(method, format!("{}{path}", self.url))
            .header("Content-Type", kind);
        if !self.token.is_empty() {
            request = request.bearer_auth(&self.token);
        }
        if let Some(user) = &self.user {
            request = request.header("Impersonate-User", user);
        }
        let response = match request
            .body(body.map(Value::to_string).unwrap_or_default())
            .send()
        {
            Ok(response) => response,
            Err(error) => return (Err(format!("no API server: {error}")), Vec::new()),
        };
        let warnings = response
            .headers()
            .get_all("Warning")
            .iter()
            .map(|warning| String::from_utf8_lossy(warning.as_bytes()).into())
            .collect();
        let is_ok = response.status().is_success();
        let text = response.text();
        let Ok(text) = text else {
            return (
                Err("no API server: its answer was cut short".into()),
                warnings,
            );
        };
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        (
            if is_ok {
                Ok(answer)
            } else {
                Err(answer["message"].as_str().unwrap_or(&text).into())
            },
            warnings,
        )
    }

    /// For a body or an answer that is not UTF-8.
    pub fn post_bytes(&self, path: &str, body: Vec<u8>) -> Vec<u8> {
        let request = self.client.post(format!("{}{path}", self.url));
        let request = request
            .bearer_auth(&self.token)
            .header("Content-Type", "application/json");
        request.body(body).send().unwrap().bytes().unwrap().into()
    }

    pub fn get(&self, kind: &str, place: &str) -> Answer {
        self.call(Method::GET, &path(kind, place), None)
    }

    /// In one namespace, or in all if it is empty.
    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        list(
            &self
                .call(Method::GET, &collection(kind, namespace), None)
                .unwrap()["items"],
        )
        .to_vec()
    }

    pub fn create(&self, object: &Value) -> Answer {
        self.create_with(object, "").0
    }

    pub fn dry_run(&self, object: &Value) -> Answer {
        self.create_with(object, "?dryRun=All").0
    }

    pub fn create_with(&self, object: &Value, query: &str) -> (Answer, Vec<String>) {
        let collection = collection(
            object["kind"].as_str().unwrap(),
            object["metadata"]["namespace"].as_str().unwrap_or_default(),
        );
        self.call_with_warnings(Method::POST, &(collection + query), Some(object))
    }

    /// Creates the object or makes it so. A namespace is then ready for pods.
    #[track_caller]
    pub fn put(&self, object: &Value) -> Value {
        let collection = collection(
            object["kind"].as_str().unwrap(),
            object["metadata"]["namespace"].as_str().unwrap_or_default(),
        );
        let name = object["metadata"]["name"].as_str().unwrap();
        let path = format!("{collection}/{name}?fieldManager=test&force=true");
        let stored = self.call(Method::PATCH, &path, Some(object)).unwrap();
        if object["kind"] == "Namespace" {
            self.add_default_account(name);
        }
        stored
    }

    /// Does the work of the service account controller: the API server admits no pod before it.
    fn add_default_account(&self, namespace: &str) {
        let account = object("ServiceAccount", &format!("{namespace}/default"), json!({}));
        // It may be there already, or a webhook under test may refuse it. A pod would say so.
        _ = self.create(&account);
    }

    pub fn namespace(&self, name: &str) {
        self.put(&object("Namespace", name, json!({})));
    }

    pub fn patch(&self, kind: &str, place: &str, patch: Value) -> Answer {
        self.call(Method::PATCH, &path(kind, place), Some(&patch))
    }

    pub fn patch_status(&self, kind: &str, place: &str, status: Value) -> Answer {
        self.call(
            Method::PATCH,
            &(path(kind, place) + "/status"),
            Some(&json!({"status": status})),
        )
    }

    /// Reads, changes and writes back until no one else is in between.
    pub fn edit(&self, kind: &str, place: &str, change: impl Fn(&mut Value)) -> Value {
        until("an edit", || {
            let mut object = self.get(kind, place)?;
            change(&mut object);
            self.call(Method::PUT, &path(kind, place), Some(&object))
        })
    }

    pub fn delete(&self, kind: &str, place: &str) -> Answer {
        self.call(Method::DELETE, &path(kind, place), None)
    }

    /// Lets `user` do `verbs` to core `resources` and those of `groups`, everywhere.
    pub fn grant(&self, user: &str, groups: &[&str], resources: &[&str], verbs: &[&str]) {
        let name = format!("grant-{}", free_port());
        self.put(&object(
            "ClusterRole",
            &name,
            json!({"rules": [{"apiGroups": groups, "resources": resources, "verbs": verbs}]}),
        ));
        let role =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name});
        self.put(&object(
            "ClusterRoleBinding",
            &name,
            json!({"roleRef": role, "subjects": [{"kind": "User", "name": user}]}),
        ));
        let attributes = json!({"verb": verbs[0], "resource": resources[0], "group": groups[0]});
        let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
        let allowed = || {
            self.call(
                Method::POST,
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                Some(&review),
            )
            .unwrap()
        };
        eventually("the permission", || allowed()["status"]["allowed"] == true);
    }
}

fn collection(kind: &str, namespace: &str) -> String {
    let root = if api_version(kind) == "v1" {
        "/api/v1".into()
    } else {
        format!("/apis/{}", api_version(kind))
    };
    let plural = match kind.to_lowercase() {
        name if name.ends_with('y') => format!("{}ies", &name[..name.len() - 1]),
        name if name.ends_with('s') => name + "es",
        name => name + "s",
    };
    if namespace.is_empty() {
        format!("{root}/{plural}")
    } else {
        format!("{root}/namespaces/{namespace}/{plural}")
    }
}

pub fn path(kind: &str, place: &str) -> String {
    let (namespace, name) = place.split_once('/').unwrap_or(("", place));
    format!("{}/{name}", collection(kind, namespace))
}

pub fn client(ca: Option<&str>) -> reqwest::blocking::ClientBuilder {
    let roots = reqwest::Certificate::from_pem_bundle(ca.unwrap_or_default().as_bytes()).unwrap();
    Client::builder()
        .no_proxy()
        .timeout(Duration::from_secs(60))
        .tls_certs_only(roots)
}

pub fn scratch() -> TempDir {
    tempfile::tempdir().unwrap()
}

pub fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, content).unwrap();
    path.display().to_string()
}
