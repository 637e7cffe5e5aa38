use super::*;

const AFFINITY: &str = "/mutate-pod-nodeaffinity";
const ENFORCEMENT: &str = "/mutate-pod-enforcement";
const DEFAULTS: &str = "/nvca-mutating-webhook";
const OLD_TYPE: &str = "node.kubernetes.io/instance-type";

#[test]
fn on_a_shared_cluster_every_term_requires_schedulable_nodes() {
    let shared = case().facts(|facts| facts.shared_cluster = Fact::Known(true));
    let key = &format!("{P}/schedule");
    let schedule = is_in(key, json!(["true"]));
    let zone = is_in("zone", json!(["z"]));
    case().accepts(AFFINITY, &pod(json!({})));
    assert_eq!(
        terms(&shared.patches(AFFINITY, &pod(json!({})))),
        json!([[schedule]])
    );
    assert_eq!(
        terms(&shared.patches(AFFINITY, &pod_with_terms(json!([[zone], [schedule]])))),
        json!([[zone, schedule], [schedule]])
    );
    shared.rejects(
        AFFINITY,
        &pod_with_terms(json!([[is_in(key, json!(["false"])), schedule]])),
        403,
        &[key],
    );
}

#[test]
fn the_old_instance_type_key_is_renamed() {
    let key = &format!("{P}/instance-type");
    let selecting = pod(json!({"spec": {"nodeSelector": {OLD_TYPE: "a", key: "b"}}}));
    assert_eq!(
        case().patches(AFFINITY, &selecting)["spec"]["nodeSelector"],
        json!({key: "a"})
    );
    case()
        .flags("-UniformInstanceLabels")
        .accepts(AFFINITY, &selecting);

    let first = is_in(OLD_TYPE, json!(["a", "b"]));
    let second = is_in(OLD_TYPE, json!(["c"]));
    let own = is_in(key, json!(["d"]));
    let renamed = is_in(key, json!(["a", "b"]));
    let patched = case().patches(
        AFFINITY,
        &pod_with_terms(json!([[], [first, second], [second, own]])),
    );
    assert_eq!(
        terms(&patched),
        json!([[renamed], [first, renamed], [second, own]])
    );
}

#[test]
fn isolation_keeps_tenants_apart() {
    let labelled = |labels: Json| pod(json!({"metadata": {"labels": labels}}));
    let term = |key: &str| {
        let expressions = json!([{"key": key, "operator": "NotIn", "values": ["t"]}, {"key": key, "operator": "Exists"}]);
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchExpressions": expressions}})
    };
    let hosts = case().attributes("HostIsolation");
    let accounts = case().attributes("AccountIsolation");
    for key in ["function-version-id", "task-id"] {
        let spec = hosts.patches(AFFINITY, &labelled(json!({key: "t"})))["spec"].take();
        assert_eq!(
            spec["tolerations"],
            json!([{"key": key, "operator": "Equal", "value": "t", "effect": "NoExecute"}])
        );
        assert_eq!(
            spec["affinity"]["podAntiAffinity"],
            json!({PREFERRED: [{"weight": 100, "podAffinityTerm": term(key)}]})
        );
    }
    assert_eq!(
        accounts.patches(AFFINITY, &labelled(json!({"nca-id": "t"})))["spec"]["affinity"]["podAntiAffinity"],
        json!({REQUIRED: [term("nca-id")]})
    );
    for labels in [
        json!({}),
        json!({"function-version-id": "f", "task-id": ""}),
    ] {
        hosts.rejects(
            AFFINITY,
            &labelled(labels),
            403,
            &["function-version-id", "task-id"],
        );
    }
    accounts.rejects(AFFINITY, &labelled(json!({})), 403, &["nca-id"]);
}

fn gpu_pod(name: &str) -> Json {
    pod_of(json!([{"name": "app", "resources": {"limits": {name: "0"}}}]))
}

