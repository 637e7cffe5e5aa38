//! A pod's own `spec.resources` where limits are enforced.

use super::*;

const ROUTE: &str = "/nvca-mutating-webhook";

fn limited(cpu: &str) -> Json {
    json!({"resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": cpu, "memory": "768Mi"}}})
}

/// At most 2500m run together: the sidecar and the init container after it. Memory peaks at 2304Mi.
fn pod_with(resources: Json) -> Json {
    let sidecar = merged(limited("500m"), json!({"restartPolicy": "Always"}));
    let init = json!([limited("2200m"), sidecar, limited("2")]);
    let containers = json!([limited("1"), limited("250m")]);
    pod(json!({"spec": {"resources": resources, "initContainers": init, "containers": containers}}))
}

fn enforcing() -> Case {
    case().attributes("KataRuntimeIsolation")
}

#[test]
fn the_pods_requests_rise_with_its_containers_and_never_fall() {
    let resources = |requests: Json| json!({"requests": requests, "limits": {"cpu": "2500m"}});
    let patched = |requests| enforcing().patches(ROUTE, &pod_with(resources(requests)));

    let raised = patched(json!({"cpu": "1", "memory": "1Gi"}));
    assert_eq!(
        raised["spec"]["resources"],
        resources(json!({"cpu": "2500m", "memory": "2304Mi"}))
    );
    enforcing().accepts(ROUTE, &raised);

    let ample = json!({"memory": "8Gi"});
    assert_eq!(
        patched(ample.clone())["spec"]["resources"],
        resources(ample)
    );
}

#[test]
fn past_the_pods_limit_the_denial_says_what_to_change() {
    let tight = pod_with(json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2200m"}}));
    enforcing().rejects(
        ROUTE,
        &tight,
        403,
        &["spec.resources.limits.cpu is 2200m", "raise that to 2500m"],
    );
    assert_eq!(
        case().patches(ROUTE, &tight)["spec"]["resources"],
        tight["spec"]["resources"]
    );
}
