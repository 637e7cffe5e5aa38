//! The differences between a pod as it was sent and as it is, and the steps that made each. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::fields::{entries, items, text};
use super::setting_behind::setting_behind;
use super::{Admission, CONTROLLER, DryRun, fill_pod};
use crate::finding::Place;
use crate::object::TOKEN_VOLUME_PREFIX;
use crate::object::normal::normal;

/// Kubernetes' controllers, scheduler and plugins add the fields whose paths have one of these.
const KUBERNETES_OWN: [&str; 22] = [
    "spec.dnsPolicy",
    "spec.restartPolicy",
    ".imagePullPolicy",
    ".terminationMessagePath",
    ".terminationMessagePolicy",
    ".resizePolicy",
    "spec.nodeName",
    "spec.priority",
    "spec.preemptionPolicy",
    "spec.enableServiceLinks",
    "spec.hostname",
    "spec.subdomain",
    "spec.ephemeralContainers",
    ".env[JOB_COMPLETION_INDEX]",
    "[controller-revision-hash]",
    "[pod-template-generation]",
    "[statefulset.kubernetes.io/",
    "[apps.kubernetes.io/",
    "[batch.kubernetes.io/",
    "[topology.kubernetes.io/",
    "[kubernetes.io/limit-ranger]",
    "[kubectl.kubernetes.io/last-applied-configuration]",
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodChanges {
    pub namespace: String,
    pub name: String,
    /// What the pod is held against.
    pub baseline: String,
    pub changes: Vec<Change>,
}

struct Step {
    /// `None` for Kubernetes itself.
    pub route: Option<&'static str>,
    pub rule: &'static str,
    pub setting: String,
    pub after: Value,
}

#[derive(Serialize)]
pub struct Change {
    pub path: String,
    pub action: &'static str,
    /// Never that of a variable, which may be a credential.
    pub value: Option<Value>,
    /// Empty if nothing that is known accounts for it.
    pub by: Vec<Author>,
}

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Author {
    #[serde(skip)]
    position: usize,
    pub route: Option<&'static str>,
    pub rule: &'static str,
    pub setting: String,
}

/// A pod's fields by their paths.
type Fields = BTreeMap<String, Value>;

impl Step {
    fn of_kubernetes(through: &str, after: Value) -> Self {
        Self {
            route: None,
            rule: "kubernetes",
            setting: through.into(),
            after,
        }
    }

    fn author(&self, position: usize) -> Author {
        Author {
            position,
            route: self.route,
            rule: self.rule,
            setting: self.setting.clone(),
        }
    }
}

/// Takes the pod as it was `sent` through the rules again. `class` is its RuntimeClass, if it has one.
pub fn attribute(
    sent: &Value,
    pod: &Value,
    dry_run: DryRun,
    class: Option<&Value>,
) -> anyhow::Result<Vec<Change>> {
    let mut defaulted = sent.clone();
    fill_pod(&mut defaulted, dry_run.tokenless_accounts);
    let mut steps = vec![Step::of_kubernetes(
        "its defaults and admission plugins",
        defaulted,
    )];

    let mut admission = Admission::new(Place::default(), sent.clone());
    dry_run.create_past_denials(&mut admission, CONTROLLER);
    for (route, rule, after) in dry_run.steps(&admission, CONTROLLER)? {
        let setting = setting_behind(rule, dry_run.settings);
        steps.push(Step {
            route: Some(route.path),
            rule: rule.as_str(),
            setting,
            after,
        });
    }

    if let Some(class) = class {
        steps.push(Step::of_kubernetes(
            "the pod's RuntimeClass",
            with_class(admission.object, class),
        ));
    }
    Ok(changes(sent, &steps, pod))
}

/// In the order of the steps, and those without a step last.
fn changes(sent: &Value, steps: &[Step], pod: &Value) -> Vec<Change> {
    let states = Vec::from_iter(
        [sent]
            .into_iter()
            .chain(steps.iter().map(|step| &step.after))
            .map(fields),
    );
    let (sent, expected, found) = (&states[0], &states[steps.len()], fields(pod));
    let mut changes = Vec::new();
    for path in BTreeSet::from_iter(sent.keys().chain(found.keys())) {
        let action = match (sent.get(path), found.get(path)) {
            (before, now) if before == now => continue,
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        let is_expected = match (expected.get(path), found.get(path)) {
            (Some(expected), Some(found)) => is_within(expected, found),
            (expected, found) => expected == found,
        };
        let acted = (0..steps.len())
            .filter(|step| is_expected && states[*step].get(path) != states[step + 1].get(path));
        let mut by = Vec::from_iter(acted.map(|step| steps[step].author(step)));
        if by.is_empty() && action == "added" && KUBERNETES_OWN.iter().any(|own| path.contains(own))
        {
            by.extend(steps.first().map(|kubernetes| kubernetes.author(0)));
        }
        let is_secret = path.contains(".env[")
            || path.contains("last-applied-configuration")
            || path.ends_with(".args")
            || path.ends_with(".command");
        changes.push(Change {
            path: path.clone(),
            action,
            value: found.get(path).filter(|_| !is_secret).cloned(),
            by,
        });
    }
    changes.sort_by_cached_key(|change| (change.by.is_empty(), change.by.clone()));
    changes
}

/// The API server fills in the defaults of what a webhook adds.
fn is_within(expected: &Value, found: &Value) -> bool {
    match (expected, found) {
        (Value::Object(fields), _) => fields
            .iter()
            .all(|(key, value)| is_within(value, &found[key])),
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len()
                && ours
                    .iter()
                    .zip(theirs)
                    .all(|(one, other)| is_within(one, other))
        }
        _ => expected == found,
    }
}

fn fields(pod: &Value) -> Fields {
    let pod = normal(&without_random_names(pod));
    let mut fields = Fields::new();
    for map in ["labels", "annotations"] {
        collect(
            &format!("metadata.{map}"),
            map,
            &pod["metadata"][map],
            &mut fields,
        );
    }
    collect("spec", "spec", &pod["spec"], &mut fields);
    fields
}

fn without_random_names(value: &Value) -> Value {
    match value {
        Value::String(name) if name.starts_with(TOKEN_VOLUME_PREFIX) => {
            format!("{TOKEN_VOLUME_PREFIX}*").into()
        }
        Value::Array(items) => items.iter().map(without_random_names).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| (key.clone(), without_random_names(value)))
            .collect(),
        other => other.clone(),
    }
}

