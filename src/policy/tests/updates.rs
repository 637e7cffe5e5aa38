//! Which updates pass unchanged, whatever the rules would say of the object.

use super::*;

/// A pod from before the webhook: every NVCA route would change or deny it.
fn older_pod() -> Json {
    let spec = json!({"initContainers": [{"name": "i", "image": "i:1"}], "schedulingGates": [{"name": "queue"}]});
    pod(json!({"metadata": {"finalizers": ["a"], "labels": {"FUNCTION_ID": "f"}}, "spec": spec}))
}

fn strict() -> Case {
    case()
        .attributes("KataRuntimeIsolation,HostIsolation")
        .updating(&older_pod())
}

#[test]
fn an_update_that_no_rule_cares_about_is_allowed_unchanged() {
    let annotations = json!({"note": "b", format!("{P}/node-cordoned"): "true"});
    for change in [
        json!({"metadata": {"finalizers": null, "labels": {"team": "a"}, "annotations": annotations}}),
        json!({"spec": {"schedulingGates": null}}),
        json!({"spec": {"activeDeadlineSeconds": 1, "terminationGracePeriodSeconds": 1}}),
        json!({"spec": {"tolerations": [{"key": "spot"}]}}),
        json!({"spec": {"containers": [{"name": "app", "image": "a:2"}]}}),
        json!({"spec": {"initContainers": [{"name": "i", "image": "i:2"}]}}),
    ] {
        for route in ROUTES {
            strict().accepts(route.path, &merged(older_pod(), change.clone()));
        }
    }
}

#[test]
fn an_update_of_what_a_rule_reads_is_judged() {
    let labels = [
        "FUNCTION_ID",
        "TASK_ID",
        "nca-id",
        "function-version-id",
        "task-id",
        "P/x",
    ];
    let annotations = [
        "prometheus.io/port",
        "P/enforcements",
        "P/mutation-enforced",
        "P/nvca-infra-object",
        "P/storage-modelcache-pvc-name",
        "P/storage-sharedstorage-kns-ro-pvc-name",
        "P/storage-internalpersistentstorage-storage-class-name",
        "dra.nvcf.nvidia.io/disable-compute-domain",
    ];
    let set = |map: &str, key: &str| json!({"metadata": {map: {key.replace("P/", &format!("{P}/")): "new"}}});
    let mut changes = vec![
        json!({"spec": {"nodeSelector": {"zone": "z"}}}),
        json!({"spec": {"containers": [{"name": "app", "image": "a:2", "args": ["x"]}]}}),
        json!({"spec": {"containers": [{"name": "app"}, {"name": "second"}]}}),
    ];
    changes.extend(labels.map(|key| set("labels", key)));
    changes.extend(annotations.map(|key| set("annotations", key)));
    for change in changes {
        strict().rejects("/validate", &merged(older_pod(), change), 403, &["cpu"]);
    }
}

#[test]
fn a_new_image_in_a_template_is_judged() {
    let job = |image: &str| {
        let template = json!({"spec": {"containers": [{"name": "app", "image": image}]}});
        json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}})
    };
    let case = case()
        .attributes("KataRuntimeIsolation")
        .updating(&job("a:1"));
    case.rejects("/validate", &job("a:2"), 403, &["cpu"]);
}

#[test]
fn without_metadata_a_pod_can_be_ungated_but_not_relabelled() {
    let case = strict().facts(|facts| facts.metadata = Fact::Known(None));
    let ungated = merged(older_pod(), json!({"spec": {"schedulingGates": null}}));
    case.accepts("/mutate-miniservice", &ungated);
    let annotated = merged(ungated, json!({"metadata": {"annotations": {"note": "b"}}}));
    case.rejects(
        "/mutate-miniservice",
        &annotated,
        403,
        &["has no ConfigMap"],
    );
}

#[test]
fn a_pod_that_is_applied_again_gets_back_the_rules_tolerations_and_nothing_else() {
    let own = json!({"key": "own", "operator": "Exists"});
    let configured = json!({"key": "spot", "operator": "Exists", "tolerationSeconds": 5});
    let isolation =
        json!({"key": "nca-id", "operator": "Equal", "value": "a", "effect": "NoExecute"});
    let gpu = json!({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"});
    let tolerating = |tolerations: Json| {
        let fields =
            json!({"metadata": {"labels": {"nca-id": "a"}}, "spec": {"tolerations": tolerations}});
        merged(older_pod(), fields)
    };
    let removed_from_the_chart = json!({"key": "former", "operator": "Exists"});
    let stored = tolerating(json!([
        own,
        removed_from_the_chart,
        configured,
        isolation,
        gpu
    ]));
    // Each route would now change or deny a new pod in ways that an update must not be.
    let case = strict()
        .metadata(json!({"tolerations": [configured]}))
        .facts(|facts| facts.shared_cluster = Fact::Known(true))
        .updating(&stored);
    for (route, given) in [
        ("/mutate-miniservice", &configured),
        ("/mutate-pod-nodeaffinity", &isolation),
        ("/nvca-mutating-webhook", &gpu),
    ] {
        let patched = case.patches(route, &tolerating(json!([own])));
        assert_eq!(patched, tolerating(json!([own, given])), "{route}");
        case.accepts(route, &patched);
    }
    case.accepts("/mutate-pod-enforcement", &tolerating(json!([own])));
}
