//! The values that platform teams set on every chart, and the ways in which Helm hands them over.

use serde_json::{Map, Value, json};

use crate::chart::{entries, everything, objects};
use crate::support::chart::{Chart, HELMS};
use crate::support::cluster::{scratch, write};
use crate::support::objects::{CONFIGURATIONS, list, merged};
use crate::support::{assert_has, project};

/// What one chart renders of `kind`, for each chart that runs pods.
fn in_each_server_chart(values: &Value, kind: &str) -> Vec<Option<Value>> {
    let runs_pods = |chart: &Chart| chart.folder.join("templates/deployment.yaml").exists();
    let find = |chart: Chart| {
        let rendered = chart.objects(values);
        rendered.into_iter().find(|object| object["kind"] == kind)
    };
    Chart::all()
        .into_iter()
        .filter(runs_pods)
        .map(find)
        .collect()
}

fn pod_specs(values: &Value) -> Vec<Value> {
    in_each_server_chart(values, "Deployment")
        .into_iter()
        .map(|deployment| deployment.unwrap()["spec"]["template"]["spec"].take())
        .collect()
}

#[test]
fn each_copy_of_the_common_helpers_is_the_same() {
    let helpers = |chart: Chart| {
        let text = chart.read("templates/_common.tpl");
        text.replace(&format!("\"{}.", chart.name()), "\"chart.")
    };
    let standby = Chart::at(project("charts/nvca-standby"));
    assert_eq!(helpers(standby), helpers(Chart::main()));
    // The shield runs no pods, and so needs only the first few.
    let shield = Chart::at(project("charts/nvca-shield"));
    assert!(helpers(Chart::main()).starts_with(&helpers(shield)));
}

#[test]
fn common_labels_and_annotations_reach_every_object_and_leave_the_selectors_alone() {
    let common = json!({
        "global": {"commonLabels": {"team": "gpu", "tier": "low"}, "commonAnnotations": {"on-call": true}},
        "commonLabels": {"tier": "high", "cost-center": 20_240_101, "app.kubernetes.io/name": "taken"},
        "commonAnnotations": {"note": "a: \"b\"\n# c"},
    });
    for chart in Chart::all() {
        let mut values = common.clone();
        if chart.name() == "nvca-webhook" {
            values = merged(everything(), values);
        }
        let rendered = chart.objects(&values);
        let templates = rendered
            .iter()
            .filter_map(|object| object.pointer("/spec/template"));
        for object in rendered.iter().chain(templates) {
            let labels = &object["metadata"]["labels"];
            let annotations = &object["metadata"]["annotations"];
            assert_eq!(labels["team"], "gpu", "{object}");
            assert_eq!(labels["tier"], "high", "{object}");
            assert_eq!(labels["cost-center"], "20240101", "{object}");
            assert_ne!(labels["app.kubernetes.io/name"], "taken", "{object}");
            assert_eq!(annotations["on-call"], "true", "{object}");
            assert_eq!(annotations["note"], "a: \"b\"\n# c", "{object}");
            assert!(!object["spec"]["selector"].to_string().contains("team"));
        }
    }
}

#[test]
fn every_chart_works_as_a_subchart_with_a_condition() {
    for chart in Chart::all() {
        let name = chart.name();
        let folder = scratch();
        chart.copy_into(&folder.path().join("charts"));
        let dependency =
            json!({"name": name, "version": "*", "condition": format!("{name}.enabled")});
        let definition = json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]});
        write(folder.path(), "Chart.yaml", definition.to_string());
        let values = |enabled| json!({"global": {"region": "west"}, name: {"enabled": enabled}});
        for helm in HELMS {
            let mut parent = Chart::at(folder.path());
            parent.helm = helm;
            assert_eq!(parent.objects(&values(true)), chart.objects(&json!({})));
            assert!(parent.objects(&values(false)).is_empty());
        }
    }
}

/// For each value in `schema`: its name, and the values that set only it to null.
fn nulls(schema: &Value) -> Vec<(String, Value)> {
    let mut found = Vec::new();
    for (key, inner) in schema["properties"].as_object().unwrap_or(&Map::new()) {
        found.push((key.clone(), json!({key: null})));
        for (name, values) in nulls(inner) {
            found.push((name, json!({key: values})));
        }
    }
    found
}

