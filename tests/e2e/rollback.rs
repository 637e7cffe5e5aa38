//! `helm rollback` brings back exactly what was there before.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::proxy::{credentials, data, is_injected, trusted_ca};
use crate::support::cluster::Cluster;
use crate::support::issuer::{Signer, StandInIssuer, cluster_issuer};
use crate::support::objects::*;
use crate::support::pki::Ca;
use crate::support::release::Release;
use crate::support::{assert_has, eventually, settles, until};

fn a() -> Value {
    json!({"proxy": {"source": "static", "httpProxy": "http://a.example:3128", "credentialsSecret": "login-a", "trustedCA": "ca-a"}})
}

fn b() -> Value {
    json!({
        "tls": {"source": "cert-manager"}, "agent": {"featureFlags": ["AllowWorkloadKubernetesAPIAccess"]},
        "proxy": {"source": "static", "httpsProxy": "http://b.example:3128", "credentialsSecret": "login-b", "trustedCA": "ca-b",
            "namespaceSelector": {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["functions", "wider"]}]}},
    })
}

fn prepare() -> Release {
    let cluster = Cluster::with_controllers();
    cluster.install_crds("cert-manager");
    cluster.namespace("wider");
    let release = Release::prepare(cluster);
    for side in ["a", "b"] {
        credentials(
            &release.cluster,
            &format!("login-{side}"),
            &format!("password-{side}"),
        );
        trusted_ca(
            &release.cluster,
            &format!("ca-{side}"),
            &Ca::new(side).pem(),
        );
    }
    release
}

/// Every object of every kind, and how pods come out. Left out: UIDs, versions, times, our own keys and
/// certificates, the replicas' names, Leases, Events and Helm's records.
fn snapshot(release: &Release) -> BTreeMap<String, Value> {
    let cluster = &release.cluster;
    let kinds = cluster
        .run(
            &[
                "kubectl",
                "api-resources",
                "--verbs=list,watch",
                "-o",
                "name",
            ],
            "",
        )
        .ok();
    let kinds: Vec<_> = kinds
        .lines()
        .filter(|kind| !kind.starts_with("events") && !kind.starts_with("leases"))
        .collect();
    let all: Value = serde_json::from_str(
        &cluster
            .run(
                &["kubectl", "get", "-A", "-o", "json", &kinds.join(",")],
                "",
            )
            .ok(),
    )
    .unwrap();
    let pods = ["functions/p", "wider/p"]
        .map(|place| without_token(until("a pod", || cluster.dry_run(&pod(place)))));
    let objects = list(&all["items"])
        .iter()
        .chain(&pods)
        .filter(|object| object["type"] != "helm.sh/release.v1")
        .cloned();
    let scrubbed = objects.map(|mut object| {
        if object["metadata"]["name"] == "nvca-webhook-ca" {
            object["data"]["authorities.json"].take();
        }
        scrub(&mut object);
        (
            format!(
                "{} {} {}",
                object["kind"], object["metadata"]["namespace"], object["metadata"]["name"]
            ),
            object,
        )
    });
    scrubbed.collect()
}

fn scrub(value: &mut Value) {
    const VARYING: &str = "uid resourceVersion generation observedGeneration creationTimestamp lastTransitionTime time caBundle \
        nvca-webhook.io/published certificateNotAfter caNotAfter notAfter issuer caKeys";
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| !VARYING.split(' ').any(|varying| varying == key));
            if fields.contains_key("ready") {
                fields.remove("name");
            }
            fields.values_mut().for_each(scrub);
        }
        Value::Array(items) => items.iter_mut().for_each(scrub),
        _ => {}
    }
}

fn settled(release: &Release) -> BTreeMap<String, Value> {
    release.wait_for_routes();
    release.wait_for_condition("Ready", "True", "2 of 2");
    eventually("every condition", || {
        list(&release.status()["status"]["conditions"])
            .iter()
            .all(|condition| condition["status"] == "True")
    });
    let mut last = BTreeMap::new();
    eventually("the cluster to come to rest", || {
        std::mem::replace(&mut last, snapshot(release)) == last
    });
    last
}

#[track_caller]
fn wait_for_snapshot(release: &Release, wanted: &BTreeMap<String, Value>) {
    settles("the cluster to be as it was", json!([]), || {
        json!(json_patch::diff(&json!(wanted), &json!(snapshot(release))))
    });
    release.wait_for_only(&release.authorities()[0].0);
}

