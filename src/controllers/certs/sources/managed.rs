//! `tls.source: managed`: the Secret that holds the server's own CAs.
//!
//! Any replica may change it, by compare-and-swap. [`crate::pki::managed`] decides how.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::core::PartialObjectMeta;
use tokio::sync::watch;
use tracing::{info, warn};

use super::{CertificateSource, SourceState};
use crate::config::{Lifetimes, Source};
use crate::controllers::certs::CertificateState;
use crate::k8s::{
    Cache, ReconcileHandle, Reconciler, View, Watch, add_common, create, delete, is_ours, owned_by,
    replace, spawn_reconciler,
};
use crate::pki::Identity;
use crate::pki::issue::Authority;
use crate::pki::managed::{self, Leaves, Stored};
use crate::pki::revocation::Revoking;
use crate::replicas::{Member, Replica};

const SUFFIX: &str = "ca";

pub struct CaSecret {
    name: String,
    cache: Cache<(ObjectMeta, Stored)>,
    reconciler: ReconcileHandle,
    leaves: Leaves,
}

impl CaSecret {
    pub fn start(
        member: &Member,
        lifetimes: Lifetimes,
        state: watch::Receiver<CertificateState>,
    ) -> Self {
        let name = member.object_name(SUFFIX);
        let cache = Watch::new("ca-secret", member.cluster.own::<Secret>())
            .named(&name)
            .raising(&member.signal)
            .polled()
            .spawn(|Secret { metadata, data, .. }| {
                let stored = Stored::decode(|key| Some(&data.as_ref()?.get(key)?.0));
                (metadata, stored)
            });
        let reconciler = CaSecretReconciler {
            member: member.clone(),
            cache: cache.clone(),
            lifetimes,
            state,
        };
        Self {
            name,
            cache,
            reconciler: spawn_reconciler(&member.signal, reconciler),
            leaves: Leaves::new(member.service_names(), lifetimes.leaf),
        }
    }

    fn failure(&self, view: &View<(ObjectMeta, Stored)>) -> Option<String> {
        let name = &self.name;
        if let Some((_, Stored::TooNew(format))) = view.one() {
            return Some(format!(
                "the Secret {name} has format {format}, from a later release; \
                 upgrade again, or delete it to get a new CA"
            ));
        }
        if !view.synced {
            let (cause, _) = view.failure.as_ref()?;
            return Some(format!("cannot read the Secret {name}: {cause}"));
        }
        let cause = self.reconciler.get()?;
        Some(format!("cannot write the Secret {name}: {cause}"))
    }
}

impl CertificateSource for CaSecret {
    fn look(
        &mut self,
        revoking: &Revoking,
        serving: Option<&Identity>,
        now: Timestamp,
    ) -> SourceState {
        let view = self.cache.view();
        let authorities = view.one().map_or(&[][..], |(_, one)| one.authorities());
        let keys = authorities.iter().map(|ca| ca.cert.key_id.clone());
        let mut state = SourceState {
            failure: self.failure(&view),
            stored: keys.collect(),
            ..SourceState::default()
        };
        match self.leaves.offer(authorities, revoking, serving, now) {
            Ok(offer) => state.offer = offer,
            Err(error) => state.failure = Some(error.to_string()),
        }
        state
    }
}

struct CaSecretReconciler {
    member: Member,
    cache: Cache<(ObjectMeta, Stored)>,
    lifetimes: Lifetimes,
    state: watch::Receiver<CertificateState>,
}

impl Reconciler for CaSecretReconciler {
    const NAME: &'static str = "ca-secret";

    async fn step(&mut self) -> anyhow::Result<()> {
        let Some(found) = self.cache.current() else {
            return Ok(());
        };
        let (metadata, stored) = found.unzip();
        if matches!(stored, Some(Stored::TooNew(_))) {
            return Ok(());
        }
        let before = stored.as_ref().map_or(&[][..], Stored::authorities);
        let revoking = self.state.borrow().step.revoking.clone();
        let planned = managed::plan(before, &revoking, self.lifetimes.ca, Timestamp::now())?;
        let Some(after) = planned else {
            if let Some(metadata) = metadata.filter(|_| self.member.leadership.is_held()) {
                let secrets = self.member.cluster.own::<Secret>();
                add_common(&secrets, &metadata, self.member.common()).await?;
            }
            return Ok(());
        };
        self.write(metadata, &after).await?;

        let events = &self.member.events;
        if stored == Some(Stored::Damaged) {
            const NOTE: &str = "the CA Secret was damaged and has been replaced";
            warn!("{NOTE}");
            events.warning("CASecretReplaced", NOTE);
        }
        for Authority { cert, .. } in after.iter().filter(|ca| !before.contains(ca)) {
            info!(ca = cert.subject, not_after = %cert.not_after, "made a CA");
            let note = format!("made {}, valid until {}", cert.subject, cert.not_after);
            events.normal("CACreated", &note);
        }
        Ok(())
    }
}

impl CaSecretReconciler {
    /// `stored` is the metadata of the Secret that the plan was made from, if there was one.
    async fn write(&self, stored: Option<ObjectMeta>, cas: &[Authority]) -> anyhow::Result<()> {
        let fields = managed::encode(cas).into_iter();
        let data = fields.map(|(key, value)| (key, ByteString(value)));
        let mut secret = Secret {
            data: Some(data.collect()),
            ..Default::default()
        };
        let member = &self.member;
        if let Some(metadata) = stored {
            secret.metadata = metadata;
            member.common().put_on(&mut secret.metadata);
            replace(&member.cluster.own(), &secret).await?;
        } else {
            secret.metadata = owned_by(
                member.owner().await?,
                &member.object_name(SUFFIX),
                member.common(),
            );
            create(&member.cluster.own(), secret).await?;
        }
        Ok(())
    }
}

/// Under any other source, the leader deletes the Secret once no replica uses it.
pub fn delete_when_unused(member: &Member, state: watch::Receiver<CertificateState>) {
    let secrets = member.cluster.own::<PartialObjectMeta<Secret>>();
    let cache = Watch::new("ca-secret", secrets)
        .named(&member.object_name(SUFFIX))
        .raising(&member.signal)
        .spawn(|secret| secret.metadata);
    let reconciler = UnusedSecretReconciler {
        member: member.clone(),
        cache,
        state,
    };
    spawn_reconciler(&member.signal, reconciler);
}

struct UnusedSecretReconciler {
    member: Member,
    cache: Cache<ObjectMeta>,
    state: watch::Receiver<CertificateState>,
}

impl Reconciler for UnusedSecretReconciler {
    const NAME: &'static str = "ca-secret";

    async fn step(&mut self) -> anyhow::Result<()> {
        let Some(metadata) = self.cache.current().flatten() else {
            return Ok(());
        };
        if is_ours(&metadata) && self.is_unused() && self.member.leadership.is_held() {
            let secrets = self.member.cluster.own::<Secret>();
            let name = self.member.object_name(SUFFIX);
            delete(&secrets, &name, metadata.resource_version).await?;
            info!("deleted the managed CA, which no replica uses any more");
        }
        Ok(())
    }
}

impl UnusedSecretReconciler {
    fn is_unused(&self) -> bool {
        let uses_it = |replica: &Replica| replica.live && replica.report.source == Source::MANAGED;
        let state = self.state.borrow();
        let replicas = state.replicas.as_ref();
        replicas.is_some_and(|replicas| !replicas.iter().any(uses_it))
    }
}
