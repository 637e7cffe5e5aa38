//! Runs the next pod of each running workload through the rules in force, as `scan` does.
use crate::diagnosis::functions::Group;
use crate::installation::Survey;
use crate::k8s::Live;
use crate::stored::{Forecaster, Inventory, Proposal, Sides, Walk};

pub fn doomed(live: &Live, survey: &Survey) -> anyhow::Result<Group> {
    let mut doomed = Group::default();
    let mut inventory = Inventory::read(live, None)?;
    if inventory.namespace_count() == 0 {
        return Ok(doomed);
    }
    let settings = Sides::read(live, survey, &Proposal::default())?;
    if settings.proposed.policy.guard.is_on() {
        inventory.read_priorities(live)?;
    }

    Walk::new(live, &inventory, None).each(
        &Inventory::controller_kinds(),
        |name, namespace| {
            Ok((
                name,
                Forecaster::new(live, &settings, &inventory, name, namespace)?,
            ))
        },
        |(namespace, forecaster), kind, stored| {
            if let Some(refusal) = forecaster.next_pods_refusal(stored)? {
                doomed.add(
                    namespace,
                    &format!("{} {}, by {}", kind.kind, stored.name()?, refusal.id),
                );
            }
            Ok(())
        },
    )?;
    Ok(doomed)
}
