//! The settings that a new pod meets, over all installations, and what a user proposes on top.

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::list::read_agent_config;
use super::settings::{AGENT_CONFIG, Source};
use super::{Installation, Settings, Survey};
use crate::config::{Config, Env};
use crate::k8s::Cluster;
use crate::policy::settings::{parse_attribute, parse_flag};
use crate::policy::{AGENT_NAMESPACE, ATTRIBUTES, FLAGS, RouteKind, unknown_name};

/// The sections of the chart's values that bear on a verdict.
const SECTIONS: [&str; 5] = ["guard", "agent", "cluster", "webhook", "nvcaRoutes"];

/// NVCA's rules as whoever serves them has them, with the guard and the proxy of our chart.
pub struct InForce {
    pub settings: Settings,
    /// Whether anyone's settings of NVCA's rules were found.
    pub were_found: bool,
    /// Where they came from, in sentences.
    pub sources: Vec<String>,
    is_chart_serving: bool,
}

/// What a command line adds.
#[derive(Clone, Default)]
pub struct Changes {
    pub flags: Vec<String>,
    pub attributes: Vec<String>,
    /// Every rule of the guard is enforced. Its exceptions stay.
    pub enforce_guard: bool,
    pub validate_instance_type: bool,
}

impl Settings {
    /// With NVCA's routes on: a release may have them off because an operator serves them.
    pub fn changed(&self, changes: &Changes) -> anyhow::Result<Self> {
        changes.refuse_unknown_names()?;
        let mut source = self.source.clone();
        source.add_lists(changes);
        source.proposed.serves_nvca = true;
        source.proposed.enforces_guard |= changes.enforce_guard;
        source.routes.validates_instance_type |= changes.validate_instance_type;
        source.read()
    }
}

impl Source {
    fn add_lists(&mut self, changes: &Changes) {
        self.proposed.flags.extend_from_slice(&changes.flags);
        self.proposed
            .attributes
            .extend_from_slice(&changes.attributes);
    }
}

impl Changes {
    /// In the server a slip is only a warning; here it would be a false all-clear.
    fn refuse_unknown_names(&self) -> anyhow::Result<()> {
        let flags = self.flags.iter().map(|flag| (parse_flag(flag).0, FLAGS));
        let attributes = self
            .attributes
            .iter()
            .map(|entry| (parse_attribute(entry).0, ATTRIBUTES));
        match flags
            .chain(attributes)
            .find_map(|(name, known)| unknown_name(name, known))
        {
            Some(advice) => bail!(advice),
            None => Ok(()),
        }
    }
}

impl InForce {
    /// `agent_namespace` says where `agent-config` is, if no installation does.
    pub async fn read(
        cluster: &Cluster,
        survey: &Survey,
        agent_namespace: Option<&str>,
    ) -> anyhow::Result<Self> {
        if let Err(cause) = &survey.deployments {
            bail!("cannot list deployments: {cause}");
        }
        let mut releases = Vec::new();
        for release in survey
            .installations
            .iter()
            .filter(|one| !one.is_operators() && one.launch.is_ok())
        {
            let settings = release.settings.as_ref();
            releases.push((
                release,
                settings.map_err(|cause| anyhow!("{}: {cause}", place(release)))?,
            ));
        }
        let find =
            |has: fn(&Config) -> bool| releases.iter().find(|(_, settings)| has(&settings.config));
        let serving = find(|config| config.policy.nvca.enabled);
        let guarding = find(|config| config.policy.guard.is_on()).or(releases.first());

        let operators = survey.installations.iter().find(|one| one.is_operators());
        let namespace = agent_namespace
            .or(operators.map(|one| one.namespace.as_str()))
            .or(guarding.map(|(_, settings)| settings.policy().guard.agent_namespace.as_str()))
            .unwrap_or(AGENT_NAMESPACE);
        let (found, setter) = match serving {
            Some((release, settings)) => (Some(settings.source.clone()), place(release)),
            None => agents(cluster, namespace, operators).await?,
        };
        let were_found = found.is_some();
        let mut source = found.unwrap_or(Source {
            file: json!({}),
            ..Source::default()
        });
        let mut sources = vec![format!(
            "NVCA's flags and attributes are as set by {setter}"
        )];
        if let Some((release, settings)) = guarding {
            source.copy_section("guard", &settings.source)?;
            let mode = settings.policy().guard.mode.name();
            sources.push(format!("the guard's mode is {mode} in {}", place(release)));
        }
        if let Some((_, settings)) = find(|config| config.proxy.is_some()) {
            source.copy_section("proxy", &settings.source)?;
        }
        let server = serving.map(|(release, _)| *release).or(operators);
        let mut entries = server.into_iter().flat_map(|server| &server.entries);
        if let Some(limits) = entries.find(|entry| entry.calls(RouteKind::Limits)) {
            source.routes.excluded_namespaces = limits.excluded_namespaces();
        }
        source.routes.validates_instance_type = survey.validates_instance_type == Ok(true);
        Ok(Self {
            settings: source.read()?,
            were_found,
            sources,
            is_chart_serving: serving.is_some(),
        })
    }

