//! `nvca-webhook check`, without a cluster.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::cluster::{scratch, write};
use crate::support::objects::{merged, object, pod, yaml_objects};
use crate::support::process::{finish, run, webhook};
use crate::support::{assert_has, binary, project};

fn example(name: &str) -> String {
    project(&format!("examples/{name}")).display().to_string()
}

/// The JSON report, without the places that objects came from.
fn results(args: &[&str], input: impl AsRef<[u8]>) -> Vec<Value> {
    let output = webhook(&[&["check", "-o", "json"], args].concat(), input);
    let mut report: Value =
        serde_json::from_str(&output.out).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["errors"], json!([]));
    report["results"]
        .as_array_mut()
        .unwrap()
        .drain(..)
        .map(|result| merged(result, json!({"file": null, "line": null})))
        .collect()
}

#[test]
fn it_says_what_it_assumed_and_which_route_changed_what() {
    let text = webhook(&["check", "--verbose", &example("function.yaml")], "").ok();
    assert_has(
        &text,
        &[
            "Assumed: these objects are a Helm function",
            "resource limits are enforced",
            "FUNCTION_ID",
            "miniservice-instance-permissions",
            "function.yaml:2: Deployment inference: admitted unchanged",
            "Pod inference-* of Deployment inference: admitted with changes",
            "  /nvca-mutating-webhook\n",
            "  -         cpu: 500m\n",
            "  +   automountServiceAccountToken: false\n",
            "The pod keeps its API token",
            "Objects: 3, changed: 1, refused: 0",
            "Not checked: quotas, NVIDIA's own chart validation",
        ],
    );
    assert!(!text.contains('\u{1b}'));
    let admitted =
        yaml_objects(&webhook(&["check", "-o", "yaml", &example("function.yaml")], "").ok());
    assert_eq!(
        admitted,
        results(&[&example("function.yaml")], "")
            .iter()
            .map(|result| result["object"].clone())
            .collect::<Vec<_>>()
    );
}

#[test]
fn a_workload_without_limits_exits_1_unless_the_options_say_otherwise() {
    let job = example("no-limits.yaml");
    let folder = scratch();
    let check = |args: &[&str]| webhook(&[&["check", &job], args].concat(), "");
    let refused = check(&[]);
    assert_eq!(refused.code, 1);
    assert_has(
        refused.out,
        &[
            "no-limits.yaml:11: Job warm-up: refused by /validate",
            r#"container "warm-up" must set resources.limits"#,
        ],
    );
    assert_has(check(&["-o", "yaml"]).err, &["refused by /validate"]);
    assert_has(
        check(&["--config", &write(folder.path(), "lax.yaml", "agent: {}")]).ok(),
        &["limits not enforced"],
    );
    for lenient in [
        &["--user", "admin"][..],
        &["--as-is"],
        &["--feature-flags", "-EnforceHelmFunctionResourceLimits"],
    ] {
        check(lenient).ok();
    }
    for strict in [
        &["--config", &example("nvcfbackend.yaml")][..],
        &["--feature-flags", "GXCache"],
        &["-n", "other"],
        &["--cluster-state", &example("cluster-state.yaml")],
    ] {
        assert_eq!(check(strict).code, 1, "{strict:?}");
    }
    assert_has(
        check(&["--attributes", "KataRuntimeIsolaton"]).failed(),
        &["did you mean KataRuntimeIsolation?"],
    );
}

#[test]
fn kinds_that_nvca_cannot_create_get_a_warning_and_an_nvcfbackend_is_validated() {
    let others = [
        object(
            "Ingress",
            "web",
            json!({"apiVersion": "networking.k8s.io/v1"}),
        ),
        object("ConfigMap", "data", json!({})),
    ];
    let found = results(&["-"], json!({"kind": "List", "items": others}).to_string());
    assert_eq!(
        json!([found[0]["warnings"], found[1]["warnings"]]),
        json!([
            ["by default NVCA cannot create the kind Ingress of networking.k8s.io/v1"],
            []
        ])
    );
    let backend = std::fs::read_to_string(example("nvcfbackend.yaml")).unwrap();
    assert_has(webhook(&["check"], &backend).ok(), &["warnings: 0"]);
    assert_has(
        webhook(&["check"], backend.replace("3.0.4", "3.1")).failed(),
        &["spec.version: must be a string"],
    );
}

