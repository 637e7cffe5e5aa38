//! `limits`: closes the ways around `/validate`.
//!
//! That route goes by a label on the object, knows one account, is not registered for ReplicaSets,
//! and accepts a limit of zero, which means no limit.

use super::facts::Missing;
use super::findings::{Inspection, Place, at};
use super::is_from_tenant;
use super::workload::Workload;
use crate::finding::Item;
use crate::object::Result;
use crate::policy::limits::fault;
use crate::policy::names::is_helm_namespace;

pub(super) fn inspect(inspection: &mut Inspection, workload: &Workload) -> Result<()> {
    let enforced = are_enforced(inspection);
    if enforced == Some(false) {
        return Ok(());
    }
    // Others' containers may lack limits: injected init containers have none.
    let is_tenant = is_from_tenant(inspection.request);
    let mut report = |item: Item, place: Place, fix: Option<&str>| match enforced {
        Some(_) => inspection.found_with_fix(item, "", place, fix),
        None => inspection.lacks(Missing::Namespace, item, "", place),
    };
    workload.each_container(|member| {
        let limits = member.container.resources("limits")?;
        for name in ["cpu", "memory"] {
            if limits.get(name).is_some_and(|(amount, _)| amount.is_zero()) {
                let place = at!("{member}.resources.limits.{name}", name);
                report(Item::ZeroLimit, member.holds(place), None);
            }
        }
        if is_tenant && let Some(fix) = fault(&member.container)? {
            let place = at!("{member}.resources.limits");
            report(Item::InvalidLimits, member.holds(place), Some(&fix));
        }
        Ok(())
    })
}

/// Judged by the Namespace's labels. `None` if that takes a Namespace that is not known.
fn are_enforced(inspection: &Inspection) -> Option<bool> {
    let Some(limits) = inspection.facts.limits else {
        return Some(false);
    };
    let is_helm = is_helm_namespace(&inspection.request.namespace);
    if is_helm && limits.kata {
        return Some(true);
    }
    let flags = if is_helm {
        limits.helm
    } else {
        limits.container
    };
    if !flags.functions && !flags.tasks {
        return Some(false);
    }
    let identity = inspection.facts.known_identity()?;
    let has = |label| !identity.label(label).is_empty();
    Some(flags.functions && has("FUNCTION_ID") || flags.tasks && has("TASK_ID"))
}
