//! `identity`: a pod carries its namespace's account, function and task.
//!
//! Isolation, network policies and metering go by these labels. Templates are not read, because
//! NVCA's webhook labels each pod when it is made.

use super::IDENTITY_LABELS;
use super::facts::Missing;
use super::findings::{Inspection, at};
use super::workload::Workload;
use crate::finding::Item;
use crate::object::Result;

pub(super) fn inspect(inspection: &mut Inspection, workload: &Workload) -> Result<()> {
    if !workload.is_pod {
        return Ok(());
    }
    for key in IDENTITY_LABELS {
        let value = workload.pod.label(key)?.unwrap_or_default();
        let place = at!("metadata.labels", value);
        match inspection.facts.known_identity() {
            Some(identity) if identity.label(key) == value => {}
            Some(_) => inspection.found_about(Item::IdentityLabel, key, place),
            None => inspection.lacks(Missing::Namespace, Item::IdentityLabel, key, place),
        }
    }
    Ok(())
}
