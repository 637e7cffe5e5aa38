//! `/mutate-pod-proxy`: points a new pod's containers at its namespace's proxy objects, and keeps
//! an update from undoing that.

use std::collections::BTreeMap;

use super::settings::Policy;
use super::{Context, Result};
use crate::admission::{MAX_BODY, Operation, Request};
use crate::finding::Id;
use crate::json::{TooLarge, Value, object};
use crate::object::{Container, Object, PodSpec, env_var, mount, same};
use crate::proxy::{
    CA_FOLDER, CA_VARIABLES, INJECTED, Injection, NoProxy, OPT_OUT, Part, SETTINGS, is_opt_out,
};

/// Each proxy variable, and its twin in the other case.
const TWINS: [(&str, &str); 6] = [
    ("HTTP_PROXY", "http_proxy"),
    ("http_proxy", "HTTP_PROXY"),
    ("HTTPS_PROXY", "https_proxy"),
    ("https_proxy", "HTTPS_PROXY"),
    ("NO_PROXY", "no_proxy"),
    ("no_proxy", "NO_PROXY"),
];
/// The key of each `envFrom` entry that we add, and the object that it refers to.
const SOURCES: [(&str, Part); 2] = [
    ("configMapRef", Part::Variables),
    ("secretRef", Part::Credentials),
];

pub fn applies(request: &Request, _: &Policy) -> bool {
    let was_injected = || matches!(request.old_object.label(INJECTED), Ok(Some(_)));
    request.writes_object()
        && request.is_pod()
        && (request.operation == Operation::Create || was_injected())
}

/// Only a new pod that has not opted out depends on its namespace.
pub fn needs_facts(request: &Request, settings: &Policy) -> bool {
    request.operation == Operation::Create
        && !(settings.allow_pod_opt_out && asks_to_opt_out(&request.object))
}

fn asks_to_opt_out(pod: &Object) -> bool {
    is_opt_out(pod.annotation(OPT_OUT).unwrap_or_default().as_deref())
}

pub fn mutate<'a>(context: &Context<'a>, pod: &mut Object<'a>) -> Result {
    if context.request.operation == Operation::Update {
        return restore(&context.request.old_object, pod);
    }
    if !needs_facts(context.request, context.settings) {
        return Ok(());
    }
    let injection = context.facts.proxy.get();
    match injection.map_err(|trouble| trouble.context("the pod cannot get the cluster's proxy"))? {
        Injection::None => Ok(()),
        Injection::Ready {
            no_proxy,
            fingerprint,
            has_ca,
            foreign,
        } => {
            if asks_to_opt_out(pod) {
                warn(
                    context,
                    format!(
                        "the annotation {OPT_OUT} is ignored: this cluster lets no pod opt out"
                    ),
                );
            }
            if *has_ca {
                warn_of_own_ca(context, &pod.spec()?)?;
            }
            pod.edit_spec(|spec| inject(context, spec, no_proxy, foreign))?;
            pod.set_label(INJECTED, "true")?;
            Ok(pod.set_annotation(SETTINGS, &**fingerprint)?)
        }
    }
}

fn warn(context: &Context, message: String) {
    context.report(Id::Proxy.warning(message));
}

fn inject<'a>(
    context: &Context,
    spec: &mut PodSpec<'a>,
    no_proxy: &NoProxy,
    foreign: &[Part],
) -> Result {
    for part in foreign {
        warn(
            context,
            format!("{part} was not made by nvca-webhook, so the pod goes without it; delete it"),
        );
    }
    let usable = SOURCES.iter().filter(|(_, part)| !foreign.contains(part));
    let sources: Vec<_> = usable.map(source).collect();
    let mut room = MAX_BODY;
    spec.edit_containers(|_, container| -> Result {
        let container = &mut container.0;
        container.edit(&["envFrom"], |list| put_first(list, &sources))?;
        container.edit(&["env"], |env| {
            align_variables(env, no_proxy, &context.request.namespace, &mut room)
        })
    })?;
    if foreign.contains(&Part::Trust) {
        return Ok(());
    }

    let mut all_mounted = true;
    spec.edit_containers(|_, container| -> Result {
        all_mounted &= mount_ca(container)?;
        Ok(())
    })?;
    if !all_mounted {
        warn(
            context,
            format!(
                "a container mounts something else at {CA_FOLDER}, so it does not get the proxy's CA"
            ),
        );
    }
    spec.0.edit(&["volumes"], put_ca_volume)
}

