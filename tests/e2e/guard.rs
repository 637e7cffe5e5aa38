//! The guard, installed with the chart, behind a real API server.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use crate::guard_fixtures::*;
use crate::support::chart::Chart;
use crate::support::cluster::{Api, Cluster, path};
use crate::support::objects::{self, *};
use crate::support::release::Release;
use crate::support::{assert_has, eventually, project, until};

const CONDITION: &str = "GuardEffective";

fn guarded(values: Value) -> Release {
    let release = Release::install(Cluster::start(), values);
    add_function(&release.cluster, "sr-1", "f");
    wait_for_guard(&release.cluster, "sr-1");
    release
}

fn enforcing() -> Value {
    let flags = ["EnforceHelmFunctionResourceLimits"];
    json!({"guard": {"mode": "enforce"}, "agent": {"featureFlags": flags}})
}

#[track_caller]
fn assert_refused(answer: Result<Value, String>, item: &str) {
    assert_has(answer.unwrap_err(), &["denied the request", item]);
}

fn findings(release: &Release, rule: &str, mode: &str) -> f64 {
    let series = format!(r#"guard_findings_total{{rule="{rule}",mode="{mode}"}}"#);
    let replicas = release.replicas.iter();
    replicas.map(|replica| replica.server.metric(&series)).sum()
}

#[test]
fn the_chart_fails_closed_and_mutates_only_for_rules_that_are_enforced() {
    let closed = Some("Fail");
    let open = Some("Ignore");
    for (guard, mutation, validation) in [
        (json!(null), None, None),
        (
            json!({"mode": false, "rules": {"gpu": "enforce"}}),
            None,
            None,
        ),
        (json!({"mode": "warn"}), None, open),
        (
            json!({"mode": "warn", "rules": {"host": "enforce"}}),
            None,
            closed,
        ),
        (
            json!({"mode": "warn", "rules": {"gpu": "enforce"}}),
            closed,
            closed,
        ),
        (
            json!({"mode": "enforce", "rules": {"gpu": false, "token": "warn"}}),
            None,
            closed,
        ),
    ] {
        let objects = Chart::main().objects(&json!({"guard": guard}));
        let mut entries =
            Vec::from_iter(objects.iter().flat_map(|object| list(&object["webhooks"])));
        entries.retain(|entry| entry["name"].as_str().unwrap().starts_with("guard"));
        let policies = entries.iter().map(|entry| {
            entry["failurePolicy"]
                .as_str()
                .filter(|_| entry["rules"].is_array())
        });
        assert_eq!(
            Vec::from_iter(policies),
            [mutation, validation, validation],
            "{guard}"
        );
        let has_rights = objects
            .iter()
            .any(|object| object["metadata"]["name"] == "nvca-webhook-guard");
        assert_eq!(has_rights, validation.is_some(), "{guard}");
    }
    let flags = json!({"featureFlags": ["-HelmRBACEnforcement"]});
    let refusal = Chart::main().render(&json!({"guard": {"mode": "warn"}, "agent": flags}));
    assert_has(refusal.failed(), &["-HelmRBACEnforcement"]);
}

#[test]
fn the_guard_holds_through_a_real_api_server() {
    let mut release = Release::install(Cluster::start(), json!({}));
    add_function(&release.cluster, "sr-1", "f");
    let old_objects = store_old_findings(&release.cluster);
    release.upgrade(enforcing());
    wait_for_guard(&release.cluster, "sr-1");
    an_old_finding_excuses_no_worse_value(&release.cluster, old_objects);
    what_a_runtime_acts_on_is_refused_or_made_inert(&release.cluster);
    each_registered_kind_is_judged(&release.cluster);
    nvcas_objects_are_protected(&release.cluster);
    a_changed_pod_can_be_applied_again(&release.cluster);
    a_namespace_is_judged_as_soon_as_it_exists(&release.cluster);
    host_agrees_with_pod_security(&release.cluster);
    assert!(findings(&release, "host", "enforce") > 0.0);
    release.cluster.run_controllers("replicaset,job");
    controllers_adopt_a_charts_pods_and_not_nvcas(&release.cluster);

    while !release.replicas.is_empty() {
        release.stop(0);
    }
    // With NVCA's routes in the same replicas nothing would be admitted, whatever the guard did.
    let beside_operator = json!({"nvcaRoutes": {"enabled": false}});
    release.helm_upgrade(merged(enforcing(), beside_operator));
    only_tenants_wait_for_the_guard(&release.cluster, "sr-1");
}

fn each_registered_kind_is_judged(cluster: &Cluster) {
    let tenant = cluster.as_user(&tenant("sr-1"));
    let shares_pids = merged(pod("sr-1/p"), json!({"spec": {"hostPID": true}}));
    for kind in WORKLOAD_KINDS {
        tenant.dry_run(&workload(kind, &pod("sr-1/p"))).unwrap();
        assert_refused(
            tenant.dry_run(&workload(kind, &shares_pids)),
            "host/hostPID",
        );
        assert_refused(
            cluster.dry_run(&workload(kind, &shares_pids)),
            "host/hostPID",
        );
    }
    // `/validate` is not registered for this kind.
    let mut unlimited = pod("sr-1/p");
    unlimited["spec"]["containers"][0]["resources"].take();
    assert_refused(
        tenant.dry_run(&workload("ReplicaSet", &unlimited)),
        "limits/invalid",
    );

    let account = json!({"kubernetes.io/service-account.name": "default"});
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": account}});
    let mut objects = vec![
        (object("Secret", "sr-1/s", token), "token/secret"),
        (external_service("sr-1/s"), "host/externalIPs"),
        (public_binding("sr-1/b"), "bindings/subject"),
    ];
    for suffix in [
        "VISIBLE_DEVICES",
        "IMEX_CHANNELS",
        "MIG_CONFIG_DEVICES",
        "MIG_MONITOR_DEVICES",
    ] {
        let variables = json!({format!("NVIDIA_{suffix}"): "0"});
        objects.push((
            object("Secret", "sr-1/s", json!({"stringData": variables})),
            suffix,
        ));
        objects.push((
            object("ConfigMap", "sr-1/c", json!({"data": variables})),
            suffix,
        ));
    }
    for (object, item) in objects {
        assert_refused(tenant.dry_run(&object), item);
        cluster.dry_run(&object).unwrap();
    }
}

/// Objects from before the guard, each with a patch that makes it worse.
fn store_old_findings(cluster: &Cluster) -> Vec<(Value, Value, &'static str)> {
    let label = |account: &str| json!({"metadata": {"labels": {"nca-id": account}}});
    let devices = |value: &str| json!({"data": {DEVICES: value}});
    let subjects = json!([{"kind": "Group", "name": "system:unauthenticated"}, {"kind": "User", "name": "me"}]);
    let addresses = json!({"spec": {"externalIPs": ["192.0.2.1", "192.0.2.2"]}});
    let old = vec![
        (
            public_binding("sr-1/old"),
            json!({"subjects": subjects}),
            "bindings/subject",
        ),
        (external_service("sr-1/old"), addresses, "host/externalIPs"),
        (
            object("ConfigMap", "sr-1/old", devices("void")),
            devices("all"),
            "gpu/env",
        ),
        (
            pod("sr-1/old"),
            label("nca-victim-nca"),
            "identity/label:nca-id",
        ),
    ];
    old.iter()
        .for_each(|(object, ..)| _ = cluster.create(object).unwrap());
    cluster
        .patch("Pod", "sr-1/old", label("nca-wrong-nca"))
        .unwrap();
    old
}

fn an_old_finding_excuses_no_worse_value(cluster: &Cluster, old: Vec<(Value, Value, &str)>) {
    let tenant = cluster.as_user(&tenant("sr-1"));
    for (object, worse, item) in old {
        let kind = object["kind"].as_str().unwrap();
        // NVCA's route would put a pod's labels right, but it does not see this subresource.
        let path = path(kind, "sr-1/old") + if kind == "Pod" { "/status" } else { "" };
        let patch = |patch| tenant.call(Method::PATCH, &path, Some(&patch));
        patch(json!({"metadata": {"labels": {"a": "b"}}})).unwrap();
        assert_refused(patch(worse), item);
    }
    tenant
        .patch(
            "Service",
            "sr-1/old",
            json!({"spec": {"externalIPs": null}}),
        )
        .unwrap();
    tenant
        .patch(
            "Pod",
            "sr-1/old",
            json!({"metadata": {"labels": identity("f")}}),
        )
        .unwrap();
}

fn what_a_runtime_acts_on_is_refused_or_made_inert(cluster: &Cluster) {
    for key in [
        "io.katacontainers.config.hypervisor.kernel",
        "devices.gke.io/container.app",
        "mounts.nri.io/pod",
    ] {
        let annotated = merged(
            pod("sr-1/p"),
            json!({"metadata": {"annotations": {key: "x"}}}),
        );
        assert_refused(
            cluster.dry_run(&annotated),
            &format!("host/annotation:{key}"),
        );
    }
    let mut asking = pod("sr-1/p");
    asking["spec"]["containers"][0]["env"] =
        json!([{"name": DEVICES, "value": "none"}, {"name": "NVIDIA_MOFED", "value": "enabled"}]);
    assert_eq!(
        visible_devices(&cluster.dry_run(&asking).unwrap()),
        Some("void")
    );

    // The scheduler still weighs it, so the manual lists it as open.
    let selecting = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "n"}}});
    cluster.dry_run(&merged(pod("sr-1/p"), selecting)).unwrap();
}

