//! Finds installations by their webhook configurations, and reads what belongs to each.

use std::collections::BTreeMap;

use anyhow::bail;
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};

use crate::api::{AdmissionServer, CertificateRevocationRequest, ServerStatus};
use crate::controllers::certs::{OPERATOR_CONFIGURATION, read_registration};
use crate::k8s::{Cluster, describe};
use crate::pki::bundle::{Kind, Registration};
use crate::pki::{Cert, elapsed};
use crate::proxy::{INJECTED, SETTINGS, UNFINISHED};
use crate::replicas::{INSTALLATION, Replica};

const OPERATOR_SECRET: &str = "nvca-webhook-tls-server-certs";

/// An installation, as its webhook configurations show it.
#[derive(Default)]
pub struct Site {
    pub name: String,
    pub namespace: String,
    pub service: String,
    pub registrations: Vec<Registration>,
    pub serves_nvca_routes: bool,
    /// Another installation serves them too.
    pub shares_nvca_routes: bool,
}

/// A part that may be unreadable, with the API server's reason.
pub type Read<T> = Result<T, String>;

pub enum Backends {
    NoService,
    /// An ExternalName Service has no endpoints to count.
    External,
    Ready(usize),
}

/// Who serves a chain, the chain, and why they get no traffic.
type Served = (String, Vec<Cert>, Option<String>);

pub struct Evidence {
    pub backends: Read<Backends>,
    pub chains: Read<Vec<Served>>,
    /// Only the chart's installations have the rest.
    pub status: Option<Read<Option<ServerStatus>>>,
    pub revocations: Vec<CertificateRevocationRequest>,
    pub outdated_pods: Vec<String>,
}

/// The chart's installations and the operator's, narrowed by what is given. There is at least one.
pub async fn find(
    cluster: &Cluster,
    name: Option<&str>,
    namespace: Option<&str>,
) -> anyhow::Result<Vec<Site>> {
    let mut sites = BTreeMap::<String, Site>::new();
    let mut add =
        |kind: Kind, meta: &ObjectMeta, webhooks: Vec<(&String, &WebhookClientConfig, bool)>| {
            let name = meta.name.clone().unwrap_or_default();
            let label = meta
                .labels
                .as_ref()
                .and_then(|labels| labels.get("app.kubernetes.io/name"));
            let service = webhooks
                .iter()
                .find_map(|(_, client, _)| client.service.as_ref());
            let Some(service) = service.filter(|_| {
                name == OPERATOR_CONFIGURATION || label.is_some_and(|label| label == "nvca-webhook")
            }) else {
                return;
            };
            let site = sites.entry(name.clone()).or_default();
            (site.name, site.namespace, site.service) =
                (name, service.namespace.clone(), service.name.clone());
            site.registrations.push(read_registration(
                kind,
                meta,
                webhooks.iter().map(|(name, client, _)| (*name, *client)),
            ));
            let is_nvca = |client: &WebhookClientConfig| {
                client.service.as_ref().and_then(|to| to.path.as_deref())
                    == Some("/nvca-mutating-webhook")
            };
            site.serves_nvca_routes |= site.name == OPERATOR_CONFIGURATION
                || webhooks
                    .iter()
                    .any(|(_, client, on)| *on && is_nvca(client));
        };
    for found in cluster
        .all::<MutatingWebhookConfiguration>()
        .list(&ListParams::default())
        .await?
    {
        let webhooks = found.webhooks.iter().flatten().map(|w| {
            (
                &w.name,
                &w.client_config,
                w.rules.iter().flatten().count() > 0,
            )
        });
        add(Kind::Mutating, &found.metadata, webhooks.collect());
    }
    for found in cluster
        .all::<ValidatingWebhookConfiguration>()
        .list(&ListParams::default())
        .await?
    {
        add(
            Kind::Validating,
            &found.metadata,
            found
                .webhooks
                .iter()
                .flatten()
                .map(|w| (&w.name, &w.client_config, false))
                .collect(),
        );
    }
    let serving = sites
        .values()
        .filter(|site| site.serves_nvca_routes)
        .count();
    let is_asked_for = |site: &Site| {
        name.is_none_or(|name| name == site.name)
            && namespace.is_none_or(|namespace| namespace == site.namespace)
    };
    let sites = sites.into_values().filter(is_asked_for).map(|site| Site {
        shares_nvca_routes: site.serves_nvca_routes && serving > 1,
        ..site
    });
    let sites: Vec<_> = sites.collect();
    if sites.is_empty() {
        bail!(
            "found no webhook configuration of the nvca-webhook chart or of an NVCA operator; \
             check the context, --name and --namespace"
        );
    }
    Ok(sites)
}