#[test]
fn files_saved_in_other_ways_give_the_same_result() {
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(unit)
            .collect::<Vec<u8>>()
    };
    let saved = |text: &str| {
        let commented = format!(
            "\u{feff}# é\n---\n--- # empty\n{}\n...\n---\n",
            text.replace("\nspec:", "\n# note\nspec: # note")
        );
        [
            text.replace('\n', "\r\n").into(),
            commented.into(),
            text.trim_end().into(),
            utf16(text, u16::to_le_bytes),
            utf16(text, u16::to_be_bytes),
        ]
    };
    let [manifests, config] = ["function.yaml", "config.yaml"]
        .map(|name| std::fs::read_to_string(example(name)).unwrap());
    let clean = results(&["--config", &example("config.yaml"), "-"], &manifests);
    let folder = scratch();
    let objects = yaml_objects(&manifests);
    let reshaped = [
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        format!("{:#}\n{}", objects[0], objects[1]),
        manifests
            .replace("matchLabels: {", "matchLabels: &labels {")
            .replace("  labels: {app: inference}", "  labels: {<<: *labels}"),
        manifests.replace("cpu: 4,", "cpu: 1, cpu: 4,"),
    ];
    let configs = saved(&config).into_iter().chain([config
        .replace("agent:", "AGENT:")
        .replace("[KataRuntimeIsolation]", "KataRuntimeIsolation,X")
        .into()]);
    for (manifests, config) in saved(&manifests)
        .into_iter()
        .chain(reshaped.map(Vec::from))
        .zip(configs.cycle())
    {
        assert_eq!(
            results(
                &["--config", &write(folder.path(), "config", config), "-"],
                manifests
            ),
            clean
        );
    }
    let octal = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {volumes: [{name: v, secret: {defaultMode: 0644}}]}}";
    assert_eq!(
        results(&["-"], octal)[0]["object"]["spec"]["volumes"][0]["secret"]["defaultMode"],
        420
    );
}

