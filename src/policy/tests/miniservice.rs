use super::*;

const ROUTE: &str = "/mutate-miniservice";

fn storage(annotations: &[(&str, &str)], spec: Json) -> Json {
    let annotations: serde_json::Map<_, _> = annotations
        .iter()
        .map(|(key, claim)| (format!("{P}/storage-{key}-pvc-name"), json!(claim)))
        .collect();
    pod(json!({"metadata": {"annotations": annotations}, "spec": spec}))
}

fn claim(volume: &str, claim: &str) -> Json {
    json!({"name": volume, "persistentVolumeClaim": {"claimName": claim}})
}

fn mount(name: &str, path: &str) -> Json {
    json!({"name": name, "mountPath": path})
}

fn read_only(mount: Json) -> Json {
    merged(mount, json!({"readOnly": true}))
}

#[test]
fn the_model_cache_namespace_needs_no_metadata_and_gets_no_change() {
    let writer = storage(&[("modelcache", "m")], json!({}));
    let case = case().request(json!({"namespace": "nvca-modelcache-init"}));
    case.clone()
        .facts(|facts| facts.metadata = Fact::Known(None))
        .accepts(ROUTE, &writer);
    case.metadata(json!({"labels": {"a": "b"}}))
        .accepts(ROUTE, &writer);
}

#[test]
fn a_function_or_a_pod_opts_out_of_nvlink() {
    let case = case().attributes("NVLinkOptimized");
    let key = "dra.nvcf.nvidia.io/disable-compute-domain";
    let annotated = |value: &str| pod(json!({"metadata": {"annotations": {key: value}}}));
    let flagged = |value: bool| {
        case.clone().metadata(
            json!({"workloadFeatureFlags": {"DisableNVLinkComputeDomain": value, "Other": true}}),
        )
    };
    case.accepts(ROUTE, &annotated("true"));
    flagged(true).accepts(ROUTE, &pod(json!({})));
    assert!(!terms(&flagged(false).patches(ROUTE, &annotated("True")))[0].is_null());

    // The metadata's annotations are set first.
    let by_metadata = case.metadata(json!({"podAnnotations": {key: "true"}}));
    assert_eq!(
        by_metadata.patches(ROUTE, &annotated("false")),
        annotated("true")
    );
}

#[test]
fn every_required_term_asks_for_a_clique() {
    let exists = json!({"key": "nvidia.com/gpu.clique", "operator": "Exists"});
    let named = is_in("nvidia.com/gpu.clique", json!(["c"]));
    let pod = pod_with_terms(json!([[exists], [named], []]));
    assert_eq!(
        terms(&case().attributes("NVLinkOptimized").patches(ROUTE, &pod)),
        json!([[exists], [named, exists], [exists]])
    );
}

#[test]
fn the_ephemeral_cache_makes_the_mounts_that_are_there_writable() {
    let case = case().metadata(json!({"modelCacheInitEnv": {"A": "1"}}));
    let image = json!({"metadata": {"annotations": {format!("{P}/helm-ephemeral-model-cache-init-image"): "init:1"}}});
    let models = mount("model-data", "/config/models");
    let resources = mount("model-data", "/config/resources");

    let with_sub_path = merged(models.clone(), json!({"subPath": "a"}));
    let own = pod_of(json!([{"volumeMounts": [read_only(with_sub_path.clone())]}]));
    let patched = case.patches(ROUTE, &merged(own, image.clone()));
    assert_eq!(
        patched["spec"]["containers"][0]["volumeMounts"],
        json!([with_sub_path, resources])
    );

    let claimed = storage(
        &[("modelcache", "m")],
        json!({"initContainers": [{"name": "own"}]}),
    );
    let patched = case.patches(ROUTE, &merged(claimed, image));
    let spec = &patched["spec"];
    assert_eq!(
        spec["containers"][0]["volumeMounts"],
        json!([models, resources])
    );
    assert_eq!(spec["initContainers"][1]["volumeMounts"][1], models);
    assert_eq!(
        spec["initContainers"][0]["volumeMounts"],
        json!([models, resources].map(read_only))
    );
    case.accepts(ROUTE, &patched);
}

