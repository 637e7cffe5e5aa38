//! The tenant guard: keeps a Helm function away from the host, from GPUs and identities that are
//! not its own, and from NVCA's objects.
//!
//! Each rule is a file, and the things that it can find are its *items* in the catalogue. [`inspect`]
//! runs them all and `/validate-guard` answers with the result. `token` and `gpu` also change pods, in
//! `/mutate-guard`, and validation then refuses whatever is left.

mod bindings;
mod exceptions;
mod facts;
mod findings;
mod gpu;
mod host;
mod identity;
mod limits;
mod placement;
mod reserved;
mod settings;
mod token;
mod workload;

pub use exceptions::{Exception, Exceptions};
pub use facts::{Facts, IDENTITY_LABELS, Identity, Limits, Tolerations};
pub use reserved::is_reserved;
pub use settings::{Mode, Settings};

pub use crate::finding::GuardRule as Rule;

use super::names::MODEL_CACHE_NAMESPACE;
use super::registration::{Labels, is_helm};
use super::settings::Policy;
use super::{Context, Result};
use crate::admission::{Denial, Operation, Request, RuleName};
use crate::finding::Item;
use crate::object::{self, Object, pod_spec_path};
use crate::text::printable;
use findings::{Findings, Inspection};
use workload::Workload;

/// Whether the guard's webhooks select a namespace.
pub fn covers(namespace: &str, labels: &Labels) -> bool {
    is_helm(labels) && namespace != MODEL_CACHE_NAMESPACE
}

pub(super) fn selects(namespace: &Labels, request: &Request) -> bool {
    covers(&request.namespace, namespace) && (is_workload(request) || is_tenants_kind(request))
}

fn is_workload(request: &Request) -> bool {
    pod_spec_path(&request.group, &request.kind).is_some()
}

/// The kinds that are judged only when a tenant sends them.
fn is_tenants_kind(request: &Request) -> bool {
    let is_core = |kind| request.is("", kind);
    ["ConfigMap", "Secret", "Service"].into_iter().any(is_core)
        || request.is("rbac.authorization.k8s.io", "RoleBinding")
}

/// Any service account of the request's own namespace.
fn is_from_tenant(request: &Request) -> bool {
    let account = request.service_account();
    account.is_some_and(|(namespace, _)| namespace == request.namespace)
}

fn is_guarded(request: &Request, settings: &Settings) -> bool {
    settings.is_on()
        && !request.namespace.is_empty()
        && request.namespace != MODEL_CACHE_NAMESPACE
        && !settings.trusts(&request.user)
}

pub(super) fn mutates(request: &Request, settings: &Policy) -> bool {
    let guard = &settings.guard;
    is_guarded(request, guard)
        && (guard.enforces(Rule::Token) || guard.enforces(Rule::Gpu))
        && request.is_pod()
        && request.writes_object()
        && (request.operation == Operation::Create || is_from_tenant(request))
}

pub(super) fn validates(request: &Request, settings: &Policy) -> bool {
    if !is_guarded(request, &settings.guard) {
        return false;
    }
    if request.writes_object() && is_workload(request) {
        return true;
    }
    if !is_from_tenant(request) {
        return false;
    }
    match (request.operation, &*request.subresource) {
        (Operation::Create | Operation::Update, "") => is_tenants_kind(request),
        // A write to the status can change labels and annotations too.
        (Operation::Update, "status") => request.is_pod(),
        (Operation::Delete, "") => request.is_pod() || request.is("", "ConfigMap"),
        _ => false,
    }
}

