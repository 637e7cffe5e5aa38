//! Keeps the `AdmissionServer`: the one place that says whether the webhook is healthy.

use jiff::Timestamp;
use tokio::sync::watch;

use crate::api::{
    AdmissionServer, Conditions, ProxyStatus, ReplicaStatus, ServerStatus, whole_seconds,
};
use crate::controllers::certs::CertificateState;
use crate::k8s::{Cache, Reconciler, Watch, create, owned_by, replace_status, spawn_reconciler};
use crate::pki::bundle::{self, Registration};
use crate::pki::{Cert, distrust};
use crate::replicas::{Member, Replica};

#[derive(Clone, Default, PartialEq)]
pub struct ProxyReport {
    pub status: ProxyStatus,
    /// Why the settings are not in force everywhere: a reason and a message.
    pub pending: Option<(&'static str, String)>,
}

pub fn keep_status(
    member: &Member,
    source: &'static str,
    certificate_state: watch::Receiver<CertificateState>,
    proxy: Option<watch::Receiver<ProxyReport>>,
) {
    let watch = Watch::new("status", member.cluster.own::<AdmissionServer>())
        .named(&member.installation.name);
    let stored = watch
        .raising(&member.signal)
        .polled()
        .spawn(|server| server);
    spawn_reconciler(
        &member.signal,
        StatusReconciler {
            member: member.clone(),
            source,
            stored,
            certificate_state,
            proxy,
        },
    );
}

struct StatusReconciler {
    member: Member,
    source: &'static str,
    stored: Cache<AdmissionServer>,
    certificate_state: watch::Receiver<CertificateState>,
    proxy: Option<watch::Receiver<ProxyReport>>,
}

impl Reconciler for StatusReconciler {
    const NAME: &'static str = "status";

