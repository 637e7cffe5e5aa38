//! The two webhook configurations: what they trust, and the patches that change it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use kube::core::Selector;
use serde_json::{Value, json};
use tokio::sync::watch;
use tracing::info;

use crate::installation::{OPERATOR_CONFIGURATION, PUBLISHED, REVOKED, read_registration};
use crate::k8s::{
    Cache, Cluster, ReconcileHandle, Reconciler, Signal, Watch, merge, spawn_reconciler,
};
use crate::pki::bundle::{Entry, Kind, Registration};
use crate::pki::to_pem;
use crate::replicas::Member;
use crate::telemetry::METRICS;

#[derive(Clone)]
pub struct Configurations {
    name: String,
    mutating: Cache<Configuration>,
    validating: Cache<Configuration>,
}

/// What is kept of one.
#[derive(PartialEq)]
struct Configuration {
    registration: Registration,
    routes: Vec<(String, FailurePolicy)>,
    /// The namespaces that its proxy entry picks.
    proxy_namespaces: Option<Selector>,
}

/// What the API server does with an object when a route gives no answer.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum FailurePolicy {
    Ignore,
    Fail,
}

/// Both configurations at one moment.
#[derive(Default)]
pub struct ConfigurationsSnapshot {
    /// Those that exist; `None` until they have been read.
    pub registrations: Option<Vec<Registration>>,
    pub missing: Option<String>,
    pub failure: Option<String>,
    pub forbidden: bool,
}

impl Configurations {
    pub fn watch(cluster: &Cluster, name: &str, signal: &Signal) -> Self {
        let labels = match name {
            OPERATOR_CONFIGURATION => [
                "operator-mutating-configuration",
                "operator-validating-configuration",
            ],
            _ => ["mutating-configuration", "validating-configuration"],
        };
        let mutating = Watch::new(labels[0], cluster.all::<MutatingWebhookConfiguration>());
        let validating = Watch::new(labels[1], cluster.all::<ValidatingWebhookConfiguration>());
        Self {
            name: name.into(),
            mutating: mutating
                .named(name)
                .raising(signal)
                .polled()
                .optional()
                .spawn(read_mutating),
            validating: validating
                .named(name)
                .raising(signal)
                .polled()
                .optional()
                .spawn(read_validating),
        }
    }

    pub fn snapshot(&self) -> ConfigurationsSnapshot {
        let mutating = self.mutating.view();
        let validating = self.validating.view();
        let failure = mutating.failure.as_ref().or(validating.failure.as_ref());
        let mut snapshot = ConfigurationsSnapshot {
            failure: failure.map(|(cause, _)| cause.clone()),
            forbidden: mutating.is_forbidden() || validating.is_forbidden(),
            ..Default::default()
        };
        if !(mutating.synced && validating.synced) {
            return snapshot;
        }
        let mut registrations = Vec::new();
        for (kind, found) in [
            (Kind::Mutating, mutating.one()),
            (Kind::Validating, validating.one()),
        ] {
            match found {
                Some(found) => registrations.push(found.registration.clone()),
                None => _ = snapshot.missing.get_or_insert(kind.title(&self.name)),
            }
        }
        snapshot.registrations = Some(registrations);
        snapshot
    }

    /// The selector of the live proxy entry, if it is on.
    pub fn proxy_namespaces(&self) -> Option<Selector> {
        self.mutating.view().one()?.proxy_namespaces.clone()
    }

    /// `None` unless the route is registered. Of several entries, the strictest counts.
    pub fn failure_policy(&self, path: &str) -> Option<FailurePolicy> {
        let within = |cache: &Cache<Configuration>| {
            let view = cache.view();
            let entries = view.one()?.routes.iter().filter(|(known, _)| known == path);
            entries.map(|(_, policy)| *policy).max()
        };
        within(&self.mutating).max(within(&self.validating))
    }

    /// Applies the latest `writes`, each guarded by the version that it was planned from.
    pub fn publish(
        &self,
        member: &Member,
        wake: &Signal,
        writes: watch::Receiver<Vec<Registration>>,
    ) -> ReconcileHandle {
        spawn_reconciler(
            wake,
            Publisher {
                member: member.clone(),
                configurations: self.clone(),
                writes,
            },
        )
    }
}

fn route(client: &WebhookClientConfig, policy: Option<&str>) -> Option<(String, FailurePolicy)> {
    let policy = match policy {
        Some("Ignore") => FailurePolicy::Ignore,
        _ => FailurePolicy::Fail,
    };
    Some((client.service.as_ref()?.path.clone()?, policy))
}

