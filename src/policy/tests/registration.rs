//! The chart registers the routes as the route table says.

use std::process::Command;

use super::*;
use crate::policy::registration::{Labels, NEEDS_ENFORCE};
use crate::yaml::{self, Repeats};

/// The values that turn on every feature that has a route.
const EVERY_FEATURE: &str = "nvcaRoutes.enabled=true,nvcaRoutes.storageClassName=fast,\
    validation.enabled=true,proxy.source=openshift,guard.mode=enforce";

/// The chart's webhook entries that have rules, in calling order.
fn entries(values: &str) -> Vec<Json> {
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/nvca-webhook");
    let output = Command::new("helm")
        .args(["template", "test", chart, "--set", values])
        .output()
        .expect("helm is on PATH; tests/run installs it");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let text = String::from_utf8(output.stdout).unwrap();
    let objects = yaml::objects(&text, Repeats::Refuse).unwrap();
    let mut entries = Vec::new();
    for kind in [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ] {
        let configuration = objects
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap();
        for entry in items(&configuration["webhooks"]).filter(|entry| entry["rules"].is_array()) {
            // A patch from an entry of the validating configuration would be refused.
            let validates = path(entry).starts_with("/validate");
            assert_eq!(validates, kind.starts_with("Validating"), "{}", path(entry));
            entries.push(entry.clone());
        }
    }
    entries
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn has(list: &Json, text: &str) -> bool {
    items(list).any(|item| item == text)
}

fn path(entry: &Json) -> &str {
    entry["clientConfig"]["service"]["path"].as_str().unwrap()
}

fn picks(selector: &Json, labels: &Json) -> bool {
    let mut exact = selector["matchLabels"].as_object().into_iter().flatten();
    let holds = |expression: &Json| {
        let value = &labels[expression["key"].as_str().unwrap()];
        let is_listed = items(&expression["values"]).any(|listed| listed == value);
        match expression["operator"].as_str().unwrap() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => !value.is_null(),
            _ => value.is_null(),
        }
    };
    exact.all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).all(holds)
}

#[test]
fn the_chart_registers_the_tables_routes_in_its_order() {
    let on_request = format!("{EVERY_FEATURE},nvcaRoutes.validateInstanceType=true");
    for (values, registered) in [
        (
            EVERY_FEATURE,
            &[Registered::WithNvca, Registered::WithItsFeature][..],
        ),
        (
            &on_request,
            &[
                Registered::WithNvca,
                Registered::WithItsFeature,
                Registered::OnRequest,
            ],
        ),
    ] {
        let entries = entries(values);
        let mut in_chart: Vec<_> = entries.iter().map(path).collect();
        in_chart.dedup();
        let in_table = ROUTES
            .iter()
            .filter(|route| registered.contains(&route.registered));
        assert_eq!(in_chart, Vec::from_iter(in_table.map(|route| route.path)));
    }
}

#[test]
fn the_charts_selectors_pick_what_the_table_says() {
    let entries = entries(&format!(
        "{EVERY_FEATURE},nvcaRoutes.validateInstanceType=true"
    ));
    let kinds = [
        ("", "Pod", "pods"),
        ("", "PersistentVolumeClaim", "persistentvolumeclaims"),
        ("", "ConfigMap", "configmaps"),
        ("", "Secret", "secrets"),
        ("", "Service", "services"),
        ("rbac.authorization.k8s.io", "RoleBinding", "rolebindings"),
        ("apps", "Deployment", "deployments"),
        ("apps", "ReplicaSet", "replicasets"),
        ("apps", "StatefulSet", "statefulsets"),
        ("batch", "Job", "jobs"),
        ("batch", "CronJob", "cronjobs"),
        ("nvcf.nvidia.io", "NVCFBackend", "nvcfbackends"),
        ("config.openshift.io", "Proxy", "proxies"),
    ];
    let namespaces = [
        json!({}),
        json!({WORKLOAD_TYPE: "miniservice"}),
        json!({WORKLOAD_TYPE: "miniservice", NEEDS_ENFORCE: "true"}),
        json!({WORKLOAD_TYPE: "pod_spec"}),
        json!({WORKLOAD_TYPE: "pod_spec", NEEDS_ENFORCE: "true"}),
    ];
    for (group, kind, resource) in kinds {
        let covers = |rule: &Json| {
            has(&rule["operations"], "CREATE")
                && has(&rule["apiGroups"], group)
                && has(&rule["resources"], resource)
        };
        for labels in [json!({}), json!({NEEDS_ENFORCE: "true"})] {
            let object = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"labels": labels}});
            let body = case().review(&object);
            let document = Document::parse(&*body).unwrap();
            let request = Request::read(&document.root()).unwrap();
            for namespace in &namespaces {
                let calls = |entry: &Json| {
                    items(&entry["rules"]).any(covers)
                        && picks(&entry["namespaceSelector"], namespace)
                        && picks(&entry["objectSelector"], &labels)
                };
                let namespace_labels: Labels = serde_json::from_value(namespace.clone()).unwrap();
                for route in ROUTES
                    .iter()
                    .filter(|route| route.registered != Registered::Never)
                {
                    // The proxy's namespace selector is a setting, and no part of the table.
                    if route.path == "/mutate-pod-proxy" && namespace_labels.is_empty() {
                        continue;
                    }
                    let in_chart = entries
                        .iter()
                        .any(|entry| path(entry) == route.path && calls(entry));
                    let in_table = (route.selects)(&namespace_labels, &request).unwrap();
                    assert_eq!(
                        in_chart, in_table,
                        "{} for {object} in {namespace}",
                        route.path
                    );
                }
            }
        }
    }
}