    /// With files of the chart's values on top, each under its name. Also says whether they change
    /// any setting of NVCA's rules.
    pub fn with_values(&mut self, files: &[(String, Value)]) -> anyhow::Result<(Settings, bool)> {
        let mut source = self.settings.source.clone();
        let mut changes_nvca = false;
        for (name, values) in files {
            let mut values = relevant_sections(values).with_context(|| name.clone())?;
            changes_nvca |= SECTIONS[1..]
                .iter()
                .any(|section| values.get(section).is_some());
            if !self.is_chart_serving && values["nvcaRoutes"]["enabled"] != true {
                // The chart's defaults are empty lists, which must not wipe out the operator's.
                let (flags, attributes) = Config::lists(&values, &Env::new())?;
                if !flags.is_empty() || !attributes.is_empty() {
                    self.sources.push(format!(
                        "the flags and attributes of {name} are added to the operator's"
                    ));
                }
                let added = Changes {
                    flags,
                    attributes,
                    ..Changes::default()
                };
                added.refuse_unknown_names()?;
                source.add_lists(&added);
                values = json!({"guard": values.get("guard").unwrap_or(&json!({}))});
            }
            json_patch::merge(&mut source.file, &values);
            source.take_chart_values().with_context(|| name.clone())?;
        }
        Ok((source.read()?, changes_nvca))
    }
}

fn place(release: &Installation) -> String {
    format!("the Deployment {}/{}", release.namespace, release.name)
}

/// The agent's settings if it has any, and who sets them.
async fn agents(
    cluster: &Cluster,
    namespace: &str,
    operators: Option<&Installation>,
) -> anyhow::Result<(Option<Source>, String)> {
    let place = format!("the ConfigMap {namespace}/{AGENT_CONFIG}");
    let operators = operators.filter(|one| one.namespace == namespace);
    if let Some(Ok(settings)) = operators.map(|one| &one.settings) {
        return Ok((Some(settings.source.clone()), place));
    }
    let text = read_agent_config(cluster, namespace).await;
    let Some(text) = text.with_context(|| format!("cannot read {place}"))? else {
        return Ok((
            None,
            format!("no one, as {namespace} has no {AGENT_CONFIG} (--agent-namespace)"),
        ));
    };
    let launch = operators
        .and_then(|one| one.launch.clone().ok())
        .unwrap_or_default();
    let settings = Settings::of_agent(Some(&text), &launch).with_context(|| place.clone())?;
    Ok((Some(settings.source), place))
}

fn relevant_sections(values: &Value) -> anyhow::Result<Value> {
    let mut sections = values.as_object().cloned().unwrap_or_default();
    sections.retain(|name, _| SECTIONS.contains(&name.as_str()));
    ensure!(
        !sections.is_empty(),
        "it has none of the chart's values that bear on a verdict: {}",
        SECTIONS.join(", ")
    );
    for (name, section) in &sections {
        ensure!(
            section.is_object() || section.is_null(),
            "{name} must be a section of keys"
        );
    }
    Ok(sections.into())
}
