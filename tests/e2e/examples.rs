//! The files in `examples`, applied to a cluster that has an NVCFBackend.

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::process::run;
use crate::support::project;

const BACKEND: &str = "nvca-operator/real";

fn read(example: &str) -> Value {
    let text = std::fs::read_to_string(project("examples").join(example));
    yaml_objects(&text.unwrap()).remove(0)
}

/// The example's backend, as one that a cluster takes.
pub fn backend(name: &str) -> Value {
    merged(
        read("nvcfbackend.yaml"),
        json!({"metadata": {"name": name, "generateName": null}}),
    )
}

fn cluster_with_backend() -> Cluster {
    let cluster = Cluster::start();
    cluster.install_crds("nvcfbackends");
    cluster.namespace("nvca-system");
    cluster.namespace("nvca-operator");
    cluster.put(&merged(
        backend("real"),
        json!({"spec": {"overrides": null}}),
    ));
    cluster
}

#[test]
fn the_kustomization_installs_the_shield_and_the_standby_and_swaps_nothing() {
    let cluster = cluster_with_backend();
    let before = cluster.list("NVCFBackend", "");
    let folder = project("examples/gitops");
    let options = [
        "--enable-helm",
        "--helm-command=helm3",
        "--load-restrictor=LoadRestrictionsNone",
    ];
    let line = [&["kustomize", folder.to_str().unwrap()], &options[..]].concat();
    let rendered = run("kubectl", line, "").ok();
    cluster
        .run(&["kubectl", "apply", "--server-side", "-f", "-"], &rendered)
        .ok();

    assert_eq!(cluster.list("NVCFBackend", ""), before);
    cluster
        .get("Deployment", "nvca-system/nvca-standby")
        .unwrap();
    assert_eq!(
        cluster.list("ValidatingAdmissionPolicyBinding", "").len(),
        3
    );
}

#[test]
fn no_example_can_create_an_nvcfbackend_under_any_name() {
    let cluster = cluster_with_backend();
    let files = run(
        "grep",
        [
            "-rlx",
            "kind: NVCFBackend",
            project("examples").to_str().unwrap(),
        ],
        "",
    )
    .ok();
    assert!(files.contains("swap.yaml"), "{files}");
    for example in files.lines().map(read) {
        let mistyped = merged(example.clone(), json!({"metadata": {"name": "reel"}}));
        for verb in [
            &["create"][..],
            &["apply"],
            &["apply", "--server-side", "--force-conflicts"],
        ] {
            for object in [&example, &mistyped] {
                let line = [&["kubectl"], verb, &["-f", "-"]].concat();
                cluster.run(&line, &object.to_string()).failed();
            }
        }
    }
    assert_eq!(cluster.list("NVCFBackend", "").len(), 1);
}

#[test]
fn the_swaps_file_changes_only_the_image_and_applies_again_after_an_undo() {
    let cluster = cluster_with_backend();
    let before = cluster.get("NVCFBackend", BACKEND).unwrap();
    let swap = merged(
        read("gitops/swap.yaml"),
        json!({"metadata": {"name": "real"}}),
    );
    for _ in 0..2 {
        cluster.force_apply(&swap.to_string(), &[]).ok();
        let after = cluster.get("NVCFBackend", BACKEND).unwrap();
        assert_eq!(
            after["spec"],
            merged(before["spec"].clone(), swap["spec"].clone())
        );

        // After an undo the operator writes the fields back, empty and as its own.
        cluster.edit("NVCFBackend", BACKEND, |backend| {
            backend["spec"]["overrides"]["webhookConfig"]["imageConfig"] =
                json!({"repository": "", "tag": ""});
        });
    }
}
