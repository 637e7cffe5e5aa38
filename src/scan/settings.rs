//! The settings in force, and what the user proposes on top of them.

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::check::{self, Live, Options};
use crate::config::{self, Config, Env};
use crate::facts::agent_config::{AGENT_CONFIG, AGENT_CONFIG_KEY};
use crate::facts::chart_file;
use crate::policy::AGENT_NAMESPACE;
use crate::policy::guard::{Mode, Rule};
use crate::policy::registration::is_function;
use crate::policy::settings::Policy;

/// The sections of the chart's values that bear on a verdict.
const SECTIONS: [&str; 5] = ["guard", "agent", "cluster", "webhook", "nvcaRoutes"];

#[derive(Default)]
pub struct Proposal {
    /// Files of chart values, each with its name.
    pub values: Vec<(String, Value)>,
    pub flags: Vec<String>,
    pub attributes: Vec<String>,
    pub enforce_guard: bool,
    pub agent_namespace: Option<String>,
}

pub struct Settings {
    /// With the guard off: it serves to show what NVCA's rules do to a pod today.
    pub in_force: Policy,
    /// With `warn` turned into `enforce`, so that findings are those that enforcing would bring.
    pub proposed: Policy,
    /// The rules that would only warn.
    pub warning_rules: Vec<Rule>,
    pub changes_nvca: bool,
    pub validates_instance_type: bool,
    pub were_found: bool,
    /// Where all this came from, and what was made of the proposal.
    pub sources: Vec<String>,
}

/// An installation of our chart.
struct Release {
    place: String,
    file: Value,
    policy: Policy,
}

impl Settings {
    pub fn read(live: &Live, proposal: &Proposal) -> anyhow::Result<Self> {
        let releases = releases(live)?;
        let mut sources = Vec::new();
        let guarding = releases.iter().find(|release| release.policy.guard.is_on());
        let guarding = guarding.or(releases.first());
        let agent_namespace = match (&proposal.agent_namespace, guarding) {
            (Some(given), _) => given,
            (None, Some(release)) => &release.policy.guard.agent_namespace,
            (None, None) => AGENT_NAMESPACE,
        };

        let serving = releases.iter().find(|release| release.policy.nvca.enabled);
        let (file, source) = match (serving, agent_config(live, agent_namespace)?) {
            (Some(release), _) => (Some(release.file.clone()), release.place.clone()),
            (None, Some(file)) => (
                Some(file),
                format!("the ConfigMap {agent_namespace}/{AGENT_CONFIG}"),
            ),
            (None, None) => {
                let source = format!(
                    "no one, as {agent_namespace} has no {AGENT_CONFIG} (--agent-namespace)"
                );
                (None, source)
            }
        };
        sources.push(format!(
            "NVCA's flags and attributes are as set by {source}"
        ));
        let were_found = file.is_some();
        let mut file = file.unwrap_or(json!({"agent": {}}));
        file["guard"] = json!({});
        let in_force = resolve(&file, Vec::new(), Vec::new())?.policy;

        if let Some(release) = guarding {
            file["guard"] = release.file["guard"].clone();
            let mode = release.policy.guard.mode.name();
            sources.push(format!("the guard's mode is {mode} in {}", release.place));
        }
        file["nvcaRoutes"] = json!({"validateInstanceType": live.validates_instance_type()?});
        let mut flags = Vec::new();
        let mut attributes = Vec::new();
        let mut changes_nvca = !proposal.flags.is_empty() || !proposal.attributes.is_empty();
        for (name, values) in &proposal.values {
            let mut values = relevant_sections(values).with_context(|| name.clone())?;
            changes_nvca |= ["agent", "cluster", "webhook"]
                .iter()
                .any(|key| values.get(key).is_some());
            if serving.is_none() && values["nvcaRoutes"]["enabled"] != true {
                // The chart's defaults are empty lists, which must not wipe out the operator's.
                let (more_flags, more_attributes) = Config::lists(&values)?;
                if !more_flags.is_empty() || !more_attributes.is_empty() {
                    sources.push(format!(
                        "the flags and attributes of {name} are added to the operator's"
                    ));
                }
                flags.extend(more_flags);
                attributes.extend(more_attributes);
                values = json!({"guard": values.get("guard").unwrap_or(&json!({}))});
            }
            json_patch::merge(&mut file, &values);
        }
        if proposal.enforce_guard {
            json_patch::merge(
                &mut file,
                &json!({"guard": {"mode": "enforce", "rules": null}}),
            );
            sources.push("every rule of the guard is enforced (--guard)".into());
        }
        flags.extend(proposal.flags.iter().cloned());
        attributes.extend(proposal.attributes.iter().cloned());
        let resolved = resolve(&file, flags, attributes)?;
        sources.extend(resolved.warnings);

        let mut proposed = resolved.policy;
        let only_warns = |rule: &Rule| proposed.guard.mode_of(*rule) == Mode::Warn;
        let warning_rules = Vec::from_iter(Rule::ALL.into_iter().filter(only_warns));
        let enforced = warning_rules.iter().map(|rule| (*rule, Mode::Enforce));
        proposed.guard.rules.extend(enforced);
        Ok(Self {
            in_force,
            proposed,
            warning_rules,
            changes_nvca,
            validates_instance_type: resolved.validates_instance_type,
            were_found,
            sources,
        })
    }
}

