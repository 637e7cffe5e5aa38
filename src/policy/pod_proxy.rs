//! `/mutate-pod-proxy`: points a pod's containers at its namespace's proxy objects.

use super::{Context, Result};
use crate::admission::{Denial, MAX_BODY, Request};
use crate::json::{TooLarge, Value, object};
use crate::object::{Container, Object, env_var, mount, same};
use crate::policy::settings::Policy;
use crate::proxy::{CA_FOLDER, INJECTED, Injection, NoProxy, OPT_OUT, Part, SETTINGS, is_opt_out};

pub fn needs_facts(request: &Request, settings: &Policy) -> bool {
    let annotation = request.object.annotation(OPT_OUT).unwrap_or_default();
    !(settings.allow_pod_opt_out && is_opt_out(annotation.as_deref()))
}

pub fn mutate<'a>(context: &Context<'a>, pod: &mut Object<'a>) -> Result {
    let (no_proxy, fingerprint, foreign) = match &context.facts.proxy {
        _ if !needs_facts(context.request, context.settings) => return Ok(()),
        Injection::None => return Ok(()),
        Injection::Failed(cause) => {
            return Err(Denial::internal(format!(
                "the pod cannot get the cluster's proxy: {cause}"
            )));
        }
        Injection::Ready {
            no_proxy,
            fingerprint,
            foreign,
        } => (no_proxy, fingerprint, foreign),
    };
    for part in foreign {
        context.warn(format!(
            "{part} was not made by nvca-webhook, so the pod goes without it; delete it"
        ));
    }
    let reference = |part: Part| {
        (!foreign.contains(&part))
            .then(|| object([("name", part.name().into()), ("optional", true.into())]))
    };
    let sources = [
        ("configMapRef", Part::Variables),
        ("secretRef", Part::Credentials),
    ];
    let sources: Vec<_> = sources
        .into_iter()
        .filter_map(|(key, part)| Some(object([(key, reference(part)?)])))
        .collect();
    let (ca, volume) = (reference(Part::Trust), Part::Trust.name());

    let (mut room, mut path_taken) = (MAX_BODY, false);
    pod.edit_spec(|spec| -> Result {
        spec.edit_containers(|_, container| -> Result {
            container
                .0
                .edit(&["envFrom"], |list| put_first(list, &sources))?;
            container.0.edit(&["env"], |env| {
                align_own_variables(env, no_proxy, &mut room)
            })?;
            path_taken |= ca.is_some() && !mount_ca(container, volume)?;
            Ok(())
        })?;
        let Some(ca) = ca else { return Ok(()) };
        spec.0.edit(&["volumes"], |volumes| {
            match volumes.find(|old| Ok(old.text("name")? == volume))? {
                Some((_, old)) if old.get("configMap")?.text("name")? == volume => Ok(()),
                old => Ok(volumes.put(
                    old.map(|(position, _)| position),
                    object([("name", volume.into()), ("configMap", ca)]),
                )?),
            }
        })
    })?;
    if path_taken {
        context.warn(format!(
            "a container mounts something else at {CA_FOLDER}, so it does not get the proxy's CA"
        ));
    }
    pod.set_label(INJECTED, "true")?;
    Ok(pod.set_annotation(SETTINGS, &**fingerprint)?)
}

/// Later sources win, so the pod's own do.
fn put_first<'a>(list: &mut Value<'a>, sources: &[Value<'a>]) -> Result {
    if list
        .items()?
        .zip(sources)
        .filter(|(old, new)| same(old, new))
        .count()
        < sources.len()
    {
        list.retain(|old| Ok(!sources.iter().any(|new| same(old, new))))?;
        list.list()?.splice(..0, sources.iter().cloned());
    }
    Ok(())
}

/// Clients read different cases, so a container that sets one must not get ours in the other.
fn align_own_variables(env: &mut Value, cluster: &NoProxy, room: &mut usize) -> Result {
    const NAMES: [&str; 6] = [
        "HTTP_PROXY",
        "http_proxy",
        "HTTPS_PROXY",
        "https_proxy",
        "NO_PROXY",
        "no_proxy",
    ];
    let mut last = [None; 6];
    for (position, entry) in env.items()?.enumerate() {
        let name = entry.text("name")?;
        if let Some(which) = NAMES.iter().position(|known| *known == name) {
            last[which] = Some(position);
        }
    }
    let mut twins = Vec::new();
    for (which, position) in last.into_iter().enumerate() {
        let Some(position) = position else { continue };
        let Some(entry) = env.list()?.get_mut(position) else {
            continue;
        };
        let (literal, source) = (entry.text("value")?, entry.get("valueFrom")?);
        if NAMES[which].eq_ignore_ascii_case("NO_PROXY") && source.is_absent() {
            let union = cluster.clone().with(&literal).to_string();
            *room = room.checked_sub(union.len()).ok_or(TooLarge)?;
            entry.set("value", union)?;
        }
        if last[which ^ 1].is_none() {
            let mut twin = env_var(NAMES[which ^ 1], entry.text("value")?);
            twin.set("valueFrom", source)?;
            twins.push((position, twin));
        }
    }
    // Each goes right after its original, where $(NAME) references resolve the same way.
    twins.sort_by_key(|(position, _)| *position);
    for (position, twin) in twins.into_iter().rev() {
        env.list()?.insert(position + 1, twin);
    }
    Ok(())
}

/// False if the container has a mount of its own at that path.
fn mount_ca<'a>(container: &mut Container<'a>, volume: &'a str) -> Result<bool> {
    container.0.edit(&["volumeMounts"], |mounts| {
        match mounts.find(|old| Ok(old.text("mountPath")?.trim_end_matches('/') == CA_FOLDER))? {
            Some((_, old)) => Ok(old.text("name")? == volume),
            None => Ok(mounts.push(mount(volume, CA_FOLDER, true)).map(|()| true)?),
        }
    })
}
