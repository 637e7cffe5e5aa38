//! Installing, upgrading and rolling back with each version of Helm.

use serde_json::{Value, json};

use crate::support::chart::HELMS;
use crate::support::cluster::Cluster;
use crate::support::objects::{CONFIGURATIONS, NAME, function_namespace, pod, tolerates_gpus};
use crate::support::release::Release;
use crate::support::{assert_has, eventually};

const ENFORCER_OFF: &str = "admissions.enforcer/disabled";

/// One pass of AKS's admissions enforcer, which makes each `namespaceSelector` its own.
fn enforce(cluster: &Cluster) {
    let spared =
        json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]});
    for kind in CONFIGURATIONS {
        cluster.edit(kind, NAME, |configuration| {
            if configuration["metadata"]["annotations"][ENFORCER_OFF] == "true" {
                return;
            }
            for entry in configuration["webhooks"].as_array_mut().unwrap() {
                let expressions = &mut entry["namespaceSelector"]["matchExpressions"];
                let mut all = expressions.as_array().cloned().unwrap_or_default();
                all.push(spared.clone());
                *expressions = Value::Array(all);
            }
        });
    }
}

#[test]
fn each_helm_installs_upgrades_and_rolls_back_under_load_beside_the_aks_enforcer() {
    for helm in HELMS {
        let mut release = Release::prepare(Cluster::start());
        release.helm = helm;
        release
            .cluster
            .put(&function_namespace("spared", "pod_spec"));
        release.upgrade(json!({}));
        let load = release.load();
        let is_mutated =
            |release: &Release| tolerates_gpus(&release.cluster.dry_run(&pod("spared/p")).unwrap());
        assert!(is_mutated(&release));

        enforce(&release.cluster);
        release.upgrade(json!({
            "nvcaRoutes": {"excludedNamespaces": ["spared"]},
            "serviceAccount": {"name": "renamed"},
            "commonLabels": {"team": "gpu"},
        }));
        eventually("the exclusion", || !is_mutated(&release));
        release.wait_for_condition("Ready", "True", "2 of 2");

        enforce(&release.cluster);
        release.roll_back();
        eventually("the rollback", || is_mutated(&release));
        load.assert_no_failure();
    }
}

#[test]
fn each_helm_installs_upgrades_and_rolls_back_the_other_charts() {
    let cluster = Cluster::start();
    cluster.install_crds("cert-manager");
    cluster.namespace("cert-manager");
    cluster.namespace("nvca-system");
    for (name, namespace, kind) in [
        ("nvca-standby", "nvca-system", "Deployment"),
        ("nvca-shield", "default", "ValidatingAdmissionPolicy"),
        ("webhook-pki", "cert-manager", "Certificate"),
    ] {
        let folder = format!("charts/{name}");
        let objects = || cluster.list(kind, if name == "nvca-shield" { "" } else { namespace });
        let team = || objects()[0]["metadata"]["labels"]["team"].clone();
        for helm in HELMS {
            let run = |args: &[&str]| {
                let line = [&[helm, "-n", namespace], args].concat();
                cluster.run(&line, "").ok()
            };
            run(&["install", name, &folder]);
            run(&["upgrade", name, &folder, "--set=commonLabels.team=gpu"]);
            assert_eq!(team(), "gpu", "{helm} {name}");
            run(&["rollback", name]);
            assert_eq!(team(), Value::Null, "{helm} {name}");
            run(&["uninstall", name]);
            assert!(objects().is_empty(), "{helm} {name}");
        }
    }
}

#[test]
fn with_no_replica_up_one_upgrade_lets_pods_in_and_ends_a_conflict_with_the_enforcer() {
    let release = Release::prepare(Cluster::start());
    let cluster = &release.cluster;
    let enforced = json!({ENFORCER_OFF: false});
    release.helm_upgrade(json!({"webhook": {"mutatingWebhookConfigurationAnnotations": enforced}}));
    let admit = || cluster.dry_run(&pod("functions/p"));
    eventually("the outage", || admit().is_err());

    enforce(cluster);
    let values = release.values(json!({"nvcaRoutes": {"failurePolicy": "Ignore"}}));
    let upgrade = ["helm", "upgrade", NAME, &release.chart, "-n", NAME, "-f-"];
    assert_has(
        cluster.run(&upgrade, &values).failed(),
        &["conflict", "namespaceSelector"],
    );
    let forced = [&upgrade[..], &["--force-conflicts"]].concat();
    cluster.run(&forced, &values).ok();
    eventually("pods to pass", || admit().is_ok());

    enforce(cluster);
    cluster.run(&upgrade, &values).ok();
}
