//! `reserved`: the names, owners and keys by which NVCA knows its own objects.
//!
//! NVCA's webhook treats such an object differently, for example by not labelling it, so a tenant
//! that borrows one steps outside those rules.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::findings::{Inspection, at};
use super::workload::Workload;
use crate::admission::Operation;
use crate::finding::Item;
use crate::json::Value;
use crate::object::{ANNOTATIONS, Object, Result};
use crate::policy::METADATA_CONFIG_MAP;
use crate::policy::names::{ENFORCEMENTS, INFRASTRUCTURE, POD_ROLE, nvca};
use crate::policy::registration::credentials_job_owner;

const EGRESS_TARGET: &str = nvca!("byoo-metrics-egress-target");

/// Whether a stored Pod or ConfigMap is one of NVCA's own.
pub fn is_reserved(kind: &str, object: &Object) -> Result<bool> {
    if !matches!(kind, "Pod" | "ConfigMap") {
        return Ok(false);
    }
    let marker = object.annotation(INFRASTRUCTURE)?.unwrap_or_default();
    Ok(!marker.is_empty() || is_reserved_name(kind, &object.name()?))
}

fn is_reserved_name(kind: &str, name: &str) -> bool {
    if kind == "Pod" {
        return matches!(name, "utils" | "nvcf-smb-server");
    }
    matches!(name, METADATA_CONFIG_MAP | "nvcf-transport-trust-bundle")
        || name.starts_with("miniservice-revision-v")
}

pub(super) fn inspect_workload(inspection: &mut Inspection, workload: &Workload) -> Result<()> {
    let Workload { root, pod, .. } = workload;
    if workload.is_pod {
        inspect_name(inspection, "Pod", pod)?;
        if let Some(position) = credentials_job_owner(pod, &inspection.request.namespace)? {
            inspection.found(
                Item::ReservedOwner,
                at!("metadata.ownerReferences[{position}]"),
            );
        }
    }
    for (key, value) in pod.0.at(ANNOTATIONS)?.members()? {
        if key == INFRASTRUCTURE || key == ENFORCEMENTS || key.starts_with("nvsnap.io/") {
            inspection.found_about(
                Item::ReservedKey,
                &key,
                at!("{root}metadata.annotations", value),
            );
        }
    }
    for key in [EGRESS_TARGET, POD_ROLE] {
        if let Some(value) = pod.label(key)? {
            inspection.found_about(Item::ReservedKey, key, at!("{root}metadata.labels", value));
        }
    }
    Ok(())
}

pub(super) fn inspect_name(inspection: &mut Inspection, kind: &str, object: &Object) -> Result<()> {
    if is_reserved_name(kind, &object.name()?) {
        inspection.found(Item::ReservedName, at!("metadata.name"));
    }
    Ok(())
}

/// A tenant's UPDATE or DELETE. Secrets are exempt, because a chart's update sends NVCA's pull
/// secrets again.
pub(super) fn inspect_write(inspection: &mut Inspection) -> Result<()> {
    let request = inspection.request;
    if !is_reserved(&request.kind, &request.old_object)? {
        return Ok(());
    }
    if request.operation == Operation::Delete
        || !only_removes_finalizers(&request.old_object, &request.object)?
    {
        inspection.found(Item::ReservedWrite, at!("metadata.name"));
    }
    Ok(())
}

/// Anyone else's UPDATE. A controller adopts each pod that its selector matches, and may then delete
/// it, or leave that to the garbage collector. The tenant writes the selector.
pub(super) fn inspect_adoption(inspection: &mut Inspection) -> Result<()> {
    let request = inspection.request;
    if !is_reserved(&request.kind, &request.old_object)? {
        return Ok(());
    }
    if !owners(&request.object)?.is_subset(&owners(&request.old_object)?) {
        inspection.found(Item::ReservedAdopt, at!("metadata.ownerReferences"));
    }
    Ok(())
}

/// The UID of each, and whether it is the controller.
fn owners<'a>(object: &Object<'a>) -> Result<BTreeSet<(Cow<'a, str>, bool)>> {
    let owners = object.0.at(&["metadata", "ownerReferences"])?.items()?;
    owners
        .map(|owner| Ok((owner.text("uid")?, owner.get("controller")?.is_true()?)))
        .collect()
}

fn only_removes_finalizers<'a>(old: &Object<'a>, new: &Object<'a>) -> Result<bool> {
    let finalizers = |object: &Object<'a>| -> Result<BTreeSet<_>> {
        let list = object.0.at(&["metadata", "finalizers"])?;
        list.items()?.map(|name| name.string()).collect()
    };
    let had = finalizers(old)?;
    let has = finalizers(new)?;
    if has.len() == had.len() || !has.is_subset(&had) {
        return Ok(false);
    }
    let rest = |object: &Object<'a>| -> Result<Value<'a>> {
        let mut rest = object.0.clone();
        // The API server keeps the last three itself.
        for field in [
            "finalizers",
            "managedFields",
            "resourceVersion",
            "generation",
        ] {
            rest.edit(&["metadata"], |metadata| metadata.remove(field))?;
        }
        Ok(rest)
    };
    Ok(rest(old)? == rest(new)?)
}
