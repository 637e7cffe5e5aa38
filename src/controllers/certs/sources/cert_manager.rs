//! `tls.source: cert-manager`: a Certificate that the server keeps, and its Secret.
//!
//! Only this file touches cert-manager's API.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::Role;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, Patch, PatchParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tracing::info;

use super::secret::WatchedSecret;
use super::{CertificateSource, SourceState};
use crate::api::whole_seconds;
use crate::config::{CertManager, CommonMetadata, SecretKeys, parse_duration};
use crate::controllers::certs::CertificateState;
use crate::k8s::{
    Cache, ReconcileHandle, Reconciler, Watch, apply, create, merge, owned_by, owner,
    spawn_reconciler,
};
use crate::pki::revocation::Revoking;
use crate::pki::{Identity, reissue};
use crate::replicas::Member;
use crate::text::{clip, sha256};

/// A hash of the spec that we last wrote. It shows that a field which we once set is now unwanted.
const SPEC_HASH: &str = "nvca-webhook.io/spec-hash";
/// X.509 allows no more.
const LONGEST_COMMON_NAME: usize = 64;

pub struct Certificate {
    /// Of the Certificate and of its Secret.
    name: String,
    issuer: String,
    cache: Cache<DynamicObject>,
    secret: WatchedSecret,
    reconciler: ReconcileHandle,
}

fn resource() -> ApiResource {
    let kind = GroupVersionKind::gvk("cert-manager.io", "v1", "Certificate");
    ApiResource::from_gvk(&kind)
}

impl Certificate {
    pub fn start(
        member: &Member,
        settings: &CertManager,
        state: watch::Receiver<CertificateState>,
    ) -> Self {
        let name = member.object_name("cert");
        let cluster = &member.cluster;
        let api = Api::namespaced_with(cluster.client.clone(), &cluster.namespace, &resource());
        let cache = Watch::new("certificate", api.clone())
            .named(&name)
            .raising(&member.signal)
            .polled()
            .spawn(|object| object);
        let secrets = cluster.own::<PartialObjectMeta<Secret>>();
        let secret_metadata = Watch::new("certificate-owner", secrets)
            .named(&name)
            .raising(&member.signal)
            .polled()
            .spawn(|secret| secret.metadata);
        let reconciler = CertificateReconciler {
            member: member.clone(),
            name: name.clone(),
            api,
            spec: spec(member, &name, settings),
            renew_before: settings.renew_before,
            certificate: cache.clone(),
            secret_metadata,
            state,
            asked_to_reissue: None,
        };
        let keys = SecretKeys {
            name: name.clone(),
            namespace: None,
            cert: "tls.crt".into(),
            key: "tls.key".into(),
        };
        Self {
            name,
            issuer: format!("{} {}", settings.issuer_kind, settings.issuer_name),
            cache,
            secret: WatchedSecret::start(cluster, &keys, &member.signal),
            reconciler: spawn_reconciler(&member.signal, reconciler),
        }
    }

    /// Why the Certificate is not Ready, in cert-manager's words where it has some.
    fn failure(&self) -> Option<String> {
        let Self { name, issuer, .. } = self;
        if let Some(cause) = self.reconciler.get() {
            return Some(format!("cannot write the Certificate {name}: {cause}"));
        }
        let view = self.cache.view();
        let Some(certificate) = view.one() else {
            let (cause, _) = view.failure.as_ref()?;
            return Some(format!("cannot read cert-manager's Certificates: {cause}"));
        };
        if holds(certificate, "Ready") {
            return None;
        }
        let text = |value: &Value| clip(value.as_str().unwrap_or_default(), 300);
        let reasons: BTreeSet<_> = conditions(certificate)
            .iter()
            .map(|one| format!("{}: {}", text(&one["reason"]), text(&one["message"])))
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

impl CertificateSource for Certificate {
    fn look(
        &mut self,
        revoking: &Revoking,
        serving: Option<&Identity>,
        now: Timestamp,
    ) -> SourceState {
        let mut state = self.secret.look(revoking, serving, now);
        // The Certificate's trouble is the cause of the Secret's.
        state.failure = self.failure().or(state.failure);
        state
    }
}

fn spec(member: &Member, secret_name: &str, settings: &CertManager) -> Value {
    let dns_names = member.service_names();
    // Some issuers, such as Venafi and Vault, refuse a request without a common name.
    let fitting = dns_names
        .iter()
        .find(|name| name.len() <= LONGEST_COMMON_NAME);
    let common_name = settings.common_name.as_ref().or(fitting);
    let mut spec = json!({
        "secretName": secret_name,
        "commonName": common_name.unwrap_or(&member.installation.name),
        "dnsNames": dns_names,
        "duration": go_duration(settings.duration),
        "renewBefore": go_duration(settings.renew_before),
        "usages": ["server auth"],
        "privateKey": {"rotationPolicy": "Always"},
        "issuerRef": {
            "name": settings.issuer_name,
            "kind": settings.issuer_kind,
            "group": settings.issuer_group,
        },
    });
    if *member.common() != CommonMetadata::default() {
        spec["secretTemplate"] = json!(member.common());
    }
    if !settings.subject.is_empty() {
        spec["subject"] = settings.subject.clone().into();
    }
    if let Some(algorithm) = settings.key_algorithm {
        spec["privateKey"]["algorithm"] = algorithm.into();
    }
    if let Some(size) = settings.key_size {
        spec["privateKey"]["size"] = size.into();
    }
    spec
}

fn go_duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds if seconds.is_multiple_of(3600) => format!("{}h", seconds / 3600),
        seconds => format!("{seconds}s"),
    }
}

