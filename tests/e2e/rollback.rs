//! `helm rollback` brings back exactly what was there before, the last release included.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::guard_fixtures::{add_function, tenant, wait_for_guard};
use crate::proxy::{credentials, data, is_injected, trusted_ca};
use crate::support::cluster::Cluster;
use crate::support::issuer::{Signer, StandInIssuer, cluster_issuer};
use crate::support::objects::*;
use crate::support::pki::Ca;
use crate::support::previous::Previous;
use crate::support::release::{OWN, Release};
use crate::support::{Background, assert_has, binary, eventually, settles, until};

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

/// A tenant's pods in a Helm function's namespace, where the guard's entries apply.
struct TenantLoad {
    answers: Arc<Mutex<Vec<Result<(), String>>>>,
    sender: Background,
}

impl TenantLoad {
    fn start(cluster: &Cluster) -> Self {
        let tenant = cluster.as_user(&tenant("sr-1"));
        until("a first pod", || tenant.dry_run(&pod("sr-1/load")));
        let answers = Arc::new(Mutex::new(Vec::new()));
        let record = answers.clone();
        let sender = Background::every(Duration::from_millis(25), move || {
            let answer = tenant.dry_run(&pod("sr-1/load"));
            record.lock().unwrap().push(answer.map(drop));
        });
        Self { answers, sender }
    }

    fn assert_no_failure(self) {
        drop(self.sender);
        let answers = self.answers.lock().unwrap();
        let failures = Vec::from_iter(answers.iter().filter(|answer| answer.is_err()));
        assert!(answers.len() > 100, "only {} admissions", answers.len());
        assert!(failures.is_empty(), "of {}: {failures:?}", answers.len());
    }
}

#[track_caller]
fn assert_needs_two_steps(release: &Release, guard: Value) {
    let upgrade = release.run_helm(&["upgrade"], json!({"guard": guard}));
    assert_has(upgrade.failed(), &["Take two steps"]);
}

#[test]
fn upgrading_from_the_last_release_and_rolling_back_fail_no_admission() {
    let previous = Previous::get();
    let mut release = Release::prepare(Cluster::with_controllers());
    let current_chart = std::mem::replace(&mut release.chart, previous.chart.clone());
    release.binary = previous.binary.clone();
    release.upgrade(json!({}));
    release.chart = current_chart;
    add_function(&release.cluster, "sr-1", "f");
    let load = release.load();
    let tenant_load = TenantLoad::start(&release.cluster);
    let authorities = release.authorities();
    let old_template = release.cluster.get("Deployment", OWN).unwrap()["spec"]["template"].take();
    let pinned = merged(pod("sr-1/p"), json!({"spec": {"nodeName": "n"}}));
    let roll_back = |release: &mut Release| {
        release.binary = previous.binary.clone();
        let line = [release.helm, "rollback", NAME, "1", "-n", NAME];
        release.cluster.run(&line, "").ok();
        release.roll();
        release.wait_for_condition("Ready", "True", "2 of 2");
        for kind in CONFIGURATIONS {
            let configuration = release.cluster.get(kind, NAME).unwrap();
            assert!(!configuration["webhooks"].to_string().contains("-guard"));
        }
        release.cluster.dry_run(&pinned).unwrap();
        release.binary = binary();
    };

    release.binary = binary();
    assert_needs_two_steps(&release, json!({"mode": "enforce"}));
    assert_needs_two_steps(
        &release,
        json!({"mode": "warn", "rules": {"gpu": "enforce"}}),
    );
    release.upgrade(json!({}));
    release.wait_for_condition("Ready", "True", "2 of 2");
    roll_back(&mut release);

    release.upgrade(json!({"guard": {"mode": "warn"}}));
    eventually("a warning", || {
        let (_, warnings) = release.cluster.create_with(&pinned, "?dryRun=All");
        warnings.concat().contains("placement/nodeName")
    });
    // The Deployment is new, but one of its old pods has not gone yet.
    let uid = release.cluster.get("Deployment", OWN).unwrap()["metadata"]["uid"].take();
    let old_set = json!({
        "metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": NAME, "uid": uid}]},
        "spec": {"selector": {"matchLabels": old_template["metadata"]["labels"]}, "template": old_template},
    });
    let place = format!("{NAME}/old");
    release.cluster.put(&object("ReplicaSet", &place, old_set));
    release
        .cluster
        .patch_status("ReplicaSet", &place, json!({"replicas": 1}))
        .unwrap();
    assert_needs_two_steps(&release, json!({"mode": "enforce"}));
    release
        .cluster
        .patch_status("ReplicaSet", &place, json!({"replicas": 0}))
        .unwrap();

    release.upgrade(json!({"guard": {"mode": "enforce"}}));
    // While replicas differ, one may leave a token that another would have removed.
    let exception = json!({"namespaceLabels": {}, "allow": ["token"]});
    for guard in [
        json!({"mode": "warn"}),
        json!({"mode": "enforce", "exceptions": [exception]}),
        json!({"mode": "enforce"}),
    ] {
        release.upgrade(json!({"guard": guard}));
    }
    wait_for_guard(&release.cluster, "sr-1");
    roll_back(&mut release);
    assert_eq!(release.authorities(), authorities);
    load.assert_no_failure();
    tenant_load.assert_no_failure();
}
