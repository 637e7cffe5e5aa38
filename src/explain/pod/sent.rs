//! A stored pod as its sender wrote it.

use anyhow::Context;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};

use crate::finding::Place;
use crate::k8s::Cluster;
use crate::policy::is_gpu;
use crate::simulate::fields::{entries, group_and_kind, items, text};
use crate::simulate::{Admission, offspring};
use crate::text::is_dns_name;

/// Also says where that was learned.
pub async fn as_sent(cluster: &Cluster, pod: &Value) -> anyhow::Result<(String, Value)> {
    let metadata = &pod["metadata"];
    let (baseline, mut sent) = match from_owner(cluster, pod).await? {
        Some(found) => found,
        None => {
            let mut writes = items(&metadata["managedFields"])
                .iter()
                .filter(|write| write["subresource"].is_null());
            let first =
                writes.find(|write| write["fieldsV1"]["f:spec"]["f:containers"].is_object());
            let first = first.context(
                "the pod has no owner with a template, and no managedFields that say what was sent",
            )?;
            let baseline = "the fields that its sender wrote (it has no template; a list that Kubernetes \
                            records only as a whole, such as its tolerations, is taken as it is now)";
            (baseline.into(), owned("", pod, &first["fieldsV1"]))
        }
    };
    let names = ["name", "generateName", "namespace", "ownerReferences"]
        .map(|key| (key, metadata[key].clone()));
    json_patch::merge(
        &mut sent,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": Value::from_iter(names)}),
    );
    Ok((baseline, sent))
}

async fn from_owner(cluster: &Cluster, pod: &Value) -> anyhow::Result<Option<(String, Value)>> {
    let metadata = &pod["metadata"];
    let Some(owner) = items(&metadata["ownerReferences"])
        .iter()
        .find(|owner| owner["controller"] == true)
    else {
        return Ok(None);
    };
    let name = text(&owner["name"]);
    let (group, kind) = match group_and_kind(owner) {
        known @ (("apps", "ReplicaSet" | "StatefulSet" | "DaemonSet")
        | ("batch", "Job")
        | ("", "ReplicationController"))
            if is_dns_name(name) =>
        {
            known
        }
        _ => return Ok(None),
    };
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    let owners = Api::<DynamicObject>::namespaced_with(
        cluster.client.clone(),
        text(&metadata["namespace"]),
        &resource,
    );
    let Some(owner) = owners
        .get_opt(name)
        .await
        .context("cannot read the pod's owner")?
    else {
        return Ok(None);
    };
    let Some(made) = offspring(&Admission::new(Place::default(), json!(owner))).last() else {
        return Ok(None);
    };
    let mut sent = made.object;
    if kind == "StatefulSet" {
        // Its claims are named after the pod, and its template stands for the first.
        let with_own_claims = sent.to_string().replace(
            &format!("-{name}-0\""),
            &format!("-{}\"", text(&metadata["name"])),
        );
        sent = serde_json::from_str(&with_own_claims)?;
    }
    Ok(Some((format!("the template of the {kind} {name}"), sent)))
}

/// The part of `value` that a `fieldsV1` of managedFields names. Kubernetes notes those before any webhook runs.
fn owned(key: &str, value: &Value, fields: &Value) -> Value {
    let is_whole = entries(fields).next().is_none();
    match value {
        // An empty entry is either a field that is recorded as a whole, or a section that was sent empty.
        Value::Object(_) if is_whole && matches!(key, "resources" | "securityContext") => json!({}),
        _ if is_whole => value.clone(),
        // A rule may have given the GPUs another name.
        Value::Object(amounts) if matches!(key, "limits" | "requests") => {
            let gpus = amounts
                .iter()
                .find(|(name, _)| is_gpu(name))
                .map(|(_, amount)| amount);
            let names = entries(fields).filter_map(|(field, _)| field.strip_prefix("f:"));
            names
                .filter_map(|name| {
                    Some((
                        name,
                        amounts.get(name).or(gpus.filter(|_| is_gpu(name)))?.clone(),
                    ))
                })
                .collect()
        }
        Value::Object(members) => members
            .iter()
            .filter_map(|(key, member)| {
                Some((
                    key.clone(),
                    owned(key, member, fields.get(format!("f:{key}"))?),
                ))
            })
            .collect(),
        Value::Array(list) => {
            let keyed = entries(fields).filter_map(|(key, fields)| {
                Some((serde_json::from_str(key.strip_prefix("k:")?).ok()?, fields))
            });
            let keyed: Vec<(Value, &Value)> = keyed.collect();
            let fields_of = |item: &Value| {
                keyed
                    .iter()
                    .find(|(keys, _)| entries(keys).all(|(key, value)| item[key] == *value))
            };
            list.iter()
                .filter_map(|item| Some(owned("", item, fields_of(item)?.1)))
                .collect()
        }
        _ => value.clone(),
    }
}
