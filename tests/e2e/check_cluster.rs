//! `check`'s verdicts on charts against a real API server's: its validation, its limits on what a
//! Role may grant, and ResourceQuotas with the real controllers making the pods.

use std::process::Command;

use serde_json::{Value, json};

use crate::check_charts::{container, rendered, service, workload};
use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::process::{Process, webhook};
use crate::support::release::Release;
use crate::support::{eventually, until};

const ACCOUNT: &str = "miniservice-instance-permissions";

fn report(options: &[&str], chart: &[Value]) -> Value {
    let output = webhook(
        &[&["check", "-o", "json"], options].concat(),
        rendered(chart),
    );
    serde_json::from_str(&output.out).unwrap_or_else(|_| panic!("{output:?}"))
}

fn placed(object: &Value, namespace: &str) -> Value {
    merged(
        object.clone(),
        json!({"metadata": {"namespace": namespace}}),
    )
}

/// Changes to a pod spec: slips, and what only looks like one.
fn pod_variants() -> Vec<Value> {
    let limits = |limits: Value| json!({"resources": {"limits": limits}});
    let requests = |requests: Value| json!({"resources": {"requests": requests}});
    let port = |port: Value| json!({"ports": [port]});
    let variable = |variable: Value| json!({"env": [variable]});
    let mounts = |mounts: Value| json!({"volumeMounts": mounts});
    let probe = |probe: Value| json!({"readinessProbe": probe});
    let of_container = [
        json!({}),
        json!({"image": null}),
        json!({"name": "App"}),
        json!({"name": null}),
        json!({"imagePullPolicy": "always"}),
        port(json!({"containerPort": 0})),
        port(json!({"containerPort": 65535, "name": "a23456789012345"})),
        port(json!({"containerPort": 1, "name": "a234567890123456"})),
        port(json!({"containerPort": 1, "name": "80"})),
        port(json!({"containerPort": 1, "protocol": "tcp"})),
        json!({"ports": [{"containerPort": 1, "name": "a"}, {"containerPort": 2, "name": "a"}]}),
        json!({"ports": [{"containerPort": 1}, {"containerPort": 1}]}),
        variable(json!({"name": "1 odd.name"})),
        variable(json!({"name": "A=B"})),
        variable(json!({"value": "a"})),
        variable(
            json!({"name": "A", "value": "a", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}),
        ),
        variable(
            json!({"name": "A", "value": "", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}),
        ),
        variable(json!({"name": "A", "valueFrom": {"secretKeyRef": {"key": "k"}}})),
        json!({"envFrom": [{"configMapRef": {}}]}),
        mounts(json!([{"name": "data", "mountPath": "/a", "subPath": "b..c"}])),
        mounts(json!([{"name": "data", "mountPath": "/a", "subPath": "../b"}])),
        mounts(json!([{"name": "absent", "mountPath": "/a"}])),
        mounts(json!([{"name": "data"}])),
        mounts(json!([{"name": "data", "mountPath": "/a"}, {"name": "data", "mountPath": "/a"}])),
        limits(json!({"gpu": 1})),
        limits(json!({"cpu": -1})),
        limits(json!({"nvidia.com/gpu": 0.5})),
        limits(json!({"nvidia.com/gpu": "1000m", "hugepages-2Mi": "2Mi"})),
        requests(json!({"nvidia.com/gpu": 1})),
        requests(json!({"cpu": "1000m"})),
        requests(json!({"cpu": "1001m"})),
        probe(json!({"periodSeconds": 1})),
        probe(json!({"httpGet": {"port": "http"}})),
        probe(json!({"httpGet": {"port": "8080"}})),
        probe(json!({"httpGet": {"port": 80}, "tcpSocket": {"port": 80}})),
        json!({"securityContext": {"privileged": true}}),
        json!({"securityContext": {"privileged": true, "allowPrivilegeEscalation": false}}),
        json!({"securityContext": {"procMount": "Unmasked"}}),
    ];
    let init = |fields: Value| json!({"initContainers": [container(merged(json!({"name": "init"}), fields))]});
    let watched = probe(json!({"tcpSocket": {"port": 80}}));
    let of_pod = [
        json!({"containers": []}),
        init(json!({})),
        init(json!({"name": "app"})),
        init(watched.clone()),
        init(merged(watched, json!({"restartPolicy": "Always"}))),
        json!({"restartPolicy": null}),
        json!({"restartPolicy": "OnFailure"}),
        json!({"activeDeadlineSeconds": 5}),
        json!({"dnsPolicy": "default"}),
        json!({"hostname": "a.b"}),
        json!({"nodeSelector": {"a": "b c"}}),
        json!({"volumes": [{"name": "a"}]}),
        json!({"volumes": [{"name": "a_b"}]}),
        json!({"volumes": [{"name": "a"}, {"name": "a"}]}),
        json!({"volumes": [{"name": "a", "secret": {}}]}),
        json!({"volumes": [{"name": "a", "emptyDir": {}, "configMap": {"name": "c"}}]}),
        json!({"tolerations": [{"operator": "Exists"}]}),
        json!({"tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]}),
        json!({"tolerations": [{"effect": "NoSchedule"}]}),
    ];
    let volumes = json!([{"name": "data", "emptyDir": {}}]);
    let in_pod = |fields| json!({"volumes": volumes, "containers": [container(fields)]});
    of_container.into_iter().map(in_pod).chain(of_pod).collect()
}

/// Objects with a slip outside any pod spec, and what only looks like one.
fn other_variants() -> Vec<Value> {
    let changed = |kind, fields| merged(workload(kind, "", json!({})), fields);
    let spec = |kind, spec: Value| changed(kind, json!({"spec": spec}));
    let named = |kind, name: &str| workload(kind, name, json!({}));
    let labelled = |labels: Value| changed("Pod", json!({"metadata": {"labels": labels}}));
    let expression = |operator| json!({"selector": {"matchExpressions": [{"key": "app", "operator": operator, "values": ["app"]}]}});
    let ports = |ports: Value| {
        merged(
            service(json!({"ports": ports})),
            json!({"metadata": {"name": ""}}),
        )
    };
    let of = |kind, fields| object(kind, "", fields);
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let role = |group, resource, verb| {
        of(
            "Role",
            json!({"rules": [{"apiGroups": [group], "resources": [resource], "verbs": [verb]}]}),
        )
    };
    let binding = |kind, name| {
        of(
            "RoleBinding",
            json!({"roleRef": {"kind": kind, "name": name}}),
        )
    };
    let mounting = json!({"containers": [container(json!({"volumeMounts": [{"name": "own", "mountPath": "/a"}]}))]});
    let claiming = |claim: &Value| {
        let templates = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "own"}, "spec": claim}]}});
        merged(workload("StatefulSet", "", mounting.clone()), templates)
    };
    vec![
        named("Deployment", "Upper"),
        named("Deployment", &"a".repeat(100)),
        named("StatefulSet", "a.b"),
        named("Job", &"a".repeat(63)),
        named("Job", &"a".repeat(64)),
        named("CronJob", &"a".repeat(52)),
        named("CronJob", &"a".repeat(53)),
        merged(service(json!({})), json!({"metadata": {"name": "1st"}})),
        object("Role", "any:Thing", json!({})),
        labelled(json!({"helm.sh/chart": "fn-1.0.0+build"})),
        labelled(json!({"a/b/c": "d"})),
        labelled(json!({"a.b/C_d": ""})),
        changed(
            "Pod",
            json!({"metadata": {"annotations": {"A.b/c": "any text"}}}),
        ),
        changed(
            "Pod",
            json!({"metadata": {"annotations": {"a": "b".repeat(256 << 10)}}}),
        ),
        spec("Deployment", json!({"selector": null})),
        spec(
            "Deployment",
            json!({"selector": {"matchLabels": {"app": "other"}}}),
        ),
        spec("Deployment", expression("In")),
        spec("ReplicaSet", expression("NotIn")),
        spec("Deployment", json!({"replicas": -1})),
        spec(
            "Deployment",
            json!({"strategy": {"type": "Recreate", "rollingUpdate": {"maxSurge": 1}}}),
        ),
        spec("Job", json!({"selector": {"matchLabels": {"app": "app"}}})),
        spec(
            "Job",
            json!({"selector": {"matchLabels": {"app": "app"}}, "manualSelector": true}),
        ),
        spec("CronJob", json!({"schedule": "@daily"})),
        spec("CronJob", json!({"schedule": "0 0 3 * * *"})),
        claiming(&claim),
        ports(json!([])),
        ports(json!([{"port": 1}, {"port": 2}])),
        ports(json!([{"port": 1, "name": "a"}, {"port": 1, "name": "b"}])),
        ports(json!([{"port": 1, "name": "a"}, {"port": 1, "name": "b", "protocol": "UDP"}])),
        ports(json!([{"port": 1, "targetPort": "8080"}])),
        ports(json!([{"port": 1, "targetPort": 0}])),
        ports(json!([{"port": 1, "nodePort": 30001}])),
        merged(ports(json!([])), json!({"spec": {"clusterIP": "None"}})),
        of("ConfigMap", json!({"data": {"a/b": ""}})),
        of("ConfigMap", json!({"data": {".a": ""}})),
        of(
            "Secret",
            json!({"type": "kubernetes.io/tls", "stringData": {"tls.crt": ""}}),
        ),
        of(
            "Secret",
            json!({"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": ""}}),
        ),
        of(
            "Secret",
            json!({"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": "e30="}}),
        ),
        of("PersistentVolumeClaim", json!({"spec": claim})),
        of(
            "PersistentVolumeClaim",
            json!({"spec": merged(claim.clone(), json!({"accessModes": null}))}),
        ),
        of(
            "PersistentVolumeClaim",
            json!({"spec": merged(claim.clone(), json!({"resources": null}))}),
        ),
        role("", "pods/log", "get"),
        role("", "pods/exec", "create"),
        role("apps", "deployments", "*"),
        role("apps", "pods", "get"),
        of(
            "Role",
            json!({"rules": [{"resources": ["pods"], "verbs": ["get"]}]}),
        ),
        binding("Role", ACCOUNT),
        binding("ClusterRole", "cluster-admin"),
        binding("role", ACCOUNT),
    ]
}

