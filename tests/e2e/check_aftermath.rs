//! What `check` says of a chart that installs: will it run, and survive its first update?

use serde_json::{Value, json};

use crate::check_charts::*;
use crate::support::objects::{merged, object};

const POLICY: &str = "--policy unrestricted";

fn job(spec: Value) -> Value {
    merged(workload("Job", "job", json!({})), json!({"spec": spec}))
}

fn with_gpus(kind: &str, name: &str, gpus: u32, replicas: u32) -> Value {
    let limits = json!({"resources": {"limits": {"nvidia.com/gpu": gpus}}});
    let spec = json!({"spec": {"replicas": (kind != "Job").then_some(replicas)}});
    merged(
        workload(kind, name, json!({"containers": [container(limits)]})),
        spec,
    )
}

#[test]
fn what_is_certain_to_fail_later_is_refused_and_the_rest_is_a_warning() {
    let with_metadata = |metadata: Value| object("ConfigMap", "a", json!({"metadata": metadata}));
    let owned = with_metadata(
        json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1"}]}),
    );
    let slow = |failures: u32| {
        with_container(
            json!({"startupProbe": {"tcpSocket": {"port": 80}, "failureThreshold": failures}}),
        )
    };
    let binding = object(
        "RoleBinding",
        "a",
        json!({"roleRef": {"kind": "Role", "name": "absent"}}),
    );
    let twice = with_container(json!({"env": [{"name": "A"}, {"name": "A"}]}));
    let tidy = job(json!({"ttlSecondsAfterFinished": 0}));
    for (object, findings) in [
        (owned.clone(), &["error instance/owner"][..]),
        (
            with_metadata(json!({"resourceVersion": "1"})),
            &["error instance/resource-version"],
        ),
        (
            deployment(json!({"priority": 5})),
            &["error instance/priority"],
        ),
        (
            deployment(json!({"serviceAccountName": "absent"})),
            &["error api-server/service-account"],
        ),
        (binding, &["error instance/missing-role"]),
        (
            deployment(json!({"runtimeClassName": "a"})),
            &["warning instance/class"],
        ),
        (slow(60), &[]),
        (slow(61), &["warning instance/deadline"]),
        (twice.clone(), &["warning instance/repeated-key"]),
        (
            tidy.clone(),
            &["note instance/job-update", "error instance/job-ttl"],
        ),
        (
            job(json!({"suspend": true})),
            &["note instance/job-update", "warning instance/suspended"],
        ),
    ] {
        assert_eq!(found(POLICY, &[object]), findings);
    }
    assert_eq!(found("--task", &[tidy, twice]), NOTHING);
    let by_worker = workload_config("featureFlags: {StatusByWorkerReadiness: true}");
    assert_eq!(
        found(POLICY, &[owned, by_worker]),
        ["warning instance/owner"]
    );
}

#[test]
fn a_pod_that_needs_what_the_chart_does_not_make_gets_a_warning() {
    let secret = |key: &str| object("Secret", "wanted", json!({"stringData": {key: "a"}}));
    let reference = |optional: bool| json!({"secretKeyRef": {"name": "wanted", "key": "token", "optional": optional}});
    let reading = |optional| {
        with_container(json!({"env": [{"name": "A", "valueFrom": reference(optional)}]}))
    };
    let volume = |source: Value, mounts: Value| {
        deployment(
            json!({"volumes": [merged(json!({"name": "v"}), source)], "containers": [container(json!({"volumeMounts": mounts}))]}),
        )
    };
    let mount = json!([{"name": "v", "mountPath": "/v"}]);
    let picking = json!({"projected": {"sources": [{"secret": {"name": "wanted", "items": [{"key": "token", "path": "a"}]}}]}});
    for (chart, is_broken) in [
        (vec![reading(false)], true),
        (vec![reading(false), secret("TOKEN")], true),
        (vec![reading(false), secret("token")], false),
        (vec![reading(true)], false),
        (vec![volume(picking.clone(), mount), secret("other")], true),
        (vec![volume(picking, json!([]))], false),
        (
            vec![volume(
                json!({"persistentVolumeClaim": {"claimName": "wanted"}}),
                json!([]),
            )],
            true,
        ),
    ] {
        let expected = Vec::from_iter(is_broken.then_some("warning instance/missing-reference"));
        assert_eq!(found(POLICY, &chart), expected, "{chart:?}");
    }
}

