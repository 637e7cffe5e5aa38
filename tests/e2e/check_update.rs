//! `check --from-values`, held against a real API server's forced server-side apply, and what differs from one rendering to the next.

use std::path::Path;

use serde_json::{Value, json};

use crate::check_charts::*;
use crate::support::cluster::{Cluster, scratch, write};
use crate::support::objects::{merged, object};

/// Each finding of the stage `update`, for a chart that goes from the `old` objects to the `new`.
fn update_findings(folder: &Path, old: &[Value], new: &[Value]) -> Vec<String> {
    let chart = write_chart(
        folder,
        "{{ range .Values.objects }}\n---\n{{ toYaml . }}\n{{ end }}",
    );
    let [old, new] = [("old.yaml", old), ("new.yaml", new)]
        .map(|(name, objects)| write(folder, name, json!({"objects": objects}).to_string()));
    let mut found = found_in(&format!("{chart} --from-values {old} -f {new}"), "");
    found.retain(|one| one.contains(" update/"));
    found
}

/// An object, and changes to it, of which some can be made and some cannot.
fn changes() -> Vec<(Value, Vec<Value>)> {
    let plain = |kind| workload(kind, "app", json!({}));
    let pod = |fields| json!({"spec": {"containers": [container(fields)]}});
    let template = |fields| json!({"spec": {"template": pod(fields)}});
    let relabelled = json!({"spec": {"selector": {"matchLabels": {"app": "b"}}, "template": {"metadata": {"labels": {"app": "b"}}}}});
    let claim = |size| json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}});
    let claims = |size| json!({"spec": {"volumeClaimTemplates": [merged(claim(size), json!({"metadata": {"name": "data"}}))]}});
    let role = |name| json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}});
    let data = || json!({"data": {"a": "Yg=="}});
    let image = || json!({"image": "app:2"});

    vec![
        (
            plain("Deployment"),
            vec![
                relabelled,
                template(image()),
                json!({"spec": {"replicas": 2}}),
            ],
        ),
        (
            merged(plain("StatefulSet"), claims("1Gi")),
            vec![
                claims("2Gi"),
                claims("1024Mi"),
                template(image()),
                json!({"spec": {"serviceName": "b"}}),
                json!({"spec": {"podManagementPolicy": "Parallel"}}),
                json!({"spec": {"podManagementPolicy": "OrderedReady"}}),
            ],
        ),
        (
            plain("Job"),
            vec![
                template(image()),
                json!({"spec": {"parallelism": 2}}),
                json!({"spec": {"completions": 2}}),
            ],
        ),
        (
            plain("Pod"),
            vec![pod(image()), pod(json!({"args": ["a"]}))],
        ),
        (
            service(json!({})),
            vec![
                json!({"spec": {"clusterIP": "None"}}),
                json!({"spec": {"selector": {"app": "b"}}}),
            ],
        ),
        (
            object("ConfigMap", "app", json!({"immutable": true})),
            vec![data(), json!({"metadata": {"labels": {"a": "b"}}})],
        ),
        (
            object("Secret", "app", json!({})),
            vec![
                data(),
                json!({"type": "example.com/other"}),
                json!({"type": "Opaque"}),
            ],
        ),
        (
            object("PersistentVolumeClaim", "app", claim("2Gi")),
            vec![claim("1Gi"), json!({"spec": {"storageClassName": "b"}})],
        ),
        (object("RoleBinding", "app", role("a")), vec![role("b")]),
    ]
}

