//! Revocations end by themselves, whatever happens on the way.

use std::time::{Duration, Instant};

use rcgen::{Issuer, KeyPair};
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::pki::{Ca, Pair, leaf_params};
use crate::support::release::{OWN, Release};
use crate::support::server::Server;
use crate::support::{Background, assert_has, eventually, until};

const KIND: &str = "CertificateRevocationRequest";
const CA_SECRET: &str = "nvca-webhook/nvca-webhook-ca";
/// The installation of a second release.
const OTHER: &str = "other";
const STEPS: [&str; 4] = [
    "RootCertificatesRegenerated",
    "NewCertificatesTrusted",
    "LeafCertificatesRegenerated",
    "PreviousCertificatesRevoked",
];

fn request(release: &Release, name: &str) -> String {
    let place = format!("{NAME}/{name}");
    release
        .cluster
        .create(&object(
            KIND,
            &place,
            json!({"spec": {"signerClass": "serving-ca"}}),
        ))
        .unwrap();
    place
}

/// Waits until the request has passed `steps` of its steps; 0 means that it has been taken up.
#[track_caller]
fn wait_for(release: &Release, place: &str, steps: usize) -> Value {
    until(&format!("{place} to pass {steps} steps"), || {
        let found = release.cluster.get(KIND, place)?;
        let passed = STEPS
            .iter()
            .filter(|step| condition(&found, step)["status"] == "True")
            .count();
        if passed >= steps && found["status"]["revocationTimestamp"].is_string() {
            Ok(found)
        } else {
            Err(found["status"].to_string())
        }
    })
}

/// Revokes once for each step, with `fault` striking just before that step.
fn survives(release: &mut Release, steps: &[usize], mut fault: impl FnMut(&mut Release)) {
    for step in steps {
        let old = release.authorities();
        let place = request(
            release,
            &format!("r-{}", crate::support::process::free_port()),
        );
        wait_for(release, &place, *step);
        fault(release);
        wait_for(release, &place, 4);
        assert!(
            release
                .bundles()
                .iter()
                .all(|bundle| old.iter().all(|(ca, _)| !bundle.contains(ca))),
            "step {step}"
        );
        assert!(
            release
                .authorities()
                .iter()
                .all(|authority| !old.contains(authority)),
            "step {step}"
        );
    }
}

#[test]
fn each_step_says_what_it_waits_for_and_the_old_ca_is_refused_afterwards() {
    let mut release = Release::install(Cluster::start(), json!({}));
    let load = release.load();
    let (old_ca, old_key) = release.authorities().remove(0);
    let first = release.cluster.get("Lease", OWN).unwrap()["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .to_owned();
    let began = Instant::now();
    let place = request(&release, "leak");
    let done = wait_for(&release, &place, 4);
    println!("the revocation took {:?}", began.elapsed());
    assert!(
        list(&done["status"]["conditions"])
            .iter()
            .all(|condition| condition["observedGeneration"] == 1)
    );
    let change = json!({"spec": {"signerClass": "other"}});
    assert_has(
        release.cluster.patch(KIND, &place, change).unwrap_err(),
        &["signerClass"],
    );
    assert_has(
        release
            .cluster
            .run(&["kubectl", "-n", NAME, "get", "crr"], "")
            .ok(),
        &["REVOKED", "leak", "True"],
    );
    release.wait_for_event(STEPS[3]);

    // The history, read back from the API server's watch cache.
    let url = "/apis/nvca-webhook.io/v1alpha1/certificaterevocationrequests?watch=1&timeoutSeconds=1&resourceVersion=";
    let history = release
        .cluster
        .run(&["kubectl", "get", "--raw", &format!("{url}{first}")], "")
        .ok();
    let versions: Vec<Value> = history
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["object"].take())
        .collect();
    for step in STEPS {
        let states: Vec<_> = versions
            .iter()
            .map(|version| condition(version, step))
            .filter(|state| !state.is_null())
            .collect();
        let (waiting, passed) = states.split_at(
            states
                .iter()
                .position(|state| state["status"] == "True")
                .unwrap(),
        );
        assert!(
            !waiting.is_empty()
                && waiting.iter().all(|state| state["message"]
                    .as_str()
                    .unwrap()
                    .starts_with("waiting for")),
            "{step}"
        );
        assert!(passed.iter().all(|state| *state == passed[0]), "{step}");
        assert!(
            waiting
                .iter()
                .all(|state| state["lastTransitionTime"] == waiting[0]["lastTransitionTime"]),
            "{step}"
        );
    }
    load.assert_no_failure();

    // Whoever holds the leaked key now answers in the Service's place.
    let key = KeyPair::generate().unwrap();
    let folder = release.cluster.path("thief");
    let issuer = Issuer::from_ca_cert_pem(&old_ca, KeyPair::from_pem(&old_key).unwrap()).unwrap();
    Pair {
        cert: leaf_params(&[HOST]).signed_by(&key, &issuer).unwrap().pem(),
        key: key.serialize_pem(),
    }
    .write(&folder.join("certs"));
    let thief = Server::with_files(json!({}), &folder).ready();
    release.kill(0);
    release.kill(0);
    release
        .endpoints
        .lock()
        .unwrap()
        .push((thief.port, thief.probes));
    eventually("the API server to refuse it", || {
        release
            .cluster
            .dry_run(&pod("functions/p"))
            .unwrap_err()
            .contains("unknown authority")
    });
}

