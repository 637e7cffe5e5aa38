//! What is kept of the watched objects.
//!
//! Tenants write most of them, so nothing is kept whose size they choose: a fixed few fields of
//! each proxy object and pod, and at most [`MAX_LABEL_BYTES`] of a namespace's labels.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, Secret};
use kube::api::ObjectMeta;
use kube::core::{Expression, Selector};

use crate::k8s::{Cache, Cluster, Lean, Signal, Watch, is_ours};
use crate::policy::registration::Labels;
use crate::proxy::{
    FINGERPRINT_LENGTH, INJECTED, Key, OPT_OUT, Part, SEAL, SETTINGS, UNFINISHED, is_opt_out,
};
use crate::telemetry::Readiness;

/// Past this, a namespace keeps only the labels that the configured selector reads. The others
/// matter only while an upgrade changes the selector.
const MAX_LABEL_BYTES: usize = 2 << 10;
/// At about 400 bytes each with the longest names. More only go uncounted.
const MAX_PODS: usize = 20_000;
/// What a label costs beyond its text.
const LABEL_OVERHEAD: usize = 64;

pub struct Caches {
    pub namespaces: Cache<NamespaceState>,
    /// The settings that each injected pod started under, by `namespace/name`.
    pub pods: Cache<Option<String>>,
    /// By [`Part`], then by namespace.
    objects: [Cache<ObjectState>; 3],
}

#[derive(PartialEq)]
pub struct NamespaceState {
    pub labels: Labels,
    pub terminating: bool,
    pub opted_out: bool,
}

/// One of a namespace's proxy objects, without its data: the CA bundle alone is 200 KB.
#[derive(Clone, PartialEq)]
pub struct ObjectState {
    pub origin: Origin,
    pub version: Option<String>,
    /// The settings that it was written from.
    pub fingerprint: Option<String>,
    pub has_annotations: bool,
    pub terminating: bool,
}

/// A namespace's objects, by [`Part`].
pub type ObjectStates = [Option<ObjectState>; 3];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// It has our label and our seal.
    Ours,
    /// It has our label alone: a tenant made it, or it was sealed with another key.
    Unproven,
    Foreign,
}

impl Caches {
    pub fn watch(
        cluster: &Cluster,
        key: &Key,
        selector: &Selector,
        signal: &Signal,
        readiness: &Readiness,
    ) -> Self {
        let state_of = |part| {
            let key = key.clone();
            move |meta| ObjectState::new(meta, part, &key)
        };
        let config_maps = |name, part: Part| {
            let state = state_of(part);
            Watch::new(name, cluster.all::<Lean<ConfigMap>>())
                .named(part.name())
                .by_namespace()
                .raising(signal)
                .required(readiness)
                .spawn(move |object| state(object.metadata))
        };
        let state = state_of(Part::Credentials);
        let secrets = Watch::new("proxy-secrets", cluster.all::<Lean<Secret>>())
            .named(Part::Credentials.name())
            .by_namespace()
            .raising(signal)
            .required(readiness)
            .spawn(move |object| state(object.metadata));
        let selector = selector.clone();
        let namespaces = Watch::new("namespaces", cluster.all::<Lean<Namespace>>())
            .raising(signal)
            .required(readiness)
            .spawn(move |object| NamespaceState::from(object.metadata).bounded(&selector));
        let pods = Watch::new("injected-pods", cluster.all::<Lean<Pod>>())
            .labels(INJECTED)
            .fields(UNFINISHED)
            .at_most(MAX_PODS)
            .keyed(|pod| {
                Some(format!(
                    "{}/{}",
                    pod.namespace.as_ref()?,
                    pod.name.as_ref()?
                ))
            })
            .raising(signal)
            .spawn(|pod| fingerprint(&pod.metadata));
        Self {
            namespaces,
            pods,
            objects: [
                config_maps("proxy-config-maps", Part::Variables),
                secrets,
                config_maps("proxy-ca-config-maps", Part::Trust),
            ],
        }
    }

    /// The namespaces and their objects have all been listed.
    pub fn are_synced(&self) -> bool {
        self.namespaces.view().synced && self.objects.iter().all(|cache| cache.view().synced)
    }