#[test]
fn a_change_is_called_immutable_just_when_the_api_server_refuses_it() {
    let cluster = Cluster::start();
    cluster.namespace("fn");
    let folder = scratch();
    let apply = |object: &Value, more: &[&str]| {
        cluster.force_apply(&object.to_string(), &[&["-n", "fn"], more].concat())
    };
    let mut refusals = 0;

    for (old, changes) in changes() {
        apply(&old, &[]).ok();
        for change in changes {
            let new = merged(old.clone(), change.clone());

            let answer = apply(&new, &["--dry-run=server"]);
            let found = update_findings(folder.path(), std::slice::from_ref(&old), &[new]);

            assert_eq!(
                found.contains(&"error update/immutable".into()),
                answer.code != 0,
                "{} {change}: {}",
                old["kind"],
                answer.err
            );
            refusals += usize::from(answer.code != 0);
        }
    }
    assert!(refusals > 10, "{refusals}");
}

#[test]
fn an_object_that_is_no_longer_rendered_is_left_behind() {
    let map = |name| object("ConfigMap", name, json!({}));

    assert_eq!(
        update_findings(scratch().path(), &[map("a")], &[map("a"), map("b")]),
        NOTHING
    );
    assert_eq!(
        update_findings(scratch().path(), &[map("a")], &[map("b")]),
        ["warning update/left-behind"]
    );
}

#[test]
fn each_changed_deployment_needs_room_for_one_more_replica_set() {
    let six = |changed: usize| {
        Vec::from_iter((0..6).map(|number| {
            let image = if number < changed { "app:2" } else { "app:1" };
            workload(
                "Deployment",
                &format!("app-{number}"),
                json!({"containers": [container(json!({"image": image}))]}),
            )
        }))
    };

    assert_eq!(update_findings(scratch().path(), &six(0), &six(5)), NOTHING);
    assert_eq!(
        update_findings(scratch().path(), &six(0), &six(6)),
        ["error update/room"]
    );
}

#[test]
fn a_newer_field_an_unused_gpu_and_a_service_named_as_its_program_get_warnings() {
    let from_file = json!({"fileKeyRef": {"volumeName": "v", "path": "p", "key": "k"}});
    let variables = json!({"env": [{"name": "A", "valueFrom": from_file}]});
    let newer = deployment(
        json!({"containers": [container(variables)], "volumes": [{"name": "v", "emptyDir": {}}]}),
    );
    let named = merged(service(json!({})), json!({"metadata": {"name": "vllm"}}));

    assert_eq!(found("", &[newer]), ["warning decoding/newer-field"]);
    assert_eq!(
        found("--instance-type A.GPU.H_1x", &[deployment(json!({}))]),
        ["warning instance/no-gpu"]
    );
    assert_eq!(
        found(
            "",
            &[
                named,
                with_container(json!({"image": "vllm/vllm-openai:1"}))
            ]
        ),
        ["warning instance/service-link"]
    );
}

#[test]
fn a_name_that_changes_from_one_rendering_to_the_next_is_an_error_and_such_content_a_warning() {
    let folder = scratch();
    let found = |name: &str, value: &str| {
        let template = format!(
            "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a{name}\nstringData:\n  key: b{value}\n"
        );
        found_in(&write_chart(folder.path(), &template), "")
    };

    assert_eq!(found("{{ .Release.Name }}", ""), NOTHING);
    assert_eq!(
        found("{{ randAlphaNum 8 | lower }}", ""),
        ["error instance/random-name"]
    );
    assert_eq!(
        found("{{ now | date \"20060102\" }}", ""),
        ["error instance/random-name"]
    );
    assert_eq!(
        found("", "{{ randAlphaNum 8 }}"),
        ["warning instance/random-content"]
    );
}

#[test]
fn a_config_map_that_turns_the_proxy_off_gets_a_warning_if_a_container_takes_it_whole() {
    let map = |value| object("ConfigMap", "env", json!({"data": {"https_proxy": value}}));
    let taker = with_container(json!({"envFrom": [{"configMapRef": {"name": "env"}}]}));

    assert_eq!(
        found("", &[map(""), taker.clone()]),
        ["warning instance/proxy-variables"]
    );
    assert_eq!(found("", &[map("http://own.example"), taker]), NOTHING);
    assert_eq!(found("", &[map(""), deployment(json!({}))]), NOTHING);
}
