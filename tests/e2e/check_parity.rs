//! `check` against a real API server with the chart installed: the same verdict, and the same changes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, write};
use crate::support::objects::*;
use crate::support::release::Release;
use crate::support::{assert_has, eventually, project};

const P: &str = "nvca.nvcf.nvidia.io";

fn some(fragments: Vec<Value>) -> impl Strategy<Value = Value> {
    subsequence(fragments.clone(), 0..=fragments.len())
        .prop_map(|picked| picked.into_iter().fold(json!({}), merged))
}

fn any_pod() -> impl Strategy<Value = Value> {
    let limits = |limits: Value| json!({"resources": {"limits": limits}});
    let container = some(vec![
        json!({"resources": {"requests": {"cpu": "250m"}}}),
        limits(json!({"nvidia.com/gpu": 1})),
        limits(json!({"nvidia.com/gpu.shared": "2"})),
        json!({"ports": [{"containerPort": 9400}, {"name": "dcgm-metrics", "containerPort": 80}]}),
        json!({"env": [{"name": "NVCF_REGION", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}, {"name": "no_proxy", "value": "own"}]}),
        // Strings that YAML 1.1 would take for something else.
        json!({"args": ["yes", "off", "0644", "1e3", "1_000", "12:30", "~", "2001-01-01", "a: b", "two\n lines\n", "0x1f", "=", "<<"]}),
    ]);
    let sizes = select(vec![
        json!({"cpu": 0.5, "memory": "1Gi"}),
        json!({"cpu": "2", "memory": 1000}),
        json!({"cpu": 1, "memory": "1Mi"}),
        json!({"cpu": "1"}),
    ]);
    let container =
        (container, sizes).prop_map(move |(container, sizes)| merged(container, limits(sizes)));
    let required = |key: String, value: &str| {
        let terms =
            json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
        json!({"spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}}})
    };
    let rest = some(vec![
        json!({"metadata": {"labels": {"FUNCTION_ID": "f"}}}),
        json!({"metadata": {"labels": {format!("{P}/needs-enforce"): "true"}}}),
        json!({"metadata": {"annotations": {format!("{P}/storage-modelcache-pvc-name"): "models"}}}),
        json!({"spec": {"nodeSelector": {"node.kubernetes.io/instance-type": "a10"}, "schedulerName": "own"}}),
        json!({"spec": {"tolerations": [{"operator": "Exists"}], "serviceAccountName": "own"}}),
        json!({"spec": {"automountServiceAccountToken": false}}),
        required(format!("{P}/schedule"), "false"),
        required("node.kubernetes.io/instance-type".into(), "a10"),
    ]);
    (
        select(vec!["p", "p", "p", "utils", "nvcf-smb-server"]),
        vec(container, 1..3),
        rest,
    )
        .prop_map(|(name, containers, rest)| {
            let named = containers
                .into_iter()
                .zip(["utils", "app"])
                .map(|(container, name)| {
                    merged(container, json!({"name": name, "image": "app:1"}))
                });
            merged(
                object(
                    "Pod",
                    name,
                    json!({"spec": {"containers": named.collect::<Vec<_>>()}}),
                ),
                rest,
            )
        })
}

/// What the webhooks may change, as an API server stores it.
fn essence(object: &Value) -> Value {
    let mut text = object["spec"].to_string();
    if let Some(start) = text.find("kube-api-access-") {
        let volume = &text[start..][.."kube-api-access-xxxxx".len()];
        text = text.replace(volume, "token");
    }
    let mut spec: Value = serde_json::from_str(&text).unwrap();
    // The API server picks these anew each time.
    let varying = |key: &str| key.starts_with("clusterIP");
    spec.as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|key, _| !varying(key)));
    let annotations = merged(
        object["metadata"]["annotations"].clone(),
        json!({"nvca-webhook.io/proxy-settings": null}),
    );
    json!([object["metadata"]["labels"], annotations, spec])
}

