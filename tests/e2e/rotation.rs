//! Certificates change under load, with two replicas of the chart.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::operator::{Operator, store_certificate};
use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::pki::{Ca, certificates};
use crate::support::release::Release;
use crate::support::{eventually, settles, until};

const CA_SECRET: &str = "nvca-webhook/nvca-webhook-ca";

fn wait_for_issuer(release: &Release, name: &str) {
    let issuers = || {
        list(&release.status()["status"]["replicas"])
            .iter()
            .map(|replica| replica["issuer"].clone())
            .collect::<Vec<_>>()
    };
    settles(
        "both replicas to switch",
        vec![json!(format!("CN={name}")); 2],
        issuers,
    );
}

#[test]
fn leaves_and_cas_rotate_while_replicas_are_killed() {
    let lifetimes = json!({"tls": {"managed": {"leafLifetime": "7s", "caLifetime": "18s"}}});
    let mut release = Release::install(Cluster::start(), lifetimes);
    let load = release.load();
    let mut renewals = 0.0;
    let mut issuers = BTreeSet::new();
    let mut dice = 7_u32;
    let renewed = |release: &Release, index: usize| {
        release.replicas[index]
            .server
            .metric(r#"certificate_reloads_total{result="loaded"}"#)
            - 1.0
    };
    while renewals < 20.0 || issuers.len() < 6 {
        dice = dice.wrapping_mul(1_103_515_245).wrapping_add(12_345);
        let victim = (dice >> 16) as usize % 2;
        eventually("a renewal", || {
            renewed(&release, victim) >= f64::from(1 + (dice >> 20) % 2)
        });
        renewals += renewed(&release, victim);
        release.restart(victim);
        issuers = release
            .logs()
            .lines()
            .filter_map(|line| {
                serde_json::from_str::<Value>(line).ok()?["issuer"]
                    .as_str()
                    .map(String::from)
            })
            .collect();
    }
    let admitted = load.assert_no_failure();
    println!(
        "{admitted} admissions on {} connections, {renewals} renewals, {} CAs",
        release.service.accepted(),
        issuers.len()
    );
    assert!(
        release.service.accepted() > admitted / 10,
        "the load must keep making new connections"
    );
    assert!(
        release
            .bundles()
            .iter()
            .all(|bundle| certificates(bundle).len() <= 4),
        "expired CAs leave"
    );
    release.wait_for_event("CertificateRenewed");
}

#[test]
fn a_deleted_or_damaged_ca_secret_is_replaced_and_a_newer_format_is_left_alone() {
    let mut release = Release::install(Cluster::start(), json!({}));
    let load = release.load();
    let damage = json!({"data": {"authorities.json": encode("[{")}});
    for delete in [true, false] {
        let old = release.authorities();
        if delete {
            release.cluster.delete("Secret", CA_SECRET)
        } else {
            release.cluster.patch("Secret", CA_SECRET, damage.clone())
        }
        .unwrap();
        release.restart(0);
        let new = until("a new CA", || {
            Some(release.authorities())
                .filter(|new| new.len() == 1 && *new != old)
                .ok_or("none")
        });
        release.wait_for_only(&new[0].0);
    }

    let newer = release
        .cluster
        .patch(
            "Secret",
            CA_SECRET,
            json!({"data": {"format": encode("2")}}),
        )
        .unwrap();
    release.wait_for_condition(
        "CertificateValid",
        "False",
        "format 2, from a later release",
    );
    let third = release.add();
    release.replicas[third]
        .server
        .wait_until_unready("format 2");
    assert_eq!(release.cluster.get("Secret", CA_SECRET).unwrap(), newer);
    load.assert_no_failure();
}

#[test]
fn a_secret_whose_ca_changes_is_trusted_before_it_is_served() {
    let mut release = Release::prepare(Cluster::start());
    let store = |release: &Release, ca: &Ca| {
        release.cluster.put(&tls_secret(
            "nvca-webhook/mine",
            &ca.issue(&[HOST]),
            Some(&ca.pem()),
        ))
    };
    store(&release, &Ca::new("ca-0"));
    release.upgrade(json!({"tls": {"source": "secret"}, "webhook": {"tlsSecretName": "mine"}}));
    let load = release.load();
    for round in 1..=5 {
        let ca = Ca::new(&format!("ca-{round}"));
        for _ in 0..3 {
            store(&release, &ca);
            release.restart(round % 2);
        }
        wait_for_issuer(&release, &format!("ca-{round}"));
        if round == 5 {
            release.wait_for_only(&ca.pem());
        }
    }

    let stranger = Ca::new("stranger");
    release.cluster.put(&tls_secret(
        "nvca-webhook/mine",
        &stranger.issue(&["other.example"]),
        Some(&stranger.pem()),
    ));
    release.wait_for_condition("TrustPublished", "False", &format!("lacks the name {HOST}"));
    release
        .cluster
        .patch(
            "Secret",
            "nvca-webhook/mine",
            json!({"data": {"tls.key": encode(stranger.issue(&[HOST]).key)}}),
        )
        .unwrap();
    release.wait_for_condition("CertificateValid", "False", "does not match");
    release.wait_for_event("CertificateRejected");
    release
        .cluster
        .delete("Secret", "nvca-webhook/mine")
        .unwrap();
    release.wait_for_condition("CertificateValid", "False", "does not exist");
    load.assert_no_failure();
}

#[test]
fn of_a_trust_store_only_the_needed_ca_is_published_and_one_that_is_too_large_is_named() {
    let mut release = Release::prepare(Cluster::start());
    let store = |release: &Release, ca: &Ca, others: usize| {
        let others = (0..others).map(|number| Ca::new(&format!("root-{number}")).pem());
        let file = String::from_iter(others.chain([ca.pem()]));
        release.cluster.put(&tls_secret(
            "nvca-webhook/mine",
            &ca.issue(&[HOST]),
            Some(&file),
        ));
        file
    };
    let first = Ca::new("first");
    store(&release, &first, 500);
    release.upgrade(json!({"tls": {"source": "secret"}, "webhook": {"tlsSecretName": "mine"}}));
    release.wait_for_only(&first.pem());
    let load = release.load();

    let few = store(&release, &Ca::new("second"), 3);
    release.wait_for_only(&few);

    store(&release, &Ca::new(&"x".repeat(30_000)), 0);
    release.wait_for_condition("TrustPublished", "False", "has room for 48 KiB");
    load.assert_no_failure();
}

#[test]
fn files_with_a_ca_are_published_too() {
    let mut release = Release::prepare(Cluster::start());
    let folder = release.cluster.path("mounted");
    let store = |ca: &Ca| {
        ca.issue(&[HOST]).write(&folder);
        std::fs::write(folder.join("ca.crt"), ca.pem()).unwrap();
    };
    store(&Ca::new("first"));
    release.upgrade(json!({"tls": {"source": "files"}, "webhook": {"tlsCertFile": folder.join("tls.crt"), "tlsKeyFile": folder.join("tls.key")}}));
    let load = release.load();
    let second = Ca::new("second");
    store(&second);
    release.wait_for_only(&second.pem());
    wait_for_issuer(&release, "second");
    load.assert_no_failure();
}

#[test]
fn bundles_are_repaired_others_edits_stay_and_at_rest_only_leases_are_written() {
    let mut release = Release::install(Cluster::start(), json!({}));
    let cluster = &release.cluster;
    let ca = release.authorities().remove(0).0;
    let selector = json!({"key": "control-plane", "operator": "DoesNotExist"});
    cluster.edit(CONFIGURATIONS[0], NAME, |configuration| {
        for entry in configuration["webhooks"].as_array_mut().unwrap() {
            entry["clientConfig"]["caBundle"] = encode(Ca::new("stale").pem()).into();
            entry["namespaceSelector"]["matchExpressions"]
                .as_array_mut()
                .unwrap()
                .push(selector.clone());
        }
    });
    release.wait_for_only(&ca);
    release.wait_for_event("BundleRepaired");
    release.wait_for_routes();
    let repaired = cluster.get(CONFIGURATIONS[0], NAME).unwrap();
    assert!(
        list(&repaired["webhooks"])
            .iter()
            .all(|entry| list(&entry["namespaceSelector"]["matchExpressions"]).contains(&selector))
    );

    // A deleted configuration is an administrator's way out, so it is not made again.
    cluster.delete(CONFIGURATIONS[1], NAME).unwrap();
    release.wait_for_condition(
        "TrustPublished",
        "False",
        "ValidatingWebhookConfiguration nvca-webhook to exist",
    );
    cluster.wait_for_lists("leases", 2);
    let from = cluster.audit().len();
    let status = release.status();
    cluster.wait_for_lists("leases", 4);
    let writes = cluster.writes_since(from);
    assert!(
        !writes.is_empty() && writes.iter().all(|write| write.contains(" leases ")),
        "{writes:?}"
    );
    assert_eq!(release.status(), status);
    assert!(
        cluster
            .audit()
            .iter()
            .all(|(_, group)| group != "cert-manager.io" && group != "config.openshift.io")
    );

    // With no replica up, only function namespaces are blocked, even if someone labels the others.
    release.kill(0);
    release.stop(0);
    let cluster = &release.cluster;
    for namespace in ["kube-system", NAME] {
        cluster
            .patch(
                "Namespace",
                namespace,
                json!({"metadata": {"labels": {WORKLOAD_TYPE: "miniservice"}}}),
            )
            .unwrap();
        cluster
            .dry_run(&pod(&format!("{namespace}/rescue")))
            .unwrap();
    }
    assert!(
        cluster
            .dry_run(&pod("functions/blocked"))
            .unwrap_err()
            .contains("failed calling webhook")
    );
}

#[test]
fn rollouts_under_kept_alive_load_keep_the_ca_and_lose_nothing() {
    let values = |round: usize| json!({"server": {"maxConnectionAge": "1h"}, "podLabels": {"round": round.to_string()}});
    let mut release = Release::install(Cluster::start(), values(0));
    let loads = [release.load(), release.load()];
    let before = release.authorities();
    (1..=2).for_each(|round| release.upgrade(values(round)));
    assert!(release.authorities() == before);
    let admitted: usize = loads.map(|load| load.assert_no_failure()).iter().sum();
    assert!(
        release.service.accepted() < admitted,
        "connections must be reused"
    );
}

#[test]
fn with_both_configurations_deleted_trust_is_not_published() {
    let release = Release::install(Cluster::start(), json!({}));
    let server = &release.replicas[0].server;
    eventually("the metric", || server.metric("trust_published") == 1.0);
    for kind in CONFIGURATIONS {
        release.cluster.delete(kind, NAME).unwrap();
    }
    eventually("it to drop", || server.metric("trust_published") == 0.0);
    release.wait_for_condition("Ready", "False", "");
}

#[test]
fn the_operators_yearly_renewal_is_a_warning_a_metric_and_a_failing_status() {
    let operator = Operator::start("", true);
    let server = &operator.server;
    let untrusted = || server.metric("operator_certificate_untrusted");
    let served = server.presented().unwrap();
    // The Secret gets a certificate from a new CA, and the bundles do not.
    let next = Ca::new("next");
    store_certificate(&operator.cluster, &next);
    eventually("it to be held back", || {
        server.metric("trust_published") == 0.0
    });
    assert_eq!(untrusted(), 0.0, "a rollout looks the same at first");
    eventually("the warning", || {
        server.log().contains("as soon as this process restarts")
    });
    assert_eq!(untrusted(), 1.0);
    assert_eq!(server.presented().unwrap(), served);
    assert_eq!(
        operator.cluster.run(&["nvca-webhook", "status"], "").code,
        1
    );

    operator.register(&next);
    eventually("the all-clear", || untrusted() == 0.0);
    assert_eq!(server.metric("read_certificate_total"), 2.0);
    assert_eq!(server.metric("read_certificate_errors_total"), 0.0);
}
