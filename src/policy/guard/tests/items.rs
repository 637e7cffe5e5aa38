//! Each item: an object that has it, and the nearest one that passes.

use std::collections::BTreeSet;

use super::*;
use crate::admission::{Fact, Trouble};

struct Row {
    item: String,
    refused: Json,
    passes: Json,
}

fn row(item: &str, refused: Json, passes: Json) -> Row {
    Row {
        item: item.into(),
        refused,
        passes,
    }
}

/// A row whose two objects come from one function.
fn pair<T>(item: &str, make: impl Fn(T) -> Json, refused: T, passes: T) -> Row {
    row(item, make(refused), make(passes))
}

fn annotated(key: &str) -> Json {
    pod(json!({"metadata": {"annotations": {key: ""}}}))
}

fn secured(context: Json) -> Json {
    with_container(json!({"securityContext": context}))
}

fn tolerating(toleration: Json) -> Json {
    with_spec(json!({"tolerations": [toleration]}))
}

fn reserved_rows() -> Vec<Row> {
    let named = |name| pod(json!({"metadata": {"name": name}}));
    let map = |name| core("ConfigMap", name, json!({}));
    let owned = |(kind, name)| {
        pod(json!({"metadata": {"ownerReferences": [{"kind": kind, "name": name}]}}))
    };
    let labelled = |key: &str| pod(json!({"metadata": {"labels": {key: "x"}}}));
    let target = format!("{P}/byoo-metrics-egress-target");
    let job = "sr-1-cred-init";
    let mut rows = vec![
        pair("reserved/name", named, "utils", "utils-0"),
        pair("reserved/name", named, "nvcf-smb-server", "smb-server"),
        pair("reserved/name", map, "nvcf-miniservice-metadata", "utils"),
        pair("reserved/name", map, "nvcf-transport-trust-bundle", "trust"),
        pair(
            "reserved/name",
            map,
            "miniservice-revision-v12",
            "miniservice-revision",
        ),
        pair("reserved/owner", owned, ("Job", job), ("ReplicaSet", job)),
        pair("reserved/owner", owned, ("Job", job), ("Job", "cred-init")),
        pair(
            &format!("reserved/key:{target}"),
            labelled,
            &target,
            "target",
        ),
    ];
    let role = format!("{P}/pod-role");
    rows.push(pair(
        &format!("reserved/key:{role}"),
        labelled,
        &role,
        "pod-role",
    ));
    let keys = [
        format!("{P}/nvca-infra-object"),
        format!("{P}/enforcements"),
    ];
    for key in keys.iter().map(String::as_str).chain(["nvsnap.io/restore"]) {
        rows.push(pair(
            &format!("reserved/key:{key}"),
            annotated,
            key,
            "nvsnap.io.example/a",
        ));
    }
    rows
}

fn identity_rows() -> Vec<Row> {
    let labelled = |labels| pod(json!({"metadata": {"labels": labels}}));
    let mut rows = vec![pair(
        "identity/label:nca-id",
        labelled,
        json!({"nca-id": null}),
        json!({}),
    )];
    for key in crate::policy::guard::IDENTITY_LABELS {
        let own = identity()[key].as_str().unwrap_or_default().to_owned();
        let item = format!("identity/label:{key}");
        rows.push(pair(
            &item,
            labelled,
            json!({key: "other"}),
            json!({key: own}),
        ));
    }
    rows
}

