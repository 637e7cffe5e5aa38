//! Updates that no rule cares about. Denying or patching one (removing a finalizer, say) would wedge the object.

use super::names::nvca;
use crate::admission::{Operation, Request};
use crate::object::{ANNOTATIONS, LABELS, Object};
use crate::policy::settings::Nvca;

pub fn keeps_spec(request: &Request) -> bool {
    request.operation == Operation::Update && keeps(request, &["spec"], |_| true)
}

/// The update leaves alone the spec and every label and annotation that an NVCA rule reads or writes.
pub fn is_harmless(request: &Request, nvca: &Nvca) -> bool {
    let ours = |key: &str| key.starts_with(nvca!(""));
    let tenant_labels = [
        "FUNCTION_ID",
        "TASK_ID",
        "nca-id",
        "function-version-id",
        "task-id",
    ];
    keeps_spec(request)
        && keeps(request, LABELS, |key| {
            ours(key) || tenant_labels.contains(&key)
        })
        && keeps(request, ANNOTATIONS, |key| {
            ours(key) || nvca.dcgm_annotations.contains_key(key)
        })
}

/// The update leaves alone the spec and all labels and annotations.
pub fn is_bookkeeping(request: &Request) -> bool {
    keeps_spec(request) && keeps(request, LABELS, |_| true) && keeps(request, ANNOTATIONS, |_| true)
}

fn keeps<'a>(request: &Request<'a>, path: &[&str], matters: impl Fn(&str) -> bool) -> bool {
    let entries = |object: &Object<'a>| {
        let mut entries = object.0.at(path).ok()?.members().ok()?;
        entries.retain(|key, _| matters(key));
        Some(entries)
    };
    let (old, new) = (&request.old_object, &request.object);
    !old.0.is_absent()
        && (old.0.at(path) == new.0.at(path)
            || entries(old).is_some_and(|old| Some(old) == entries(new)))
}