fn reference<'a>(part: Part) -> Value<'a> {
    object([("name", part.name().into()), ("optional", true.into())])
}

fn source<'a>(&(key, part): &(&'static str, Part)) -> Value<'a> {
    object([(key, reference(part))])
}

/// Later sources win, so the pod's own do.
fn put_first<'a>(list: &mut Value<'a>, sources: &[Value<'a>]) -> Result {
    let in_place = list.items()?.zip(sources).filter(|(a, b)| same(a, b));
    if in_place.count() < sources.len() {
        list.retain(|old| Ok(!sources.iter().any(|new| same(old, new))))?;
        list.list()?.splice(..0, sources.iter().cloned());
    }
    Ok(())
}

/// Clients read different cases, so a container that sets one must not get ours in the other. Its
/// own `NO_PROXY` gains the cluster's entries, which come out of `room`.
fn align_variables(
    env: &mut Value,
    cluster: &NoProxy,
    namespace: &str,
    room: &mut usize,
) -> Result {
    // Of two entries with one name, the last counts.
    let mut positions = BTreeMap::new();
    for (position, entry) in env.items()?.enumerate() {
        if let Some((name, _)) = twins_of(&entry)? {
            positions.insert(name, position);
        }
    }
    let mut missing = BTreeMap::new();
    for (name, twin_name) in TWINS {
        let Some(&position) = positions.get(name) else {
            continue;
        };
        let Some(entry) = env.list()?.get_mut(position) else {
            continue;
        };
        if is_literal_no_proxy(entry)? {
            let union = cluster
                .clone()
                .in_namespace(namespace)
                .with(&entry.text("value")?)
                .to_string();
            *room = room.checked_sub(union.len()).ok_or(TooLarge)?;
            entry.set("value", union)?;
        }
        if !positions.contains_key(twin_name) {
            let mut twin = env_var(twin_name, entry.text("value")?);
            twin.set("valueFrom", entry.get("valueFrom")?)?;
            missing.insert(position, twin);
        }
    }
    // Each goes right after its original, where $(NAME) references resolve the same way.
    for (position, twin) in missing.into_iter().rev() {
        env.list()?.insert(position + 1, twin);
    }
    Ok(())
}

/// The name of a proxy variable and that of its twin; `None` for any other variable.
fn twins_of(entry: &Value) -> Result<Option<(&'static str, &'static str)>> {
    let name = entry.text("name")?;
    Ok(TWINS.into_iter().find(|(known, _)| *known == name))
}

fn is_literal_no_proxy(entry: &Value) -> Result<bool> {
    let is_no_proxy = matches!(&*entry.text("name")?, "NO_PROXY" | "no_proxy");
    Ok(is_no_proxy && entry.get("valueFrom")?.is_absent())
}

/// False if the container has a mount of its own at that path.
fn mount_ca(container: &mut Container) -> Result<bool> {
    let volume = Part::Trust.name();
    container.0.edit(&["volumeMounts"], |mounts| {
        let at_path = |old: &Value| Ok(old.text("mountPath")?.trim_end_matches('/') == CA_FOLDER);
        if let Some((_, old)) = mounts.find(at_path)? {
            return Ok(old.text("name")? == volume);
        }
        mounts.push(mount(volume, CA_FOLDER, true))?;
        Ok(true)
    })
}

fn put_ca_volume(volumes: &mut Value) -> Result {
    let name = Part::Trust.name();
    let existing = volumes.find(|old| Ok(old.text("name")? == name))?;
    if let Some((_, old)) = &existing
        && old.get("configMap")?.text("name")? == name
    {
        return Ok(());
    }
    let volume = object([("name", name.into()), ("configMap", reference(Part::Trust))]);
    Ok(volumes.put(existing.map(|(position, _)| position), volume)?)
}

