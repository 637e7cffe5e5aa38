//! Finds the chart's installations and the operator's. What cannot be read hides nothing else.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use futures::future::join_all;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::ListParams;
use kube::{Resource, ResourceExt};
use serde::Deserialize;

use super::entries::Configuration;
use super::settings::{AGENT_CONFIG, AGENT_CONFIG_KEY};
use super::{Entry, Installation, Launch, OPERATOR_CONFIGURATION, Settings, read_registration};
use crate::config::add_exceptions;
use crate::k8s::{Cluster, Lean, Read, for_each, readable};
use crate::pki::bundle::{Kind, Registration};
use crate::policy::{Registered, WORKLOAD_TYPE};

const NAME_LABEL: &str = "app.kubernetes.io/name";
const CHART: &str = "nvca-webhook";

pub struct Survey {
    pub installations: Vec<Installation>,
    /// Whether the webhook configurations could be listed.
    pub configurations: Read<()>,
    /// Whether the Deployments could, which show an installation that has lost its configurations.
    pub deployments: Read<()>,
    /// Whether anyone's webhook calls the route that a chart registers only on request.
    pub validates_instance_type: Read<bool>,
}

/// An installation, as far as the lists show it.
#[derive(Default)]
struct Sighting {
    namespace: String,
    service: String,
    registrations: Vec<Registration>,
    entries: Vec<Entry>,
}

impl Survey {
    /// With a namespace, Deployments are looked for there alone.
    pub async fn read(cluster: &Cluster, namespace: Option<&str>) -> Self {
        let (mutating, validating, deployments) = tokio::join!(
            configurations::<MutatingWebhookConfiguration>(cluster),
            configurations::<ValidatingWebhookConfiguration>(cluster),
            deployments(cluster, namespace),
        );
        let mut sightings = BTreeMap::new();
        // Helm makes both in one namespace, so a Deployment of that name is the configurations' own.
        for (namespace, name) in deployments.iter().flatten() {
            let sighting = Sighting {
                namespace: namespace.clone(),
                service: name.clone(),
                ..Sighting::default()
            };
            sightings.entry(name.clone()).or_insert(sighting);
        }
        for (kind, listed) in [(Kind::Mutating, &mutating), (Kind::Validating, &validating)] {
            for configuration in listed.iter().flatten() {
                add_configuration(&mut sightings, kind, configuration);
            }
        }
        let completed = sightings
            .into_iter()
            .map(|(name, sighting)| complete(cluster, name, sighting));
        let validates_instance_type = validating.map(|listed| {
            let webhooks = listed
                .into_iter()
                .flat_map(|configuration| configuration.webhooks);
            let mut routes = webhooks.filter_map(|webhook| Entry::new(webhook)?.route);
            routes.any(|route| route.registered == Registered::OnRequest)
        });
        Self {
            installations: join_all(completed).await.into_iter().flatten().collect(),
            configurations: mutating.and(validates_instance_type.clone()).map(drop),
            deployments: deployments.map(drop),
            validates_instance_type,
        }
    }

    pub fn operators(&self) -> anyhow::Result<&Installation> {
        if let Err(cause) = &self.configurations {
            bail!("cannot list the webhook configurations: {cause}");
        }
        let mut all = self.installations.iter();
        all.find(|one| one.is_operators()).context(
            "found no NVCA operator here: it has a Deployment and webhook configurations named nvca; check the context",
        )
    }

    /// The installations, narrowed by what is given. There is at least one.
    pub fn pick(
        &self,
        name: Option<&str>,
        namespace: Option<&str>,
    ) -> anyhow::Result<Vec<&Installation>> {
        if let Err(cause) = &self.configurations {
            bail!("cannot list the webhook configurations: {cause}");
        }
        let picked = Vec::from_iter(self.installations.iter().filter(|installation| {
            name.is_none_or(|name| name == installation.name)
                && namespace.is_none_or(|namespace| namespace == installation.namespace)
        }));
        if picked.is_empty() {
            bail!(
                "found no webhook configuration or Deployment of the nvca-webhook chart or of an NVCA \
                 operator; check the context, --name and --namespace"
            );
        }
        Ok(picked)
    }
}

async fn configurations<K: Resource<DynamicType = ()>>(
    cluster: &Cluster,
) -> Read<Vec<Configuration>> {
    #[derive(Deserialize)]
    struct List {
        items: Option<Vec<Configuration>>,
    }
    let request = kube::core::Request::new(K::url_path(&(), None)).list(&ListParams::default());
    let list: List = readable(cluster.client.request(readable(request)?).await)?;
    Ok(list.items.unwrap_or_default())
}

fn add_configuration(
    sightings: &mut BTreeMap<String, Sighting>,
    kind: Kind,
    configuration: &Configuration,
) {
    let Configuration { metadata, webhooks } = configuration;
    let name = metadata.name.clone().unwrap_or_default();
    let label = metadata.labels.as_ref().and_then(|all| all.get(NAME_LABEL));
    if name != OPERATOR_CONFIGURATION && label.is_none_or(|label| label != CHART) {
        return;
    }
    if let Some(service) = webhooks
        .iter()
        .find_map(|one| one.client_config.service.as_ref())
    {
        let sighting = sightings.entry(name.clone()).or_default();
        sighting.namespace.clone_from(&service.namespace);
        sighting.service.clone_from(&service.name);
    }
    // Entries that call a URL do not say where their server runs.
    if let Some(sighting) = sightings.get_mut(&name) {
        let clients = webhooks.iter().map(|one| (&one.name, &one.client_config));
        sighting
            .registrations
            .push(read_registration(kind, metadata, clients));
        sighting
            .entries
            .extend(webhooks.iter().cloned().filter_map(Entry::new));
    }
}

