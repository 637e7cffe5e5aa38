//! Whether the server may still run its watches.
use k8s_openapi::Resource;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, Pod, Secret};

use super::{Findings, helm_upgrade};
use crate::config::{Config, ProxySource, Source};
use crate::finding::Id;
use crate::installation::Installation;
use crate::k8s::Read;
use crate::policy::METADATA_CONFIG_MAP;
use crate::proxy::Part;

/// The verbs that the server's account lacks for a watch.
pub struct Refused {
    pub watched: Watched,
    pub verbs: Vec<&'static str>,
}

/// One of the server's watches, under its name in the log and in `nvca_webhook_watch_healthy`.
#[derive(Clone)]
pub struct Watched {
    watch: &'static str,
    pub objects: ResourceAttributes,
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
pub fn watches(installation: &Installation, config: &Config) -> Vec<Watched> {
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

pub fn judge(installation: &Installation, refusals: &Read<Vec<Refused>>, findings: &mut Findings) {
    let refusals = match refusals {
        Ok(refusals) => refusals,
        Err(cause) => {
            return findings.warning(
                Id::Permissions,
                format!("cannot check the server's permissions: {cause}"),
            );
        }
    };
    let account = installation
        .launch
        .as_ref()
        .map_or("", |launch| &launch.account);
    for Refused { watched, verbs } in refusals {
        let message = format!(
            "the watch {} fails: the ServiceAccount {account} may not {} {}",
            watched.watch,
            verbs.join(" or "),
            watched.describe()
        );
        findings.problem(Id::Permissions, message, helm_upgrade(installation));
    }
}
