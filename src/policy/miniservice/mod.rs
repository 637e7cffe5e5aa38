//! `/mutate-miniservice`: gives a Helm function's objects what its namespace's metadata says.

mod env;
mod metadata;
mod nvlink;
mod scheduling;
mod storage;

pub use metadata::{METADATA_CONFIG_MAP, Metadata};

use super::names::{MODEL_CACHE_NAMESPACE, POD_ROLE, nvca};
use super::{Context, Result, update};
use crate::admission::{Operation, Request, RuleName, Trouble};
use crate::finding::{Difference, Id};
use crate::object::{ANNOTATIONS, LABELS, Object, Toleration};
use crate::policy::settings::Policy;

const GX_CACHE: &str = nvca!("gxcache-client-inject");

pub fn applies(request: &Request, settings: &Policy) -> bool {
    let is_namespaced = !request.namespace.is_empty() && !request.is("", "Namespace");
    let is_exempt = request.namespace == MODEL_CACHE_NAMESPACE
        && !settings.nvca.dialect.imitates(Difference::ExemptModelCache);
    settings.nvca.enabled && request.writes_object() && is_namespaced && !is_exempt
}

/// Whether a rule of this route reads the pod's annotation `key`.
pub fn reads_annotation(key: &str) -> bool {
    nvlink::reads_annotation(key) || storage::reads_annotation(key)
}

/// NVCA's own pod in the namespace. It may start before the metadata exists.
pub fn is_utils_pod(request: &Request) -> bool {
    request.is_pod() && request.object.name().is_ok_and(|name| name == "utils")
}

/// Newer agents run several pods of their own, and mark them with a label. A tenant can write that too.
pub fn has_utils_role(request: &Request) -> bool {
    let role = request.object.label(POD_ROLE).unwrap_or_default();
    request.is_pod() && !is_utils_pod(request) && role.as_deref() == Some("utils")
}

pub fn mutate<'a>(context: &Context<'a>, object: &mut Object<'a>) -> Result {
    let request = context.request;
    let creates = request.operation == Operation::Create;
    if is_utils_pod(request) {
        if creates {
            context.apply(RuleName::Storage, object, |pod| {
                storage::attach(context, pod, None)
            })?;
        }
        return Ok(());
    }
    if creates && has_utils_role(request) {
        let message = format!("a pod has the label {POD_ROLE}=utils, and is treated as any other");
        context.report(Id::SeveralUtilsPods.finding(message));
    }
    let metadata = match metadata(context) {
        Err(_) if update::is_bookkeeping(request, &context.settings.nvca) => return Ok(()),
        other => other?,
    };
    context.apply(RuleName::Metadata, object, |object| {
        label(context, object, metadata)
    })?;
    if request.is_pod() && creates {
        prepare_pod(context, object, metadata)?;
    } else if request.is_pod() {
        let given = metadata.tolerations().map(|given| Toleration::read(&given));
        let given = Vec::from_iter(given.flatten());
        context.restore_tolerations(object, |dropped| given.contains(dropped))?;
    }
    Ok(())
}

fn label<'a>(context: &Context<'a>, object: &mut Object<'a>, metadata: &'a Metadata) -> Result {
    object.set_all(LABELS, &metadata.labels)?;
    object.set_all(ANNOTATIONS, &metadata.annotations)?;
    if !context.request.is_pod() {
        return Ok(());
    }
    object.set_all(LABELS, &metadata.pod_labels)?;
    object.set_all(ANNOTATIONS, &metadata.pod_annotations)?;
    if !context.settings.nvca.flags.gx_cache {
        object.0.edit(LABELS, |labels| labels.remove(GX_CACHE))?;
    } else if object.label(GX_CACHE)?.is_none() {
        object.set_label(GX_CACHE, "true")?;
    }
    Ok(())
}

/// The rules about a pod's spec, which cannot change once the pod exists.
fn prepare_pod<'a>(context: &Context<'a>, pod: &mut Object<'a>, metadata: &'a Metadata) -> Result {
    let nvca = &context.settings.nvca;
    let flags = &nvca.flags;
    if nvca.attributes.nvlink && !nvlink::opts_out(context, pod, metadata)? {
        context.apply(RuleName::Nvlink, pod, |pod| {
            nvlink::join_domain(context, pod)
        })?;
    }
    // Storage comes before the variables, which the model cache's init container gets too.
    context.apply(RuleName::Storage, pod, |pod| {
        storage::attach(context, pod, Some(metadata))
    })?;
    context.apply(RuleName::Env, pod, |pod| {
        pod.edit_spec(|spec| env::merge(spec, metadata, flags.byo_observability, context.max_patch))
    })?;
    context.apply(RuleName::Identity, pod, |pod| {
        pod.edit_spec(|spec| scheduling::set_identity(spec, metadata, flags.allow_api_access))
    })?;
    context.apply(RuleName::Scheduling, pod, |pod| {
        pod.edit_spec(|spec| scheduling::place(context, spec, metadata))
    })
}

fn metadata<'a>(context: &Context<'a>) -> Result<&'a Metadata> {
    let namespace = &context.request.namespace;
    match context.facts.metadata.get()?.as_deref() {
        Some(Ok(metadata)) => Ok(metadata),
        Some(Err(problem)) => Err(Trouble::Lasting(format!(
            "the ConfigMap {METADATA_CONFIG_MAP} in {namespace} is unusable: {problem}"
        ))
        .into()),
        None => {
            let message = format!(
                "the namespace {namespace} has no ConfigMap {METADATA_CONFIG_MAP}; NVCA makes it when it deploys the function"
            );
            let fix =
                "deploy the function again; in check, name another namespace with --namespace";
            Err(Id::Metadata.finding(message).fix(fix).into())
        }
    }
}
