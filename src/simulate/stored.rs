//! Objects that a cluster has stored, as they would be sent again.
//!
//! A stored object does not say who sent it. One that no controller owns is taken to be from the
//! chart, unless it is one of NVCA's reserved objects.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::CONTROLLER;
use crate::admission::account_user;
use crate::object::{Object, pod_spec_path};
use crate::policy::registration::{Labels, is_helm};
use crate::policy::settings::Policy;
use crate::policy::{AGENT, FUNCTION_ACCOUNT, guard};

/// That of the agent's own custom resources, whose controller is the agent.
const NVCA_GROUP: &str = "nvca.nvcf.nvidia.io";

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A workload that is listed itself makes it, as a Deployment does its ReplicaSet.
    Workload,
    /// A DaemonSet or an operator makes it.
    OtherController,
    /// One of NVCA's own in a Helm function's namespace.
    Reserved,
    Applied,
}

impl Origin {
    pub fn of(stored: &Object, namespace: &str, labels: &Labels) -> anyhow::Result<Self> {
        let owners = stored.0.at(&["metadata", "ownerReferences"])?;
        if let Some((_, owner)) = owners.find(|owner| owner.get("controller")?.is_true())? {
            let version = owner.text("apiVersion")?;
            let group = version.split_once('/').map_or("", |(group, _)| group);
            let kind = owner.text("kind")?;
            if kind != "Pod" && pod_spec_path(group, &kind).is_some() {
                return Ok(Self::Workload);
            }
            if group != NVCA_GROUP {
                return Ok(Self::OtherController);
            }
        }
        let is_reserved = guard::covers(namespace, labels)
            && guard::is_reserved(&stored.0.text("kind")?, stored)?;
        Ok(if is_reserved {
            Self::Reserved
        } else {
            Self::Applied
        })
    }

    pub fn sender(self, namespace: &str, labels: &Labels, settings: &Policy) -> String {
        match self {
            Self::Workload | Self::OtherController => CONTROLLER.into(),
            Self::Applied if guard::covers(namespace, labels) && settings.nvca.flags.helm_rbac => {
                account_user(namespace, FUNCTION_ACCOUNT)
            }
            Self::Applied | Self::Reserved => account_user(&settings.guard.agent_namespace, AGENT),
        }
    }
}

/// Without what the API server, the scheduler and `kubectl debug` have written.
pub fn as_sent(stored: &Object) -> anyhow::Result<Value> {
    let mut object = stored.0.clone();
    object.remove("status")?;
    object.edit(&["metadata"], |metadata| metadata.remove("managedFields"))?;
    if object.text("kind")? == "Pod" {
        for field in ["nodeName", "ephemeralContainers"] {
            object.edit(&["spec"], |spec| spec.remove(field))?;
        }
    }
    Ok(serde_json::from_str(&object.to_string())?)
}

/// All versions and instances of one function or task.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Function {
    Labels(Labels),
    /// Where nothing says whose an object is.
    Namespace(String),
}

impl Function {
    /// Container functions share a namespace, so there the object's own labels say whose it is.
    pub fn of(namespace: &str, namespace_labels: &Labels, object: &Value) -> Self {
        let label = |key: &str| {
            let value = match is_helm(namespace_labels) {
                true => namespace_labels.get(key)?,
                false => object["metadata"]["labels"][key].as_str()?,
            };
            (!value.is_empty()).then(|| (key.to_owned(), value.to_owned()))
        };
        match ["function-id", "FUNCTION_ID", "task-id", "TASK_ID"]
            .into_iter()
            .find_map(label)
        {
            Some(id) => Self::Labels(label("nca-id").into_iter().chain([id]).collect()),
            None => Self::Namespace(namespace.into()),
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Labels(labels) => {
                let pairs = labels.iter().map(|(key, value)| format!("{key}={value}"));
                f.write_str(&Vec::from_iter(pairs).join(" "))
            }
            Self::Namespace(name) => write!(f, "namespace {name}"),
        }
    }
}