fn controllers_adopt_a_charts_pods_and_not_nvcas(cluster: &Cluster) {
    let tenant = cluster.as_user(&tenant("sr-1"));
    let labelled = |name: &str| json!({"metadata": {"labels": {"app": name}}});
    cluster
        .as_user(AGENT)
        .patch("Pod", "sr-1/utils", labelled("grabs"))
        .unwrap();
    tenant
        .create(&merged(pod("sr-1/stray"), labelled("tidies")))
        .unwrap();
    for name in ["grabs", "tidies"] {
        let set = gpu_workload("ReplicaSet", &format!("sr-1/{name}"));
        tenant
            .create(&merged(set, json!({"spec": {"replicas": 0}})))
            .unwrap();
    }
    eventually("the chart's pod to be adopted and deleted", || {
        cluster.get("Pod", "sr-1/stray").is_err()
    });
    eventually("the adoption of utils to be refused", || {
        std::fs::read_to_string(cluster.path("controllers.log"))
            .unwrap()
            .contains("reserved/adopt")
    });
    let utils = cluster.get("Pod", "sr-1/utils").unwrap();
    assert_eq!(utils["metadata"]["ownerReferences"], Value::Null);
    tenant.delete("ReplicaSet", "sr-1/grabs").unwrap();
}

#[test]
fn five_thousand_exceptions_are_installed_and_hold() {
    let exception = |number| {
        let labels = json!({"nca-id": "nca-a-nca", "function-id": format!("5a3d4a7e-9ee3-4762-8d37-{number:012}")});
        json!({"namespaceLabels": labels, "allow": ["host/hostIPC", format!("host/hostPath:/mnt/{number}")]})
    };
    let exceptions = Vec::from_iter((0..5000).map(exception));
    let release = guarded(json!({"guard": {"mode": "enforce", "exceptions": exceptions}}));
    let cluster = &release.cluster;
    add_function(cluster, "sr-last", "5a3d4a7e-9ee3-4762-8d37-000000004999");
    let sharing = |place| merged(pod(place), json!({"spec": {"hostIPC": true}}));
    assert_refused(cluster.dry_run(&sharing("sr-1/p")), "host/hostIPC");
    cluster.create(&sharing("sr-last/p")).unwrap();

    let report = cluster
        .run(&["nvca-webhook", "scan", "-o", "json"], "")
        .ok();
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["exceptions"], json!(exceptions));
}