#[test]
fn check_agrees_with_the_api_server_on_generated_pods_and_the_examples() {
    let cluster = Cluster::start();
    let state = std::fs::read_to_string(project("examples/cluster-state.yaml")).unwrap();
    cluster.apply(&state);
    cluster.install_crds("nvcfbackends");
    ["plain", "nvca-operator"]
        .iter()
        .for_each(|name| cluster.namespace(name));
    let settings = json!({
        "agent": {"featureFlags": ["EnforceContainerFunctionResourceLimits", "GXCache"]}, "cluster": {"attributes": ["KataRuntimeIsolation", "NVLinkOptimized"]},
        "proxy": {"source": "static", "httpProxy": "http://proxy.example:3128", "noProxy": ["10.96.0.1"]},
    });
    let release = Release::install(cluster, settings.clone());
    release.wait_for_routes();
    for namespace in ["sr-example", "functions", "plain"] {
        for account in ["own", "miniservice-instance-permissions"] {
            let place = format!("{namespace}/{account}");
            release
                .cluster
                .put(&object("ServiceAccount", &place, json!({})));
        }
    }
    let cluster = &release.cluster;
    let user = "system:serviceaccount:sr-example:miniservice-instance-permissions";
    cluster.grant(
        user,
        &["", "apps", "batch", "nvcf.nvidia.io"],
        &["pods", "services", "deployments", "jobs", "nvcfbackends"],
        &["create"],
    );
    let config = write(&cluster.path(""), "config.json", settings.to_string());

    let mut runner = TestRunner::deterministic();
    let mut inputs: Vec<_> = (0..80)
        .map(|_| any_pod().new_tree(&mut runner).unwrap().current())
        .collect();
    for name in ["function.yaml", "no-limits.yaml"] {
        inputs.extend(yaml_objects(
            &std::fs::read_to_string(project(&format!("examples/{name}"))).unwrap(),
        ));
    }
    inputs.push(crate::examples::backend("example"));
    inputs.push(
        yaml_objects(&std::fs::read_to_string(project("examples/review.json")).unwrap())[0]["request"]["object"].take(),
    );
    let text: String = inputs.iter().map(|object| format!("{object}\n")).collect();
    eventually("the validating rules", || {
        cluster
            .as_user(user)
            .dry_run(&merged(
                inputs[82].clone(),
                json!({"metadata": {"namespace": "sr-example"}}),
            ))
            .is_err()
    });

    let mut verdicts = [0, 0];
    for namespace in ["sr-example", "functions"] {
        let check = |format| {
            cluster
                .run(
                    &[
                        "nvca-webhook",
                        "check",
                        "--live",
                        "--as-is",
                        "-n",
                        namespace,
                        "--user",
                        user,
                        "--config",
                        &config,
                        "-o",
                        format,
                    ],
                    &text,
                )
                .out
        };
        let report: Value = serde_json::from_str(&check("json")).unwrap();
        let placed = |object: &Value, namespace: &str| {
            merged(
                object.clone(),
                json!({"metadata": {"namespace": namespace}}),
            )
        };
        let mut inputs = inputs.iter();
        let mut maker = &Value::Null;
        for result in list(&report["results"]) {
            let actual = if result["madeBy"].is_null() {
                maker = inputs.next().unwrap();
                cluster.as_user(user).dry_run(&placed(maker, namespace))
            } else {
                cluster.dry_run(&object(
                    "Pod",
                    &format!("{namespace}/made"),
                    maker["spec"]["template"].clone(),
                ))
            };
            verdicts[usize::from(actual.is_ok())] += 1;
            match actual {
                Err(message) => assert!(
                    result["denial"]["message"]
                        .as_str()
                        .is_some_and(|ours| message.ends_with(ours)),
                    "{message}\n{result}"
                ),
                Ok(_) if result["kind"] == "Job" => {
                    assert_eq!(
                        (&result["allowed"], &result["changes"]),
                        (&json!(true), &json!([]))
                    )
                }
                // No webhook sees the namespace `plain`, so there the API server only adds its defaults.
                Ok(actual) => {
                    assert_eq!(result["allowed"], true, "{result}");
                    assert_eq!(
                        essence(
                            &cluster
                                .dry_run(&placed(&result["object"], "plain"))
                                .unwrap()
                        ),
                        essence(&actual)
                    );
                }
            }
        }
        assert!(inputs.next().is_none());

        // kubectl reads our YAML as the objects that we meant.
        let read_back = cluster
            .run(
                &[
                    "kubectl",
                    "create",
                    "--dry-run=client",
                    "--validate=false",
                    "-o",
                    "json",
                    "-f",
                    "-",
                ],
                &check("yaml"),
            )
            .ok();
        let read_back: Vec<Value> = serde_json::Deserializer::from_str(&read_back)
            .into_iter()
            .map(Result::unwrap)
            .collect();
        let admitted = list(&report["results"])
            .iter()
            .filter(|result| result["allowed"] == true);
        assert_eq!(read_back.len(), admitted.clone().count());
        read_back
            .iter()
            .zip(admitted)
            .for_each(|(read, result)| assert_eq!(*read, result["object"]));
    }
    assert!(
        verdicts.iter().all(|count| *count > 20),
        "denied and admitted: {verdicts:?}"
    );
}

#[test]
fn live_goes_by_each_objects_namespace_and_by_what_the_cluster_has() {
    let cluster = Cluster::start();
    for name in ["sr-a", "sr-b"] {
        cluster.put(&function_namespace(name, "miniservice"));
    }
    cluster.put(&metadata_config_map("sr-a", json!({})));
    let check = |options: &[&str], places: &[&str]| {
        let pods: String = places.iter().map(|place| pod(place).to_string()).collect();
        let line = [&["nvca-webhook", "check", "--live"], options].concat();
        cluster.run(&line, &pods)
    };

    check(&[], &["sr-a/fine"]).ok();
    let mixed = check(&[], &["sr-a/fine", "sr-b/early", "default/other"]);
    assert_eq!(mixed.code, 1);
    assert_has(
        mixed.out,
        &[
            "Pod fine: admitted with changes",
            "Pod early: refused by /mutate-miniservice",
            "no NVCA route applies in default",
        ],
    );
    check(&["-n", "sr-a"], &["sr-b/early"]).ok();
    assert_eq!(check(&[], &["gone/lost"]).code, 2);
    assert_has(check(&["--quiet"], &["unplaced"]).ok(), &["--namespace"]);

    let kata = ["--attributes", "KataRuntimeIsolation"];
    assert_has(
        check(&kata, &["sr-a/fine"]).failed(),
        &["no RuntimeClass kata-qemu-nvidia-gpu"],
    );
    let handler = json!({"handler": "kata"});
    cluster.put(&object("RuntimeClass", "kata-qemu-nvidia-gpu", handler));
    check(&kata, &["sr-a/fine"]).ok();

    // Nothing creates a Deployment, so the API server never calls it.
    let path = "/validate-instance-type-nodeaffinity";
    let webhook = json!({
        "name": "instance-type.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "webhook", "path": path}},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["deployments"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    cluster.put(&object(
        CONFIGURATIONS[1],
        "nvca",
        json!({"webhooks": [webhook]}),
    ));
    assert_has(check(&[], &["sr-a/fine"]).failed(), &[path]);
}
