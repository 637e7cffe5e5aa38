//! `check` on charts, stage by stage, without a cluster.

use std::process::Command;

use serde_json::{Value, json};

use crate::guard_fixtures::WORKLOAD_KINDS;
use crate::support::cluster::{scratch, write};
use crate::support::objects::{list, merged, object};
use crate::support::process::{Output, finish, run, webhook};
use crate::support::{assert_has, binary, project};

/// A container that every stage accepts, with `fields` on top.
pub fn container(fields: Value) -> Value {
    let context = json!({
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
        "runAsNonRoot": true,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let base = json!({
        "name": "app",
        "image": "app:1",
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
        "securityContext": context,
    });
    merged(base, fields)
}

/// A workload of any standard kind, with `fields` on top of its pod spec.
pub fn workload(kind: &str, name: &str, fields: Value) -> Value {
    let labels = json!({"app": "app"});
    let mut spec = json!({"containers": [container(json!({}))]});
    if kind.ends_with("Job") {
        spec["restartPolicy"] = "Never".into();
    }
    let template = json!({"metadata": {"labels": labels}, "spec": merged(spec, fields)});
    let spec = match kind {
        "Pod" => return object(kind, name, template),
        "Job" => json!({"template": template}),
        "CronJob" => {
            json!({"schedule": "0 3 * * *", "jobTemplate": {"spec": {"template": template}}})
        }
        _ => json!({"selector": {"matchLabels": labels}, "template": template}),
    };
    object(kind, name, json!({"spec": spec}))
}

pub fn service(fields: Value) -> Value {
    let spec = json!({"selector": {"app": "app"}, "ports": [{"port": 8000, "targetPort": "http"}]});
    object("Service", "entry", json!({"spec": merged(spec, fields)}))
}

/// As Helm prints a chart with one template for each object.
pub fn rendered(objects: &[Value]) -> String {
    let piece = |(index, object)| format!("---\n# Source: fn/templates/{index}.yaml\n{object}\n");
    objects.iter().enumerate().map(piece).collect()
}

pub fn deployment(fields: Value) -> Value {
    workload("Deployment", "app", fields)
}

pub fn with_container(fields: Value) -> Value {
    deployment(json!({"containers": [container(fields)]}))
}

pub fn check(options: &str, input: &str) -> Output {
    let args: Vec<_> = ["check"]
        .into_iter()
        .chain(options.split_whitespace())
        .collect();
    webhook(&args, input)
}

pub fn report(options: &str, input: &str) -> Value {
    let output = check(&format!("-o json {options}"), input);
    let report: Value = serde_json::from_str(&output.out).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["errors"], json!([]));
    let has_error = list(&report["findings"])
        .iter()
        .any(|one| one["severity"] == "error");
    assert_eq!(output.code, i32::from(has_error));
    report
}

/// Each finding as `severity stage/rule`. All but notes must say how to mend it.
pub fn found_in(options: &str, input: &str) -> Vec<String> {
    let brief = |finding: &Value| {
        assert!(
            finding["fix"].is_string() || finding["severity"] == "note",
            "{finding}"
        );
        let [severity, stage, rule] =
            ["severity", "stage", "rule"].map(|key| finding[key].as_str().unwrap());
        format!("{severity} {stage}/{}", rule.trim_start_matches('/'))
    };
    list(&report(options, input)["findings"])
        .iter()
        .map(brief)
        .collect()
}

pub fn found(options: &str, objects: &[Value]) -> Vec<String> {
    found_in(options, &rendered(objects))
}

pub const NOTHING: [&str; 0] = [];

#[test]
fn a_sound_chart_of_each_kind_has_no_warning_under_any_policy() {
    let mut chart = WORKLOAD_KINDS
        .map(|kind| workload(kind, "app", json!({})))
        .to_vec();
    chart.push(service(json!({})));
    for policy in [
        "",
        "--policy unrestricted",
        "--policy default",
        "--policy strict",
    ] {
        assert_eq!(
            found(&format!("--service entry:8000 {policy}"), &chart),
            ["note instance/job-update"]
        );
    }
}

#[test]
fn hooks_are_left_out_of_every_stage_and_count() {
    let hook = json!({"metadata": {"annotations": {"helm.sh/hook": "test"}}});
    let mut chart = vec![object("Ingress", "test", hook); 400];
    chart.push(deployment(json!({})));
    assert_eq!(found("", &chart), ["note hooks/left-out"]);
}

#[test]
fn documents_are_limited_in_number_and_size() {
    let chart = rendered(&[deployment(json!({}))]);
    let comments = |count| chart.clone() + &"---\n# nothing\n".repeat(count);
    assert_eq!(found_in("", &comments(300)), NOTHING);
    assert_eq!(found_in("", &comments(301)), ["error decoding/count"]);
    let after_empty_ones = chart.clone() + &"---\n".repeat(400) + &chart;
    assert!(found_in("", &after_empty_ones).contains(&"error decoding/count".into()));
    let in_a_row = found_in(
        "--policy default",
        &(service(json!({})).to_string() + &"{}".repeat(9_000)),
    );
    assert_eq!(in_a_row.len(), 300 + 1);
    let padded = |size| format!("{chart}---\n{}", "#".repeat(size));
    assert_eq!(found_in("", &padded(1_049_600)), NOTHING);
    assert_eq!(found_in("", &padded(1_049_601)), ["error decoding/size"]);
}

#[test]
fn findings_are_limited_for_an_object_and_for_a_chart() {
    let fields: Value = (0..500).map(|index| (format!("f{index}"), 0)).collect();
    let chart: Vec<_> = (0..150)
        .map(|index| object("ServiceAccount", &format!("a{index}"), fields.clone()))
        .collect();
    let found = found("", &chart);
    assert_eq!(found[200], "warning input/too-many");
    assert_eq!(found.last().unwrap(), "error input/too-many");
    assert!(found.len() < 20_500);
}

#[test]
fn a_field_of_the_wrong_type_is_refused_with_its_path_and_not_its_value() {
    let container = "spec.template.spec.containers[0]";
    for (object, path) in [
        (
            with_container(json!({"env": [{"name": "A", "value": 8000}]})),
            format!("{container}.env[0].value"),
        ),
        (
            with_container(json!({"ports": [{"containerPort": "80"}]})),
            format!("{container}.ports[0].containerPort"),
        ),
        (
            with_container(json!({"resources": {"limits": {"memory": "16GB"}}})),
            format!("{container}.resources.limits.memory"),
        ),
        (
            merged(
                deployment(json!({})),
                json!({"spec": {"replicas": 1_u64 << 31}}),
            ),
            "spec.replicas".into(),
        ),
        (
            service(json!({"ports": [{"port": 80, "targetPort": 1.5}]})),
            "spec.ports[0].targetPort".into(),
        ),
        (
            object("Secret", "key", json!({"data": {"a": "hunter2!"}})),
            "data.a".into(),
        ),
    ] {
        let said = check("", &rendered(&[object])).failed();
        assert_has(
            &said,
            &[
                "fn/templates/0.yaml",
                &format!("[decoding]: {path}: must be"),
                "fix: ",
            ],
        );
        assert!(!said.contains("hunter2"));
    }
    let whole = with_container(json!({"ports": [{"containerPort": 8080.0}], "args": [null]}));
    assert_eq!(found("", &[whole]), NOTHING);
}

#[test]
fn what_nvidia_drops_in_silence_gets_a_warning_with_the_nearest_name() {
    let chart = [
        deployment(json!({"nodeselector": {"a": "lost"}})),
        json!({"apiVersion": "v1", "Kind": "ConfigMap", "metadata": {"name": "lost"}}),
    ];
    let output = check("-o yaml", &rendered(&chart));
    assert_has(
        &output.err,
        &[
            "did you mean nodeSelector?",
            "it has Kind; did you mean kind?",
        ],
    );
    assert!(!output.ok().contains("lost"));
    assert_eq!(check("--warnings-as-errors", &rendered(&chart)).code, 1);
}

#[test]
fn lists_nameless_objects_and_other_kinds_are_refused() {
    let monitor = object(
        "ServiceMonitor",
        "m",
        json!({"apiVersion": "monitoring.coreos.com/v1"}),
    );
    let chart = [
        json!({"apiVersion": "v1", "kind": "List", "items": []}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "a-"}}),
        monitor.clone(),
    ];
    let refusals = [
        "error decoding/list",
        "error decoding/name",
        "error kinds/kind",
    ];
    assert_eq!(found("--policy unrestricted", &chart), refusals);
    assert_eq!(
        found(
            "--allow-kind monitoring.coreos.com/v2/ServiceMonitor",
            &chart
        ),
        refusals
    );
    let allowed = check(
        "--allow-kind monitoring.coreos.com/v1/ServiceMonitor",
        &monitor.to_string(),
    );
    assert_has(
        allowed.ok(),
        &[
            "Not checked:",
            "the ServiceMonitor and any pods that it makes",
        ],
    );
}