/// Gives the agent's account its Role, and returns its user name.
fn add_account(cluster: &Cluster, namespace: &str) -> String {
    let place = format!("{namespace}/{ACCOUNT}");
    let verbs = [
        "get", "list", "watch", "create", "update", "patch", "delete",
    ];
    let core = "pods pods/log pods/status services configmaps secrets persistentvolumeclaims serviceaccounts";
    let rules = [
        ("", core),
        ("apps", "deployments replicasets statefulsets"),
        ("batch", "jobs cronjobs"),
        ("rbac.authorization.k8s.io", "roles rolebindings"),
    ];
    let rules = rules.map(|(group, resources)| {
        json!({"apiGroups": [group], "resources": Vec::from_iter(resources.split(' ')), "verbs": verbs})
    });
    let subjects = json!([{"kind": "ServiceAccount", "name": ACCOUNT}]);
    let binding = json!({"roleRef": {"kind": "Role", "name": ACCOUNT}, "subjects": subjects});
    cluster.put(&object("ServiceAccount", &place, json!({})));
    cluster.put(&object("Role", &place, json!({"rules": rules})));
    cluster.put(&object("RoleBinding", &place, binding));
    let user = format!("system:serviceaccount:{namespace}:{ACCOUNT}");
    eventually("the account's rights", || {
        cluster.as_user(&user).get("Role", &place).is_ok()
    });
    user
}

