//! `status` and `explain --all` on a cluster that grows to 5,000 instances.

use serde_json::{Value, json};

use crate::measure::{in_parallel, run_command};
use crate::support::cluster::Cluster;
use crate::support::objects::*;

const SIZES: [usize; 2] = [1_000, 5_000];
/// Every so many instances, one crashes.
const CRASHING: usize = 10;

pub fn run() {
    let cluster = Cluster::start();
    cluster.install_crds("miniservices");
    cluster.install_crds("icmsrequests");
    cluster.namespace("nvcf-backend");
    add_operators_objects(&cluster);

    let mut present = 0;
    for size in SIZES {
        in_parallel(8, present..size, |number| add_instance(&cluster, number));
        present = size;

        for (line, sign) in [
            ("status", format!("{size} instances: ")),
            ("explain --all", format!("sr-{} ", size - 1)),
        ] {
            let run = run_command(&cluster, &Vec::from_iter(line.split(' ')));
            assert!(run.output.contains(&sign), "{}", run.output);
            println!("{size} instances, {line}: {run}");
        }
    }
}

/// Enough for `status` to find an installation. Its webhook fails open, since none is running.
fn add_operators_objects(cluster: &Cluster) {
    cluster.namespace("nvca-system");
    cluster.put(&object(
        "ConfigMap",
        "nvca-system/agent-config",
        json!({"data": {"config.yaml": "agent: {}"}}),
    ));
    cluster.put(&gpu_workload("Deployment", "nvca-system/nvca"));
    let webhook = json!({
        "name": "a.nvca.nvcf.nvidia.io", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore",
        "clientConfig": {"service": {"namespace": "nvca-system", "name": "nvca", "path": "/mutate-miniservice"}},
        "objectSelector": {"matchLabels": {"never": "set"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    cluster.put(&object(
        CONFIGURATIONS[0],
        "nvca",
        json!({"webhooks": [webhook]}),
    ));
}

/// A Helm function's, with a request, a Deployment, its pod and NVCA's own.
fn add_instance(cluster: &Cluster, number: usize) {
    let name = format!("sr-{number}");
    let place = |object: &str| format!("{name}/{object}");
    let labels = json!({"nca-id": "nca-a-nca", "function-id": format!("f-{number}"), "icms-request-id": name, "pod-template-hash": "1"});
    let labelled = |object| merged(object, json!({"metadata": {"labels": labels}}));
    let variable =
        |i| json!({"name": format!("SETTING_{i}"), "value": "a-value-of-ordinary-length"});
    let variables = Value::from_iter((0..12).map(variable));
    let pod = |name| {
        let mut pod = labelled(pod(&place(name)));
        pod["spec"]["containers"][0]["env"] = variables.clone();
        pod
    };
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app-1", "uid": "1", "controller": true});
    let spec = json!({"namespace": name, "icmsRequestName": name, "helmChartConfig": {"values": {"env": variables}}});

    for object in [
        labelled(function_namespace(&name, "miniservice")),
        object("ServiceAccount", &place("default"), json!({})),
        metadata_config_map(&name, json!({"labels": labels, "envVars": variables})),
        labelled(object(
            "ICMSRequest",
            &format!("nvcf-backend/{name}"),
            json!({}),
        )),
        labelled(object("MiniService", &name, json!({"spec": spec}))),
        gpu_workload("Deployment", &place("app")),
        merged(
            pod("app-1-a"),
            json!({"metadata": {"ownerReferences": [owner]}}),
        ),
        pod("utils"),
    ] {
        cluster.create(&object).unwrap();
    }

    if number.is_multiple_of(CRASHING) {
        let container =
            json!({"name": "app", "restartCount": 5, "lastState": {"terminated": {"exitCode": 1}}});
        cluster
            .patch_status(
                "Pod",
                &place("app-1-a"),
                json!({"containerStatuses": [container]}),
            )
            .unwrap();
    }
}