#[test]
fn the_agents_config_supplies_the_policy_and_the_extra_kinds() {
    let folder = scratch();
    let config = |policy: Value| {
        let file = json!({"cluster": {"validationPolicy": policy}}).to_string();
        format!("--config {}", write(folder.path(), "config.yaml", file))
    };
    let chart = [
        deployment(json!({"nodeName": "mine"})),
        object(
            "PodGroup",
            "g",
            json!({"apiVersion": "scheduling.run.ai/v2alpha2"}),
        ),
    ];
    let kinds = json!([{"group": "scheduling.run.ai", "version": "v2alpha2", "kind": "PodGroup"}]);
    let options = config(json!({"name": "Default", "allowedExtraKubernetesTypes": kinds}));
    assert_eq!(found(&options, &chart), ["warning rewrites/removed"]);
    assert_eq!(
        found(&format!("{options} --policy unrestricted"), &chart),
        NOTHING
    );
    let misspelt = check(&config(json!({"name": "default"})), &rendered(&chart));
    assert_has(misspelt.failed(), &["must be Default or Unrestricted"]);
}

#[test]
fn only_the_default_policy_rewrites_pod_specs() {
    let affinity = json!({"nodeAffinity": {}, "podAffinity": {}});
    let chart = rendered(&[deployment(
        json!({"nodeSelector": {"a": "b"}, "affinity": affinity}),
    )]);
    let spec = |options| {
        report(options, &chart)["results"][0]["object"]["spec"]["template"]["spec"].take()
    };
    assert_eq!(spec("")["nodeSelector"], json!({"a": "b"}));
    assert_eq!(spec(""), spec("--policy unrestricted"));
    let rewritten = json!({
        "affinity": {"podAffinity": {}},
        "automountServiceAccountToken": false,
        "containers": [container(json!({"securityContext": {"allowPrivilegeEscalation": false}}))],
    });
    assert_eq!(spec("--policy default"), rewritten);
    assert_eq!(spec("--policy strict"), rewritten);
}