/// The namespace and name of each Deployment with an installation's labels.
async fn deployments(
    cluster: &Cluster,
    namespace: Option<&str>,
) -> Read<BTreeSet<(String, String)>> {
    let api = namespace.map_or_else(
        || cluster.all::<Lean<Deployment>>(),
        |name| cluster.within(name),
    );
    let selector = format!("{NAME_LABEL} in ({CHART},{OPERATOR_CONFIGURATION})");
    let mut found = BTreeSet::new();
    let listed = for_each(api, ListParams::default().labels(&selector), |deployment| {
        let label = |key| deployment.labels().get(key).map(String::as_str);
        let name = deployment.name_any();
        let is_one = match name == OPERATOR_CONFIGURATION {
            true => label("app.kubernetes.io/managed-by") == Some("nvca-operator"),
            false => label(NAME_LABEL) == Some(CHART),
        };
        if is_one {
            found.insert((deployment.namespace().unwrap_or_default(), name));
        }
    });
    readable(listed.await)?;

    // A tenant's Deployment can carry any name, label and annotation.
    let homes = BTreeSet::from_iter(found.iter().map(|(namespace, _)| namespace.clone()));
    let functions = function_namespaces(cluster, &homes).await?;
    found.retain(|(namespace, _)| !functions.contains(namespace));
    Ok(found)
}

/// Those of `names` that are functions'.
async fn function_namespaces(
    cluster: &Cluster,
    names: &BTreeSet<String>,
) -> Read<BTreeSet<String>> {
    /// A few are read one by one, which is quicker and takes no right to list.
    const FEW: usize = 8;
    let api = cluster.all::<Lean<Namespace>>();
    let mut functions = BTreeSet::new();
    let mut note = |namespace: Lean<Namespace>| {
        if namespace.labels().contains_key(WORKLOAD_TYPE) {
            functions.insert(namespace.name_any());
        }
    };
    if names.len() > FEW {
        readable(for_each(api, ListParams::default().labels(WORKLOAD_TYPE), note).await)?;
        return Ok(functions);
    }
    for namespace in join_all(names.iter().map(|name| api.get(name))).await {
        note(readable(namespace)?);
    }
    Ok(functions)
}

/// `None` for a Deployment that only has the chart's label.
async fn complete(cluster: &Cluster, name: String, sighting: Sighting) -> Option<Installation> {
    let Sighting {
        namespace,
        service,
        registrations,
        entries,
    } = sighting;
    let launch = readable(read_launch(cluster, &namespace, &name).await);
    let settings = match &launch {
        Err(cause) => Err(cause.clone()),
        Ok(launch) if name == OPERATOR_CONFIGURATION => {
            readable(agent_settings(cluster, &namespace, launch).await)
        }
        Ok(launch) if registrations.is_empty() && !names_itself(launch, &name) => return None,
        Ok(launch) => readable(chart_settings(cluster, &namespace, launch).await),
    };
    Some(Installation {
        name,
        namespace,
        service,
        registrations,
        entries,
        launch,
        settings,
    })
}

fn names_itself(launch: &Launch, name: &str) -> bool {
    let file = launch
        .chart_file
        .as_deref()
        .and_then(|text| crate::config::parse(text).ok());
    file.is_some_and(|file| file["installation"]["name"] == name)
}

/// Either of the rights `get` and `list` is enough.
async fn read_launch(cluster: &Cluster, namespace: &str, name: &str) -> kube::Result<Launch> {
    let api = cluster.within::<Deployment>(namespace);
    let deployment = match api.get(name).await {
        Err(kube::Error::Api(refusal)) if refusal.code == 403 => {
            let listed = api
                .list(&ListParams::default().fields(&format!("metadata.name={name}")))
                .await;
            let found = listed.ok().and_then(|mut list| list.items.pop());
            found.ok_or(kube::Error::Api(refusal))?
        }
        other => other?,
    };
    Ok(Launch::of(&deployment))
}

/// The chart keeps a long list of exceptions in ConfigMaps, each named as its file and its one key.
async fn chart_settings(
    cluster: &Cluster,
    namespace: &str,
    launch: &Launch,
) -> anyhow::Result<Settings> {
    let settings = Settings::of_chart(launch)?;
    if settings.policy().guard.exception_files.is_empty() {
        return Ok(settings);
    }
    let Settings { mut source, config } = settings;
    for path in &config.policy.guard.exception_files {
        let name = path.rsplit('/').next().unwrap_or_default();
        let place = || format!("the guard's exceptions in the ConfigMap {name}");
        let found = cluster
            .within::<ConfigMap>(namespace)
            .get(name)
            .await
            .with_context(place)?;
        let text = found
            .data
            .unwrap_or_default()
            .remove(name)
            .unwrap_or_default();
        add_exceptions(&mut source.file, &text).with_context(place)?;
    }
    source.read()
}

async fn agent_settings(
    cluster: &Cluster,
    namespace: &str,
    launch: &Launch,
) -> anyhow::Result<Settings> {
    let place = || format!("the ConfigMap {AGENT_CONFIG}");
    let text = read_agent_config(cluster, namespace).await?;
    let text = text.with_context(|| place() + " does not exist")?;
    Settings::of_agent(Some(&text), launch).with_context(place)
}

/// The agent's config file. `None` if there is no such ConfigMap.
pub(super) async fn read_agent_config(
    cluster: &Cluster,
    namespace: &str,
) -> kube::Result<Option<String>> {
    let found = cluster
        .within::<ConfigMap>(namespace)
        .get_opt(AGENT_CONFIG)
        .await?;
    Ok(found.map(|map| {
        map.data
            .unwrap_or_default()
            .remove(AGENT_CONFIG_KEY)
            .unwrap_or_default()
    }))
}
