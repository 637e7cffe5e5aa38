//! The binary as the NVCA operator runs it: its arguments, config, Secret and permissions.

use std::time::Instant;

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, scratch, write};
use crate::support::load::Load;
use crate::support::objects::*;
use crate::support::pki::{Ca, certificates};
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::{assert_has, binary, eventually, until};

const SECRET: &str = "nvca-system/nvca-webhook-tls-server-certs";
const TENANT: &str = "system:serviceaccount:sr-1:miniservice-instance-permissions";

pub struct Operator {
    pub server: Server,
    pub ca: Ca,
    service: Relay,
    pub cluster: Cluster,
}

impl Operator {
    pub fn start(attributes: &str, may_read_runtime_classes: bool) -> Self {
        let cluster = Cluster::start();
        let ca = Ca::new("operator");
        let service = Relay::to(&[]);
        cluster.namespace("nvca-system");
        cluster.put(&object(
            "RuntimeClass",
            "kata-qemu-nvidia-gpu",
            json!({"handler": "kata"}),
        ));
        cluster.put(&object("ServiceAccount", "nvca-system/nvca", json!({})));
        cluster.put(&object(
            "Service",
            "nvca-system/nvca",
            json!({"spec": {"type": "ExternalName", "externalName": "localhost"}}),
        ));
        let mut readable = vec![
            "secrets",
            "configmaps",
            "nodes",
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
        ];
        readable.extend(may_read_runtime_classes.then_some("runtimeclasses"));
        let groups = ["", "node.k8s.io", "admissionregistration.k8s.io"];
        cluster.grant(
            "system:serviceaccount:nvca-system:nvca",
            &groups,
            &readable,
            &["get", "list", "watch"],
        );
        cluster.grant(
            TENANT,
            &["", "apps"],
            &["pods", "deployments"],
            &["create", "patch"],
        );
        cluster.put(&function_namespace("sr-1", "miniservice"));
        cluster.put(&function_namespace("functions", "pod_spec"));
        store_certificate(&cluster, &ca);
        let this = Self {
            server: launch(&cluster, attributes, &[]),
            ca,
            service,
            cluster,
        };
        this.service.set_backends(vec![this.server.port]);
        this.register(&this.ca);
        eventually("the routes", || {
            this.cluster
                .dry_run(&pod("functions/p"))
                .is_ok_and(|pod| tolerates_gpus(&pod))
        });
        this
    }

    /// Replaces both configurations, bundles and all.
    pub fn register(&self, ca: &Ca) {
        CONFIGURATIONS
            .iter()
            .for_each(|kind| self.register_one(kind, ca));
    }