#[test]
fn a_broken_document_is_named_with_its_line_and_hides_no_other() {
    let folder = scratch();
    let good = pod("a/good").to_string();
    write(
        folder.path(),
        "a.yaml",
        format!("{good}\n---\nkind: Pod\nmetadata:\n  a: b\n c: d\n---\njust text\n---\n{good}\n"),
    );
    write(
        folder.path(),
        "deep/b.YML",
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n",
    );
    write(folder.path(), "deep/c.json", b"{}\n\xff");
    write(
        folder.path(),
        "list.yaml",
        format!("kind: List\nitems:\n- {good}\n\n- {good}\n"),
    );
    write(folder.path(), "chart/Chart.yaml", "name: chart");
    write(folder.path(), "notes.txt", "not a manifest");
    let output = finish(
        Command::new(binary())
            .args(["check", ".", "absent.yaml"])
            .current_dir(&folder),
        "",
    );
    assert_eq!(output.code, 2);
    assert_has(
        output.out,
        &[
            "a.yaml:1: Pod good",
            "a.yaml:6: ",
            "a.yaml:8: this is not a Kubernetes object",
            "a.yaml:10: Pod good",
            "list.yaml:5: Pod good",
            "b.YML:4: ",
            "looks like a Helm template",
            "c.json: is not UTF-8, or UTF-16 with a byte order mark (line 2)",
            "chart: does not render",
            "absent.yaml: cannot be read",
            "Objects: 4,",
            "unreadable: 6",
        ],
    );
    let job = std::fs::read_to_string(example("no-limits.yaml")).unwrap();
    for (right, slip, cause) in [
        ("kind: Job", "kind: job", "is spelled Job"),
        ("kind: Job", "kind: Job.", "only ASCII"),
        ("batch/v1", "v1", "has the apiVersion batch/v1"),
    ] {
        assert_has(
            webhook(&["check", "-"], job.replace(right, slip)).failed(),
            &[cause],
        );
    }
    assert_eq!(
        webhook(&["check", "-"], "# a failed helm template\n").code,
        2
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let levels: String = (1..12)
        .map(|level| {
            format!(
                "a{level}: &a{level} [{}]\n",
                format!("*a{},", level - 1).repeat(9)
            )
        })
        .collect();
    for (input, cause) in [
        (format!("a0: &a0 x\n{levels}"), "alias"),
        (
            "a: ".to_owned() + &"[".repeat(100) + &"]".repeat(100),
            "nested more than 64",
        ),
        (" ".repeat((64 << 20) + 1), "larger than 64 MiB"),
    ] {
        let output = webhook(&["check", "-"], input);
        assert!(
            output.code == 2 && output.out.contains(cause),
            "{cause}: {output:?}"
        );
    }
}

/// The exit status and the peak memory in MiB of checking a file.
fn peak_mebibytes(file: &str) -> (i32, usize) {
    let measure = "import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)";
    let args = ["-c", measure, &binary(), "check", "--quiet", file];
    let printed = run("python3", args, "").ok();
    let (status, peak) = printed.trim().split_once(' ').unwrap();
    (status.parse().unwrap(), peak.parse().unwrap())
}

#[test]
fn a_long_list_takes_a_small_multiple_of_its_size_in_memory() {
    let folder = scratch();
    let variables = vec![json!({"name": "A"}); 50];
    let mut item = object("ConfigMap", "data", json!({}));
    item["unknown"] = variables.into();
    let (_, idle) = peak_mebibytes(&example("function.yaml"));
    // As trees, these 10,000 items take over 300 MiB. `kind` comes last, as kubectl prints it.
    for list in [
        json!({"items": vec![&item; 10_000], "kind": "List"}).to_string(),
        format!(
            "items:\n{}kind: List\n",
            format!("- {item}\n").repeat(10_000)
        ),
    ] {
        let (status, peak) = peak_mebibytes(&write(folder.path(), "list", &list));
        assert_eq!(status, 0);
        assert!(
            peak < idle + 6 * (list.len() >> 20),
            "{peak} MiB, idle {idle}"
        );
    }
}

#[test]
fn a_document_of_tiny_maps_is_checked_or_refused_within_512_mebibytes() {
    let folder = scratch();
    // Each map is three values. The last document has 10 MB.
    for (maps, expected) in [(99_000, 0), (1_250_000, 2)] {
        let mut item = object("ConfigMap", "data", json!({}));
        item["unknown"] = "MAPS".into();
        let list = format!("[{}{{}}]", r#"{"a":1},"#.repeat(maps));
        let text = item.to_string().replace(r#""MAPS""#, &list);
        let (status, peak) = peak_mebibytes(&write(folder.path(), "maps", &text));
        assert_eq!(status, expected);
        assert!(peak < 512, "{peak} MiB for {maps} maps");
    }
}

#[test]
fn a_pod_has_a_token_unless_it_or_its_account_declines_it() {
    let has_token = |fields: Value| {
        let account = json!({"automountServiceAccountToken": false});
        let account = object("ServiceAccount", "modest", account);
        let pod = merged(pod("p"), json!({"spec": fields}));
        let spec = &results(&["-"], format!("{account}{pod}"))[1]["object"]["spec"];
        assert_eq!(spec["automountServiceAccountToken"], false);
        assert_eq!(
            spec["volumes"][0]["name"],
            spec["containers"][0]["volumeMounts"][0]["name"]
        );
        spec["volumes"][0]["name"] == "kube-api-access-xxxxx"
    };
    assert!(has_token(json!({})));
    assert!(!has_token(json!({"automountServiceAccountToken": false})));
    assert!(!has_token(json!({"serviceAccountName": "modest"})));
    assert!(has_token(
        json!({"serviceAccountName": "modest", "automountServiceAccountToken": true})
    ));
}

#[test]
fn instance_types_are_validated_where_that_route_is_registered() {
    let folder = scratch();
    let values = write(
        folder.path(),
        "values.yaml",
        "nvcaRoutes: {validateInstanceType: true}",
    );
    let function = example("function.yaml");
    for options in [&["--config", &values][..], &["--validate-instance-type"]] {
        assert_has(
            webhook(&[&["check", &function], options].concat(), "").failed(),
            &["Deployment inference: refused by /validate-instance-type-nodeaffinity"],
        );
    }
}

#[test]
fn a_config_with_no_known_section_is_an_error() {
    let folder = scratch();
    for text in [
        "",
        "# nothing\n",
        "image: {tag: 1}\nreplicas: 2\n",
        "agent: smith",
    ] {
        let config = write(folder.path(), "config.yaml", text);
        let output = webhook(
            &["check", "--config", &config, &example("no-limits.yaml")],
            "",
        );
        assert_eq!(output.code, 2, "{text}");
        assert_has(output.err, &["none of its sections", "--values"]);
    }
}

#[test]
fn a_refusal_says_when_it_rests_on_an_assumption() {
    let job = example("no-limits.yaml");
    let says_so = |options: &[&str]| {
        let said = webhook(&[&["check", "--quiet", &job], options].concat(), "").failed();
        said.contains("assumes: resource limits are enforced")
    };
    assert!(says_so(&[]));
    assert!(!says_so(&[
        "--feature-flags",
        "EnforceHelmFunctionResourceLimits"
    ]));
    assert!(!says_so(&["--attributes", "KataRuntimeIsolation"]));
}

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set_and_never_a_manifests_escapes() {
    let folder = scratch();
    let file = write(
        folder.path(),
        "pod.json",
        pod("a/\u{1b}]0;x\u{7}").to_string(),
    );
    // Python's pty module gives the program a real terminal.
    let in_terminal = |no_color: &str| {
        let spawn = "import pty, sys; pty.spawn(sys.argv[1:])";
        finish(
            Command::new("python3")
                .args(["-c", spawn, &binary(), "check", &file])
                .env("NO_COLOR", no_color),
            "",
        )
        .ok()
    };
    assert!(in_terminal("").contains("\u{1b}[32m") && !in_terminal("").contains("\u{1b}]"));
    assert!(!in_terminal("1").contains('\u{1b}'));
    assert!(
        !webhook(&["check", "-o", "yaml", &file], "")
            .ok()
            .contains('\u{1b}')
    );
}

#[test]
fn a_closed_pipe_changes_neither_the_exit_status_nor_standard_error() {
    let many = format!("{}\n", pod("a/p")).repeat(300)
        + "---\n"
        + &std::fs::read_to_string(example("no-limits.yaml")).unwrap();
    let output = run(
        "bash",
        [
            "-o",
            "pipefail",
            "-c",
            r#""$0" check - | head -n 1"#,
            &binary(),
        ],
        many,
    );
    assert_eq!((output.code, &*output.err), (1, ""));
}

#[test]
fn help_version_and_completions() {
    assert_eq!(
        webhook(&["--version"], "").ok(),
        format!("nvca-webhook {}\n", env!("CARGO_PKG_VERSION"))
    );
    assert_has(
        webhook(&["check", "--help"], "").ok(),
        &["helm template ./my-function | nvca-webhook check -"],
    );
    let script = webhook(&["completions", "bash"], "").ok();
    assert_has(
        run("bash", ["-s"], script + "\ncomplete -p nvca-webhook").ok(),
        &["-F"],
    );
}
