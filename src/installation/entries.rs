//! A webhook configuration's entries: whom they call, for what, and whom they trust.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::admissionregistration::v1::{RuleWithOperations, WebhookClientConfig};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ObjectMeta;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use crate::pki::Cert;
use crate::pki::bundle::{self, Kind, Registration};
use crate::policy::registration::Labels;
use crate::policy::{Route, RouteKind};

pub const PUBLISHED: &str = "nvca-webhook.io/published";
pub const REVOKED: &str = "nvca-webhook.io/revoked";

/// A configuration of either kind.
#[derive(Deserialize)]
pub(super) struct Configuration {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub webhooks: Vec<Webhook>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Webhook {
    pub name: String,
    pub client_config: WebhookClientConfig,
    #[serde(default)]
    rules: Vec<RuleWithOperations>,
    failure_policy: Option<String>,
    #[serde(default)]
    namespace_selector: LabelSelector,
    #[serde(default)]
    object_selector: LabelSelector,
}

/// One that the API server calls.
pub struct Entry {
    pub name: String,
    pub path: String,
    /// Unless we do not serve that path.
    pub route: Option<&'static Route>,
    pub fails_closed: bool,
    rules: Vec<RuleWithOperations>,
    namespaces: LabelSelector,
    objects: LabelSelector,
}

impl Entry {
    /// `None` without rules, which is how the chart keeps the entry of a feature that is off.
    pub(super) fn new(webhook: Webhook) -> Option<Self> {
        let client = webhook.client_config;
        let in_url = || {
            Some(
                url::Url::parse(client.url.as_ref()?)
                    .ok()?
                    .path()
                    .to_owned(),
            )
        };
        let path = client
            .service
            .as_ref()
            .and_then(|service| service.path.clone());
        let path = path.or_else(in_url)?;
        let entry = Self {
            name: webhook.name,
            route: Route::find(&path),
            path,
            fails_closed: webhook.failure_policy.as_deref() != Some("Ignore"),
            rules: webhook.rules,
            namespaces: webhook.namespace_selector,
            objects: webhook.object_selector,
        };
        (!entry.rules.is_empty()).then_some(entry)
    }

    #[cfg(test)]
    pub fn for_test(name: &str, path: &str) -> Self {
        let client = serde_json::json!({"service": {"name": "a", "namespace": "b", "path": path}});
        let webhook = serde_json::json!({"name": name, "clientConfig": client, "rules": [{}]});
        Self::new(serde_json::from_value(webhook).unwrap()).unwrap()
    }

    pub fn calls(&self, kind: RouteKind) -> bool {
        self.route.is_some_and(|route| route.kind == kind)
    }

    /// Whether it is called for a new object, as far as its rules and selectors say. `resource` is
    /// a kind's plural.
    pub fn selects(&self, resource: &str, namespace: &Labels, object: &Labels) -> bool {
        let has = |list: &Option<Vec<String>>, item: &str| {
            list.iter().flatten().any(|one| one == item || one == "*")
        };
        let matches = |selector: &LabelSelector, labels| {
            Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
        };
        let mut rules = self.rules.iter();
        rules.any(|rule| has(&rule.operations, "CREATE") && has(&rule.resources, resource))
            && matches(&self.namespaces, namespace)
            && matches(&self.objects, object)
    }

    /// The namespaces that it leaves out by name.
    pub(super) fn excluded_namespaces(&self) -> BTreeSet<String> {
        let expressions = self.namespaces.match_expressions.iter().flatten();
        expressions
            .filter(|one| one.key == "kubernetes.io/metadata.name" && one.operator == "NotIn")
            .flat_map(|one| one.values.iter().flatten().cloned())
            .collect()
    }
}

/// The name that the API server expects in the certificate.
fn host(client: &WebhookClientConfig) -> Option<String> {
    if let Some(service) = &client.service {
        return Some(format!("{}.{}.svc", service.name, service.namespace));
    }
    let url = url::Url::parse(client.url.as_ref()?).ok()?;
    Some(url.host_str()?.trim_matches(['[', ']']).to_owned())
}

pub fn read_registration<'a>(
    kind: Kind,
    meta: &ObjectMeta,
    webhooks: impl Iterator<Item = (&'a String, &'a WebhookClientConfig)>,
) -> Registration {
    let annotation = |key| {
        meta.annotations
            .as_ref()
            .and_then(|annotations| annotations.get(key))
            .map_or("", String::as_str)
    };
    // Entries nearly always share one bundle.
    let mut parsed = BTreeMap::new();
    let entry = |(name, client): (&String, &'a WebhookClientConfig)| {
        let pem = client
            .ca_bundle
            .as_ref()
            .map_or(&[][..], |bundle| &bundle.0);
        let bundle: &Vec<Cert> = parsed.entry(pem).or_insert_with(|| Cert::parse_bundle(pem));
        bundle::Entry {
            name: name.clone(),
            host: host(client).unwrap_or_default(),
            bundle: bundle.clone(),
        }
    };
    Registration {
        kind,
        title: kind.title(meta.name.as_deref().unwrap_or_default()),
        resource_version: meta.resource_version.clone().unwrap_or_default(),
        entries: webhooks.map(entry).collect(),
        published: serde_json::from_str(annotation(PUBLISHED)).unwrap_or_default(),
        revoked: annotation(REVOKED)
            .split(',')
            .map(str::trim)
            .filter(|key| !key.is_empty())
            .map(String::from)
            .collect(),
    }
}