fn host_rows() -> Vec<Row> {
    let volume = |source| with_spec(json!({"volumes": [source]}));
    let port = |number| with_container(json!({"ports": [{"hostPort": number}]}));
    let adding = |names| secured(json!({"capabilities": {"add": names}}));
    let privileged_init = |on| {
        let init = container(json!({"securityContext": {"privileged": on}}));
        with_spec(json!({"initContainers": [init]}))
    };
    let profile = |name| {
        let key = "container.apparmor.security.beta.kubernetes.io/app";
        pod(json!({"metadata": {"annotations": {key: name}}}))
    };
    let proc_mount = |kind| secured(json!({"procMount": kind}));
    let service = |addresses| {
        core(
            "Service",
            "s",
            json!({"spec": {"type": "LoadBalancer", "externalIPs": addresses}}),
        )
    };
    let memory = json!({"emptyDir": {"medium": "Memory"}});
    let harmless = json!(["cap_ipc_lock", "SYS_PTRACE", "CHOWN"]);
    let mut rows = vec![
        pair(
            "host/privileged",
            |on| secured(json!({"privileged": on, "runAsUser": 0})),
            true,
            false,
        ),
        pair("host/privileged", privileged_init, true, false),
        pair("host/hostPort", port, 80, 0),
        pair(
            "host/hostPath:/mnt",
            volume,
            json!({"hostPath": {"path": "/mnt"}}),
            memory.clone(),
        ),
        pair("host/gitRepo", volume, json!({"gitRepo": {}}), memory),
        pair(
            "host/capability:SYS_ADMIN",
            adding,
            json!(["cap_sys_admin"]),
            harmless.clone(),
        ),
        pair(
            "host/capability:ALL",
            adding,
            json!(["KILL", "ALL"]),
            harmless,
        ),
        pair("host/procMount", proc_mount, "Unmasked", "Default"),
        pair("host/appArmor", profile, "unconfined", "localhost/mine"),
        pair("host/appArmor", profile, "unconfined", "runtime/default"),
        pair("host/externalIPs", service, json!(["192.0.2.1"]), json!([])),
    ];
    let in_own_users = merged(
        proc_mount("Unmasked"),
        json!({"spec": {"hostUsers": false}}),
    );
    rows.push(row("host/procMount", proc_mount("Unmasked"), in_own_users));
    for key in [
        "io.katacontainers.config.hypervisor.kernel_params",
        "io.kubernetes.cri-o.Devices",
        "devices.crio.io",
        "devices.gke.io/container.app",
        "mounts.nri.io/pod",
        "devices.noderesource.dev",
        "org.systemd.property.ExecStartPre",
        "dev.gvisor.flag.debug",
    ] {
        rows.push(pair(
            &format!("host/annotation:{key}"),
            annotated,
            key,
            "henri.io/pod",
        ));
    }
    for field in ["hostNetwork", "hostPID", "hostIPC"] {
        rows.push(pair(
            &format!("host/{field}"),
            |on| with_spec(json!({field: on})),
            true,
            false,
        ));
    }
    let on_pod = |context| with_spec(json!({"securityContext": context}));
    for place in [secured as fn(Json) -> Json, on_pod] {
        for (item, field) in [
            ("host/seccomp", "seccompProfile"),
            ("host/appArmor", "appArmorProfile"),
        ] {
            let typed = |kind| place(json!({field: {"type": kind}}));
            rows.push(pair(item, typed, "Unconfined", "Localhost"));
        }
        for bad in [
            json!({"type": "spc_t"}),
            json!({"user": "u"}),
            json!({"role": "r"}),
        ] {
            let good = json!({"type": "container_kvm_t", "level": "s0"});
            rows.push(pair(
                "host/seLinux",
                |options| place(json!({"seLinuxOptions": options})),
                bad,
                good,
            ));
        }
    }
    rows
}

fn placement_rows() -> Vec<Row> {
    let class = |name| with_spec(json!({"priorityClassName": name}));
    let priority = |value| with_spec(json!({"priority": value}));
    let own = json!({"key": "nca-id", "value": "nca-a-nca"});
    let mut rows = vec![
        pair(
            "placement/nodeName",
            |name| with_spec(json!({"nodeName": name})),
            "n",
            "",
        ),
        pair("placement/priority", class, "system-node-critical", "high"),
        pair("placement/priority", priority, 1_000_000_001, 1_000_000_000),
    ];
    for other in [json!({"value": "nca-b-nca"}), json!({"operator": "Exists"})] {
        let other = merged(own.clone(), other);
        rows.push(pair(
            "placement/toleration:nca-id",
            tolerating,
            other,
            own.clone(),
        ));
    }
    for key in [
        "",
        "node-role.kubernetes.io/control-plane",
        "node-role.kubernetes.io/master",
        "node.kubernetes.io/unschedulable",
        "CriticalAddonsOnly",
    ] {
        let any_value = |key| tolerating(json!({"key": key, "operator": "Exists"}));
        rows.push(pair(
            &format!("placement/toleration:{key}"),
            any_value,
            key,
            "nvidia.com/gpu",
        ));
    }
    rows
}

