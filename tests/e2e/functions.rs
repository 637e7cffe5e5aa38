//! `status`, `explain`, the record and the shield's alert, with real controllers and objects as NVCA's agent leaves them.

use std::process::Command;

use serde_json::{Value, json};

use crate::explain::{
    NO_ANSWER, add_instance, begin_to_fail, fail, meet_a_passing_fault, verdict, wait_for_record,
    with_agents_kinds,
};
use crate::monitoring::{api_servers_job, query, run_prometheus};
use crate::standby::{NAMESPACE, Setup};
use crate::status::{dead_webhook, install_shield, says};
use crate::support::chart::HELMS;
use crate::support::cluster::{Cluster, write};
use crate::support::objects::*;
use crate::support::process::{finish, free_port};
use crate::support::release::Release;
use crate::support::{assert_has, eventually, settles, until};

fn begin_outage(cluster: &Cluster) {
    cluster.put(&dead_webhook("ValidatingWebhookConfiguration"));
    eventually("the outage", || {
        cluster
            .dry_run(&pod("sr-1/p"))
            .is_err_and(|why| why.contains("other.example.com"))
    });
}

fn end_outage(cluster: &Cluster) {
    cluster
        .delete("ValidatingWebhookConfiguration", "another")
        .unwrap();
}

#[test]
fn an_outage_behind_the_shield_is_short_and_a_problem_and_a_tenants_own_refusals_are_not() {
    let mut cluster = Cluster::start();
    cluster.run_controllers("deployment,replicaset,resourcequota");
    with_agents_kinds(&cluster);
    install_shield(&cluster);
    let release = Release::install(cluster, json!({"guard": {"mode": "enforce"}}));
    let cluster = &release.cluster;
    add_instance(cluster, "sr-1");
    crate::guard_fixtures::add_function(cluster, "sr-1", "f-sr-1");
    crate::guard_fixtures::wait_for_guard(cluster, "sr-1");
    eventually("the shield", || {
        cluster
            .dry_run(&crate::shield::event("sr-1", NO_ANSWER))
            .is_err()
    });

    begin_outage(cluster);
    cluster.put(&gpu_workload("Deployment", "sr-1/app"));
    settles("the outage", "short passing-fault administrator", || {
        verdict(cluster, "sr-1")
    });
    assert_has(
        says(cluster, 1, "another webhook fails pods"),
        &["other.example.com", "1 short of pods"],
    );

    end_outage(cluster);
    settles("the pod", "notFailing", || verdict(cluster, "sr-1"));

    cluster.put(&object(
        "ResourceQuota",
        "sr-1/few",
        json!({"spec": {"hard": {"pods": "1"}}}),
    ));
    until("the quota", || {
        cluster
            .dry_run(&pod("sr-1/p"))
            .err()
            .filter(|why| why.contains("exceeded quota"))
            .ok_or(())
    });
    cluster
        .patch("Deployment", "sr-1/app", json!({"spec": {"replicas": 2}}))
        .unwrap();
    settles("the quota", "short quota author", || {
        verdict(cluster, "sr-1")
    });
    says(cluster, 0, "is short of pods: failure/quota");

    let on_host = merged(
        gpu_workload("Deployment", "sr-1/host"),
        json!({"spec": {"template": {"spec": {"hostPID": true}}}}),
    );
    begin_to_fail(cluster, "sr-1", &cluster.dry_run(&on_host).unwrap_err());
    assert_eq!(verdict(cluster, "sr-1"), "failing guard author");
    says(cluster, 0, "is failing: failure/guard");
}

#[test]
fn the_command_that_explain_prints_removes_the_events_over_which_the_agent_would_purge() {
    let cluster = &Cluster::start();
    with_agents_kinds(cluster);
    add_instance(cluster, "sr-1");
    meet_a_passing_fault(cluster, "sr-1");

    let text = cluster.run(&["nvca-webhook", "explain", "sr-1"], "").ok();
    let printed = text.split('`').find(|part| part.starts_with("kubectl"));
    let mut shell = Command::new("sh");
    shell
        .args(["-c", printed.unwrap()])
        .env("KUBECONFIG", &cluster.kubeconfig)
        .env("NO_PROXY", "*");
    finish(&mut shell, "").ok();

    assert_eq!(cluster.list("Event", "sr-1"), Vec::<Value>::new());
}

