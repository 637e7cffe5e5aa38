//! `identity`: a pod carries its namespace's account, function and task.
//!
//! Isolation, network policies and metering go by these labels. Templates are not read, because
//! NVCA's webhook labels each pod when it is made.

use super::facts::Missing;
use super::findings::{Inspection, at};
use super::workload::Workload;
use super::{IDENTITY_LABELS, Item, Rule};
use crate::object::Result;

const LABEL: Item = Item::new(
    Rule::Identity,
    "label",
    "leave it to NVCA, as it must equal the Namespace's label",
)
.with_subject();
pub(super) const ITEMS: &[&Item] = &[&LABEL];

pub(super) fn inspect(inspection: &mut Inspection, workload: &Workload) -> Result<()> {
    if !workload.is_pod {
        return Ok(());
    }
    for key in IDENTITY_LABELS {
        let value = workload.pod.label(key)?.unwrap_or_default();
        let place = at!("metadata.labels");
        match inspection.facts.known_identity() {
            Some(identity) if identity.label(key) == value => {}
            Some(_) => inspection.found_about(&LABEL, key, place),
            None => inspection.lacks(Missing::Namespace, &LABEL, key, place, &value),
        }
    }
    Ok(())
}
