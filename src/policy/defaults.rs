//! `/nvca-mutating-webhook`: guaranteed resources, the GPU toleration, and no API token.

use super::names::{GPU, is_helm_namespace, nvca};
use super::{Context, Result, limits};
use crate::json::object;
use crate::object::{Container, Object, Role};

pub fn mutate<'a>(context: &Context<'a>, pod: &mut Object<'a>) -> Result {
    let nvca = &context.settings.nvca;
    let enforced = limits::are_enforced(context, pod)?;
    let utils = enforced && is_utils_pod(context, pod)?;
    let infrastructure = pod
        .annotation(nvca!("nvca-infra-object"))?
        .is_some_and(|value| !value.is_empty());
    pod.edit_spec(|spec| {
        // Read even when nothing is enforced, so that a pod whose containers are no list is never allowed.
        spec.containers().map(drop)?;
        if enforced {
            spec.edit_containers(|role, container| {
                if utils && container.name()? == if role == Role::Init { "init" } else { "utils" } {
                    let limits = container.resources("limits")?;
                    for (name, amount) in nvca
                        .utils_resources
                        .iter()
                        .filter(|(name, _)| !limits.contains_key(&***name))
                    {
                        container.set_resource("limits", &**name, (&**amount).into())?;
                    }
                }
                guarantee(container)
            })?;
        }
        spec.tolerate(object([
            ("key", GPU.into()),
            ("operator", "Exists".into()),
            ("effect", "NoSchedule".into()),
        ]))?;
        if !infrastructure && !nvca.flags.allow_api_access {
            spec.0.set("automountServiceAccountToken", false)?;
        }
        Ok(())
    })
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
    let (limits, requests) = (
        container.resources("limits")?,
        container.resources("requests")?,
    );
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
