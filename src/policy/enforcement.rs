//! `/mutate-pod-enforcement`: how a pod gets its GPUs (Kata, time slicing or passthrough), and their metrics.

use std::collections::HashSet;

use super::names::{ENFORCEMENTS, PASSTHROUGH_GPU, SHARED_GPU, is_gpu, nvca};
use super::settings::Nvca;
use super::{Context, Result};
use crate::finding::Difference;
use crate::json::{Value, object};
use crate::object::{ANNOTATIONS, Container, Object, Role};

const ENFORCED: &str = nvca!("mutation-enforced");
const INIT_ENFORCED: &str = nvca!("init-mutation-enforced");
const CONTAINER_ENFORCED: &str = nvca!("container-mutation-enforced");

/// Whether this rule reads or writes the annotation `key`.
pub fn uses_annotation(key: &str, nvca: &Nvca) -> bool {
    matches!(
        key,
        ENFORCEMENTS | ENFORCED | INIT_ENFORCED | CONTAINER_ENFORCED
    ) || nvca.dcgm_annotations.contains_key(key)
}

pub fn mutate<'a>(context: &Context<'a>, pod: &mut Object<'a>) -> Result {
    let nvca = &context.settings.nvca;
    let requested = pod.annotation(ENFORCEMENTS)?.unwrap_or_default();
    let kata = nvca.attributes.kata || lists(&requested, "KataRuntimeIsolation");
    let time_slicing = nvca.attributes.time_slicing || lists(&requested, "TimeSlicingGPUEnabled");
    let passthrough = nvca.attributes.passthrough || lists(&requested, "PassthroughGPUEnabled");
    if !(kata || time_slicing || passthrough) {
        return Ok(());
    }
    let gpu_name = if time_slicing && !kata {
        SHARED_GPU
    } else {
        PASSTHROUGH_GPU
    };
    let with_metrics = kata || time_slicing;

    let mut has_gpu = false;
    let mut renamed_init = false;
    let mut renamed_ordinary = false;
    pod.edit_spec(|spec| -> Result {
        spec.edit_containers(|role, container| -> Result {
            let Some(renamed) = rename_gpus(context, container, gpu_name)? else {
                return Ok(());
            };
            has_gpu = true;
            renamed_init |= renamed && role == Role::Init;
            renamed_ordinary |= renamed && role == Role::Ordinary;
            if with_metrics {
                container
                    .0
                    .edit(&["ports"], |ports| expose(ports, nvca.dcgm_port.into()))
            } else {
                Ok(())
            }
        })?;
        if kata {
            let plain = !has_gpu && *context.facts.has_non_gpu_class.get()?;
            spec.0.set(
                "runtimeClassName",
                if plain {
                    &*nvca.kata_non_gpu_class
                } else {
                    &*nvca.kata_gpu_class
                },
            )?;
        }
        Ok(())
    })?;

    let has_metrics = with_metrics && has_gpu;
    if has_metrics {
        pod.set_all(ANNOTATIONS, &nvca.dcgm_annotations)?;
        pod.set_label(nvca!("dcgm-metrics-present"), "true")?;
    }
    for (mark, earned) in [
        (ENFORCED, kata || has_metrics),
        (INIT_ENFORCED, renamed_init),
        (CONTAINER_ENFORCED, renamed_ordinary),
    ] {
        if earned {
            pod.set_annotation(mark, "true")?;
        }
    }
    Ok(())
}

fn lists(annotation: &str, name: &str) -> bool {
    let mut entries = annotation
        .rsplit(',')
        .map(|entry| entry.split_once('=').unwrap_or((entry, "")));
    entries
        .find(|(listed, _)| *listed == name)
        .is_some_and(|(_, value)| matches!(value, "" | "true"))
}

/// Gives the container's GPUs one name. Says whether a name changed, or `None` if it has no GPU.
fn rename_gpus<'a>(
    context: &Context,
    container: &mut Container<'a>,
    name: &'a str,
) -> Result<Option<bool>> {
    let mut outcome = None;
    for list in ["limits", "requests"] {
        let mut gpus = container.resources(list)?;
        gpus.retain(|resource, _| is_gpu(resource));
        let Some((_, (_, largest))) = gpus
            .iter()
            .max_by_key(|(resource, (amount, _))| (*amount, *resource == name))
        else {
            continue;
        };
        let renamed = outcome.get_or_insert(false);
        if gpus.len() > 1 && context.imitates(Difference::SeveralGpuNames) {
            *renamed |= rename_one_gpu(context, container, list, name)?;
            continue;
        }
        for other in gpus.keys().filter(|resource| *resource != name) {
            container.set_resource(list, other.clone(), Value::default())?;
            container.set_resource(list, name, largest.clone())?;
            *renamed = true;
        }
    }
    Ok(outcome)
}

/// As NVIDIA's server does: it renames the name that it meets first, which may be the enforced one.
fn rename_one_gpu<'a>(
    context: &Context,
    container: &mut Container<'a>,
    list: &'a str,
    name: &'a str,
) -> Result<bool> {
    let own_name = container.name()?;
    let kept = &context.settings.nvca.dialect.kept_gpus;
    let was_kept = |resource: &str| kept.contains(&[&*own_name, list, resource].map(String::from));
    let mut gpus = container.resources(list)?;
    let has_enforced_name = gpus.contains_key(name);
    gpus.retain(|resource, _| is_gpu(resource) && resource != name);
    let met_first = gpus.iter().find(|(resource, _)| !was_kept(resource));
    let Some((other, (_, amount))) =
        met_first.or(gpus.first_key_value().filter(|_| !has_enforced_name))
    else {
        return Ok(false);
    };
    container.set_resource(list, other.clone(), Value::default())?;
    container.set_resource(list, name, amount.clone())?;
    Ok(true)
}

fn expose(ports: &mut Value, number: i64) -> Result {
    let mut existing = None;
    let mut taken = HashSet::new();
    for (position, port) in ports.items()?.enumerate() {
        if port.get("containerPort")?.integer()? == Some(number)
            && matches!(&*port.text("protocol")?, "" | "TCP")
        {
            existing = Some(position);
        } else {
            taken.insert(port.text("name")?);
        }
    }
    let mut name = std::borrow::Cow::from("dcgm-metrics");
    let mut suffix = 1;
    while taken.contains(&name) {
        suffix += 1;
        name = format!("dcgm-metrics-{suffix}").into();
    }
    let port = object([
        ("name", name.into()),
        ("containerPort", number.into()),
        ("protocol", "TCP".into()),
    ]);
    Ok(ports.put(existing, port)?)
}
