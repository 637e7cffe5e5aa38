use super::*;

fn workloads(pod: &Json) -> Vec<Json> {
    let metadata = &pod["metadata"];
    let template = json!({"template": {"spec": pod["spec"]}});
    let of = |version, kind, spec: &Json| json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec});
    let apps =
        ["Deployment", "ReplicaSet", "StatefulSet"].map(|kind| of("apps/v1", kind, &template));
    [
        pod.clone(),
        of("batch/v1", "Job", &template),
        of(
            "batch/v1",
            "CronJob",
            &json!({"jobTemplate": {"spec": template}}),
        ),
    ]
    .into_iter()
    .chain(apps)
    .collect()
}

#[test]
fn limits_are_enforced_by_kata_or_by_the_flag_for_that_kind_of_workload() {
    for (flags, attributes, namespace, labels, enforced) in [
        ("", "KataRuntimeIsolation", "sr-1", json!({}), true),
        (
            "",
            "KataRuntimeIsolation",
            "other",
            json!({"FUNCTION_ID": "f"}),
            false,
        ),
        (
            "EnforceHelmFunctionResourceLimits",
            "",
            "sr-1",
            json!({"FUNCTION_ID": "f"}),
            true,
        ),
        (
            "EnforceHelmFunctionResourceLimits",
            "",
            "sr-1",
            json!({"FUNCTION_ID": "", "TASK_ID": "t"}),
            false,
        ),
        (
            "EnforceHelmFunctionResourceLimits",
            "",
            "other",
            json!({"FUNCTION_ID": "f"}),
            false,
        ),
        (
            "EnforceHelmTaskResourceLimits",
            "",
            "sr-1",
            json!({"TASK_ID": "t"}),
            true,
        ),
        (
            "EnforceContainerFunctionResourceLimits",
            "",
            "other",
            json!({"FUNCTION_ID": "f"}),
            true,
        ),
        (
            "EnforceContainerTaskResourceLimits",
            "",
            "other",
            json!({"TASK_ID": "t"}),
            true,
        ),
        (
            "EnforceContainerTaskResourceLimits",
            "",
            "sr-1",
            json!({"TASK_ID": "t"}),
            false,
        ),
    ] {
        let case = case()
            .flags(flags)
            .attributes(attributes)
            .request(json!({"namespace": namespace}));
        for workload in workloads(&pod(json!({"metadata": {"labels": labels}}))) {
            assert_eq!(
                case.decide("/validate", &workload).outcome.is_err(),
                enforced,
                "{flags} {attributes} {namespace} {workload}"
            );
        }
    }
}

#[test]
fn the_denial_names_each_container_and_resource_but_only_for_the_functions_account() {
    let fine = json!({"cpu": 1, "memory": "0", "ephemeral-storage": "1Gi", "nvidia.com/mig-1g": "1", "example.com/fpga": "0Gi"});
    let case = case().attributes("KataRuntimeIsolation");
    case.accepts(
        "/validate",
        &pod_of(json!([{"name": "fine", "resources": {"limits": fine}}])),
    );
    let bad = pod(
        json!({"spec": {"initContainers": [{"name": "init", "resources": {"limits": {"cpu": "1", "hugepages-2Mi": "2Mi"}}}]}}),
    );
    case.rejects(
        "/validate",
        &bad,
        403,
        &[
            r#""init" must set resources.limits for memory, and drop its limit for hugepages-2Mi"#,
            r#""app" must set resources.limits for cpu and memory"#,
        ],
    );
    for user in [
        "admin",
        "miniservice-instance-permissions",
        "system:serviceaccount:sr-1:other",
    ] {
        case.clone()
            .request(json!({"userInfo": {"username": user}}))
            .accepts("/validate", &bad);
    }
}

#[test]
fn a_workload_must_be_tied_to_one_instance_type() {
    let route = "/validate-instance-type-nodeaffinity";
    let key = &format!("{P}/instance-type");
    let one = is_in(key, json!(["a"]));
    let other = is_in("zone", json!(["z"]));
    for good in [
        pod(json!({"spec": {"nodeSelector": {key: "a"}}})),
        pod_with_terms(json!([[other, one], [one]])),
    ] {
        workloads(&good)
            .iter()
            .for_each(|workload| case().accepts(route, workload));
    }
    let not_in = merged(one.clone(), json!({"operator": "NotIn"}));
    let bad_terms = [
        json!([]),
        json!([[one], [other]]),
        json!([[is_in(key, json!(["a", "b"]))]]),
        json!([[is_in(key, json!([""]))]]),
        json!([[not_in]]),
    ];
    for bad in bad_terms
        .map(pod_with_terms)
        .into_iter()
        .chain([pod(json!({"spec": {"nodeSelector": {key: ""}}}))])
    {
        workloads(&bad)
            .iter()
            .for_each(|workload| case().rejects(route, workload, 403, &[key]));
    }
}
