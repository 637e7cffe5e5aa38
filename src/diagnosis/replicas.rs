//! How many replicas there are, as the Deployment, the Service and their own Leases tell it.

use std::time::Duration;

use super::{Findings, Snapshot, certificates, reinstall, see_pods};
use crate::finding::Id;
use crate::installation::Installation;
use crate::k8s::Read;
use crate::pki::{Cert, elapsed};
use crate::replicas::Replica;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

/// The three witnesses. `None` is one that could not be heard.
pub struct Counts {
    /// By the Deployment.
    wanted: Option<usize>,
    ready_endpoints: Option<usize>,
    /// Replicas whose Leases say that they are ready.
    pub reporting_ready: Option<usize>,
    /// No replica runs, so whatever the last one stored is out of date.
    pub all_silent: bool,
}

impl Counts {
    fn new(installation: &Installation, ready_endpoints: Option<usize>) -> Self {
        Self {
            wanted: installation
                .launch
                .iter()
                .find_map(|launch| launch.replicas),
            ready_endpoints,
            reporting_ready: None,
            all_silent: false,
        }
    }

    /// Whether every witness bears out that `ready` replicas serve, and that they are enough.
    pub fn confirm(&self, ready: usize) -> bool {
        let seen = [self.ready_endpoints, self.reporting_ready];
        seen.into_iter().flatten().all(|count| count == ready)
            && self.wanted.is_none_or(|wanted| wanted <= ready)
    }

    fn describe(&self) -> String {
        let figures = [
            ("wanted by the Deployment", self.wanted),
            ("ready in the Service", self.ready_endpoints),
            ("ready by their own Leases", self.reporting_ready),
        ];
        let known = figures
            .into_iter()
            .filter_map(|(witness, count)| Some(format!("{} {witness}", count?)));
        known.collect::<Vec<_>>().join(", ")
    }
}

pub enum Backends {
    NoService,
    /// An ExternalName Service has no endpoints to count.
    External,
    Ready(usize),
}

/// Returns the number of ready endpoints, if it can be told.
pub(super) fn judge_service(
    installation: &Installation,
    backends: &Read<Backends>,
    findings: &mut Findings,
) -> Option<usize> {
    let service = format!("the Service {}", installation.service);
    match backends {
        Ok(Backends::Ready(0)) => findings.problem(
            Id::Endpoints,
            format!("{service} has no ready endpoint"),
            see_pods(installation),
        ),
        Ok(Backends::Ready(count)) => findings.ok(
            Id::Endpoints,
            format!("{service} has ready endpoints: {count}"),
        ),
        Ok(Backends::External) => findings.warning(
            Id::Endpoints,
            format!("{service} is an ExternalName, so its endpoints are not checked"),
        ),
        Ok(Backends::NoService) => findings.problem(
            Id::Endpoints,
            format!("{service} does not exist"),
            reinstall(installation),
        ),
        Err(cause) => findings.warning(Id::Endpoints, format!("cannot read {service}: {cause}")),
    }
    match backends {
        Ok(Backends::Ready(count)) => Some(*count),
        _ => None,
    }
}

/// A replica, and how long ago it last renewed its Lease.
struct Heard {
    replica: Replica,
    silence: Duration,
    /// The silence after which its peers no longer count it.
    timeout: Duration,
}

impl Heard {
    fn read(lease: &Lease, now: Timestamp) -> Option<Self> {
        let spec = lease.spec.as_ref()?;
        Some(Self {
            replica: Replica::read(lease)?,
            silence: elapsed(spec.renew_time.as_ref()?.0, now),
            timeout: Duration::from_secs(spec.lease_duration_seconds?.unsigned_abs().into()),
        })
    }

    /// It has missed three renewals or more.
    fn is_silent(&self) -> bool {
        self.silence > self.timeout / 2
    }
}

/// Judges each replica of the chart by its Lease.
pub(super) fn judge(
    snapshot: &Snapshot,
    leases: &Read<Vec<Lease>>,
    ready_endpoints: Option<usize>,
    findings: &mut Findings,
) -> Counts {
    let installation = snapshot.installation;
    let mut counts = Counts::new(installation, ready_endpoints);
    let leases = match leases {
        Ok(leases) => leases,
        Err(cause) => {
            findings.warning(
                Id::Replicas,
                format!("cannot read the replicas' Leases: {cause}"),
            );
            return counts;
        }
    };

    let heard = leases
        .iter()
        .filter_map(|lease| Heard::read(lease, snapshot.now));
    let (silent, live): (Vec<_>, Vec<_>) = heard.partition(Heard::is_silent);
    if live.is_empty() {
        findings.problem(
            Id::Replicas,
            "no replica has renewed its Lease lately; look at the pods and their logs",
            see_pods(installation),
        );
        return Counts {
            all_silent: true,
            ..counts
        };
    }
    let ready = live
        .iter()
        .filter(|heard| heard.replica.report.unready.is_none())
        .count();
    counts.reporting_ready = Some(ready);

    // The Lease of a pod that was killed stays behind too, but its endpoint does not.
    let silent_ones_get_traffic = ready_endpoints.is_some_and(|count| count > ready);
    for Heard {
        replica, silence, ..
    } in silent.iter().filter(|_| silent_ones_get_traffic)
    {
        let message = format!(
            "{} has not reached the API server for {} s but still gets admissions, so its certificate and its view of the cluster may be out of date",
            replica.name,
            silence.as_secs()
        );
        findings.problem(
            Id::Replicas,
            message,
            format!(
                "kubectl -n {} delete pod {}",
                installation.namespace, replica.name
            ),
        );
    }
    let disagreement = format!("replicas: {}", counts.describe());
    match counts.confirm(ready) {
        true => {}
        false if ready == 0 => findings.problem(Id::Replicas, disagreement, see_pods(installation)),
        false => findings.warning(
            Id::Replicas,
            format!("{disagreement}; see {}", see_pods(installation)),
        ),
    }

    for Heard { replica, .. } in &live {
        let chain = Cert::parse_bundle(replica.report.chain.as_bytes());
        match &replica.report.unready {
            Some(reason) => {
                findings.warning(
                    Id::Replicas,
                    format!("{} is not ready: {reason}", replica.name),
                );
                certificates::show(&replica.name, &chain, findings);
            }
            None => certificates::judge(snapshot, &replica.name, &chain, findings),
        }
    }
    counts
}
