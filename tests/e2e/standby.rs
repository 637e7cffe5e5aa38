//! A standby process with the chart's settings and permissions, between a real API server and a
//! stand-in for the agent's server that answers as a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::support::cluster::{Api, Cluster, write};
use crate::support::objects::*;
use crate::support::pki::{Ca, Pair};
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::{Background, assert_has, binary, eventually, settles, until};

pub const NAMESPACE: &str = "nvca-system";
pub const HOST: &str = "nvca.nvca-system.svc";
pub static AGENT_LABELS: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "app.kubernetes.io/name": "nvca",
        "app.kubernetes.io/instance": "nvca",
        "app.kubernetes.io/managed-by": "nvca-operator",
    })
});
const DEFAULTS: &str = "/nvca-mutating-webhook";

/// With the operator's kind of key, whose handshakes take turns.
pub fn rsa_4096(ca: &Ca) -> Pair {
    let key = rcgen::KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_4096);
    ca.issue_with(&[HOST], &key.unwrap(), |_| {})
}

pub fn store(api: &Api, pair: &Pair) {
    api.put(&tls_secret(
        "nvca-system/nvca-webhook-tls-server-certs",
        pair,
        None,
    ));
}

pub fn agent_config(name: &str, attributes: &str) -> Value {
    let file = format!(
        "cluster:\n  attributes: [{attributes}]\n\
         webhook:\n  svcAddress: :8443\n  tlsSecretName: nvca-webhook-tls-server-certs\n"
    );
    let place = format!("{NAMESPACE}/{name}");
    object("ConfigMap", &place, json!({"data": {"config.yaml": file}}))
}

/// Writes the operator's two configurations, one after the other.
pub fn register(api: &Api, ca: &Ca, port: u16) {
    for configuration in configurations(ca, port) {
        api.put(&configuration);
    }
}

pub fn configurations(ca: &Ca, port: u16) -> Vec<Value> {
    let routes = [&["/mutate-pod-enforcement", DEFAULTS][..], &["/validate"]];
    let configuration = |(kind, routes): (&str, &[&str])| {
        let entry = |path: &&str| {
            let service =
                json!({"name": "nvca", "namespace": NAMESPACE, "port": port, "path": path});
            json!({
                "name": format!("{}.nvca.example", &path[1..]),
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"service": service, "caBundle": encode(ca.pem())},
                "namespaceSelector": {"matchLabels": {WORKLOAD_TYPE: "pod_spec"}},
                "rules": [{
                    "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"],
                    "resources": ["pods", "secrets"],
                }],
            })
        };
        let webhooks: Vec<_> = routes.iter().map(entry).collect();
        object(kind, "nvca", json!({"webhooks": webhooks}))
    };
    CONFIGURATIONS
        .into_iter()
        .zip(routes)
        .map(configuration)
        .collect()
}

#[derive(Clone)]
enum Behaviour {
    /// Answers every route with these fields in its `response`.
    Responds(Value),
    SendsNoReview,
    Hangs,
}

/// A stand-in for the server in the agent's pod.
struct AgentServer {
    port: u16,
    behaviour: Arc<Mutex<Behaviour>>,
}

impl AgentServer {
    fn start(pair: &Pair, behaviour: Behaviour) -> Self {
        let chain = vec![CertificateDer::from_pem_slice(pair.cert.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let tls = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key);
        let tls = Arc::new(tls.unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let behaviour = Arc::new(Mutex::new(behaviour));
        let shared = behaviour.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
                let behaviour = shared.clone();
                std::thread::spawn(move || serve(stream, &behaviour));
            }
        });
        Self { port, behaviour }
    }

    fn set(&self, behaviour: Behaviour) {
        *self.behaviour.lock().unwrap() = behaviour;
    }
}

fn serve(
    stream: StreamOwned<ServerConnection, TcpStream>,
    behaviour: &Mutex<Behaviour>,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head = (&mut stream).lines().map_while(Result::ok);
        let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length?.parse().unwrap()];
        stream.read_exact(&mut body).ok()?;
        let review: Value = serde_json::from_slice(&body).unwrap();
        let answer = match behaviour.lock().unwrap().clone() {
            Behaviour::Responds(fields) => {
                let response = merged(json!({"uid": review["request"]["uid"]}), fields);
                merged(review, json!({"request": null, "response": response}))
            }
            Behaviour::SendsNoReview => json!({}),
            Behaviour::Hangs => continue,
        };
        let answer = answer.to_string();
        let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length";
        write!(stream.get_mut(), "{head}: {}\r\n\r\n{answer}", answer.len()).ok()?;
    }
}