#[test]
fn without_usable_metadata_only_the_utils_pod_and_pure_bookkeeping_pass() {
    let absent = case().facts(|facts| facts.metadata = Fact::Known(None));
    let old = pod(json!({"metadata": {"finalizers": ["a"]}}));
    absent.rejects(ROUTE, &old, 403, &["nvcf-miniservice-metadata"]);
    let broken = case().metadata(json!({"envVars": [{"name": "A", "value": 5}]}));
    broken.rejects(
        ROUTE,
        &old,
        500,
        &["envVars has the wrong type at [0].value"],
    );
    for text in [None, Some(""), Some("{"), Some("[]")] {
        assert!(
            Metadata::parse(
                text.map(|text| [("metadata".into(), text.into())].into())
                    .as_ref()
            )
            .is_err()
        );
    }
    for case in [absent, broken] {
        let utils = merged(
            storage(&[("sharedstorage-task-data-rw", "t")], json!({})),
            json!({"metadata": {"name": "utils"}}),
        );
        assert_eq!(
            case.patches(ROUTE, &utils)["spec"]["volumes"],
            json!([claim("task-data", "t")])
        );
        let case = case.updating(&old);
        case.accepts(ROUTE, &utils);
        case.accepts(ROUTE, &pod(json!({})));
        assert!(
            case.decide(ROUTE, &pod(json!({"metadata": {"labels": {"team": "a"}}})))
                .outcome
                .is_err()
        );
    }
}

#[test]
fn other_kinds_get_only_labels_and_an_update_only_metadata() {
    let metadata = json!({"labels": {"a": "1", "b": "1"}, "annotations": {"c": "1"}, "podLabels": {"b": "2"}, "podAnnotations": {"d": "2"}, "schedulerName": "s"});
    let case = case().metadata(metadata);
    let pod = pod(json!({"metadata": {"labels": {"a": "own"}}}));
    let service = case.patches(ROUTE, &json!({"apiVersion": "v1", "kind": "Service"}));
    assert_eq!(
        service["metadata"],
        json!({"labels": {"a": "1", "b": "1"}, "annotations": {"c": "1"}})
    );
    let expected = merged(
        pod.clone(),
        json!({"metadata": {"labels": {"a": "1", "b": "2"}, "annotations": {"c": "1", "d": "2"}}}),
    );
    assert_eq!(case.updating(&pod).patches(ROUTE, &pod), expected);
}

#[test]
fn the_gxcache_label_is_a_default_with_the_flag_and_removed_without() {
    let labelled = |value: Json| {
        pod(json!({"metadata": {"labels": {format!("{P}/gxcache-client-inject"): value}}}))
    };
    assert_eq!(
        case().flags("GXCache").patches(ROUTE, &pod(json!({}))),
        labelled(json!("true"))
    );
    case().flags("GXCache").accepts(ROUTE, &labelled(json!("")));
    assert_eq!(
        case().patches(ROUTE, &labelled(json!("true"))),
        labelled(Json::Null)
    );
}

#[test]
fn nvlink_claims_a_channel_and_keeps_pods_in_one_domain() {
    let case = case().attributes("NVLinkOptimized");
    let label = "dra.nvcf.nvidia.io/nvlink-domain-partition";
    let containers = json!([{"resources": {"requests": {"nvidia.com/mig-1g": "1"}}}, {"resources": {"limits": {"nvidia.com/gpu": "0"}}}]);
    let zone = is_in("zone", json!(["z"]));
    let patched = case.patches(
        ROUTE,
        &merged(
            pod_with_terms(json!([[zone]])),
            json!({"spec": {"containers": containers}}),
        ),
    );
    let spec = &patched["spec"];
    assert_eq!(
        [0, 1].map(|i| spec["containers"][i]["resources"]["claims"].clone()),
        [json!([{"name": "nvcf-cd-index-0"}]), Json::Null]
    );
    assert_eq!(
        spec["resourceClaims"],
        json!([{"name": "nvcf-cd-index-0", "resourceClaimTemplateName": "nvcf-cd-channel-0"}])
    );
    assert_eq!(
        terms(&patched),
        json!([[zone, {"key": "nvidia.com/gpu.clique", "operator": "Exists"}]])
    );
    let term = |value: &str| {
        let expressions =
            json!([{"key": label, "operator": "Exists"}, is_in(label, json!([value]))]);
        json!({"topologyKey": "nvidia.com/gpu.clique", "labelSelector": {"matchExpressions": expressions}})
    };
    assert_eq!(patched["metadata"]["labels"][label], "x19670d7df9a5d7dfbfx");
    assert_eq!(
        spec["affinity"]["podAffinity"],
        json!({PREFERRED: [{"weight": 100, "podAffinityTerm": term("x19670d7df9a5d7dfbfx")}]})
    );

    let indexed = case.patches(
        ROUTE,
        &pod(json!({"metadata": {"annotations": {"dra.nvcf.nvidia.io/required-nvlink-domain-index": "2"}}})),
    );
    assert_eq!(
        indexed["spec"]["affinity"]["podAffinity"],
        json!({REQUIRED: [term("xe2ed71bc83cca82a71x")]})
    );
    assert!(indexed["spec"]["resourceClaims"].is_null());
}