#[test]
fn it_ends_when_the_secret_goes_missing_or_writes_conflict_and_two_at_once_both_end() {
    let mut release = Release::install(Cluster::start(), json!({}));
    let load = release.load();
    survives(&mut release, &[0, 1, 2, 3], |release| {
        _ = release.cluster.delete("Secret", CA_SECRET)
    });

    let api = release.cluster.api.clone();
    let mut round = 0;
    let _rival = Background::every(Duration::from_millis(150), move || {
        round += 1;
        let touch = json!({"metadata": {"annotations": {"rival": round.to_string()}}});
        let others = [
            (CONFIGURATIONS[0], NAME),
            (CONFIGURATIONS[1], NAME),
            ("Secret", CA_SECRET),
            (KIND, "nvca-webhook/a"),
            (KIND, "nvca-webhook/b"),
        ];
        others
            .iter()
            .for_each(|(kind, place)| _ = api.patch(kind, place, touch.clone()));
    });
    let first = request(&release, "a");
    let second = request(&release, "b");
    wait_for(&release, &first, 1);
    let third = request(&release, "c");
    [first, second, third]
        .iter()
        .for_each(|place| _ = wait_for(&release, place, 4));
    release.wait_for_only(&release.authorities()[0].0);
    load.assert_no_failure();
}

#[test]
fn it_ends_when_a_configuration_is_missing_and_comes_back_from_a_backup() {
    let mut release = Release::install(Cluster::start(), json!({}));
    let load = release.load();
    survives(&mut release, &[0, 1, 2, 3], |release| {
        let backup = merged(
            release.cluster.get(CONFIGURATIONS[1], NAME).unwrap(),
            json!({"metadata": {"resourceVersion": null}}),
        );
        release.cluster.delete(CONFIGURATIONS[1], NAME).unwrap();
        release.wait_for_condition("TrustPublished", "False", "to exist");
        release.cluster.create(&backup).unwrap();
    });
    load.assert_no_failure();
}

#[test]
fn it_ends_when_the_leader_is_killed() {
    let mut release = Release::install(Cluster::start(), json!({"tls": {"replicaTimeout": "5s"}}));
    let load = release.load();
    survives(&mut release, &[0, 1, 2, 3], |release| {
        release.kill(release.leader());
        release.roll();
    });
    load.assert_no_failure();
}

#[test]
fn it_ends_when_the_leader_freezes() {
    let mut release = Release::install(Cluster::start(), json!({"tls": {"replicaTimeout": "5s"}}));
    let load = release.load();
    survives(&mut release, &[0, 1, 2, 3], |release| {
        release.freeze(release.leader());
        let added = release.add();
        release.wait_for(added);
    });
    load.assert_no_failure();
}

#[test]
fn it_ends_when_the_api_server_restarts() {
    let mut release = Release::install(Cluster::start(), json!({}));
    let load = release.load();
    survives(&mut release, &[0, 1, 2, 3], |release| {
        release.cluster.restart_api_server(|| {})
    });
    load.assert_no_failure();
}

#[test]
fn it_ends_when_watch_events_are_lost() {
    let mut release = Release::install(Cluster::start(), json!({}));
    let load = release.load();
    let lose_events = |release: &mut Release| {
        release
            .replicas
            .iter()
            .for_each(|replica| replica.network.mute())
    };
    lose_events(&mut release);
    survives(&mut release, &[1, 3], lose_events);
    load.assert_no_failure();
}

