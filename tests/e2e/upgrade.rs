//! Upgrades from the last release, and rollbacks to it, with its own charts and binary.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;

use crate::explain::{begin_to_fail, fail};
use crate::guard_fixtures::{add_function, tenant, wait_for_guard};
use crate::proxy::{credentials, data, is_injected};
use crate::standby::{NAMESPACE, Setup};
use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::previous::LAST_RELEASE;
use crate::support::release::{OWN, Release};
use crate::support::{Background, assert_has, binary, eventually, settles, until};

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

    /// Waits for 60 more answers, since a quick rollout alone leaves time for only a few.
    fn go_on(&self) {
        let count = || self.answers.lock().unwrap().len();
        let wanted = count() + 60;
        eventually("more admissions", || count() >= wanted);
    }

    fn assert_no_failure(self) {
        drop(self.sender);
        let answers = self.answers.lock().unwrap();
        let failures = Vec::from_iter(answers.iter().filter(|answer| answer.is_err()));
        assert!(answers.len() > 100, "only {} admissions", answers.len());
        assert!(failures.is_empty(), "of {}: {failures:?}", answers.len());
    }
}

#[test]
fn turning_the_guard_on_in_an_upgrade_from_the_last_release_and_rolling_back_fail_no_admission() {
    let previous = &*LAST_RELEASE;
    let mut release = Release::prepare(Cluster::with_controllers());
    release.use_previous(previous);
    release.upgrade(json!({}));
    release.use_current();
    add_function(&release.cluster, "sr-1", "f");
    let load = release.load();
    let tenant_load = TenantLoad::start(&release.cluster);
    let authorities = release.authorities();
    let pinned = merged(pod("sr-1/p"), json!({"spec": {"nodeName": "n"}}));

    release.upgrade(json!({"guard": {"mode": "warn"}}));
    eventually("a warning", || {
        let (_, warnings) = release.cluster.create_with(&pinned, "?dryRun=All");
        warnings.concat().contains("placement/nodeName")
    });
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

    release.binary = previous.binary();
    release
        .cluster
        .run(&[release.helm, "rollback", NAME, "1", "-n", NAME], "")
        .ok();
    release.roll();
    release.wait_for_condition("Ready", "True", "2 of 2");
    release.cluster.dry_run(&pinned).unwrap();
    assert_eq!(release.authorities(), authorities);
    load.assert_no_failure();
    tenant_load.assert_no_failure();
}

#[test]
fn an_enforcing_guard_and_the_proxy_come_from_the_last_release_and_go_back_to_it() {
    let previous = &*LAST_RELEASE;
    let mut release = Release::prepare(Cluster::start());
    release.use_previous(previous);
    credentials(&release.cluster, "login", "hunter2");
    let exception = json!({"namespaceLabels": {"function-id": "f"}, "allow": ["host/hostIPC"]});
    release.upgrade(json!({
        "guard": {"mode": "enforce", "exceptions": [exception]},
        "proxy": {"source": "static", "httpProxy": "http://a.example:3128", "credentialsSecret": "login"},
    }));
    add_function(&release.cluster, "sr-1", "f");
    wait_for_guard(&release.cluster, "sr-1");
    release.wait_for_condition("ProxyApplied", "True", "");

    // The exception covers `hostIPC`, and nothing else.
    let tenant = release.cluster.as_user(&tenant("sr-1"));
    let assert_guarded = || {
        let with = |spec| tenant.dry_run(&merged(pod("sr-1/p"), json!({"spec": spec})));
        assert!(is_injected(&with(json!({"hostIPC": true})).unwrap()));
        assert_has(
            with(json!({"hostPID": true})).unwrap_err(),
            &["host/hostPID"],
        );
    };

    let proxy_secret = |release: &Release| data(&release.cluster, "Secret", "sr-1/nvca-proxy");
    let stored = |release: &Release| (release.authorities(), proxy_secret(release));
    let before = stored(&release);
    assert_has(&before.1["HTTP_PROXY"], &["hunter2"]);
    let load = release.load();
    let tenant_load = TenantLoad::start(&release.cluster);

    release.use_current();
    let new_image = json!({"image": {"tag": "new"}});
    release
        .run_helm(&["upgrade", "--reuse-values"], new_image)
        .ok();
    release.cluster.point_service_here(OWN);
    release.roll();
    release.wait_for_condition("Ready", "True", "2 of 2");
    tenant_load.go_on();
    assert_eq!(stored(&release), before);
    assert_guarded();

    release.binary = previous.binary();
    release.roll_back();
    release.wait_for_condition("Ready", "True", "2 of 2");
    tenant_load.go_on();
    assert_eq!(stored(&release), before);
    assert_guarded();
    load.assert_no_failure();
    tenant_load.assert_no_failure();
}

#[test]
fn a_standby_comes_from_the_last_release_and_goes_back_to_it() {
    let previous = &*LAST_RELEASE;
    let mut setup = Setup::with_chart(&previous.chart("nvca-standby"));
    setup.cluster.install_crds("miniservices");
    let helm = |setup: &Setup, arguments: &[&str]| {
        let line = [&["helm", "-n", NAMESPACE], arguments].concat();
        setup.cluster.run(&line, "").ok();
    };
    // Starts a replica of the present Deployment, and waits until the API server has an answer from it.
    let start = |setup: &Setup| {
        let standby = setup.standby("agent");
        eventually("an admission", || {
            let answer = setup.cluster.dry_run(&pod("functions/p"));
            answer.is_ok_and(|pod| tolerates_gpus(&pod)) && standby.metric("fallbacks_total") > 0.0
        });
        standby
    };
    setup.binary = previous.binary();
    start(&setup);

    helm(
        &setup,
        &[
            "upgrade",
            "nvca-standby",
            "charts/nvca-standby",
            "--reuse-values",
        ],
    );
    setup.binary = binary();
    let new = start(&setup);
    setup
        .cluster
        .put(&function_namespace("sr-1", "miniservice"));
    begin_to_fail(&setup.cluster, "sr-1", "a pod failed");
    fail(&setup.cluster, "sr-1");
    settles("the count", 1.0, || new.metric("instance_failures_total"));

    helm(&setup, &["rollback", "nvca-standby"]);
    setup.binary = previous.binary();
    start(&setup);
}
