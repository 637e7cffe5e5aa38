//! The cert-manager Certificate that the server keeps. Only this file touches cert-manager's API.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::Role;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};
use kube::core::PartialObjectMeta;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tracing::info;

use crate::config::{Issuer, parse_duration};
use crate::k8s::{
    Cache, ReconcileHandle, Reconciler, Watch, apply, create, merge, owned_by, owner,
    spawn_reconciler,
};
use crate::replicas::Member;
use crate::text::clip;

pub struct Certificate {
    /// Of the Certificate and of its Secret.
    pub name: String,
    issuer: String,
    cache: Cache<DynamicObject>,
    writer: ReconcileHandle,
}

fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(
        "cert-manager.io",
        "v1",
        "Certificate",
    ))
}

impl Certificate {
    pub fn start(member: &Member, issuer: &Issuer) -> Self {
        let (name, cluster) = (member.object_name("cert"), &member.cluster);
        let api = Api::namespaced_with(cluster.client.clone(), &cluster.namespace, &resource());
        let cache = Watch::new("certificate", api.clone())
            .named(&name)
            .raising(&member.signal)
            .polled()
            .spawn(|object| object);
        let secret = Watch::new(
            "certificate-owner",
            cluster.own::<PartialObjectMeta<Secret>>(),
        )
        .named(&name)
        .raising(&member.signal);
        let spec = json!({
            "secretName": name,
            "duration": "8760h",
            "renewBefore": "360h",
            "usages": ["server auth"],
            "dnsNames": member.service_names(),
            "privateKey": {"rotationPolicy": "Always"},
            "issuerRef": {"name": issuer.name, "kind": issuer.kind, "group": issuer.group},
        });
        let secret = secret.polled().spawn(|secret| secret.metadata);
        let writer = CertificateReconciler {
            member: member.clone(),
            name: name.clone(),
            api,
            spec,
            certificate: cache.clone(),
            secret,
        };
        Self {
            name,
            issuer: format!("{} {}", issuer.kind, issuer.name),
            cache,
            writer: spawn_reconciler(&member.signal, writer),
        }
    }

    /// Why the Certificate is not Ready, in cert-manager's words where it has some.
    pub fn failure(&self) -> Option<String> {
        let (view, Self { name, issuer, .. }) = (self.cache.view(), self);
        if let Some(cause) = self.writer.get() {
            return Some(format!("cannot write the Certificate {name}: {cause}"));
        }
        let Some(certificate) = view.one() else {
            return view
                .failure
                .as_ref()
                .map(|(cause, _)| format!("cannot read cert-manager's Certificates: {cause}"));
        };
        let conditions = certificate.data["status"]["conditions"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        if conditions
            .iter()
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        {
            return None;
        }
        let text = |value: &Value| clip(value.as_str().unwrap_or_default(), 300);
        let reasons: BTreeSet<_> = conditions
            .iter()
            .map(|c| format!("{}: {}", text(&c["reason"]), text(&c["message"])))
            .collect();
        let reasons = if reasons.is_empty() {
            "cert-manager has not looked at it".into()
        } else {
            Vec::from_iter(reasons).join("; ")
        };
        Some(format!(
            "the Certificate {name} from the {issuer} is not Ready ({reasons})"
        ))
    }
}

struct CertificateReconciler {
    member: Member,
    name: String,
    api: Api<DynamicObject>,
    spec: Value,
    certificate: Cache<DynamicObject>,
    secret: Cache<ObjectMeta>,
}

impl Reconciler for CertificateReconciler {
    const NAME: &'static str = "certificate";

    async fn step(&mut self) -> anyhow::Result<()> {
        let Self { member, name, .. } = &*self;
        let Some(stored) = self.certificate.current() else {
            return Ok(());
        };
        let (roles, role) = (
            member.cluster.own::<Role>(),
            member.object_name("cert-manager"),
        );
        let wanted = |metadata| DynamicObject {
            metadata,
            ..DynamicObject::new(name, &resource()).data(json!({"spec": self.spec}))
        };
        match stored {
            None => {
                create(
                    &self.api,
                    wanted(owned_by(owner(&roles, &role).await?, name)),
                )
                .await?;
                info!(certificate = name, "created the Certificate");
            }
            Some(stored)
                if member.leadership.is_held()
                    && (stored.owner_references().is_empty()
                        || !agrees(&stored.data["spec"], &self.spec)) =>
            {
                let metadata = ObjectMeta {
                    resource_version: stored.resource_version(),
                    ..owned_by(owner(&roles, &role).await?, name)
                };
                apply(&self.api, wanted(metadata)).await?;
                info!(
                    certificate = name,
                    "put the Certificate back as it should be"
                );
                member.events.normal(
                    "CertificateRepaired",
                    "put the Certificate back as it should be",
                );
            }
            Some(_) => {}
        }

        // cert-manager leaves the Secret behind when its Certificate goes. With both as owners the Secret outlasts a
        // Certificate that is deleted by mistake, and never goes while cert-manager would still make it again.
        let Some(certificate) = self
            .certificate
            .view()
            .one()
            .and_then(|stored| stored.owner_ref(&resource()))
        else {
            return Ok(());
        };
        let is_owned = |meta: &&ObjectMeta| {
            meta.owner_references
                .iter()
                .flatten()
                .any(|owner| owner.uid == certificate.uid)
        };
        let orphan = self
            .secret
            .view()
            .one()
            .filter(|meta| !is_owned(meta))
            .map(|meta| meta.resource_version.clone());
        if let Some(version) = orphan {
            let owners = [owner(&roles, &role).await?, certificate];
            let patch =
                json!({"metadata": {"resourceVersion": version, "ownerReferences": owners}});
            merge(&member.cluster.own::<Secret>(), name, patch).await?;
        }
        Ok(())
    }
}

/// Whether `stored` has every field of `wanted` by value: `8760h` equals `8760h0m0s`, and lists are sets.
fn agrees(stored: &Value, wanted: &Value) -> bool {
    match (stored, wanted) {
        (_, Value::Object(fields)) => fields
            .iter()
            .all(|(key, wanted)| agrees(&stored[key], wanted)),
        (Value::Array(stored), Value::Array(wanted)) => {
            stored.len() == wanted.len() && wanted.iter().all(|item| stored.contains(item))
        }
        (Value::String(a), Value::String(b)) => {
            a == b || parse_duration(a).is_some_and(|a| Some(a) == parse_duration(b))
        }
        _ => stored == wanted,
    }
}