#[test]
fn object_rules_refuse_under_strict_and_warn_once_without_a_policy() {
    let context = |fields: Value| with_container(json!({"securityContext": fields}));
    let on_pod = |fields: Value| deployment(json!({"securityContext": fields}));
    let token =
        json!({"name": "v", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}});
    for (object, rule) in [
        (service(json!({"type": "NodePort"})), "type"),
        (deployment(json!({"hostIPC": true})), "hostIPC"),
        (
            deployment(json!({"automountServiceAccountToken": true})),
            "automountServiceAccountToken",
        ),
        (deployment(json!({"volumes": [{"name": "v"}]})), "volumes"),
        (deployment(json!({"volumes": [token]})), "volumes"),
        (
            with_container(json!({"ports": [{"containerPort": 1, "hostPort": 1}]})),
            "hostPort",
        ),
        (context(json!({"capabilities": null})), "capabilities"),
        (
            context(json!({"capabilities": {"add": ["IPC_LOCK"]}})),
            "capabilities",
        ),
        (context(json!({"privileged": true})), "privileged"),
        (
            context(json!({"allowPrivilegeEscalation": true})),
            "allowPrivilegeEscalation",
        ),
        (
            context(json!({"readOnlyRootFilesystem": null})),
            "readOnlyRootFilesystem",
        ),
        (
            context(json!({"runAsNonRoot": null, "runAsUser": 1000})),
            "runAsNonRoot",
        ),
        (context(json!({"seccompProfile": null})), "seccompProfile"),
        (on_pod(json!({"runAsUser": 0})), "runAsUser"),
        (
            on_pod(json!({"appArmorProfile": {"type": "Unconfined"}})),
            "appArmorProfile",
        ),
        (
            on_pod(json!({"seLinuxOptions": {"type": "spc_t"}})),
            "seLinuxOptions",
        ),
    ] {
        let chart = [object];
        // No kubelet would start it either.
        let also = (rule == "runAsUser").then_some("warning instance/root");
        let refusal = format!("error object-rules/{rule}");
        assert_eq!(
            found("--policy strict", &chart),
            Vec::from_iter([&*refusal].into_iter().chain(also))
        );
        assert_eq!(found("--policy default", &chart), Vec::from_iter(also));
        assert_eq!(
            found("", &chart),
            Vec::from_iter(also.into_iter().chain(["warning object-rules/strict"]))
        );
    }
    let overridden =
        on_pod(json!({"runAsNonRoot": false, "seccompProfile": {"type": "Unconfined"}}));
    assert_eq!(found("--policy strict", &[overridden]), NOTHING);
}

