//! Keeps a function's GPU pods inside one NVLink domain.

use super::Metadata;
use crate::finding::Difference;
use crate::json::{Mismatch, Value, object};
use crate::object::affinity::{NODE_TERMS, compare, matching, pod_term, presence};
use crate::object::{Object, PodSpec, push_named, push_new};
use crate::policy::names::is_gpu_or_slice;
use crate::policy::{Context, Result};
use crate::text::sha256;

const CLAIM: &str = "nvcf-cd-index-0";
const CLIQUE: &str = "nvidia.com/gpu.clique";
const PARTITION: &str = "dra.nvcf.nvidia.io/nvlink-domain-partition";
const DOMAIN_INDEX: &str = "dra.nvcf.nvidia.io/required-nvlink-domain-index";
const OPT_OUT: &str = "dra.nvcf.nvidia.io/disable-compute-domain";

pub fn reads_annotation(key: &str) -> bool {
    matches!(key, DOMAIN_INDEX | OPT_OUT)
}

/// For a function that opts out the agent makes no ComputeDomain, so a claim on it would never bind.
pub fn opts_out(context: &Context, pod: &Object, metadata: &Metadata) -> Result<bool> {
    if context.imitates(Difference::NvlinkOptOut) {
        return Ok(false);
    }
    Ok(metadata.disables_nvlink || pod.annotation(OPT_OUT)?.as_deref() == Some("true"))
}

pub fn join_domain(context: &Context, pod: &mut Object) -> Result {
    let namespace = &context.request.namespace;
    let repeats = context.imitates(Difference::SecondPass);
    let index = pod.annotation(DOMAIN_INDEX)?.unwrap_or_default();
    let partition = format!("x{:.18}x", sha256(format!("{namespace}{index}").as_bytes()));
    pod.set_label(PARTITION, partition.clone())?;
    let peers = matching([
        presence(PARTITION, "Exists"),
        compare(PARTITION, "In", partition),
    ]);
    pod.edit_spec(|spec| {
        claim_channel(spec, if repeats { Value::push } else { push_named })?;
        let (list, term) = pod_term(!index.is_empty(), CLIQUE, peers);
        let add = if repeats { Value::push } else { push_new };
        spec.0
            .edit(&["affinity", "podAffinity", list], |terms| add(terms, term))?;
        require_clique(context, spec)
    })
}

fn claim_channel<'a>(
    spec: &mut PodSpec<'a>,
    add: fn(&mut Value<'a>, Value<'a>) -> Result<(), Mismatch>,
) -> Result {
    let claim = object([("name", CLAIM.into())]);
    let mut claimed = false;
    spec.edit_containers(|_, container| -> Result {
        let has_gpu =
            container.has_resource(|name, amount| is_gpu_or_slice(name) && !amount.is_zero())?;
        if has_gpu {
            container.0.edit(&["resources", "claims"], |claims| {
                add(claims, claim.clone())
            })?;
            claimed = true;
        }
        Ok(())
    })?;
    if claimed {
        let source = object([
            ("name", CLAIM.into()),
            ("resourceClaimTemplateName", "nvcf-cd-channel-0".into()),
        ]);
        spec.0
            .edit(&["resourceClaims"], |claims| add(claims, source))?;
    }
    Ok(())
}

/// A node needs to match only one term, so every term must ask for the clique.
fn require_clique(context: &Context, spec: &mut PodSpec) -> Result {
    let asks_for_clique = |expression: &Value| {
        Ok(expression.text("key")? == CLIQUE && expression.text("operator")? == "Exists")
    };
    let in_clique = presence(CLIQUE, "Exists");
    if context.imitates(Difference::CliqueInEveryTerm) {
        return Ok(spec
            .0
            .edit(NODE_TERMS, |terms| terms.push(matching([in_clique])))?);
    }
    spec.edit_node_terms(|expressions| {
        if !expressions.any(asks_for_clique)? {
            expressions.push(in_clique.clone())?;
        }
        Ok(())
    })
}
