//! Keeps a function's GPU pods inside one NVLink domain.

use crate::json::object;
use crate::object::affinity::{EXPRESSIONS, NODE_TERMS, compare, matching, presence};
use crate::object::{Object, push_named, same};
use crate::policy::Result;
use crate::policy::names::is_gpu;
use crate::text::sha256;

const CLAIM: &str = "nvcf-cd-index-0";
const CLIQUE: &str = "nvidia.com/gpu.clique";
const PARTITION: &str = "dra.nvcf.nvidia.io/nvlink-domain-partition";

pub fn join_domain(pod: &mut Object, namespace: &str) -> Result {
    let index = pod
        .annotation("dra.nvcf.nvidia.io/required-nvlink-domain-index")?
        .unwrap_or_default();
    let partition = format!("x{:.18}x", sha256(format!("{namespace}{index}").as_bytes()));
    pod.set_label(PARTITION, partition.clone())?;
    pod.edit_spec(|spec| {
        let (claim, mut claimed) = (object([("name", CLAIM.into())]), false);
        spec.edit_containers(|_, container| -> Result {
            if container.has_resource(|name, amount| {
                (is_gpu(name) || name.starts_with("nvidia.com/mig-")) && !amount.is_zero()
            })? {
                container.0.edit(&["resources", "claims"], |claims| {
                    push_named(claims, claim.clone())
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
                .edit(&["resourceClaims"], |claims| push_named(claims, source))?;
        }

        let peers = matching([
            presence(PARTITION, "Exists"),
            compare(PARTITION, "In", partition),
        ]);
        spec.add_pod_term("podAffinity", !index.is_empty(), CLIQUE, peers)?;

        // Terms are ORed, so this widens the pod's own affinity. NVIDIA's server does the same.
        let in_clique = presence(CLIQUE, "Exists");
        spec.0.edit(NODE_TERMS, |terms| {
            if !terms.any(|term| {
                term.get(EXPRESSIONS)?
                    .any(|expression| Ok(same(expression, &in_clique)))
            })? {
                terms.push(matching([in_clique]))?;
            }
            Ok(())
        })
    })
}
