//! `scan` on a cluster of 5,000 functions.

use serde_json::{Value, json};

use crate::measure::{in_parallel, run_command};
use crate::support::cluster::Cluster;
use crate::support::objects::*;

const NAMESPACES: usize = 5000;

fn function_id(number: usize) -> String {
    format!("{number:08}-9ee3-4762-8d37-d3b40a6f84c6")
}

/// Each namespace is another function and each has a fault, which makes for the longest report.
fn function(number: usize) -> Vec<Value> {
    let namespace = format!("sr-{number}");
    let place = |name: &str| format!("{namespace}/{name}");
    let id = function_id(number);
    let labels = json!({"nca-id": "nca-a-nca", "function-id": id, "FUNCTION_ID": id});
    let variable =
        |i| json!({"name": format!("SETTING_{i}"), "value": "a-value-of-ordinary-length"});
    let variables = Value::from_iter((0..12).map(variable));
    let mut spec = pod("p")["spec"].take();
    spec["hostIPC"] = json!(true);
    spec["containers"][0]["env"] = variables.clone();
    let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": spec});
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "1", "controller": true});
    vec![
        merged(
            function_namespace(&namespace, "miniservice"),
            json!({"metadata": {"labels": labels}}),
        ),
        object("ServiceAccount", &place("default"), json!({})),
        metadata_config_map(&namespace, json!({"labels": labels, "envVars": variables})),
        object(
            "Deployment",
            &place("app"),
            json!({"spec": {"selector": {"matchLabels": {"app": "a"}}, "template": template}}),
        ),
        object(
            "Pod",
            &place("app"),
            json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}),
        ),
        object("Pod", &place("utils"), json!({"spec": spec})),
        object(
            "Service",
            &place("app"),
            json!({"spec": {"clusterIP": "None"}}),
        ),
    ]
}

pub fn run() {
    let cluster = Cluster::start();
    in_parallel(8, 0..NAMESPACES, |number| {
        for object in function(number) {
            cluster.create(&object).unwrap();
        }
    });
    let exception = |number| json!({"namespaceLabels": {"function-id": function_id(number)}, "allow": ["host/hostIPC"]});
    let values = json!({"guard": {"exceptions": Value::from_iter((0..NAMESPACES).map(exception))}});
    let file = cluster.path("exceptions.json");
    std::fs::write(&file, values.to_string()).unwrap();

    for (name, options, is_refused) in [
        ("text", ["-o", "text"], true),
        ("json", ["-o", "json"], true),
        ("exceptions", ["--values", file.to_str().unwrap()], false),
    ] {
        let line = ["scan", "--guard", "--attributes", "KataRuntimeIsolation"];
        let scan = run_command(&cluster, &[&line[..], &options].concat());
        let refusals = scan.output.matches("breaks host/hostIPC").count();
        assert_eq!(refusals >= NAMESPACES, is_refused);
        println!("{NAMESPACES} namespaces, {name}: {scan}");
    }
}
