//! `check`'s tables of the API server's rules against a real one, and `--dry-run=server` for the rest.

use serde_json::{Value, json};

use crate::check_charts::{container, rendered, workload};
use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::process::webhook;
use crate::support::{assert_has, project};

/// Each way to spoil one field at or below `pointer`, with a name for it.
fn spoil(object: &Value, pointer: &str, spoilt: &mut Vec<(String, Value)>) {
    let value = object.pointer(pointer).unwrap();
    let mut others = match value {
        Value::String(_) => vec![
            json!(""),
            json!("Not Valid!"),
            json!("other"),
            json!("../a"),
        ],
        Value::Number(_) => vec![json!(-1), json!(0), json!(70_000)],
        Value::Bool(flag) => vec![json!(!flag)],
        Value::Array(items) => vec![json!([items.clone(), items.clone()].concat())],
        _ => vec![json!({})],
    };
    others.push(Value::Null);
    for other in others.into_iter().filter(|other| other != value) {
        let mut copy = object.clone();
        *copy.pointer_mut(pointer).unwrap() = other.clone();
        spoilt.push((format!("{} {pointer} = {other}", object["kind"]), copy));
    }
    let keys = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| key.replace('/', "~1"));
    for step in keys.chain((0..list(value).len()).map(|index| index.to_string())) {
        spoil(object, &format!("{pointer}/{step}"), spoilt);
    }
}

fn cases() -> Vec<(String, Value)> {
    let objects =
        yaml_objects(&std::fs::read_to_string(project("tests/fixtures/every-field.yaml")).unwrap());
    let mut cases = Vec::new();
    for object in &objects {
        cases.push((format!("{} as it is", object["kind"]), object.clone()));
        let keys = object
            .as_object()
            .unwrap()
            .keys()
            .filter(|key| !["apiVersion", "kind"].contains(&key.as_str()));
        keys.for_each(|key| spoil(object, &format!("/{key}"), &mut cases));
    }
    let schedules = "@every 90m;@every 1d;@reboot;60 * * * *;* * 0 * *;* * * * 7;3-1 * * * *;*/0 * * * *;1/5 * * * *;TZ=UTC * * * * *;* * * * MON-fri";
    let zones = "UTC;utc;PST;Local;EST5EDT;europe/berlin";
    for (field, values) in [("schedule", schedules), ("timeZone", zones)] {
        let with = |value| {
            merged(
                workload("CronJob", "a", json!({})),
                json!({"spec": {field: value}}),
            )
        };
        cases.extend(
            values
                .split(';')
                .map(|value| (format!("{field} {value}"), with(value))),
        );
    }
    cases
}

#[test]
fn each_spoilt_field_gets_the_api_servers_verdict() {
    let cluster = Cluster::start();
    let mut verdicts = [0, 0];
    let mut differences = Vec::new();
    for batch in cases().chunks_mut(250) {
        // A chart's objects must have names of their own.
        for (index, (_, object)) in batch.iter_mut().enumerate() {
            if let Some(name) = object["metadata"]["name"]
                .as_str()
                .filter(|name| !name.is_empty())
            {
                object["metadata"]["name"] = json!(format!("{name}-{index}"));
            }
        }
        let chart = rendered(&Vec::from_iter(
            batch.iter().map(|(_, object)| object.clone()),
        ));
        let options = [
            "check",
            "-o",
            "json",
            "--quiet",
            "--feature-flags",
            "-EnforceHelmFunctionResourceLimits",
        ];
        let report: Value = serde_json::from_str(&webhook(&options, chart).out).unwrap();
        for (index, (name, object)) in batch.iter().enumerate() {
            let template = format!("fn/templates/{index}.yaml");
            let ours = list(&report["findings"]).iter().find(|one| {
                let is_validation = ["api-server", "decoding"]
                    .iter()
                    .any(|stage| one["stage"] == *stage);
                let refuses = one["severity"] == "error" || one["rule"] == "version";
                one["template"] == template && one["madeBy"].is_null() && is_validation && refuses
            });
            let actual = cluster
                .dry_run(&merged(
                    object.clone(),
                    json!({"metadata": {"namespace": "default"}}),
                ))
                .map(drop);
            verdicts[usize::from(actual.is_ok())] += 1;
            if actual.is_ok() != ours.is_none() {
                differences.push(format!(
                    "{name}\n  actual: {actual:?}\n  ours: {:?}",
                    ours.map(|one| &one["message"])
                ));
            }
        }
    }
    println!("refused and stored: {verdicts:?}");
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(verdicts.iter().all(|count| *count > 500), "{verdicts:?}");
}

#[test]
fn a_dry_run_finds_what_the_tables_lack_and_blames_no_object_for_the_cluster() {
    let cluster = Cluster::start();
    let check = |chart: &[Value], option: &str| {
        let line = [
            "nvca-webhook",
            "check",
            "--policy=unrestricted",
            "--allow-kind=example.com/v1/Widget",
            option,
        ];
        cluster.run(&line, &rendered(chart))
    };
    let costly = json!({"spec": {"template": {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "much"}}}}});
    let rare = [merged(workload("Deployment", "rare", json!({})), costly)];
    assert_has(check(&rare, "--color=never").ok(), &["(--dry-run=server)"]);
    assert_has(
        check(&rare, "--dry-run=server").failed(),
        &["pod-deletion-cost", "(api-server/dry-run)"],
    );

    cluster.put(&object("ConfigMap", "default/taken", json!({})));
    let own = json!({"serviceAccountName": "own", "priorityClassName": "high", "runtimeClassName": "kata"});
    let privileged = container(json!({"securityContext": {"privileged": true}}));
    let sound = [
        object("ServiceAccount", "own", json!({})),
        object("ConfigMap", "taken", json!({})),
        workload("Deployment", "classy", own),
        workload("Pod", "privileged", json!({"containers": [privileged]})),
        object("Widget", "unknown", json!({"apiVersion": "example.com/v1"})),
    ];
    let baseline =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    cluster.patch("Namespace", "default", baseline).unwrap();
    let said = check(&sound, "--dry-run=server").ok();
    assert_has(
        &said,
        &[
            "the Pod privileged by the API server (",
            "the Widget unknown by the API server (",
        ],
    );
    assert_eq!(said.matches("by the API server").count(), 2, "{said}");
    assert_eq!(
        cluster.list("Deployment", "default").len()
            + cluster.list("ServiceAccount", "default").len(),
        1
    );

    let elsewhere = object(
        "Widget",
        "a",
        json!({"apiVersion": "x/../../api/v1/namespaces/default/configmaps?/v1"}),
    );
    let sent = cluster.run(
        &["nvca-webhook", "check", "--dry-run=server"],
        &elsewhere.to_string(),
    );
    assert_has(sent.failed(), &["apiVersion or kind is not valid"]);
}
