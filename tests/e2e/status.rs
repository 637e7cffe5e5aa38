//! `nvca-webhook status` names each kind of trouble.

use serde_json::{Value, json};

use crate::operator::{Operator, store_certificate};
use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::pki::Ca;
use crate::support::process::free_port;
use crate::support::release::{OWN, Release};
use crate::support::server::probe;
use crate::support::{assert_has, eventually, until};

/// Waits for an exit code and a text.
#[track_caller]
pub fn says(cluster: &Cluster, code: i32, part: &str) -> String {
    until(part, || {
        let output = cluster.run(&["nvca-webhook", "status"], "");
        if output.code == code && output.out.contains(part) {
            Ok(output.out)
        } else {
            Err(output)
        }
    })
}

pub fn install_shield(cluster: &Cluster) {
    cluster
        .run(
            &["helm", "install", "nvca-shield", "charts/nvca-shield"],
            "",
        )
        .ok();
}

/// Someone else's configuration, whose webhook for pods fails closed and is down. By its name it is called before `nvca`.
pub fn dead_webhook(kind: &str) -> Value {
    let webhook = json!({
        "name": "other.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{}/", free_port())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    object(kind, "another", json!({"webhooks": [webhook]}))
}

#[test]
fn it_explains_a_chart_installation() {
    let cluster = Cluster::start();
    let nothing = cluster.run(&["nvca-webhook", "status"], "");
    assert!(
        nothing.code == 2 && nothing.err.contains("found no webhook configuration"),
        "{nothing:?}"
    );
    let mut release = Release::install(cluster, json!({}));
    let cluster = &release.cluster;
    assert_has(
        says(cluster, 0, "admissions work; warnings: shield,"),
        &["a pod in functions was admitted in"],
    );
    install_shield(cluster);
    assert_has(
        says(cluster, 0, "ok       Ready: 2 of 2"),
        &[
            "tls.source managed): admissions work; warnings: endpoints, agent-version\n",
            "issued by CN=nvca-webhook CA",
            HOST,
        ],
    );
    let report: Value = serde_json::from_str(
        &cluster
            .run(&["nvca-webhook", "status", "-o", "json"], "")
            .ok(),
    )
    .unwrap();
    let status = &report["installations"][0]["status"];
    assert!(
        report["healthy"] == true
            && status["caNotAfter"].as_str() > status["certificateNotAfter"].as_str(),
        "{report}"
    );
    assert_eq!(list(&status["replicas"]).len(), 2);

    let service =
        json!({"name": "nvca", "namespace": "nvca-system", "path": "/nvca-mutating-webhook"});
    let entry = json!({"name": "defaults.nvca.example", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"service": service}});
    cluster.put(&object(
        CONFIGURATIONS[0],
        "nvca",
        json!({"webhooks": [entry]}),
    ));
    says(cluster, 1, "the NVCA routes are registered twice");
    release.wait_for_event("RegisteredTwice");
    assert_has(
        release.logs(),
        &[r#""level":"ERROR""#, "set nvcaRoutes.enabled=false"],
    );
    cluster.delete(CONFIGURATIONS[0], "nvca").unwrap();
    says(cluster, 0, "admissions work");

    // Nothing answers at the addresses below, so there must be no namespace to try a pod in.
    let unselected = json!({"metadata": {"labels": {WORKLOAD_TYPE: null}}});
    cluster.patch("Namespace", "functions", unselected).unwrap();
    says(
        cluster,
        0,
        "no problem found, but an admission was not tried",
    );
    cluster
        .patch(
            "Service",
            OWN,
            json!({"spec": {"type": "ClusterIP", "externalName": null}}),
        )
        .unwrap();
    says(cluster, 1, "the Service nvca-webhook has no ready endpoint");
    let slice = json!({"metadata": {"labels": {"kubernetes.io/service-name": NAME}}, "addressType": "IPv4",
        "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": true}}, {"addresses": ["192.0.2.2"], "conditions": {"ready": false}}]});
    cluster.put(&object("EndpointSlice", OWN, slice));
    // One replica has no node, while its Lease has yet to run out.
    let report = says(cluster, 0, "has ready endpoints: 1");
    assert_has(
        &report,
        &[
            "warning  replicas: 2 wanted by the Deployment, 1 ready in the Service, 2 ready by",
            "warning  Ready: 2 of 2",
        ],
    );
    let both = json!({"endpoints": [{"addresses": ["192.0.2.1"]}, {"addresses": ["192.0.2.2"]}]});
    cluster.patch("EndpointSlice", OWN, both).unwrap();
    assert!(!says(cluster, 0, "ok       Ready: 2 of 2").contains("replicas: 2 wanted"));

    // A replica that is silent, yet still in the Service.
    release.freeze(0);
    let name = &release.replicas[0].name;
    says(
        &release.cluster,
        1,
        &format!("{name} has not reached the API server"),
    );

    // The stored status still says Ready, and must not be believed.
    release.kill(0);
    release.kill(0);
    let report = says(&release.cluster, 1, "no replica has renewed its Lease");
    assert!(!report.contains("Ready:"), "{report}");
}

