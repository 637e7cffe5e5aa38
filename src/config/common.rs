//! `installation.commonLabels` and `installation.commonAnnotations`.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde::Serialize;

use super::reader::{Reader, Result};

/// What goes on every object that the server makes. A cluster's policy may refuse an object without it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CommonMetadata {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl CommonMetadata {
    pub(super) fn read(reader: &Reader) -> Result<Self> {
        // The server finds its objects by these keys, so they stay its own.
        let without_own = |mut entries: BTreeMap<String, String>| {
            entries.retain(|key, _| {
                key != "app.kubernetes.io/managed-by" && !key.starts_with("nvca-webhook.io/")
            });
            entries
        };
        Ok(Self {
            labels: without_own(reader.map("installation.commonLabels")?),
            annotations: without_own(reader.map("installation.commonAnnotations")?),
        })
    }

    pub fn put_on(&self, meta: &mut ObjectMeta) {
        for (wanted, stored) in [
            (&self.labels, &mut meta.labels),
            (&self.annotations, &mut meta.annotations),
        ] {
            if !wanted.is_empty() {
                stored.get_or_insert_default().extend(wanted.clone());
            }
        }
    }

    pub fn is_on(&self, meta: &ObjectMeta) -> bool {
        let has_all = |wanted: &BTreeMap<String, String>,
                       stored: &Option<BTreeMap<String, String>>| {
            let value_of = |key| stored.as_ref()?.get(key);
            wanted
                .iter()
                .all(|(key, value)| value_of(key) == Some(value))
        };
        has_all(&self.labels, &meta.labels) && has_all(&self.annotations, &meta.annotations)
    }
}
