//! Reads and writes the three objects of one namespace.
//!
//! A tenant can pad them to megabytes, and dozens of calls run at once. So none is parsed past the
//! size that it should have, and changes are patches, which need no copy of the object.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GetParams, ObjectMeta, Patch, PatchParams};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::caches::{ObjectState, Origin};
use crate::config::CommonMetadata;
use crate::k8s::{Cluster, FIELD_MANAGER, Lean, delete, owned_by, owner};
use crate::proxy::{Content, Key, Part, SEAL, SETTINGS};

/// The most that is parsed of an object, beyond its proper data.
const MAX_METADATA: usize = 64 << 10;
const OUR_LABEL: &str = "/metadata/labels/app.kubernetes.io~1managed-by";

#[derive(Clone)]
pub struct Objects {
    pub cluster: Cluster,
    /// The ClusterRole that owns them.
    pub owner: Option<String>,
    pub key: Key,
    pub common: Arc<CommonMetadata>,
}

/// One of them.
pub struct Object<'a> {
    objects: &'a Objects,
    api: Api<Lean<DynamicObject, IgnoredAny>>,
    namespace: &'a str,
    part: Part,
}

/// A ConfigMap or a Secret.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    metadata: ObjectMeta,
    #[serde(default)]
    data: BTreeMap<String, String>,
    binary_data: Option<IgnoredAny>,
}

impl Objects {
    pub fn one<'a>(&'a self, namespace: &'a str, part: Part) -> Object<'a> {
        let resource = match part {
            Part::Variables | Part::Trust => ApiResource::erase::<ConfigMap>(&()),
            Part::Credentials => ApiResource::erase::<Secret>(&()),
        };
        Object {
            objects: self,
            api: Api::namespaced_with(self.cluster.client.clone(), namespace, &resource),
            namespace,
            part,
        }
    }
}

