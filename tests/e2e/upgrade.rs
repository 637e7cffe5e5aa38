//! Upgrades from earlier releases, and rollbacks to them, with their own charts and binaries.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::guard_fixtures::{add_function, tenant, wait_for_guard};
use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::previous::Previous;
use crate::support::release::{OWN, Release};
use crate::support::{Background, assert_has, binary, eventually, until};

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