    pub fn objects_in(&self, namespace: &str) -> ObjectStates {
        self.objects
            .each_ref()
            .map(|cache| cache.view().items.get(namespace).cloned())
    }

    pub fn may_have_pods_in(&self, namespace: &str) -> bool {
        let pods = self.pods.view();
        // The character after `/` is `0`.
        let keys = format!("{namespace}/")..format!("{namespace}0");
        !pods.synced || pods.truncated || pods.items.range(keys).next().is_some()
    }
}

impl From<ObjectMeta> for NamespaceState {
    fn from(meta: ObjectMeta) -> Self {
        Self {
            opted_out: is_opt_out(annotation(&meta, OPT_OUT)),
            terminating: meta.deletion_timestamp.is_some(),
            labels: meta.labels.unwrap_or_default(),
        }
    }
}

impl NamespaceState {
    fn bounded(mut self, selector: &Selector) -> Self {
        let cost = |(key, value): (&String, &String)| key.len() + value.len() + LABEL_OVERHEAD;
        if self.labels.iter().map(cost).sum::<usize>() > MAX_LABEL_BYTES {
            let read: Vec<_> = selector.clone().into_iter().map(key_of).collect();
            self.labels.retain(|key, _| read.contains(key));
        }
        self
    }
}

fn key_of(expression: Expression) -> String {
    match expression {
        Expression::In(key, _)
        | Expression::NotIn(key, _)
        | Expression::Equal(key, _)
        | Expression::NotEqual(key, _)
        | Expression::Exists(key)
        | Expression::DoesNotExist(key) => key,
    }
}

impl ObjectState {
    pub fn new(meta: ObjectMeta, part: Part, key: &Key) -> Self {
        let seal = key.seal(meta.namespace.as_deref().unwrap_or_default(), part);
        let origin = if !is_ours(&meta) {
            Origin::Foreign
        } else if annotation(&meta, SEAL) == Some(&seal) {
            Origin::Ours
        } else {
            Origin::Unproven
        };
        Self {
            origin,
            fingerprint: fingerprint(&meta),
            has_annotations: meta.annotations.is_some(),
            terminating: meta.deletion_timestamp.is_some(),
            version: meta.resource_version,
        }
    }
}

fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    Some(meta.annotations.as_ref()?.get(key)?)
}

/// Anything of another length is not a fingerprint of ours.
fn fingerprint(meta: &ObjectMeta) -> Option<String> {
    let found = annotation(meta, SETTINGS)?;
    (found.len() == FINGERPRINT_LENGTH).then(|| found.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn meta(fields: Value) -> ObjectMeta {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_seal_holds_only_for_its_own_namespace_part_and_key() {
        let key = Key::new("key");
        let origin = |label: &str, seal: String| {
            let fields = json!({"namespace": "a", "annotations": {SEAL: seal},
                "labels": {"app.kubernetes.io/managed-by": label}});
            ObjectState::new(meta(fields), Part::Variables, &key).origin
        };
        let genuine = key.seal("a", Part::Variables);
        assert_eq!(origin("nvca-webhook", genuine.clone()), Origin::Ours);
        assert_eq!(origin("Helm", genuine), Origin::Foreign);
        for copied in [
            key.seal("b", Part::Variables),
            key.seal("a", Part::Credentials),
            Key::new("guess").seal("a", Part::Variables),
        ] {
            assert_eq!(origin("nvca-webhook", copied), Origin::Unproven);
        }
    }

    #[test]
    fn what_is_kept_does_not_grow_with_the_object() {
        let long = meta(json!({"annotations": {SETTINGS: "x".repeat(200_000)}}));
        assert_eq!(fingerprint(&long), None);

        let selector = Selector::from(Expression::Exists("label-7".into()));
        let kept = |count| {
            let labels: Labels = (0..count)
                .map(|i| (format!("label-{i}"), "v".into()))
                .collect();
            let namespace = NamespaceState::from(meta(json!({"labels": labels})));
            namespace.bounded(&selector).labels
        };
        assert_eq!(kept(20).len(), 20);
        assert_eq!(kept(10_000), [("label-7".into(), "v".into())].into());
    }
}
