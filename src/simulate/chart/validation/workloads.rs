//! What the API server demands of a workload, around its pod template.

use std::collections::BTreeSet;

use serde_json::Value;

use super::metadata::{METADATA, SELECTOR};
use super::pod::{POD_SPEC, mounts, not_true};
use super::rule::Rule::*;
use super::rule::Test::*;
use super::rule::*;
use super::volumes::CLAIM;
use super::{Faults, Field, schedule};
use crate::finding::Id;
use crate::simulate::fields::{entries, items, text};

/// Of a `spec`.
const WITH_TEMPLATE: Table = &[
    ("template", Required),
    ("template.metadata", Each(METADATA)),
    ("template.spec", All(&[Required, Each(POD_SPEC)])),
    ("selector", SELECTOR),
    ("", Code(template_mounts)),
];

/// What every workload that keeps its pods running has.
pub const REPLICATED: Table = &[
    (
        "spec",
        All(&[Required, Each(WITH_TEMPLATE), Code(selector)]),
    ),
    ("spec.replicas|minReadySeconds", NOT_NEGATIVE),
    ("spec.template.spec.restartPolicy", OneOf(&["Always"])),
    ("spec.template.spec.activeDeadlineSeconds", Forbidden),
];

pub const DEPLOYMENT: Table = &[
    ("", Each(REPLICATED)),
    ("spec.revisionHistoryLimit", NOT_NEGATIVE),
    ("spec", Code(progress_deadline)),
    ("spec.strategy.type", OneOf(&["RollingUpdate", "Recreate"])),
    (
        "spec.strategy.rollingUpdate",
        If("spec.strategy.type", Is(&["Recreate"]), &Forbidden),
    ),
    ("spec.strategy.rollingUpdate", Code(rolling_update)),
];

pub const STATEFUL_SET: Table = &[
    ("", Each(REPLICATED)),
    ("spec.serviceName", LABEL),
    (
        "spec.podManagementPolicy",
        OneOf(&["OrderedReady", "Parallel"]),
    ),
    (
        "spec.updateStrategy.type",
        OneOf(&["RollingUpdate", "OnDelete"]),
    ),
    (
        "spec.updateStrategy.rollingUpdate",
        If("spec.updateStrategy.type", Is(&["OnDelete"]), &Forbidden),
    ),
    ("spec.updateStrategy.rollingUpdate.partition", NOT_NEGATIVE),
    ("spec.ordinals.start", NOT_NEGATIVE),
    (
        "spec.persistentVolumeClaimRetentionPolicy.whenDeleted|whenScaled",
        OneOf(&["Retain", "Delete"]),
    ),
    ("spec.volumeClaimTemplates[]", Each(CLAIM)),
];

pub const JOB: Table = &[("spec", All(&[Required, Each(JOB_SPEC)]))];

const JOB_SPEC: Table = &[
    ("", Each(WITH_TEMPLATE)),
    ("", Code(jobs_selector)),
    ("template.spec.restartPolicy", Code(jobs_restart_policy)),
    (
        "parallelism|completions|backoffLimit|activeDeadlineSeconds|ttlSecondsAfterFinished",
        NOT_NEGATIVE,
    ),
    ("backoffLimitPerIndex|maxFailedIndexes", NOT_NEGATIVE),
    (
        "completionMode",
        All(&[NOT_EMPTY, OneOf(&["NonIndexed", "Indexed"])]),
    ),
    // With neither, both are 1.
    (
        "completions",
        If(
            "parallelism",
            SET,
            &If("completionMode", Is(&["Indexed"]), &Required),
        ),
    ),
    (
        "backoffLimitPerIndex|maxFailedIndexes|successPolicy",
        If("completionMode", IsNot(&["Indexed"]), &Forbidden),
    ),
    (
        "backoffLimitPerIndex",
        If("maxFailedIndexes", SET, &Required),
    ),
    ("successPolicy.rules", Required),
    (
        "successPolicy.rules[]",
        Each(&[(
            "succeededCount",
            All(&[NOT_NEGATIVE, If("succeededIndexes", UNSET, &Required)]),
        )]),
    ),
    ("", Code(within_completions)),
    ("", Code(exit_codes)),
    ("podReplacementPolicy", NOT_EMPTY),
    (
        "podFailurePolicy.rules[].onPodConditions[].type",
        All(&[Required, KEY]),
    ),
    (
        "podFailurePolicy.rules[].onPodConditions[].status",
        OneOf(&["True", "False", "Unknown"]),
    ),
    (
        "podReplacementPolicy",
        OneOf(&["TerminatingOrFailed", "Failed"]),
    ),
    (
        "podReplacementPolicy",
        If("podFailurePolicy", SET, &OneOf(&["Failed"])),
    ),
    (
        "template.spec.restartPolicy",
        If("podFailurePolicy", SET, &OneOf(&["Never"])),
    ),
    (
        "podFailurePolicy.rules[].action",
        All(&[
            Required,
            OneOf(&["FailJob", "FailIndex", "Ignore", "Count"]),
        ]),
    ),
    (
        "podFailurePolicy.rules[].action",
        If(
            "backoffLimitPerIndex",
            UNSET,
            &OneOf(&["FailJob", "Ignore", "Count"]),
        ),
    ),
    (
        "podFailurePolicy.rules[]",
        ExactlyOne(&["onExitCodes", "onPodConditions"]),
    ),
    (
        "podFailurePolicy.rules[].onExitCodes.operator",
        All(&[Required, OneOf(&["In", "NotIn"])]),
    ),
    ("podFailurePolicy.rules[].onExitCodes.values", Required),
];

