//! The Secret that holds the managed CA. Any replica may change it, by compare-and-swap.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::core::PartialObjectMeta;
use tokio::sync::watch;
use tracing::{info, warn};

use super::SourceState;
use crate::config::Lifetimes;
use crate::controllers::certs::CertificateState;
use crate::k8s::{
    Cache, ReconcileHandle, Reconciler, Watch, create, delete, is_ours, owned_by, replace,
    spawn_reconciler,
};
use crate::pki::Identity;
use crate::pki::managed::{self, Leaves, Revoking, Stored};
use crate::replicas::Member;

const SUFFIX: &str = "ca";

pub struct CaSecret {
    name: String,
    cache: Cache<(ObjectMeta, Stored)>,
    writer: ReconcileHandle,
    leaves: Leaves,
}

impl CaSecret {
    pub fn start(
        member: &Member,
        lifetimes: Lifetimes,
        certificate_state: watch::Receiver<CertificateState>,
    ) -> Self {
        let name = member.object_name(SUFFIX);
        let watch = Watch::new("ca-secret", member.cluster.own::<Secret>())
            .named(&name)
            .raising(&member.signal)
            .polled();
        let cache = watch.spawn(|Secret { metadata, data, .. }| {
            (
                metadata,
                Stored::decode(|key| Some(&data.as_ref()?.get(key)?.0)),
            )
        });
        let writer = spawn_reconciler(
            &member.signal,
            CaSecretReconciler {
                member: member.clone(),
                cache: cache.clone(),
                lifetimes,
                certificate_state,
            },
        );
        Self {
            name,
            cache,
            writer,
            leaves: Leaves::new(member.service_names(), lifetimes.leaf),
        }
    }

    pub fn look(
        &mut self,
        revoking: &Revoking,
        serving: Option<&Identity>,
        now: Timestamp,
    ) -> SourceState {
        let (view, name) = (self.cache.view(), &self.name);
        let stored = view.one().map(|(_, stored)| stored);
        let failure = match stored {
            Some(Stored::TooNew(format)) => Some(format!(
                "the Secret {name} has format {format}, from a later release; upgrade again, or delete it to get a new CA"
            )),
            _ if !view.synced => view
                .failure
                .as_ref()
                .map(|(cause, _)| format!("cannot read the Secret {name}: {cause}")),
            _ => self
                .writer
                .get()
                .map(|cause| format!("cannot write the Secret {name}: {cause}")),
        };
        match self.leaves.offer(
            stored.map_or(&[], Stored::authorities),
            revoking,
            serving,
            now,
        ) {
            Ok(offer) => SourceState { offer, failure },
            Err(error) => SourceState {
                failure: Some(error.to_string()),
                ..Default::default()
            },
        }
    }
}

struct CaSecretReconciler {
    member: Member,
    cache: Cache<(ObjectMeta, Stored)>,
    lifetimes: Lifetimes,
    certificate_state: watch::Receiver<CertificateState>,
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
        let (member, before) = (
            &self.member,
            stored.as_ref().map_or(&[][..], Stored::authorities),
        );
        let revoking = self.certificate_state.borrow().revoking.clone();
        let Some(after) = managed::plan(before, &revoking, self.lifetimes.ca, Timestamp::now())?
        else {
            return Ok(());
        };
        let data = Some(
            managed::encode(&after)
                .into_iter()
                .map(|(key, value)| (key, ByteString(value)))
                .collect(),
        );
        if let Some(metadata) = metadata {
            replace(
                &member.cluster.own(),
                &Secret {
                    metadata,
                    data,
                    ..Default::default()
                },
            )
            .await?;
        } else {
            let metadata = owned_by(member.owner().await?, &member.object_name(SUFFIX));
            create(
                &member.cluster.own(),
                Secret {
                    metadata,
                    data,
                    ..Default::default()
                },
            )
            .await?;
        }
        if stored == Some(Stored::Damaged) {
            warn!("the CA Secret was damaged and has been replaced");
            member.events.warning(
                "CASecretReplaced",
                "the CA Secret was damaged and has been replaced",
            );
        }
        for made in after.iter().filter(|authority| !before.contains(authority)) {
            info!(ca = made.cert.subject, not_after = %made.cert.not_after, "made a CA");
            member.events.normal(
                "CACreated",
                &format!(
                    "made {}, valid until {}",
                    made.cert.subject, made.cert.not_after
                ),
            );
        }
        Ok(())
    }
}

/// Under any other source, the leader deletes the Secret once no replica uses it.
pub fn clear_away(member: &Member, certificate_state: watch::Receiver<CertificateState>) {
    let watch = Watch::new(
        "ca-secret",
        member.cluster.own::<PartialObjectMeta<Secret>>(),
    )
    .named(&member.object_name(SUFFIX));
    let cache = watch
        .raising(&member.signal)
        .spawn(|secret| secret.metadata);
    spawn_reconciler(
        &member.signal,
        Leftover {
            member: member.clone(),
            cache,
            certificate_state,
        },
    );
}

struct Leftover {
    member: Member,
    cache: Cache<ObjectMeta>,
    certificate_state: watch::Receiver<CertificateState>,
}

impl Reconciler for Leftover {
    const NAME: &'static str = "ca-secret";

    async fn step(&mut self) -> anyhow::Result<()> {
        let uses_it =
            |replica: &crate::replicas::Replica| replica.live && replica.report.source == "managed";
        let unused = self
            .certificate_state
            .borrow()
            .replicas
            .as_ref()
            .is_some_and(|replicas| !replicas.iter().any(uses_it));
        let version = self
            .cache
            .view()
            .one()
            .filter(|meta| is_ours(meta))
            .and_then(|meta| meta.resource_version.clone());
        if unused && version.is_some() && self.member.leadership.is_held() {
            delete(
                &self.member.cluster.own::<Secret>(),
                &self.member.object_name(SUFFIX),
                version,
            )
            .await?;
            info!("deleted the managed CA, which no replica uses any more");
        }
        Ok(())
    }
}