/// Allows everything, and marks it with a label.
fn marks(mark: &str) -> Behaviour {
    let patch = json!([{"op": "add", "path": "/metadata/labels", "value": {"by": mark}}]);
    let patch = encode(patch.to_string());
    Behaviour::Responds(json!({"allowed": true, "patchType": "JSONPatch", "patch": patch}))
}

pub struct Setup {
    pub cluster: Cluster,
    pub ca: Ca,
    /// What new replicas run, in place of the image.
    pub binary: String,
}

impl Setup {
    pub fn new() -> Self {
        Self::with_chart("charts/nvca-standby")
    }

    pub fn with_chart(chart: &str) -> Self {
        Self::with_helm("helm", chart)
    }

    pub fn with_helm(helm: &str, chart: &str) -> Self {
        let cluster = Cluster::start();
        let ca = Ca::new("operator");
        cluster.namespace(NAMESPACE);
        cluster.put(&function_namespace("functions", "pod_spec"));
        let service = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
        cluster.put(&object("Service", "nvca-system/nvca", service));
        cluster.put(&agent_config("agent-config", ""));
        store(&cluster, &ca.issue(&[HOST]));
        register(&cluster, &ca, 1);
        let install = [helm, "install", "nvca-standby", chart, "-n", NAMESPACE];
        cluster.run(&install, "").ok();
        Self {
            cluster,
            ca,
            binary: binary(),
        }
    }

    fn upgrade(&self, values: &Value) {
        let upgrade = ["helm", "upgrade", "nvca-standby", "charts/nvca-standby"];
        let line = [&upgrade[..], &["-n", NAMESPACE, "-f", "-"]].concat();
        self.cluster.run(&line, &values.to_string()).ok();
    }

    /// Runs a replica, which the API server then calls.
    pub fn standby(&self, answer: &str) -> Server {
        let server = self.launch(answer, self.cluster.port).ready();
        register(&self.cluster, &self.ca, server.port);
        server
    }

    /// Starts a replica that reaches the API server through `port`.
    fn launch(&self, answer: &str, port: u16) -> Server {
        let cluster = &self.cluster;
        let deployment = cluster
            .get("Deployment", "nvca-system/nvca-standby")
            .unwrap();
        let mut command = Command::new(&self.binary);
        command.arg("serve").env_clear();
        for variable in list(&deployment["spec"]["template"]["spec"]["containers"][0]["env"]) {
            let value = variable["value"].as_str().unwrap_or(NAMESPACE);
            command.env(variable["name"].as_str().unwrap(), value);
        }
        command
            .env(
                "KUBECONFIG",
                cluster.kubeconfig_of(NAMESPACE, "nvca-standby", port),
            )
            .env("NVCA_AGENT_LOG_LEVEL", "trace")
            .env("NVCA_STANDBY_ANSWER", answer);
        Server::spawn(&mut command, &cluster.path(""))
    }

    /// Makes a pod of the agent's as a kubelet would report it, with its server on `port`.
    pub fn agent_pod(&self, name: &str, port: u16, ready: bool) {
        let ports = json!([{"name": "webhook-https", "containerPort": port}]);
        let container = json!({"name": "webhook", "image": "nvca:3.2.7", "ports": ports});
        let fields =
            json!({"metadata": {"labels": *AGENT_LABELS}, "spec": {"containers": [container]}});
        let place = format!("{NAMESPACE}/{name}");
        self.cluster.put(&object("Pod", &place, fields));
        let status = json!({
            "podIP": "127.0.0.1",
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
            "containerStatuses": [{
                "name": "webhook", "image": "nvca:3.2.7", "imageID": "", "ready": true,
                "restartCount": 0, "state": {"running": {"startedAt": jiff::Timestamp::now()}},
            }],
        });
        self.cluster.patch_status("Pod", &place, status).unwrap();
    }

    fn remove_agent_pod(&self, name: &str) {
        self.cluster
            .delete("Pod", &format!("{NAMESPACE}/{name}"))
            .unwrap();
    }
}

/// Who answered a review of a pod: the mark of a stand-in, or `standby`.
fn answerer(standby: &Server, route: &str) -> String {
    let patch = decode(&standby.ask(route, &review(&pod("functions/p")))["patch"]);
    let patch: Value = serde_json::from_str(&patch).unwrap();
    patch[0]["value"]["by"].as_str().unwrap_or("standby").into()
}