impl Site {
    pub fn is_operators(&self) -> bool {
        self.name == OPERATOR_CONFIGURATION
    }

    pub(super) async fn gather(&self, cluster: &Cluster, now: Timestamp) -> Evidence {
        let backends = readable(self.backends(cluster).await);
        if self.is_operators() {
            let secret = cluster
                .within::<Secret>(&self.namespace)
                .get_opt(OPERATOR_SECRET)
                .await;
            let chain = |secret: Secret| {
                Some((
                    format!("the Secret {OPERATOR_SECRET}"),
                    Cert::parse_all(&secret.data?.get("tls.crt")?.0)?,
                    None,
                ))
            };
            let chains =
                readable(secret.map(|secret| secret.and_then(chain).into_iter().collect()));
            return Evidence {
                backends,
                chains,
                status: None,
                revocations: Vec::new(),
                outdated_pods: Vec::new(),
            };
        }
        let leases = cluster
            .within::<Lease>(&self.namespace)
            .list(&ListParams::default().labels(&format!("{INSTALLATION}={}", self.name)))
            .await;
        let status = cluster
            .within::<AdmissionServer>(&self.namespace)
            .get_opt(&self.name)
            .await
            .map(|server| server?.status);
        let revocations = cluster
            .within(&self.namespace)
            .list(&ListParams::default())
            .await
            .map(|list| list.items);
        let proxy = status
            .as_ref()
            .ok()
            .and_then(|status| status.as_ref()?.proxy.as_ref())
            .filter(|proxy| proxy.outdated_pods > 0);
        let mut outdated_pods = Vec::new();
        if let Some(proxy) = proxy {
            let running = ListParams::default().labels(INJECTED).fields(UNFINISHED);
            let pods = cluster
                .all::<Pod>()
                .list_metadata(&running)
                .await
                .map(|list| list.items)
                .unwrap_or_default();
            let outdated = pods
                .iter()
                .filter(|pod| pod.annotations().get(SETTINGS) != Some(&proxy.settings));
            outdated_pods.extend(
                outdated.map(|pod| {
                    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
                }),
            );
        }
        Evidence {
            backends,
            chains: readable(leases.map(|leases| {
                leases
                    .iter()
                    .filter_map(|lease| served_chain(lease, now))
                    .collect()
            })),
            status: Some(readable(status)),
            revocations: revocations.unwrap_or_default(),
            outdated_pods,
        }
    }

    async fn backends(&self, cluster: &Cluster) -> kube::Result<Backends> {
        let Some(service) = cluster
            .within::<Service>(&self.namespace)
            .get_opt(&self.service)
            .await?
        else {
            return Ok(Backends::NoService);
        };
        if service
            .spec
            .is_some_and(|spec| spec.external_name.is_some())
        {
            return Ok(Backends::External);
        }
        let of_service =
            ListParams::default().labels(&format!("kubernetes.io/service-name={}", self.service));
        let slices = cluster
            .within::<EndpointSlice>(&self.namespace)
            .list(&of_service)
            .await?;
        let endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
        Ok(Backends::Ready(
            endpoints
                .filter(|endpoint| {
                    endpoint.conditions.as_ref().and_then(|c| c.ready) != Some(false)
                })
                .count(),
        ))
    }
}

fn served_chain(lease: &Lease, now: Timestamp) -> Option<Served> {
    let (Replica { name, report, .. }, spec) = (Replica::read(lease)?, lease.spec.as_ref()?);
    let is_live = elapsed(spec.renew_time.as_ref()?.0, now).as_secs()
        <= spec.lease_duration_seconds?.unsigned_abs().into();
    is_live.then(|| {
        (
            name,
            Cert::parse_bundle(report.chain.as_bytes()),
            report.unready,
        )
    })
}

fn readable<T>(result: kube::Result<T>) -> Read<T> {
    result.map_err(|error| describe(&error.into()))
}
