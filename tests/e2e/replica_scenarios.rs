//! Real pods that stay in the Service when they should not: cut off, and frozen.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::node::place_of;
use crate::support::objects::*;
use crate::support::release::{OWN, Release};
use crate::support::{assert_has, eventually, until};

const CONTAINER: &str = "webhook";
const REPLICA_TIMEOUT: Duration = Duration::from_secs(20);

/// The chart's two pods, under its memory limit. Connections stay open, as they do by default.
fn install() -> (Release, Vec<String>) {
    let values = json!({
        "tls": {"replicaTimeout": format!("{}s", REPLICA_TIMEOUT.as_secs())},
        "server": {"maxConnectionAge": "5m", "shutdownDelay": "2s"},
    });
    let release = Release::install(Cluster::with_kubelet(), values);
    release.wait_for_condition("Ready", "True", "2 of 2");
    let pods = release.cluster.pods_of(NAME, NAME);
    for pod in &pods {
        assert!(pod["spec"]["containers"][0]["resources"]["limits"]["memory"].is_string());
    }
    let places = pods.iter().map(place_of).collect();
    (release, places)
}

fn restarts(pod: &Value) -> u64 {
    let container = &pod["status"]["containerStatuses"][0];
    container["restartCount"].as_u64().unwrap()
}

#[test]
#[ignore = "needs a kubelet"]
fn cut_off_pods_keep_serving_together_and_one_alone_fails_nothing_in_a_revocation() {
    let (release, pods) = install();
    let cluster = &release.cluster;
    let load = release.load();

    for pod in &pods {
        cluster.cut_off(pod, CONTAINER);
    }
    eventually("every Lease to run out", || {
        load.go_on();
        let status = cluster.run(&["nvca-webhook", "status"], "");
        status.out.contains("no replica has renewed its Lease")
    });
    for pod in &pods {
        assert_eq!(restarts(&cluster.wait_for_pod(pod)), 0);
    }

    // The harder case: the one that stays cut off is the one that led.
    let leader = cluster.get("Lease", OWN).unwrap()["spec"]["holderIdentity"].take();
    let stranded = format!("{NAME}/{}", leader.as_str().unwrap());
    let other = pods.iter().find(|pod| **pod != stranded).unwrap();
    cluster.reconnect(other, CONTAINER);
    let old = release.authorities();
    let began = Instant::now();
    let revoke = ["nvca-webhook", "revoke", "--wait", "--timeout", "3m"];
    assert_has(
        cluster.run(&revoke, "").ok(),
        &["PreviousCertificatesRevoked=True"],
    );
    println!("the revocation took {:?}", began.elapsed());
    assert!(release.bundles().iter().all(|one| !one.contains(&old[0].0)));

    release.wait_for_event("ReplicaEvicted");
    release.wait_for_condition("Ready", "True", "2 of 2");
    let left: Vec<_> = cluster.pods_of(NAME, NAME).iter().map(place_of).collect();
    assert!(
        left.contains(other) && !left.contains(&stranded),
        "{left:?}"
    );
    println!("{} admissions, none failed", load.assert_no_failure());
}

#[test]
#[ignore = "needs a kubelet"]
fn a_frozen_pod_is_killed_within_20_seconds_which_ends_its_open_connections() {
    let (release, pods) = install();
    let cluster = &release.cluster;
    release.wait_for_routes();
    let burst = || {
        std::thread::scope(|scope| {
            let admit = || cluster.dry_run(&pod("functions/burst")).is_ok();
            let threads: Vec<_> = (0..16).map(|_| scope.spawn(admit)).collect();
            let outcomes: Vec<_> = threads.into_iter().map(|one| one.join().unwrap()).collect();
            !outcomes.contains(&false)
        })
    };
    // The API server opens many connections at once, and keeps them.
    assert!(burst());

    // The Service may not have led to both pods yet, so freeze the one that got more of them.
    let connections = |pod: &&String| -> usize {
        let count_established = "cat /proc/$PID/net/tcp* | grep -c ' 01 '";
        let count = cluster.on_process(pod, CONTAINER, count_established);
        count.trim().parse().unwrap()
    };
    let frozen = pods.iter().max_by_key(connections).unwrap();
    let freeze = "kill -STOP $PID; date +%s";
    let frozen_at: i64 = cluster
        .on_process(frozen, CONTAINER, freeze)
        .trim()
        .parse()
        .unwrap();
    assert!(!burst(), "no call went to the frozen pod");
    let killed = until("the kubelet to kill it", || {
        let mut pod = cluster.get("Pod", frozen)?;
        let last = pod["status"]["containerStatuses"][0]["lastState"]["terminated"].take();
        if last.is_null() {
            Err(pod["status"].to_string())
        } else {
            Ok(last)
        }
    });
    assert!(burst(), "calls still go to the frozen process");

    // Both times are the node's, and come of the probe's settings, not of the machine's speed.
    let killed_at: jiff::Timestamp = killed["finishedAt"].as_str().unwrap().parse().unwrap();
    let seconds = killed_at.as_second() - frozen_at;
    println!("the frozen process was killed after {seconds} s");
    assert!(seconds < 20, "{seconds} s");
    assert_eq!(restarts(&cluster.wait_for_pod(frozen)), 1);
}
