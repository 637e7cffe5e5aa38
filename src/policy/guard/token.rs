//! `token`: a pod whose spec says that it has no API token has none.
//!
//! The API server adds the token's volume before any webhook runs, so NVCA's
//! `automountServiceAccountToken: false` comes too late. Where workloads may use the API, NVCA
//! leaves that field alone, and so does this rule.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::Rule;
use super::findings::{Inspection, at};
use super::workload::Workload;
use crate::finding::Item;
use crate::json::Value;
use crate::object::{Object, PodSpec, Result, TOKEN_VOLUME_PREFIX};

fn declines_token(spec: &Value) -> Result<bool> {
    let automount = spec.get("automountServiceAccountToken")?;
    Ok(!automount.is_absent() && !automount.is_true()?)
}

fn is_automounted(volume: &Value) -> Result<bool> {
    Ok(volume.text("name")?.starts_with(TOKEN_VOLUME_PREFIX)
        && !volume.get("projected")?.is_absent())
}

fn automounted_names<'a>(spec: &PodSpec<'a>) -> Result<BTreeSet<Cow<'a, str>>> {
    let mut names = BTreeSet::new();
    for volume in spec.0.get("volumes")?.items()? {
        if is_automounted(&volume)? {
            names.insert(volume.text("name")?);
        }
    }
    Ok(names)
}

/// Removes the token's volumes and their mounts, but none that the `stored` pod has: an update
/// cannot change a pod's volumes.
pub(super) fn remove<'a>(spec: &mut PodSpec<'a>, stored: Option<&PodSpec<'a>>) -> Result<()> {
    if !declines_token(&spec.0)? {
        return Ok(());
    }
    let mut names = automounted_names(spec)?;
    if let Some(stored) = stored {
        names = &names - &automounted_names(stored)?;
    }
    if names.is_empty() {
        return Ok(());
    }
    let drop_named =
        |list: &mut Value<'a>| list.retain(|item| Ok(!names.contains(&item.text("name")?)));
    spec.0.edit(&["volumes"], drop_named)?;
    spec.edit_containers(|_, container| container.0.edit(&["volumeMounts"], drop_named))
}

pub(super) fn inspect_workload(inspection: &mut Inspection, workload: &Workload) -> Result<()> {
    if !workload.is_pod || !declines_token(&workload.spec)? {
        return Ok(());
    }
    for (position, volume) in workload.spec.get("volumes")?.items()?.enumerate() {
        let is_automounted = is_automounted(&volume)?;
        if is_automounted && !inspection.may_be_unmutated(Rule::Token) {
            inspection.found(Item::Automount, at!("spec.volumes[{position}]"));
        }
        for (index, source) in volume.at(&["projected", "sources"])?.items()?.enumerate() {
            let token = source.get("serviceAccountToken")?;
            let audience = token.text("audience")?;
            // The API server's own token names no audience. One that does has only borrowed the
            // volume's name, and an exception for `automount` does not cover it.
            if token.is_absent() || is_automounted && audience.is_empty() {
                continue;
            }
            let place = at!("spec.volumes[{position}].projected.sources[{index}]");
            inspection.found_about(Item::Audience, &audience, place);
        }
    }
    Ok(())
}

pub(super) fn inspect_secret(inspection: &mut Inspection, secret: &Object) -> Result<()> {
    if secret.0.text("type")? == "kubernetes.io/service-account-token" {
        let account = secret
            .annotation("kubernetes.io/service-account.name")?
            .unwrap_or_default();
        inspection.found(Item::TokenSecret, at!("type", account));
    }
    Ok(())
}