#[test]
fn shared_storage_clears_its_place_first_and_read_only_wins() {
    let volumes = json!([
        claim("secrets-data", "own"),
        claim("sneaky", "nvcf-secrets-data-rw"),
        claim("task-data", "own")
    ]);
    let mounts = json!([
        mount("secrets-data", "/a"),
        mount("other", "/var/secrets"),
        mount("sneaky", "/b"),
        mount("task-data", "/c")
    ]);
    let spec = json!({"volumes": volumes, "initContainers": [{}], "containers": [{"volumeMounts": mounts}]});
    let kns = case().patches(
        ROUTE,
        &storage(
            &[("sharedstorage-kns-rw", "w"), ("sharedstorage-kns-ro", "r")],
            spec.clone(),
        ),
    )["spec"]
        .take();
    let read_only = read_only(mount("kns-data", "/var/run/nvcf/info"));
    assert_eq!(kns["volumes"], json!([volumes[2], claim("kns-data", "r")]));
    assert_eq!(
        kns["containers"][0]["volumeMounts"],
        json!([mounts[2], mounts[3], read_only])
    );
    assert_eq!(kns["initContainers"][0]["volumeMounts"], json!([read_only]));

    let task = case().patches(
        ROUTE,
        &storage(&[("sharedstorage-task-data-rw", "t")], spec),
    )["spec"]
        .take();
    assert_eq!(
        task["volumes"],
        json!([volumes[0], claim("task-data", "t")])
    );
    assert_eq!(
        task["containers"][0]["volumeMounts"],
        json!([
            mounts[0],
            mounts[1],
            mounts[2],
            mount("task-data", "/var/task")
        ])
    );
}

#[test]
fn a_model_cache_is_a_read_only_claim_or_an_init_container_that_fills_an_empty_dir() {
    let model = [
        mount("model-data", "/config/models"),
        mount("model-data", "/config/resources"),
    ];
    let own = json!({"volumes": [{"name": "model-data", "emptyDir": {}}], "containers": [{"volumeMounts": [mount("model-data", "/own")]}]});
    let claimed = case().patches(ROUTE, &storage(&[("modelcache", "m")], own))["spec"].take();
    assert_eq!(
        claimed["volumes"],
        json!([{"name": "model-data", "persistentVolumeClaim": {"claimName": "m", "readOnly": true}}])
    );
    assert_eq!(
        claimed["containers"][0]["volumeMounts"],
        json!(model.clone().map(read_only))
    );

    let image = json!({"metadata": {"annotations": {format!("{P}/helm-ephemeral-model-cache-init-image"): "init:1"}}});
    case().accepts(ROUTE, &pod(image.clone()));
    let pod = merged(
        storage(&[("sharedstorage-secrets-rw", "s")], json!({})),
        image,
    );
    let spec = case()
        .metadata(json!({"modelCacheInitEnv": {"Z": "1", "A": ""}}))
        .patches(ROUTE, &pod)["spec"]
        .take();
    assert_eq!(
        spec["containers"][0]["volumeMounts"],
        json!([mount("secrets-data", "/var/secrets"), model[0], model[1]])
    );
    assert_eq!(
        spec["volumes"],
        json!([claim("secrets-data", "s"), {"name": "model-data", "emptyDir": {}}, {"name": "config-data", "emptyDir": {}}])
    );
    assert_eq!(
        spec["initContainers"],
        json!([{
            "name": "model-cache-init", "image": "init:1", "imagePullPolicy": "IfNotPresent",
            "securityContext": {"capabilities": {"drop": ["NET_RAW"]}}, "env": [{"name": "A"}, {"name": "Z", "value": "1"}],
            "volumeMounts": [mount("config-data", "/config/shared"), model[0], model[1]],
        }])
    );
}

#[test]
fn variables_merge_into_the_first_entry_of_their_name() {
    let source = json!({"fieldRef": {"fieldPath": "spec.nodeName"}});
    let var = |name: &str, value: &str| json!({"name": name, "value": value});
    let ours =
        json!([{"name": "A", "valueFrom": source}, var("B", "new"), var("C", ""), var("D", "new")]);
    let case =
        case().metadata(json!({"envVars": ours, "otelCollectorEnvVars": [var("D", "collector")]}));
    let own =
        json!([var("A", "1"), var("A", "2"), {"name": "B", "valueFrom": source}, var("C", "kept")]);
    let collector = json!({"name": "byoo-otel-collector"});
    let spec = case.patches(
        ROUTE,
        &pod(json!({"spec": {"initContainers": [collector], "containers": [{"env": own}, collector]}})),
    )["spec"]
        .take();
    assert_eq!(
        spec["containers"][0]["env"],
        json!([ours[0], var("A", "2"), ours[1], var("C", "kept"), ours[3]])
    );
    assert_eq!(
        [
            &spec["initContainers"][0]["env"][3],
            &spec["containers"][1]["env"][3]
        ],
        [&ours[3], &var("D", "collector")]
    );
}

