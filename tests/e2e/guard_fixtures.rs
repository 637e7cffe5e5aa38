//! Helm functions as the agent sets them up, and generated pods, for the tests of the guard and of
//! `scan`.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::cluster::Api;
use crate::support::eventually;
use crate::support::objects::*;

pub const AGENT: &str = "system:serviceaccount:nvca-system:nvca";
pub const ACCOUNT: &str = "miniservice-instance-permissions";
pub const DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
pub const WORKLOAD_KINDS: [&str; 6] = [
    "Pod",
    "Deployment",
    "ReplicaSet",
    "StatefulSet",
    "Job",
    "CronJob",
];

pub fn tenant(namespace: &str) -> String {
    format!("system:serviceaccount:{namespace}:{ACCOUNT}")
}

pub fn grant_everything(cluster: &Api, user: &str) {
    cluster.grant(user, &["*"], &["*"], &["*"]);
}

pub fn identity(function: &str) -> Value {
    json!({"nca-id": "nca-a-nca", "function-id": function, "FUNCTION_ID": function, "function-version-id": "v1"})
}

/// A function's Namespace and metadata.
pub fn function_objects(namespace: &str, function: &str) -> [Value; 2] {
    let enforce = json!({"nvca.nvcf.nvidia.io/needs-enforce": "true"});
    let labels = json!({"metadata": {"labels": merged(identity(function), enforce)}});
    let metadata = json!({
        "labels": identity(function),
        "serviceAccountName": ACCOUNT,
        "envVars": [{"name": "NVCF_ENV", "value": "prod"}],
    });
    [
        merged(function_namespace(namespace, "miniservice"), labels),
        metadata_config_map(namespace, metadata),
    ]
}

/// The tenant gets more rights than NVCA gives it, so that only the guard stands in its way.
pub fn add_function(cluster: &Api, namespace: &str, function: &str) {
    grant_everything(cluster, &tenant(namespace));
    grant_everything(cluster, AGENT);
    for object in function_objects(namespace, function) {
        cluster.as_user(AGENT).put(&object);
    }
    cluster.put(&object(
        "ServiceAccount",
        &format!("{namespace}/{ACCOUNT}"),
        json!({}),
    ));
}

