//! What the charts render. No cluster is needed.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::chart::{Chart, HELMS};
use crate::support::cluster::scratch;
use crate::support::objects::{CONFIGURATIONS, NAME, list, merged, yaml_objects};
use crate::support::process::{Output, run, webhook};
use crate::support::{assert_has, project};

fn render(values: &Value) -> Output {
    Chart::main().render(values)
}

pub fn objects(values: &Value, kind: &str) -> Vec<Value> {
    let mut rendered = Chart::main().objects(values);
    rendered.retain(|object| object["kind"] == kind);
    rendered
}

pub fn entries(values: &Value) -> Vec<Value> {
    CONFIGURATIONS
        .iter()
        .flat_map(|kind| list(&objects(values, kind)[0]["webhooks"]).to_vec())
        .collect()
}

pub fn everything() -> Value {
    json!({
        "nvcaRoutes": {"enabled": true, "validateInstanceType": true, "storageClassName": "fast"},
        "tls": {"source": "cert-manager", "minVersion": 1.3}, "proxy": {"source": "openshift"}, "guard": {"mode": "enforce"},
        "networkPolicy": {"enabled": true, "webhookFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
        "serviceMonitor": {"enabled": true, "labels": {"release": "prometheus"}}, "prometheusRule": {"enabled": true},
    })
}

#[test]
fn two_renders_are_equal_and_suit_gitops() {
    let text = render(&everything()).ok();
    assert_eq!(text, render(&everything()).ok());
    for absent in [
        "caBundle:",
        "helm.sh/hook",
        "kind: Namespace",
        "runAsUser",
        "PRIVATE KEY",
    ] {
        assert!(!text.contains(absent), "{absent}");
    }
    for template in std::fs::read_dir(project("charts/nvca-webhook/templates")).unwrap() {
        let path = template.unwrap().path();
        let source = std::fs::read_to_string(&path).unwrap();
        // This one renders nothing. It reads the cluster only to refuse an unsafe upgrade.
        let may_look = path.ends_with("guard-upgrade.yaml");
        assert!((may_look || !source.contains("lookup")) && !source.contains(".Capabilities"));
        assert!(!text.contains("guard-upgrade.yaml"));
    }
    assert_eq!(
        objects(&everything(), "ServiceMonitor")[0]["metadata"]["labels"]["release"],
        "prometheus"
    );
    assert_eq!(
        list(&objects(&everything(), "PrometheusRule")[0]["spec"]["groups"][0]["rules"]).len(),
        12
    );
    assert_eq!(
        objects(&everything(), "NetworkPolicy")[0]["spec"]["ingress"][0]["from"],
        everything()["networkPolicy"]["webhookFrom"]
    );
}

#[test]
fn a_feature_that_is_off_keeps_its_entry_but_has_no_rule_and_no_permission() {
    let off = entries(&json!({"validation": {"enabled": false}}));
    let on = entries(&everything());
    let names = |entries: &[Value]| {
        entries
            .iter()
            .map(|entry| entry["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(&off), names(&on));
    assert!(
        off.iter().all(|entry| entry["rules"].is_null())
            && on.iter().all(|entry| entry["rules"].is_array())
    );
    let spared = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", NAME]});
    assert!(on.iter().all(|entry| entry["failurePolicy"] == "Ignore"
        || list(&entry["namespaceSelector"]["matchExpressions"]).contains(&spared)));

    let by_default = json!(rules(&json!({}), &["Role", "ClusterRole"])).to_string();
    for word in [
        "cert-manager",
        "openshift",
        "nodes",
        "configmaps",
        "namespaces",
    ] {
        assert!(!by_default.contains(word), "{word}");
    }
    let cluster_wide = json!(rules(&json!({}), &["ClusterRole"])).to_string();
    assert!(!cluster_wide.contains("pods"));
}

fn rules(values: &Value, kinds: &[&str]) -> Vec<Value> {
    let roles = kinds.iter().flat_map(|kind| objects(values, kind));
    roles
        .flat_map(|role| list(&role["rules"]).to_vec())
        .collect()
}

#[test]
fn only_these_permissions_are_not_limited_to_named_objects() {
    let unnamed = |kind| {
        let mut found = BTreeSet::new();
        for rule in rules(&everything(), &[kind]) {
            if rule["resourceNames"].is_null() {
                found.insert(format!("{} {}", rule["resources"], rule["verbs"]).replace('"', ""));
            }
        }
        Vec::from_iter(found)
    };
    assert_eq!(
        unnamed("Role"),
        [
            "[certificaterevocationrequests/status] [update]",
            "[certificaterevocationrequests] [list,watch]",
            "[events] [create]",
            "[leases] [list,watch,create,patch,update,delete]",
            // To take a replica that is cut off from the API server out of the Service.
            "[pods/eviction] [create]",
            "[pods] [get]",
        ]
    );
    assert_eq!(
        unnamed("ClusterRole"),
        [
            "[namespaces] [get,list,watch]",
            "[nodes] [list,watch]",
            "[pods] [list,watch]",
        ]
    );
}

#[test]
fn every_port_is_a_value_and_the_host_network_comes_with_its_dns_policy() {
    let values =
        json!({"hostNetwork": true, "ports": {"service": 4443, "webhook": 10250, "probes": 10251}});
    let pod = objects(&values, "Deployment")[0]["spec"]["template"].take();
    assert_eq!(
        (&pod["spec"]["hostNetwork"], &pod["spec"]["dnsPolicy"]),
        (&json!(true), &json!("ClusterFirstWithHostNet"))
    );
    assert_has(
        pod["spec"]["containers"][0]["ports"].to_string(),
        &["10250", "10251"],
    );
    assert_has(
        pod["metadata"]["annotations"].to_string(),
        &[":10250", ":10251"],
    );
    assert!(
        entries(&values)
            .iter()
            .all(|entry| entry["clientConfig"]["service"]["port"] == 4443)
    );
    assert_eq!(
        objects(&values, "Service")[0]["spec"]["ports"][0]["port"],
        4443
    );
}

#[test]
fn the_server_accepts_the_rendered_config_and_a_change_rolls_the_pods() {
    let config = |values: &Value| {
        objects(values, "Deployment")[0]["spec"]["template"]["metadata"]["annotations"]["nvca-webhook.io/config"].take()
    };
    let odd = json!({"webhook": {"dcgmAnnotations": {"a/Note": "x: \"y\"\n#z"}}, "agent": {"utilsResources": {"cpu": 2}}, "server": {"maxConnections": 1_000_000}});
    assert_ne!(
        config(&everything()),
        config(&merged(everything(), odd.clone()))
    );
    let folder = scratch();
    let file = crate::support::cluster::write(
        folder.path(),
        "config.yaml",
        config(&merged(everything(), odd)).as_str().unwrap(),
    );
    let pod = crate::support::objects::pod("a/b").to_string();
    let output = webhook(
        &[
            "check",
            "--config",
            &file,
            "--attributes",
            "KataRuntimeIsolation",
            "-o",
            "json",
            "-",
        ],
        pod,
    )
    .ok();
    assert_eq!(
        serde_json::from_str::<Value>(&output).unwrap()["results"][0]["object"]["metadata"]["annotations"]
            ["a/Note"],
        "x: \"y\"\n#z"
    );
}

#[test]
fn unknown_keys_and_impossible_combinations_are_refused() {
    for (values, cause) in [
        (json!({"replica": 3}), "replica"),
        // It may have been written as 1.10.
        (json!({"image": {"tag": 1.1}}), "image/tag"),
        (json!({"server": {"shutdownDelay": 60}}), "shutdownDelay"),
        (
            json!({"serviceAccount": {"create": false}}),
            "serviceAccount/name",
        ),
        (
            json!({"podDisruptionBudget": {"minAvailable": 1, "maxUnavailable": 0}}),
            "set only one",
        ),
        (
            json!({"networkPolicy": {"enabled": true, "webhookFrom": null}}),
            "webhookFrom",
        ),
        (json!({"tls": {"settletime": "1s"}}), "settletime"),
        (json!({"tls": {"settleTime": "soon"}}), "settleTime"),
        (json!({"tls": {"source": "secret"}}), "tlsSecretName"),
        (json!({"tls": {"source": "files"}}), "tlsCertFile"),
        (
            json!({"webhook": {"tlsSecretName": "unused"}}),
            "tlsSecretName",
        ),
        (json!({"tls": {"clientNames": ["a"]}}), "clientCaFile"),
        (
            json!({"nvcaRoutes": {"validateInstanceType": true}}),
            "nvcaRoutes/enabled",
        ),
        (
            json!({"cluster": {"attributes": ["HostIsolation", "AccountIsolation=true"]}}),
            "attributes",
        ),
        (
            json!({"agent": {"featureFlags": ["HelmAllowCPUNodes"]}}),
            "featureFlags",
        ),
        (json!({"networkPolicy": {"enabled": true}}), "webhookFrom"),
        (json!({"ports": {"probes": 8443}}), "must differ"),
        (
            json!({"fullnameOverride": "nvca"}),
            "belongs to the NVCA operator",
        ),
        (
            json!({"proxy": {"source": "openshift", "trustedCA": "mine"}}),
            "trustedCA",
        ),
        (
            json!({"proxy": {"source": "static", "httpProxy": "proxy:3128"}}),
            "must be an http:// URL",
        ),
        (
            json!({"proxy": {"source": "static", "httpsProxy": "http://me:hunter2@proxy"}}),
            "use proxy.credentialsSecret",
        ),
    ] {
        let message = render(&values).failed();
        assert!(
            message.contains(cause) && !message.contains("hunter2"),
            "{values}: {message}"
        );
    }
}

/// `UPDATE_GENERATED=1 cargo test` writes it again.
#[test]
fn the_values_reference_matches_the_comments_in_values_yaml() {
    let mut page = String::from("# Chart values\n\nGenerated from each chart's `values.yaml`.\n");
    for chart in Chart::all() {
        let folder = chart.folder.to_str().unwrap();
        for helm in HELMS {
            run(helm, ["lint", "--strict", folder], "").ok();
        }
        let text = chart.read("values.yaml");
        let values = yaml_objects(&text).remove(0);
        let mut path = Vec::new();
        let mut comment = "";
        page += &format!("\n## {}\n\n", chart.name());
        page += "| Value | Default | Meaning |\n|---|---|---|\n";
        for line in text.lines() {
            let Some((key, _)) = line
                .trim()
                .split_once(':')
                .filter(|_| !line.trim().starts_with('#'))
            else {
                comment = line.trim().trim_start_matches("# ");
                continue;
            };
            path.truncate((line.len() - line.trim_start().len()) / 2);
            path.push(key);
            match values.pointer(&format!("/{}", path.join("/"))) {
                Some(default) if !comment.is_empty() => {
                    page += &format!("| `{}` | `{default}` | {comment} |\n", path.join("."))
                }
                found => assert!(
                    found.is_none_or(Value::is_object),
                    "{} has no comment",
                    path.join(".")
                ),
            }
            comment = "";
        }
    }
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(project("docs/reference/chart-values.md"), &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(project("docs/reference/chart-values.md")).unwrap() == page,
        "docs/reference/chart-values.md is out of date; run with UPDATE_GENERATED=1"
    );
}