#[test]
fn the_entry_service_must_lead_to_a_declared_port() {
    let pod_index = json!({"selector": {"apps.kubernetes.io/pod-index": "0"}});
    let target = |port: Value| json!({"ports": [{"port": 8000, "targetPort": port}]});
    let verdict = |options: &str, kind, fields: &Value| {
        let chart = [service(fields.clone()), workload(kind, "app", json!({}))];
        found(options, &chart).join(", ")
    };
    for (entry, kind, fields, expected) in [
        ("other:8000", "Pod", json!({}), "error entry-service/name"),
        ("entry:9000", "Pod", json!({}), "error entry-service/port"),
        (
            "entry:8000",
            "Pod",
            json!({"selector": {"app": "x"}}),
            "error entry-service/selector",
        ),
        (
            "entry:8000",
            "Deployment",
            pod_index.clone(),
            "error entry-service/selector",
        ),
        ("entry:8000", "StatefulSet", pod_index, ""),
        ("entry:8000", "Pod", target(json!(8080)), ""),
        (
            "entry:8000",
            "Pod",
            target(json!(9999)),
            "error entry-service/target",
        ),
        (
            "other:8000 --allow-kind a.b/v1/C",
            "Pod",
            json!({}),
            "warning entry-service/name",
        ),
        (
            "entry:9000 --allow-kind a.b/v1/C",
            "Pod",
            json!({}),
            "error entry-service/port",
        ),
    ] {
        assert_eq!(
            verdict(&format!("--policy strict --service {entry}"), kind, &fields),
            expected
        );
        let muted = verdict(
            &format!("--policy default --service {entry}"),
            kind,
            &fields,
        );
        // Kubernetes routes to a number that no container declares.
        let is_routed =
            fields["ports"][0]["targetPort"].is_number() && expected.ends_with("target");
        assert_eq!(
            muted,
            if is_routed {
                String::new()
            } else {
                expected.replace("error", "warning")
            }
        );
    }
    let leader = json!({"selector": {"statefulset.kubernetes.io/pod-name": "app-0"}});
    let under = |policy| {
        verdict(
            &format!("--policy {policy} --service entry:8000"),
            "StatefulSet",
            &leader,
        )
    };
    assert_eq!(
        ["strict", "unrestricted"].map(under),
        ["error entry-service/selector", ""]
    );
}