fn read_mutating(configuration: MutatingWebhookConfiguration) -> Configuration {
    let webhooks = configuration.webhooks.unwrap_or_default();
    let clients = webhooks.iter().map(|one| (&one.name, &one.client_config));
    let registration = read_registration(Kind::Mutating, &configuration.metadata, clients);
    let proxy = webhooks.iter().find(|webhook| {
        let has_rules = webhook.rules.iter().flatten().next().is_some();
        webhook.name.starts_with("proxy.") && has_rules
    });
    let selector = proxy.map(|webhook| webhook.namespace_selector.clone().unwrap_or_default());
    let routes = webhooks
        .iter()
        .filter_map(|one| route(&one.client_config, one.failure_policy.as_deref()));
    Configuration {
        registration,
        routes: routes.collect(),
        proxy_namespaces: selector.and_then(|selector| selector.try_into().ok()),
    }
}

fn read_validating(configuration: ValidatingWebhookConfiguration) -> Configuration {
    let webhooks = configuration.webhooks.unwrap_or_default();
    let clients = webhooks.iter().map(|one| (&one.name, &one.client_config));
    let routes = webhooks
        .iter()
        .filter_map(|one| route(&one.client_config, one.failure_policy.as_deref()));
    Configuration {
        registration: read_registration(Kind::Validating, &configuration.metadata, clients),
        routes: routes.collect(),
        proxy_namespaces: None,
    }
}

struct Publisher {
    member: Member,
    configurations: Configurations,
    writes: watch::Receiver<Vec<Registration>>,
}

impl Reconciler for Publisher {
    const NAME: &'static str = "bundles";

    async fn step(&mut self) -> anyhow::Result<()> {
        let writes = self.writes.borrow().clone();
        let stored = self.configurations.snapshot().registrations;
        let mut outcome = Ok(());
        for new in &writes {
            let is_base = |old: &&Registration| {
                old.kind == new.kind && old.resource_version == new.resource_version
            };
            // If it has changed since the plan was made, a new plan is on its way.
            let Some(old) = stored.iter().flatten().find(is_base) else {
                continue;
            };
            match self.write(new).await {
                Ok(()) => self.announce(old, new),
                // The other configuration is still worth writing.
                Err(error) => outcome = Err(error),
            }
        }
        Ok(outcome?)
    }
}

impl Publisher {
    async fn write(&self, new: &Registration) -> kube::Result<()> {
        let cluster = &self.member.cluster;
        let name = &self.configurations.name;
        match new.kind {
            Kind::Mutating => {
                let api = cluster.all::<MutatingWebhookConfiguration>();
                merge(&api, name, patch(new)).await
            }
            Kind::Validating => {
                let api = cluster.all::<ValidatingWebhookConfiguration>();
                merge(&api, name, patch(new)).await
            }
        }
    }

    fn announce(&self, old: &Registration, new: &Registration) {
        METRICS.bundle_writes.inc();
        if old.entries == new.entries {
            return;
        }
        let cas: Vec<_> = new
            .entries
            .iter()
            .take(1)
            .flat_map(|entry| &entry.bundle)
            .map(|cert| &*cert.subject)
            .collect();
        info!(
            configuration = new.title,
            cas = cas.join("; "),
            "wrote the caBundle"
        );
        // A stamp with no certificate behind it shows that someone else took the certificate out.
        let is_everywhere = |fingerprint: &String| {
            old.entries
                .iter()
                .all(|e| e.bundle.iter().any(|cert| cert.fingerprint == *fingerprint))
        };
        if old.published.keys().all(is_everywhere) {
            self.member.events.normal(
                "BundlePublished",
                &format!("{} now trusts {}", new.title, cas.join("; ")),
            );
        } else {
            self.member.events.warning(
                "BundleRepaired",
                &format!("a caBundle in {} had been overwritten", new.title),
            );
        }
    }
}

/// Entries merge by name, so every other field stays as its owner left it.
fn patch(registration: &Registration) -> Value {
    let webhook = |Entry { name, bundle, .. }: &Entry| {
        let pem = (!bundle.is_empty()).then(|| STANDARD.encode(to_pem(bundle)));
        json!({"name": name, "clientConfig": {"caBundle": pem}})
    };
    let revoked = Vec::from_iter(registration.revoked.iter().map(String::as_str)).join(",");
    let annotations = json!({
        PUBLISHED: json!(registration.published).to_string(),
        REVOKED: (!revoked.is_empty()).then_some(revoked),
    });
    json!({
        "metadata": {"resourceVersion": registration.resource_version, "annotations": annotations},
        "webhooks": registration.entries.iter().map(webhook).collect::<Vec<_>>(),
    })
}