/// Waits until the API server calls an enforcing guard on both routes.
pub fn wait_for_guard(cluster: &Api, namespace: &str) {
    let mut plain = pod(&format!("{namespace}/first"));
    let namespace_labels = &cluster.get("Namespace", namespace).unwrap()["metadata"]["labels"];
    plain["metadata"]["labels"] = namespace_labels.clone();
    plain["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = json!(0);
    let pinned = merged(plain.clone(), json!({"spec": {"nodeName": "n"}}));
    eventually("the guard", || {
        cluster
            .dry_run(&pinned)
            .is_err_and(|message| message.contains("placement/nodeName"))
            && cluster
                .dry_run(&plain)
                .is_ok_and(|pod| visible_devices(&pod).is_some())
    });
}

pub fn has_token(pod: &Value) -> bool {
    pod["spec"].to_string().contains("kube-api-access-")
}

/// Of the first container.
pub fn visible_devices(pod: &Value) -> Option<&str> {
    let mut env = list(&pod["spec"]["containers"][0]["env"]).iter();
    env.find(|entry| entry["name"] == DEVICES)?["value"].as_str()
}

/// `pod` itself, or a workload of its name that has it as its template.
pub fn workload(kind: &str, pod: &Value) -> Value {
    let name = &pod["metadata"]["name"];
    let labels = json!({"app": name});
    let metadata = json!({"labels": labels, "annotations": pod["metadata"]["annotations"]});
    let mut template = json!({"metadata": metadata, "spec": pod["spec"]});
    if kind.ends_with("Job") {
        template["spec"]["restartPolicy"] = json!("Never");
    }
    let spec = match kind {
        "Pod" => return pod.clone(),
        "Job" => json!({"template": template}),
        "CronJob" => {
            json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": template}}})
        }
        _ => json!({"selector": {"matchLabels": labels}, "template": template}),
    };
    let metadata = json!({"name": name, "namespace": pod["metadata"]["namespace"], "labels": pod["metadata"]["labels"]});
    json!({"apiVersion": api_version(kind), "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn external_service(place: &str) -> Value {
    let spec = json!({"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]});
    object("Service", place, json!({"spec": spec}))
}

pub fn public_binding(place: &str) -> Value {
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"});
    let subjects = json!([{"kind": "Group", "name": "system:unauthenticated"}]);
    object(
        "RoleBinding",
        place,
        json!({"roleRef": role, "subjects": subjects}),
    )
}

/// `base`, with each of `patches` merged in by a chance of one in `odds`.
pub fn with_some(random: &mut Rng, odds: usize, base: Value, patches: &Value) -> Value {
    let chosen = list(patches).iter().filter(|_| random.usize(..odds) == 0);
    chosen.cloned().fold(base, merged)
}

/// A pod with some of the fields that both `host` and Pod Security's baseline read.
pub fn host_pod(random: &mut Rng, place: &str) -> Value {
    let confinement = json!([
        {"seccompProfile": {"type": "Unconfined", "localhostProfile": null}},
        {"seccompProfile": {"type": "RuntimeDefault", "localhostProfile": null}},
        {"seccompProfile": {"type": "Localhost", "localhostProfile": "mine"}},
        {"appArmorProfile": {"type": "Unconfined"}},
        {"appArmorProfile": {"type": "RuntimeDefault"}},
        {"seLinuxOptions": {"type": "spc_t"}},
        {"seLinuxOptions": {"type": "container_engine_t", "level": "s0"}},
        {"seLinuxOptions": {"type": "container_init_t"}},
        {"seLinuxOptions": {"user": "system_u"}},
        {"seLinuxOptions": {"role": "system_r"}},
        {"runAsUser": 0},
    ]);
    let baseline = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
    let beyond = random.choice([
        "NET_RAW",
        "NET_ADMIN",
        "SYS_ADMIN",
        "SYS_NICE",
        "BPF",
        "ALL",
    ]);
    let container_fields = json!([
        {"securityContext": {"privileged": true}},
        {"securityContext": {"privileged": false, "allowPrivilegeEscalation": true}},
        {"securityContext": {"procMount": "Default"}},
        {"securityContext": {"capabilities": {"add": Vec::from_iter(baseline.split(' '))}}},
        {"securityContext": {"capabilities": {"add": ["KILL", beyond], "drop": ["ALL"]}}},
        {"ports": [{"containerPort": 80, "hostPort": 80}]},
        {"ports": [{"containerPort": 81}]},
    ]);
    let mut pod = pod(place);
    let plain = pod["spec"]["containers"][0].clone();
    for (role, name) in [("initContainers", "init"), ("containers", "app")] {
        let context = with_some(random, 25, json!({}), &confinement);
        let container = merged(
            plain.clone(),
            json!({"name": name, "securityContext": context}),
        );
        pod["spec"][role] = json!([with_some(random, 20, container, &container_fields)]);
    }
    pod["spec"]["securityContext"] = with_some(random, 25, json!({}), &confinement);
    if random.usize(..20) == 0 {
        pod["spec"]["hostUsers"] = json!(false);
        pod["spec"]["containers"][0]["securityContext"]["procMount"] = json!("Unmasked");
    }
    let profile = "container.apparmor.security.beta.kubernetes.io/app";
    let pod_fields = json!([
        {"spec": {"hostNetwork": true}},
        {"spec": {"hostPID": true}},
        {"spec": {"hostIPC": true}},
        {"spec": {"volumes": [{"name": "v", "hostPath": {"path": "/mnt"}}]}},
        {"spec": {"volumes": [{"name": "v", "emptyDir": {"medium": "Memory"}}]}},
        {"metadata": {"annotations": {profile: "unconfined"}}},
        {"metadata": {"annotations": {profile: "runtime/default"}}},
        {"metadata": {"annotations": {profile: "localhost/mine"}}},
    ]);
    with_some(random, 20, pod, &pod_fields)
}