fn conditions(certificate: &DynamicObject) -> &[Value] {
    let conditions = certificate.data["status"]["conditions"].as_array();
    conditions.map_or(&[], Vec::as_slice)
}

fn holds(certificate: &DynamicObject, kind: &str) -> bool {
    let mut conditions = conditions(certificate).iter();
    conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
}

struct CertificateReconciler {
    member: Member,
    name: String,
    api: Api<DynamicObject>,
    spec: Value,
    renew_before: Duration,
    certificate: Cache<DynamicObject>,
    secret_metadata: Cache<ObjectMeta>,
    state: watch::Receiver<CertificateState>,
    asked_to_reissue: Option<Timestamp>,
}

impl Reconciler for CertificateReconciler {
    const NAME: &'static str = "certificate";

    async fn step(&mut self) -> anyhow::Result<()> {
        let Some(stored) = self.certificate.current() else {
            return Ok(());
        };
        let Some(stored) = stored else {
            create(&self.api, self.wanted().await?).await?;
            info!(certificate = self.name, "created the Certificate");
            return Ok(());
        };
        let leadership = &self.member.leadership;
        if leadership.is_held() && self.differs(&stored) {
            return self.repair(&stored).await;
        }
        self.adopt_secret(&stored).await?;
        // Once the CA has expired no replica is ready, so none leads.
        if leadership.is_held() || leadership.is_vacant() {
            self.reissue_if_the_ca_ends(&stored).await?;
        }
        Ok(())
    }
}

impl CertificateReconciler {
    /// The Role that the chart has only with this source.
    async fn owner(&self) -> anyhow::Result<OwnerReference> {
        let role = self.member.object_name("cert-manager");
        owner(&self.member.cluster.own::<Role>(), &role).await
    }

    fn spec_hash(&self) -> String {
        format!("{:.16}", sha256(self.spec.to_string().as_bytes()))
    }

    async fn wanted(&self) -> anyhow::Result<DynamicObject> {
        let mut wanted = DynamicObject::new(&self.name, &resource());
        wanted.metadata = owned_by(self.owner().await?, &self.name, self.member.common());
        wanted
            .annotations_mut()
            .insert(SPEC_HASH.into(), self.spec_hash());
        Ok(wanted.data(json!({"spec": self.spec})))
    }

    fn differs(&self, stored: &DynamicObject) -> bool {
        stored.owner_references().is_empty()
            || stored.annotations().get(SPEC_HASH) != Some(&self.spec_hash())
            || !agrees(&stored.data["spec"], &self.spec)
    }

    async fn repair(&self, stored: &DynamicObject) -> anyhow::Result<()> {
        const NOTE: &str = "put the Certificate back as it should be";
        let mut wanted = self.wanted().await?;
        wanted.metadata.resource_version = stored.resource_version();
        apply(&self.api, wanted).await?;
        info!(certificate = self.name, "{NOTE}");
        self.member.events.normal("CertificateRepaired", NOTE);
        Ok(())
    }

    /// cert-manager leaves the Secret behind when its Certificate goes. With both the Certificate
    /// and the Role as owners, the Secret outlasts a Certificate that is deleted by mistake, and
    /// never goes while cert-manager would still make it again.
    async fn adopt_secret(&self, stored: &DynamicObject) -> anyhow::Result<()> {
        let secret = self.secret_metadata.current().flatten();
        let (Some(secret), Some(certificate)) = (secret, stored.owner_ref(&resource())) else {
            return Ok(());
        };
        let mut owners = secret.owner_references.iter().flatten();
        if owners.any(|owner| owner.uid == certificate.uid) {
            return Ok(());
        }
        let patch = json!({"metadata": {
            "resourceVersion": secret.resource_version,
            "ownerReferences": [self.owner().await?, certificate],
        }});
        merge(&self.member.cluster.own::<Secret>(), &self.name, patch).await?;
        Ok(())
    }

    /// Sets the condition `Issuing`, as `cmctl renew` does. The Secret stays meanwhile.
    async fn reissue_if_the_ca_ends(&mut self, stored: &DynamicObject) -> anyhow::Result<()> {
        let now = Timestamp::now();
        let Some(next) = self.state.borrow().step.next.clone() else {
            return Ok(());
        };
        let is_due = reissue::is_due(
            &next.lifetime,
            self.renew_before,
            self.asked_to_reissue,
            now,
        );
        if !is_due || holds(stored, "Issuing") {
            return Ok(());
        }
        let note = format!(
            "asked for a new certificate, because its CA {} ends at {}",
            next.lifetime.ends_with.subject,
            next.lifetime.end()
        );
        let mut conditions = conditions(stored).to_vec();
        conditions.retain(|condition| condition["type"] != "Issuing");
        conditions.push(json!({
            "type": "Issuing",
            "status": "True",
            "reason": "ManuallyTriggered",
            "message": format!("nvca-webhook {note}"),
            "observedGeneration": stored.metadata.generation,
            "lastTransitionTime": whole_seconds(now),
        }));
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": stored.resource_version()},
            "status": {"conditions": conditions},
        }));
        self.api
            .patch_status(&self.name, &PatchParams::default(), &patch)
            .await?;
        self.asked_to_reissue = Some(now);
        info!(detail = note, "the chain ends before its leaf");
        self.member.events.normal("RenewalRequested", &note);
        Ok(())
    }
}

/// Whether `stored` has every field of `wanted` by value: `8760h` equals `8760h0m0s`, and lists are
/// sets.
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