pub const CRON_JOB: Table = &[
    ("spec", Required),
    ("spec.schedule", Code(schedule::check)),
    ("spec.timeZone", Code(schedule::time_zone)),
    (
        "spec.concurrencyPolicy",
        OneOf(&["Allow", "Forbid", "Replace"]),
    ),
    (
        "spec.startingDeadlineSeconds|successfulJobsHistoryLimit|failedJobsHistoryLimit",
        NOT_NEGATIVE,
    ),
    ("spec.jobTemplate", All(&[Required, Each(JOB)])),
    ("spec.jobTemplate.spec.selector", Forbidden),
    ("spec.jobTemplate.spec.manualSelector", Code(not_true)),
];

fn template_mounts(faults: &mut Faults, spec: &Field) {
    let claims = spec.select("volumeClaimTemplates[].metadata.name");
    mounts(
        faults,
        &spec.get("template").get("spec"),
        claims.iter().map(Field::text).collect(),
    );
}

fn progress_deadline(faults: &mut Faults, spec: &Field) {
    let deadline = spec.get("progressDeadlineSeconds");
    if deadline.value.as_i64().unwrap_or(600) <= spec.get("minReadySeconds").number() {
        faults.add(
            Id::Range,
            &deadline,
            "must be more than minReadySeconds; it is 600 unless it is set",
            "raise it",
        );
    }
}

fn rolling_update(faults: &mut Faults, update: &Field) {
    let mut amounts = Vec::new();
    for (key, most) in [("maxSurge", i64::MAX), ("maxUnavailable", 100)] {
        let field = update.get(key);
        let percent = field
            .text()
            .strip_suffix('%')
            .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
        let amount = match field.value {
            Value::Null => Some(25),
            Value::String(_) => percent
                .and_then(|digits| digits.parse().ok())
                .filter(|percent| *percent <= most),
            _ => Some(field.number()).filter(|count| *count >= 0),
        };
        if amount.is_none() {
            faults.add(
                Id::Range,
                &field,
                "is no count or share of pods",
                "write a number without quotes, or a percentage such as 25%",
            );
        }
        amounts.push(amount);
    }
    if amounts == [Some(0); 2] {
        faults.add(
            Id::Forbidden,
            update,
            "has 0 for both maxSurge and maxUnavailable",
            "write maxUnavailable: 1",
        );
    }
}

fn jobs_selector(faults: &mut Faults, spec: &Field) {
    let chosen = spec.get("selector");
    let is_own = |(key, _): (&String, _)| !key.ends_with("job-name");
    if spec.value["manualSelector"] == true {
        selector(faults, spec);
    } else if entries(&chosen.value["matchLabels"]).any(is_own) {
        faults.add(
            Id::Forbidden,
            &chosen,
            "is not allowed in a Job, which is given one",
            "remove it",
        );
    }
}

fn within_completions(faults: &mut Faults, spec: &Field) {
    let completions = spec.value["completions"].as_i64().unwrap_or(i64::MAX);
    for count in [
        spec.select("maxFailedIndexes"),
        spec.select("successPolicy.rules[].succeededCount"),
    ]
    .concat()
    {
        if count.is_set() && count.number() > completions {
            faults.add(Id::Range, &count, "is more than completions", "lower it");
        }
    }
}

fn exit_codes(faults: &mut Faults, spec: &Field) {
    let containers = spec.select("template.spec.containers|initContainers[].name");
    let containers = BTreeSet::from_iter(containers.iter().map(Field::text));
    for rule in spec.select("podFailurePolicy.rules[].onExitCodes") {
        let name = rule.get("containerName");
        if name.value.is_string() && !containers.contains(name.text()) {
            faults.add(
                Id::Unsupported,
                &name,
                "is no container of the pod",
                "name one, or leave it out",
            );
        }
        let values = rule.get("values");
        let codes = Vec::from_iter(values.items().map(|code| code.number()));
        if !codes.is_sorted_by(|one, next| one < next)
            || (rule.value["operator"] == "In" && codes.contains(&0))
        {
            faults.add(
                Id::Range,
                &values,
                "are no list of exit codes",
                "list each once, in rising order, and not 0 with In",
            );
        }
    }
}

fn jobs_restart_policy(faults: &mut Faults, policy: &Field) {
    if !matches!(policy.text(), "Never" | "OnFailure") {
        let message = "a Job's pods cannot have the default, Always, or an unknown one";
        faults.add(
            Id::RestartPolicy,
            policy,
            message,
            "set it to Never or OnFailure",
        );
    }
}

fn selector(faults: &mut Faults, spec: &Field) {
    let selector = spec.get("selector");
    let wanted = selector.get("matchLabels");
    let expressions = items(&selector.value["matchExpressions"]);
    if wanted.entries().next().is_none() && expressions.is_empty() {
        let fix = "give it matchLabels with the template's labels";
        return faults.add(Id::Selector, &selector, "is required", fix);
    }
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
