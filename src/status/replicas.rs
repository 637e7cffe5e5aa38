//! How many replicas there are, as the Deployment, the Service and their own Leases tell it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;

use super::{Findings, certificates};
use crate::finding::{Id, Severity};
use crate::installation::Installation;
use crate::k8s::{Cluster, readable};
use crate::pki::{Cert, elapsed};
use crate::replicas::{INSTALLATION, Replica};

/// The three witnesses. `None` is one that could not be heard.
pub struct Counts {
    /// By the Deployment.
    wanted: Option<usize>,
    ready_endpoints: Option<usize>,
    /// Replicas whose Leases say that they are ready.
    reporting_ready: Option<usize>,
    /// No replica runs, so whatever the last one stored is out of date.
    pub all_silent: bool,
}

impl Counts {
    pub fn new(installation: &Installation, ready_endpoints: Option<usize>) -> Self {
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

enum Backends {
    NoService,
    /// An ExternalName Service has no endpoints to count.
    External,
    Ready(usize),
}

/// Returns the number of ready endpoints, if it can be told.
pub async fn examine_service(
    installation: &Installation,
    cluster: &Cluster,
    findings: &Findings,
) -> Option<usize> {
    let service = format!("the Service {}", installation.service);
    match readable(backends(installation, cluster).await) {
        Ok(Backends::Ready(0)) => {
            findings.problem(Id::Endpoints, format!("{service} has no ready endpoint"));
            return Some(0);
        }
        Ok(Backends::Ready(count)) => {
            findings.ok(
                Id::Endpoints,
                format!("{service} has ready endpoints: {count}"),
            );
            return Some(count);
        }
        Ok(Backends::External) => findings.warning(
            Id::Endpoints,
            format!("{service} is an ExternalName, so its endpoints are not checked"),
        ),
        Ok(Backends::NoService) => {
            findings.problem(Id::Endpoints, format!("{service} does not exist"))
        }
        Err(cause) => findings.problem(Id::Endpoints, format!("cannot read {service}: {cause}")),
    }
    None
}

async fn backends(installation: &Installation, cluster: &Cluster) -> kube::Result<Backends> {
    let services = cluster.within::<Service>(&installation.namespace);
    let Some(service) = services.get_opt(&installation.service).await? else {
        return Ok(Backends::NoService);
    };
    if service.spec.and_then(|spec| spec.external_name).is_some() {
        return Ok(Backends::External);
    }
    let selector = format!("kubernetes.io/service-name={}", installation.service);
    let slices = cluster
        .within::<EndpointSlice>(&installation.namespace)
        .list(&ListParams::default().labels(&selector))
        .await?;
    // A dual-stack Service lists each pod once for each address family.
    let mut pods = std::collections::BTreeSet::new();
    for endpoint in slices.iter().flat_map(|slice| &slice.endpoints) {
        if endpoint.conditions.as_ref().and_then(|all| all.ready) != Some(false) {
            let pod = endpoint.target_ref.as_ref().and_then(|to| to.name.as_ref());
            pods.insert(pod.or(endpoint.addresses.first()));
        }
    }
    Ok(Backends::Ready(pods.len()))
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

/// Judges each replica of the chart by its Lease, and completes `counts`.
pub async fn examine(
    installation: &Installation,
    cluster: &Cluster,
    now: Timestamp,
    counts: &mut Counts,
    findings: &Findings,
) {
    let ours = ListParams::default().labels(&format!("{INSTALLATION}={}", installation.name));
    let api = cluster.within::<Lease>(&installation.namespace);
    let leases = match readable(api.list(&ours).await) {
        Ok(leases) => leases,
        Err(cause) => {
            return findings.problem(
                Id::Certificate,
                format!("cannot read the certificate: {cause}"),
            );
        }
    };
    let heard = leases.iter().filter_map(|lease| Heard::read(lease, now));
    let (silent, live): (Vec<_>, Vec<_>) = heard.partition(Heard::is_silent);
    if live.is_empty() {
        counts.all_silent = true;
        return findings.problem(
            Id::Replicas,
            "no replica has renewed its Lease lately; look at the pods and their logs",
        );
    }

    let mut ready = 0;
    for Heard { replica, .. } in &live {
        let chain = Cert::parse_bundle(replica.report.chain.as_bytes());
        if let Some(reason) = &replica.report.unready {
            findings.warning(
                Id::Replicas,
                format!("{} is not ready: {reason}", replica.name),
            );
            certificates::show(&replica.name, &chain, findings);
        } else {
            ready += 1;
            certificates::examine(installation, &replica.name, &chain, now, findings);
        }
    }
    counts.reporting_ready = Some(ready);

    // The Lease of a pod that was killed stays behind too, but its endpoint does not.
    let silent_ones_get_traffic = counts.ready_endpoints.is_some_and(|count| count > ready);
    for heard in silent.iter().filter(|_| silent_ones_get_traffic) {
        findings.problem(
            Id::Replicas,
            format!(
                "{} has not reached the API server for {} s but still gets admissions, so its \
             certificate and its view of the cluster may be out of date; delete the pod",
                heard.replica.name,
                heard.silence.as_secs()
            ),
        );
    }
    if !counts.confirm(ready) {
        let severity = if ready == 0 {
            Severity::Error
        } else {
            Severity::Warning
        };
        let advice = format!("see kubectl -n {} get pods", installation.namespace);
        let message = format!("replicas: {}; {advice}", counts.describe());
        findings.add(Id::Replicas.finding(message).with_severity(severity));
    }
}