impl Object<'_> {
    /// Creates the object unless someone else just has, and says what is there now.
    pub async fn create(&self, content: &Content) -> anyhow::Result<ObjectState> {
        let owner = match &self.objects.owner {
            Some(role) => Some(owner(&self.objects.cluster.all::<ClusterRole>(), role).await?),
            None => None,
        };
        let metadata = ObjectMeta {
            annotations: Some(self.annotations(content)),
            // No object has this version, so one that exists is a conflict.
            resource_version: Some("1".into()),
            ..owned_by(owner, self.part.name(), &self.objects.common)
        };
        let object = json!({"apiVersion": "v1", "kind": self.part.kind(), "metadata": metadata,
            "data": self.data(content)});
        // RBAC cannot limit a POST to a name, so this is a server-side apply.
        let name = self.part.name();
        let as_us = PatchParams::apply(FIELD_MANAGER).force();
        let stored = match self.api.patch(name, &as_us, &Patch::Apply(object)).await {
            Err(error) if has_code(&error, 409) => self.api.get(name).await,
            created => created,
        };
        let stored = stored.with_context(|| format!("cannot create {}", self.part))?;
        Ok(self.state(stored.metadata))
    }

    /// Makes an object that has our label hold exactly `content`, under our seal. One that is
    /// immutable cannot be ours, and loses the label instead. Says what is there now.
    pub async fn align(
        &self,
        known: &ObjectState,
        content: &Content,
    ) -> anyhow::Result<ObjectState> {
        let aligned = self.read_and_patch(known, content).await;
        aligned.with_context(|| format!("cannot update {}", self.part))
    }

    async fn read_and_patch(
        &self,
        known: &ObjectState,
        content: &Content,
    ) -> kube::Result<ObjectState> {
        let mut state = known.clone();
        if let Some(stored) = self.read(content).await? {
            let has_common = self.objects.common.is_on(&stored.metadata);
            state = self.state(stored.metadata);
            let is_right = state.origin == Origin::Ours
                && has_common
                && stored.data == self.data(content)
                && stored.binary_data.is_none()
                && state.fingerprint == self.fingerprint(content);
            if is_right || state.origin == Origin::Foreign {
                return Ok(state);
            }
        }
        match self.patch(self.changes(&state, content)).await {
            Err(error) if has_code(&error, 422) => self.disown_if_immutable().await.or(Err(error)),
            patched => patched,
        }
    }

    /// `None` if the object is too large to hold only `content`.
    async fn read(&self, content: &Content) -> kube::Result<Option<Stored>> {
        let request = kube::core::Request::new(self.api.resource_url())
            .get(self.part.name(), &GetParams::default())
            .map_err(kube::Error::BuildRequest)?;
        let text = self.objects.cluster.client.request_text(request).await?;
        let size: usize = content.data.values().map(String::len).sum();
        // Base64 and JSON's escapes make data longer.
        if text.len() > MAX_METADATA + size * 3 / 2 {
            return Ok(None);
        }
        serde_json::from_str(&text).map_err(kube::Error::SerdeError)
    }

    /// Applies a JSON patch, unless the object has been swapped for someone else's.
    async fn patch(&self, changes: Vec<Value>) -> kube::Result<ObjectState> {
        let still_ours = json!({"op": "test", "path": OUR_LABEL, "value": FIELD_MANAGER});
        let operations = std::iter::once(still_ours).chain(changes).collect();
        let patch = serde_json::from_value(operations).map_err(kube::Error::SerdeError)?;
        let patch = Patch::<()>::Json(patch);
        let as_us = PatchParams::apply(FIELD_MANAGER);
        let stored = self.api.patch(self.part.name(), &as_us, &patch).await?;
        Ok(self.state(stored.metadata))
    }

    /// Replacing `data` whole also drops the keys that others added.
    fn changes(&self, state: &ObjectState, content: &Content) -> Vec<Value> {
        let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
        let mut patch = vec![set("/data", json!(self.data(content)))];
        if self.part != Part::Credentials {
            patch.push(set("/binaryData", json!({})));
        }
        if !state.has_annotations {
            patch.push(set("/metadata/annotations", json!({})));
        }
        let labels = self.objects.common.labels.clone();
        for (map, entries) in [
            ("labels", labels),
            ("annotations", self.annotations(content)),
        ] {
            for (key, value) in entries {
                let path = format!("/metadata/{map}/{}", key.replace('/', "~1"));
                patch.push(set(&path, value.into()));
            }
        }
        patch
    }

    /// Watches show only metadata, so this is how every replica learns to pass the object over.
    async fn disown_if_immutable(&self) -> kube::Result<ObjectState> {
        let is_immutable = json!({"op": "test", "path": "/immutable", "value": true});
        let remove_label = json!({"op": "remove", "path": OUR_LABEL});
        self.patch(vec![is_immutable, remove_label]).await
    }

    /// Deletes the object, unless it has changed since it was seen.
    pub async fn delete(&self, known: &ObjectState) -> anyhow::Result<()> {
        let deleted = delete(&self.api, self.part.name(), known.version.clone()).await;
        deleted.with_context(|| format!("cannot delete {}", self.part))
    }

    /// The field `data`, as the API has it.
    fn data(&self, content: &Content) -> BTreeMap<String, String> {
        let mut data = content.data_in(self.namespace);
        if self.part == Part::Credentials {
            for value in data.values_mut() {
                *value = STANDARD.encode(&value);
            }
        }
        data
    }

    fn fingerprint(&self, content: &Content) -> Option<String> {
        (self.part == Part::Variables).then(|| content.tag.clone())
    }

    fn annotations(&self, content: &Content) -> BTreeMap<String, String> {
        let seal = self.objects.key.seal(self.namespace, self.part);
        let mut annotations = self.objects.common.annotations.clone();
        annotations.insert(SEAL.into(), seal);
        annotations.extend(self.fingerprint(content).map(|tag| (SETTINGS.into(), tag)));
        annotations
    }

    fn state(&self, meta: ObjectMeta) -> ObjectState {
        ObjectState::new(meta, self.part, &self.objects.key)
    }
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}