#[test]
fn a_frozen_replica_is_named_and_does_not_bring_the_old_ca_back() {
    let mut release = Release::install(Cluster::start(), json!({}));
    let load = release.load();
    let leader = release.leader();
    release.freeze(leader);
    let done = wait_for(&release, &request(&release, "leak"), 4);
    assert_has(
        condition(&done, STEPS[2])["message"].to_string(),
        &[&release.replicas[leader].name, "silent"],
    );
    // Only the annotation on the configurations remembers it now.
    release.cluster.delete(KIND, "nvca-webhook/leak").unwrap();

    let new = release.authorities();
    let bundles = release.cluster.get(CONFIGURATIONS[0], NAME).unwrap();
    release.thaw(leader);
    eventually("the replica to catch up", || {
        release.replicas[leader]
            .server
            .metric(r#"certificate_reloads_total{result="loaded"}"#)
            >= 2.0
    });
    release.readmit(leader);
    load.assert_no_failure();
    assert!(release.authorities() == new);
    assert_eq!(
        release.cluster.get(CONFIGURATIONS[0], NAME).unwrap(),
        bundles
    );
}

#[test]
fn with_an_outside_source_it_waits_for_another_ca_and_never_takes_the_old_one_again() {
    let mut release = Release::prepare(Cluster::start());
    let old = Ca::new("old");
    let new = Ca::new("new");
    let store = |release: &Release, ca: &Ca| {
        release.cluster.put(&tls_secret(
            "nvca-webhook/mine",
            &ca.issue(&[HOST]),
            Some(&ca.pem()),
        ))
    };
    store(&release, &old);
    release.upgrade(json!({"tls": {"source": "secret"}, "webhook": {"tlsSecretName": "mine"}}));
    let load = release.load();
    let place = request(&release, "leak");
    assert_has(
        condition(&wait_for(&release, &place, 0), STEPS[0])["message"].to_string(),
        &["deliver a chain from another CA"],
    );
    store(&release, &new);
    wait_for(&release, &place, 4);

    store(&release, &old);
    release.wait_for_condition("TrustPublished", "False", "revoked CA");
    let third = release.add();
    release.replicas[third]
        .server
        .wait_until_unready("revoked CA");
    release.wait_for_only(&new.pem());
    load.assert_no_failure();
}

#[test]
fn a_leader_comes_back_after_its_lease_is_relabelled_or_deleted() {
    let mut release = Release::install(Cluster::start(), json!({}));
    let label = "nvca-webhook.io/installation";
    for labels in [Value::Null, json!({label: "another"})] {
        let leader = release.leader();
        let patch = json!({"metadata": {"labels": labels}});
        release.cluster.patch("Lease", OWN, patch).unwrap();
        release.kill(leader);
        release.roll();
        release.leader();
        let lease = release.cluster.get("Lease", OWN).unwrap();
        assert_eq!(lease["metadata"]["labels"][label], NAME);
    }
    release.cluster.delete("Lease", OWN).unwrap();
    wait_for(&release, &request(&release, "leak"), 4);
}

#[test]
fn with_two_releases_in_a_namespace_a_request_moves_only_the_one_that_it_names() {
    let release = Release::install(Cluster::start(), json!({}));
    let cluster = &release.cluster;
    let install = ["helm", "install", "other", &release.chart, "-n", NAME];
    cluster.run(&install, "").ok();
    let config = json!({
        "agent": {"kubeconfigPath": cluster.kubeconfig},
        "installation": {"name": OTHER},
        "nvcaRoutes": {"enabled": false},
        "tls": {"source": "managed", "settleTime": "1s"},
    });
    let folder = cluster.path("other");
    let mut command = Server::command(&config, &folder);
    let _other = Server::spawn(command.env("POD_NAMESPACE", NAME), &folder).ready();
    until("its leader", || {
        cluster.get("Lease", &format!("{NAME}/{OTHER}"))
    });
    let bundle = |name| {
        let configuration = cluster.get(CONFIGURATIONS[0], name).unwrap();
        decode(&configuration["webhooks"][0]["clientConfig"]["caBundle"])
    };
    let only_revokes = |name, bystander, revoke: &dyn Fn()| {
        let old = bundle(name);
        let untouched = bundle(bystander);
        revoke();
        assert!(!bundle(name).contains(&old), "{name} kept its CA");
        assert_eq!(bundle(bystander), untouched);
    };

    for (name, bystander) in [(NAME, OTHER), (OTHER, NAME)] {
        let revoke = ["nvca-webhook", "revoke", "--wait", "--name", name];
        only_revokes(name, bystander, &|| _ = cluster.run(&revoke, "").ok());
    }
    only_revokes(NAME, OTHER, &|| {
        let place = request(&release, "unnamed");
        eventually("it to ask for the label", || {
            let waiting = condition(&cluster.get(KIND, &place).unwrap(), STEPS[0]);
            waiting["message"].to_string().contains("to name one of")
        });
        let named = json!({"metadata": {"labels": {"nvca-webhook.io/installation": NAME}}});
        cluster.patch(KIND, &place, named).unwrap();
        wait_for(&release, &place, 4);
    });
}