fn client() -> reqwest::blocking::Client {
    let builder = reqwest::blocking::Client::builder().no_proxy();
    builder
        .tls_danger_accept_invalid_certs(true)
        .build()
        .unwrap()
}

fn post(standby: &Server, route: &str) -> reqwest::blocking::Response {
    let body = review(&pod("functions/p")).to_string();
    client().post(standby.url(route)).body(body).send().unwrap()
}

fn report(standby: &Server) -> String {
    let response = client().get(standby.url("/nvca-standby/report")).send();
    response.unwrap().text().unwrap()
}

fn fallbacks(standby: &Server, reason: &str) -> f64 {
    standby.metric(&format!(r#"fallbacks_total{{reason="{reason}"}}"#))
}

fn compared(standby: &Server, route: &str, result: &str) -> f64 {
    standby.metric(&format!(
        r#"comparisons_total{{webhook="{route}",result="{result}"}}"#
    ))
}

#[test]
fn the_agents_server_answers_when_it_can_and_the_standby_when_it_cannot() {
    let setup = Setup::new();
    let standby = setup.standby("agent");
    let pair = setup.ca.issue(&[HOST]);
    let answered_by = |who: &str| settles(who, who, || answerer(&standby, DEFAULTS));

    let admitted = until("the routes", || setup.cluster.dry_run(&pod("functions/p")));
    assert!(tolerates_gpus(&admitted));
    assert!(fallbacks(&standby, "no_agent") >= 3.0);
    assert_eq!(post(&standby, "/only-theirs").status(), 503);

    let old = AgentServer::start(&pair, marks("old"));
    setup.agent_pod("old", old.port, false);
    answered_by("old");
    assert_eq!(answerer(&standby, "/only-theirs"), "old");
    assert_has(report(&standby), &["the route /only-theirs"]);

    // Of two pods the ready one answers, and else the newer.
    let made = jiff::Timestamp::now().as_second();
    eventually("a later creation time", || {
        jiff::Timestamp::now().as_second() > made
    });
    let new = AgentServer::start(&pair, marks("new"));
    setup.agent_pod("new", new.port, false);
    answered_by("new");
    setup.agent_pod("old", old.port, true);
    answered_by("old");
    setup.remove_agent_pod("old");
    answered_by("new");

    new.set(Behaviour::SendsNoReview);
    assert_eq!(answerer(&standby, DEFAULTS), "standby");
    new.set(Behaviour::Responds(
        json!({"allowed": true, "uid": "another"}),
    ));
    assert_eq!(answerer(&standby, DEFAULTS), "standby");
    assert_eq!(fallbacks(&standby, "no_review"), 2.0);

    // Only the first request waits for a server that hangs.
    new.set(Behaviour::Hangs);
    let waited = fallbacks(&standby, "timeout");
    (0..5).for_each(|_| assert_eq!(answerer(&standby, DEFAULTS), "standby"));
    assert_eq!(fallbacks(&standby, "timeout"), waited + 1.0);
    assert_eq!(post(&standby, "/only-theirs?timeout=1s").status(), 503);
    new.set(marks("new"));
    answered_by("new");

    // Reviews pile up while the agent's server hangs, and must not take the memory with them.
    new.set(Behaviour::Hangs);
    let large = object(
        "ConfigMap",
        "functions/c",
        json!({"data": {"k": "x".repeat(6 << 20)}}),
    );
    let large = review(&large).to_string();
    let send = || {
        client()
            .post(standby.url(DEFAULTS))
            .body(large.clone())
            .send()
    };
    let statuses = std::thread::scope(|scope| {
        let calls: Vec<_> = (0..30).map(|_| scope.spawn(send)).collect();
        let answers = calls
            .into_iter()
            .filter_map(|call| call.join().unwrap().ok());
        Vec::from_iter(answers.map(|answer| answer.status().as_u16()))
    });
    assert!(statuses.contains(&429), "{statuses:?}");
    assert_eq!(send().unwrap().status(), 200);
    assert!(
        standby.memory("VmHWM") < 150.0,
        "{} MiB",
        standby.memory("VmHWM")
    );
    settles("the budget", 0.0, || standby.metric("buffered_bytes"));
    new.set(marks("new"));
    answered_by("new");
    setup.remove_agent_pod("new");

    let impostors = [
        Ca::new("stranger").issue(&[HOST]),
        setup.ca.issue(&["another.example"]),
    ];
    let impostors = impostors.map(|pair| AgentServer::start(&pair, marks("impostor")));
    for port in [impostors[0].port, impostors[1].port, standby.port] {
        let failed = fallbacks(&standby, "call_failed");
        answered_by("standby");
        setup.agent_pod("impostor", port, true);
        eventually("a refused call", || {
            assert_eq!(answerer(&standby, DEFAULTS), "standby");
            fallbacks(&standby, "call_failed") > failed
        });
        setup.remove_agent_pod("impostor");
    }
    assert_has(
        standby.log(),
        &["UnknownIssuer", "the address belongs to a standby"],
    );
    assert_eq!(setup.cluster.writes_since(0), [""; 0]);
}

#[test]
fn a_difference_is_counted_and_logged_without_any_content() {
    let setup = Setup::new();
    let cluster = &setup.cluster;
    let standby = setup.standby("agent");
    let agent = AgentServer::start(&setup.ca.issue(&[HOST]), marks("agent"));
    setup.agent_pod("agent", agent.port, true);
    settles("the agent's answer", "agent", || {
        answerer(&standby, DEFAULTS)
    });
    eventually("a difference", || {
        compared(&standby, DEFAULTS, "different") >= 1.0
    });
    let paths = "/metadata/labels /spec/automountServiceAccountToken /spec/tolerations";
    let line = format!(r#""route":"{DEFAULTS}","namespace":"functions","paths":"{paths}""#);
    assert_has(standby.log(), &[&line]);

    let content = [
        "launch-code",
        "0000-hunter2",
        &encode("0000-hunter2"),
        &encode("replaced"),
    ];
    let data = json!({"data": {content[0]: content[2]}});
    let secret = review(&object("Secret", "functions/s", data));
    let patch = json!([{"op": "replace", "path": "/data/launch-code", "value": content[3]}]);
    let patch = encode(patch.to_string());
    for fields in [
        json!({"allowed": false, "status": {"code": 403, "message": content[1]}}),
        json!({"allowed": true, "patchType": "JSONPatch", "patch": patch}),
    ] {
        let lines = standby.log().matches("our answer differs").count();
        agent.set(Behaviour::Responds(fields));
        eventually("a line in the log", || {
            standby.ask(DEFAULTS, &secret);
            standby.log().matches("our answer differs").count() > lines
        });
    }
    eventually("the Secret's path", || {
        report(&standby).contains(r#""paths":["/data"]"#)
    });
    for text in [standby.log(), report(&standby)] {
        assert!(!content.iter().any(|part| text.contains(part)), "{text}");
    }

    // NVIDIA's server keeps a namespace's first metadata, and is slow to see a new one.
    let miniservice = "/mutate-miniservice";
    let service = review(&object("Service", "functions/s", json!({})));
    let count = |result: &str| {
        let before = compared(&standby, miniservice, result);
        eventually(result, || {
            standby.ask(miniservice, &service);
            compared(&standby, miniservice, result) > before
        });
    };
    cluster.put(&metadata_config_map(
        "functions",
        json!({"labels": {"by": "first"}}),
    ));
    agent.set(Behaviour::Responds(
        json!({"allowed": false, "status": {"code": 403}}),
    ));
    count("expected");
    agent.set(marks("first"));
    count("equal");
    cluster.put(&metadata_config_map(
        "functions",
        json!({"labels": {"by": "second"}}),
    ));
    count("expected");
    assert_eq!(compared(&standby, miniservice, "different"), 0.0);
    agent.set(marks("never"));
    count("different");

    let started = jiff::Timestamp::now().as_second();
    eventually("a later time", || {
        jiff::Timestamp::now().as_second() > started
    });
    cluster.put(&agent_config("agent-config", "NVLinkOptimized"));
    count("skipped");
}

#[test]
fn settings_are_followed_and_an_unready_replica_only_passes_reviews_on() {
    let setup = Setup::new();
    let cluster = &setup.cluster;
    let standby = setup.standby("self");
    let agent = AgentServer::start(&setup.ca.issue(&[HOST]), marks("agent"));
    setup.agent_pod("agent", agent.port, true);
    eventually("an unknown route", || {
        post(&standby, "/only-theirs").status() == 200
    });
    assert_eq!(answerer(&standby, DEFAULTS), "standby");
    assert!(
        !post(&standby, DEFAULTS)
            .headers()
            .contains_key("connection")
    );

    // With Kata, only a node that passes its GPUs through makes the cluster a shared one.
    let patch = |route| decode(&standby.ask(route, &review(&pod("functions/p")))["patch"]);
    let is_shared = || patch("/mutate-pod-nodeaffinity").contains("nvidia.io/schedule");
    let labels = json!({"nvidia.com/gpu.present": "true", "nvca.nvcf.nvidia.io/schedule": "true"});
    cluster.put(&object(
        "Node",
        "gpu-1",
        json!({"metadata": {"labels": labels}}),
    ));
    eventually("a shared cluster", is_shared);
    cluster.put(&agent_config("agent-config", "KataRuntimeIsolation"));
    eventually("the new attribute", || {
        patch("/mutate-pod-enforcement").contains("kata-qemu")
    });
    assert!(!is_shared());

    // The variables of the agent's server count as well.
    let container = json!({
        "name": "webhook", "image": "nvca:3.2.7",
        "args": ["--utils-provenance-mode", "audit"],
        "env": [{"name": "NVCA_KATA_RUNTIME_CLASS", "value": "kata-custom"}],
        "ports": [{"name": "webhook-https", "containerPort": 8443}],
    });
    let template =
        json!({"metadata": {"labels": *AGENT_LABELS}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": *AGENT_LABELS}, "template": template});
    cluster.put(&object(
        "Deployment",
        "nvca-system/nvca",
        json!({"spec": spec}),
    ));
    eventually("the variable", || {
        patch("/mutate-pod-enforcement").contains("kata-custom")
    });
    assert_has(report(&standby), &["--utils-provenance"]);

    let assert_steps_back = |reason| {
        standby.wait_until_unready(reason);
        assert_eq!(answerer(&standby, DEFAULTS), "agent");
        assert_eq!(post(&standby, DEFAULTS).headers()["connection"], "close");
    };
    cluster.put(&agent_config("agent-config", "not: [YAML"));
    assert_steps_back("agent-config is unusable");
    cluster
        .delete("ConfigMap", "nvca-system/agent-config")
        .unwrap();
    assert_steps_back("agent-config does not exist");
    cluster.put(&agent_config("agent-config", ""));
    standby.wait_until_ready();

    register(cluster, &Ca::new("unknown"), standby.port);
    assert_steps_back("does not trust");
    register(cluster, &setup.ca, standby.port);
    standby.wait_until_ready();
    assert_eq!(standby.metric("comparisons_total"), 0.0);
}

#[test]
fn a_standby_answers_retryably_keeps_what_it_knows_and_steps_back_from_a_flapping_watch() {
    let setup = Setup::new();
    let cluster = &setup.cluster;
    cluster
        .delete("ConfigMap", "nvca-system/agent-config")
        .unwrap();
    let network = Relay::to(&[cluster.port]);
    let standby = setup.launch("self", network.port);
    standby.wait_until_unready("agent-config does not exist");
    let status = standby.ask(DEFAULTS, &review(&pod("functions/p")))["status"].take();
    crate::watches::assert_retryable(&status, "no pod of the agent is running");

    cluster.put(&agent_config("agent-config", ""));
    standby.wait_until_ready();
    let lists_of_nodes = || {
        let calls = cluster.audit().into_iter();
        calls
            .filter(|(call, _)| call.starts_with("list nodes"))
            .count()
    };
    let listed = lists_of_nodes();
    cluster.put(&agent_config("agent-config", "TimeSlicingGPUEnabled"));
    eventually("the new attribute", || {
        let answer = standby.ask("/mutate-pod-enforcement", &review(&pod("functions/p")));
        decode(&answer["patch"]).contains("gpu.shared")
    });
    standby.wait_until_ready();
    assert_eq!(lists_of_nodes(), listed);

    // The connection is lost for one second in ten.
    let agent = AgentServer::start(&setup.ca.issue(&[HOST]), marks("agent"));
    setup.agent_pod("agent", agent.port, true);
    let port = cluster.port;
    let mut seconds = 0;
    let _flapping = Background::every(Duration::from_secs(1), move || {
        if seconds % 10 == 0 {
            network.set_backends(Vec::new());
            network.sever(port);
        } else {
            network.set_backends(vec![port]);
        }
        seconds += 1;
    });
    standby.wait_until_unready("the agent's server answers");
}

/// Adds the route that newer operators register, which fails open.
fn register_provenance(setup: &Setup) {
    setup.cluster.edit(CONFIGURATIONS[1], "nvca", |configuration| {
        let newer = json!({"name": "provenance.nvca.example", "failurePolicy": "Ignore", "rules": [],
            "clientConfig": {"service": {"path": "/validate-utils-provenance"}}});
        let entry = merged(configuration["webhooks"][0].clone(), newer);
        configuration["webhooks"].as_array_mut().unwrap().push(entry);
    });
}

#[test]
fn an_unknown_route_that_fails_open_is_not_retried_while_the_agent_is_away() {
    let setup = Setup::new();
    let standby = setup.standby("agent");
    let asks_to_retry = || {
        post(&standby, "/validate-utils-provenance")
            .headers()
            .contains_key("Retry-After")
    };
    assert!(
        asks_to_retry(),
        "an entry that is not known may fail closed"
    );

    register_provenance(&setup);
    eventually("the entry to be seen", || !asks_to_retry());
    assert_eq!(post(&standby, "/validate-utils-provenance").status(), 502);

    let agent = AgentServer::start(&setup.ca.issue(&[HOST]), marks("agent"));
    setup.agent_pod("agent", agent.port, true);
    settles("the agent's answer", 200, || {
        post(&standby, "/validate-utils-provenance").status()
    });
}

#[test]
fn a_newer_agents_utils_pod_gets_that_agents_answer_or_a_retryable_one() {
    let setup = Setup::new();
    setup.cluster.put(&metadata_config_map(
        "functions",
        json!({"labels": {"tenant": "a"}}),
    ));
    let standby = setup.standby("self");
    let role = json!({"metadata": {"labels": {"nvca.nvcf.nvidia.io/pod-role": "utils"}}});
    let utils = review(&merged(pod("functions/utils-1"), role));
    let ask = |review: &Value| standby.ask("/mutate-miniservice", review);
    assert_has(decode(&ask(&utils)["patch"]), &["tenant"]);

    register_provenance(&setup);
    let refusal = until("the entry to be seen", || {
        Some(ask(&utils))
            .filter(|answer| answer["allowed"] == false)
            .ok_or("allowed")
    });
    crate::watches::assert_retryable(&refusal["status"], "needs the agent's server");
    assert_has(
        decode(&ask(&review(&pod("functions/p")))["patch"]),
        &["tenant"],
    );

    let agent = AgentServer::start(&setup.ca.issue(&[HOST]), marks("agent"));
    setup.agent_pod("agent", agent.port, true);
    eventually("the agent's answer", || {
        decode(&ask(&utils)["patch"]).contains("agent")
    });
}

#[test]
fn with_a_client_ca_a_stranger_gets_the_report_and_no_review() {
    let setup = Setup::new();
    let ca_file = write(
        &setup.cluster.path(""),
        "clients.crt",
        Ca::new("clients").pem(),
    );
    setup.upgrade(&json!({"tls": {"clientCaFile": ca_file}}));
    let standby = setup.standby("agent");
    assert_eq!(post(&standby, "/mutate-miniservice").status(), 403);
    assert_has(report(&standby), &["routes"]);
}

#[test]
fn status_warns_of_credentials_in_metadata_until_the_charts_policy_closes_the_port() {
    let setup = Setup::new();
    let cluster = &setup.cluster;
    cluster.put(&crate::status::agent("3.2.7"));
    setup.agent_pod("agent", 8443, true);
    for kind in CONFIGURATIONS {
        cluster.edit(kind, "nvca", |configuration| {
            let entries = configuration["webhooks"].as_array_mut().unwrap();
            entries
                .iter_mut()
                .for_each(|entry| entry["failurePolicy"] = json!("Ignore"));
        });
    }
    let warns = || {
        cluster
            .run(&["nvca-webhook", "status"], "")
            .out
            .contains("status/open-port")
    };
    cluster.put(&metadata_config_map("functions", json!({})));
    assert!(!warns());
    cluster.put(&metadata_config_map(
        "functions",
        json!({"modelCacheInitEnv": {"NVCF_WORKER_TOKEN": "hunter2"}}),
    ));
    assert!(warns());

    let policy = json!({"networkPolicy": {"enabled": true, "webhookFrom": [{"ipBlock": {"cidr": "192.0.2.1/32"}}]}});
    setup.upgrade(&policy);
    assert!(!warns());
    cluster
        .delete("NetworkPolicy", "nvca-system/nvca-standby-agent")
        .unwrap();
    assert!(warns());
}