    async fn step(&mut self) -> anyhow::Result<()> {
        let (member, certificate_state) = (&self.member, self.certificate_state.borrow().clone());
        let live: Vec<_> = certificate_state
            .replicas
            .iter()
            .flatten()
            .filter(|replica| replica.live)
            .collect();
        // With no replica ready there is no leader, and that is when the status matters most.
        let stands_in = member.leadership.is_vacant()
            && live.iter().all(|replica| replica.report.unready.is_some())
            && live.first().is_some_and(|first| first.name == member.name);
        let reports = !live.is_empty() && (member.leadership.is_held() || stands_in);
        let Some(stored) = self.stored.current().filter(|_| reports) else {
            return Ok(());
        };
        let (api, name) = (member.cluster.own(), &member.installation.name);
        let Some(mut server) = stored else {
            let metadata = owned_by(member.owner().await?, name);
            return Ok(create(
                &api,
                AdmissionServer {
                    metadata,
                    spec: Default::default(),
                    status: None,
                },
            )
            .await
            .map(drop)?);
        };
        let proxy = self.proxy.as_ref().map(|report| report.borrow().clone());
        let status = Some(status(
            &server,
            self.source,
            &certificate_state,
            &live,
            proxy,
            Timestamp::now(),
        ));
        if server.status != status {
            server.status = status;
            replace_status(&api, &server).await?;
        }
        Ok(())
    }
}

fn status(
    server: &AdmissionServer,
    source: &str,
    certificate_state: &CertificateState,
    live: &[&Replica],
    proxy: Option<ProxyReport>,
    now: Timestamp,
) -> ServerStatus {
    let registrations = certificate_state
        .registrations
        .as_deref()
        .unwrap_or_default();
    let stored = server
        .status
        .as_ref()
        .map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::new(stored, server.metadata.generation, now);
    let mut set = |kind, fault: Option<(&str, String)>, reason, message: &str| match fault {
        Some((reason, message)) => conditions.set(kind, false, reason, &message),
        None => conditions.set(kind, true, reason, message),
    };
    let replicas: Vec<_> = live.iter().map(|replica| replica_status(replica)).collect();
    let ready = replicas.iter().filter(|replica| replica.ready).count();
    set(
        "Ready",
        unready(live, registrations, now),
        "Serving",
        &format!("{ready} of {} replicas are ready", live.len()),
    );
    set(
        "CertificateValid",
        invalid(certificate_state, now),
        "Valid",
        "the certificate is in date and matches its key",
    );
    set(
        "TrustPublished",
        unpublished(certificate_state),
        "Published",
        "every caBundle trusts the certificate",
    );
    if let Some(proxy) = &proxy {
        set(
            "ProxyApplied",
            proxy.pending.clone(),
            "Applied",
            "every picked namespace has the present settings",
        );
    }

    let is_served = |ca: &&Cert| {
        live.iter()
            .any(|replica| replica.report.claim.serving.contains(&ca.key_id))
    };
    ServerStatus {
        conditions: conditions.list,
        source: source.into(),
        certificate_not_after: replicas
            .iter()
            .filter_map(|replica| replica.not_after.clone())
            .min(),
        ca_not_after: bundle::certs(registrations)
            .filter(is_served)
            .map(|ca| whole_seconds(ca.not_after))
            .min(),
        replicas,
        proxy: proxy.map(|proxy| proxy.status),
    }
}

fn replica_status(Replica { name, report, .. }: &Replica) -> ReplicaStatus {
    let leaf = Cert::parse_bundle(report.chain.as_bytes())
        .into_iter()
        .next();
    ReplicaStatus {
        name: name.clone(),
        ready: report.unready.is_none(),
        source: report.source.clone(),
        message: report.unready.clone().or(report.waiting.clone()),
        issuer: leaf.as_ref().map(|leaf| leaf.issuer.clone()),
        ca_keys: report.claim.serving.iter().cloned().collect(),
        not_after: leaf.map(|leaf| whole_seconds(leaf.not_after)),
    }
}

type Fault = Option<(&'static str, String)>;

/// Ready means that admissions work: some replica gets traffic, and API servers accept each one that does.
fn unready(live: &[&Replica], registrations: &[Registration], now: Timestamp) -> Fault {
    let (ready, others): (Vec<&Replica>, _) = live
        .iter()
        .partition(|replica| replica.report.unready.is_none());
    if ready.is_empty() {
        let first = others.first()?;
        return Some((
            "NoReadyReplica",
            format!(
                "{} waits for {}",
                first.name,
                first.report.unready.as_ref()?
            ),
        ));
    }
    ready.iter().find_map(|replica| {
        let chain = Cert::parse_bundle(replica.report.chain.as_bytes());
        let fault = registrations
            .iter()
            .find_map(|registration| distrust(&chain, registration, now))?;
        Some(("NotTrusted", format!("{}: {fault}", replica.name)))
    })
}

fn invalid(certificate_state: &CertificateState, now: Timestamp) -> Fault {
    match (
        &certificate_state.source_failure,
        &certificate_state.step.serving,
    ) {
        (Some(failure), _) => Some(("SourceUnusable", failure.clone())),
        (None, None) => Some(("NoCertificate", "waiting for a certificate".into())),
        (None, Some(identity)) if !identity.leaf.is_in_date(now) => Some((
            "OutOfDate",
            "waiting for a certificate that is in date".into(),
        )),
        (None, Some(_)) => None,
    }
}

fn unpublished(certificate_state: &CertificateState) -> Fault {
    let step = &certificate_state.step;
    match (&certificate_state.missing, &certificate_state.publish_failure, &step.waiting) {
        (Some(title), ..) => Some(("ConfigurationMissing", format!("waiting for {title} to exist"))),
        (_, Some(failure), _) => Some(("WriteFailed", failure.clone())),
        (_, _, Some(waiting)) => Some(("Settling", waiting.clone())),
        _ if step.serving.is_none() => Some(("NoCertificate", "waiting for a certificate".into())),
        _ if step.claim.serving.is_empty() => Some((
            "NoCA",
            "the source has no ca.crt and no caBundle has its CA; API servers use their own trust roots".into(),
        )),
        _ => None,
    }
}
