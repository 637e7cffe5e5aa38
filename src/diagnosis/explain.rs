//! Turns what was read into findings.

use std::fmt;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::Site;
use super::gather::{Backends, Evidence};
use crate::api::ServerStatus;
use crate::k8s::Cluster;
use crate::pki::{Cert, distrust, elapsed};
use crate::text::printable;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Link {
    subject: String,
    issuer: String,
    dns_names: Vec<String>,
    not_before: Timestamp,
    not_after: Timestamp,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    name: String,
    namespace: String,
    installed_by: &'static str,
    pub healthy: bool,
    findings: Vec<Finding>,
    /// By who serves them.
    chains: std::collections::BTreeMap<String, Vec<Link>>,
    status: Option<ServerStatus>,
    outdated_pods: Vec<String>,
}

impl Diagnosis {
    pub async fn of(site: &Site, cluster: &Cluster) -> Self {
        let now = Timestamp::now();
        Self::explain(site, site.gather(cluster, now).await, now)
    }

    fn explain(site: &Site, evidence: Evidence, now: Timestamp) -> Self {
        let mut this = Self {
            name: site.name.clone(),
            namespace: site.namespace.clone(),
            installed_by: if site.is_operators() {
                "the NVCA operator"
            } else {
                "the chart"
            },
            healthy: true,
            findings: Vec::new(),
            chains: Default::default(),
            status: None,
            outdated_pods: evidence.outdated_pods,
        };
        if site.registrations.len() < 2 {
            this.note(
                Level::Problem,
                "one of the two webhook configurations is missing".into(),
            );
        }
        if site.shares_nvca_routes {
            this.note(
                Level::Problem,
                "the NVCA routes are registered twice; beside an NVCA operator set nvcaRoutes.enabled=false".into(),
            );
        }
        let service = format!("the Service {}", site.service);
        match evidence.backends {
            Ok(Backends::Ready(0)) => {
                this.note(Level::Problem, format!("{service} has no ready endpoint"))
            }
            Ok(Backends::Ready(count)) => {
                this.note(Level::Ok, format!("{service} has ready endpoints: {count}"))
            }
            Ok(Backends::External) => this.note(
                Level::Warning,
                format!("{service} is an ExternalName, so its endpoints are not checked"),
            ),
            Ok(Backends::NoService) => {
                this.note(Level::Problem, format!("{service} does not exist"))
            }
            Err(cause) => this.note(Level::Problem, format!("cannot read {service}: {cause}")),
        }
        match evidence.chains {
            Err(cause) => this.note(
                Level::Problem,
                format!("cannot read the certificate: {cause}"),
            ),
            Ok(chains) if chains.is_empty() && site.is_operators() => this.note(
                Level::Problem,
                "the operator's Secret is missing or has no certificate".into(),
            ),
            Ok(chains) if chains.is_empty() => this.note(
                Level::Problem,
                "no replica has renewed its Lease lately; look at the pods and their logs".into(),
            ),
            Ok(chains) => chains.into_iter().for_each(|(server, chain, unready)| {
                this.chain(site, server, &chain, unready, now)
            }),
        }
        match evidence.status {
            Some(Ok(Some(status))) => this.conditions(status),
            Some(Ok(None)) => this.note(
                Level::Problem,
                "the AdmissionServer has no status: no replica has run, or its CRD is not installed".into(),
            ),
            Some(Err(cause)) => this.note(Level::Problem, format!("cannot read the AdmissionServer: {cause}")),
            None => {}
        }
        for request in &evidence.revocations {
            if let Some(open) = request
                .status
                .iter()
                .flat_map(|status| &status.conditions)
                .find(|condition| condition.status != "True")
            {
                this.note(
                    Level::Warning,
                    format!("the revocation {} is {}", request.name_any(), open.message),
                );
            }
        }
        this
    }

    fn chain(
        &mut self,
        site: &Site,
        server: String,
        chain: &[Cert],
        unready: Option<String>,
        now: Timestamp,
    ) {
        let fault = site
            .registrations
            .iter()
            .find_map(|registration| distrust(chain, registration, now));
        let ends_soon = |leaf: &&Cert| {
            elapsed(now, leaf.not_after)
                < elapsed(leaf.not_before, leaf.not_after)
                    .saturating_sub(std::time::Duration::from_hours(1))
                    / 50
        };
        match (unready, fault, chain.first().filter(ends_soon)) {
            (Some(reason), ..) => {
                self.note(Level::Warning, format!("{server} is not ready: {reason}"))
            }
            (_, Some(fault), _) => self.note(Level::Problem, format!("{server}: {fault}")),
            (.., Some(leaf)) => self.note(
                Level::Warning,
                format!(
                    "{server}: the certificate ends at {} and has not been renewed",
                    leaf.not_after
                ),
            ),
            _ => self.note(
                Level::Ok,
                format!("{server}: every caBundle trusts the certificate"),
            ),
        }
        let link = |cert: &Cert| Link {
            subject: cert.subject.clone(),
            issuer: cert.issuer.clone(),
            dns_names: cert.dns_names.clone(),
            not_before: cert.not_before,
            not_after: cert.not_after,
        };
        self.chains.insert(server, chain.iter().map(link).collect());
    }

    fn conditions(&mut self, status: ServerStatus) {
        for condition in &status.conditions {
            let level = match &*condition.reason {
                _ if condition.status == "True" => Level::Ok,
                "Settling" | "RollingOut" | "NoCA" => Level::Warning,
                _ => Level::Problem,
            };
            self.note(level, format!("{}: {}", condition.type_, condition.message));
        }
        if let Some(proxy) = &status.proxy {
            let [http, https] =
                [&proxy.http_proxy, &proxy.https_proxy].map(|url| url.as_deref().unwrap_or("none"));
            self.note(
                Level::Ok,
                format!(
                    "proxy for HTTP: {http}, for HTTPS: {https}, picked namespaces: {}",
                    proxy.namespaces
                ),
            );
            proxy
                .warnings
                .iter()
                .for_each(|warning| self.note(Level::Warning, warning.clone()));
            if proxy.outdated_pods > 0 {
                let some = self.outdated_pods[..self.outdated_pods.len().min(10)].join(", ");
                self.note(
                    Level::Warning,
                    format!(
                        "pods that started under older proxy settings: {} ({some})",
                        proxy.outdated_pods
                    ),
                );
            }
        }
        self.status = Some(status);
    }

    fn note(&mut self, level: Level, message: String) {
        self.healthy &= level != Level::Problem;
        self.findings.push(Finding { level, message });
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut line = |text: String| writeln!(f, "{}", printable(&text));
        let source = self
            .status
            .as_ref()
            .map(|status| format!(", tls.source {}", status.source))
            .unwrap_or_default();
        let health = if self.healthy {
            "healthy"
        } else {
            "NOT HEALTHY"
        };
        line(format!(
            "{} in {} (from {}{source}): {health}",
            self.name, self.namespace, self.installed_by
        ))?;
        for Finding { level, message } in &self.findings {
            line(format!(
                "  {:8} {message}",
                ["ok", "warning", "PROBLEM"][*level as usize]
            ))?;
        }
        for (server, chain) in self.chains.iter().filter(|(_, chain)| !chain.is_empty()) {
            line(format!("  The chain of {server}:"))?;
            for Link {
                subject,
                issuer,
                dns_names,
                not_before,
                not_after,
            } in chain
            {
                line(
                    format!(
                        "    {subject}, issued by {issuer}, from {not_before} to {not_after} {}",
                        dns_names.join(" ")
                    )
                    .trim_end()
                    .into(),
                )?;
            }
        }
        Ok(())
    }
}