#[test]
fn the_first_enforcement_that_is_on_names_the_gpus() {
    for (attributes, annotation, name, with_metrics) in [
        (
            "KataRuntimeIsolation,TimeSlicingGPUEnabled",
            "",
            "nvidia.com/pgpu",
            true,
        ),
        (
            "PassthroughGPUEnabled",
            "TimeSlicingGPUEnabled=",
            "nvidia.com/gpu.shared",
            true,
        ),
        (
            "PassthroughGPUEnabled",
            "PassthroughGPUEnabled=false",
            "nvidia.com/pgpu",
            false,
        ),
        (
            "",
            "KataRuntimeIsolation,KataRuntimeIsolation=True, TimeSlicingGPUEnabled,PassthroughGPUEnabled=true",
            "nvidia.com/pgpu",
            false,
        ),
    ] {
        let pod = merged(
            gpu_pod("nvidia.com/gpu"),
            json!({"metadata": {"annotations": {format!("{P}/enforcements"): annotation}}}),
        );
        let patched = case().attributes(attributes).patches(ENFORCEMENT, &pod);
        assert_eq!(
            patched["spec"]["containers"][0]["resources"],
            json!({"limits": {name: "0"}})
        );
        let Json::Object(metadata) = &patched["metadata"] else {
            panic!()
        };
        let marks = [
            &metadata["annotations"]["prometheus.io/port"],
            &metadata["annotations"][format!("{P}/mutation-enforced")],
        ];
        assert!(
            marks.iter().all(|mark| mark.is_string() == with_metrics),
            "{patched}"
        );
        assert_eq!(
            patched["metadata"]["labels"][format!("{P}/dcgm-metrics-present")] == "true",
            with_metrics
        );
        assert_eq!(
            metadata["annotations"][format!("{P}/container-mutation-enforced")],
            "true"
        );
    }
    case().accepts(ENFORCEMENT, &gpu_pod("nvidia.com/gpu"));
    case()
        .attributes("TimeSlicingGPUEnabled")
        .accepts(ENFORCEMENT, &pod(json!({})));
}

#[test]
fn several_gpu_names_become_one_with_the_largest_amount() {
    let resources = json!({"limits": {"nvidia.com/gpu": "10", "nvidia.com/pgpu": "9", "nvidia.com/gpu.shared": "2000m"}, "requests": {"nvidia.com/gpu": 1}});
    let patched = case().attributes("PassthroughGPUEnabled").patches(
        ENFORCEMENT,
        &pod(json!({"spec": {"initContainers": [{"resources": resources}]}})),
    );
    assert_eq!(
        patched["spec"]["initContainers"][0]["resources"],
        json!({"limits": {"nvidia.com/pgpu": "10"}, "requests": {"nvidia.com/pgpu": 1}})
    );
    assert_eq!(
        patched["metadata"]["annotations"],
        json!({format!("{P}/init-mutation-enforced"): "true"})
    );
}

#[test]
fn kata_uses_the_non_gpu_class_only_if_it_exists_and_no_container_has_a_gpu() {
    let class = |exists, pod: &Json| {
        let case = case()
            .attributes("KataRuntimeIsolation")
            .facts(|facts| facts.has_non_gpu_class = Fact::Known(exists));
        case.patches(ENFORCEMENT, pod)["spec"]["runtimeClassName"].take()
    };
    assert_eq!(class(true, &pod(json!({}))), "kata-qemu");
    assert_eq!(
        [
            class(false, &pod(json!({}))),
            class(true, &gpu_pod("nvidia.com/pgpu"))
        ],
        ["kata-qemu-nvidia-gpu"; 2]
    );
}

#[test]
fn the_metrics_port_replaces_the_last_with_its_number_and_takes_a_free_name() {
    let first = json!({"containerPort": 9400, "protocol": "TCP"});
    let udp = json!({"name": "dcgm-metrics", "containerPort": 9400, "protocol": "UDP"});
    let mut pod = gpu_pod("nvidia.com/gpu");
    pod["spec"]["containers"][0]["ports"] = json!([first, {"name": "dcgm-metrics-2", "containerPort": 9400, "protocol": "TCP", "hostPort": 1}, udp]);
    let ports = case()
        .attributes("TimeSlicingGPUEnabled")
        .patches(ENFORCEMENT, &pod)["spec"]["containers"][0]["ports"]
        .take();
    assert_eq!(
        ports,
        json!([first, {"name": "dcgm-metrics-2", "containerPort": 9400, "protocol": "TCP"}, udp])
    );
}

