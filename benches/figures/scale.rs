//! Large clusters, floods and a long run with faults.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use reqwest::blocking::Body;
use serde_json::json;

use crate::measure::{in_parallel, insecure, millis, percentile, timed};
use crate::support::cluster::{Cluster, scratch};
use crate::support::objects::*;
use crate::support::pki::Ca;
use crate::support::release::Release;
use crate::support::server::{Server, probe};
use crate::support::{Background, eventually};

pub fn nodes() {
    let cluster = Cluster::start();
    let mut labels: BTreeMap<_, _> = (0..40)
        .map(|i| (format!("feature.node.kubernetes.io/feature-{i}"), "true"))
        .collect();
    labels.extend(
        ["nvidia.com/gpu.present", "nvca.nvcf.nvidia.io/schedule"].map(|key| (key.into(), "true")),
    );
    let variables: Vec<_> = (0..12)
        .map(
            |i| json!({"name": format!("NVCF_SETTING_{i}"), "value": "a-value-of-ordinary-length"}),
        )
        .collect();
    let metadata = json!({"labels": {"FUNCTION_ID": "f", "nca-id": "a"}, "envVars": variables, "nodeAffinityKey": "k", "nodeAffinityValue": "v"});
    for added in [0..0, 0..500, 500..5000] {
        in_parallel(8, added.clone(), |i| {
            cluster
                .create(&object(
                    "Node",
                    &format!("gpu-{i}"),
                    json!({"metadata": {"labels": labels}}),
                ))
                .unwrap();
            cluster
                .create(&function_namespace(&format!("sr-{i}"), "miniservice"))
                .unwrap();
            cluster
                .create(&metadata_config_map(&format!("sr-{i}"), metadata.clone()))
                .unwrap();
        });
        let mut command = Server::command(
            &json!({"agent": {"kubeconfigPath": cluster.kubeconfig}}),
            &cluster.path(""),
        );
        let (server, took) = timed(|| Server::spawn(&mut command, &cluster.path("")).ready());
        println!(
            "{} Nodes and namespaces: ready in {took:.2?}, peak {:.1} MiB",
            added.end,
            server.memory("VmHWM")
        );
        if added.end == 5000 {
            let heartbeat = json!({"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"}]});
            let update = |i| {
                let node = format!("gpu-{i}");
                cluster
                    .patch_status("Node", &node, heartbeat.clone())
                    .unwrap();
            };
            let ((), cpu) = server
                .process
                .cpu_during(|| in_parallel(4, 0..2000, update));
            println!("a Node's status update: {:.0?} of CPU", cpu / 2000);
        }
    }
}

/// A body that stops coming after its first bytes.
struct Stall(usize);

impl std::io::Read for Stall {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = buffer.len().min(std::mem::take(&mut self.0)).max(1);
        std::thread::sleep(Duration::from_millis(500));
        buffer[..count].fill(b' ');
        Ok(count)
    }
}

