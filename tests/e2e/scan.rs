//! `scan`: what it predicts is what the API server then does.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::guard_fixtures::*;
use crate::support::cluster::{Cluster, write};
use crate::support::objects::*;
use crate::support::process::Output;
use crate::support::release::Release;
use crate::support::{assert_has, eventually, project, until};

const CONTROLLER: &str = "system:kube-controller-manager";
const ENFORCE_LIMITS: &str = "EnforceHelmFunctionResourceLimits";

/// For each object, as `namespace/Kind/name`: the routes and items that refuse it, or else the
/// guard's rules that change it.
type Outcomes = BTreeMap<String, BTreeSet<String>>;

fn scan(cluster: &Cluster, args: &[&str]) -> Output {
    cluster.run(&[&["nvca-webhook", "scan"], args].concat(), "")
}

fn scan_json(cluster: &Cluster, args: &[&str]) -> Value {
    let output = scan(cluster, &[args, &["-o", "json"]].concat());
    serde_json::from_str(&output.out).unwrap_or_else(|_| panic!("{}", output.err))
}

fn key(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let metadata = &object["metadata"];
    [&metadata["namespace"], &object["kind"], &metadata["name"]]
        .map(text)
        .join("/")
}

fn predicted(report: &Value, severity: &str) -> Outcomes {
    let mut outcomes = Outcomes::new();
    let findings = list(&report["functions"])
        .iter()
        .flat_map(|function| list(&function["findings"]));
    for finding in findings.filter(|finding| finding["severity"] == severity) {
        for object in list(&finding["objects"]) {
            let rules = outcomes.entry(object.as_str().unwrap().into()).or_default();
            rules.insert(finding["rule"].as_str().unwrap().into());
        }
    }
    outcomes
}

/// Sends `object` as the agent would, and then its pod as a controller would. Returns the pod.
fn send(cluster: &Cluster, object: &Value) -> Result<Value, String> {
    let namespace = object["metadata"]["namespace"].as_str().unwrap();
    // The stored one has its name.
    let mut renamed = object.clone();
    renamed["metadata"]["name"] = json!("again");
    let admitted = cluster.as_user(&tenant(namespace)).dry_run(&renamed)?;
    let paths = ["/spec/template", "/spec/jobTemplate/spec/template"];
    let Some(template) = paths.iter().find_map(|path| object.pointer(path)) else {
        return Ok(admitted);
    };
    let mut pod = merged(template.clone(), json!({"apiVersion": "v1", "kind": "Pod"}));
    pod = merged(
        pod,
        json!({"metadata": {"name": "made", "namespace": namespace}}),
    );
    for claim in list(&object["spec"]["volumeClaimTemplates"]) {
        let volume = json!({"name": claim["metadata"]["name"], "emptyDir": {}});
        pod["spec"]["volumes"] = json!([list(&pod["spec"]["volumes"]), &[volume]].concat());
    }
    cluster.as_user(CONTROLLER).dry_run(&pod)
}

