//! `/validate`: a function's containers must have the limits that its quota is counted in.

use super::names::{FUNCTION_ACCOUNT, is_helm_namespace};
use super::{Context, Result};
use crate::admission::Denial;
use crate::finding::Id;
use crate::object::{Container, Object, PodSpec, Role, pod_spec_path};
use crate::text::clip;

const MAX_FAULTS: usize = 128;

pub fn validate<'a>(context: &Context<'a>, workload: &Object<'a>) -> Result {
    let account = context.request.service_account();
    let is_from_function = account.is_some_and(|(_, name)| name == FUNCTION_ACCOUNT);
    if !is_from_function || !are_enforced(context, workload)? {
        return Ok(());
    }
    let mut faults = Vec::new();
    for (role, container) in pod_spec(context, workload)?.containers()? {
        if let Some(fault) = fault(&container)? {
            let spec = spec_path(context).join(".");
            let list = if role == Role::Init {
                "initContainers"
            } else {
                "containers"
            };
            let near = format!(
                "{spec}.{list}[{}].resources.limits",
                clip(&container.name()?, 100)
            );
            faults.push(Id::Limits.finding(fault).near(near));
        }
        if faults.len() == MAX_FAULTS {
            faults.push(Id::Limits.finding("the containers after these were not checked"));
            break;
        }
    }
    if faults.is_empty() {
        Ok(())
    } else {
        Err(Denial::forbidden(faults))
    }
}

pub fn are_enforced(context: &Context, object: &Object) -> Result<bool> {
    let nvca = &context.settings.nvca;
    let helm = is_helm_namespace(&context.request.namespace);
    let enforced = if helm {
        nvca.flags.helm_limits
    } else {
        nvca.flags.container_limits
    };
    let has = |label| -> Result<bool> { Ok(object.label(label)?.is_some_and(|id| !id.is_empty())) };
    Ok(helm && nvca.attributes.kata
        || enforced.functions && has("FUNCTION_ID")?
        || enforced.tasks && has("TASK_ID")?)
}

pub fn pod_spec<'a>(context: &Context, workload: &Object<'a>) -> Result<PodSpec<'a>> {
    Ok(PodSpec(workload.0.at(spec_path(context))?))
}

fn spec_path(context: &Context) -> &'static [&'static str] {
    pod_spec_path(&context.request.group, &context.request.kind).unwrap_or(&["spec"])
}

pub(super) fn fault(container: &Container) -> crate::object::Result<Option<String>> {
    let limits = container.resources("limits")?;
    let allowed = |name: &str| {
        matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("nvidia.com/")
    };
    let missing: Vec<_> = ["cpu", "memory"]
        .into_iter()
        .filter(|name| !limits.contains_key(*name))
        .collect();
    let forbidden: Vec<_> = limits
        .iter()
        .filter(|(name, (amount, _))| !allowed(name) && !amount.is_zero())
        .map(|(name, _)| &**name)
        .collect();

    let mut fixes = Vec::new();
    if !missing.is_empty() {
        fixes.push(format!(
            "set resources.limits for {}",
            missing.join(" and ")
        ));
    }
    if !forbidden.is_empty() {
        fixes.push(format!(
            "drop its limit for {}, which functions may not use",
            clip(&forbidden.join(", "), 1000)
        ));
    }
    if fixes.is_empty() {
        Ok(None)
    } else {
        Ok(Some(format!(
            "container {:?} must {}",
            clip(&container.name()?, 100),
            fixes.join(", and ")
        )))
    }
}
