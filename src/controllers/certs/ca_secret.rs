//! The Secret that holds the managed CA. Any replica may change it, by compare-and-swap.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::core::PartialObjectMeta;
use tokio::sync::watch;
use tracing::{info, warn};

use super::Situation;
use super::supply::Supplied;
use crate::config::Lifetimes;
use crate::k8s::{
    Mirror, Reconciler, Trouble, Watch, create, delete, is_ours, keep, owned_by, replace,
};
use crate::pki::Identity;
use crate::pki::managed::{self, Leaves, Revoking, Stored};
use crate::replicas::Member;

const SUFFIX: &str = "ca";

pub struct CaSecret {
    name: String,
    mirror: Mirror<(ObjectMeta, Stored)>,
    writer: Trouble,
    leaves: Leaves,
}

impl CaSecret {
    pub fn start(
        member: &Member,
        lifetimes: Lifetimes,
        situation: watch::Receiver<Situation>,
    ) -> Self {
        let name = member.object_name(SUFFIX);
        let watch = Watch::new("ca-secret", member.cluster.own::<Secret>())
            .named(&name)
            .raising(&member.signal)
            .polled();
        let mirror = watch.spawn(|Secret { metadata, data, .. }| {
            (
                metadata,
                Stored::decode(|key| Some(&data.as_ref()?.get(key)?.0)),
            )
        });
        let writer = keep(
            &member.signal,
            Writer {
                member: member.clone(),
                mirror: mirror.clone(),
                lifetimes,
                situation,
            },
        );
        Self {
            name,
            mirror,
            writer,
            leaves: Leaves::new(member.service_names(), lifetimes.leaf),
        }
    }

    pub fn look(
        &mut self,
        revoking: &Revoking,
        serving: Option<&Identity>,
        now: Timestamp,
    ) -> Supplied {
        let (view, name) = (self.mirror.view(), &self.name);
        let stored = view.one().map(|(_, stored)| stored);
        let trouble = match stored {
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
            Ok(offer) => Supplied { offer, trouble },
            Err(error) => Supplied {
                trouble: Some(error.to_string()),
                ..Default::default()
            },
        }
    }
}

struct Writer {
    member: Member,
    mirror: Mirror<(ObjectMeta, Stored)>,
    lifetimes: Lifetimes,
    situation: watch::Receiver<Situation>,
}

impl Reconciler for Writer {
    const NAME: &'static str = "ca-secret";

    async fn step(&mut self) -> anyhow::Result<()> {
        let Some(found) = self.mirror.current() else {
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
        let revoking = self.situation.borrow().revoking.clone();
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
pub fn clear_away(member: &Member, situation: watch::Receiver<Situation>) {
    let watch = Watch::new(
        "ca-secret",
        member.cluster.own::<PartialObjectMeta<Secret>>(),
    )
    .named(&member.object_name(SUFFIX));
    let mirror = watch
        .raising(&member.signal)
        .spawn(|secret| secret.metadata);
    keep(
        &member.signal,
        Leftover {
            member: member.clone(),
            mirror,
            situation,
        },
    );
}

struct Leftover {
    member: Member,
    mirror: Mirror<ObjectMeta>,
    situation: watch::Receiver<Situation>,
}

impl Reconciler for Leftover {
    const NAME: &'static str = "ca-secret";

    async fn step(&mut self) -> anyhow::Result<()> {
        let uses_it =
            |replica: &crate::replicas::Replica| replica.live && replica.report.source == "managed";
        let unused = self
            .situation
            .borrow()
            .replicas
            .as_ref()
            .is_some_and(|replicas| !replicas.iter().any(uses_it));
        let version = self
            .mirror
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
