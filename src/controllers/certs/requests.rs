//! Revocation requests: every replica reads them, and the leader moves their conditions on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::sync::watch;
use tracing::info;

use super::CertificateState;
use crate::api::{CertificateRevocationRequest, Conditions, RevocationStatus};
use crate::k8s::{Cache, Reconciler, Watch, replace_status, spawn_reconciler};
use crate::pki::revocation::{Progress, advance, is_done};
use crate::replicas::{Member, PeerTracker, Replica};

/// Those in the server's namespace that do not name another installation.
#[derive(Clone)]
pub struct Requests {
    installation: String,
    cache: Cache<CertificateRevocationRequest>,
}

impl Requests {
    pub fn start(
        member: &Member,
        settle: Duration,
        peers: PeerTracker,
        state: watch::Receiver<CertificateState>,
    ) -> Self {
        let requests = Self {
            installation: member.installation.name.clone(),
            cache: Watch::new("revocations", member.cluster.own())
                .raising(&member.signal)
                .polled()
                .spawn(|request| request),
        };
        let reconciler = RevocationReconciler {
            member: member.clone(),
            requests: requests.clone(),
            peers,
            state,
            settle,
            clear_since: BTreeMap::new(),
        };
        spawn_reconciler(&member.signal, reconciler);
        requests
    }

    /// `None` until the API server has answered, if only to say that the CRD is not installed.
    pub fn statuses(&self) -> Option<Vec<RevocationStatus>> {
        let requests = self.all()?.into_iter();
        Some(requests.filter_map(|request| request.status).collect())
    }

    fn all(&self) -> Option<Vec<CertificateRevocationRequest>> {
        let view = self.cache.view();
        let may_be_ours = |request: &&CertificateRevocationRequest| {
            let named = request.installation();
            named.is_none_or(|name| name == self.installation)
        };
        let requests = view.items.values().filter(may_be_ours);
        view.is_answered().then(|| requests.cloned().collect())
    }
}

struct RevocationReconciler {
    member: Member,
    requests: Requests,
    peers: PeerTracker,
    state: watch::Receiver<CertificateState>,
    settle: Duration,
    /// By the request's UID.
    clear_since: BTreeMap<Option<String>, Option<Timestamp>>,
}

impl Reconciler for RevocationReconciler {
    const NAME: &'static str = "revocations";

    async fn step(&mut self) -> anyhow::Result<()> {
        if !self.member.leadership.is_held() {
            self.clear_since.clear();
            return Ok(());
        }
        let mut open = self.requests.all().unwrap_or_default();
        open.retain(|request| !request.status.as_ref().is_some_and(is_done));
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
        let state = self.state.borrow().clone();
        let addressees = match request.installation() {
            Some(name) => Some(BTreeSet::from([name.to_owned()])),
            None => self.peers.installations(),
        };
        let (Some(registrations), Some(addressees)) = (&state.registrations, &addressees) else {
            return Ok(());
        };
        let peers = state.replicas.as_deref().map(Replica::peers);
        let progress = Progress {
            registrations,
            missing: state.missing.as_deref(),
            stored: &state.stored,
            next: state.step.next.as_ref(),
            peers: peers.as_deref(),
            addressees,
            settle: self.settle,
        };
        let stored = request.status.take().unwrap_or_default();
        let clear_since = self.clear_since.entry(request.uid()).or_default();
        let generation = request.metadata.generation;
        let status = advance(
            &stored,
            generation,
            &progress,
            clear_since,
            Timestamp::now(),
        );
        if status != stored {
            request.status = Some(status.clone());
            replace_status(&self.member.cluster.own(), &request).await?;
            self.announce(&request.name_any(), &stored, &status);
        }
        Ok(())
    }

    fn announce(&self, request: &str, before: &RevocationStatus, after: &RevocationStatus) {
        for condition in &after.conditions {
            let step = &condition.type_;
            let holds =
                |status: &RevocationStatus| Conditions::holding(&status.conditions, step).is_some();
            if holds(after) && !holds(before) {
                let detail = &condition.message;
                info!(request, step, detail, "a revocation moved on");
                let note = format!("revocation {request}: {detail}");
                self.member.events.normal(step, &note);
            }
        }
    }
}