/// Waits until the leader exports this value for a condition.
fn exports(release: &Release, condition: &str, value: u8) {
    let line = format!("nvca_webhook_condition{{condition=\"{condition}\"}} {value}");
    eventually(&line, || {
        let leader = &release.replicas[release.leader()].server;
        probe(leader.probes, "/metrics").is_ok_and(|metrics| metrics.contains(&line))
    });
}

#[test]
fn it_agrees_with_the_conditions_and_with_what_happens_to_pods() {
    let values = json!({"agent": {"featureFlags": ["GXCache", "-UniformInstanceLabels"]},
        "cluster": {"attributes": ["KataRuntimeIsolation", "HostIsolaton"]}});
    let release = Release::install(Cluster::start(), values.clone());
    let cluster = &release.cluster;

    // Kata without its RuntimeClass.
    let enforced = json!({"metadata": {"labels": {"nvca.nvcf.nvidia.io/needs-enforce": "true"}}});
    let enforced = merged(pod("functions/p"), enforced);
    let refusal = until("a refusal", || cluster.dry_run(&enforced).err().ok_or(()));
    assert_has(refusal, &["kata-qemu-nvidia-gpu"]);
    release.wait_for_condition("RuntimeClassFound", "False", "kata-qemu-nvidia-gpu");
    exports(&release, "RuntimeClassFound", 0);
    says(
        cluster,
        1,
        "the RuntimeClass kata-qemu-nvidia-gpu does not exist",
    );
    let class = json!({"handler": "kata"});
    cluster.put(&object("RuntimeClass", "kata-qemu-nvidia-gpu", class));
    until("an admission", || cluster.dry_run(&enforced));
    exports(&release, "RuntimeClassFound", 1);

    // The settings in force, and a misspelt one.
    assert_has(
        says(cluster, 0, "the cluster is not shared"),
        &[
            "routes: /mutate-miniservice, /mutate-pod-nodeaffinity,",
            "feature flags: GXCache\n",
            "attributes: KataRuntimeIsolation\n",
            r#""HostIsolaton" is unknown; did you mean HostIsolation?"#,
        ],
    );
    let labels = json!({"nvidia.com/gpu.present": "true", "nvca.nvcf.nvidia.io/schedule": "true",
        "nvidia.com/gpu.workload.config": "vm-passthrough"});
    cluster.put(&object(
        "Node",
        "gpu",
        json!({"metadata": {"labels": labels}}),
    ));
    says(cluster, 0, "the cluster is shared");

    // Broken metadata, which one tenant can bring about: everywhere, then in one namespace of two.
    cluster.put(&function_namespace("broken", "miniservice"));
    let broken = json!({"data": {"metadata": "{"}});
    cluster.put(&object(
        "ConfigMap",
        "broken/nvcf-miniservice-metadata",
        broken,
    ));
    cluster.dry_run(&pod("broken/p")).unwrap_err();
    says(
        cluster,
        0,
        "warning  pods are refused in 1 of 1 Helm function namespaces",
    );
    cluster.put(&function_namespace("sound", "miniservice"));
    cluster.put(&metadata_config_map("sound", json!({})));
    says(cluster, 0, "warning  pods are refused in 1 of 2");

    // Both configurations are deleted.
    for kind in CONFIGURATIONS {
        cluster.delete(kind, NAME).unwrap();
    }
    until("an unchecked pod", || cluster.dry_run(&pod("broken/p")));
    says(cluster, 1, "both webhook configurations are missing");
    release.wait_for_condition("Ready", "False", "admitted unchecked");
    exports(&release, "Ready", 0);
    release.helm_upgrade(values.clone());
    exports(&release, "Ready", 1);
    says(cluster, 0, "): admissions work");

    // A watch that the server renews often loses its permission.
    cluster.delete("ClusterRoleBinding", NAME).unwrap();
    release.wait_for_condition("WatchesHealthy", "False", "mutating-configuration fails");
    says(
        cluster,
        1,
        "WatchesHealthy: the watch mutating-configuration",
    );

    // The other bindings are deleted. Open watches outlive them, but `status` sees it at once.
    cluster.delete("RoleBinding", OWN).unwrap();
    cluster
        .delete("ClusterRoleBinding", "nvca-webhook-nvca-routes")
        .unwrap();
    assert_has(
        says(cluster, 1, "the watch nodes fails"),
        &[
            "the ServiceAccount nvca-webhook may not list or watch nodes",
            "the watch ca-secret fails",
            "secrets named nvca-webhook-ca in nvca-webhook",
        ],
    );
    release.helm_upgrade(values);
    says(cluster, 0, "): admissions work");
}