#[test]
fn the_agent_refuses_bad_images_and_skips_taken_names() {
    let untagged = with_container(json!({"image": "app:"}));
    assert_eq!(
        found("", std::slice::from_ref(&untagged)),
        ["error images/reference"]
    );
    let fields = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": "{}"}});
    let pull_secret = object("Secret", "workload-own", fields);
    assert_eq!(
        found("", &[pull_secret, untagged]),
        ["warning images/reference"]
    );

    let chart = [
        service(json!({})),
        service(json!({"ports": null})),
        workload("Pod", "utils", json!({})),
    ];
    assert_eq!(found("", &chart), ["warning agent/name-taken"; 2]);
    assert_eq!(list(&report("", &rendered(&chart))["results"]).len(), 1);

    let named = deployment(json!({"serviceAccountName": "own"}));
    assert_eq!(
        found("", std::slice::from_ref(&named)),
        ["warning api-server/service-account"]
    );
    assert_eq!(
        found("", &[named, object("ServiceAccount", "own", json!({}))]),
        NOTHING
    );
}

pub fn workload_config(text: &str) -> Value {
    object(
        "ConfigMap",
        "nvcf-workload-config",
        json!({"data": {"config.yaml": text}}),
    )
}

#[test]
fn the_workload_config_is_read_and_never_created() {
    for (text, expected) in [
        ("", ""),
        ("featureFlags: {StatusByWorkerReadiness: true}", ""),
        (
            "featureFlags: {statusByWorkerReadiness: true}",
            "warning workload-config/ignored",
        ),
        (
            "featureFlags: {StatusByWorkerReadiness: 'true'}",
            "error workload-config/invalid",
        ),
        (
            "featureFlags: [StatusByWorkerReadiness]",
            "error workload-config/invalid",
        ),
        ("just text", "error workload-config/invalid"),
        ("a: [", "error workload-config/invalid"),
    ] {
        let mut chart: Vec<_> = (0..16)
            .map(|n| object("ConfigMap", &format!("c{n}"), json!({})))
            .collect();
        chart.push(workload_config(text));
        assert_eq!(found("", &chart).join(", "), expected, "{text}");
    }
}

#[test]
fn quotas_follow_the_flags_and_say_what_they_assume() {
    let gpus = json!({"resources": {"limits": {"nvidia.com/gpu": 2}}});
    let spec = json!({"spec": {"replicas": 2, "strategy": {"type": "Recreate"}}});
    let chart = [merged(with_container(gpus), spec)];
    for (options, expected) in [
        ("--instance-type A.GPU.H_2x", "error quotas/max-gpus"),
        ("--instance-type A.GPU.H_2x.x2", ""),
        (
            "--instance-type A.GPU.H_2x --attributes KataRuntimeIsolation",
            "error quotas/max-gpus",
        ),
        (
            "--instance-type A.GPU.H_2x --attributes TimeSlicingGPUEnabled",
            "",
        ),
        (
            "--instance-type A.GPU.H_2x --feature-flags -HelmResourceConstraints",
            "",
        ),
        ("--instance-resources cpu=6500m,memory=8Gi", ""),
        (
            "--instance-resources cpu=6,memory=6Gi --feature-flags -HelmSharedStorage",
            "",
        ),
        (
            "--instance-resources cpu=6499m",
            "error quotas/max-resources",
        ),
        (
            "--instance-resources cpu=1750m --feature-flags InfraResourceOverhead",
            "",
        ),
        (
            "--instance-resources cpu=1749m --feature-flags InfraResourceOverhead",
            "error quotas/max-resources",
        ),
        (
            "--instance-resources cpu=1 --feature-flags -EnforceHelmFunctionResourceLimits",
            "",
        ),
        (
            "--instance-resources cpu=1 --task --feature-flags -EnforceHelmTaskResourceLimits",
            "",
        ),
        (
            "--instance-resources cpu=1 --task",
            "error quotas/max-resources",
        ),
    ] {
        assert_eq!(found(options, &chart).join(", "), expected, "{options}");
    }
    let over = report("--instance-resources cpu=1", &rendered(&chart));
    assert_has(
        over["findings"][0]["assumption"].to_string(),
        &["limits are enforced"],
    );

    let lenient = workload_config("featureFlags: {StatusByWorkerReadiness: true}");
    let lenient = found("--instance-type A.GPU.H_2x", &[chart[0].clone(), lenient]);
    assert_eq!(lenient, ["warning quotas/max-gpus"]);
    let rolling = [merged(
        chart[0].clone(),
        json!({"spec": {"strategy": null}}),
    )];
    assert_eq!(
        found("--instance-type A.GPU.H_4x", &rolling),
        ["warning quotas/max-gpus"]
    );
}