pub fn flood() {
    let folder = scratch();
    Ca::new("ca")
        .issue(&["localhost"])
        .write(&folder.path().join("certs"));
    let server = Server::with_files(
        json!({"cluster": {"attributes": ["KataRuntimeIsolation"]}}),
        folder.path(),
    )
    .ready();
    // As many containers as a pod may have, each to be patched, padded to the limit.
    let container =
        json!({"name": "c", "args": ["a".repeat(370)], "resources": {"limits": {"cpu": "1"}}});
    let huge = bytes::Bytes::from(
        review(&merged(
            pod("sr-example/p"),
            json!({"spec": {"containers": vec![container; 16_000]}}),
        ))
        .to_string(),
    );
    let url = server.url("/mutate-miniservice");
    let small = review(&pod("sr-example/p")).to_string();
    let outcomes = Mutex::new(BTreeMap::new());
    let probes = server.probes;
    let target = url.clone();
    let client = insecure();
    let bystander = Background::every(Duration::from_millis(50), move || {
        probe(probes, "/readyz").unwrap();
        assert_eq!(
            client
                .post(&target)
                .body(small.clone())
                .send()
                .unwrap()
                .status(),
            200
        );
    });
    let client = insecure();
    in_parallel(400, 0..800, |i| {
        let (kind, body) = if i < 400 && i % 2 == 1 {
            ("slow", Body::sized(Stall(8000), 20_000))
        } else {
            ("huge", huge.clone().into())
        };
        let outcome = client
            .post(&url)
            .body(body)
            .send()
            .map_or("closed".into(), |response| response.status().to_string());
        *outcomes
            .lock()
            .unwrap()
            .entry(format!("{kind}: {outcome}"))
            .or_insert(0) += 1;
    });
    drop(bystander);
    let peak = server.memory("VmHWM");
    let size = huge.len() as f64 / f64::from(1 << 20);
    println!(
        "200 clients of {size:.1} MiB and 200 slow ones: {:?}, peak {peak:.0} MiB",
        outcomes.lock().unwrap()
    );
    println!(
        "slow bodies refused: {}",
        server.metric(r#"refusals_total{reason="slow_body"}"#)
    );
    assert!(peak < 150.0, "the server must stay under 150 MiB");
}

pub fn proxy() {
    let mut release = Release::prepare(Cluster::start());
    in_parallel(8, 1..1000, |i| {
        _ = release
            .cluster
            .create(&function_namespace(&format!("f-{i}"), "pod_spec"))
            .unwrap()
    });
    let password = |cluster: &Cluster, text| {
        cluster.put(&object(
            "Secret",
            "nvca-webhook/login",
            json!({"data": {"username": encode("u"), "password": encode(text)}}),
        ))
    };
    let trust = |cluster: &Cluster, name| {
        cluster.put(&object(
            "ConfigMap",
            "nvca-webhook/ca",
            json!({"data": {"ca-bundle.crt": Ca::new(name).pem()}}),
        ))
    };
    password(&release.cluster, "first");
    trust(&release.cluster, "first");
    let settings = json!({"source": "static", "httpProxy": "http://proxy.example:3128", "credentialsSecret": "login", "trustedCA": "ca"});
    let ((), took) = timed(|| {
        release
            .upgrade(json!({"proxy": settings, "tls": {"replicaTimeout": "2m"}, "server": {"maxConnectionAge": "5m"}}));
        release.wait_for_condition("ProxyApplied", "True", "");
    });
    println!("1,000 namespaces: installed in {took:.0?}");
    let leader = &release.replicas[release.leader()].server;
    let client = insecure();
    let body = review(&pod("functions/p")).to_string();
    let admit = || {
        millis(|| {
            client
                .post(leader.url("/mutate-pod-proxy"))
                .body(body.clone())
                .send()
                .unwrap()
                .text()
                .unwrap()
        })
    };
    let at_rest: Vec<_> = (0..500).map(|_| admit()).collect();
    println!(
        "admissions on the leader at rest: median {:.1} ms, p99 {:.1} ms",
        percentile(at_rest.clone(), 50),
        percentile(at_rest, 99)
    );
    for (name, change) in [
        (
            "password",
            &password as &dyn Fn(&Cluster, &'static str) -> _,
        ),
        ("CA", &trust),
    ] {
        let old = release.status()["status"]["proxy"]["settings"].take();
        let mut latencies = Vec::new();
        let ((), took) = timed(|| {
            change(&release.cluster, "second");
            eventually("the change", || {
                latencies.push(admit());
                let status = release.status();
                status["status"]["proxy"]["settings"] != old
                    && condition(&status, "ProxyApplied")["status"] == "True"
            });
        });
        let median = percentile(latencies.clone(), 50);
        let worst = percentile(latencies, 99);
        println!(
            "a new {name}: {took:.0?}; admissions median {median:.1} ms, p99 {worst:.1} ms; peak {:.0} MiB",
            leader.memory("VmHWM")
        );
    }
}

pub fn revoke() {
    let release = Release::install(
        Cluster::start(),
        json!({"tls": {"settleTime": "30s", "replicaTimeout": "2m"}}),
    );
    let load = release.load();
    let (_, took) = timed(|| {
        release
            .cluster
            .run(&["nvca-webhook", "revoke", "--wait"], "")
            .ok()
    });
    println!(
        "a revocation with the default times: {took:.0?}, beside {} admissions",
        load.assert_no_failure()
    );
}

pub fn soak() {
    let values = json!({
        "agent": {"logLevel": "debug"},
        "tls": {"settleTime": "5s", "replicaTimeout": "2m", "managed": {"leafLifetime": "60s", "caLifetime": "240s"}},
    });
    let mut release = Release::install(Cluster::start(), values);
    let load = release.load();
    let began = Instant::now();
    let mut samples = Vec::new();
    let mut round = 0;
    // The first replica lives through it all, so that a leak would show; the second is replaced again and again.
    while began.elapsed() < Duration::from_mins(10) {
        round += 1;
        if round % 4 == 0 {
            // A replica that sleeps through the restart wakes up with versions that are too old to resume from.
            let sleeper = round / 4 % 2;
            release.freeze(sleeper);
            release.cluster.restart_api_server(|| {});
            release.thaw(sleeper);
            release.readmit(sleeper);
        } else {
            let added = release.add();
            release.wait_for(added);
            release.stop(1);
        }
        (0..20).for_each(|_| load.go_on());
        let server = &release.replicas[0].server;
        samples.push((
            server.memory("VmRSS"),
            std::fs::read_dir(format!("/proc/{}/fd", server.process.id()))
                .unwrap()
                .count(),
        ));
    }
    let admitted = load.assert_no_failure();
    let count = |message: &str| release.logs().matches(message).count();
    println!(
        "{admitted} admissions, none failed; {} certificates, {} CAs, {round} restarts, a quarter of them the API server's",
        count("serving a certificate"),
        count("made a CA")
    );
    println!("{} watches expired", count("a watch expired"));
    for (index, quarter) in samples.chunks(samples.len().div_ceil(4)).enumerate() {
        let memory = quarter.iter().map(|sample| sample.0).fold(0.0, f64::max);
        let files = quarter.iter().map(|sample| sample.1).max().unwrap();
        println!(
            "quarter {}: at most {memory:.1} MiB and {files} file descriptors",
            index + 1
        );
    }
}
