//! Finds the function versions whose charts seem to render other names each time.
//!
//! A new pod of the agent's renders each chart again, and purges a function whose objects it then misses. No chart
//! can be rendered from here, but two instances of one version are two renderings.
use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{
    ConfigMap, PersistentVolumeClaim, Pod, Secret, Service, ServiceAccount,
};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, ResourceExt};

use crate::failure::{Instance, Kind, State};
use crate::k8s::{Cluster, Lean, for_each};
use crate::text::clip;

/// The agent puts it on all that it applies.
const APPLIED: &str = "nvca.nvcf.nvidia.io/miniservice-name";
const INFRASTRUCTURE: &str = "nvca.nvcf.nvidia.io/nvca-infra-object";

/// As `Kind/name` without the namespace's name, by namespace.
type Applied = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Default, PartialEq)]
pub struct Risks {
    /// A line for each version.
    pub differing: Vec<String>,
    /// Versions with one running instance, which cannot be judged.
    pub lone: usize,
    /// The kinds that could not be listed.
    pub unread: Vec<String>,
}

pub async fn read(cluster: &Cluster, instances: &[Instance]) -> Risks {
    let kinds = [
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<ReplicaSet>(&()),
        ApiResource::erase::<Job>(&()),
        ApiResource::erase::<CronJob>(&()),
        ApiResource::erase::<Pod>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<PersistentVolumeClaim>(&()),
        ApiResource::erase::<ServiceAccount>(&()),
        ApiResource::erase::<Role>(&()),
        ApiResource::erase::<RoleBinding>(&()),
    ];
    let mut applied = Applied::new();
    let mut unread = Vec::new();

    for kind in kinds {
        let visit = |object: Lean<DynamicObject>| {
            let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
            let is_nvcas = object.annotations().contains_key(INFRASTRUCTURE)
                || name.starts_with("miniservice-revision-");
            if object.owner_references().is_empty() && !is_nvcas {
                let masked = format!("{}/{}", kind.kind, name.replace(&namespace, "NAMESPACE"));
                applied.entry(namespace).or_default().insert(masked);
            }
        };
        // Only their metadata is asked for, so no Secret's value is read.
        let api = Api::all_with(cluster.client.clone(), &kind);
        if for_each(api, ListParams::default().labels(APPLIED), visit)
            .await
            .is_err()
        {
            unread.push(kind.plural);
        }
    }
    Risks {
        unread,
        ..judge(instances, &applied)
    }
}

fn judge(instances: &[Instance], applied: &Applied) -> Risks {
    let nothing = BTreeSet::new();
    let mut versions = BTreeMap::<_, Vec<_>>::new();
    // One that is still being installed has only some of its objects.
    let is_installed = |one: &&Instance| {
        one.kind == Kind::Helm
            && one.state != State::Ended
            && matches!(&*one.phase, "Starting" | "Running")
    };
    for instance in instances.iter().filter(is_installed) {
        let version = instance
            .identity
            .ids
            .get("function-version-id")
            .unwrap_or(&instance.name);
        versions.entry(version).or_default().push((
            instance,
            applied.get(&instance.namespace).unwrap_or(&nothing),
        ));
    }

    let mut risks = Risks::default();
    for (version, copies) in versions {
        let [(instance, first), others @ ..] = &copies[..] else {
            continue;
        };
        risks.lone += usize::from(others.is_empty());
        if let Some((_, other)) = others.iter().find(|(_, names)| names != first) {
            let names = Vec::from_iter(
                first
                    .symmetric_difference(other)
                    .take(4)
                    .map(|name| clip(name, 80)),
            )
            .join(", ");
            let function = instance
                .identity
                .function_name
                .as_deref()
                .unwrap_or("a function");
            risks.differing.push(format!(
                "{}, version {version}: {names}",
                clip(function, 40)
            ));
        }
    }
    risks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_whose_instances_differ_is_named() {
        let copies = [
            ("a", "random", "Secret/x1"),
            ("b", "random", "Secret/y2"),
            ("c", "fixed", "Secret/z"),
            ("d", "fixed", "Secret/z"),
            ("e", "lone", ""),
        ];
        let applied = copies
            .iter()
            .map(|(namespace, _, name)| (namespace.to_string(), [name.to_string()].into()))
            .collect();
        let instances = copies.map(|(namespace, version, _)| {
            let mut instance = Instance {
                namespace: namespace.into(),
                kind: Kind::Helm,
                phase: "Running".into(),
                ..Instance::default()
            };
            instance
                .identity
                .ids
                .insert("function-version-id".into(), version.into());
            instance
        });

        let differing = vec!["a function, version random: Secret/x1, Secret/y2".into()];
        assert_eq!(
            judge(&instances, &applied),
            Risks {
                differing,
                lone: 1,
                unread: Vec::new()
            }
        );
    }
}