fn nvcas_objects_are_protected(cluster: &Cluster) {
    let tenant = cluster.as_user(&tenant("sr-1"));
    let finalizer = json!({"metadata": {"finalizers": ["example.com/a"]}});
    let utils = merged(pod("sr-1/utils"), finalizer);
    assert_refused(tenant.create(&utils), "reserved/name");
    cluster.as_user(AGENT).create(&utils).unwrap();

    let label = json!({"metadata": {"labels": {"nca-id": "nca-other-nca"}}});
    for (kind, place) in [
        ("Pod", "sr-1/utils"),
        ("ConfigMap", "sr-1/nvcf-miniservice-metadata"),
    ] {
        assert_refused(tenant.patch(kind, place, label.clone()), "reserved/write");
        assert_refused(tenant.delete(kind, place), "reserved/write");
        assert_refused(tenant.delete(kind, "sr-1/"), "reserved/write");
    }
    let released = json!({"metadata": {"finalizers": null}});
    tenant.patch("Pod", "sr-1/utils", released).unwrap();

    tenant.create(&pod("sr-1/own")).unwrap();
    let status = path("Pod", "sr-1/own") + "/status";
    assert_refused(
        tenant.call(Method::PATCH, &status, Some(&label)),
        "identity/label:nca-id",
    );
    tenant
        .patch_status("Pod", "sr-1/own", json!({"message": "fine"}))
        .unwrap();
    tenant.delete("Pod", "sr-1/own").unwrap();
}