fn limits_rows() -> Vec<Row> {
    let limited = |limits| with_container(json!({"resources": {"limits": limits}}));
    vec![
        pair(
            "limits/zero",
            limited,
            json!({"cpu": "0m"}),
            json!({"cpu": "1m"}),
        ),
        pair(
            "limits/zero",
            limited,
            json!({"memory": 0}),
            json!({"ephemeral-storage": 0}),
        ),
        pair(
            "limits/invalid",
            limited,
            json!({"memory": null}),
            json!({}),
        ),
        pair(
            "limits/invalid",
            limited,
            json!({"rdma/hca": 1}),
            json!({"rdma/hca": 0}),
        ),
    ]
}

fn token_rows() -> Vec<Row> {
    let automount = |field| {
        merged(
            with_token(),
            json!({"spec": {"automountServiceAccountToken": field}}),
        )
    };
    let projected = |(field, audience)| {
        let sources = json!([{"serviceAccountToken": {"audience": audience}}]);
        let volume = json!({"name": "t", "projected": {"sources": sources}});
        with_spec(json!({"automountServiceAccountToken": field, "volumes": [volume]}))
    };
    let secret = |kind| core("Secret", "s", json!({"type": kind}));
    vec![
        pair("token/automount", automount, Some(false), None),
        pair("token/automount", automount, Some(false), Some(true)),
        pair(
            "token/audience:vault",
            projected,
            (false, "vault"),
            (true, "vault"),
        ),
        pair("token/audience:", projected, (false, ""), (true, "")),
        pair(
            "token/secret",
            secret,
            "kubernetes.io/service-account-token",
            "Opaque",
        ),
    ]
}

fn bindings_rows() -> Vec<Row> {
    let binding = |subject| {
        let version = "rbac.authorization.k8s.io/v1";
        core(
            "RoleBinding",
            "b",
            json!({"apiVersion": version, "subjects": [subject]}),
        )
    };
    let account =
        |namespace: Option<&str>| json!({"kind": "ServiceAccount", "namespace": namespace});
    let anonymous = json!({"kind": "Group", "name": "system:unauthenticated"});
    vec![
        pair("bindings/subject", binding, anonymous, account(None)),
        pair(
            "bindings/subject",
            binding,
            account(Some("sr-2")),
            account(Some("sr-1")),
        ),
    ]
}

fn gpu_rows() -> Vec<Row> {
    let prefixed = |prefix| with_container(json!({"envFrom": [{"prefix": prefix}]}));
    let from_field = with_env(json!([{"name": DEVICES, "valueFrom": {"fieldRef": {}}}]));
    let mut rows = vec![
        pair("gpu/cdi", annotated, "cdi.k8s.io/gpu", "notcdi.k8s.io/gpu"),
        pair(
            "gpu/cdi",
            annotated,
            "nvidia.cdi.k8s.io/container.app",
            "a.io/cdi.k8s.io",
        ),
        pair(&format!("gpu/env:{DEVICES}"), prefixed, "NVIDIA_V", ""),
        pair(
            "gpu/env:NVIDIA_IMEX_CHANNELS",
            prefixed,
            "NVIDIA_IMEX_",
            "NVIDIA_DRIVER_",
        ),
        row(
            &format!("gpu/env:{DEVICES}"),
            from_field,
            with_env(json!([{"name": DEVICES}])),
        ),
    ];
    for name in [
        DEVICES,
        "NVIDIA_IMEX_CHANNELS",
        "NVIDIA_MIG_CONFIG_DEVICES",
        "NVIDIA_MIG_MONITOR_DEVICES",
    ] {
        let item = format!("gpu/env:{name}");
        let set_to = |value| with_env(json!([{"name": name, "value": value}]));
        rows.push(pair(&item, set_to, "0", "void"));
        rows.push(pair(&item, set_to, "all", "none"));
        for (kind, field) in [
            ("ConfigMap", "data"),
            ("Secret", "data"),
            ("Secret", "stringData"),
        ] {
            let holding = |key: &str| core(kind, "d", json!({field: {key: ""}}));
            rows.push(pair(&item, holding, name, "NVIDIA_DRIVER_CAPABILITIES"));
        }
    }
    rows
}

fn rows() -> impl Iterator<Item = Row> {
    let by_rule = [
        reserved_rows(),
        identity_rows(),
        host_rows(),
        placement_rows(),
        limits_rows(),
        token_rows(),
        bindings_rows(),
        gpu_rows(),
    ];
    by_rule.into_iter().flatten()
}

