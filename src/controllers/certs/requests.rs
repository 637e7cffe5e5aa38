//! Revocation requests: every replica reads them, and the leader moves their conditions on.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::sync::watch;
use tracing::info;

use super::CertificateState;
use crate::api::{CertificateRevocationRequest, Conditions};
use crate::k8s::{Cache, Reconciler, Watch, replace_status, spawn_reconciler};
use crate::pki::managed::Revoking;
use crate::pki::revocation::{Progress, Serving, advance, is_done};
use crate::replicas::{Member, Replica};

pub struct Requests(Cache<CertificateRevocationRequest>);

impl Requests {
    pub fn start(
        member: &Member,
        settle: Duration,
        certificate_state: watch::Receiver<CertificateState>,
    ) -> Self {
        let cache = Watch::new("revocations", member.cluster.own())
            .raising(&member.signal)
            .polled()
            .spawn(|request| request);
        spawn_reconciler(
            &member.signal,
            RevocationReconciler {
                member: member.clone(),
                cache: cache.clone(),
                certificate_state,
                settle,
                clear_since: BTreeMap::new(),
            },
        );
        Self(cache)
    }

    /// `None` until the API server has answered, if only to say that the CRD is not installed.
    pub fn revoking(&self) -> Option<Revoking> {
        let view = Some(self.0.view()).filter(|view| view.is_answered())?;
        let mut revoking = Revoking::default();
        view.items
            .values()
            .filter_map(|request| request.status.as_ref())
            .for_each(|status| revoking.add(status));
        Some(revoking)
    }
}

struct RevocationReconciler {
    member: Member,
    cache: Cache<CertificateRevocationRequest>,
    certificate_state: watch::Receiver<CertificateState>,
    settle: Duration,
    /// By the request's UID.
    clear_since: BTreeMap<Option<String>, Option<Timestamp>>,
}

impl Reconciler for RevocationReconciler {
    const NAME: &'static str = "revocations";

    async fn step(&mut self) -> anyhow::Result<()> {
        let is_open = |request: &&CertificateRevocationRequest| {
            self.member.leadership.is_held() && !request.status.as_ref().is_some_and(is_done)
        };
        let open: Vec<_> = self
            .cache
            .view()
            .items
            .values()
            .filter(is_open)
            .cloned()
            .collect();
        self.clear_since
            .retain(|uid, _| open.iter().any(|request| request.uid() == *uid));
        let mut outcome = Ok(());
        for request in open {
            outcome = self.advance(request).await.and(outcome);
        }
        outcome
    }
}

impl RevocationReconciler {
    async fn advance(&mut self, mut request: CertificateRevocationRequest) -> anyhow::Result<()> {
        let certificate_state = self.certificate_state.borrow().clone();
        let Some(registrations) = &certificate_state.registrations else {
            return Ok(());
        };
        fn served(replica: &Replica) -> Serving<'_> {
            (
                &replica.name,
                replica.live.then_some(&replica.report.claim.serving),
            )
        }
        let progress = Progress {
            registrations,
            missing: certificate_state.missing.as_deref(),
            stored: &certificate_state.stored,
            next: certificate_state.step.next.as_ref(),
            replicas: certificate_state
                .replicas
                .as_ref()
                .map(|replicas| replicas.iter().map(served).collect()),
            settle: self.settle,
        };
        let (name, stored) = (
            request.name_any(),
            request.status.take().unwrap_or_default(),
        );
        let clear_since = self.clear_since.entry(request.uid()).or_default();
        let next = advance(
            &stored,
            request.metadata.generation,
            &progress,
            clear_since,
            Timestamp::now(),
        );
        if next == stored {
            return Ok(());
        }
        request.status = Some(next.clone());
        replace_status(&self.member.cluster.own(), &request).await?;
        for done in next.conditions.iter().filter(|c| {
            c.status == "True" && Conditions::holding(&stored.conditions, &c.type_).is_none()
        }) {
            info!(
                request = name,
                step = done.type_,
                detail = done.message,
                "a revocation moved on"
            );
            self.member
                .events
                .normal(&done.type_, &format!("revocation {name}: {}", done.message));
        }
        Ok(())
    }
}
