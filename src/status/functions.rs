//! What refuses function pods while the server itself is well: a missing RuntimeClass, or metadata
//! that cannot be used.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::ResourceExt;
use kube::api::ListParams;

use super::report::Level;
use super::{Diagnosis, for_each, readable};
use crate::controllers::status::missing_runtime_class;
use crate::k8s::{Cluster, Lean};
use crate::policy::settings::Nvca;
use crate::policy::{METADATA_CONFIG_MAP, Metadata};
use crate::text::clip;

const NAMESPACES_SHOWN: usize = 3;

#[derive(Clone, Debug, serde::Deserialize)]
struct Data {
    #[serde(default)]
    metadata: String,
}

pub async fn examine(nvca: &Nvca, cluster: &Cluster, diagnosis: &mut Diagnosis) {
    if !nvca.enabled {
        return;
    }
    if nvca.attributes.kata {
        examine_runtime_class(&nvca.kata_gpu_class, cluster, diagnosis).await;
    }
    examine_metadata(cluster, diagnosis).await;
}

/// Only the GPU class must exist: pods without a GPU fall back on it.
async fn examine_runtime_class(name: &str, cluster: &Cluster, diagnosis: &mut Diagnosis) {
    match readable(cluster.all::<RuntimeClass>().get_metadata_opt(name).await) {
        Ok(Some(_)) => {}
        Ok(None) => diagnosis.problem(missing_runtime_class(name)),
        Err(cause) => diagnosis.warning(format!("cannot read the RuntimeClass {name}: {cause}")),
    }
}

async fn examine_metadata(cluster: &Cluster, diagnosis: &mut Diagnosis) {
    let mut total = 0;
    let mut broken = Vec::new();
    let params = ListParams::default().fields(&format!("metadata.name={METADATA_CONFIG_MAP}"));
    let listed = for_each(
        cluster.all::<Lean<ConfigMap, Data>>(),
        params,
        |config_map| {
            total += 1;
            let text = config_map.data.as_ref().map_or("", |data| &data.metadata);
            if let Err(cause) = Metadata::parse_text(text) {
                let namespace = config_map.namespace().unwrap_or_default();
                broken.push(format!("{namespace}: {}", clip(&cause, 200)));
            }
        },
    );
    if let Err(cause) = listed.await {
        return diagnosis.warning(format!("cannot read the functions' metadata: {cause}"));
    }
    if broken.is_empty() {
        return;
    }
    // A tenant can break its own metadata, which says nothing about the installation.
    let level = if broken.len() == total {
        Level::Problem
    } else {
        Level::Warning
    };
    let count = broken.len();
    broken.truncate(NAMESPACES_SHOWN);
    diagnosis.note(
        level,
        format!(
            "pods are refused in {count} of {total} Helm function namespaces, whose ConfigMap \
             {METADATA_CONFIG_MAP} cannot be used. {}",
            broken.join("; ")
        ),
    );
}
