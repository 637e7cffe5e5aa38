//! What must hold for any pod under any settings.

use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::TestRunner;

use super::*;
use crate::testing::seeded;

fn map(keys: &[&str], values: &[&str]) -> impl Strategy<Value = Json> + use<> {
    let owned = |texts: &[&str]| {
        select(
            texts
                .iter()
                .map(|text| text.replace("P/", &format!("{P}/")))
                .collect::<Vec<_>>(),
        )
    };
    vec((owned(keys), owned(values)), 0..4).prop_map(|entries| entries.into_iter().collect())
}

fn some(items: Json) -> impl Strategy<Value = Json> {
    vec(select(items.as_array().unwrap().clone()), 0..4).prop_map(Json::from)
}

fn env() -> impl Strategy<Value = Json> {
    let otel = "OTEL_HEALTH_CHECK_ENDPOINT";
    some(json!([
        {"name": "A"}, {"name": "A", "value": "1"}, {"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "x"}}}, {"name": "INSTANCE_ID", "value": "i"},
        {"name": otel}, {"name": otel, "value": "2"}, {"name": "no_proxy", "value": "B, a"}, {"name": "HTTP_PROXY", "value": "http://own"},
    ]))
}

fn container() -> impl Strategy<Value = Json> {
    let resources = || {
        map(
            &[
                "cpu",
                "memory",
                "nvidia.com/gpu",
                "nvidia.com/pgpu",
                "nvidia.com/gpu.shared",
            ],
            &["0", "1", "1000m", "2"],
        )
    };
    let ports = some(
        json!([{"containerPort": 9400, "protocol": "TCP"}, {"name": "dcgm-metrics", "containerPort": 1, "protocol": "TCP"}]),
    );
    let mounts = some(
        json!([{"name": "model-data", "mountPath": "/config/models"}, {"name": "own", "mountPath": "/var/secrets"}, {"name": "kns-data", "mountPath": "/x"}]),
    );
    let name = select(vec![
        "app",
        "init",
        "utils",
        "byoo-otel-collector",
        "model-cache-init",
    ]);
    (name, resources(), resources(), ports, mounts, env()).prop_map(|(name, limits, requests, ports, mounts, env)| {
        json!({"name": name, "resources": {"limits": limits, "requests": requests}, "ports": ports, "volumeMounts": mounts, "env": env,
            "restartPolicy": "Always", "invented": {"deep": [1.5]}})
    })
}

fn any_pod() -> impl Strategy<Value = Json> {
    let annotations = [
        "P/storage-sharedstorage-kns-ro-pvc-name",
        "P/storage-sharedstorage-secrets-rw-pvc-name",
        "P/storage-sharedstorage-task-data-rw-pvc-name",
        "P/storage-modelcache-pvc-name",
        "P/helm-ephemeral-model-cache-init-image",
        "dra.nvcf.nvidia.io/required-nvlink-domain-index",
        "P/enforcements",
    ];
    let annotations = map(
        &annotations,
        &["", "nvcf-kns-data-ro", "TimeSlicingGPUEnabled"],
    );
    let expressions = some(json!([
        is_in("node.kubernetes.io/instance-type", json!(["a"])),
        is_in(&format!("{P}/instance-type"), json!(["b"])),
        is_in("zone", json!(["z"]))
    ]));
    let volumes = some(
        json!([{"name": "model-data", "emptyDir": {}}, {"name": "own", "persistentVolumeClaim": {"claimName": "nvcf-kns-data-ro"}}]),
    );
    let labels = map(
        &[
            "FUNCTION_ID",
            "task-id",
            "nca-id",
            "P/gxcache-client-inject",
        ],
        &["", "x"],
    );
    (labels, annotations, vec(expressions, 0..3), vec(container(), 0..2), vec(container(), 1..3), volumes).prop_map(
        |(labels, annotations, terms, init, containers, volumes)| {
            let spec = json!({"initContainers": init, "containers": containers, "volumes": volumes, "invented": true});
            merged(
                pod_with_terms(json!(terms)),
                json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}),
            )
        },
    )
}

fn any_case() -> impl Strategy<Value = Case> {
    let flags = subsequence(
        vec![
            "GXCache",
            "BYOObservability",
            "HelmAllowCPUNodes,-HelmResourceConstraints",
            "EnforceHelmFunctionResourceLimits",
        ],
        0..=4,
    );
    let attributes = subsequence(
        vec![
            "KataRuntimeIsolation",
            "PassthroughGPUEnabled",
            "NVLinkOptimized",
        ],
        0..=3,
    );
    (flags, attributes, select(vec!["", "HostIsolation", "AccountIsolation"]), env(), env(), any::<bool>()).prop_map(|(flags, attributes, isolation, env, collector, shared)| {
        let metadata = json!({
            "labels": {"a": "b"}, "envVars": env, "otelCollectorEnvVars": collector, "modelCacheInitEnv": {"A": ""}, "imagePullSecretNames": ["b", "a"],
            "tolerations": [{"key": "spot", "tolerationSeconds": 45}], "nodeAffinityKey": format!("{P}/instance-type"), "nodeAffinityValue": "v",
        });
        let case = case().flags(&flags.join(",")).attributes(&format!("{isolation},{}", attributes.join(","))).metadata(metadata);
        super::proxy::active(case.facts(|facts| facts.shared_cluster = Fact::Known(shared)), &[])
    })
}

impl std::fmt::Debug for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {:?}", self.config, self.facts.metadata)
    }
}

/// The denials that these pods and settings can earn. Any other is a fault.
fn is_deserved(route: &str, denial: &Denial) -> bool {
    let reason = match route {
        "/mutate-pod-nodeaffinity" => "this cluster isolates",
        "/validate" => "must set resources.limits",
        "/validate-instance-type-nodeaffinity" => "must select one instance type",
        _ => return false,
    };
    denial.code() == crate::admission::Code::Forbidden && denial.message.contains(reason)
}

#[test]
fn every_route_leaves_its_own_output_alone_and_keeps_fields_that_it_does_not_know() {
    let patches = RefCell::new(BTreeMap::<&str, u32>::new());
    let outcome = TestRunner::new(seeded(600)).run(&(any_case(), any_pod()), |(case, pod)| {
        crate::fuzz::review(case.review(&pod).as_bytes());
        for route in ROUTES {
            let once = match case.decide(route.path, &pod).outcome {
                Ok(Some(once)) => once,
                Ok(None) => continue,
                Err(denial) => {
                    prop_assert!(
                        is_deserved(route.path, &denial),
                        "{}: {denial:?}",
                        route.path
                    );
                    continue;
                }
            };
            *patches.borrow_mut().entry(route.path).or_default() += 1;
            let twice = case.decide(route.path, &once).outcome;
            prop_assert_eq!(twice, Ok(None), "{} made {}", route.path, once);
            let container = &once["spec"]["containers"][0];
            prop_assert_eq!(&once["spec"]["invented"], true);
            prop_assert_eq!(&container["invented"], &json!({"deep": [1.5]}));
            prop_assert_eq!(&container["restartPolicy"], "Always");
        }
        Ok(())
    });
    outcome.unwrap();

    // A route that patched nothing would satisfy all of the above.
    let patches = patches.into_inner();
    for route in [
        "/mutate-miniservice",
        "/mutate-pod-nodeaffinity",
        "/mutate-pod-enforcement",
        "/nvca-mutating-webhook",
        "/mutate-pod-proxy",
    ] {
        assert!(patches.get(route) > Some(&150), "{route} in {patches:?}");
    }
}
