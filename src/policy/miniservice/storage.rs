//! The volumes and mounts that a pod's storage annotations ask for.

use std::borrow::Cow;

use super::Metadata;
use crate::finding::Difference;
use crate::json::{Mismatch, Value, array, object};
use crate::object::{Object, PodSpec, Role, env_var, mount, push_named, push_new, same};
use crate::policy::names::nvca;
use crate::policy::{Context, Result};

/// A volume of the function's shared storage, and the annotations that name its claim.
struct SharedVolume {
    volume: &'static str,
    path: &'static str,
    read_write: &'static str,
    read_only: Option<&'static str>,
}

const KNS: SharedVolume = SharedVolume {
    volume: "kns-data",
    path: "/var/run/nvcf/info",
    read_write: nvca!("storage-sharedstorage-kns-rw-pvc-name"),
    read_only: Some(nvca!("storage-sharedstorage-kns-ro-pvc-name")),
};
const SECRETS: SharedVolume = SharedVolume {
    volume: "secrets-data",
    path: "/var/secrets",
    read_write: nvca!("storage-sharedstorage-secrets-rw-pvc-name"),
    read_only: Some(nvca!("storage-sharedstorage-secrets-ro-pvc-name")),
};
const TASK: SharedVolume = SharedVolume {
    volume: "task-data",
    path: "/var/task",
    read_write: nvca!("storage-sharedstorage-task-data-rw-pvc-name"),
    read_only: None,
};
/// Claims that a tenant may reach only through the volumes above.
const RESERVED_CLAIMS: [&str; 4] = [
    "nvcf-kns-data-ro",
    "nvcf-kns-data-rw",
    "nvcf-secrets-data-ro",
    "nvcf-secrets-data-rw",
];

const MODEL: &str = "model-data";
const MODEL_PATHS: [&str; 2] = ["/config/models", "/config/resources"];
const MODEL_CLAIM: &str = nvca!("storage-modelcache-pvc-name");
const CACHE_INIT: &str = "model-cache-init";
const CACHE_INIT_IMAGE: &str = nvca!("helm-ephemeral-model-cache-init-image");

pub fn reads_annotation(key: &str) -> bool {
    let names_claim =
        |shared: &SharedVolume| shared.read_write == key || shared.read_only == Some(key);
    matches!(key, MODEL_CLAIM | CACHE_INIT_IMAGE) || [KNS, SECRETS, TASK].iter().any(names_claim)
}

pub fn attach<'a>(
    context: &Context,
    pod: &mut Object<'a>,
    metadata: Option<&'a Metadata>,
) -> Result {
    let is_older = context.imitates(Difference::ReadOnlyModelCache);
    let cache_image = pod
        .annotation(CACHE_INIT_IMAGE)?
        .filter(|image| !image.is_empty());
    let ephemeral_cache =
        cache_image.zip(metadata.filter(|metadata| !metadata.model_cache_env.is_empty()));
    let has_cache_init = ephemeral_cache.is_some();
    let model_claim = pod.annotation(MODEL_CLAIM)?;
    attach_shared(pod, model_claim.is_some(), has_cache_init)?;
    if let Some(claim) = model_claim {
        pod.edit_spec(|spec| attach_model_claim(spec, claim, has_cache_init, is_older))?;
    }
    if let Some((image, metadata)) = ephemeral_cache {
        pod.edit_spec(|spec| attach_ephemeral_cache(spec, image, metadata, is_older))?;
    }
    Ok(())
}

/// The model cache's volume and init container are left to their own steps, so that a second pass changes nothing.
fn attach_shared(pod: &mut Object, has_model_claim: bool, has_cache_init: bool) -> Result {
    let mut volumes = Vec::new();
    let mut mounts = Vec::new();
    let mut cleared = Vec::new();
    // Either of kns and secrets clears the place of both.
    for (shared, clears) in [
        (KNS, &[KNS, SECRETS][..]),
        (SECRETS, &[KNS, SECRETS]),
        (TASK, &[TASK]),
    ] {
        let read_only = shared
            .read_only
            .map(|key| pod.annotation(key))
            .transpose()?
            .flatten();
        let is_read_only = read_only.is_some();
        if let Some(claim) = read_only.or(pod.annotation(shared.read_write)?) {
            volumes.push(claim_volume(shared.volume, claim, false));
            mounts.push(mount(shared.volume, shared.path, is_read_only));
            cleared.extend(clears);
        }
    }
    if volumes.is_empty() {
        return Ok(());
    }
    pod.edit_spec(|spec| {
        replace(&mut spec.0, "volumes", &volumes, |volume| {
            let name = volume.text("name")?;
            let claim = volume.get("persistentVolumeClaim")?.text("claimName")?;
            let is_reserved =
                RESERVED_CLAIMS.contains(&&*claim) && !(has_model_claim && name == MODEL);
            Ok(is_reserved || cleared.iter().any(|shared| shared.volume == name))
        })?;
        spec.edit_containers(|role, container| {
            let is_cache_init =
                has_cache_init && role == Role::Init && container.name()? == CACHE_INIT;
            replace(
                &mut container.0,
                "volumeMounts",
                if is_cache_init { &[] } else { &mounts },
                |mount| {
                    let name = mount.text("name")?;
                    let path = mount.text("mountPath")?;
                    Ok(cleared
                        .iter()
                        .any(|shared| shared.volume == name || shared.path == path))
                },
            )
        })
    })
}

