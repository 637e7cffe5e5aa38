//! Tells an admission what a pod is to get, and first creates whatever its namespace still lacks.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::api::ObjectMeta;
use kube::core::{PartialObjectMeta, Selector, SelectorExt};
use tokio::sync::watch;

use super::copies::{Copies, Seen};
use super::rollout;
use super::source::{self, Current};
use crate::config::Proxy;
use crate::controllers::certs::Configurations;
use crate::controllers::status::ProxyReport;
use crate::k8s::{Cache, Cluster, Coalescer, Signal, Watch, describe};
use crate::policy::registration::Labels;
use crate::proxy::{Injection, OPT_OUT};
use crate::proxy::{Part, Settings};
use crate::replicas::Member;
use crate::telemetry::Readiness;
use crate::text::is_dns_label;

pub struct Injector {
    pub(super) current: watch::Receiver<Current>,
    pub(super) namespaces: Cache<Tenant>,
    /// By [`Part`], then by namespace.
    pub(super) seen: [Cache<Seen>; 3],
    pub(super) copies: Copies,
    configurations: Option<Configurations>,
    configured: Selector,
    preparations: Coalescer<Injection>,
}

/// What matters of a namespace.
#[derive(PartialEq)]
pub(super) struct Tenant {
    pub labels: Labels,
    pub terminating: bool,
    opted_out: bool,
}

impl From<ObjectMeta> for Tenant {
    fn from(meta: ObjectMeta) -> Self {
        let opted_out = meta.annotations.is_some_and(|all| {
            all.get(OPT_OUT)
                .is_some_and(|value| value.eq_ignore_ascii_case("false"))
        });
        Self {
            labels: meta.labels.unwrap_or_default(),
            terminating: meta.deletion_timestamp.is_some(),
            opted_out,
        }
    }
}

impl Injector {
    /// Fails if the source cannot be read.
    pub async fn start(
        cluster: &Cluster,
        config: &Proxy,
        member: Option<&Member>,
        configurations: Option<Configurations>,
        readiness: &Readiness,
    ) -> anyhow::Result<(Arc<Self>, watch::Receiver<ProxyReport>)> {
        let signal = Signal::default();
        let current = source::start(
            cluster,
            config,
            member.map(|member| &*member.installation.name),
            &signal,
        )
        .await?;
        let config_maps = |name, part: Part| {
            let watch = Watch::new(name, cluster.all::<PartialObjectMeta<ConfigMap>>())
                .named(part.name())
                .by_namespace();
            watch
                .raising(&signal)
                .required(readiness)
                .spawn(|object| object.metadata.into())
        };
        let secrets = Watch::new("proxy-secrets", cluster.all::<PartialObjectMeta<Secret>>())
            .named(Part::Credentials.name());
        let namespaces = Watch::new("namespaces", cluster.all::<PartialObjectMeta<Namespace>>());
        let injector = Arc::new(Self {
            current,
            namespaces: namespaces
                .raising(&signal)
                .required(readiness)
                .spawn(|object| object.metadata.into()),
            seen: [
                config_maps("proxy-config-maps", Part::Variables),
                secrets
                    .by_namespace()
                    .raising(&signal)
                    .required(readiness)
                    .spawn(|object| object.metadata.into()),
                config_maps("proxy-ca-config-maps", Part::Trust),
            ],
            copies: Copies {
                cluster: cluster.clone(),
                owner: member.map(|member| member.object_name("proxy")),
            },
            configurations: configurations.filter(|_| member.is_some()),
            configured: config.namespaces.clone(),
            preparations: Coalescer::new(),
        });
        let report = rollout::start(injector.clone(), member.cloned(), &signal);
        Ok((injector, report))
    }

    /// The live webhook entry decides, so that old and new replicas agree during an upgrade.
    pub(super) fn selector(&self) -> Selector {
        self.configurations
            .as_ref()
            .and_then(Configurations::proxy_namespaces)
            .unwrap_or_else(|| self.configured.clone())
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        self.current.borrow().settings.clone()
    }

    pub(super) fn seen_in(&self, namespace: &str) -> [Option<Seen>; 3] {
        self.seen
            .each_ref()
            .map(|cache| cache.view().items.get(namespace).cloned())
    }

    /// The answer, if the watches are enough to give it. They never are for "not picked": the label may be new.
    pub fn known(&self, namespace: &str) -> Option<Injection> {
        let settings = self.settings();
        if !settings.is_active() {
            return Some(Injection::None);
        }
        if !self.wants(self.namespaces.view().items.get(namespace)?)? {
            return Some(Injection::None);
        }
        let seen = self.seen_in(namespace);
        let is_whole = settings
            .wanted(false)
            .iter()
            .all(|(part, content)| content.is_none() || seen[*part as usize].is_some());
        is_whole.then(|| injection(&settings, &seen))
    }

    /// Asks the API server about the namespace, and creates what it lacks unless this is a dry run.
    pub async fn prepare(&self, namespace: &str, dry_run: bool) -> Injection {
        // The name comes from the request and goes into a URL.
        if !is_dns_label(namespace) {
            return Injection::None;
        }
        let prepare = async {
            self.fill(namespace, dry_run)
                .await
                .unwrap_or_else(|error| Injection::Failed(describe(&error)))
        };
        let outcome = self
            .preparations
            .run(&format!("{namespace}/{dry_run}"), prepare)
            .await;
        outcome.unwrap_or_else(|| {
            Injection::Failed(format!(
                "the API server was too slow to set up {namespace}; try again"
            ))
        })
    }

    async fn fill(&self, namespace: &str, dry_run: bool) -> anyhow::Result<Injection> {
        let found = self
            .copies
            .cluster
            .all::<Namespace>()
            .get_metadata_opt(namespace)
            .await;
        let wanted = match found {
            Ok(found) => found.and_then(|found| self.wants(&found.metadata.into())),
            Err(error) => self.wants(self.namespaces.view().items.get(namespace).ok_or(error)?),
        };
        let settings = self.settings();
        if wanted != Some(true) || !settings.is_active() {
            return Ok(Injection::None);
        }
        let mut seen = self.seen_in(namespace);
        for (part, content) in settings.wanted(false) {
            if let (None, Some(content), false) = (&seen[part as usize], content, dry_run) {
                seen[part as usize] = Some(self.copies.create(namespace, part, &content).await?);
            }
        }
        Ok(injection(&settings, &seen))
    }

    /// `None` if the namespace is not picked, else whether it wants the proxy.
    fn wants(&self, tenant: &Tenant) -> Option<bool> {
        self.selector()
            .matches(&tenant.labels)
            .then_some(!tenant.opted_out)
    }
}

fn injection(settings: &Settings, seen: &[Option<Seen>; 3]) -> Injection {
    // The pod starts under what its namespace holds, which may not be this replica's settings yet.
    let written = seen[Part::Variables as usize]
        .as_ref()
        .filter(|seen| seen.ours)
        .and_then(|seen| seen.fingerprint.clone());
    Injection::Ready {
        no_proxy: settings.no_proxy.clone(),
        fingerprint: written.unwrap_or_else(|| settings.fingerprint.clone()),
        foreign: Part::ALL
            .into_iter()
            .filter(|part| seen[*part as usize].as_ref().is_some_and(|seen| !seen.ours))
            .collect(),
    }
}