/// Returns how many of the objects were refused.
#[track_caller]
fn assert_comes_true(cluster: &Cluster, report: &Value, objects: &[Value]) -> usize {
    let mut refusals = predicted(report, "error");
    let mut notes = predicted(report, "note");
    for (object, rules) in predicted(report, "warning") {
        notes.entry(object).or_default().extend(rules);
    }
    let count = refusals.len();
    for object in objects {
        let key = key(object);
        match (send(cluster, object), refusals.remove(&key)) {
            (Err(message), Some(rules)) => {
                // The API server stops at the first webhook that refuses, and `scan` goes on.
                let names = |rule: &String| message.contains(&format!("{rule} at "));
                let is_by_nvca = message.contains("\"limits.") && rules.contains("/validate");
                assert!(
                    is_by_nvca || rules.iter().any(names),
                    "{key}: {rules:?}: {message}"
                );
            }
            (Ok(pod), None) if pod["kind"] == "Pod" => {
                let is_noted =
                    |rule: &str| notes.get(&key).is_some_and(|rules| rules.contains(rule));
                let spec = object.to_string();
                let had_token = !spec.contains(r#""automountServiceAccountToken":false"#);
                assert_eq!(is_noted("token"), had_token && !has_token(&pod), "{key}");
                let says =
                    |text: &str, value| text.contains(&format!(r#""{DEVICES}","value":"{value}""#));
                let now = pod.to_string();
                let env_changed = ["void", "all"]
                    .iter()
                    .any(|value| says(&spec, value) != says(&now, value));
                assert_eq!(is_noted("gpu"), env_changed, "{key}");
            }
            (Ok(_), None) => {}
            (answer, rules) => panic!("{key}: predicted {rules:?}, but got {answer:?}"),
        }
    }
    assert_eq!(refusals, Outcomes::new(), "these are not a chart's objects");
    count
}

fn generated_workload(random: &mut Rng, place: &str) -> Value {
    let mut pod = if random.usize(..3) == 0 {
        host_pod(random, place)
    } else {
        pod(place)
    };
    let container_fields = json!([
        {"env": [{"name": DEVICES, "value": "all"}]},
        {"env": [{"name": DEVICES, "value": "0"}]},
        {"envFrom": [{"prefix": "NVIDIA_IMEX_", "configMapRef": {"name": "c"}}]},
        {"resources": {"limits": {"nvidia.com/gpu": null}}},
        {"resources": {"limits": {"cpu": "0"}}},
        {"resources": {"limits": {"memory": null}}},
    ]);
    let container = pod["spec"]["containers"][0].take();
    pod["spec"]["containers"][0] = with_some(random, 10, container, &container_fields);
    let token = json!({"serviceAccountToken": {"path": "t", "audience": "vault"}});
    let pod_fields = json!([
        {"spec": {"priorityClassName": "high"}},
        {"spec": {"tolerations": [{"operator": "Exists"}]}},
        {"spec": {"tolerations": [{"key": "nca-id", "value": "nca-a-nca"}]}},
        {"spec": {"automountServiceAccountToken": false}},
        {"spec": {"volumes": [{"name": "t", "projected": {"sources": [token]}}]}},
        {"metadata": {"annotations": {"cdi.k8s.io/gpu": "nvidia.com/gpu=all"}}},
        {"metadata": {"annotations": {"nvsnap.io/restore": "x"}}},
    ]);
    pod = with_some(random, 15, pod, &pod_fields);
    let kind = random.choice(WORKLOAD_KINDS).unwrap();
    if kind != "Pod" && random.usize(..15) == 0 {
        pod["spec"]["nodeName"] = json!("picked");
    }
    workload(kind, &pod)
}

/// Stores a chart's object, with the labels that the agent adds. Returns it unless it is invalid.
fn store(cluster: &Cluster, object: Value, function: &str) -> Option<Value> {
    let object = merged(object, json!({"metadata": {"labels": identity(function)}}));
    match cluster.create(&object) {
        Ok(_) => Some(object),
        Err(message) if message.contains("is invalid") => None,
        Err(message) => panic!("{message}"),
    }
}

/// Objects that would be refused if they were a chart's.
fn add_what_is_no_charts(cluster: &Cluster) {
    let mounts_logs =
        json!({"spec": {"volumes": [{"name": "v", "hostPath": {"path": "/var/log"}}]}});
    cluster
        .create(&merged(pod("sr-0/utils"), mounts_logs))
        .unwrap();
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Operator", "name": "o", "uid": "1", "controller": true});
    let owned = json!({"metadata": {"ownerReferences": [owner]}});
    cluster
        .create(&merged(external_service("sr-0/operators"), owned))
        .unwrap();
    cluster.namespace("elsewhere");
    cluster.create(&external_service("elsewhere/s")).unwrap();
    // A tenant's Deployment that poses as an installation of the chart.
    let config = json!({"nvca-webhook.io/config": "guard: {exceptions: [{namespaceLabels: {}, allow: [host]}], mode: warn}"});
    let metadata = json!({"labels": {"app.kubernetes.io/name": NAME}, "annotations": config});
    let poser = merged(pod("functions/poser"), json!({"metadata": metadata}));
    cluster.create(&workload("Deployment", &poser)).unwrap();
}

fn install() -> Release {
    let release = Release::install(Cluster::start(), json!({}));
    release.wait_for_routes();
    grant_everything(&release.cluster, CONTROLLER);
    release
}

#[test]
fn what_scan_predicts_of_generated_workloads_comes_true() {
    let mut release = install();
    let cluster = &release.cluster;
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 2000});
    cluster.apply(&class.to_string());
    let mut random = Rng::with_seed(1);
    let mut objects = Vec::new();
    // Two instances of each of two functions.
    for number in 0..4 {
        let namespace = format!("sr-{number}");
        let function = format!("f{}", number % 2);
        add_function(cluster, &namespace, &function);
        let place = |name: &str| format!("{namespace}/{name}");
        let mut chart = Vec::from_iter(
            (0..40).map(|i| generated_workload(&mut random, &place(&format!("w{i}")))),
        );
        let variables = object("ConfigMap", &place("c"), json!({"data": {DEVICES: "0"}}));
        chart.extend([
            external_service(&place("s")),
            public_binding(&place("b")),
            variables,
        ]);
        objects.extend(
            chart
                .into_iter()
                .filter_map(|object| store(cluster, object, &function)),
        );
    }
    objects.extend(store(cluster, pod("sr-0/bound"), "f0"));
    let binding = json!({"metadata": {"name": "bound"}, "target": {"name": "node"}});
    let path = "/api/v1/namespaces/sr-0/pods/bound/binding";
    cluster
        .call(reqwest::Method::POST, path, Some(&binding))
        .unwrap();
    add_what_is_no_charts(cluster);

    assert_has(
        scan(cluster, &[]).ok(),
        &[
            "changed: 0, refused: 0",
            "the Deployment nvca-webhook/nvca-webhook",
        ],
    );
    let values = json!({"guard": {"mode": "enforce", "maxPriority": 1000}, "agent": {"featureFlags": [ENFORCE_LIMITS]}});
    let values_file = write(&cluster.path(""), "values.yaml", values.to_string());
    let report = scan_json(cluster, &["--values", &values_file]);
    let proposal = scan(cluster, &["--values", &values_file, "-o", "yaml"]);
    assert_eq!(proposal.code, 1);
    let exceptions = yaml_objects(&proposal.out).remove(0);
    assert_eq!(
        list(&exceptions["guard"]["exceptions"]).len(),
        2,
        "one for each function"
    );
    assert!(!proposal.out.contains("/var/log") && !proposal.out.contains("reserved/name"));

    release.upgrade(values.clone());
    wait_for_guard(&release.cluster, "sr-0");
    let refused = assert_comes_true(&release.cluster, &report, &objects);
    assert!(
        (40..objects.len() - 40).contains(&refused),
        "{refused} of {}",
        objects.len()
    );
    assert_eq!(report["summary"]["refused"], refused);
    let in_force = scan_json(&release.cluster, &[]);
    assert_eq!(predicted(&in_force, "error"), predicted(&report, "error"));

    // With the printed exceptions, only NVCA's own rule on limits and its reserved keys refuse anything.
    let exceptions_file = write(&release.cluster.path(""), "exceptions.yaml", &proposal.out);
    let report = scan_json(&release.cluster, &["--values", &exceptions_file]);
    let rules = BTreeSet::from_iter(predicted(&report, "error").into_values().flatten());
    assert_eq!(
        Vec::from_iter(rules),
        ["/validate", "reserved/key:nvsnap.io/restore"]
    );
    release.upgrade(merged(values, exceptions));
    assert_comes_true(&release.cluster, &report, &objects);
}

#[test]
#[ignore = "needs ../shared"]
fn shared_data_what_scan_predicts_of_public_charts_comes_true() {
    let mut release = install();
    let folder = std::fs::read_dir(project("../shared/acceptance/charts")).unwrap();
    let mut objects = Vec::new();
    for path in folder.map(|entry| entry.unwrap().path()) {
        if path.extension().unwrap() != "yaml" {
            continue;
        }
        let function = path.file_stem().unwrap().to_str().unwrap();
        let namespace = format!("sr-{function}");
        add_function(&release.cluster, &namespace, function);
        let mut chart = yaml_objects(&std::fs::read_to_string(&path).unwrap());
        chart
            .retain(|object| object["apiVersion"] == api_version(object["kind"].as_str().unwrap()));
        // `scan` reads none, and one of these charts has a broken one.
        chart.retain(|object| object["kind"] != "Secret");
        for mut object in chart {
            object["metadata"]["namespace"] = json!(namespace);
            objects.extend(store(&release.cluster, object, function));
        }
    }
    let report = scan_json(
        &release.cluster,
        &["--guard", "--feature-flags", ENFORCE_LIMITS],
    );
    release.upgrade(
        json!({"guard": {"mode": "enforce"}, "agent": {"featureFlags": [ENFORCE_LIMITS]}}),
    );
    wait_for_guard(&release.cluster, "sr-ollama");
    let refused = assert_comes_true(&release.cluster, &report, &objects);
    assert!(
        objects.len() > 20 && refused > 0,
        "{refused} of {}",
        objects.len()
    );
}

#[test]
fn beside_an_operator_scan_only_reads_and_reports_in_each_format() {
    let cluster = Cluster::start();
    assert_has(
        scan(&cluster, &[]).failed(),
        &["found no namespace of NVCA's functions"],
    );
    cluster.namespace("nvca-system");
    let config = json!({"config.yaml": format!("agent:\n  featureFlags: [{ENFORCE_LIMITS}]\n")});
    cluster.put(&object(
        "ConfigMap",
        "nvca-system/agent-config",
        json!({"data": config}),
    ));
    add_function(&cluster, "sr-1", "f");
    let mut unlimited = merged(pod("sr-1/app"), json!({"spec": {"hostIPC": true}}));
    unlimited["spec"]["containers"][0]["resources"]["limits"]
        .as_object_mut()
        .unwrap()
        .remove("memory");
    store(&cluster, workload("Deployment", &unlimited), "f").unwrap();
    cluster.put(&function_namespace("nvcf-backend", "pod_spec"));
    cluster.put(&merged(
        pod("nvcf-backend/container"),
        json!({"metadata": {"labels": {"function-id": "c"}}}),
    ));

    let in_force = scan(&cluster, &[]);
    assert_eq!(in_force.code, 1);
    assert_has(
        in_force.out,
        &[
            "nvca-system/agent-config",
            "function-id=f nca-id=nca-a-nca",
            "Deployment app: refused by /validate",
        ],
    );
    let relaxed = ["--feature-flags", &format!("-{ENFORCE_LIMITS}")];
    scan(&cluster, &relaxed).ok();
    let isolated = scan_json(
        &cluster,
        &["--attributes", "AccountIsolation", "-n", "nvcf-backend"],
    );
    assert_eq!(
        json!(predicted(&isolated, "error")),
        json!({"nvcf-backend/Pod/container": ["/mutate-pod-nodeaffinity"]})
    );
    let kata = scan(
        &cluster,
        &["--attributes", "KataRuntimeIsolation", "-n", "sr-1"],
    );
    assert_has(
        kata.out,
        &[
            "its pods change in",
            "spec.containers[].resources",
            "spec.runtimeClassName",
        ],
    );

    // The chart's own empty list of flags leaves the operator's in force.
    let values =
        "\u{feff}# ours\r\nreplicas: 3\r\nagent: {featureFlags: []}\r\nguard:\r\n  mode: warn\r\n";
    let warn = ["--values", &write(&cluster.path(""), "warn.yaml", values)];
    assert_has(
        scan(&cluster, &warn).out,
        &[
            "refused by /validate",
            "warning [guard]",
            r#""host/hostIPC""#,
        ],
    );
    scan(&cluster, &[&warn[..], &relaxed].concat()).ok();
    assert_eq!(
        scan(
            &cluster,
            &[&warn[..], &relaxed, &["--warnings-as-errors"]].concat()
        )
        .code,
        1
    );
    assert_has(
        scan(&cluster, &["--guard", "-o", "github"]).out,
        &["::error title=guard/host/hostIPC::sr-1: Deployment app"],
    );
    let sarif: Value =
        serde_json::from_str(&scan(&cluster, &["--guard", "-o", "sarif"]).out).unwrap();
    assert!(
        list(&sarif["runs"][0]["results"])
            .iter()
            .any(|result| result["ruleId"] == "guard/host/hostIPC")
    );

    let misspelt = write(&cluster.path(""), "misspelt.yaml", "gaurd: {mode: enforce}");
    for (args, advice) in [
        (["--values", &misspelt], "none of the chart's values"),
        (["--feature-flags", "GxCache"], "GXCache"),
        (["-n", "default"], "found no namespace"),
    ] {
        let output = scan(&cluster, &args);
        assert_eq!(output.code, 2);
        assert_has(output.err, &[advice]);
    }

    cluster.put(&object("ServiceAccount", "default/reader", json!({})));
    let kubeconfig = cluster.kubeconfig_of("default", "reader", cluster.port);
    let as_reader = ["--guard", "--kubeconfig", kubeconfig.to_str().unwrap()];
    assert_has(
        scan(&cluster, &as_reader).failed(),
        &["cannot list deployments", "forbidden"],
    );
    cluster.grant(
        "system:serviceaccount:default:reader",
        &["*"],
        &["*"],
        &["list", "get"],
    );
    let from = cluster.audit().len();
    assert_eq!(scan(&cluster, &as_reader).code, 1);
    eventually("the audit log", || {
        cluster
            .audit()
            .iter()
            .any(|(request, _)| request.starts_with("list rolebindings"))
    });
    assert_eq!(cluster.writes_since(from), Vec::<String>::new());
    assert!(
        cluster
            .audit()
            .iter()
            .all(|(request, _)| !request.contains("secrets"))
    );
}

#[test]
fn scan_goes_by_the_settings_in_force_and_tells_nvcas_objects_and_causes_apart() {
    let cluster = Cluster::start();
    cluster.namespace("nvca-system");
    cluster.put(&crate::standby::agent_config(
        "agent-config",
        "KataRuntimeIsolation",
    ));
    let mut agent = crate::status::agent("3.2.7");
    agent["spec"]["template"]["spec"]["containers"][1]["env"] =
        json!([{"name": "NVCA_KATA_RUNTIME_CLASS", "value": "our-kata"}]);
    cluster.put(&agent);
    for (namespace, function) in [("sr-1", "plain"), ("sr-2", "router"), ("sr-3", "lost")] {
        add_function(&cluster, namespace, function);
        store(
            &cluster,
            gpu_workload("Deployment", &format!("{namespace}/app")),
            function,
        )
        .unwrap();
    }

    let live = cluster.run(
        &["nvca-webhook", "check", "--live", "-"],
        &pod("sr-1/p").to_string(),
    );
    for output in [scan(&cluster, &[]), live] {
        assert_eq!(output.code, 1);
        assert_has(output.out, &["no RuntimeClass our-kata"]);
    }
    cluster.put(&object(
        "RuntimeClass",
        "our-kata",
        json!({"handler": "kata"}),
    ));

    let owner = json!({"apiVersion": "nvca.nvcf.nvidia.io/v1", "kind": "StorageRequest", "name": "s", "uid": "1", "controller": true});
    let storage = merged(
        pod("sr-1/nvcf-smb-server"),
        json!({"metadata": {"ownerReferences": [owner]}}),
    );
    cluster.create(&storage).unwrap();
    let subjects = json!([{"kind": "ServiceAccount", "name": ACCOUNT}]);
    cluster
        .create(&merged(
            public_binding("sr-2/router"),
            json!({"subjects": subjects}),
        ))
        .unwrap();
    cluster
        .delete("ConfigMap", "sr-3/nvcf-miniservice-metadata")
        .unwrap();
    let posing =
        json!({"spec": {"template": {"metadata": {"annotations": {"nvsnap.io/restore": "x"}}}}});
    store(
        &cluster,
        merged(gpu_workload("Deployment", "sr-1/poser"), posing),
        "plain",
    )
    .unwrap();

    let report = scan_json(&cluster, &["--guard"]);
    let errors = json!({
        "sr-1/Deployment/poser": ["reserved/key:nvsnap.io/restore"],
        "sr-3/Deployment/app": ["/mutate-miniservice"],
    });
    assert_eq!(json!(predicted(&report, "error")), errors);
    assert_eq!(
        json!(predicted(&report, "warning")),
        json!({"sr-2/Deployment/app": ["token"]})
    );
    assert_eq!(report["exceptions"], json!([]));
    assert_has(
        scan(&cluster, &["--help"]).ok(),
        &["exceptions that today's functions need"],
    );
}

#[test]
fn a_stored_pod_is_no_change_and_an_excluded_namespace_no_refusal() {
    let values = json!({"nvcaRoutes": {"excludedNamespaces": ["sr-spared"]}, "agent": {"featureFlags": [ENFORCE_LIMITS]}});
    let release = Release::install(Cluster::start(), values);
    release.wait_for_routes();
    let cluster = &release.cluster;
    for namespace in ["sr-1", "sr-spared"] {
        add_function(cluster, namespace, "f");
    }
    let variable =
        json!({"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    cluster.put(&metadata_config_map(
        "sr-1",
        json!({"labels": identity("f"), "envVars": [variable]}),
    ));
    until("the variable", || {
        cluster
            .dry_run(&pod("sr-1/p"))
            .ok()
            .filter(|pod| pod.to_string().contains("POD"))
            .ok_or(())
    });
    store(cluster, pod("sr-1/bare"), "f").unwrap();
    let mut limitless = pod("sr-spared/p");
    limitless["spec"]["containers"][0]["resources"] = json!({});
    store(cluster, workload("Deployment", &limitless), "f").unwrap();
    assert_has(
        scan(cluster, &[]).ok(),
        &["Objects: 2, changed: 0, refused: 0"],
    );
}