#[test]
fn pods_must_fit_the_nodes_and_an_update_the_quotas() {
    let on = |instance: &str, chart: &[Value]| {
        found(&format!("--instance-type A.GPU.B_{instance}"), chart)
    };
    assert_eq!(on("8x.x2", &[with_gpus("StatefulSet", "a", 8, 2)]), NOTHING);
    assert_eq!(
        on("8x.x2", &[with_gpus("StatefulSet", "a", 16, 1)]),
        ["error instance/nodes"]
    );
    assert_eq!(
        on("8x.x2", &[with_gpus("StatefulSet", "a", 5, 3)]),
        ["error instance/nodes"]
    );

    let full = with_gpus("Deployment", "a", 2, 1);
    let replaced = merged(
        full.clone(),
        json!({"spec": {"strategy": {"type": "Recreate"}}}),
    );
    assert_eq!(on("2x", &[full]), ["warning quotas/max-gpus"]);
    assert_eq!(on("2x", std::slice::from_ref(&replaced)), NOTHING);
    assert_eq!(
        on("2x", &[replaced, with_gpus("Job", "b", 1, 1)])[0],
        "warning quotas/max-gpus"
    );
    assert_eq!(
        on("2x", &[with_gpus("Job", "b", 3, 1)])[0],
        "error quotas/max-gpus"
    );

    let many = |kind, count: usize| {
        Vec::from_iter((0..count).map(|index| object(kind, &format!("a{index}"), json!({}))))
    };
    assert_eq!(found("", &many("ConfigMap", 16)), NOTHING);
    assert_eq!(
        found("", &many("ConfigMap", 17)),
        ["warning quotas/max-objects"]
    );
    assert_eq!(found("", &many("Secret", 14)), NOTHING);
    assert_eq!(found("", &many("Secret", 15)), ["error quotas/max-objects"]);
}

#[test]
fn the_pods_of_grove_and_dynamo_count_as_their_references_define() {
    let one_gpu = &with_gpus("Pod", "a", 1, 1)["spec"];
    let one_gpu = json!({"containers": one_gpu["containers"]});
    let clique = |name: &str, replicas: u32| json!({"name": name, "spec": {"replicas": replicas, "podSpec": one_gpu}});
    let template = json!({"cliques": [clique("alone", 1), clique("grouped", 2)], "podCliqueScalingGroups": [{"cliqueNames": ["grouped"], "replicas": 3}]});
    let worker = json!({"replicas": 2, "multinode": {"nodeCount": 3}, "extraPodSpec": {"mainContainer": {"image": "a:1"}},
        "resources": {"limits": {"gpu": "2", "cpu": "1", "memory": "1Gi"}}});
    let component =
        json!({"name": "Worker", "replicas": 2, "multinode": {}, "podTemplate": {"spec": one_gpu}});
    for (version, kind, spec, gpus) in [
        (
            "grove.io/v1alpha1",
            "PodCliqueSet",
            json!({"replicas": 2, "template": template}),
            14,
        ),
        (
            "nvidia.com/v1alpha1",
            "DynamoGraphDeployment",
            json!({"services": {"Worker": worker}}),
            12,
        ),
        (
            "nvidia.com/v1beta1",
            "DynamoGraphDeployment",
            json!({"components": [component]}),
            4,
        ),
    ] {
        let chart = [object(
            kind,
            "a",
            json!({"apiVersion": version, "spec": spec}),
        )];
        let on = |gpus: u32| {
            found(
                &format!("--allow-kind {version}/{kind} --instance-type A.GPU.B_{gpus}x"),
                &chart,
            )
        };
        assert_eq!(on(gpus), NOTHING, "{version}");
        assert_eq!(on(gpus - 1), ["error quotas/max-gpus"], "{version}");
    }
}
