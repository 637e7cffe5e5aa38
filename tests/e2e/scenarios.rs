//! What must work on any cluster.
//!
//! `tests/kind` runs every module whose name ends in `scenarios` with real pods. `tests/run` runs
//! them on a local control plane, except those that are ignored because they need a kubelet.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::issuer::{CERTIFICATE, Signer, StandInIssuer, cluster_issuer};
use crate::support::node::{IDLE, IMAGE, place_of, shell_pod};
use crate::support::objects::*;
use crate::support::pki::Ca;
use crate::support::release::{OWN, Release};
use crate::support::{assert_has, eventually, settles, until};

/// Everything that the release or the server made, and its version.
fn belongings(cluster: &Cluster) -> BTreeSet<String> {
    let local = [
        "Secret",
        "ConfigMap",
        "Service",
        "ServiceAccount",
        "Deployment",
        "Role",
        "RoleBinding",
        "Lease",
        "AdmissionServer",
    ];
    let global = [
        "ClusterRole",
        "ClusterRoleBinding",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
    ];
    let found = local
        .into_iter()
        .chain(global)
        .chain(CONFIGURATIONS)
        .flat_map(|kind| {
            cluster
                .list(kind, "")
                .into_iter()
                .map(move |item| (kind, item))
        });
    let describe = |(kind, item): (&str, Value)| {
        format!(
            "{kind} {} {}",
            item["metadata"]["name"], item["metadata"]["resourceVersion"]
        )
    };
    found
        .map(describe)
        .filter(|line| line.contains("nvca-"))
        .collect()
}

