//! `/nvca-mutating-webhook`: guaranteed resources, the GPU toleration, and
//! `automountServiceAccountToken: false`.

use super::names::{GPU, INFRASTRUCTURE, is_helm_namespace};
use super::{Context, Result, limits, pod_resources, update};
use crate::admission::RuleName;
use crate::finding::Difference;
use crate::json::{Value, object};
use crate::object::{Container, Object, Role, Toleration};

pub fn mutate<'a>(context: &Context<'a>, pod: &mut Object<'a>) -> Result {
    if update::is_harmless(context.request, &context.settings.nvca) {
        let given = Toleration::read(&gpu_toleration())?;
        return context.restore_tolerations(pod, |dropped| *dropped == given);
    }
    // Read even when nothing is enforced, so that a pod whose containers are no list is never allowed.
    pod.spec()?.containers().map(drop)?;
    if limits::are_enforced(context, pod)? {
        context.apply(RuleName::GuaranteedResources, pod, |pod| {
            guarantee_resources(context, pod)
        })?;
    }
    context.apply(RuleName::GpuToleration, pod, tolerate_gpus)?;
    if !context.settings.nvca.flags.allow_api_access {
        context.apply(RuleName::AutomountToken, pod, turn_automount_off)?;
    }
    Ok(())
}

fn tolerate_gpus(pod: &mut Object) -> Result {
    Ok(pod.edit_spec(|spec| spec.tolerate(gpu_toleration()))?)
}

fn gpu_toleration<'a>() -> Value<'a> {
    object([
        ("key", GPU.into()),
        ("operator", "Exists".into()),
        ("effect", "NoSchedule".into()),
    ])
}

/// The API server has already added the token's volume, so the pod keeps its token all the same.
fn turn_automount_off(pod: &mut Object) -> Result {
    let infrastructure = pod.annotation(INFRASTRUCTURE)?;
    if infrastructure.is_some_and(|value| !value.is_empty()) {
        return Ok(());
    }
    Ok(pod.edit_spec(|spec| spec.0.set("automountServiceAccountToken", false))?)
}

fn guarantee_resources<'a>(context: &Context<'a>, pod: &mut Object<'a>) -> Result {
    let is_utils = is_utils_pod(context, pod)?;
    pod.edit_spec(|spec| {
        spec.edit_containers(|role, container| {
            let utils_container = match role {
                Role::Init => "init",
                Role::Ordinary => "utils",
            };
            if is_utils && container.name()? == utils_container {
                fill_utils_limits(context, container)?;
            }
            guarantee(container)
        })?;
        if context.imitates(Difference::PodResources) {
            return Ok(());
        }
        pod_resources::cover_containers(spec)
    })
}

fn fill_utils_limits<'a>(context: &Context<'a>, container: &mut Container<'a>) -> Result {
    let limits = container.resources("limits")?;
    for (name, amount) in &context.settings.nvca.utils_resources {
        if !limits.contains_key(name.as_str()) {
            container.set_resource("limits", name.as_str(), amount.as_str().into())?;
        }
    }
    Ok(())
}

fn is_utils_pod(context: &Context, pod: &Object) -> Result<bool> {
    if is_helm_namespace(&context.request.namespace) && pod.name()? == "utils" {
        return Ok(true);
    }
    for (role, container) in pod.spec()?.containers()? {
        if role == Role::Ordinary && matches!(&*container.name()?, "utils" | "llm-worker") {
            return Ok(container.has_env("INSTANCE_ID")?);
        }
    }
    Ok(false)
}

/// Makes requests and limits equal. A limit wins; a request without one becomes the limit.
fn guarantee(container: &mut Container) -> Result {
    let limits = container.resources("limits")?;
    let requests = container.resources("requests")?;
    for (name, (_, written)) in requests
        .iter()
        .filter(|(name, _)| !limits.contains_key(*name))
    {
        container.set_resource("limits", name.clone(), written.clone())?;
    }
    container.0.edit(&["resources", "requests"], |edited| {
        for (name, (limit, written)) in limits {
            if requests
                .get(&name)
                .is_none_or(|(request, _)| *request != limit)
            {
                edited.set(name, written)?;
            }
        }
        Ok(())
    })
}
