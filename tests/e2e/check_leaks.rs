//! A report of `check` goes into a public log, so it holds no Secret's value and no line from outside the repository.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::check_charts::write_chart;
use crate::support::assert_has;
use crate::support::cluster::{Cluster, scratch, write};
use crate::support::objects::{function_namespace, merged, metadata_config_map, pod};
use crate::support::process::webhook;

const FORMATS: [&str; 4] = ["text", "json", "sarif", "github"];

/// All that it prints, with `--verbose`.
fn said(path: &str, format: &str) -> String {
    let output = webhook(&["check", path, "--verbose", "-o", format], "");
    output.out + &output.err
}

#[test]
fn no_format_but_yaml_shows_a_secrets_value() {
    let secret =
        |rest: &str| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{rest}\n");
    let templates = [
        // The finding is on the first line of the next document.
        secret(
            "stringData:\n  a: hunter2\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: A}}",
        ),
        secret("stringData:\n  b c: {{ .Values.password | default \"hunter2\" }}"),
        secret("{{- $password := \"hunter2\" }}\ntype: 7\nstringData: {a: {{ $password }}}"),
        secret("stringdata:\n  a: hunter2"),
        secret("data:\n  a: hunter2!"),
        secret("stringData:\n  a: [hunter2]"),
        secret("stringData: hunter2"),
    ];
    let folder = scratch();
    for template in templates {
        let chart = write_chart(folder.path(), &template);
        for format in FORMATS {
            let said = said(&chart, format);
            assert!(!said.contains("hunter2"), "{said}");
            assert_has(said, &["map.yaml"]);
        }
    }

    let chart = write_chart(folder.path(), &secret("stringData: {a: hunter2}"));
    assert_has(said(&chart, "json"), &[r#""stringData":{"a":"(hidden)"}"#]);
    assert_has(said(&chart, "yaml"), &["a: hunter2"]);
}

#[test]
fn a_link_is_followed_only_within_the_repository() {
    let folder = scratch();
    let manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: Hunter2}\n";
    let outside = write(folder.path(), "outside.yaml", manifest);
    let repository = folder.path().join("repository");
    write(&repository, ".git/config", manifest);
    let inside = write(&repository, "shared/inside.yaml", manifest);
    let chart = write_chart(&repository, "");
    let plain = repository.join("plain").display().to_string();
    std::fs::create_dir(&plain).unwrap();

    let in_git = repository.join(".git/config").display().to_string();
    let plain_link = format!("{plain}/link.yaml");
    for (link, input) in [
        (&format!("{chart}/templates/link.yaml"), &chart),
        (&plain_link, &plain),
        (&plain_link, &plain_link),
    ] {
        for (target, is_read) in [(&outside, false), (&in_git, false), (&inside, true)] {
            symlink(target, link).unwrap();
            let said = said(input, "json");
            assert_eq!(said.contains("Hunter2"), is_read, "{said}");
            assert_eq!(
                said.contains("leads out of the repository"),
                !is_read,
                "{said}"
            );
            std::fs::remove_file(link).unwrap();
        }
    }

    symlink(&outside, format!("{chart}/result")).unwrap();
    assert_has(said(&chart, "text"), &["result is a link", ".helmignore"]);
    write(chart.as_ref(), ".helmignore", "result\n");
    assert!(!said(&chart, "text").contains("is a link"));
}

#[test]
fn no_format_shows_the_workers_token_from_a_live_cluster() {
    let cluster = Cluster::start();
    cluster.put(&function_namespace("sr-1", "miniservice"));
    cluster.put(&metadata_config_map(
        "sr-1",
        json!({"modelCacheInitEnv": {"WORKER_TOKEN": "hunter2"}}),
    ));
    let annotations = json!({
        "nvca.nvcf.nvidia.io/helm-ephemeral-model-cache-init-image": "init:1",
    });
    let asking = merged(
        pod("sr-1/p"),
        json!({"metadata": {"annotations": annotations}}),
    );

    for format in ["text", "json", "yaml"] {
        let line = [
            "nvca-webhook",
            "check",
            "--live",
            "--verbose",
            "--feature-flags=-EnforceHelmFunctionResourceLimits",
            "-o",
            format,
            "-",
        ];
        let said = cluster.run(&line, &asking.to_string()).ok();

        assert!(!said.contains("hunter2"), "{said}");
        assert_has(said, &["WORKER_TOKEN", "(hidden)"]);
    }
}