/// Goes down to one variable, volume, mount, toleration or amount. `key` is the last step of `path`.
fn collect(path: &str, key: &str, value: &Value, fields: &mut Fields) {
    match (key, value) {
        (_, Value::Null) => {}
        ("labels" | "annotations" | "nodeSelector" | "limits" | "requests" | "overhead", _) => {
            fields.extend(
                entries(value).map(|(name, value)| (format!("{path}[{name}]"), value.clone())),
            );
        }
        ("spec" | "container" | "resources" | "affinity" | "securityContext", _) => {
            for (name, member) in entries(value) {
                collect(&format!("{path}.{name}"), name, member, fields);
            }
        }
        ("containers" | "initContainers" | "ephemeralContainers", Value::Array(containers)) => {
            for container in containers {
                collect(
                    &format!("{path}[{}]", text(&container["name"])),
                    "container",
                    container,
                    fields,
                );
            }
        }
        (_, Value::Array(list)) if list.iter().all(Value::is_object) => {
            fields.extend(
                list.iter()
                    .map(|item| (format!("{path}[{}]", item_name(item)), item.clone())),
            );
        }
        _ => _ = fields.insert(path.into(), value.clone()),
    }
}

fn item_name(item: &Value) -> String {
    let mut names = ["mountPath", "containerPort", "name"]
        .into_iter()
        .filter_map(|key| item.get(key));
    match names.next() {
        Some(Value::String(name)) => name.clone(),
        Some(number) => number.to_string(),
        None => item.to_string(),
    }
}

fn with_class(mut pod: Value, class: &Value) -> Value {
    let scheduling = &class["scheduling"];
    let tolerations = [
        items(&pod["spec"]["tolerations"]),
        items(&scheduling["tolerations"]),
    ]
    .concat();
    let selector = scheduling["nodeSelector"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    let added = json!({"overhead": class["overhead"]["podFixed"], "nodeSelector": selector, "tolerations": tolerations});
    json_patch::merge(&mut pod, &json!({"spec": added}));
    pod
}
