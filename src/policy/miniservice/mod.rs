//! `/mutate-miniservice`: gives a Helm function's objects what its namespace's metadata says.

mod env;
mod metadata;
mod nvlink;
mod scheduling;
mod storage;

pub use metadata::{METADATA_CONFIG_MAP, Metadata};

use super::names::nvca;
use super::{Context, Result, update};
use crate::admission::{Denial, Operation, Request};
use crate::object::{ANNOTATIONS, LABELS, Object};

const GX_CACHE: &str = nvca!("gxcache-client-inject");

/// NVCA's own pod in the namespace. It may start before the metadata exists.
pub fn is_utils_pod(request: &Request) -> bool {
    request.is_pod() && request.object.name().is_ok_and(|name| name == "utils")
}

pub fn mutate<'a>(context: &Context<'a>, object: &mut Object<'a>) -> Result {
    let (request, nvca) = (context.request, &context.settings.nvca);
    let creates = request.operation == Operation::Create;
    if is_utils_pod(request) {
        return if creates {
            storage::attach(object, None)
        } else {
            Ok(())
        };
    }
    let metadata = match metadata(context) {
        Err(_) if update::is_bookkeeping(request) => return Ok(()),
        other => other?,
    };
    object.set_all(LABELS, &metadata.labels)?;
    object.set_all(ANNOTATIONS, &metadata.annotations)?;
    if !request.is_pod() {
        return Ok(());
    }

    let pod = object;
    pod.set_all(LABELS, &metadata.pod_labels)?;
    pod.set_all(ANNOTATIONS, &metadata.pod_annotations)?;
    if !nvca.flags.gx_cache {
        pod.0.edit(LABELS, |labels| labels.remove(GX_CACHE))?;
    } else if pod.label(GX_CACHE)?.is_none() {
        pod.set_label(GX_CACHE, "true")?;
    }
    if !creates {
        return Ok(());
    }

    if nvca.attributes.nvlink {
        nvlink::join_domain(pod, &request.namespace)?;
    }
    storage::attach(pod, Some(metadata))?;
    pod.edit_spec(|spec| {
        env::merge(spec, metadata, nvca.flags.byo_observability)?;
        scheduling::set_identity(spec, metadata, nvca.flags.allow_api_access)?;
        scheduling::place(spec, metadata, nvca.flags.allow_cpu_nodes)
    })
}

fn metadata<'a>(context: &Context<'a>) -> Result<&'a Metadata> {
    let namespace = &context.request.namespace;
    match context.facts.metadata.as_deref() {
        Some(Ok(metadata)) => Ok(metadata),
        Some(Err(problem)) => Err(Denial::internal(format!(
            "the ConfigMap {METADATA_CONFIG_MAP} in {namespace} is unusable: {problem}"
        ))),
        None => Err(Denial::forbidden(format!(
            "the namespace {namespace} has no ConfigMap {METADATA_CONFIG_MAP}; NVCA makes it when it deploys the function"
        ))),
    }
}