/// `/mutate-guard`.
pub(super) fn mutate<'a>(context: &Context<'a>, pod: &mut Object<'a>) -> Result {
    let settings = &context.settings.guard;
    let facts = &context.facts.guard;
    if facts.is_unguarded() {
        return Ok(());
    }
    let acts = |item: Item, subject: &str| -> Result<bool> {
        let rule = item.rule();
        if !settings.enforces(rule) {
            return Ok(false);
        }
        match settings.allows(rule, &item.about(subject), facts.known_identity()) {
            Some(allowed) => Ok(!allowed),
            None => Err(facts
                .trouble(facts::Missing::Namespace)
                .context("guard")
                .into()),
        }
    };
    let request = context.request;
    let stored = match request.operation {
        Operation::Update => Some(request.old_object.spec()?),
        _ => None,
    };
    if acts(Item::Automount, "")? {
        context.apply(RuleName::OfGuard(Rule::Token), pod, |pod| {
            Ok(pod.edit_spec(|spec| token::remove(spec, stored.as_ref()))?)
        })?;
    }
    if acts(Item::DeviceVariable, gpu::VISIBLE_DEVICES)? {
        context.apply(RuleName::OfGuard(Rule::Gpu), pod, |pod| {
            Ok(pod.edit_spec(|spec| gpu::hide(spec, stored.as_ref()))?)
        })?;
    }
    Ok(())
}

/// `/validate-guard`.
pub(super) fn validate<'a>(context: &Context<'a>, _: &Object<'a>) -> Result {
    let findings = inspect(context.request, context.settings, &context.facts.guard)?;
    for warning in findings.warned.into_findings() {
        context.report(warning);
    }
    // A fault that is certain comes first, since trying again would not help.
    let (listed, trouble) = if findings.refused.is_empty() {
        (findings.undecided.into_findings(), findings.trouble)
    } else {
        (findings.refused.into_findings(), None)
    };
    if listed.is_empty() {
        return Ok(());
    }
    for rule in listed.iter().filter_map(|finding| Rule::of(finding.id)) {
        context.acted(RuleName::OfGuard(rule));
    }
    let Some(trouble) = trouble else {
        return Err(Denial::forbidden(listed));
    };
    let items = Vec::from_iter(listed.iter().map(|finding| printable(&finding.rule())));
    Err(trouble
        .context(format!("the guard cannot judge {}", items.join(", ")))
        .into())
}

/// What the rules find in a request, less what an exception allows or the stored object has too.
fn inspect(request: &Request, settings: &Policy, facts: &Facts) -> Result<Findings> {
    if !validates(request, settings) || facts.is_unguarded() {
        return Ok(Findings::default());
    }
    let mut inspection = Inspection::new(request, &settings.guard, facts);
    if request.operation == Operation::Update {
        // A stored object that cannot be read excuses nothing from there on.
        _ = inspection.excusing(|inspection| run_rules(inspection, &request.old_object));
    }
    if request.operation != Operation::Create && is_from_tenant(request) {
        reserved::inspect_write(&mut inspection)?;
    } else if request.operation == Operation::Update {
        reserved::inspect_adoption(&mut inspection)?;
    }
    if request.operation != Operation::Delete {
        run_rules(&mut inspection, &request.object)?;
    }
    Ok(inspection.finish())
}

fn run_rules(inspection: &mut Inspection, object: &Object) -> object::Result<()> {
    let request = inspection.request;
    if let Some(workload) = Workload::read(request, object)? {
        reserved::inspect_workload(inspection, &workload)?;
        identity::inspect(inspection, &workload)?;
        host::inspect_workload(inspection, &workload)?;
        placement::inspect(inspection, &workload)?;
        limits::inspect(inspection, &workload)?;
        token::inspect_workload(inspection, &workload)?;
        return gpu::inspect_workload(inspection, &workload);
    }
    match &*request.kind {
        "ConfigMap" => {
            reserved::inspect_name(inspection, "ConfigMap", object)?;
            gpu::inspect_data(inspection, object)
        }
        "Secret" => {
            token::inspect_secret(inspection, object)?;
            gpu::inspect_data(inspection, object)
        }
        "Service" => host::inspect_service(inspection, object),
        _ => bindings::inspect(inspection, object),
    }
}

#[cfg(test)]
mod tests;