#[test]
fn install_admit_deny_and_uninstall() {
    let mut release = Release::prepare(Cluster::any());
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    release
        .cluster
        .patch("Namespace", NAME, restricted)
        .unwrap();
    release.upgrade(
        json!({"agent": {"featureFlags": ["EnforceHelmFunctionResourceLimits"]},
        "proxy": {"source": "static", "httpProxy": "http://proxy.example:3128"}}),
    );
    let cluster = &release.cluster;
    until("Ready", || cluster.get("AdmissionServer", OWN));
    cluster
        .run(
            &[
                "kubectl",
                "-n",
                NAME,
                "wait",
                "--for=condition=Ready",
                "admissionserver/nvca-webhook",
                "--timeout=2m",
            ],
            "",
        )
        .ok();
    assert_has(
        cluster
            .run(&["kubectl", "-n", NAME, "get", "admissionserver"], "")
            .ok(),
        &["READY", "True", "managed"],
    );
    let template = cluster.get("Deployment", OWN).unwrap()["spec"]["template"].take();
    cluster
        .dry_run(&object("Pod", "nvca-webhook/restricted", template))
        .expect("the pod meets the restricted profile");

    cluster.put(&function_namespace("sr-1", "miniservice"));
    cluster.put(&metadata_config_map(
        "sr-1",
        json!({"labels": {"FUNCTION_ID": "f"}, "envVars": [{"name": "REGION", "value": "west"}]}),
    ));
    release.wait_for_routes();
    let admitted = until("a pod", || cluster.dry_run(&pod("sr-1/good")));
    assert_eq!(
        admitted["spec"]["containers"][0]["env"],
        json!([{"name": "REGION", "value": "west"}])
    );
    assert_eq!(
        admitted["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"],
        "nvca-proxy"
    );
    let tenant = "system:serviceaccount:sr-1:miniservice-instance-permissions";
    cluster.grant(tenant, &[""], &["pods"], &["create"]);
    let careless = merged(
        pod("sr-1/bad"),
        json!({"spec": {"containers": [{"name": "greedy", "image": "app:1"}]}}),
    );
    assert_has(
        cluster.as_user(tenant).dry_run(&careless).unwrap_err(),
        &[r#"container "greedy" must set resources.limits for cpu and memory"#],
    );

    if cluster.external {
        // The image has no shell, but the binary makes a fine function.
        let container = json!({"name": "app", "image": IMAGE, "imagePullPolicy": "Never", "args": ["/usr/bin/webhook-server", "--version"]});
        cluster
            .create(&object(
                "Pod",
                "functions/real",
                json!({"spec": {"restartPolicy": "Never", "containers": [container]}}),
            ))
            .unwrap();
        settles("the pod to run", "Succeeded", || {
            cluster.get("Pod", "functions/real").unwrap()["status"]["phase"].take()
        });
        cluster.delete("Pod", "functions/real").unwrap();
    }
    release.wait_for_condition("ProxyApplied", "True", "");
    cluster.run(&["nvca-webhook", "status"], "").ok();

    release.uninstall();
    settles("all of it to go", BTreeSet::new(), || {
        belongings(&release.cluster)
    });
    eventually("pods to pass untouched", || {
        release
            .cluster
            .dry_run(&pod("functions/after"))
            .is_ok_and(|pod| !tolerates_gpus(&pod))
    });
}

#[test]
fn applying_the_templates_again_changes_nothing() {
    let values = json!({"proxy": {"source": "static", "httpProxy": "http://proxy.example:3128"}});
    let release = Release::install(Cluster::any(), values.clone());
    release.wait_for_condition("ProxyApplied", "True", "");
    let cluster = &release.cluster;
    let manifests = release.run_helm(&["template"], values).ok();
    let settled = || {
        belongings(cluster)
            .into_iter()
            .filter(|line| !line.starts_with("Lease") && !line.starts_with("AdmissionServer"))
            .collect::<Vec<_>>()
    };
    let bundles = release.bundles();
    for mode in ["--server-side=false", "--server-side=true"] {
        let apply = || {
            cluster
                .run(&["kubectl", "apply", mode, "-f", "-"], &manifests)
                .ok()
        };
        // The first run of each kind adds kubectl's own bookkeeping.
        apply();
        let before = settled();
        apply();
        assert_eq!(settled(), before, "{mode}");
        assert_eq!(release.bundles(), bundles, "{mode}");
    }
}

#[test]
fn a_revocation_and_a_rollout_fail_no_admission() {
    let mut release = Release::install(Cluster::any(), json!({}));
    let load = release.load();
    let old = release.authorities();
    let progress = release
        .cluster
        .run(&["nvca-webhook", "revoke", "--wait"], "")
        .ok();
    assert_has(
        progress,
        &[
            "NewCertificatesTrusted=False: waiting for the new CA",
            "PreviousCertificatesRevoked=True",
        ],
    );
    let new = release.authorities();
    assert!(new.len() == 1 && new != old);
    release.wait_for_only(&new[0].0);

    // A new pod must reuse the CA, and Helm must leave both it and the bundles alone.
    let version = |release: &Release| {
        release
            .cluster
            .get("Secret", "nvca-webhook/nvca-webhook-ca")
            .unwrap()["metadata"]["resourceVersion"]
            .take()
    };
    let before = version(&release);
    release.upgrade(json!({"agent": {"logLevel": "debug"}}));
    release.roll_back();
    assert_eq!(version(&release), before);
    release.wait_for_only(&new[0].0);
    load.assert_no_failure();
}

#[test]
fn moving_to_cert_manager_and_back_fails_no_admission_and_leaves_nothing() {
    let cluster = Cluster::any();
    // `tests/kind` installs the real cert-manager and the PKI chart.
    let has_cert_manager = cluster.get("Namespace", "cert-manager").is_ok();
    let _issuer = (!has_cert_manager).then(|| {
        cluster.install_crds("cert-manager");
        cluster.put(&cluster_issuer());
        StandInIssuer::start(&cluster, Signer::Ca(Ca::new("issuer")))
    });
    let mut release = Release::install(cluster, json!({}));
    let load = release.load();

    release.upgrade(json!({"tls": {"source": "cert-manager"}}));
    release.wait_for_only(&decode(
        &release.cluster.get("Secret", CERTIFICATE).unwrap()["data"]["ca.crt"],
    ));
    eventually("the CA Secret to go", || {
        release
            .cluster
            .get("Secret", "nvca-webhook/nvca-webhook-ca")
            .is_err()
    });

    release.upgrade(json!({}));
    release.wait_for_only(&release.authorities()[0].0);
    settles("cert-manager's objects to go", [false; 2], || {
        ["Certificate", "Secret"].map(|kind| release.cluster.get(kind, CERTIFICATE).is_ok())
    });
    load.assert_no_failure();
}

#[test]
#[ignore = "needs a kubelet"]
fn a_functions_pod_runs_with_the_model_cache_read_only() {
    let release = Release::install(Cluster::with_kubelet(), json!({}));
    let cluster = &release.cluster;
    cluster.put(&function_namespace("sr-1", "miniservice"));
    let size = json!({"storage": "1Mi"});
    let volume = json!({"spec": {
        "capacity": size,
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/run/e2e-models", "type": "DirectoryOrCreate"},
    }});
    cluster.put(&object("PersistentVolume", "models", volume));
    let claim = json!({"spec": {
        "volumeName": "models",
        "storageClassName": "",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": size},
    }});
    cluster.put(&object("PersistentVolumeClaim", "sr-1/models", claim));
    let metadata = json!({
        "envVars": [{"name": "REGION", "value": "west"}],
        "podAnnotations": {"nvca.nvcf.nvidia.io/storage-modelcache-pvc-name": "models"},
    });
    cluster.put(&metadata_config_map("sr-1", metadata));
    release.wait_for_routes();

    let mut function = shell_pod("sr-1/function", IDLE);
    let init = json!({"name": "prepare", "command": ["ls", "/config/models"]});
    function["spec"]["initContainers"] =
        json!([merged(function["spec"]["containers"][0].clone(), init)]);
    cluster.create(&function).unwrap();
    let stored = cluster.wait_for_pod("sr-1/function");

    let expected = ["/config/models", "/config/resources"]
        .map(|path| json!({"name": "model-data", "mountPath": path, "readOnly": true}));
    for role in ["initContainers", "containers"] {
        let mut mounts = list(&stored["spec"][role][0]["volumeMounts"]).to_vec();
        mounts.retain(|mount| mount["name"] == "model-data");
        assert_eq!(mounts, expected, "{role}");
    }
    let exec = |script| cluster.exec("sr-1/function", "app", script);
    assert_eq!(exec("echo $REGION").ok(), "west\n");
    assert_has(
        exec("touch /config/models/planted").failed(),
        &["Read-only file system"],
    );
    // The API server mounts the token before any webhook can turn it off.
    assert_eq!(stored["spec"]["automountServiceAccountToken"], false);
    exec("test -s /var/run/secrets/kubernetes.io/serviceaccount/token").ok();
}

/// About 1 MB of metadata that takes hundreds of times as much memory once it is parsed as a tree.
fn tiny_objects() -> String {
    let nested = format!("{}0{}", r#"{"":"#.repeat(50), "}".repeat(50));
    let items = vec![nested.as_str(); 1_040_000 / (nested.len() + 1)];
    format!(r#"{{"tolerations":[{{"x":[{}]}}]}}"#, items.join(","))
}

#[test]
#[ignore = "needs a kubelet"]
fn one_tenants_metadata_takes_no_replica_past_its_memory_limit() {
    let mut release = Release::install(Cluster::with_kubelet(), json!({}));
    release
        .cluster
        .put(&function_namespace("sr-1", "miniservice"));
    let load = release.load();
    let mut hostile = metadata_config_map("sr-1", json!({}));
    hostile["data"]["metadata"] = json!(tiny_objects());
    release.cluster.create(&hostile).unwrap();

    let assert_contained = |cluster: &Cluster| {
        // Connections are short-lived here, so both replicas get some of these.
        for _ in 0..20 {
            let refusal = cluster.dry_run(&pod("sr-1/p")).unwrap_err();
            assert_has(
                refusal,
                &["denied the request", "nvcf-miniservice-metadata"],
            );
        }
        load.go_on();
        let replicas = cluster.pods_of(NAME, NAME);
        assert_eq!(replicas.len(), 2);
        for replica in replicas {
            let limits = &replica["spec"]["containers"][0]["resources"]["limits"];
            assert_eq!(limits["memory"], "200Mi");
            let status = &replica["status"]["containerStatuses"][0];
            assert_eq!(status["restartCount"], 0, "{status}");
            let peak = cluster.peak_mebibytes(&place_of(&replica), "webhook");
            assert!(peak < 150, "a replica peaked at {peak} MiB");
        }
    };
    assert_contained(&release.cluster);
    // New replicas meet the ConfigMap in their first list.
    release.upgrade(json!({"podAnnotations": {"restarted": "once"}}));
    assert_contained(&release.cluster);
    load.assert_no_failure();
}