/// As the agent does on each change of a chart's values.
fn a_changed_pod_can_be_applied_again(cluster: &Cluster) {
    let tenant = cluster.as_user(&tenant("sr-1"));
    let env = json!([{"name": DEVICES, "value": "all"}, {"name": "A", "value": "1"}]);
    for (name, gpus, visible) in [("with-gpu", 1, None), ("without-gpu", 0, Some("void"))] {
        let mut chart = pod(&format!("sr-1/{name}"));
        chart["spec"]["containers"][0]["env"] = env.clone();
        chart["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = json!(gpus);
        let first = tenant.put(&chart);
        assert_eq!(visible_devices(&first), visible);
        assert!(!has_token(&first));
        chart["metadata"]["labels"] = json!({"revision": "2"});
        assert_eq!(tenant.put(&chart)["spec"], first["spec"]);
    }
}

fn a_namespace_is_judged_as_soon_as_it_exists(cluster: &Cluster) {
    for number in 0..5 {
        let namespace = format!("sr-new-{number}");
        add_function(cluster, &namespace, "new");
        let admitted = cluster.dry_run(&pod(&format!("{namespace}/p"))).unwrap();
        assert!(!has_token(&admitted));
    }
}

fn host_agrees_with_pod_security(cluster: &Cluster) {
    // What the API server calls each control, and our items for it.
    const CONTROLS: [(&str, &[&str]); 9] = [
        ("host namespaces (", &["hostNetwork", "hostPID", "hostIPC"]),
        ("privileged (", &["privileged"]),
        ("hostPort (", &["hostPort"]),
        ("hostPath volumes (", &["hostPath"]),
        ("non-default capabilities (", &["capability"]),
        ("procMount (", &["procMount"]),
        ("seccompProfile (", &["seccomp"]),
        ("forbidden AppArmor profile", &["appArmor"]),
        ("seLinuxOptions (", &["seLinux"]),
    ];
    let labels = json!({
        "pod-security.kubernetes.io/enforce": "baseline",
        "pod-security.kubernetes.io/enforce-version": "v1.33",
    });
    cluster.put(&object(
        "Namespace",
        "baseline",
        json!({"metadata": {"labels": labels}}),
    ));

    let mut random = fastrand::Rng::with_seed(1);
    let mut outcomes = Vec::new();
    for _ in 0..300 {
        let mut pod = host_pod(&mut random, "baseline/p");
        let theirs = cluster.dry_run(&pod).err().unwrap_or_default();
        pod["metadata"]["namespace"] = json!("sr-1");
        let ours = cluster.dry_run(&pod).err().unwrap_or_default();
        if theirs.contains("is invalid") {
            continue;
        }
        let mut broken = BTreeSet::new();
        for (control, items) in CONTROLS {
            // The standard allows this since 1.35, which is after the version that is asked here.
            if control == "procMount (" && pod["spec"]["hostUsers"] == false {
                assert!(!ours.contains("host/procMount"), "{ours}");
                broken.extend(theirs.contains(control).then_some(control));
                continue;
            }
            let is_found = items
                .iter()
                .any(|item| ours.contains(&format!("host/{item}")));
            assert_eq!(
                is_found,
                theirs.contains(control),
                "{control}\n{pod}\n{theirs}\n{ours}"
            );
            broken.extend(is_found.then_some(control));
        }
        let is_allowed_by_now =
            pod["spec"]["hostUsers"] == false && broken == ["procMount ("].into();
        assert_eq!(
            ours.is_empty(),
            theirs.is_empty() || is_allowed_by_now,
            "{pod}\n{theirs}\n{ours}"
        );
        outcomes.push(broken);
    }
    assert!(
        outcomes.len() > 200,
        "only {} pods were valid",
        outcomes.len()
    );
    assert!(outcomes.iter().filter(|broken| broken.is_empty()).count() > 20);
    assert_eq!(
        BTreeSet::from_iter(outcomes.into_iter().flatten()).len(),
        CONTROLS.len()
    );
}

/// With no replica of an enforcing guard running.
pub fn only_tenants_wait_for_the_guard(cluster: &Cluster, namespace: &str) {
    let place = |name: &str| format!("{namespace}/{name}");
    let agent = cluster.as_user(AGENT);
    let tenant = cluster.as_user(&tenant(namespace));
    let held = json!({"metadata": {"finalizers": ["example.com/a"]}});
    until("the agent's pod", || {
        agent.create(&merged(pod(&place("nvcf-smb-server")), held.clone()))
    });
    agent
        .create(&merged(workload("Job", &pod(&place("held"))), held))
        .unwrap();
    agent
        .create(&object(
            "ConfigMap",
            &place("miniservice-revision-v1"),
            json!({}),
        ))
        .unwrap();
    agent
        .delete("ConfigMap", &place("miniservice-revision-v1"))
        .unwrap();

    let is_unanswered = |answer: Result<Value, String>| {
        answer.is_err_and(|message| message.contains(r#"failed calling webhook "guard"#))
    };
    eventually("the outage", || {
        is_unanswered(tenant.dry_run(&pod(&place("p"))))
    });
    for (kind, name) in [("Pod", "nvcf-smb-server"), ("Job", "held")] {
        let labelled = json!({"metadata": {"labels": {"a": "b"}}});
        assert!(is_unanswered(cluster.patch(kind, &place(name), labelled)));
        cluster
            .patch(
                kind,
                &place(name),
                json!({"metadata": {"finalizers": null}}),
            )
            .unwrap();
        cluster.delete(kind, &place(name)).unwrap();
    }
    let ordinary = json!({"stringData": {"password": "x"}});
    tenant
        .create(&object("Secret", &place("ordinary"), ordinary))
        .unwrap();
    tenant
        .create(&object("Secret", &place("empty"), json!({})))
        .unwrap();
}

fn set_agent_config(cluster: &Api, text: &str) {
    let data = json!({"data": {"config.yaml": text}});
    cluster.put(&object("ConfigMap", "nvca-system/agent-config", data));
}

#[test]
fn beside_an_operator_the_guard_warns_and_follows_the_agents_settings() {
    let warning = json!({"nvcaRoutes": {"enabled": false}, "guard": {"mode": "warn"}});
    let release = Release::install(Cluster::start(), warning);
    let cluster = &release.cluster;
    add_function(cluster, "sr-1", "f");
    cluster.namespace("nvca-system");

    let mut offender = merged(
        pod("sr-1/p"),
        json!({"spec": {"hostPID": true, "automountServiceAccountToken": false}}),
    );
    offender["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "0"}});
    let warnings = || {
        let (admitted, warnings) = cluster.create_with(&offender, "?dryRun=All");
        assert_eq!(visible_devices(&admitted.unwrap()), None);
        warnings.concat()
    };
    // Each replica has a watch of its own, and connections are short.
    let wait_for_limits = |are_enforced: bool| {
        eventually("both replicas", || {
            let agrees = |seen: String| {
                seen.contains("host/hostPID") && seen.contains("limits/zero") == are_enforced
            };
            (0..20).all(|_| agrees(warnings()))
        });
    };
    release.wait_for_condition(CONDITION, "False", "the rule limits is skipped");
    wait_for_limits(false);
    assert!(findings(&release, "host", "warn") > 0.0);
    assert_has(release.logs(), &["warn: host/hostPID at spec.hostPID"]);

    set_agent_config(
        cluster,
        "agent: {featureFlags: [EnforceHelmFunctionResourceLimits]}",
    );
    release.wait_for_condition(CONDITION, "True", "");
    wait_for_limits(true);
    set_agent_config(cluster, "agent: [");
    release.wait_for_condition(CONDITION, "False", "the last good settings");
    assert_has(warnings(), &["limits/zero"]);
    set_agent_config(cluster, "agent: {featureFlags: [-HelmRBACEnforcement]}");
    release.wait_for_condition(CONDITION, "False", "-HelmRBACEnforcement");
    wait_for_limits(false);
}

#[test]
#[ignore = "needs ../shared"]
fn shared_data_nvcas_own_objects_pass_unchanged() {
    let mut release = Release::prepare(Cluster::start());
    let text = std::fs::read_to_string(project("../shared/operator/own-objects.yaml")).unwrap();
    let senders = text
        .lines()
        .filter_map(|line| line.strip_prefix("# user: "));
    let objects = Vec::from_iter(senders.zip(yaml_objects(&text)));
    assert_eq!(objects.len(), text.matches("\nkind: ").count());
    release.upgrade(json!({"nvcaRoutes": {"enabled": false}, "guard": {"mode": "enforce"}}));
    let cluster = &release.cluster;
    add_function(cluster, "sr-1", "f");
    wait_for_guard(cluster, "sr-1");
    cluster.put(&function_namespace("nvcf-backend", "pod_spec"));
    cluster.put(&function_namespace("nvca-modelcache-init", "miniservice"));
    grant_everything(cluster, &tenant("sr-function"));

    for (user, object) in objects {
        if object["kind"] == "Namespace" {
            cluster.put(&object);
            continue;
        }
        // The server must agree with the registration, which keeps these from reaching it.
        let mut request = review(&object);
        request["request"]["userInfo"] = json!({"username": user});
        for route in ["/mutate-guard", "/validate-guard"] {
            let answer = release.replicas[0].server.ask(route, &request);
            assert_eq!(
                answer,
                json!({"uid": "1", "allowed": true}),
                "{}",
                object["metadata"]["name"]
            );
        }
        if let Some(account) = object["spec"]["serviceAccountName"].as_str() {
            let place = format!(
                "{}/{account}",
                object["metadata"]["namespace"].as_str().unwrap()
            );
            cluster.put(&objects::object("ServiceAccount", &place, json!({})));
        }
        let stored = cluster.as_user(user).put(&object);
        if object["kind"] == "Pod" {
            assert_eq!(visible_devices(&stored), visible_devices(&object));
        }
    }
}
