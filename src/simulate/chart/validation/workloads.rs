//! What the API server demands of a workload, around its pod template.

use serde_json::Value;

use super::{Faults, Field, labels, metadata, pod};
use crate::finding::Id;
use crate::simulate::fields::{entries, items, text};

/// A Deployment, ReplicaSet, StatefulSet or DaemonSet.
pub fn replicated(faults: &mut Faults, spec: &Field) {
    faults.not_negative(&spec.get("replicas"));
    selector(faults, spec);
    let claims = spec.get("volumeClaimTemplates").items();
    let claims: Vec<_> = claims
        .map(|claim| claim.get("metadata").get("name").text())
        .collect();
    let pod = template(faults, spec, &claims);
    faults.one_of(&pod.get("restartPolicy"), &["Always"]);
    faults.forbid(
        &pod.get("activeDeadlineSeconds"),
        "in a pod that is kept running",
    );

    let strategy = spec.get("strategy");
    faults.one_of(&strategy.get("type"), &["RollingUpdate", "Recreate"]);
    if strategy.value["type"] == "Recreate" {
        faults.forbid(&strategy.get("rollingUpdate"), "with the strategy Recreate");
    }
    faults.one_of(
        &spec.get("podManagementPolicy"),
        &["OrderedReady", "Parallel"],
    );
}

pub fn job(faults: &mut Faults, spec: &Field) {
    for count in ["parallelism", "completions", "backoffLimit"] {
        faults.not_negative(&spec.get(count));
    }
    let chosen = spec.get("selector");
    let is_own = |(key, _): (&String, _)| !key.ends_with("job-name");
    if spec.value["manualSelector"] == true {
        selector(faults, spec);
    } else if entries(&chosen.value["matchLabels"]).any(is_own) {
        faults.forbid(&chosen, "in a Job, which is given one");
    }
    let policy = template(faults, spec, &[]).get("restartPolicy");
    if !matches!(policy.text(), "Never" | "OnFailure") {
        let message = "a Job's pods cannot have the default, Always, or an unknown one";
        faults.add(
            Id::RestartPolicy,
            &policy,
            message,
            "set it to Never or OnFailure",
        );
    }
}

pub fn cron_job(faults: &mut Faults, spec: &Field) {
    let schedule = spec.get("schedule");
    let is_named = schedule.text().starts_with('@');
    if !is_named && schedule.text().split_whitespace().count() != 5 {
        let fix = "write minute, hour, day, month and weekday, like \"0 3 * * *\"";
        faults.add(Id::Schedule, &schedule, "does not have five fields", fix);
    }
    faults.one_of(
        &spec.get("concurrencyPolicy"),
        &["Allow", "Forbid", "Replace"],
    );
    job(faults, &spec.get("jobTemplate").get("spec"));
}

/// Checks the pod template, and returns its spec.
fn template<'a>(faults: &mut Faults, spec: &Field<'a>, claims: &[&'a str]) -> Field<'a> {
    let template = spec.get("template");
    metadata(faults, &template.get("metadata"));
    let pod = template.get("spec");
    pod::check(faults, &pod, claims);
    pod
}

fn selector(faults: &mut Faults, spec: &Field) {
    let selector = spec.get("selector");
    let wanted = selector.get("matchLabels");
    let expressions = items(&selector.value["matchExpressions"]);
    if wanted.entries().next().is_none() && expressions.is_empty() {
        let fix = "give it matchLabels with the template's labels";
        return faults.add(Id::Selector, &selector, "is required", fix);
    }
    labels(faults, &wanted);
    let given = &spec.value["template"]["metadata"]["labels"];
    let matches = entries(wanted.value).all(|(key, value)| given[key] == *value)
        && expressions
            .iter()
            .all(|expression| holds(expression, given));
    if !matches {
        let fix = "give the template each label that the selector asks for";
        faults.add(
            Id::Selector,
            &selector,
            "does not match the template's labels",
            fix,
        );
    }
}

fn holds(expression: &Value, labels: &Value) -> bool {
    let label = &labels[text(&expression["key"])];
    let values = items(&expression["values"]);
    match text(&expression["operator"]) {
        "In" => values.contains(label),
        "NotIn" => !values.is_empty() && !values.contains(label),
        "Exists" => values.is_empty() && !label.is_null(),
        "DoesNotExist" => values.is_empty() && label.is_null(),
        _ => false,
    }
}
