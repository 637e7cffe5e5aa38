//! Whether the server may still run its watches.
//!
//! A replica that has lost its permissions cannot report that, because reporting takes one too, and
//! a watch that is already open goes on for minutes. So the API server is asked, with
//! SubjectAccessReviews, which it answers and does not store.

use futures::future::try_join_all;
use k8s_openapi::Resource;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, Pod, Secret};
use kube::api::PostParams;

use super::Findings;
use crate::admission::account_user;
use crate::config::{Config, ProxySource, Source};
use crate::finding::Id;
use crate::installation::Installation;
use crate::k8s::{Cluster, readable};
use crate::policy::METADATA_CONFIG_MAP;
use crate::proxy::Part;

/// One of the server's watches, under its name in the log and in `nvca_webhook_watch_healthy`.
struct Watched {
    watch: &'static str,
    objects: ResourceAttributes,
}

impl Watched {
    fn all<K: Resource>(watch: &'static str) -> Self {
        let objects = ResourceAttributes {
            group: Some(K::GROUP.into()),
            resource: Some(K::URL_PATH_SEGMENT.into()),
            ..Default::default()
        };
        Self { watch, objects }
    }

    fn named(mut self, name: &str) -> Self {
        self.objects.name = Some(name.into());
        self
    }

    fn within(mut self, namespace: &str) -> Self {
        self.objects.namespace = Some(namespace.into());
        self
    }

    /// Such as `secrets named ca in nvca-webhook`.
    fn describe(&self) -> String {
        let mut text = self.objects.resource.clone().unwrap_or_default();
        if let Some(name) = &self.objects.name {
            text += &format!(" named {name}");
        }
        if let Some(namespace) = &self.objects.namespace {
            text += &format!(" in {namespace}");
        }
        text
    }
}

/// The watches that admissions depend on.
fn watches(installation: &Installation, config: &Config) -> Vec<Watched> {
    let name = &installation.name;
    let home = &installation.namespace;
    let own_secret = |watch, name: &str| Watched::all::<Secret>(watch).named(name).within(home);
    let mut watches = vec![
        Watched::all::<Lease>("leases").within(home),
        Watched::all::<MutatingWebhookConfiguration>("mutating-configuration").named(name),
        Watched::all::<ValidatingWebhookConfiguration>("validating-configuration").named(name),
    ];
    watches.extend(match &config.tls.source {
        Some(Source::Managed(_)) => Some(own_secret("ca-secret", &format!("{name}-ca"))),
        Some(Source::Secret(secret)) => Some(own_secret("certificate-secret", &secret.name)),
        Some(Source::CertManager(_)) => {
            Some(own_secret("certificate-secret", &format!("{name}-cert")))
        }
        Some(Source::Files { .. }) | None => None,
    });
    if config.policy.nvca.enabled {
        watches.push(Watched::all::<Node>("nodes"));
        watches.push(Watched::all::<ConfigMap>("metadata").named(METADATA_CONFIG_MAP));
    }
    if config.policy.guard.is_on() {
        watches.push(Watched::all::<Namespace>("guard-namespaces"));
    }
    let Some(proxy) = &config.proxy else {
        return watches;
    };
    watches.extend([
        Watched::all::<Namespace>("namespaces"),
        Watched::all::<Pod>("injected-pods"),
        Watched::all::<ConfigMap>("proxy-config-maps").named(Part::Variables.name()),
        Watched::all::<ConfigMap>("proxy-ca-config-maps").named(Part::Trust.name()),
        Watched::all::<Secret>("proxy-secrets").named(Part::Credentials.name()),
    ]);
    if let ProxySource::Static(fixed) = &proxy.source {
        let credentials = fixed.credentials_secret.iter();
        watches.extend(credentials.map(|name| own_secret("proxy-credentials", name)));
        watches.extend(fixed.trusted_ca.iter().map(|name| {
            Watched::all::<ConfigMap>("proxy-trusted-ca")
                .named(name)
                .within(home)
        }));
    }
    watches
}

pub async fn examine(installation: &Installation, cluster: &Cluster, findings: &Findings) {
    let (Ok(launch), Ok(settings)) = (&installation.launch, &installation.settings) else {
        return;
    };
    let account = &launch.account;
    let namespace = &installation.namespace;
    let watches = watches(installation, &settings.config);
    let reviews = watches
        .iter()
        .map(|watched| refused_verbs(cluster, namespace, account, watched));
    let refusals = match readable(try_join_all(reviews).await) {
        Ok(refusals) => refusals,
        Err(cause) => {
            return findings.warning(
                Id::Permissions,
                format!("cannot check the server's permissions: {cause}"),
            );
        }
    };
    for (watched, verbs) in watches.iter().zip(refusals) {
        if !verbs.is_empty() {
            findings.problem(
                Id::Permissions,
                format!(
                    "the watch {} fails: the ServiceAccount {account} may not {} {}; \
                 helm upgrade restores the chart's roles and bindings",
                    watched.watch,
                    verbs.join(" or "),
                    watched.describe()
                ),
            );
        }
    }
}

async fn refused_verbs(
    cluster: &Cluster,
    namespace: &str,
    account: &str,
    watched: &Watched,
) -> kube::Result<Vec<&'static str>> {
    let mut refused = Vec::new();
    for verb in ["list", "watch"] {
        let spec = SubjectAccessReviewSpec {
            user: Some(account_user(namespace, account)),
            groups: Some(vec![
                "system:authenticated".into(),
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{namespace}"),
            ]),
            resource_attributes: Some(ResourceAttributes {
                verb: Some(verb.into()),
                ..watched.objects.clone()
            }),
            ..Default::default()
        };
        let review = SubjectAccessReview {
            spec,
            ..Default::default()
        };
        let answer = cluster
            .all()
            .create(&PostParams::default(), &review)
            .await?;
        if !answer.status.is_some_and(|status| status.allowed) {
            refused.push(verb);
        }
    }
    Ok(refused)
}
