//! `check` in an author's repository: the lines that it shows, what silences it, its file, and pre-commit.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::check_charts::*;
use crate::support::chart::HELMS;
use crate::support::cluster::{scratch, write};
use crate::support::objects::{list, merged, object};
use crate::support::process::{Output, finish, run};
use crate::support::{assert_has, binary, project};

const TEMPLATE: &str = "{{- /* A comment renders nothing. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: first
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}
spec:
  containers:
    - name: app
      image: app:1
      imagePullPolicy: {{ .Values.pull | default \"Always\" }}
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
";

fn sound_chart(folder: &Path) -> String {
    write(
        folder,
        "fn/values.yaml",
        "resources: {limits: {cpu: 1, memory: 1Gi}}",
    );
    write_chart(folder, TEMPLATE)
}

fn in_folder(folder: &Path, line: &str) -> Output {
    finish(
        Command::new(binary())
            .arg("check")
            .args(line.split(' '))
            .current_dir(folder),
        "",
    )
}

#[test]
fn a_finding_shows_its_line_in_the_template_or_else_as_rendered() {
    let folder = scratch();
    sound_chart(folder.path());
    let said = |line: &str| in_folder(folder.path(), line).failed();
    assert_has(
        said("fn --set pull=always"),
        &[
            "(api-server/unsupported)\n    13 |     - name: app",
            "15 |       imagePullPolicy: {{ .Values.pull | default \"Always\" }}\n       |       ^",
        ],
    );
    assert_has(
        said("fn --set pull=always -o github"),
        &["file=fn/templates/map.yaml,line=15,"],
    );
    assert_has(
        said("fn --set pull=always -o sarif"),
        &[r#""startLine":15"#],
    );

    // No line of the template has this field, so the annotation goes to the one that holds it.
    assert_has(
        said("fn --set resources.limits.gpu=1"),
        &["^ as rendered", "|           gpu: 1"],
    );
    assert_has(
        said("fn --set resources.limits.gpu=1 -o github"),
        &["file=fn/templates/map.yaml,line=16,"],
    );

    let plain = in_folder(&project(""), "examples/no-limits.yaml -o json");
    let location =
        &serde_json::from_str::<serde_json::Value>(&plain.out).unwrap()["findings"][0]["location"];
    let text = std::fs::read_to_string(project("examples/no-limits.yaml")).unwrap();
    assert_has(
        text.lines()
            .nth(location["line"].as_u64().unwrap() as usize - 1)
            .unwrap(),
        &["name:"],
    );
}

#[test]
fn the_lines_around_a_finding_show_no_credential() {
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:\n  a: |\n    hunter2\n  b c: hunter2\n  d: \"x\n   hunter2\"\n";
    let variable = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  containers:\n  - name: a\n    args: [--key=hunter2]\n    env:\n    - name: a=b\n      value: hunter2\n";
    let folder = scratch();
    for text in [secret, variable] {
        for said in [
            check("--policy unrestricted", text),
            check(&write_chart(folder.path(), text), ""),
        ] {
            let said = said.failed();
            assert!(said.contains('…') && !said.contains("hunter2"), "{said}");
        }
    }
}

#[test]
fn an_annotation_always_names_a_file_that_exists() {
    let folder = scratch();
    let root = folder.path();
    sound_chart(root);
    let files = |line: &str| {
        let said = in_folder(root, &format!("fn -o github {line}")).failed();
        Vec::from_iter(said.lines().filter_map(|line| {
            Some(
                line.split_once("file=")?
                    .1
                    .split_once(",title")?
                    .0
                    .to_owned(),
            )
        }))
    };
    assert_eq!(
        files("--policy strict --service absent:1").last().unwrap(),
        "fn/Chart.yaml,line=1"
    );

    write(
        root,
        "fn/Chart.yaml",
        "apiVersion: v2\nname: fn\nversion: 1.0.0\ndependencies: [{name: sub, version: 1.0.0, alias: other}]",
    );
    write(
        root,
        "fn/charts/a-folder/Chart.yaml",
        "apiVersion: v2\nname: sub\nversion: 1.0.0\n",
    );
    let template = "fn/charts/a-folder/templates/a.yaml";
    write(
        root,
        template,
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: Upper\n",
    );
    assert_eq!(files("--policy default"), [format!("{template},line=4")]);
    write(root, template, "\n{{ fail \"no\" }}");
    assert_eq!(files("--policy default"), [format!("{template},line=2")]);
}

#[test]
fn a_warning_can_be_silenced_and_a_refusal_cannot() {
    let classy = deployment(json!({"runtimeClassName": "a"}));
    let ignoring = |object, ids: &str| {
        merged(
            object,
            json!({"metadata": {"annotations": {"nvca-webhook.io/ignore": ids}}}),
        )
    };
    let said = check(
        "--warnings-as-errors --ignore instance/class",
        &rendered(std::slice::from_ref(&classy)),
    )
    .ok();
    assert_has(said, &["warnings: 0", "silenced: 1"]);
    let other = merged(classy.clone(), json!({"metadata": {"name": "other"}}));
    assert_eq!(
        found(
            "",
            &[
                ignoring(classy.clone(), "quotas/max-gpus, instance/class"),
                other
            ]
        ),
        ["warning instance/class"]
    );
    assert_eq!(
        found("", &[ignoring(classy, "instance/clas")]),
        ["warning input/unknown-id", "warning instance/class"]
    );
    assert_has(
        check("--ignore instance/clas", "").failed(),
        &["did you mean instance/class?"],
    );

    let ingress = ignoring(object("Ingress", "a", json!({})), "kinds/kind");
    assert_eq!(
        found("--ignore kinds/kind", &[ingress]),
        ["error kinds/kind"]
    );
}

#[test]
fn a_charts_own_file_gives_its_options_and_can_reach_nothing_outside() {
    let folder = scratch();
    let root = folder.path();
    sound_chart(root);
    write(
        root,
        "fn/ci/gpus.yaml",
        "resources: {limits: {nvidia.com/gpu: 2}}",
    );
    write(root, "outside.yaml", "{}");
    let with = |file: &str, line: &str| {
        write(root, "fn/.nvca-check.yaml", file);
        in_folder(root, line)
    };
    let file = "\u{feff}# Ours\r\npolicy: Unrestricted\r\nvalues: [ci/gpus.yaml]\r\ninstance-type: A.GPU.B_1x\r\nset-string: pull=Never\r\n";
    assert_has(with(file, "fn").failed(), &["the chart needs 2"]);
    assert_has(
        with(
            file,
            "fn --instance-type A.GPU.B_2x --set pull=IfNotPresent -o yaml",
        )
        .ok(),
        &["imagePullPolicy: IfNotPresent"],
    );
    assert_eq!(
        [
            with("", "fn").code,
            with("warnings-as-errors: true", "fn").code
        ],
        [0, 1]
    );
    with(
        "warnings-as-errors: true\nignore: [object-rules/strict]",
        "fn",
    )
    .ok();
    for (file, cause) in [
        ("instanceType: A.GPU.B_1x", "did you mean instance-type?"),
        ("kubeconfig: a", "only the command line can connect"),
        ("dry-run: server", "only the command line can connect"),
        (
            "values: ../outside.yaml",
            "no file of the chart's repository",
        ),
        ("kube-version: 1.30", "put it in quotes"),
        ("task: \"no\"", "true or false"),
        ("policy: default\npolicy: strict", "duplicate key"),
        ("policy: lax", "unrestricted, default, strict"),
    ] {
        let output = with(file, "fn");
        assert_eq!(output.code, 2, "{file}");
        assert_has(output.out, &["fn/.nvca-check.yaml: ", cause]);
    }
}

#[test]
fn values_are_as_helm_reads_them_but_numbers_are_floats_and_the_helm_is_named() {
    let folder = scratch();
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {json: {{ toJson .Values | quote }}, n: '{{ .Values.n }}'}}";
    let chart = write_chart(folder.path(), template.replace(" n:", " number:").as_str());
    let sets = [
        r"a=1,b.c[1]=TRUE,d={x,2,y\,z},e=007,f=1.5,g=,h\.i=a\\b=c",
        "n=20260101",
    ];
    let mut options = Vec::from_iter(sets.map(|set| format!("--set={set}")));
    options.extend(["--set-string=s=1", r#"--set-json=j={"k":[1]}"#].map(String::from));
    for helm in HELMS {
        let bin = folder.path().join(helm);
        std::fs::create_dir(&bin).unwrap();
        std::os::unix::fs::symlink(
            run("sh", ["-c", &format!("command -v {helm}")], "")
                .ok()
                .trim(),
            bin.join("helm"),
        )
        .unwrap();
        let output = finish(
            Command::new(binary())
                .args(["check", "-o", "json", &chart])
                .args(&options)
                .env("PATH", &bin),
            "",
        );
        let report: serde_json::Value = serde_json::from_str(&output.ok()).unwrap();
        let data = &report["results"][0]["object"]["data"];
        let by_helm = run(
            helm,
            [&["template".into(), chart.clone()], &options[..]].concat(),
            "",
        )
        .ok();
        assert_eq!(
            data["json"],
            crate::support::objects::yaml_objects(&by_helm)[0]["data"]["json"]
        );
        assert_eq!(data["number"], "2.0260101e+07");
        assert_has(
            report["assumptions"].to_string(),
            &[if helm == "helm3" {
                "Helm v3."
            } else {
                "NVIDIA's Helm 3"
            }],
        );
    }
    let said = check(&chart, "").ok();
    assert_eq!(said.matches("Assumed").count(), 1, "{said}");
    assert!(
        check(&format!("{chart} --verbose"), "")
            .ok()
            .matches("Assumed")
            .count()
            > 4
    );
}

#[test]
fn a_hook_and_a_need_for_a_newer_kubernetes_get_warnings() {
    let folder = scratch();
    let hook = merged(
        workload("Job", "fetch", json!({})),
        json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install"}}}),
    );
    let chart = write_chart(
        folder.path(),
        &format!("{hook:#}\n---\n{:#}", service(json!({}))),
    );
    assert_eq!(found_in(&chart, ""), ["warning hooks/never-runs"]);

    let branching = r#"{apiVersion: {{ ternary "v1" "v1beta1" (semverCompare ">=1.21-0" .Capabilities.KubeVersion.Version) }}, kind: ConfigMap, metadata: {name: a}}"#;
    write_chart(folder.path(), branching);
    assert_eq!(found_in(&chart, ""), ["warning input/kube-version"]);
    write_chart(folder.path(), &format!("{:#}", service(json!({}))));
    write(
        folder.path(),
        "fn/Chart.yaml",
        "apiVersion: v2\nname: fn\nversion: 1.0.0\nkubeVersion: '>=1.23.0-0'",
    );
    assert_eq!(found_in(&chart, ""), ["warning input/kube-version"]);
    assert_eq!(
        found_in(&format!("{chart} --kube-version 1.34.0"), ""),
        NOTHING
    );
}

#[test]
fn a_charts_files_stand_for_it_and_what_is_no_chart_is_passed_over() {
    let folder = scratch();
    let root = folder.path();
    sound_chart(root);
    write(
        root,
        "common/Chart.yaml",
        "apiVersion: v2\nname: common\nversion: 1.0.0\ntype: library\n",
    );
    write(
        root,
        "fn/examples/map.yaml",
        object("ConfigMap", "a", json!({})).to_string(),
    );
    for (line, objects) in [
        ("fn/values.yaml fn/Chart.yaml fn/templates/map.yaml", 2),
        (".", 2),
        ("fn/examples/map.yaml", 1),
        ("common/Chart.yaml", 0),
    ] {
        assert_has(
            in_folder(root, line).ok(),
            &[&format!("Objects: {objects},")],
        );
    }
    assert_has(
        in_folder(&root.join("fn"), "values.yaml").ok(),
        &["Objects: 2,"],
    );
    let pulled = format!(
        "Pulled: example.com/fn:1\nDigest: sha256:0\n{}",
        rendered(&[service(json!({}))])
    );
    assert_eq!(list(&report("", &pulled)["findings"]).len(), 0);
}

#[test]
fn pre_commit_checks_the_chart_of_a_changed_file() {
    let folder = scratch();
    let path = format!(
        "{}:{}",
        Path::new(&binary()).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let shell = |place: &str, script: &str| {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(folder.path().join(place));
        finish(
            command
                .env("PATH", &path)
                .env("HOME", folder.path())
                .env_remove("XDG_CACHE_HOME"),
            "",
        )
    };
    let commit =
        "git add -A; git -c user.name=test -c user.email=test@example.com commit -qm change";
    write(
        folder.path(),
        "hooks/.pre-commit-hooks.yaml",
        std::fs::read(project(".pre-commit-hooks.yaml")).unwrap(),
    );
    shell("hooks", &format!("git init -q; {commit}; git tag v1")).ok();
    let author = folder.path().join("author");
    sound_chart(&author);
    let config = json!({"repos": [{"repo": folder.path().join("hooks"), "rev": "v1", "hooks": [{"id": "nvca-check-system"}]}]});
    write(&author, ".pre-commit-config.yaml", config.to_string());
    write(&author, "site/templates/page.html", "{{ not YAML");
    write(&author, "prod.yaml", "{}");
    write(
        &author,
        "fn/templates/_parts.tpl",
        r#"{{ define "part" }}{{ end }}"#,
    );
    write(
        &author,
        "fn/templates/user.yaml",
        r#"{{ include "part" . }}"#,
    );
    write(
        &author,
        "fn/.nvca-check.yaml",
        "{policy: unrestricted, values: [../prod.yaml]}",
    );
    shell(
        "author",
        &format!("git init -q; pre-commit install; {commit}"),
    )
    .ok();

    for (change, fault) in [
        (
            "echo 'resources: {}' >fn/values.yaml",
            "must set resources.limits",
        ),
        ("echo 'pull: always' >prod.yaml", "imagePullPolicy"),
        ("rm fn/templates/_parts.tpl", "no template"),
    ] {
        let output = shell(
            "author",
            &format!("git reset -q --hard; {change}; {commit}"),
        );
        assert_has(output.failed(), &["Failed", fault]);
    }
}

#[test]
fn an_archive_is_checked_with_the_options_that_it_holds() {
    let folder = scratch();
    let chart = sound_chart(folder.path());
    write(folder.path(), "fn/prod.yaml", "pull: always");
    write(folder.path(), "fn/.nvca-check.yaml", "values: [prod.yaml]");
    run(
        "helm",
        ["package", &chart, "-d", folder.path().to_str().unwrap()],
        "",
    )
    .ok();

    let output = in_folder(folder.path(), "fn-1.0.0.tgz");

    assert_has(output.failed(), &["imagePullPolicy", ".nvca-check.yaml"]);
}