fn resolve(
    file: &Value,
    flags: Vec<String>,
    attributes: Vec<String>,
) -> anyhow::Result<check::Settings> {
    check::Settings::new(&Options {
        config: Some(file.clone()),
        flags,
        attributes,
        ..Options::default()
    })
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
    // The rest of this section is about the registration, and no setting of the server.
    if let Some(Value::Object(routes)) = sections.get_mut("nvcaRoutes") {
        routes.retain(|key, _| key == "enabled" || key == "validateInstanceType");
    }
    Ok(sections.into())
}

fn releases(live: &Live) -> anyhow::Result<Vec<Release>> {
    let params = ListParams::default().labels("app.kubernetes.io/name=nvca-webhook");
    let deployments =
        live.read(async |cluster| Ok(cluster.all::<Deployment>().list(&params).await?));
    let mut releases = Vec::new();
    for deployment in deployments.context("cannot list deployments")? {
        let namespace = deployment.namespace().unwrap_or_default();
        // A tenant's Deployment can carry any label and annotation.
        let home = live.read(async |cluster| {
            Ok(cluster.all::<Namespace>().get_metadata(&namespace).await?)
        })?;
        if is_function(home.labels()) {
            continue;
        }
        let place = format!("the Deployment {namespace}/{}", deployment.name_any());
        let Some(text) = chart_file(&deployment) else {
            continue;
        };
        let file = config::parse(text).with_context(|| place.clone())?;
        let config = Config::new(&file, &Env::new()).with_context(|| place.clone())?;
        releases.push(Release {
            place,
            file,
            policy: config.policy,
        });
    }
    Ok(releases)
}

fn agent_config(live: &Live, namespace: &str) -> anyhow::Result<Option<Value>> {
    let place = format!("the ConfigMap {namespace}/{AGENT_CONFIG}");
    let found = live.read(async |cluster| {
        Ok(cluster
            .within::<ConfigMap>(namespace)
            .get_opt(AGENT_CONFIG)
            .await?)
    });
    let Some(config_map) = found.with_context(|| format!("cannot read {place}"))? else {
        return Ok(None);
    };
    let text = config_map.data.unwrap_or_default().remove(AGENT_CONFIG_KEY);
    match config::parse(&text.unwrap_or_default()).with_context(|| place.clone())? {
        Value::Null => bail!("{place} has no {AGENT_CONFIG_KEY}"),
        file => Ok(Some(file)),
    }
}