#[test]
fn every_pod_tolerates_gpu_nodes_and_loses_its_token() {
    let spec = case().patches(
        DEFAULTS,
        &pod(json!({"spec": {"automountServiceAccountToken": true}})),
    )["spec"]
        .take();
    assert_eq!(
        spec["tolerations"],
        json!([{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}])
    );
    assert_eq!(spec["automountServiceAccountToken"], false);
    let tolerant = pod(
        json!({"spec": {"tolerations": [merged(spec["tolerations"][0].clone(), json!({"value": ""}))]}}),
    );
    case()
        .flags("AllowWorkloadKubernetesAPIAccess")
        .accepts(DEFAULTS, &tolerant);
    case().accepts(
        DEFAULTS,
        &merged(
            tolerant,
            json!({"metadata": {"annotations": {format!("{P}/nvca-infra-object"): "x"}}}),
        ),
    );
}

#[test]
fn enforced_limits_and_requests_become_equal() {
    let pod = pod_of(
        json!([{"resources": {"limits": {"cpu": "1", "memory": "2Gi"}, "requests": {"cpu": "1000m", "memory": "1Gi", "x/y": "3"}}}]),
    );
    let resources =
        |case: Case| case.patches(DEFAULTS, &pod)["spec"]["containers"][0]["resources"].take();
    let equal = json!({"limits": {"cpu": "1", "memory": "2Gi", "x/y": "3"}, "requests": {"cpu": "1000m", "memory": "2Gi", "x/y": "3"}});
    assert_eq!(resources(case().attributes("KataRuntimeIsolation")), equal);
    assert_eq!(resources(case()), pod["spec"]["containers"][0]["resources"]);
}

#[test]
fn a_utils_pod_gets_the_limits_that_it_lacks() {
    let limits = |name: &str, containers: Json| {
        let pod = pod(
            json!({"metadata": {"name": name}, "spec": {"initContainers": [{"name": "init", "resources": {"limits": {"cpu": "1"}}}], "containers": containers}}),
        );
        let spec = case()
            .attributes("KataRuntimeIsolation")
            .patches(DEFAULTS, &pod)["spec"]
            .take();
        json!([
            spec["initContainers"][0]["resources"]["limits"],
            spec["containers"][0]["resources"]["limits"]
        ])
    };
    let init = json!({"cpu": "1", "memory": "4Gi"});
    let instance = json!([{"name": "INSTANCE_ID"}]);
    assert_eq!(
        limits("utils", json!([{"name": "utils"}])),
        json!([init, {"cpu": "4", "memory": "4Gi"}])
    );
    assert_eq!(
        limits("p", json!([{"name": "llm-worker", "env": instance}])),
        json!([init, null])
    );
    assert_eq!(
        limits(
            "p",
            json!([{"name": "utils"}, {"name": "llm-worker", "env": instance}])
        ),
        json!([{"cpu": "1"}, null])
    );
}

#[test]
fn claims_get_the_internal_storage_class_when_that_is_on() {
    let route = "/mutate-helm-persistent-storage";
    let claim = |class: &str| {
        let annotations =
            json!({format!("{P}/storage-internalpersistentstorage-storage-class-name"): class});
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"annotations": annotations}})
    };
    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": {"volumeClaimTemplates": [{"spec": {"storageClassName": "own"}}, {}]}});
    let on = case().with_storage();
    assert_eq!(
        on.patches(route, &claim("named"))["spec"]["storageClassName"],
        "named"
    );
    assert_eq!(
        on.patches(route, &set)["spec"]["volumeClaimTemplates"],
        json!(vec![json!({"spec": {"storageClassName": "internal"}}); 2])
    );
    on.accepts(route, &claim(""));
    [claim("named"), set]
        .iter()
        .for_each(|object| case().accepts(route, object));
}