#[test]
fn each_item_is_refused_and_its_neighbour_passes() {
    for row in rows() {
        assert_eq!(
            guarded().refused_items(&row.refused),
            [&*row.item],
            "{}",
            row.refused
        );
        assert_eq!(
            guarded().decide(VALIDATE, &row.passes).outcome,
            Ok(None),
            "{}",
            row.passes
        );
    }
}

#[test]
fn every_item_has_a_row() {
    let name = |row: Row| row.item.split_inclusive(':').next().unwrap().to_owned();
    let mut covered = BTreeSet::from_iter(rows().map(name));
    // These take a stored object, so they are among the tests of updates.
    covered.extend(["reserved/write", "reserved/adopt"].map(String::from));
    let all = crate::finding::Item::ALL.iter().map(|item| item.about(""));
    assert_eq!(covered, BTreeSet::from_iter(all));
}

#[test]
fn each_item_passes_when_excepted_trusted_or_off_and_is_a_warning_in_warn_mode() {
    for Row { item, refused, .. } in rows() {
        let (rule, _) = item.split_once('/').unwrap();
        for lenient in [
            guarded().allowing(&[&item]),
            guarded().allowing(&[rule]),
            guarded().sent_by(AGENT),
            guarded().guard(json!({"rules": {rule: "off"}})),
            guarded().guard(json!({"mode": "off", "rules": {rule: "enforce"}})),
            guarded().request(json!({"namespace": "nvca-modelcache-init"})),
        ] {
            let decided = lenient.decide(VALIDATE, &refused);
            assert_eq!(
                (decided.outcome, decided.warnings),
                (Ok(None), vec![]),
                "{item}"
            );
        }
        let warned = guarded()
            .guard(json!({"rules": {rule: "warn"}}))
            .decide(VALIDATE, &refused);
        assert_eq!(warned.outcome, Ok(None));
        assert_has(&warned.warnings.concat(), &[&item]);
    }
}

#[test]
fn templates_are_judged_like_pods_but_for_what_only_a_pod_has() {
    let for_pods_alone = ["reserved/name", "reserved/owner", "identity/", "token/"];
    for row in rows().filter(|row| row.refused["kind"] == "Pod") {
        let is_all = row.refused["spec"]["containers"][0]["env"]
            == json!([{"name": DEVICES, "value": "all"}]);
        let is_exempt = is_all
            || for_pods_alone
                .iter()
                .any(|start| row.item.starts_with(start));
        let expected = Vec::from_iter((!is_exempt).then_some(&*row.item));
        for kind in ["Deployment", "ReplicaSet", "StatefulSet", "Job", "CronJob"] {
            let found = guarded().refused_items(&workload(kind, &row.refused));
            assert_eq!(found, expected, "{kind} of {}", row.refused);
        }
    }
}

#[test]
fn another_sender_is_judged_on_workloads_alone_and_may_omit_limits() {
    for row in rows() {
        let is_judged = row.refused["kind"] == "Pod" && row.item != "limits/invalid";
        for user in [CONTROLLER, "system:serviceaccount:sr-12:default"] {
            let found = guarded().sent_by(user).refused_items(&row.refused);
            assert_eq!(found, Vec::from_iter(is_judged.then_some(&*row.item)));
        }
        let own = guarded().sent_by("system:serviceaccount:sr-1:any");
        assert_eq!(own.refused_items(&row.refused), [row.item]);
    }
}

#[test]
fn a_denial_lists_each_finding_with_its_path_and_fix() {
    let pod = merged(
        secured(json!({"privileged": true})),
        json!({"spec": {"nodeName": "n"}}),
    );
    let template = "spec.jobTemplate.spec.template.spec";
    let parts = [
        format!(
            "host/privileged at {template}.containers[0].securityContext.privileged: remove it"
        ),
        format!("placement/nodeName at {template}.nodeName: remove it, and let the scheduler"),
    ];
    guarded().rejects(
        VALIDATE,
        &workload("CronJob", &pod),
        403,
        &[&parts[0], &parts[1]],
    );
}

#[test]
fn a_flood_of_warnings_is_cut_short_and_hides_no_refusal() {
    let names = Vec::from_iter((0..50_000).map(|number| format!("C{number}\n")));
    let pod = merged(
        secured(json!({"capabilities": {"add": names}})),
        json!({"spec": {"nodeName": "n"}}),
    );
    let decided = guarded()
        .guard(json!({"rules": {"host": "warn"}}))
        .decide(VALIDATE, &pod);
    assert_has(
        &decided.outcome.unwrap_err().message,
        &["placement/nodeName"],
    );
    assert_eq!(decided.warnings.len(), 101);
    assert_has(&decided.warnings[100], &["and 49900 more"]);
    assert!(!decided.warnings.concat().contains('\n'));
}

