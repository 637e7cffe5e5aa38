//! `/mutate-pod-nodeaffinity`: which nodes a pod may run on, and beside whom.

use std::borrow::Cow;

use super::names::{INSTANCE_TYPE, SCHEDULE};
use super::{Context, Result, update};
use crate::admission::RuleName;
use crate::finding::Id;
use crate::json::{Value, object};
use crate::object::affinity::{
    EXPRESSIONS, NODE_TERMS, compare, matching, pod_term, presence, with_key,
};
use crate::object::{Object, PodSpec, Toleration, push_new, same};

const OLD_INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const LEAVE_LABELS: &str =
    "set none of these labels yourself, and do not pass --as-is: NVCA adds the right ones";

pub fn mutate<'a>(context: &Context<'a>, pod: &mut Object<'a>) -> Result {
    let nvca = &context.settings.nvca;
    if update::is_harmless(context.request, nvca) {
        return context
            .restore_tolerations(pod, |dropped| isolates(dropped, &context.request.object));
    }
    if *context.facts.shared_cluster.get()? {
        context.apply(RuleName::SharedCluster, pod, |pod| {
            pod.edit_spec(keep_to_schedulable_nodes)
        })?;
    }
    if nvca.flags.uniform_instance_labels {
        context.apply(RuleName::UniformInstanceLabels, pod, |pod| {
            pod.edit_spec(rename_selector)?;
            pod.edit_spec(rename_expressions)
        })?;
    }
    if nvca.attributes.host_isolation {
        context.apply(RuleName::HostIsolation, pod, isolate_host)?;
    } else if nvca.attributes.account_isolation {
        context.apply(RuleName::AccountIsolation, pod, isolate_account)?;
    }
    Ok(())
}

/// Whether isolation gave the pod this toleration. It may have been turned off since.
fn isolates(toleration: &Toleration, pod: &Object) -> bool {
    let Toleration {
        key,
        operator,
        value,
        effect,
    } = toleration;
    matches!(&**key, "function-version-id" | "task-id" | "nca-id")
        && operator == "Equal"
        && effect == "NoExecute"
        && pod
            .label(key)
            .is_ok_and(|label| label.as_ref() == Some(value))
}

fn isolate_host(pod: &mut Object) -> Result {
    let (key, tenant) = function_or_task(pod)?;
    pod.edit_spec(|spec| isolate(spec, key, tenant, false))
}

fn isolate_account(pod: &mut Object) -> Result {
    let Some(account) = pod.label("nca-id")? else {
        let message = "this cluster isolates accounts, so the pod needs the label nca-id";
        return Err(Id::NodeAffinity.finding(message).fix(LEAVE_LABELS).into());
    };
    pod.edit_spec(|spec| isolate(spec, "nca-id", account, true))
}

fn keep_to_schedulable_nodes(spec: &mut PodSpec) -> Result {
    let wanted = compare(SCHEDULE, "In", "true");
    spec.edit_node_terms(|expressions| match with_key(expressions, SCHEDULE)? {
        None => Ok(expressions.push(wanted.clone())?),
        Some((_, found)) if same(&found, &wanted) => Ok(()),
        Some(_) => {
            let message = format!(
                "on a shared cluster a node-affinity expression about {SCHEDULE} must be In [\"true\"]; remove it"
            );
            let fix = "remove that expression: the webhook adds the right one";
            Err(Id::NodeAffinity.finding(message).fix(fix).into())
        }
    })
}

fn rename_selector(spec: &mut PodSpec) -> Result {
    spec.0.edit(&["nodeSelector"], |selector| {
        if let Some(instance_type) = selector.get(OLD_INSTANCE_TYPE)?.string()? {
            selector.remove(OLD_INSTANCE_TYPE)?;
            selector.set(INSTANCE_TYPE, instance_type)?;
        }
        Ok(())
    })
}

fn rename_expressions(spec: &mut PodSpec) -> Result {
    let Some(values) = first_instance_types(spec)? else {
        return Ok(());
    };
    let wanted = object([
        ("key", INSTANCE_TYPE.into()),
        ("operator", "In".into()),
        ("values", values),
    ]);
    spec.edit_node_terms(|expressions| {
        if with_key(expressions, INSTANCE_TYPE)?.is_some() {
            return Ok(());
        }
        let mut last_old = None;
        for (position, expression) in expressions.items()?.enumerate() {
            if expression.text("key")? == OLD_INSTANCE_TYPE {
                last_old = Some(position);
            }
        }
        Ok(expressions.put(last_old, wanted.clone())?)
    })
}

/// The values of the first required expression with either instance-type key.
fn first_instance_types<'a>(spec: &PodSpec<'a>) -> Result<Option<Value<'a>>> {
    for term in spec.0.at(NODE_TERMS)?.items()? {
        let either = |expression: &Value| {
            Ok(matches!(
                &*expression.text("key")?,
                INSTANCE_TYPE | OLD_INSTANCE_TYPE
            ))
        };
        if let Some((_, expression)) = term.get(EXPRESSIONS)?.find(either)? {
            return Ok(Some(expression.get("values")?));
        }
    }
    Ok(None)
}

fn function_or_task<'a>(pod: &Object<'a>) -> Result<(&'static str, Cow<'a, str>)> {
    match (pod.label("function-version-id")?, pod.label("task-id")?) {
        (Some(function), None) => Ok(("function-version-id", function)),
        (None, Some(task)) => Ok(("task-id", task)),
        _ => {
            let message = "this cluster isolates hosts, so the pod needs exactly one of the labels function-version-id and task-id";
            Err(Id::NodeAffinity.finding(message).fix(LEAVE_LABELS).into())
        }
    }
}

/// Lets the pod onto its tenant's nodes and keeps it off the nodes of other tenants.
fn isolate<'a>(
    spec: &mut PodSpec<'a>,
    key: &'a str,
    tenant: Cow<'a, str>,
    required: bool,
) -> Result {
    spec.tolerate(object([
        ("key", key.into()),
        ("operator", "Equal".into()),
        ("value", tenant.clone().into()),
        ("effect", "NoExecute".into()),
    ]))?;
    let others = matching([compare(key, "NotIn", tenant), presence(key, "Exists")]);
    let (list, term) = pod_term(required, "kubernetes.io/hostname", others);
    Ok(spec
        .0
        .edit(&["affinity", "podAntiAffinity", list], |terms| {
            push_new(terms, term)
        })?)
}
