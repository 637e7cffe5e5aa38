//! Updates that no rule cares about. Denying or patching one (removing a finalizer, ungating a pod)
//! would leave the object stuck, because most of a pod's spec cannot change.

use std::collections::BTreeSet;

use super::names::{INFRASTRUCTURE, nvca};
use super::settings::Nvca;
use super::{enforcement, miniservice, persistent_storage};
use crate::admission::{Operation, Request};
use crate::finding::Difference;
use crate::json::{Mismatch, Value};
use crate::object::{ANNOTATIONS, LABELS, Object, Toleration};

const TENANT_LABELS: [&str; 5] = [
    "FUNCTION_ID",
    "TASK_ID",
    "nca-id",
    "function-version-id",
    "task-id",
];

const TOLERATIONS: &[&str] = &["spec", "tolerations"];

/// What Kubernetes lets an update change in a pod's spec, besides its images.
const MUTABLE_POD_FIELDS: [&str; 4] = [
    "activeDeadlineSeconds",
    "tolerations",
    "terminationGracePeriodSeconds",
    "schedulingGates",
];

/// The request is an update that leaves the whole spec alone.
pub fn keeps_spec(request: &Request) -> bool {
    keeps(request, &["spec"], |_| true)
}

/// The update leaves alone the fixed part of the spec, and every label and annotation that an NVCA
/// rule reads or writes.
pub fn is_harmless(request: &Request, nvca: &Nvca) -> bool {
    let is_rule_label = |key: &str| key.starts_with(nvca!("")) || TENANT_LABELS.contains(&key);
    let is_rule_annotation = |key: &str| {
        matches!(key, INFRASTRUCTURE | persistent_storage::STORAGE_CLASS)
            || enforcement::uses_annotation(key, nvca)
            || miniservice::reads_annotation(key)
    };
    !nvca.dialect.imitates(Difference::HarmlessUpdate)
        && keeps_fixed_spec(request)
        && keeps(request, LABELS, is_rule_label)
        && keeps(request, ANNOTATIONS, is_rule_annotation)
}

/// The update leaves alone the fixed part of the spec, and all labels and annotations.
pub fn is_bookkeeping(request: &Request, nvca: &Nvca) -> bool {
    !nvca.dialect.imitates(Difference::HarmlessUpdate)
        && keeps_fixed_spec(request)
        && keeps(request, LABELS, |_| true)
        && keeps(request, ANNOTATIONS, |_| true)
}

/// The update is of a pod, and lacks a toleration that the stored pod has. The API server refuses that.
///
/// The agent causes it whenever it applies a chart's bare Pod again, since a list of tolerations is
/// replaced whole.
pub fn drops_a_toleration(request: &Request) -> bool {
    dropped_tolerations(request).is_ok_and(|dropped| !dropped.is_empty())
}

/// Puts back the dropped tolerations that `was_given` takes for a rule's. Any other was the chart's own.
pub fn restore_tolerations<'a>(
    request: &Request<'a>,
    pod: &mut Object<'a>,
    was_given: impl Fn(&Toleration) -> bool,
) -> Result<(), Mismatch> {
    pod.0.edit(TOLERATIONS, |tolerations| {
        for dropped in dropped_tolerations(request)? {
            if was_given(&Toleration::read(&dropped)?) {
                tolerations.push(dropped)?;
            }
        }
        Ok(())
    })
}

fn dropped_tolerations<'a>(request: &Request<'a>) -> Result<Vec<Value<'a>>, Mismatch> {
    let mut dropped = Vec::new();
    if request.operation != Operation::Update || !request.is_pod() {
        return Ok(dropped);
    }
    let sent = request.object.0.at(TOLERATIONS)?.items()?;
    let sent = sent.map(|toleration| Toleration::read(&toleration));
    let sent = sent.collect::<Result<BTreeSet<_>, _>>()?;
    for stored in request.old_object.0.at(TOLERATIONS)?.items()? {
        if !sent.contains(&Toleration::read(&stored)?) {
            dropped.push(stored);
        }
    }
    Ok(dropped)
}

fn keeps_fixed_spec(request: &Request) -> bool {
    if keeps_spec(request) {
        return true;
    }
    let is_fixed = |key: &str| {
        !MUTABLE_POD_FIELDS.contains(&key) && !matches!(key, "containers" | "initContainers")
    };
    request.is_pod()
        && keeps(request, &["spec"], is_fixed)
        && changes_only_images(request, "initContainers") == Ok(true)
        && changes_only_images(request, "containers") == Ok(true)
}

fn changes_only_images(request: &Request, list: &str) -> Result<bool, Mismatch> {
    let mut old = request.old_object.0.at(&["spec", list])?.items()?;
    let mut new = request.object.0.at(&["spec", list])?.items()?;
    loop {
        match (old.next(), new.next()) {
            (None, None) => return Ok(true),
            (Some(old), Some(new)) if same_entries(&old, &new, |key| key != "image")? => {}
            _ => return Ok(false),
        }
    }
}

/// The request is an update that keeps those entries of the object at `path` whose key `matters`.
fn keeps(request: &Request, path: &[&str], matters: impl Fn(&str) -> bool) -> bool {
    if request.operation != Operation::Update || request.old_object.0.is_absent() {
        return false;
    }
    match (request.old_object.0.at(path), request.object.0.at(path)) {
        (Ok(old), Ok(new)) => old == new || same_entries(&old, &new, matters) == Ok(true),
        _ => false,
    }
}

fn same_entries<'a>(
    old: &Value<'a>,
    new: &Value<'a>,
    matters: impl Fn(&str) -> bool,
) -> Result<bool, Mismatch> {
    let mut old = old.members()?;
    let mut new = new.members()?;
    old.retain(|key, _| matters(key));
    new.retain(|key, _| matters(key));
    Ok(old == new)
}
