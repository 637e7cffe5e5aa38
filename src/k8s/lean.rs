//! Objects of which only a little is parsed.
//!
//! Parsed in full, an object that a tenant wrote can take fifty times its size, or hold a date that
//! does not parse. The types here skip what we do not read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Of an object's labels, and of its annotations, only this many are read.
const MAX_ENTRIES: usize = 256;

/// An object of kind `K`, with its metadata and what `Data` takes of its `data`.
/// Without a `Data`, the API server is asked for the metadata alone.
#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "Data: Deserialize<'de>")]
pub struct Lean<K, Data = ()> {
    #[serde(deserialize_with = "metadata")]
    pub metadata: ObjectMeta,
    pub data: Option<Data>,
    #[serde(skip)]
    kind: PhantomData<K>,
}

impl<K: Resource, Data> Resource for Lean<K, Data> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn metadata_api() -> bool {
        size_of::<Data>() == 0
    }

    fn kind(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    generate_name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    owner_references: Option<Vec<OwnerReference>>,
    labels: Option<FirstEntries>,
    annotations: Option<FirstEntries>,
}

/// Reads an object's metadata without its managed fields and finalizers.
pub fn metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let read = Metadata::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: read.name,
        generate_name: read.generate_name,
        namespace: read.namespace,
        uid: read.uid,
        resource_version: read.resource_version,
        creation_timestamp: read.creation_timestamp.map(time),
        deletion_timestamp: read.deletion_timestamp.map(time),
        owner_references: read.owner_references,
        labels: read.labels.map(|entries| entries.0),
        annotations: read.annotations.map(|entries| entries.0),
        ..ObjectMeta::default()
    })
}

/// A pod's grace period decides its deletion time, and Go can write later dates than we can hold.
fn time(text: String) -> Time {
    Time(text.parse().unwrap_or(Timestamp::MAX))
}

/// The first [`MAX_ENTRIES`] of a map.
#[derive(Default)]
struct FirstEntries(BTreeMap<String, String>);

impl<'de> Deserialize<'de> for FirstEntries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for FirstEntries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while self.0.len() < MAX_ENTRIES {
            let Some((key, value)) = map.next_entry()? else {
                return Ok(self);
            };
            self.0.insert(key, value);
        }
        while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::ResourceExt;
    use serde_json::{Map, json};

    use super::*;

    #[test]
    fn a_date_past_our_range_still_marks_a_deletion() {
        let metadata = json!({"deletionTimestamp": "9999-12-31T23:59:59Z"});
        let pod: Lean<Pod> = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        assert!(pod.metadata.deletion_timestamp.is_some());
    }

    #[test]
    fn what_a_tenant_piles_into_metadata_is_not_kept() {
        let many = |value| Map::from_iter((0..50_000).map(|i| (format!("k{i}"), json!(value))));
        let managed = json!([{"fieldsV1": many(json!({"f:a": {}}))}]);
        let metadata = json!({"name": "p", "labels": many(json!("")), "managedFields": managed});
        let text = json!({"metadata": metadata}).to_string();
        let used = allocation_counter::measure(|| {
            let pod: Lean<Pod> = serde_json::from_str(&text).unwrap();
            assert_eq!(pod.name_any(), "p");
            assert_eq!(pod.labels().len(), MAX_ENTRIES);
        });
        assert!(used.bytes_max < 64 << 10, "{used:?}");
    }
}