#[test]
fn a_cause_outlasts_the_purge_the_standby_and_an_upgrade_or_rollback_of_its_chart() {
    for helm in HELMS {
        let setup = Setup::with_helm(helm, "charts/nvca-standby");
        let cluster = &setup.cluster;
        with_agents_kinds(cluster);
        let standby = setup.standby("self");
        until("the routes", || cluster.dry_run(&pod("functions/p")));
        add_instance(cluster, "sr-1");
        meet_a_passing_fault(cluster, "sr-1");
        fail(cluster, "sr-1");
        wait_for_record(cluster, "passing-fault");

        drop(standby);
        cluster.delete("MiniService", "sr-1").unwrap();
        cluster.delete("Event", "sr-1/e").unwrap();

        for change in [
            &[
                "upgrade",
                "nvca-standby",
                "charts/nvca-standby",
                "--set",
                "replicas=3",
            ][..],
            &["rollback", "nvca-standby"],
        ] {
            cluster
                .run(&[&[helm, "-n", NAMESPACE], change].concat(), "")
                .ok();
            assert_eq!(
                verdict(cluster, "f-sr-1"),
                "failed passing-fault administrator",
                "{helm} {change:?}"
            );
        }
    }
}

#[test]
fn with_the_shield_alone_an_outage_of_any_webhook_raises_the_alert() {
    let mut cluster = Cluster::start();
    cluster.run_controllers("replicaset");
    let cluster = &cluster;
    install_shield(cluster);
    cluster.put(&function_namespace("sr-1", "miniservice"));
    let rules = write(
        &cluster.path(""),
        "rules.yaml",
        crate::alerts::rule_file("nvca-shield").to_string(),
    );
    let port = free_port();
    let config = json!({"global": {"evaluation_interval": "1s"}, "rule_files": [rules], "scrape_configs": [api_servers_job(cluster)]});
    let _prometheus = run_prometheus(cluster, port, &config);
    let alerts = |state: &str| {
        let found = query(
            port,
            &format!(
                r#"ALERTS{{alertname="NvcaWebhookOutage",alertstate="{state}",name="other.example.com"}}"#
            ),
        );
        found.map(|series| series.len())
    };
    until("a first scrape", || {
        query(port, "up == 1").and_then(|series| series.first().cloned().ok_or(String::new()))
    });

    begin_outage(cluster);
    cluster.put(&gpu_workload("ReplicaSet", "sr-1/app"));

    settles("the alert to be pending", Ok(1), || alerts("pending"));
    settles("the alert to fire", Ok(1), || alerts("firing"));
}

#[test]
fn the_examples_reader_sees_the_functions_and_no_secret_and_its_second_role_tries_an_admission() {
    let setup = Setup::new();
    let cluster = &setup.cluster;
    with_agents_kinds(cluster);
    let _standby = setup.standby("self");
    until("the routes", || cluster.dry_run(&pod("functions/p")));
    add_instance(cluster, "sr-1");
    cluster
        .run(&["kubectl", "apply", "-f", "examples/roles.yaml"], "")
        .ok();
    cluster.put(&object("ServiceAccount", "default/reader", json!({})));
    let status_with = |role: &str, words: &str| {
        let binding = [
            "kubectl",
            "create",
            "clusterrolebinding",
            role,
            "--clusterrole",
            role,
            "--serviceaccount",
            "default:reader",
        ];
        cluster.run(&binding, "").ok();
        until(words, || {
            let output = cluster.run_as("reader", "status");
            if output.code == 0 && output.out.contains(words) {
                Ok(output.out)
            } else {
                Err(output)
            }
        })
    };

    let read = status_with("nvca-webhook-reader", "1 instance: 1 well");

    assert_has(
        &read,
        &[
            "an admission was not tried",
            "cannot read the certificate in the Secret",
        ],
    );
    assert!(!read.contains("cannot list"), "{read}");
    status_with("nvca-webhook-trier", "was admitted in");
}