/// A variable in `env` wins over ours, so its container uses the proxy without trusting it.
fn warn_of_own_ca(context: &Context, spec: &PodSpec) -> Result {
    let mut overridden = std::collections::BTreeSet::new();
    for (_, container) in spec.containers()? {
        for entry in container.0.get("env")?.items()? {
            let name = entry.text("name")?;
            if !entry.text("value")?.starts_with(CA_FOLDER) {
                overridden.extend(CA_VARIABLES.into_iter().find(|known| *known == name));
            }
        }
    }
    for name in overridden {
        warn(
            context,
            format!(
                "a container sets {name} itself, so it gets the proxy without the proxy's CA; \
             add that CA to the file that it names"
            ),
        );
    }
    Ok(())
}

/// The agent applies a function's objects again on each update. For a bare Pod that would take our
/// changes out of `envFrom` and `env`, which are immutable, so they are put back as they were. A
/// change of the author's own is left for the API server to refuse.
fn restore<'a>(old_pod: &Object<'a>, pod: &mut Object<'a>) -> Result {
    let mut old_containers = BTreeMap::new();
    for (_, container) in old_pod.spec()?.containers()? {
        old_containers.insert(container.name()?, container.0);
    }
    pod.edit_spec(|spec| {
        spec.edit_containers(|_, container| -> Result {
            let Some(old) = old_containers.remove(&container.name()?) else {
                return Ok(());
            };
            let old_sources = old.get("envFrom")?;
            if only_lacks_our_sources(&container.0.get("envFrom")?, &old_sources)? {
                container.0.set("envFrom", old_sources)?;
            }
            let old_env = old.get("env")?;
            if only_lacks_our_alignment(&container.0.get("env")?, &old_env)? {
                container.0.set("env", old_env)?;
            }
            Ok(())
        })
    })
}

fn only_lacks_our_sources<'a>(new: &Value<'a>, old: &Value<'a>) -> Result<bool> {
    let ours = SOURCES.each_ref().map(source);
    let is_ours = |entry: &Value<'a>| Ok(ours.iter().any(|our| same(entry, our)));
    Ok(new != old && are_same_without(new, old, is_ours)?)
}

fn only_lacks_our_alignment<'a>(new: &Value<'a>, old: &Value<'a>) -> Result<bool> {
    let is_proxy_variable = |entry: &Value<'a>| Ok(twins_of(entry)?.is_some());
    if new == old || !are_same_without(new, old, is_proxy_variable)? {
        return Ok(false);
    }
    let stored = proxy_variables(old)?;
    for (name, entry) in proxy_variables(new)? {
        let Some(stored) = stored.get(name) else {
            return Ok(false);
        };
        if !(same(&entry, stored) || is_within(&entry, stored)?) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The entry that counts for each proxy variable.
fn proxy_variables<'a>(env: &Value<'a>) -> Result<BTreeMap<&'static str, Value<'a>>> {
    let mut variables = BTreeMap::new();
    for entry in env.items()? {
        if let Some((name, _)) = twins_of(&entry)? {
            variables.insert(name, entry);
        }
    }
    Ok(variables)
}

/// Both are literal `NO_PROXY` lists, and `entry` adds nothing to `stored`.
fn is_within(entry: &Value, stored: &Value) -> Result<bool> {
    if !(is_literal_no_proxy(entry)? && is_literal_no_proxy(stored)?) {
        return Ok(false);
    }
    let union = NoProxy::default().with(&stored.text("value")?);
    let before = union.to_string();
    Ok(union.with(&entry.text("value")?).to_string() == before)
}

fn are_same_without<'a>(
    a: &Value<'a>,
    b: &Value<'a>,
    is_left_out: impl Fn(&Value<'a>) -> Result<bool>,
) -> Result<bool> {
    let rest = |list: &Value<'a>| -> Result<Vec<Value<'a>>> {
        let mut rest = Vec::new();
        for entry in list.items()? {
            if !is_left_out(&entry)? {
                rest.push(entry);
            }
        }
        Ok(rest)
    };
    let a = rest(a)?;
    let b = rest(b)?;
    Ok(a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| same(a, b)))
}