/// Like a merge patch, except that a null stays for Helm to see.
fn overlay(mut base: Value, top: &Value) -> Value {
    let Some(fields) = top.as_object() else {
        return top.clone();
    };
    for (key, value) in fields {
        base[key] = overlay(base[key].take(), value);
    }
    base
}

#[test]
fn a_null_counts_as_empty_or_is_refused_by_name() {
    let mut faults = Vec::new();
    for chart in Chart::all() {
        // With the features on, so that their templates are reached.
        let base = match chart.name() {
            "nvca-webhook" => everything(),
            _ => json!({}),
        };
        let schema = serde_json::from_str(&chart.read("values.schema.json")).unwrap();
        for (name, null) in nulls(&schema) {
            let output = chart.render(&overlay(base.clone(), &null));
            let is_refused_by_name = output.err.contains("schema") && output.err.contains(&name);
            let leaks = ["<nil>", "<no value>", "%!"];
            let is_clean = output.code == 0 && !leaks.iter().any(|leak| output.out.contains(leak));
            if !is_refused_by_name && !is_clean {
                faults.push(format!("{} {null}: {}", chart.name(), output.err));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn values_that_are_new_have_their_defaults_under_reuse_values() {
    // The server has defaults of its own for what its config lacks.
    let without_config = |mut rendered: Vec<Value>| {
        let config = "/spec/template/metadata/annotations/nvca-webhook.io~1config";
        for object in &mut rendered {
            object.pointer_mut(config).map(Value::take);
        }
        rendered
    };
    for (name, values) in [
        ("nvca-webhook", json!({})),
        ("nvca-webhook", everything()),
        ("nvca-standby", json!({})),
        ("nvca-shield", json!({})),
    ] {
        let folder = scratch();
        let chart = Chart::at(project("charts").join(name));
        let reused = chart.copy_into(folder.path());
        let old_defaults = project(&format!("tests/fixtures/last-values/{name}.yaml"));
        std::fs::copy(old_defaults, reused.folder.join("values.yaml")).unwrap();
        assert_eq!(
            without_config(reused.objects(&values)),
            without_config(chart.objects(&values))
        );
    }
}

#[test]
fn a_number_or_boolean_where_text_belongs_is_taken_as_written() {
    let values = json!({
        "image": {"repository": "ours", "tag": 20_240_101},
        "nodeSelector": {"gpu": false},
        "tolerations": [{"key": "reserved", "value": true}],
        "extraEnv": [{"name": "LIMIT", "value": 10_000_000}],
    });
    for spec in pod_specs(&values) {
        let container = &spec["containers"][0];
        assert_eq!(container["image"], "ours:20240101");
        assert_eq!(spec["nodeSelector"], json!({"gpu": "false"}));
        assert_eq!(spec["tolerations"][0]["value"], "true");
        assert!(list(&container["env"]).contains(&json!({"name": "LIMIT", "value": "10000000"})));
    }

    let selector = json!({
        "matchLabels": {"proxy": true},
        "matchExpressions": [{"key": "tier", "operator": "In", "values": [1]}],
    });
    let proxy = entries(&json!({"proxy": {"namespaceSelector": selector}}))
        .into_iter()
        .find(|entry| entry["name"] == "proxy.nvca-webhook.io")
        .unwrap();
    let selector = &proxy["namespaceSelector"];
    assert_eq!(selector["matchLabels"], json!({"proxy": "true"}));
    assert_eq!(selector["matchExpressions"][0]["values"], json!(["1"]));
}

#[test]
fn a_registry_takes_the_place_of_the_repositorys_host() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let image =
        |repository| json!({"registry": "mirror.test/", "repository": repository, "tag": "1"});
    for (values, expected) in [
        (json!({"image": image("ours")}), "mirror.test/ours:1"),
        (json!({"image": image("a/ours")}), "mirror.test/a/ours:1"),
        (
            json!({"image": image("home.test:5000/a/ours")}),
            "mirror.test/a/ours:1",
        ),
        (
            json!({"image": image("ours"), "global": {"imageRegistry": "all.test/cache"}}),
            "all.test/cache/ours:1",
        ),
        (
            json!({"image": merged(image("ours"), json!({"digest": digest}))}),
            &format!("mirror.test/ours@{digest}"),
        ),
    ] {
        for spec in pod_specs(&values) {
            assert_eq!(spec["containers"][0]["image"], expected);
        }
    }
}

#[test]
fn a_repository_may_end_in_a_tag_unless_another_is_given() {
    for image in [
        "home.test:5000/ours:1.2",
        &format!("ours@sha256:{}", "a".repeat(64)),
    ] {
        for spec in pod_specs(&json!({"image": {"repository": image}})) {
            assert_eq!(spec["containers"][0]["image"], image);
        }
        let refusal = Chart::main().render(&json!({"image": {"repository": image, "tag": "2"}}));
        assert_has(refusal.failed(), &["image.repository ends in a tag"]);
    }
}

#[test]
fn a_lost_nodes_replica_is_replaced_after_30_seconds_unless_a_toleration_says_otherwise() {
    let own = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists"});
    for (given, seconds) in [
        (json!([]), json!([30, 30])),
        (json!([own]), json!([null, 30])),
        (json!([{"operator": "Exists"}]), json!([null])),
    ] {
        for spec in pod_specs(&json!({"tolerations": given})) {
            let tolerations = list(&spec["tolerations"]).iter();
            assert_eq!(
                Value::from_iter(tolerations.map(|one| one["tolerationSeconds"].clone())),
                seconds
            );
        }
    }
}

#[test]
fn the_grace_period_follows_the_shutdown_delay() {
    for (delay, grace) in [
        (json!("5s"), 30),
        (json!("60s"), 85),
        (json!("1m30.5s"), 116),
        (json!("1h200ms"), 3626),
        (json!(0), 25),
    ] {
        for spec in pod_specs(&json!({"server": {"shutdownDelay": delay}})) {
            assert_eq!(spec["terminationGracePeriodSeconds"], grace, "{delay}");
        }
    }
}

#[test]
fn security_contexts_add_to_the_defaults_and_a_spread_gets_its_selector() {
    let spread = json!({"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    let values = json!({
        "securityContext": {"runAsUser": 1_000_660_000, "seccompProfile": null},
        "containerSecurityContext": {"readOnlyRootFilesystem": false},
        "topologySpreadConstraints": [spread],
    });
    for deployment in in_each_server_chart(&values, "Deployment") {
        let deployment = deployment.unwrap();
        let spec = &deployment["spec"]["template"]["spec"];
        assert_eq!(
            spec["securityContext"],
            json!({"runAsNonRoot": true, "runAsUser": 1_000_660_000})
        );
        let context = &spec["containers"][0]["securityContext"];
        assert_eq!(context["readOnlyRootFilesystem"], false);
        assert_eq!(context["capabilities"]["drop"], json!(["ALL"]));
        let selector = json!({"labelSelector": deployment["spec"]["selector"]});
        assert_eq!(
            spec["topologySpreadConstraints"],
            json!([merged(spread.clone(), selector)])
        );
    }
}

#[test]
fn the_disruption_budget_has_one_bound_or_is_off() {
    for (budget, expected) in [
        (json!({}), Some(json!([null, 1]))),
        (json!({"maxUnavailable": 0}), Some(json!([null, 0]))),
        (json!({"minAvailable": "50%"}), Some(json!(["50%", null]))),
        (json!({"enabled": false}), None),
    ] {
        let values = json!({"podDisruptionBudget": budget});
        let bounds = |found: Value| {
            json!([
                found["spec"]["minAvailable"],
                found["spec"]["maxUnavailable"]
            ])
        };
        for found in in_each_server_chart(&values, "PodDisruptionBudget") {
            assert_eq!(found.map(bounds), expected);
        }
    }
}

#[test]
fn an_account_of_ones_own_gets_every_role() {
    let account = json!({"name": "ours", "annotations": {"role": "gpu"}});
    for made in in_each_server_chart(&json!({"serviceAccount": account}), "ServiceAccount") {
        let made = made.unwrap();
        assert_eq!(made["metadata"]["name"], "ours");
        assert_eq!(made["metadata"]["annotations"], account["annotations"]);
    }

    let own = json!({"serviceAccount": {"create": false, "name": "ours"}});
    assert!(
        in_each_server_chart(&own, "ServiceAccount")
            .iter()
            .all(Option::is_none)
    );
    for spec in pod_specs(&own) {
        assert_eq!(spec["serviceAccountName"], "ours");
    }
    let values = merged(everything(), own);
    for kind in ["RoleBinding", "ClusterRoleBinding"] {
        for binding in objects(&values, kind) {
            assert_eq!(binding["subjects"][0]["name"], "ours", "{binding}");
        }
    }
    let policies = json!(objects(&values, "ValidatingAdmissionPolicy")).to_string();
    assert!(policies.contains("system:serviceaccount:nvca-webhook:ours"));
}

#[test]
fn the_monitor_may_live_in_another_namespace() {
    let values =
        json!({"serviceMonitor": {"enabled": true, "namespace": "metrics", "interval": "15s"}});
    for monitor in in_each_server_chart(&values, "ServiceMonitor") {
        let monitor = monitor.unwrap();
        assert_eq!(monitor["metadata"]["namespace"], "metrics");
        let spec = &monitor["spec"];
        assert_eq!(spec["namespaceSelector"]["matchNames"][0], "nvca-webhook");
        assert_eq!(spec["endpoints"][0]["interval"], "15s");
    }
}

#[test]
fn annotations_for_one_object_reach_only_that_one() {
    let note = |kind| json!({"for": kind});
    let values = json!({
        "serviceAnnotations": note("Service"),
        "deploymentAnnotations": note("Deployment"),
        "webhook": {
            "mutatingWebhookConfigurationAnnotations": note(CONFIGURATIONS[0]),
            "validatingWebhookConfigurationAnnotations": note(CONFIGURATIONS[1]),
        },
    });
    let mut annotated = Chart::main().objects(&values);
    annotated.retain(|object| !object["metadata"]["annotations"]["for"].is_null());
    assert_eq!(annotated.len(), 4);
    for object in annotated {
        assert_eq!(object["metadata"]["annotations"]["for"], object["kind"]);
        // The server would refuse them in its config.
        assert!(!object.to_string().contains("ConfigurationAnnotations"));
    }
}

#[test]
fn the_routes_failure_policy_and_exclusions_leave_the_other_entries_alone() {
    let relaxed =
        json!({"nvcaRoutes": {"failurePolicy": "Ignore", "excludedNamespaces": ["sr-1"]}});
    let routes_off = json!({"nvcaRoutes": {"enabled": false, "validateInstanceType": false}});
    let before = entries(&everything());
    let after = entries(&merged(everything(), relaxed));
    let without_routes = entries(&merged(everything(), routes_off));
    let excluded =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["sr-1"]});
    for (index, entry) in after.iter().enumerate() {
        let is_route = without_routes[index]["rules"] != before[index]["rules"];
        if is_route {
            assert_eq!(entry["failurePolicy"], "Ignore", "{entry}");
            assert!(list(&entry["namespaceSelector"]["matchExpressions"]).contains(&excluded));
        } else {
            assert_eq!(*entry, before[index]);
        }
    }
    assert_ne!(after, before);
}

#[test]
fn an_extra_variable_takes_the_place_of_the_charts_own() {
    for (chart, name) in [
        ("nvca-standby", "NVCA_AGENT_LOG_LEVEL"),
        ("nvca-webhook", "POD_NAME"),
    ] {
        let extra = json!({"name": name, "value": "debug"});
        let chart = Chart::at(crate::support::project(&format!("charts/{chart}")));
        let objects =
            chart.objects(&json!({"extraEnv": [{"name": name, "value": "first"}, extra]}));
        let deployment = objects
            .iter()
            .find(|one| one["kind"] == "Deployment")
            .unwrap();
        let env = list(&deployment["spec"]["template"]["spec"]["containers"][0]["env"]);
        assert_eq!(
            Vec::from_iter(env.iter().filter(|one| one["name"] == name)),
            [&extra]
        );
    }
}