#[test]
fn with_byo_observability_seven_names_belong_to_the_tenant() {
    let [logs, traces, health] = [
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL",
        "OTEL_HEALTH_CHECK_ENDPOINT",
    ];
    let var = |name: &str, value: &str| json!({"name": name, "value": value});
    let case = case().metadata(json!({"envVars": [var(logs, "ours"), var(traces, "ours")], "otelCollectorEnvVars": [var(traces, "collector")]}));
    let own = json!([{"name": logs}, {"name": health}, var(traces, "own"), {"name": "OTEL_OTHER"}]);
    let pod = pod_of(json!([{"env": own}, {"name": "byoo-otel-collector", "env": own}]));
    let containers =
        case.clone().flags("BYOObservability").patches(ROUTE, &pod)["spec"]["containers"].take();
    assert_eq!(
        containers[0]["env"],
        json!([own[2], own[3], var(logs, "ours")])
    );
    assert_eq!(containers[1]["env"][0], var(traces, "collector"));
    assert_eq!(
        case.patches(ROUTE, &pod)["spec"]["containers"][0]["env"],
        json!([var(logs, "ours"), own[1], var(traces, "ours"), own[3]])
    );
}

#[test]
fn the_account_tolerations_pull_secrets_scheduler_and_grace_period_come_from_the_metadata() {
    let tolerations = json!([{"key": "a", "tolerationSeconds": 0}, {"key": "b"}]);
    let metadata = json!({"serviceAccountName": "ours", "tolerations": tolerations, "imagePullSecretNames": ["c", "a"], "terminationGracePeriodSeconds": 0});
    let own = json!({"serviceAccountName": "own", "schedulerName": "own", "tolerations": [{"key": "a"}, {"key": "b"}], "imagePullSecrets": [{"name": "c"}, {"name": "b"}, {"name": "c"}]});
    let case = case().metadata(metadata);
    assert_eq!(
        case.patches(ROUTE, &pod(json!({"spec": own}))),
        pod(json!({"spec": {
            "serviceAccountName": "ours", "schedulerName": "default-scheduler", "terminationGracePeriodSeconds": 0,
            "tolerations": [{"key": "a"}, {"key": "b"}, tolerations[0]], "imagePullSecrets": [{"name": "a"}, {"name": "b"}, {"name": "c"}],
        }}))
    );
    let account = |name| {
        case.clone()
            .flags("AllowWorkloadKubernetesAPIAccess")
            .patches(ROUTE, &pod(json!({"spec": {"serviceAccountName": name}})))["spec"]["serviceAccountName"]
            .take()
    };
    assert_eq!([account("own"), account("default")], ["own", "ours"]);
    assert_eq!(
        case.metadata(json!({"schedulerName": "kai"}))
            .patches(ROUTE, &pod(json!({})))["spec"]["schedulerName"],
        "kai"
    );
}

#[test]
fn a_pod_is_tied_to_the_instance_type_unless_it_may_use_cpu_nodes() {
    let case = case().metadata(json!({"nodeAffinityKey": "type", "nodeAffinityValue": "h100"}));
    let ours = is_in("type", json!(["h100"]));
    let own = is_in("type", json!(["a10"]));
    let zone = is_in("zone", json!(["z"]));
    let picky = pod_with_terms(json!([[own, own], [zone]]));
    assert_eq!(
        terms(&case.patches(ROUTE, &pod(json!({})))),
        json!([[ours]])
    );
    assert_eq!(
        terms(&case.patches(ROUTE, &picky)),
        json!([[ours, own], [zone, ours]])
    );

    let case = case.flags("HelmAllowCPUNodes,-HelmResourceConstraints");
    assert_eq!(terms(&case.patches(ROUTE, &picky)), json!([[zone]]));
    let preference = json!({"matchExpressions": [{"key": "type", "operator": "DoesNotExist"}]});
    assert_eq!(
        case.patches(ROUTE, &pod_with_terms(json!([[own]])))["spec"]["affinity"]["nodeAffinity"],
        json!({PREFERRED: [{"weight": 100, "preference": preference}]})
    );
    assert_eq!(
        terms(&case.patches(
            ROUTE,
            &pod_of(json!([{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]))
        )),
        json!([[ours]])
    );
}
