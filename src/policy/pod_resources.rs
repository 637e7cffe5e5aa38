//! A pod's own `spec.resources`, which must cover what its containers request together.

use super::Result;
use crate::finding::Id;
use crate::object::{PodSpec, Quantity, Role, resources_of};

/// Raises the pod's requests to its containers', which enforcement has just raised to their limits.
/// Otherwise the API server would refuse the pod over numbers that its author never wrote.
pub fn cover_containers(spec: &mut PodSpec) -> Result {
    let limits = resources_of(&spec.0, "limits")?;
    let requests = resources_of(&spec.0, "requests")?;
    // A pod may also set huge pages, whose requests always equal their limits.
    for name in ["cpu", "memory"] {
        if !limits.contains_key(name) && !requests.contains_key(name) {
            continue;
        }
        let needed = requested_together(spec, name)?;
        if let Some((limit, _)) = limits.get(name)
            && needed > *limit
        {
            let message = format!(
                "this cluster sets each container's requests to its limits, which makes {needed} of \
                 {name} in all, and spec.resources.limits.{name} is {limit}; raise that to {needed}, \
                 or lower the containers' limits"
            );
            let fix = format!("write spec.resources.limits.{name}: {needed}");
            return Err(Id::Defaults.finding(message).fix(fix).into());
        }
        if requests
            .get(name)
            .is_some_and(|(request, _)| needed > *request)
        {
            spec.0.edit(&["resources", "requests"], |requests| {
                requests.set(name, needed.to_string())
            })?;
        }
    }
    Ok(())
}

/// The most that the containers request at one time. Init containers run one by one, and a sidecar
/// (an init container that always restarts) keeps running beside all that start after it.
fn requested_together(spec: &PodSpec, name: &str) -> Result<Quantity> {
    let mut running = Quantity::ZERO;
    let mut peak = Quantity::ZERO;
    for (role, container) in spec.containers()? {
        let requests = container.resources("requests")?;
        let request = requests
            .get(name)
            .map_or(Quantity::ZERO, |(amount, _)| *amount);
        let together = running.saturating_add(request);
        peak = peak.max(together);
        if role == Role::Ordinary || container.0.text("restartPolicy")? == "Always" {
            running = together;
        }
    }
    Ok(peak)
}