/// The parts of the operator's Deployment that `status` reads.
pub fn agent(tag: &str) -> Value {
    let labels = json!({"app.kubernetes.io/name": "nvca",
        "app.kubernetes.io/managed-by": "nvca-operator"});
    let containers = json!([{"name": "agent", "image": format!("r.example:5000/nvca:{tag}")},
        {"name": "webhook", "image": "nvca-webhook:0.1.0"}]);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let fields = json!({"metadata": {"labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": template}});
    object("Deployment", "nvca-system/nvca", fields)
}

fn a_tenants_lookalike_is_no_installation(cluster: &Cluster) {
    let before = says(cluster, 0, "nvca in nvca-system");
    let labels = json!({"metadata": {"labels": {"app.kubernetes.io/name": NAME}}});
    cluster.put(&metadata_config_map("sr-1", json!({})));
    cluster.put(&merged(
        gpu_workload("Deployment", "sr-1/lookalike"),
        labels,
    ));
    cluster
        .delete("ConfigMap", "sr-1/nvcf-miniservice-metadata")
        .unwrap();
    let after = says(
        cluster,
        0,
        "have workloads and no ConfigMap nvcf-miniservice-metadata: 1 (sr-1: Deployment lookalike)",
    );
    assert_eq!(
        after.matches("(from ").count(),
        before.matches("(from ").count()
    );
}

fn trouble_of_functions_and_of_other_webhooks_is_named(cluster: &Cluster) {
    cluster.install_crds("miniservices");
    crate::explain::begin_to_fail(
        cluster,
        "sr-1",
        "apps/v1.StatefulSet a: terminal error event(s)",
    );
    says(
        cluster,
        0,
        "instances that the agent is about to purge: 1 (sr-1: at about",
    );

    cluster.put(&dead_webhook(CONFIGURATIONS[0]));
    assert_has(
        says(cluster, 1, "another webhook fails pods"),
        &["other.example.com", "an admission was not tried"],
    );
    cluster.delete(CONFIGURATIONS[0], "another").unwrap();
}

#[test]
fn it_explains_an_operators_installation_and_writes_nothing() {
    let operator = Operator::start("", true);
    let cluster = &operator.cluster;
    says(
        cluster,
        0,
        "nvca in nvca-system (from the NVCA operator): admissions work; warnings: ",
    );
    let config = json!({"data": {"config.yaml": "cluster: {attributes: [HostIsolation]}"}});
    cluster.put(&object("ConfigMap", "nvca-system/agent-config", config));
    for (tag, finding) in [
        ("3.2.7", "ok       the agent is 3.2.7"),
        ("3.0.4", "warning  the agent is 3.0.4"),
        ("3.19.0", "warning  the agent is 3.19.0"),
        ("latest", "warning  cannot tell the version of the agent"),
    ] {
        cluster.put(&agent(tag));
        assert_has(says(cluster, 0, finding), &["attributes: HostIsolation"]);
    }

    a_tenants_lookalike_is_no_installation(cluster);
    trouble_of_functions_and_of_other_webhooks_is_named(cluster);

    store_certificate(cluster, &Ca::new("stranger"));
    says(
        cluster,
        1,
        "in the MutatingWebhookConfiguration nvca does not trust CN=stranger",
    );
    cluster.put(&tls_secret(
        "nvca-system/nvca-webhook-tls-server-certs",
        &operator.ca.issue(&["other.example"]),
        None,
    ));
    says(cluster, 1, "lacks the name nvca.nvca-system.svc");
    assert_has(
        cluster.run(&["nvca-webhook", "revoke"], "").failed(),
        &["the NVCA operator's"],
    );

    cluster.put(&object("ServiceAccount", "default/viewer", json!({})));
    let readable = [
        "services",
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    ];
    cluster.grant(
        "system:serviceaccount:default:viewer",
        &["", "admissionregistration.k8s.io"],
        &readable,
        &["get", "list"],
    );
    assert_has(
        cluster.run_as("viewer", "status").ok(),
        &["warning  cannot read the certificate", "forbidden"],
    );
    eventually("its requests", || {
        cluster
            .audit()
            .iter()
            .any(|(request, _)| request.starts_with("get services"))
    });
    assert_eq!(cluster.writes_since(0), [""; 0]);

    for kind in CONFIGURATIONS {
        cluster.delete(kind, "nvca").unwrap();
    }
    says(cluster, 1, "both webhook configurations are missing");
}
