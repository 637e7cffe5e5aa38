//! What NVIDIA's Default policy changes in every pod spec, without a word.

use serde_json::{Value, json};

use super::pod_spec::PodSpec;
use crate::finding::{Id, Stage};
use crate::simulate::fields::{entries, items, text};
use crate::simulate::{Admission, Step};

const REMOVED: [&str; 4] = [
    "nodeSelector",
    "nodeName",
    "priorityClassName",
    "serviceAccountName",
];

pub fn apply(admission: &mut Admission) {
    let Some(spec) = PodSpec::of(&admission.object).filter(|spec| spec.fields.is_object()) else {
        return;
    };
    let base = spec.steps.join("/");
    let mut operations = Vec::new();
    let mut warnings = Vec::new();
    let mut remove = |field: &str, lost: &Value, shown: &str| {
        operations.push(json!({"op": "remove", "path": format!("/{base}/{field}")}));
        // A pod that names no account has this one.
        let is_default = field == "serviceAccountName" && lost == "default";
        if !text(lost).is_empty() && !is_default || entries(lost).next().is_some() {
            let warning = Id::Removed.finding("the Default policy removes it");
            warnings.push(warning.at(format!("{}.{shown}", spec.path())));
        }
    };
    for field in REMOVED {
        if let Some(value) = spec.fields.get(field) {
            remove(field, value, field);
        }
    }
    if let Some(affinity) = spec.fields.get("affinity") {
        let for_nodes = &affinity["nodeAffinity"];
        if affinity["podAffinity"].is_null() && affinity["podAntiAffinity"].is_null() {
            remove("affinity", for_nodes, "affinity.nodeAffinity");
        } else if !for_nodes.is_null() {
            remove("affinity/nodeAffinity", for_nodes, "affinity.nodeAffinity");
        }
    }

    let mut turn_off = |field: String| {
        operations.push(json!({"op": "add", "path": format!("/{base}/{field}"), "value": false}));
    };
    if spec.fields["automountServiceAccountToken"].is_null() {
        turn_off("automountServiceAccountToken".into());
    }
    for container in spec.containers() {
        if loses_escalation(&container.fields["securityContext"]) {
            let place = format!("{}/{}", container.list, container.index);
            turn_off(format!("{place}/securityContext/allowPrivilegeEscalation"));
        }
    }

    admission.add(warnings);
    // Each operation was made for this very object, so neither step can fail.
    if !operations.is_empty()
        && let Ok(patch) = serde_json::from_value(operations.into())
    {
        _ = admission.apply(Step::Stage(Stage::Rewrites), Vec::new(), patch);
    }
}

fn loses_escalation(context: &Value) -> bool {
    let mut added = items(&context["capabilities"]["add"]).iter().map(text);
    entries(context).next().is_some()
        && context["allowPrivilegeEscalation"].is_null()
        && context["privileged"] != true
        && !added.any(|name| name.eq_ignore_ascii_case("CAP_SYS_ADMIN"))
}
