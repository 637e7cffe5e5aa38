//! Plays the API server's part: one object through each registered route in turn.

use serde::Serialize;
use serde_json::{Value, json};

use super::{CREATABLE, Environment, Manifest, defaults, workloads};
use crate::admission::{Denial, MAX_BODY, Request, Verdict};
use crate::json::Document;
use crate::policy::registration::{is_helm, webhooks};

/// Whoever it is, it is not the function's account, which is all that a policy asks.
const CONTROLLER: &str = "system:kube-controller-manager";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    pub file: String,
    pub line: usize,
    pub kind: String,
    pub name: String,
    /// The workload that would make this object, if the input does not have it itself.
    pub made_by: Option<String>,
    pub allowed: bool,
    pub denial: Option<Refused>,
    pub warnings: Vec<String>,
    pub changes: Vec<Change>,
    /// As admitted, or as it was when it was refused.
    pub object: Value,
}

#[derive(Serialize)]
pub struct Refused {
    pub route: &'static str,
    pub code: u16,
    pub message: String,
}

#[derive(Serialize)]
pub struct Change {
    pub route: &'static str,
    pub patch: json_patch::Patch,
    #[serde(skip)]
    pub before: Value,
}

/// The object itself and then, if it is admitted, what it would make.
pub fn admit_all(
    environment: &Environment,
    Manifest {
        file,
        line,
        mut object,
    }: Manifest,
) -> Vec<Admission> {
    let (group, kind) = group_and_kind(&object);
    let mut warnings = Vec::new();
    // These two are an administrator's, and no part of a function.
    if !matches!(
        (&*group, &*kind),
        ("nvcf.nvidia.io", "NVCFBackend") | ("config.openshift.io", "Proxy")
    ) {
        object["metadata"]["namespace"] = environment.namespace.clone().into();
        for pointer in [
            "",
            workloads::template_pointer(&group, &kind).unwrap_or_default(),
        ] {
            object
                .pointer_mut(pointer)
                .into_iter()
                .for_each(|owner| add_labels(owner, environment));
        }
        if is_helm(&environment.namespace_labels)
            && !CREATABLE
                .iter()
                .any(|(known, kinds)| object["apiVersion"] == *known && kinds.contains(&&*kind))
        {
            warnings.push(format!(
                "by default NVCA cannot create the kind {kind} of {}",
                object["apiVersion"].as_str().unwrap_or_default()
            ));
        }
    }
    let mut first = admit(environment, &file, line, object, &environment.user);
    first.warnings.splice(..0, warnings);
    let made = if first.allowed {
        workloads::offspring(&first.object, &group, &kind)
    } else {
        Vec::new()
    };
    let made_by = Some(format!("{kind} {}", first.name));
    let made = made.into_iter().map(|object| Admission {
        made_by: made_by.clone(),
        ..admit(environment, &file, line, object, CONTROLLER)
    });
    [first].into_iter().chain(made).collect()
}

fn admit(
    environment: &Environment,
    file: &str,
    line: usize,
    mut object: Value,
    user: &str,
) -> Admission {
    let (group, kind) = group_and_kind(&object);
    let is_pod = group.is_empty() && kind == "Pod";
    let name = object["metadata"]["name"].as_str().map(String::from);
    let name = name.unwrap_or_else(|| {
        format!(
            "{}*",
            object["metadata"]["generateName"]
                .as_str()
                .unwrap_or_default()
        )
    });
    if is_pod {
        defaults::fill_pod(&mut object);
    }
    let envelope = json!({
        "kind": {"group": group, "kind": kind},
        "operation": "CREATE",
        "namespace": environment.namespace,
        "userInfo": {"username": user},
    });
    let (mut denial, mut warnings, mut changes) = (None, Vec::new(), Vec::new());
    let review = |object: &Value| {
        let mut request = envelope.clone();
        request["object"] = object.clone();
        json!({"request": request}).to_string()
    };
    let mut body = review(&object);
    for (route, selects) in webhooks() {
        let decide = || -> Result<Option<Verdict>, Denial> {
            let bad = |message: String| Denial::new(400, message);
            if body.len() > MAX_BODY {
                return Err(Denial::new(413, "the object is larger than 7 MiB"));
            }
            let document = Document::parse(&*body).map_err(|error| bad(error.to_string()))?;
            let request =
                Request::read(&document.root()).map_err(|error| bad(error.to_string()))?;
            Ok(selects(&environment.namespace_labels, &request)?
                .then(|| route.decide(&request, &environment.settings, &environment.facts)))
        };
        let Some(verdict) = decide().unwrap_or_else(|denial| Some(denial.into())) else {
            continue;
        };
        warnings.extend(verdict.warnings);
        let before = verdict
            .outcome
            .as_ref()
            .is_ok_and(Option::is_some)
            .then(|| object.clone());
        match verdict
            .outcome
            .and_then(|patch| patch.map(|patch| apply(&mut object, &patch)).transpose())
        {
            Ok(None) => {}
            Ok(Some(patch)) => {
                changes.push(Change {
                    route: route.path,
                    patch,
                    before: before.unwrap_or_default(),
                });
                body = review(&object);
            }
            Err(Denial { code, message, .. }) => {
                denial = Some(Refused {
                    route: route.path,
                    code,
                    message,
                });
                break;
            }
        }
    }
    Admission {
        file: file.into(),
        line,
        kind,
        name,
        made_by: None,
        allowed: denial.is_none(),
        denial,
        warnings,
        changes,
        object,
    }
}

fn apply(object: &mut Value, patch: &str) -> Result<json_patch::Patch, Denial> {
    let patch: json_patch::Patch =
        serde_json::from_str(patch).map_err(|error| Denial::internal(error.to_string()))?;
    json_patch::patch(object, &patch).map_err(|error| Denial::internal(error.to_string()))?;
    Ok(patch)
}

fn group_and_kind(object: &Value) -> (String, String) {
    let group = object["apiVersion"]
        .as_str()
        .and_then(|version| version.split_once('/'))
        .map_or("", |(group, _)| group);
    (
        group.into(),
        object["kind"].as_str().unwrap_or_default().into(),
    )
}

fn add_labels(owner: &mut Value, environment: &Environment) {
    fn section<'a>(owner: &'a mut Value, key: &str) -> Option<&'a mut Value> {
        let value = owner.as_object_mut()?.entry(key).or_insert(Value::Null);
        if value.is_null() {
            *value = json!({});
        }
        Some(value)
    }
    for (key, value) in &environment.added_labels {
        let labels = section(owner, "metadata")
            .and_then(|metadata| section(metadata, "labels")?.as_object_mut());
        labels.and_then(|labels| labels.insert(key.clone(), value.clone().into()));
    }
}