/// Tenants share this cache, so none of them may write to it.
fn attach_model_claim<'a>(
    spec: &mut PodSpec<'a>,
    claim: Cow<'a, str>,
    has_cache_init: bool,
    all_may_write: bool,
) -> Result {
    let is_model = |item: &Value| Ok(item.text("name")? == MODEL);
    replace(
        &mut spec.0,
        "volumes",
        &[claim_volume(MODEL, claim, true)],
        is_model,
    )?;
    spec.edit_containers(|role, container| {
        // The ephemeral cache comes next, and makes these containers' mounts writable.
        let is_writable = all_may_write || (has_cache_init && role == Role::Ordinary);
        if has_cache_init && role == Role::Init && container.name()? == CACHE_INIT {
            return Ok(());
        }
        replace(
            &mut container.0,
            "volumeMounts",
            &model_mounts(!is_writable),
            is_model,
        )
    })
}

fn attach_ephemeral_cache<'a>(
    spec: &mut PodSpec<'a>,
    image: Cow<'a, str>,
    metadata: &'a Metadata,
    leaves_read_only_mounts: bool,
) -> Result {
    let mount_model = if leaves_read_only_mounts {
        add_writable_mounts
    } else {
        mount_model_writable
    };
    spec.edit_containers(|role, container| match role {
        Role::Init => Ok(()),
        Role::Ordinary => container.0.edit(&["volumeMounts"], mount_model),
    })?;
    for name in [MODEL, "config-data"] {
        spec.0.edit(&["volumes"], |volumes| {
            push_named(
                volumes,
                object([("name", name.into()), ("emptyDir", object([]))]),
            )
        })?;
    }
    let init = object([
        ("name", CACHE_INIT.into()),
        ("image", image.into()),
        ("imagePullPolicy", "IfNotPresent".into()),
        (
            "securityContext",
            object([(
                "capabilities",
                object([("drop", array(["NET_RAW".into()]))]),
            )]),
        ),
        (
            "env",
            array(
                metadata
                    .model_cache_env
                    .iter()
                    .map(|(name, value)| env_var(name, &**value)),
            ),
        ),
        (
            "volumeMounts",
            array(
                [mount("config-data", "/config/shared", false)]
                    .into_iter()
                    .chain(model_mounts(false)),
            ),
        ),
    ]);
    Ok(spec.0.edit(&["initContainers"], |containers| {
        push_named(containers, init)
    })?)
}

/// As older servers of NVIDIA's do, even beside a read-only mount at the same path.
fn add_writable_mounts(mounts: &mut Value) -> Result {
    for mount in model_mounts(false) {
        push_new(mounts, mount)?;
    }
    Ok(())
}

fn mount_model_writable(mounts: &mut Value) -> Result {
    for path in MODEL_PATHS {
        let existing = mounts
            .find(|mount| Ok(mount.text("name")? == MODEL && mount.text("mountPath")? == path))?;
        match existing {
            None => mounts.push(mount(MODEL, path, false))?,
            Some((position, mut mount)) if mount.get("readOnly")?.is_true()? => {
                mount.remove("readOnly")?;
                mounts.put(Some(position), mount)?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}

fn model_mounts<'a>(read_only: bool) -> [Value<'a>; 2] {
    MODEL_PATHS.map(|path| mount(MODEL, path, read_only))
}

fn claim_volume<'a>(name: &'a str, claim: Cow<'a, str>, read_only: bool) -> Value<'a> {
    let read_only = if read_only {
        true.into()
    } else {
        Value::default()
    };
    object([
        ("name", name.into()),
        (
            "persistentVolumeClaim",
            object([("claimName", claim.into()), ("readOnly", read_only)]),
        ),
    ])
}

/// Removes the items that are `in_the_way` and adds the `wanted` ones. One that is already right stays in place.
fn replace<'a>(
    owner: &mut Value<'a>,
    list: &'a str,
    wanted: &[Value<'a>],
    in_the_way: impl Fn(&Value<'a>) -> Result<bool, Mismatch>,
) -> Result {
    owner.edit(&[list], |list| {
        let mut missing: Vec<_> = wanted.iter().collect();
        list.retain(|item| {
            Ok(!in_the_way(item)?
                || missing
                    .iter()
                    .position(|wanted| same(item, wanted))
                    .map(|i| missing.remove(i))
                    .is_some())
        })?;
        Ok(missing
            .into_iter()
            .try_for_each(|item| list.push(item.clone()))?)
    })
}