#[test]
fn the_pods_of_leader_worker_sets_and_ray_clusters_are_checked() {
    let template = |limits: Value| json!({"spec": {"containers": [container(json!({"resources": {"limits": limits}}))]}});
    let gpu = template(json!({"nvidia.com/gpu": 1}));
    let set = json!({"replicas": 2, "leaderWorkerTemplate": {"size": 3, "leaderTemplate": template(json!({})), "workerTemplate": gpu}});
    let workers = json!([{"groupName": "gpu", "replicas": 2, "numOfHosts": 2, "template": gpu}]);
    let ray =
        json!({"headGroupSpec": {"template": template(json!({}))}, "workerGroupSpecs": workers});
    for (version, kind, spec) in [
        ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", set),
        ("ray.io/v1", "RayCluster", ray),
    ] {
        let chart = [object(
            kind,
            "app",
            json!({"apiVersion": version, "spec": spec}),
        )];
        let options = format!("--allow-kind {version}/{kind} --instance-type A.GPU.H");
        assert_eq!(found(&format!("{options}_4x"), &chart), NOTHING);
        assert_eq!(
            found(&format!("{options}_3x"), &chart),
            ["error quotas/max-gpus"]
        );
        let unlimited = rendered(&chart).replace(r#""cpu":"1","#, "");
        assert_eq!(
            found_in(&format!("{options}_4x"), &unlimited),
            ["error quotas/max-resources"; 2]
        );
        let pod = &report("", &chart[0].to_string())["results"][2];
        assert_eq!(pod["changes"][0]["route"], "/mutate-miniservice");
    }
}

#[test]
fn the_guard_is_applied_on_request() {
    let sound = [deployment(json!({}))];
    assert_eq!(found("--guard", &sound), NOTHING);
    assert_eq!(found("--guard --task", &sound), NOTHING);
    let pod = &report("--guard", &rendered(&sound))["results"][1]["object"]["spec"];
    assert!(list(&pod["volumes"]).is_empty());
    assert_eq!(
        pod["containers"][0]["env"],
        json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}])
    );

    let greedy = deployment(json!({"hostPID": true, "nodeName": "mine"}));
    let refusals = ["error guard/host/hostPID", "error guard/placement/nodeName"];
    assert_eq!(found_in("--guard", &greedy.to_string()), refusals);
    assert_eq!(
        found(
            "--guard --policy unrestricted",
            std::slice::from_ref(&greedy)
        ),
        refusals
    );
    assert_eq!(found("--policy unrestricted", &[greedy]), NOTHING);
}

#[test]
fn sixty_objects_fit_one_screen_and_quiet_lists_every_problem() {
    let mut chart = Vec::new();
    for index in 0..60 {
        let careless = json!({"securityContext": null, "resources": null, "enviroment": []});
        let kind = ["Pod", "Deployment", "Job"][index % 3];
        chart.push(workload(
            kind,
            &format!("w{index}"),
            json!({"containers": [container(careless)]}),
        ));
    }
    let said = check("--policy strict", &rendered(&chart)).failed();
    assert!(said.lines().count() <= 40, "{said}");
    assert_has(
        said,
        &[
            "readOnlyRootFilesystem",
            "will not deploy",
            "(--quiet lists all)",
        ],
    );
    let quiet = check("--quiet", &rendered(&chart)).failed();
    assert_eq!(quiet.matches("refused by /validate").count(), 60);
    assert!(!quiet.contains("Assumed") && !quiet.contains("Objects:"));
    assert_eq!(
        check("--quiet", &rendered(&[deployment(json!({}))])).ok(),
        ""
    );
}

