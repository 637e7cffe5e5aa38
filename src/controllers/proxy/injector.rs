//! Tells an admission what a pod is to get, and first writes whatever its namespace still lacks.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::core::{Selector, SelectorExt};
use tokio::sync::watch;

use super::caches::{Caches, NamespaceState, ObjectStates, Origin};
use super::objects::Objects;
use super::rollout;
use super::source::{self, Current};
use crate::admission::Trouble;
use crate::config::Proxy;
use crate::controllers::certs::Configurations;
use crate::controllers::status::ProxyReport;
use crate::k8s::{Cluster, Coalescer, Lean, Signal, trouble};
use crate::proxy::{Injection, Key, Part, Settings};
use crate::replicas::Member;
use crate::telemetry::Readiness;
use crate::text::is_dns_label;

pub struct Injector {
    pub(super) current: watch::Receiver<Current>,
    pub(super) caches: Caches,
    pub(super) objects: Objects,
    configurations: Option<Configurations>,
    configured: Selector,
    preparations: Coalescer<Injection>,
}

/// Whether a namespace gets the proxy.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Served,
    OptedOut,
    NotPicked,
}

impl Scope {
    pub fn of(namespace: &NamespaceState, selector: &Selector) -> Self {
        if !selector.matches(&namespace.labels) {
            Self::NotPicked
        } else if namespace.opted_out {
            Self::OptedOut
        } else {
            Self::Served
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
        let installation = member.map(|member| &*member.installation.name);
        let (current, key) = source::start(cluster, config, installation, &signal).await?;
        let key = key.unwrap_or_else(|| Key::new(""));
        let injector = Arc::new(Self {
            current,
            caches: Caches::watch(cluster, &key, &config.namespaces, &signal, readiness),
            objects: Objects {
                cluster: cluster.clone(),
                owner: member.map(|member| member.object_name("proxy")),
                key,
                common: Arc::new(
                    member
                        .map(|member| member.common().clone())
                        .unwrap_or_default(),
                ),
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

    /// The answer, if the caches are enough to give it.
    pub fn known(&self, namespace: &str) -> Option<Injection> {
        let settings = self.settings();
        if !settings.is_active() {
            return Some(Injection::None);
        }
        match self.cached_scope(namespace)? {
            Scope::Served => {}
            Scope::OptedOut => return Some(Injection::None),
            // The label may be newer than the cache.
            Scope::NotPicked => return None,
        }
        let states = self.caches.objects_in(namespace);
        let is_settled = |(part, wanted): (Part, bool)| match &states[part as usize] {
            Some(state) => state.origin != Origin::Unproven,
            None => !wanted,
        };
        let is_ready = settings.wanted(false).into_iter().all(is_settled);
        is_ready.then(|| injection(&settings, &states))
    }

    /// Asks the API server about the namespace, and sets it up unless this is a dry run.
    pub async fn prepare(&self, namespace: &str, dry_run: bool) -> Result<Injection, Trouble> {
        // The name comes from the request and goes into a URL.
        if !is_dns_label(namespace) {
            return Ok(Injection::None);
        }
        let set_up = async { self.set_up(namespace, dry_run).await.map_err(trouble) };
        let key = format!("{namespace}/{dry_run}");
        self.preparations.run(&key, set_up).await
    }

    async fn set_up(&self, namespace: &str, dry_run: bool) -> anyhow::Result<Injection> {
        let scope = self.live_scope(namespace).await?;
        let settings = self.settings();
        if scope != Scope::Served || !settings.is_active() {
            return Ok(Injection::None);
        }
        let mut states = self.caches.objects_in(namespace);
        if dry_run {
            return Ok(injection(&settings, &states));
        }
        for (part, wanted) in settings.wanted(false) {
            let object = self.objects.one(namespace, part);
            let content = settings.content(part);
            let state = &mut states[part as usize];
            if wanted && state.is_none() {
                *state = Some(object.create(content).await?);
            }
            if let Some(unproven) = state.as_mut().filter(|it| it.origin == Origin::Unproven) {
                *unproven = object.align(unproven, content).await?;
            }
        }
        Ok(injection(&settings, &states))
    }

    fn cached_scope(&self, namespace: &str) -> Option<Scope> {
        let selector = self.selector();
        let namespaces = self.caches.namespaces.view();
        Some(Scope::of(namespaces.items.get(namespace)?, &selector))
    }

    /// If the API server cannot say, the cache stands.
    async fn live_scope(&self, namespace: &str) -> kube::Result<Scope> {
        let namespaces = self.objects.cluster.all::<Lean<Namespace>>();
        match namespaces.get_opt(namespace).await {
            Ok(Some(found)) => Ok(Scope::of(&found.metadata.into(), &self.selector())),
            Ok(None) => Ok(Scope::NotPicked),
            Err(error) => self.cached_scope(namespace).ok_or(error),
        }
    }
}

fn injection(settings: &Settings, states: &ObjectStates) -> Injection {
    // The pod starts under what its namespace holds, which may not be this replica's settings yet.
    let written = states[Part::Variables as usize]
        .as_ref()
        .filter(|state| state.origin == Origin::Ours)
        .and_then(|state| state.fingerprint.clone());
    Injection::Ready {
        no_proxy: settings.no_proxy.clone(),
        fingerprint: written.unwrap_or_else(|| settings.fingerprint.clone()),
        has_ca: settings.has_ca,
        foreign: foreign_parts(states).collect(),
    }
}

pub(super) fn foreign_parts(states: &ObjectStates) -> impl Iterator<Item = Part> {
    Part::ALL.into_iter().filter(|part| {
        let state = states[*part as usize].as_ref();
        state.is_some_and(|state| state.origin == Origin::Foreign)
    })
}