#[test]
fn a_rollback_restores_the_whole_cluster_and_a_revoked_ca_stays_revoked() {
    let mut release = prepare();
    release.cluster.put(&cluster_issuer());
    let _issuer = StandInIssuer::start(&release.cluster, Signer::Ca(Ca::new("issuer")));
    release.upgrade(a());
    let before = settled(&release);
    let load = release.load();
    assert_has(
        json!(before).to_string(),
        &[&encode("http://user:password-a@a.example:3128")],
    );

    let from = release.cluster.audit().len();
    release.upgrade(b());
    let url = || data(&release.cluster, "Secret", "wider/nvca-proxy").remove("HTTPS_PROXY");
    settles(
        "B's settings",
        Some("http://user:password-b@b.example:3128".to_owned()),
        url,
    );
    assert_ne!(settled(&release), before);
    let updates = release
        .cluster
        .writes_since(from)
        .iter()
        .filter(|write| *write == "update secrets nvca-proxy")
        .count();
    assert!(
        updates <= 2,
        "old and new replicas undid each other's writes: {updates} updates in two namespaces"
    );
    release.roll_back();
    wait_for_snapshot(&release, &before);

    // The CA Secret comes back from a backup, and the request that revoked its CA is gone.
    let backup = release
        .cluster
        .get("Secret", "nvca-webhook/nvca-webhook-ca")
        .unwrap()["data"]
        .take();
    let revoked = release.authorities().remove(0);
    release.upgrade(merged(a(), json!({"agent": {"logLevel": "debug"}})));
    release
        .cluster
        .run(&["nvca-webhook", "revoke", "--wait"], "")
        .ok();
    release
        .cluster
        .run(&["kubectl", "-n", NAME, "delete", "crr", "--all"], "")
        .ok();
    release
        .cluster
        .patch(
            "Secret",
            "nvca-webhook/nvca-webhook-ca",
            json!({"data": backup}),
        )
        .unwrap();
    release.roll_back();
    assert!(!release.authorities().contains(&revoked));
    release.wait_for_only(&release.authorities()[0].0);
    load.assert_no_failure();
}

#[test]
fn turning_the_proxy_on_and_rolling_back_leaves_nothing_and_the_packaged_charts_install() {
    let mut release = prepare();
    let packages = release.cluster.path("packages");
    release
        .cluster
        .run(
            &[
                "helm",
                "package",
                "charts/nvca-webhook",
                "charts/webhook-pki",
                "-d",
                packages.to_str().unwrap(),
            ],
            "",
        )
        .ok();
    let package = |chart: &str| {
        format!(
            "{}/{chart}-{}.tgz",
            packages.display(),
            env!("CARGO_PKG_VERSION")
        )
    };
    release
        .cluster
        .run(
            &[
                "helm",
                "install",
                "pki",
                &package("webhook-pki"),
                "-n",
                "wider",
                "--set",
                "clusterResourceNamespace=wider",
            ],
            "",
        )
        .ok();
    release.chart = package("nvca-webhook");
    release.upgrade(json!({}));
    let before = settled(&release);
    let load = release.load();
    release.upgrade(a());
    release.wait_for_condition("ProxyApplied", "True", "");
    assert!(is_injected(
        &release.cluster.dry_run(&pod("functions/p")).unwrap()
    ));
    release.roll_back();
    wait_for_snapshot(&release, &before);
    load.assert_no_failure();
}

#[test]
fn an_upgrade_that_never_becomes_ready_leaves_the_old_replicas_in_charge() {
    let mut release = prepare();
    release.upgrade(a());
    let before = settled(&release);
    let load = release.load();
    let bad_config = merged(
        b(),
        json!({"tls": {"source": "managed", "managed": {"caLifetime": "5s"}}}),
    );
    for (values, cause) in [
        (b(), "is not Ready"),
        (
            bad_config,
            "tls.managed.caLifetime: must be more than six times",
        ),
    ] {
        release.helm_upgrade(values);
        let stuck = release.add();
        eventually(cause, || {
            release.replicas[stuck].server.log().contains(cause)
        });
        // Helm has taken away the right to read A's credentials.
        release.restart(0);
        release.restart(0);
        release.leader();
        release
            .cluster
            .delete("Secret", "functions/nvca-proxy")
            .unwrap();
        let url = || data(&release.cluster, "Secret", "functions/nvca-proxy").remove("HTTP_PROXY");
        settles(
            "A's settings",
            Some("http://user:password-a@a.example:3128".to_owned()),
            url,
        );
        assert_eq!(
            release.cluster.dry_run(&pod("functions/p")).unwrap()["spec"]["automountServiceAccountToken"],
            false
        );
        release.roll_back();
        wait_for_snapshot(&release, &before);
    }
    load.assert_no_failure();
}