#[test]
fn formats_for_ci_keep_a_charts_text_as_text() {
    let hostile = object(
        "Ingress",
        "a\n::error::%0A",
        json!({"apiVersion": "networking.k8s.io/v1"}),
    );
    let chart = rendered(&[hostile]).replace("0.yaml", "a, b:c.yaml");
    let annotations = check("-o github --quiet", &chart).failed();
    assert_eq!(annotations.lines().count(), 1);
    let start = "::error file=fn/templates/a%2C b%3Ac.yaml,line=1,title=kinds/kind::";
    assert_has(annotations, &[start, "%250A", "Fix: remove it"]);

    let sarif =
        |input: &str| -> Value { serde_json::from_str(&check("-o sarif", input).out).unwrap() };
    let run = &sarif(&chart)["runs"][0];
    let [rule] = list(&run["tool"]["driver"]["rules"]) else {
        panic!("{run}")
    };
    assert_eq!(rule["id"], "kinds/kind");
    assert_has(
        rule["shortDescription"].to_string(),
        &["neither standard nor allowed"],
    );
    assert_eq!(run["results"][0]["level"], "error");
    let location = &run["results"][0]["locations"][0]["physicalLocation"];
    assert_eq!(
        location["artifactLocation"]["uri"],
        "fn/templates/a%2C%20b%3Ac.yaml"
    );
    assert_eq!(
        sarif(&rendered(&[service(json!({}))]))["runs"][0]["results"],
        json!([])
    );
    assert_eq!(
        sarif("")["runs"][0]["results"][0]["ruleId"],
        "input/unreadable"
    );
}

#[test]
fn files_of_one_rendering_are_one_chart_and_two_renderings_are_two() {
    let folder = scratch();
    let entry = write(folder.path(), "entry.yaml", rendered(&[service(json!({}))]));
    let app = rendered(&[deployment(json!({}))]).replace("0.yaml", "app.yaml");
    let app = write(folder.path(), "app.yaml", app);
    assert_eq!(
        found_in(
            &format!("--policy strict --service entry:8000 {entry} {app}"),
            ""
        ),
        NOTHING
    );
    assert_eq!(found_in(&format!("{app} {app}"), ""), NOTHING);

    let backend = std::fs::read_to_string(project("examples/nvcfbackend.yaml")).unwrap();
    let backend = format!("# Source: operator/templates/backend.yaml\n{backend}");
    assert_eq!(found_in("", &backend), ["error kinds/kind"]);
    assert_eq!(found_in("--no-chart", &backend), NOTHING);
}

pub fn write_chart(folder: &std::path::Path, template: &str) -> String {
    write(
        folder,
        "fn/Chart.yaml",
        "apiVersion: v2\nname: fn\nversion: 1.0.0\n",
    );
    write(folder, "fn/templates/map.yaml", template);
    folder.join("fn").display().to_string()
}

#[test]
fn a_folder_or_an_archive_is_rendered_as_nvidia_would() {
    let folder = scratch();
    let template = "apiVersion: v1
kind: ConfigMap
metadata: {name: '{{ .Release.Name }}-{{ .Release.Namespace }}'}
data: {port: {{ .Values.port }}, task: '{{ .Values.nvctTaskId }} {{ .Values.nvctResultsDir }}'}
";
    let chart = write_chart(folder.path(), template);
    let values = write(
        folder.path(),
        "a,b.yaml",
        "port: eighty\nnvctTaskId: own\nnvctResultsDir: ''",
    );
    let place = folder.path().display().to_string();
    run("helm", ["package", &chart, "-d", &place], "").ok();
    for input in [&chart, &format!("{place}/fn-1.0.0.tgz")] {
        let object =
            &report(&format!("{input} --task --values {values}"), "")["results"][0]["object"];
        assert_eq!(object["metadata"]["name"], "mini-service-sr-example");
        assert_eq!(
            object["data"],
            json!({"port": "eighty", "task": "own /var/task/results"})
        );
        let said = check(&format!("{input} -f {values} --set port=80"), "").failed();
        assert_has(
            said,
            &["fn/templates/map.yaml", "data.port: must be a string"],
        );
    }

    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1"});
    let definition = object("CustomResourceDefinition", "a.b.c", definition).to_string();
    let path = write(folder.path(), "fn/crds/a.yaml", definition);
    assert_eq!(report(&chart, "")["findings"][0]["template"], path);

    write_chart(
        folder.path(),
        "{{ required \"give a token\" .Values.token }}",
    );
    let broken = check(&chart, "");
    assert_eq!(broken.code, 2);
    assert_has(broken.out, &["does not render", "give a token"]);
    let without_helm = finish(
        Command::new(binary())
            .args(["check", &chart])
            .env("PATH", &place),
        "",
    );
    assert_has(without_helm.failed(), &["no helm on PATH"]);
    let piped = check("--set a=b", &rendered(&[service(json!({}))]));
    assert_has(piped.failed(), &["need a chart's folder or archive"]);
}

