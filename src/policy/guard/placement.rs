//! `placement`: a pod does not pick its node, push others out, or tolerate its way onto nodes that
//! are the cluster's or another tenant's.

use super::IDENTITY_LABELS;
use super::facts::Missing;
use super::findings::{Inspection, Place, at};
use super::workload::Workload;
use crate::finding::Item;
use crate::json::Value;
use crate::object::{Result, Toleration};

/// The empty key tolerates every taint.
const FORBIDDEN_KEYS: [&str; 5] = [
    "",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/unschedulable",
    "CriticalAddonsOnly",
];

/// Whether a toleration with this key may be refused.
pub(super) fn is_watched_key(key: &str) -> bool {
    FORBIDDEN_KEYS.contains(&key) || IDENTITY_LABELS.contains(&key)
}

pub(super) fn inspect(inspection: &mut Inspection, workload: &Workload) -> Result<()> {
    let Workload { root, spec, .. } = workload;
    let node = spec.text("nodeName")?;
    if !node.is_empty() {
        inspection.found(Item::NodeName, at!("{root}spec.nodeName", node));
    }
    let class = spec.text("priorityClassName")?;
    let priority = spec.get("priority")?.integer()?;
    if class.starts_with("system-") {
        inspection.found(Item::Priority, at!("{root}spec.priorityClassName", class));
    } else if let Some(priority) =
        priority.filter(|priority| *priority > inspection.settings.max_priority)
    {
        inspection.found(Item::Priority, at!("{root}spec.priority", priority));
    }
    for (position, toleration) in spec.get("tolerations")?.items()?.enumerate() {
        let place = at!("{root}spec.tolerations[{position}]");
        inspect_toleration(inspection, &toleration, place)?;
    }
    Ok(())
}

fn inspect_toleration(inspection: &mut Inspection, toleration: &Value, place: Place) -> Result<()> {
    let facts = inspection.facts;
    let key = toleration.text("key")?;
    if !is_watched_key(&key) {
        return Ok(());
    }
    let mut missing = None;
    // Host and account isolation taint a node with its tenant's label.
    let names_one_value = matches!(&*toleration.text("operator")?, "" | "Equal");
    if IDENTITY_LABELS.contains(&&*key) && names_one_value {
        match facts.known_identity() {
            Some(identity) if identity.label(&key) == toleration.text("value")? => return Ok(()),
            Some(_) => {}
            None => missing = Some(Missing::Namespace),
        }
    }
    // NVCA's webhook adds the tolerations that the administrator configured.
    match facts.tolerations.known() {
        Some(configured) if configured.contains(toleration)? => return Ok(()),
        Some(_) => {}
        None => missing = missing.or(Some(Missing::Metadata)),
    }
    let tolerated = format!("{:?}", Toleration::read(toleration)?);
    let place = place.holding(&tolerated);
    match missing {
        Some(fact) => inspection.lacks(fact, Item::Toleration, &key, place),
        None => inspection.found_about(Item::Toleration, &key, place),
    }
    Ok(())
}