#[test]
fn validation_agrees_with_the_api_server() {
    let cluster = Cluster::start();
    cluster.namespace("plain");
    let agent = cluster.as_user(&add_account(&cluster, "plain"));
    let mut charts = vec![other_variants()];
    for kind in ["Pod", "Deployment", "StatefulSet", "Job", "CronJob"] {
        charts.push(
            pod_variants()
                .into_iter()
                .map(|fields| workload(kind, "", fields))
                .collect(),
        );
    }

    let mut verdicts = [0, 0];
    let mut differences = Vec::new();
    for mut chart in charts {
        for (index, object) in chart.iter_mut().enumerate() {
            if object["metadata"]["name"] == "" {
                object["metadata"]["name"] = format!("o{index}").into();
            }
        }
        let report = report(
            &["--feature-flags", "-EnforceHelmFunctionResourceLimits"],
            &chart,
        );
        for (index, sent) in chart.iter().enumerate() {
            let template = format!("fn/templates/{index}.yaml");
            let mut findings = list(&report["findings"]).iter();
            let ours = findings.find(|one| {
                one["template"] == template
                    && (one["severity"] == "error" || one["rule"] == "version")
            });
            let mut actual = agent.dry_run(&placed(sent, "plain")).map(drop);
            // The API server leaves part of a StatefulSet's template until it makes a pod.
            if sent["kind"] == "StatefulSet" && sent["spec"]["volumeClaimTemplates"].is_null() {
                let pod = object("Pod", "plain/made", sent["spec"]["template"].clone());
                actual = actual.and(cluster.dry_run(&pod).map(drop));
            }
            verdicts[usize::from(actual.is_ok())] += 1;
            if actual.is_ok() != ours.is_none() {
                differences.push(format!("{sent:.2000}\nactual: {actual:?}\nours: {ours:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert!(
        verdicts.iter().all(|count| *count > 60),
        "refused and stored: {verdicts:?}"
    );
}

/// A chart near the limits of an instance with 4 GPUs, 12 CPUs and 16Gi, and how many pods it runs.
fn any_chart(random: &mut fastrand::Rng) -> (Vec<Value>, usize) {
    let mut chart = Vec::new();
    let mut pods = 0;
    for index in 0..random.usize(2..5) {
        let mut any_container = |name: &str, gpus| {
            let resources = json!({
                "requests": {"cpu": "100m"},
                "limits": {
                    "cpu": format!("{}m", 250 * random.u32(1..8)),
                    "memory": format!("{}Mi", 512 * random.u32(1..6)),
                    "nvidia.com/gpu": random.u32(0..=gpus),
                },
            });
            container(json!({"name": name, "resources": resources}))
        };
        let sidecar = merged(
            any_container("sidecar", 0),
            json!({"restartPolicy": "Always"}),
        );
        let mut starters = vec![sidecar, any_container("init", 2)];
        let containers = [any_container("app", 2)];
        random.shuffle(&mut starters);
        starters.truncate(random.usize(0..=2));
        let kind = random
            .choice(["Pod", "Deployment", "ReplicaSet", "StatefulSet", "Job"])
            .unwrap();
        let name = format!("w{index}");
        let mut made = workload(
            kind,
            &name,
            json!({"initContainers": starters, "containers": containers}),
        );
        let mut copies = random.usize(0..4);
        match kind {
            "Pod" => copies = 1,
            "Job" => {
                made["spec"]["parallelism"] = copies.into();
                made["spec"]["completions"] = 2.into();
                copies = copies.min(2);
            }
            _ => made["spec"]["replicas"] = copies.into(),
        }
        // No kubelet makes a pod ready, which a StatefulSet would wait for.
        if kind == "StatefulSet" {
            made["spec"]["podManagementPolicy"] = "Parallel".into();
        }
        // Each controller gets labels of its own, or it would adopt another's pods.
        let relabelled = made
            .to_string()
            .replace(r#"{"app":"app"}"#, &json!({"app": name}).to_string());
        chart.push(serde_json::from_str(&relabelled).unwrap());
        pods += copies;
    }
    (chart, pods)
}

/// Charts with as many objects of one kind as fit, and with one more.
fn counted_charts() -> Vec<(Vec<Value>, usize)> {
    let idle = merged(
        workload("Deployment", "", json!({})),
        json!({"spec": {"replicas": 0}}),
    );
    let mut charts = Vec::new();
    for (model, most) in [
        (object("ConfigMap", "", json!({})), 17),
        (object("Secret", "", json!({})), 14),
        (idle, 10),
    ] {
        let numbered = |index| {
            merged(
                model.clone(),
                json!({"metadata": {"name": format!("o{index}")}}),
            )
        };
        charts.extend([most, most + 1].map(|count| ((0..count).map(numbered).collect(), 0)));
    }
    // `/validate` does not see a ReplicaSet, so it is the quota that refuses its pod.
    let unlimited = json!({"containers": [container(json!({"resources": null}))]});
    charts.push((vec![workload("ReplicaSet", "unlimited", unlimited)], 1));
    charts
}

/// Makes a function's namespace as the agent does, with its own objects and its quotas.
fn add_function(cluster: &Cluster, namespace: &str) {
    cluster.put(&function_namespace(namespace, "miniservice"));
    cluster.put(&metadata_config_map(
        namespace,
        json!({"labels": {"FUNCTION_ID": "f"}}),
    ));
    for (kind, name) in [("ConfigMap", "kube-root-ca.crt"), ("ConfigMap", "revision")] {
        cluster.put(&object(kind, &format!("{namespace}/{name}"), json!({})));
    }
    for number in 0..6 {
        cluster.put(&object(
            "Secret",
            &format!("{namespace}/nvcas-{number}"),
            json!({}),
        ));
    }
    // It stands for `utils` and the storage server.
    let limits = json!({"resources": {"limits": {"cpu": "4500m", "memory": "6Gi"}}});
    let spec = json!({"spec": {"containers": [container(limits)]}});
    cluster.put(&object("Pod", &format!("{namespace}/utils"), spec));
    let hard = json!({
        "requests.nvidia.com/gpu": 4,
        "requests.cpu": 12, "limits.cpu": 12, "requests.memory": "16Gi", "limits.memory": "16Gi",
        "configmaps": 20, "secrets": 20, "pods": 100, "count/deployments.apps": 10,
    });
    cluster.put(&object(
        "ResourceQuota",
        &format!("{namespace}/all"),
        json!({"spec": {"hard": hard}}),
    ));
}

#[test]
fn quotas_agree_with_the_api_server_and_its_controllers() {
    let flags = json!({"agent": {"featureFlags": ["EnforceHelmFunctionResourceLimits"]}});
    let release = Release::install(Cluster::start(), flags);
    release.wait_for_routes();
    let cluster = &release.cluster;
    let mut command = Command::new("kube-controller-manager");
    command
        .arg("--kubeconfig")
        .arg(&cluster.kubeconfig)
        .env("NO_PROXY", "*")
        .args([
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--controllers=resourcequota,deployment,replicaset,statefulset,job",
        ]);
    let _controllers = Process::spawn(&mut command, &cluster.path("controllers.log"));

    let mut random = fastrand::Rng::with_seed(1);
    let mut charts = counted_charts();
    charts.extend((0..32).map(|_| any_chart(&mut random)));
    let namespaces: Vec<_> = (0..charts.len())
        .map(|index| format!("sr-{index}"))
        .collect();
    for namespace in &namespaces {
        add_function(cluster, namespace);
    }

    let mut verdicts = [0, 0];
    for (namespace, (chart, pods)) in namespaces.iter().zip(&charts) {
        wait_for_count(cluster, namespace);
        let actual = deploy(cluster, namespace, chart, *pods);
        let instance = [
            "--instance-type",
            "A.GPU.H_4x",
            "--instance-resources",
            "cpu=12,memory=16Gi",
        ];
        let ours = report(&instance, chart);
        // No Job ends here.
        let needs_its_jobs_to_end = ours["findings"]
            .to_string()
            .contains("only if its Jobs end");
        let fits = ours["summary"]["refused"] == 0 && !needs_its_jobs_to_end;
        assert_eq!(
            fits,
            actual.is_ok(),
            "{actual:?}\n{}\n{}",
            ours["findings"],
            rendered(chart)
        );
        verdicts[usize::from(fits)] += 1;
    }
    assert!(
        verdicts.iter().all(|count| *count > 12),
        "over and within: {verdicts:?}"
    );
}

/// Waits until the quota counts NVCA's own objects. Its controller may have counted before it saw
/// them all, and counts again when the quota changes.
fn wait_for_count(cluster: &Cluster, namespace: &str) {
    let place = format!("{namespace}/all");
    let mut services = 20;
    until("the quota to be counted", || {
        let quota = cluster.get("ResourceQuota", &place).unwrap();
        if quota["status"]["hard"] != quota["spec"]["hard"] {
            return Err(quota);
        }
        let used = ["pods", "configmaps", "secrets", "count/deployments.apps"]
            .map(|name| &quota["status"]["used"][name]);
        if used == ["1", "3", "6", "0"] {
            return Ok(());
        }
        services += 1;
        cluster
            .patch(
                "ResourceQuota",
                &place,
                json!({"spec": {"hard": {"services": services}}}),
            )
            .unwrap();
        Err(quota)
    });
}

/// Creates a chart's objects, and waits until all its pods exist or a quota refuses something.
fn deploy(cluster: &Cluster, namespace: &str, chart: &[Value], pods: usize) -> Result<(), String> {
    for object in chart {
        let labelled = merged(
            placed(object, namespace),
            json!({"metadata": {"labels": {"FUNCTION_ID": "f"}}}),
        );
        if let Err(refusal) = cluster.create(&labelled) {
            assert!(refusal.contains("exceeded quota"), "{refusal}");
            return Err(refusal);
        }
    }
    until("every pod, or a refusal", || {
        let events = cluster.list("Event", namespace);
        let mut messages = events.iter().map(|event| event["message"].to_string());
        match messages.find(|text| text.contains("exceeded quota") || text.contains("failed quota"))
        {
            Some(refusal) => Ok(Err(refusal)),
            None if cluster.list("Pod", namespace).len() == 1 + pods => Ok(Ok(())),
            None => Err(events),
        }
    })
}