#[test]
fn a_toleration_that_the_metadata_has_passes() {
    let configured =
        json!({"key": "CriticalAddonsOnly", "operator": "Exists", "effect": "NoSchedule"});
    let metadata = json!({"tolerations": [merged(configured.clone(), json!({"value": ""}))]});
    let case = guarded().facts(|known| known.guard = facts(identity(), metadata, json!({})));
    case.accepts(VALIDATE, &tolerating(configured.clone()));
    let wider = tolerating(merged(configured, json!({"effect": null})));
    assert_eq!(
        case.refused_items(&wider),
        ["placement/toleration:CriticalAddonsOnly"]
    );
}

#[test]
fn limits_are_judged_by_the_namespace_and_the_agents_settings() {
    let unlimited = workload("Job", &with_container(json!({"resources": null})));
    let tasks = json!({"agent": {"featureFlags": "EnforceHelmTaskResourceLimits"}});
    let kata = json!({"cluster": {"attributes": "KataRuntimeIsolation"}});
    for (namespace, agent, is_enforced) in [
        (json!({"TASK_ID": "t"}), &tasks, true),
        (json!({"FUNCTION_ID": "f"}), &tasks, false),
        (json!({"TASK_ID": "t"}), &json!({}), false),
        (json!({}), &kata, true),
    ] {
        let case =
            guarded().facts(|known| known.guard = facts(namespace, json!({}), agent.clone()));
        assert_eq!(
            !case.refused_items(&unlimited).is_empty(),
            is_enforced,
            "{agent}"
        );
    }
    guarded()
        .facts(|known| known.guard.limits = None)
        .accepts(VALIDATE, &unlimited);
}

#[test]
fn only_an_enforced_rule_that_needs_a_missing_fact_denies_and_then_with_500() {
    let no_metadata = guarded()
        .facts(|known| known.guard.tolerations = super::super::Tolerations::of(None).into());
    let tolerant = tolerating(json!({"operator": "Exists"}));
    no_metadata.accepts(VALIDATE, &pod(json!({})));
    no_metadata.rejects(VALIDATE, &tolerant, 500, &["nvcf-miniservice-metadata"]);
    no_metadata.updating(&tolerant).accepts(VALIDATE, &tolerant);

    let refused = Trouble::Lasting("no permission".into());
    let no_namespace = guarded().facts(|known| known.guard.identity = Fact::Unknown(refused));
    let plain = pod(json!({}));
    let relabelled = pod(json!({"metadata": {"labels": {"nca-id": "other"}}}));
    let privileged = secured(json!({"privileged": true}));
    no_namespace.rejects(VALIDATE, &plain, 500, &["cannot read the Namespace"]);
    no_namespace.rejects(VALIDATE, &privileged, 403, &["host/privileged"]);
    no_namespace
        .clone()
        .updating(&plain)
        .rejects(VALIDATE, &relabelled, 500, &["nca-id"]);
    no_namespace
        .clone()
        .guard(json!({"mode": "warn"}))
        .accepts(VALIDATE, &plain);

    let exception = json!({"namespaceLabels": {"nca-id": "a"}, "allow": ["host", "token"]});
    let may_be_excepted = no_namespace.guard(json!({"exceptions": [exception]}));
    may_be_excepted.rejects(VALIDATE, &privileged, 500, &["host/privileged"]);
    may_be_excepted.rejects(MUTATE, &with_token(), 500, &["cannot read the Namespace"]);
}

#[test]
fn other_namespaces_and_ephemeral_containers_are_left_alone() {
    let labels = json!({WORKLOAD_TYPE: "pod_spec"});
    let elsewhere = guarded().facts(|known| known.guard = facts(labels, json!({}), json!({})));
    elsewhere.accepts(VALIDATE, &with_token());
    elsewhere.accepts(MUTATE, &with_token());
    let debugger = json!({"name": "debug", "securityContext": {"privileged": true}});
    guarded().accepts(
        VALIDATE,
        &with_spec(json!({"ephemeralContainers": [debugger]})),
    );
}