#[test]
fn scalars_have_the_types_that_helm_gives_them() {
    let scalars = "y Y yes yEs on ON oN n No off true TRUE tRUE null Null ~ nil 1 -1 +1 007 0644 089 \
        0o17 0O17 0x1F 0X1f -0x1f 0xg 0b101 -0b11 1_000 1__0 _1 1_ 1e3 1E3 1e+3 1e e3 1.5 1. .5 -.5 \
        1.2.3 1_0.5 12:30 2024-01-01 inf +inf nan Infinity 1e999 0x 0 -0 0.0 1,000 = 1Gi 500m + . \
        9007199254740993 99999999999999999999";
    let lines: String = scalars
        .split(' ')
        .map(|scalar| format!("- {scalar}\n"))
        .collect();
    let folder = scratch();
    let chart = write_chart(folder.path(), "scalars: {{ toJson .Values.scalars }}");
    let values = write(folder.path(), "values.yaml", format!("scalars:\n{lines}"));
    let printed = run("helm3", ["template", &chart, "-f", &values], "").ok();
    let helms: Value = serde_json::from_str(printed.split_once("scalars:").unwrap().1).unwrap();

    let object = format!("apiVersion: a.b/v1\nkind: C\nmetadata: {{name: c}}\nscalars:\n{lines}");
    let ours = &report("", &object)["results"][0]["object"]["scalars"];
    // Helm keeps every number as a float.
    let as_helm = |value: &Value| value.as_f64().map_or(value.clone(), |number| json!(number));
    assert_eq!(list(ours).len(), list(&helms).len());
    for ((ours, helms), scalar) in list(ours).iter().zip(list(&helms)).zip(scalars.split(' ')) {
        assert_eq!(as_helm(ours), as_helm(helms), "{scalar}");
    }
}

#[test]
fn the_example_chart_deploys_and_the_action_reports_on_it() {
    let folder = scratch();
    let sarif = folder.path().join("not/there/check.sarif");
    let two = write(folder.path(), "two replicas.yaml", "replicas: 2");
    let action = |values: &str| {
        let mut script = Command::new(project("action/run"));
        script.current_dir(project("")).envs([
            ("NVCA_WEBHOOK", &*binary()),
            ("CHART", "examples/chart"),
            ("VALUES", values),
            ("POLICY", "strict"),
            ("SERVICE", "entrypoint:8000"),
            ("INSTANCE_TYPE", "AWS.GPU.H100_1x"),
            ("OPTIONS", "--guard\n--warnings-as-errors"),
        ]);
        finish(script.env("SARIF_FILE", &sarif), "")
    };
    assert!(!action("").ok().contains("::"));
    let refused = action(&format!("{two}\n"));
    assert_eq!(refused.code, 1);
    assert_has(
        refused.out,
        &["::error file=examples/chart/templates/deployment.yaml,"],
    );
    assert_has(
        std::fs::read_to_string(&sarif).unwrap(),
        &["quotas/max-gpus"],
    );
}
