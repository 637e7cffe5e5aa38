//! Reads and writes the three objects of one namespace.

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::ObjectMeta;

use crate::k8s::{Cluster, create, delete, is_ours, owned_by, owner, replace};
use crate::proxy::SETTINGS;
use crate::proxy::{Content, Part};

/// All that is kept of an object. The CA bundle alone is 200 KB a namespace.
#[derive(Clone, PartialEq)]
pub struct Seen {
    pub ours: bool,
    pub version: Option<String>,
    /// The settings that it was written from.
    pub fingerprint: Option<String>,
}

impl From<ObjectMeta> for Seen {
    fn from(meta: ObjectMeta) -> Self {
        let ours = is_ours(&meta);
        Self {
            ours,
            version: meta.resource_version,
            fingerprint: meta.annotations.and_then(|mut all| all.remove(SETTINGS)),
        }
    }
}

#[derive(Clone)]
pub struct Copies {
    pub cluster: Cluster,
    /// The ClusterRole that owns them.
    pub owner: Option<String>,
}

impl Copies {
    /// Creates the object unless someone else just has, and says what is there now.
    pub async fn create(
        &self,
        namespace: &str,
        part: Part,
        content: &Content,
    ) -> anyhow::Result<Seen> {
        let owner = match &self.owner {
            Some(role) => Some(owner(&self.cluster.all::<ClusterRole>(), role).await?),
            None => None,
        };
        let (metadata, cluster) = (owned_by(owner, part.name()), &self.cluster);
        let created = match part {
            Part::Credentials => create(&cluster.within(namespace), secret(metadata, content))
                .await
                .map(|made| made.metadata),
            _ => create(
                &cluster.within(namespace),
                config_map(metadata, part, content),
            )
            .await
            .map(|made| made.metadata),
        };
        let meta = match (created, part) {
            (Err(kube::Error::Api(status)), Part::Credentials) if status.code == 409 => cluster
                .within::<Secret>(namespace)
                .get_metadata(part.name())
                .await
                .map(|found| found.metadata),
            (Err(kube::Error::Api(status)), _) if status.code == 409 => cluster
                .within::<ConfigMap>(namespace)
                .get_metadata(part.name())
                .await
                .map(|found| found.metadata),
            (created, _) => created,
        };
        Ok(meta
            .with_context(|| format!("cannot create {part}"))?
            .into())
    }

    /// Makes an object of ours hold exactly `content`. A whole replace also drops keys that others added.
    pub async fn align(
        &self,
        namespace: &str,
        part: Part,
        content: &Content,
    ) -> anyhow::Result<Seen> {
        let aligned = async {
            if part == Part::Credentials {
                let api = self.cluster.within::<Secret>(namespace);
                let stored = api.get(part.name()).await?;
                let wanted = Secret {
                    type_: stored.type_.clone(),
                    ..secret(stored.metadata.clone(), content)
                };
                Ok(if wanted == stored || !is_ours(&stored.metadata) {
                    stored
                } else {
                    replace(&api, &wanted).await?
                }
                .metadata)
            } else {
                let api = self.cluster.within::<ConfigMap>(namespace);
                let stored = api.get(part.name()).await?;
                let wanted = config_map(stored.metadata.clone(), part, content);
                kube::Result::Ok(
                    if wanted == stored || !is_ours(&stored.metadata) {
                        stored
                    } else {
                        replace(&api, &wanted).await?
                    }
                    .metadata,
                )
            }
        };
        let meta: kube::Result<ObjectMeta> = aligned.await;
        Ok(meta
            .with_context(|| format!("cannot update {part}"))?
            .into())
    }

    pub async fn delete(&self, namespace: &str, part: Part, seen: &Seen) -> anyhow::Result<()> {
        let deleted = match part {
            Part::Credentials => {
                delete(
                    &self.cluster.within::<Secret>(namespace),
                    part.name(),
                    seen.version.clone(),
                )
                .await
            }
            _ => {
                delete(
                    &self.cluster.within::<ConfigMap>(namespace),
                    part.name(),
                    seen.version.clone(),
                )
                .await
            }
        };
        deleted.with_context(|| format!("cannot delete {part}"))
    }
}

fn secret(metadata: ObjectMeta, content: &Content) -> Secret {
    let data = content
        .data
        .iter()
        .map(|(key, value)| (key.clone(), ByteString(value.clone().into())));
    Secret {
        metadata,
        data: (!content.data.is_empty()).then(|| data.collect()),
        ..Default::default()
    }
}

fn config_map(mut metadata: ObjectMeta, part: Part, content: &Content) -> ConfigMap {
    if part == Part::Variables {
        metadata
            .annotations
            .get_or_insert_default()
            .insert(SETTINGS.into(), content.tag.clone());
    }
    ConfigMap {
        metadata,
        data: Some(content.data.clone()),
        ..Default::default()
    }
}
