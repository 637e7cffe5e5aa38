//! The cluster's namespaces, which several examinations need.

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::ListParams;

use crate::k8s::{Cluster, Lean, Read, for_each, readable};
use crate::policy::registration::Labels;

/// The labels of each that is not terminating.
pub type Namespaces = std::collections::BTreeMap<String, Labels>;

pub async fn read(cluster: &Cluster) -> Read<Namespaces> {
    let mut namespaces = Namespaces::new();
    let listed = for_each(
        cluster.all::<Lean<Namespace>>(),
        ListParams::default(),
        |namespace| {
            if namespace.metadata.deletion_timestamp.is_none() {
                namespaces.insert(namespace.name_any(), namespace.labels().clone());
            }
        },
    );
    readable(listed.await).map(|()| namespaces)
}
