//! Who a function's pod runs as, and where.

use std::borrow::Cow;

use super::Metadata;
use crate::finding::Difference;
use crate::json::{Value, object};
use crate::object::affinity::{
    EXPRESSIONS, PREFERRED, REQUIRED, compare, matching, presence, with_key,
};
use crate::object::{PodSpec, check_length, edit_each, same};
use crate::policy::names::is_gpu;
use crate::policy::{Context, Result};

pub fn set_identity<'a>(
    spec: &mut PodSpec<'a>,
    metadata: &'a Metadata,
    allow_api_access: bool,
) -> Result {
    let keeps_own =
        allow_api_access && !matches!(&*spec.0.text("serviceAccountName")?, "" | "default");
    if !metadata.service_account.is_empty() && !keeps_own {
        spec.0
            .set("serviceAccountName", &*metadata.service_account)?;
    }
    if metadata.pull_secrets.is_empty() {
        return Ok(());
    }
    spec.0.edit(&["imagePullSecrets"], |secrets| {
        check_length(secrets)?;
        let mut named: Vec<(Cow<str>, Value)> = Vec::new();
        let mut missing: std::collections::BTreeSet<&str> =
            metadata.pull_secrets.iter().map(String::as_str).collect();
        for secret in secrets.items()? {
            let name = secret.text("name")?;
            if missing.remove(&*name) || !metadata.pull_secrets.contains(&*name) {
                named.push((name, secret));
            }
        }
        named.extend(
            missing
                .into_iter()
                .map(|name| (name.into(), object([("name", name.into())]))),
        );
        named.sort_by(|a, b| a.0.cmp(&b.0));
        *secrets.list()? = named.into_iter().map(|(_, secret)| secret).collect();
        Ok(())
    })
}

pub fn place<'a>(context: &Context, spec: &mut PodSpec<'a>, metadata: &'a Metadata) -> Result {
    for toleration in metadata.tolerations() {
        if context.imitates(Difference::SecondPass)
            && !toleration.get("tolerationSeconds")?.is_absent()
        {
            spec.0
                .edit(&["tolerations"], |list| list.push(toleration))?;
        } else {
            spec.tolerate(toleration)?;
        }
    }
    if !metadata.scheduler.is_empty() {
        spec.0.set("schedulerName", &*metadata.scheduler)?;
    } else if !spec.0.text("schedulerName")?.is_empty() {
        spec.0.set("schedulerName", "default-scheduler")?;
    }
    if let Some(seconds) = metadata.grace_period {
        spec.0.set("terminationGracePeriodSeconds", seconds)?;
    }

    let key = &*metadata.affinity_key;
    if key.is_empty() {
        return Ok(());
    }
    if context.settings.nvca.flags.allow_cpu_nodes
        && !spec
            .any_container(|c| c.has_resource(|name, amount| is_gpu(name) && !amount.is_zero()))?
    {
        return spec.0.edit(&["affinity", "nodeAffinity"], |affinity| {
            prefer_cpu_nodes(affinity, key)
        });
    }
    let wanted = compare(key, "In", &*metadata.affinity_value);
    spec.edit_node_terms(|expressions| {
        let position = with_key(expressions, key)?.map(|(position, _)| position);
        Ok(expressions.put(position, wanted.clone())?)
    })
}

/// Frees a pod without GPUs from the function's instance type, and steers it away from GPU nodes.
fn prefer_cpu_nodes<'a>(affinity: &mut Value<'a>, key: &'a str) -> Result {
    let has_terms = affinity.edit(&[REQUIRED, "nodeSelectorTerms"], |terms| -> Result<bool> {
        edit_each(terms, |term| {
            term.edit(&[EXPRESSIONS], |list| {
                list.retain(|item| Ok(item.text("key")? != key))
            })
        })?;
        terms.retain(|term| {
            Ok(term
                .get(EXPRESSIONS)?
                .items()?
                .chain(term.get("matchFields")?.items()?)
                .next()
                .is_some())
        })?;
        Ok(terms.items()?.next().is_some())
    })?;
    if !has_terms {
        affinity.remove(REQUIRED)?;
    }
    let no_gpu = presence(key, "DoesNotExist");
    affinity.edit(&[PREFERRED], |terms| {
        if !terms.any(|term| {
            term.at(&["preference", EXPRESSIONS])?
                .any(|expression| Ok(same(expression, &no_gpu)))
        })? {
            terms.push(object([
                ("weight", 100.into()),
                ("preference", matching([no_gpu])),
            ]))?;
        }
        Ok(())
    })
}
