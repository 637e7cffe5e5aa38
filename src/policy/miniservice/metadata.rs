//! The JSON that NVCA leaves in each Helm function's namespace, parsed once when it changes.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};

use super::env::EnvSet;
use crate::json::Document;
use crate::object::conceal::HIDDEN;
use crate::text::clip;

pub const METADATA_CONFIG_MAP: &str = "nvcf-miniservice-metadata";

// A tenant may be able to write this ConfigMap, and these bound the work that it can cause for each pod.
const MAX_TOLERATIONS: usize = 64;
const MAX_TOLERATION_BYTES: usize = 8 << 10;
const MAX_MAP_ENTRIES: usize = 1024;
/// Enough for 4,000 variables.
const MAX_VALUES: usize = 20 << 10;

#[derive(Debug, Default, PartialEq)]
pub struct Metadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub(super) pod_labels: BTreeMap<String, String>,
    pub pod_annotations: BTreeMap<String, String>,
    pub(super) env: EnvSet,
    pub(super) collector_env: EnvSet,
    pub(super) model_cache_env: BTreeMap<String, String>,
    pub(super) service_account: String,
    pub(super) tolerations: Vec<Document<'static>>,
    pub(super) pull_secrets: BTreeSet<String>,
    pub(super) scheduler: String,
    pub(super) grace_period: Option<i64>,
    pub(super) affinity_key: String,
    pub(super) affinity_value: String,
    pub(super) disables_nvlink: bool,
    /// Keys that this version does not know. A newer agent may expect something of them.
    pub unknown_keys: Vec<String>,
    /// At least the bytes of memory that all this takes.
    pub weight: usize,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct EnvVar {
    name: Option<String>,
    value: Option<String>,
    value_from: Option<Map<String, Json>>,
}

impl Metadata {
    pub fn tolerations(&self) -> impl Iterator<Item = crate::json::Value<'_>> {
        self.tolerations.iter().map(Document::root)
    }

    /// Whether answers hold the worker's token and the registries' passwords, as with an ephemeral model cache.
    pub fn has_credentials(&self) -> bool {
        !self.model_cache_env.is_empty()
    }

    /// For a report, which may show all that a pod is given.
    pub fn conceal_credentials(&mut self) {
        for value in self.model_cache_env.values_mut() {
            *value = HIDDEN.into();
        }
    }

    /// Reads the data of the ConfigMap.
    pub fn parse(data: Option<&BTreeMap<String, String>>) -> Result<Self, String> {
        let text = data.and_then(|data| data.get("metadata"));
        Self::parse_text(text.map_or("", String::as_str))
    }

    /// Reads the ConfigMap's key `metadata`.
    pub fn parse_text(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("its key metadata is absent or empty".into());
        }
        let values = Document::parse(text)
            .map_err(|error| format!("its key metadata cannot be read: {error}"))?
            .root()
            .count_values();
        if values > MAX_VALUES {
            return Err(format!("it holds more than {MAX_VALUES} keys and values"));
        }
        let fields: Option<Map<String, Json>> = serde_json::from_str(text).map_err(|error| {
            format!(
                "its key metadata is not a JSON object (line {}, column {})",
                error.line(),
                error.column()
            )
        })?;
        let fields = &mut fields.unwrap_or_default();
        // The agent's own, and of no use to a webhook.
        fields.remove("messageAction");
        let tolerations: Vec<Map<String, Json>> = take(fields, "tolerations")?;
        if tolerations.len() > MAX_TOLERATIONS
            || json!(tolerations).to_string().len() > MAX_TOLERATION_BYTES
        {
            return Err(format!(
                "its tolerations number over {MAX_TOLERATIONS}, or take more than {MAX_TOLERATION_BYTES} bytes"
            ));
        }
        if fields
            .values()
            .filter_map(Json::as_object)
            .any(|map| map.len() > MAX_MAP_ENTRIES)
        {
            return Err(format!(
                "one of its maps has more than {MAX_MAP_ENTRIES} entries"
            ));
        }
        let flags: BTreeMap<String, Option<bool>> = take(fields, "workloadFeatureFlags")?;
        Ok(Self {
            disables_nvlink: flags.get("DisableNVLinkComputeDomain") == Some(&Some(true)),
            labels: take(fields, "labels")?,
            annotations: take(fields, "annotations")?,
            pod_labels: take(fields, "podLabels")?,
            pod_annotations: take(fields, "podAnnotations")?,
            env: env_set(take(fields, "envVars")?)?,
            collector_env: env_set(take(fields, "otelCollectorEnvVars")?)?,
            model_cache_env: take(fields, "modelCacheInitEnv")?,
            service_account: take(fields, "serviceAccountName")?,
            tolerations: tolerations
                .into_iter()
                .map(|fields| document(&fields.into()))
                .collect::<Result<_, _>>()?,
            pull_secrets: take(fields, "imagePullSecretNames")?,
            scheduler: take(fields, "schedulerName")?,
            grace_period: take(fields, "terminationGracePeriodSeconds")?,
            affinity_key: take(fields, "nodeAffinityKey")?,
            affinity_value: take(fields, "nodeAffinityValue")?,
            unknown_keys: fields.keys().cloned().collect(),
            weight: size_of::<Self>() + 3 * text.len() + 200 * values,
        })
    }
}

/// The error gives the path alone: a value may be a tenant's secret.
fn take<T: DeserializeOwned + Default>(
    fields: &mut Map<String, Json>,
    key: &str,
) -> Result<T, String> {
    match serde_path_to_error::deserialize::<_, Option<T>>(fields.remove(key).unwrap_or_default()) {
        Ok(value) => Ok(value.unwrap_or_default()),
        Err(error) if error.path().iter().next().is_none() => {
            Err(format!("{key} has the wrong type"))
        }
        Err(error) => Err(format!(
            "{key} has the wrong type at {}",
            clip(&error.path().to_string(), 200)
        )),
    }
}

fn env_set(entries: Vec<EnvVar>) -> Result<EnvSet, String> {
    let mut set = EnvSet::default();
    for EnvVar {
        name,
        value,
        value_from,
    } in entries
    {
        let name = name.unwrap_or_default();
        let (entry, blank) = match (value_from, value.filter(|value| !value.is_empty())) {
            (Some(source), _) => (json!({"name": name, "valueFrom": source}), false),
            (None, Some(value)) => (json!({"name": name, "value": value}), false),
            (None, None) => (json!({"name": name}), true),
        };
        set.add(name, document(&entry)?, blank);
    }
    Ok(set)
}

fn document(value: &Json) -> Result<Document<'static>, String> {
    Document::parse(value.to_string()).map_err(|error| error.to_string())
}
