//! The few ways in which the server writes an object.

use std::fmt::Debug;

use anyhow::Context;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ObjectMeta, Patch, PatchParams,
    PostParams, Preconditions,
};
use kube::core::Status;
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Cluster;
use crate::config::CommonMetadata;
use crate::text::{clip, is_dns_label, is_dns_name};

pub const FIELD_MANAGER: &str = "nvca-webhook";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

pub trait Object: Resource + Clone + Debug + DeserializeOwned + Serialize {}
impl<K: Resource + Clone + Debug + DeserializeOwned + Serialize> Object for K {}

/// A reference to one of the chart's objects. Read it before each create: a rollback gives it a new UID.
pub async fn owner<K: Object<DynamicType = ()>>(
    api: &Api<K>,
    name: &str,
) -> anyhow::Result<OwnerReference> {
    let kind = K::kind(&());
    let owner = api
        .get_metadata(name)
        .await
        .with_context(|| format!("cannot read the {kind} {name}"))?;
    let api_version = K::api_version(&()).into();
    let uid = owner.uid().unwrap_or_default();
    Ok(OwnerReference {
        api_version,
        kind: kind.into(),
        name: name.into(),
        uid,
        ..Default::default()
    })
}

/// Metadata for a new object, which the garbage collector removes with its owner.
pub fn owned_by(
    owner: impl Into<Option<OwnerReference>>,
    name: &str,
    common: &CommonMetadata,
) -> ObjectMeta {
    let mut meta = ObjectMeta {
        name: Some(name.into()),
        labels: Some([(MANAGED_BY.into(), FIELD_MANAGER.into())].into()),
        owner_references: owner.into().map(|owner| vec![owner]),
        ..Default::default()
    };
    common.put_on(&mut meta);
    meta
}

/// Gives an object that is older than the common labels and annotations those too.
pub async fn add_common<K: Object>(
    api: &Api<K>,
    stored: &ObjectMeta,
    common: &CommonMetadata,
) -> kube::Result<()> {
    if common.is_on(stored) {
        return Ok(());
    }
    let name = stored.name.as_deref().unwrap_or_default();
    let patch = Patch::Merge(serde_json::json!({"metadata": common}));
    let params = PatchParams::apply(FIELD_MANAGER);
    api.patch_metadata(name, &params, &patch).await.map(drop)
}

pub fn is_ours(meta: &ObjectMeta) -> bool {
    meta.labels
        .as_ref()
        .and_then(|labels| labels.get(MANAGED_BY))
        .is_some_and(|manager| manager == FIELD_MANAGER)
}

/// Fails with a conflict if the object exists. It is an apply because RBAC cannot limit a POST to a name.
pub async fn create<K: Object>(api: &Api<K>, mut object: K) -> kube::Result<K> {
    object.meta_mut().resource_version = Some("1".into());
    apply(api, object).await
}

/// Server-side apply; guarded if the object has a `resourceVersion`.
pub async fn apply<K: Object>(api: &Api<K>, object: K) -> kube::Result<K> {
    api.patch(
        &object.name_any(),
        &PatchParams::apply(FIELD_MANAGER).force(),
        &Patch::Apply(&object),
    )
    .await
}

/// Compare-and-swap on the object's `resourceVersion`.
pub async fn replace<K: Object>(api: &Api<K>, object: &K) -> kube::Result<K> {
    api.replace(&object.name_any(), &as_us(), object).await
}

pub async fn replace_status<K: Object>(api: &Api<K>, object: &K) -> kube::Result<()> {
    api.replace_status(&object.name_any(), &as_us(), object)
        .await
        .map(drop)
}

fn as_us() -> PostParams {
    PostParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..Default::default()
    }
}

/// A strategic merge: list items merge by their keys, so what others have set stays.
pub async fn merge<K: Object>(
    api: &Api<K>,
    name: &str,
    patch: serde_json::Value,
) -> kube::Result<()> {
    let params = PatchParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..Default::default()
    };
    api.patch_metadata(name, &params, &Patch::Strategic(patch))
        .await
        .map(drop)
}

/// Deletes the object, unless it has changed since `version`. One that is already gone is no error.
pub async fn delete<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    name: &str,
    version: Option<String>,
) -> kube::Result<()> {
    let params = DeleteParams::default().preconditions(Preconditions {
        resource_version: version,
        uid: None,
    });
    match api.delete(name, &params).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => other.map(drop),
    }
}

/// What the API server made of an object.
pub struct Admitted {
    pub json: String,
    pub warnings: Vec<String>,
}

/// Creates an object with `dryRun=All`: it is admitted and validated, and not stored.
pub async fn dry_run(
    cluster: &Cluster,
    namespace: &str,
    object: &serde_json::Value,
) -> anyhow::Result<Admitted> {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    let (group, version) = text("apiVersion")
        .rsplit_once('/')
        .unwrap_or(("", text("apiVersion")));
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text("kind")));
    // They go into a URL, where other characters could lead elsewhere or drop its `dryRun`.
    let is_plain = (group.is_empty() || is_dns_name(group))
        && is_dns_label(version)
        && is_dns_label(&kind.plural);
    anyhow::ensure!(is_plain, "an object's apiVersion or kind is not valid");
    let params = PostParams {
        dry_run: true,
        ..as_us()
    };
    let request = kube::core::Request::new(DynamicObject::url_path(&kind, Some(namespace)));
    let request = request.create(&params, object.to_string().into())?;

    // kube's own calls keep the headers to themselves.
    let (head, body) = cluster
        .client
        .send(request.map(Into::into))
        .await?
        .into_parts();
    let json = String::from_utf8_lossy(&body.collect_bytes().await?).into_owned();
    if !head.status.is_success() {
        let bare = || Status::failure(&clip(&json, 300), "").with_code(head.status.as_u16());
        let status = serde_json::from_str(&json).unwrap_or_else(|_| bare());
        return Err(kube::Error::Api(status.boxed()).into());
    }

    // Each is `299 - "TEXT"`.
    let quoted = head
        .headers
        .get_all(hyper::header::WARNING)
        .iter()
        .filter_map(|warning| warning.as_bytes().strip_prefix(b"299 - "));
    Ok(Admitted {
        json,
        warnings: quoted
            .filter_map(|text| serde_json::from_slice(text).ok())
            .collect(),
    })
}
