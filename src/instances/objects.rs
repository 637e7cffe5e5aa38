//! The agent's two custom resources, as far as they tell of a failure.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use kube::core::{ClusterResourceScope, NamespaceResourceScope};
use kube::{Resource, ResourceExt};
use serde::Deserialize;

use crate::failure::{Evidence, Instance, State};
use crate::k8s::lean;

const GROUP: &str = "nvca.nvcf.nvidia.io";
/// How long the agent lets objects fail before it gives up.
const BACKOFF: SignedDuration = SignedDuration::from_secs(90);
const WITHIN_BACKOFF: &str = "ObjectsFailedWithinBackoffTimeout";
/// A condition has a line for each object that fails.
const MAX_LINES: usize = 200;

/// An instance of a Helm function or task.
#[derive(Clone, Debug, Deserialize)]
pub struct MiniService {
    #[serde(deserialize_with = "lean::metadata")]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Home,
    #[serde(default)]
    status: Status,
}

/// The cloud's request for instances of any function or task.
#[derive(Clone, Debug, Deserialize)]
pub struct Request {
    #[serde(deserialize_with = "lean::metadata")]
    metadata: ObjectMeta,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Home {
    namespace: String,
    icms_request_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(alias = "requestStatus")]
    phase: String,
    conditions: Option<Vec<Condition>>,
}

/// Of any kind of object.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    last_transition_time: Option<String>,
}

impl Condition {
    pub fn time(&self) -> Option<Timestamp> {
        self.last_transition_time.as_ref()?.parse().ok()
    }
}

impl MiniService {
    pub fn instance(&self) -> Instance {
        let mut instance = Instance {
            name: self.spec.icms_request_name.clone(),
            namespace: self.spec.namespace.clone(),
            ids: ids(self.labels()),
            phase: self.status.phase.clone(),
            ..Instance::default()
        };
        if instance.name.is_empty() {
            instance.name.clone_from(&instance.namespace);
        }
        let conditions = self.status.conditions.iter().flatten();
        let unmet = Vec::from_iter(
            conditions.filter(|one| one.status == "False" && one.r#type != "CleanupSuccessful"),
        );
        if matches!(&*self.status.phase, "InstallFailed" | "Failed") {
            instance.state = State::Failed;
        } else if let Some(failing) = unmet.iter().find(|one| one.reason == WITHIN_BACKOFF) {
            instance.state = State::Failing;
            instance.purge_at = failing
                .time()
                .and_then(|since| since.checked_add(BACKOFF).ok());
        } else {
            return instance;
        }
        let object = format!("MiniService/{}", self.name_any());
        for condition in unmet {
            let mut lines = Vec::from_iter(
                condition
                    .message
                    .lines()
                    .map(str::trim)
                    .take(MAX_LINES)
                    .map(String::from),
            );
            lines.retain(|line| !line.is_empty() && line != "events:");
            // These two reasons say more than their messages.
            if matches!(
                &*condition.reason,
                "ReValResultInvalid" | "ObjectsTimedOutPending"
            ) || lines.is_empty()
            {
                lines = vec![format!("{}: {}", condition.reason, lines.join("; "))];
            }
            instance.add(
                lines
                    .iter()
                    .map(|line| Evidence::new(object.clone(), line, condition.time(), true)),
            );
        }
        instance
    }
}

impl Request {
    pub fn instance(&self) -> Instance {
        let has_failed = matches!(
            &*self.status.phase,
            "RequestFailed" | "RequestFailureAcknowledged"
        );
        Instance {
            name: self.name_any(),
            namespace: self.namespace().unwrap_or_default(),
            ids: ids(self.labels()),
            state: if has_failed {
                State::Failed
            } else {
                State::NotFailing
            },
            phase: self.status.phase.clone(),
            ..Instance::default()
        }
    }
}

/// Requests and events have some of these keys under a prefix of NVIDIA's.
pub(super) fn ids(labels: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let unprefixed = labels
        .iter()
        .map(|(key, value)| (key.rsplit("nvcf.nvidia.io/").next().unwrap_or(key), value));
    unprefixed
        .filter(|(key, _)| {
            matches!(
                *key,
                "function-id" | "function-version-id" | "task-id" | "icms-request-id"
            )
        })
        .map(|(key, value)| (key.into(), value.clone()))
        .collect()
}

/// Makes a type that has `metadata` a kind of the API.
macro_rules! resource {
    ($type:ty, $scope:ty, $group:expr, $version:literal, $kind:literal, $plural:literal) => {
        impl Resource for $type {
            type DynamicType = ();
            type Scope = $scope;

            fn kind(_: &()) -> Cow<'_, str> {
                $kind.into()
            }

            fn group(_: &()) -> Cow<'_, str> {
                $group.into()
            }

            fn version(_: &()) -> Cow<'_, str> {
                $version.into()
            }

            fn plural(_: &()) -> Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
pub(super) use resource;

resource!(
    MiniService,
    ClusterResourceScope,
    GROUP,
    "v1alpha1",
    "MiniService",
    "miniservices"
);
resource!(
    Request,
    NamespaceResourceScope,
    GROUP,
    "v2beta1",
    "ICMSRequest",
    "icmsrequests"
);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_miniservices_size_takes_no_memory() {
        let values = Vec::from_iter((0..50_000).map(|number| json!({"password": number})));
        let failed = json!({"type": "ObjectsHealthy", "status": "False", "message": "v1.Pod p: ImagePullIssues\n".repeat(2)});
        let text = json!({
            "metadata": {"name": "m"},
            "spec": {"namespace": "sr-1", "helmChartConfig": {"values": values}},
            "status": {"phase": "Failed", "conditions": [failed], "renderedDetails": values},
        })
        .to_string();
        let used = allocation_counter::measure(|| {
            let read: MiniService = serde_json::from_str(&text).unwrap();
            assert_eq!(read.instance().evidence.len(), 1);
        });
        assert!(used.bytes_max < 16 << 10, "{used:?}");
    }
}