    fn register_one(&self, which: &str, ca: &Ca) {
        let mutating = [
            "mutate-miniservice",
            "mutate-pod-nodeaffinity",
            "mutate-pod-enforcement",
            "mutate-helm-storage",
            "nvca-mutating-webhook",
        ];
        for (kind, routes) in CONFIGURATIONS
            .into_iter()
            .zip([&mutating[..], &["validate"]])
            .filter(|(kind, _)| *kind == which)
        {
            let entry = |route: &&str| {
                let kinds = if matches!(*route, "mutate-miniservice" | "validate") {
                    json!(["miniservice"])
                } else {
                    json!(["miniservice", "pod_spec"])
                };
                let service = json!({"name": "nvca", "namespace": "nvca-system", "port": self.service.port, "path": format!("/{route}")});
                json!({
                    "name": format!("{route}.nvca.example"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
                    "clientConfig": {"service": service, "caBundle": encode(ca.pem())},
                    "namespaceSelector": {"matchExpressions": [{"key": WORKLOAD_TYPE, "operator": "In", "values": kinds}]},
                    "rules": [{"apiGroups": ["", "apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["pods", "deployments"]}],
                })
            };
            self.cluster.put(&object(
                kind,
                "nvca",
                json!({"webhooks": routes.iter().map(entry).collect::<Vec<_>>()}),
            ));
        }
    }
}

/// Returns the leaf.
pub fn store_certificate(cluster: &Cluster, ca: &Ca) -> Vec<u8> {
    let pair = ca.issue_rsa(&["nvca.nvca-system.svc"]);
    cluster.put(&tls_secret(SECRET, &pair, None));
    certificates(&pair.cert).remove(0)
}

fn launch(cluster: &Cluster, attributes: &str, variables: &[(&str, &str)]) -> Server {
    let config = format!(
        "environment: prod\nagent:\n  icmsURL: https://icms.example\n  systemNamespace: nvca-system\n  featureFlags: []\ncluster:\n  attributes: [{attributes}]\n\
         webhook:\n  svcAddress: :8001\n  tlsCertFile: /certs/server/tls.crt\n  tlsKeyFile: /certs/server/tls.key\n  \
         tlsSecretName: nvca-webhook-tls-server-certs\n"
    );
    let mut command = std::process::Command::new(binary());
    command
        .arg("--config")
        .arg(write(&cluster.path(""), "agent.yaml", config))
        .env_clear()
        // The file's systemNamespace comes first.
        .env("POD_NAMESPACE", "elsewhere")
        .envs(variables.iter().copied());
    command
        .env(
            "KUBECONFIG",
            cluster.kubeconfig_of("nvca-system", "nvca", cluster.port),
        )
        .env("NVCA_SERVER_MAX_CONNECTION_AGE", "100ms");
    Server::spawn(&mut command, &cluster.path("")).ready()
}

fn required_expressions(pod: &Value) -> &[Value] {
    list(
        &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
            ["nodeSelectorTerms"][0]["matchExpressions"],
    )
}

#[test]
fn a_gpu_pod_comes_out_right_a_bad_one_is_refused_and_a_finalizer_can_always_go() {
    let mut operator = Operator::start("KataRuntimeIsolation=true", true);
    let cluster = &operator.cluster;
    let tenant = cluster.as_user(TENANT);
    assert_has(
        tenant.create(&pod("sr-1/early")).unwrap_err(),
        &["sr-1 has no ConfigMap nvcf-miniservice-metadata"],
    );
    let metadata = json!({
        "labels": {"FUNCTION_ID": "f"}, "envVars": [{"name": "REGION", "value": "west"}], "serviceAccountName": "function",
        "podAnnotations": {"nvca.nvcf.nvidia.io/storage-sharedstorage-secrets-ro-pvc-name": "nvcf-secrets-data-ro"},
        "nodeAffinityKey": "nvca.nvcf.nvidia.io/instance-type", "nodeAffinityValue": "H100_1x", "fromTheFuture": 1,
    });
    cluster.put(&metadata_config_map("sr-1", metadata));
    cluster.put(&object("ServiceAccount", "sr-1/function", json!({})));
    let sidecar = json!({"name": "sidecar", "image": "app:1", "restartPolicy": "Always", "resources": {"limits": {"cpu": "1", "memory": "1Gi"}}});
    let gpu_pod = merged(
        pod("sr-1/gpu"),
        json!({"metadata": {"finalizers": ["example.com/hold"]}, "spec": {"initContainers": [sidecar]}}),
    );
    tenant
        .create(&gpu_pod)
        .expect("a ConfigMap made a moment ago counts");

    let stored = without_token(cluster.get("Pod", "sr-1/gpu").unwrap());
    let spec = &stored["spec"];
    let app = &spec["containers"][0];
    let resources = json!({"cpu": "1", "memory": "1Gi", "nvidia.com/pgpu": "1"});
    assert_eq!(
        app["resources"],
        json!({"limits": resources, "requests": resources})
    );
    assert_eq!(app["env"], json!([{"name": "REGION", "value": "west"}]));
    assert_eq!(
        app["ports"],
        json!([{"name": "dcgm-metrics", "containerPort": 9400, "protocol": "TCP"}])
    );
    assert_eq!(
        app["volumeMounts"],
        json!([{"name": "secrets-data", "mountPath": "/var/secrets", "readOnly": true}])
    );
    assert_eq!(
        required_expressions(&stored),
        [
            json!({"key": "nvca.nvcf.nvidia.io/instance-type", "operator": "In", "values": ["H100_1x"]})
        ]
    );
    let settings = [
        "runtimeClassName",
        "serviceAccountName",
        "automountServiceAccountToken",
    ]
    .map(|key| spec[key].clone());
    assert_eq!(
        json!(settings),
        json!(["kata-qemu-nvidia-gpu", "function", false])
    );
    assert_eq!(spec["initContainers"][0]["restartPolicy"], "Always");
    assert!(tolerates_gpus(&stored) && stored["metadata"]["labels"]["FUNCTION_ID"] == "f");
    assert!(
        operator
            .server
            .metric(r#"unknown_total{kind="metadata_key"}"#)
            >= 1.0
    );

    let container = json!({"name": "miner", "image": "app:1", "resources": {"limits": {"cpu": "1", "example.com/fpga": "1"}}});
    let refusal = tenant
        .create(&merged(
            pod("sr-1/bad"),
            json!({"spec": {"containers": [container]}}),
        ))
        .unwrap_err();
    assert_has(
        refusal,
        &[
            r#"container "miner" must set resources.limits for memory"#,
            "drop its limit for example.com/fpga",
        ],
    );

    // Under the new config this pod would be denied, and patched in ways that the API server refuses.
    cluster
        .delete("ConfigMap", "sr-1/nvcf-miniservice-metadata")
        .unwrap();
    cluster.delete("Pod", "sr-1/gpu").unwrap();
    operator.server = launch(cluster, "AccountIsolation, TimeSlicingGPUEnabled", &[]);
    operator.service.set_backends(vec![operator.server.port]);
    until("the new server", || {
        cluster
            .dry_run(&pod("functions/p"))
            .err()
            .filter(|message| message.contains("nca-id"))
            .ok_or("no denial")
    });
    tenant
        .patch("Pod", "sr-1/gpu", json!({"metadata": {"finalizers": null}}))
        .unwrap();
    assert!(cluster.get("Pod", "sr-1/gpu").is_err());
    assert!(
        !cluster
            .writes_since(0)
            .iter()
            .any(|write| !write.contains(" pods ")),
        "the server writes nothing"
    );
}

#[test]
fn answers_follow_the_cluster_and_outlive_the_api_server() {
    let mut operator = Operator::start("KataRuntimeIsolation", true);
    let cluster = &operator.cluster;
    let cpu_pod = merged(
        pod("functions/p"),
        json!({"spec": {"containers": [{"name": "app", "image": "app:1"}]}}),
    );
    let class_patch = || {
        decode(
            &operator
                .server
                .ask("/mutate-pod-enforcement", &review(&cpu_pod))["patch"],
        )
    };
    assert_has(class_patch(), &["kata-qemu-nvidia-gpu"]);
    cluster.put(&object(
        "RuntimeClass",
        "kata-qemu",
        json!({"handler": "kata"}),
    ));
    eventually("the new RuntimeClass", || {
        class_patch().contains(r#""kata-qemu""#)
    });
    cluster.delete("RuntimeClass", "kata-qemu").unwrap();
    eventually("its removal", || {
        class_patch().contains("kata-qemu-nvidia-gpu")
    });

    let is_shared = |server: &Server| {
        decode(&server.ask("/mutate-pod-nodeaffinity", &review(&cpu_pod))["patch"])
            .contains("nvidia.io/schedule")
    };
    let labels = json!({"nvidia.com/gpu.present": "true", "nvca.nvcf.nvidia.io/schedule": "true"});
    cluster.put(&object(
        "Node",
        "gpu-1",
        json!({"metadata": {"labels": labels}}),
    ));
    assert!(
        !is_shared(&operator.server),
        "with Kata the node must also pass its GPUs through"
    );
    cluster
        .patch(
            "Node",
            "gpu-1",
            json!({"metadata": {"labels": {"nvidia.com/gpu.workload.config": "vm-passthrough"}}}),
        )
        .unwrap();
    eventually("a shared cluster", || is_shared(&operator.server));

    let label = |server: &Server| {
        decode(&server.ask("/mutate-miniservice", &review(&pod("sr-1/p")))["patch"])
    };
    for version in ["one", "two"] {
        cluster.put(&metadata_config_map(
            "sr-1",
            json!({"labels": {"version": version}}),
        ));
        eventually("the new metadata", || {
            label(&operator.server).contains(version)
        });
    }

    let server = &operator.server;
    operator.cluster.restart_api_server(|| {
        eventually("the watch to fail", || {
            server.metric(r#"watch_healthy{watch="metadata"}"#) == 0.0
        });
        server.wait_until_ready();
        assert!(is_shared(server) && label(server).contains("two"));
    });
    until("the API server", || {
        operator.cluster.delete("Node", "gpu-1")
    });
    eventually("the watch to come back", || !is_shared(server));
}

#[test]
fn nothing_is_answered_from_a_watch_that_has_not_synced() {
    let operator = Operator::start("KataRuntimeIsolation", false);
    let cluster = &operator.cluster;
    cluster.put(&object(
        "RuntimeClass",
        "kata-qemu",
        json!({"handler": "kata"}),
    ));
    let cpu_pod = merged(
        pod("functions/p"),
        json!({"spec": {"containers": [{"name": "app", "image": "app:1"}]}}),
    );
    assert_eq!(
        cluster.dry_run(&cpu_pod).unwrap()["spec"]["runtimeClassName"],
        "kata-qemu-nvidia-gpu",
        "an unreadable class is absent"
    );

    cluster.put(&object("ServiceAccount", "nvca-system/nobody", json!({})));
    let mut command = Server::command(&json!({}), &cluster.path(""));
    let blind = Server::spawn(
        command.env(
            "KUBECONFIG",
            cluster.kubeconfig_of("nvca-system", "nobody", cluster.port),
        ),
        &cluster.path(""),
    );
    blind.wait_until_unready("nodes is forbidden");
    assert_has(blind.log(), &["serving plain HTTP"]);
    for route in ["/mutate-pod-nodeaffinity", "/mutate-miniservice"] {
        let answer = crate::watches::ask(&blind, route, &pod("sr-1/p"));
        crate::watches::assert_retryable(&answer["status"], "is forbidden, ");
    }
}

#[test]
fn a_new_ca_is_served_only_once_the_bundles_have_it() {
    let operator = Operator::start("", true);
    let cluster = &operator.cluster;
    let server = &operator.server;
    let renewed = store_certificate(cluster, &operator.ca);
    eventually("a renewal, at once", || {
        server.presented().unwrap() == renewed
    });

    let load = Load::start(cluster, Default::default());
    let next = Ca::new("next");
    let leaf = store_certificate(cluster, &next);
    eventually("it to be held back", || {
        server.log().contains("trust only the previous certificate")
    });
    (0..8).for_each(|_| load.go_on());
    assert_eq!(server.presented().unwrap(), renewed);
    load.assert_no_failure();

    let began = Instant::now();
    operator.register(&next);
    eventually("the switch", || server.presented().unwrap() == leaf);
    until("an admission", || cluster.dry_run(&pod("functions/p")));
    println!(
        "admissions worked again {:?} after the bundles were replaced",
        began.elapsed()
    );

    CONFIGURATIONS
        .iter()
        .for_each(|kind| _ = cluster.delete(kind, "nvca").unwrap());
    let unregistered = store_certificate(cluster, &Ca::new("unregistered"));
    eventually("a switch with no configuration", || {
        server.presented().unwrap() == unregistered
    });
    assert_eq!(cluster.writes_since(0), [""; 0]);
}

#[test]
fn in_either_order_of_the_operators_writes_the_gap_is_only_between_the_two_bundles() {
    let mut operator = Operator::start("", true);
    // The test hangs if the operator's certificate ever waits for time to pass.
    operator.server = launch(&operator.cluster, "", &[("NVCA_TLS_SETTLE_TIME", "1h")]);
    operator.service.set_backends(vec![operator.server.port]);
    let cluster = &operator.cluster;
    cluster.put(&metadata_config_map("sr-1", json!({})));
    // Both configurations select it.
    let admission = || cluster.dry_run(&pod("sr-1/p"));
    let [mutating, validating] = CONFIGURATIONS;
    for (round, [first, last]) in [[mutating, validating], [validating, mutating]]
        .into_iter()
        .enumerate()
    {
        until("an admission", admission);
        let ca = Ca::new(first);
        let leaf = store_certificate(cluster, &ca);
        eventually("it to be held back", || {
            operator
                .server
                .log()
                .matches("trust only the previous certificate")
                .count()
                > round
        });
        admission().unwrap();

        operator.register_one(first, &ca);
        until("the gap", || admission().err().ok_or("it works"));
        let began = Instant::now();
        operator.register_one(last, &ca);
        until("the gap's end", admission);
        assert_eq!(operator.server.presented().unwrap(), leaf);
        println!(
            "{first} first: the gap ended {:?} after the last write",
            began.elapsed()
        );
    }
}

#[test]
fn with_the_operators_key_every_dial_of_a_burst_gets_its_turn() {
    let folder = scratch();
    let ca = Ca::new("operator");
    crate::standby::rsa_4096(&ca).write(&folder.path().join("certs"));
    let server = Server::with_files(json!({}), folder.path()).ready();
    let review = review(&pod("functions/p"));
    std::thread::scope(|scope| {
        for _ in 0..40 {
            scope.spawn(|| {
                let answer = server.ask("/nvca-mutating-webhook", &review);
                assert_eq!(answer["allowed"], true);
            });
        }
    });
    assert_eq!(server.metric("refusals_total"), 0.0);
}
