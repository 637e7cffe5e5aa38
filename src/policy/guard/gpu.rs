//! `gpu`: a container sees only the GPUs that it was given.
//!
//! NVIDIA's runtime hands out whichever GPUs `NVIDIA_VISIBLE_DEVICES` names. `env` beats `envFrom`,
//! which beats the device plugin's value, which beats the image's, and CUDA images say `all`. So a
//! container without a GPU needs `void` in its `env`, and one with a GPU needs no entry.

use std::borrow::Cow;

use super::Rule;
use super::findings::{Inspection, at};
use super::workload::Workload;
use crate::finding::Item;
use crate::json::Value;
use crate::object::{ANNOTATIONS, Container, Object, PodSpec, Result, edit_each, env_var, same};
use crate::policy::names::is_gpu_or_slice;

pub(super) const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
/// The chart's match condition for Secrets lists them too.
const DEVICE_VARIABLES: [&str; 4] = [
    VISIBLE_DEVICES,
    "NVIDIA_IMEX_CHANNELS",
    "NVIDIA_MIG_CONFIG_DEVICES",
    "NVIDIA_MIG_MONITOR_DEVICES",
];

/// An `env` entry's value, unless it comes from elsewhere.
fn literal<'a>(entry: &Value<'a>) -> Result<Option<Cow<'a, str>>> {
    let is_literal = entry.get("valueFrom")?.is_absent();
    Ok(is_literal.then_some(entry.text("value")?))
}

fn sets_visible_devices(entry: &Value, value: &str) -> Result<bool> {
    Ok(entry.text("name")? == VISIBLE_DEVICES && literal(entry)?.as_deref() == Some(value))
}

fn has_gpu(container: &Container) -> Result<bool> {
    let limits = container.resources("limits")?;
    Ok(limits
        .iter()
        .any(|(name, (amount, _))| is_gpu_or_slice(name) && !amount.is_zero()))
}

/// Removes `all`, turns `none` into `void`, and gives `void` to each container without a GPU. With
/// `none` the runtime still adds the devices that `NVIDIA_MOFED` and its kind ask for.
///
/// An update cannot change a pod's `env`. So there a container gets the `stored` pod's list back if
/// this rule accounts for the difference, and is left alone if not.
pub(super) fn hide<'a>(spec: &mut PodSpec<'a>, stored: Option<&PodSpec<'a>>) -> Result<()> {
    let mut stored_containers = stored.map(PodSpec::containers).transpose()?;
    spec.edit_containers(|_, container| {
        let mut env = container.0.get("env")?;
        env.retain(|entry| Ok(!sets_visible_devices(entry, "all")?))?;
        if env.any(|entry| sets_visible_devices(entry, "none"))? {
            edit_each(&mut env, |entry| {
                match sets_visible_devices(entry, "none")? {
                    true => entry.set("value", "void"),
                    false => Ok(()),
                }
            })?;
        }
        let is_set = env.any(|entry| Ok(entry.text("name")? == VISIBLE_DEVICES))?;
        if !is_set && !has_gpu(container)? {
            env.push(env_var(VISIBLE_DEVICES, "void"))?;
        }
        let Some(stored_containers) = &mut stored_containers else {
            return container.0.set("env", env);
        };
        let Some((_, stored)) = stored_containers.next() else {
            return Ok(());
        };
        // Applying a chart again puts its entry where `void` stood, and may move others with it.
        let stored_env = stored.0.get("env")?;
        if env != container.0.get("env")? && have_same_entries(&env, &stored_env)? {
            container.0.set("env", stored_env)?;
        }
        Ok(())
    })
}

fn have_same_entries<'a>(a: &Value<'a>, b: &Value<'a>) -> Result<bool> {
    let by_name = |list: &Value<'a>| -> Result<Vec<Value<'a>>> {
        let mut entries = Vec::from_iter(list.items()?);
        entries.sort_by_cached_key(|entry| entry.text("name").ok());
        Ok(entries)
    };
    if a.items()?.count() != b.items()?.count() {
        return Ok(false);
    }
    Ok(std::iter::zip(by_name(a)?, by_name(b)?).all(|(a, b)| same(&a, &b)))
}

pub(super) fn inspect_workload(inspection: &mut Inspection, workload: &Workload) -> Result<()> {
    let root = &workload.root;
    for (key, devices) in workload.pod.0.at(ANNOTATIONS)?.members()? {
        let domain = key.split_once('/').map_or("", |(domain, _)| domain);
        if domain == "cdi.k8s.io" || domain.ends_with(".cdi.k8s.io") {
            inspection.found(
                Item::Cdi,
                at!(
                    "{root}metadata.annotations[{key}]",
                    format_args!("{key} {devices}")
                ),
            );
        }
    }
    let forgives_all = !workload.is_pod || inspection.may_be_unmutated(Rule::Gpu);
    workload.each_container(|member| {
        let container = &member.container.0;
        for (position, entry) in container.get("env")?.items()?.enumerate() {
            let name = entry.text("name")?;
            if !DEVICE_VARIABLES.contains(&&*name) {
                continue;
            }
            let names_no_device = matches!(literal(&entry)?.as_deref(), Some("void" | "none" | ""));
            let is_left_to_mutation = forgives_all && sets_visible_devices(&entry, "all")?;
            if !names_no_device && !is_left_to_mutation {
                let place = at!("{member}.env[{position}]", entry);
                inspection.found_about(Item::DeviceVariable, &name, member.holds(place));
            }
        }
        // A prefix and a harmless key can spell a variable between them.
        for (position, source) in container.get("envFrom")?.items()?.enumerate() {
            let prefix = source.text("prefix")?;
            for name in DEVICE_VARIABLES {
                if !prefix.is_empty() && name.starts_with(&*prefix) {
                    let place = at!("{member}.envFrom[{position}].prefix", source);
                    inspection.found_about(Item::DeviceVariable, name, member.holds(place));
                }
            }
        }
        Ok(())
    })
}

/// A ConfigMap or Secret, which `envFrom` would turn into variables.
pub(super) fn inspect_data(inspection: &mut Inspection, object: &Object) -> Result<()> {
    // The API server folds `stringData` into `data` before it asks us; `check` sees it as written.
    for field in ["data", "stringData"] {
        let data = object.0.get(field)?;
        for name in DEVICE_VARIABLES {
            let value = data.get(name)?;
            if !value.is_absent() {
                inspection.found_about(Item::DeviceVariable, name, at!("{field}.{name}", value));
            }
        }
    }
    Ok(())
}
