//! A server's settings: its file and its variables, read as the server itself reads them.
//!
//! The environment of the process that asks plays no part, so a result is the same on every machine.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::Launch;
use super::launch::CHART_ANNOTATION;
use crate::config::{self, Config, Env, OUR_SECTIONS, Proposed, variable_name};
use crate::policy::settings::{Policy, Unfollowed};
use crate::policy::{Registered, Route, agent_config};

pub(super) const AGENT_CONFIG: &str = "agent-config";
pub(super) const AGENT_CONFIG_KEY: &str = "config.yaml";

/// A config file has at least one of these, or of our own.
const AGENT_SECTIONS: [&str; 3] = ["agent", "cluster", "webhook"];

pub struct Settings {
    pub(super) source: Source,
    pub config: Config,
}

/// All that settings are made from.
#[derive(Clone, Default)]
pub(super) struct Source {
    pub file: Value,
    pub env: Env,
    pub proposed: Proposed,
    pub routes: Routes,
}

/// What is decided by the registration, of which a server knows nothing.
#[derive(Clone, Default)]
pub struct Routes {
    pub validates_instance_type: bool,
    /// NVCA's routes are not called in these.
    pub excluded_namespaces: BTreeSet<String>,
}

impl Routes {
    pub fn calls(&self, route: &Route, namespace: &str) -> bool {
        let is_excluded = self.excluded_namespaces.contains(namespace);
        match route.registered {
            Registered::WithNvca => !is_excluded,
            Registered::OnRequest => self.validates_instance_type && !is_excluded,
            Registered::WithItsFeature => true,
            Registered::Never => false,
        }
    }
}

impl Settings {
    /// Those of the server in the agent's pod. `text` is the file in the ConfigMap `agent-config`.
    pub fn of_agent(text: Option<&str>, launch: &Launch) -> anyhow::Result<Self> {
        let file = config::parse(text.unwrap_or_default())?;
        // An empty file would turn every enforcement off, and no operator writes one.
        ensure!(
            !file.is_null(),
            "its key {AGENT_CONFIG_KEY} is absent or empty"
        );
        let mut settings = Source::launched(file, launch).read()?;
        if launch.checks_provenance {
            settings
                .config
                .policy
                .nvca
                .unfollowed
                .push(Unfollowed::UtilsProvenance);
        }
        Ok(settings)
    }

    pub fn of_chart(launch: &Launch) -> anyhow::Result<Self> {
        let text = launch.chart_file.as_ref();
        let text =
            text.with_context(|| format!("the pods have no annotation {CHART_ANNOTATION}"))?;
        Source::launched(config::parse(text)?, launch).read()
    }

    /// What `--config` names: the agent's config file, a release's, or an NVCFBackend.
    pub fn of_option(given: Option<&Value>) -> anyhow::Result<Self> {
        const EXPECTED: &str = "--config takes the agent's config file or an NVCFBackend";
        let mut source = Source {
            file: json!({}),
            ..Source::default()
        };
        match given {
            None => {}
            Some(backend) if backend["kind"] == "NVCFBackend" => {
                (source.file, source.proposed.storage_class) = agent_config(backend);
            }
            Some(other) if other["apiVersion"].is_string() && other["kind"].is_string() => {
                bail!("{EXPECTED}, not a {}", other["kind"]);
            }
            Some(file) => {
                let mut sections = AGENT_SECTIONS.iter().chain(&OUR_SECTIONS);
                ensure!(
                    sections.any(|name| get(file, name).is_object()),
                    "{EXPECTED}, and this file has none of its sections, such as agent or cluster; \
                     a chart's values go with --values"
                );
                source.file = file.clone();
            }
        }
        source.take_chart_values()?;
        source.read()
    }

    pub fn policy(&self) -> &Policy {
        &self.config.policy
    }

    pub fn routes(&self) -> &Routes {
        &self.source.routes
    }

    /// For the keys that the agent reads and no route does.
    pub fn file(&self) -> &Value {
        &self.source.file
    }
}

impl Source {
    fn launched(file: Value, launch: &Launch) -> Self {
        Self {
            file,
            env: launch.env.clone(),
            ..Self::default()
        }
    }

    pub fn read(self) -> anyhow::Result<Settings> {
        let config = Config::proposed(&self.file, &self.env, &self.proposed)?;
        Ok(Settings {
            source: self,
            config,
        })
    }

    /// Takes a whole section from another server's settings.
    pub fn copy_section(&mut self, name: &str, other: &Self) -> anyhow::Result<()> {
        let start = variable_name(&format!("{name}."));
        self.env.retain(|variable, _| !variable.starts_with(&start));
        let variables = other
            .env
            .iter()
            .filter(|(variable, _)| variable.starts_with(&start));
        self.env
            .extend(variables.map(|(variable, value)| (variable.clone(), value.clone())));
        *self.section(name)? = get(&other.file, name)
            .as_object()
            .cloned()
            .unwrap_or_default();
        Ok(())
    }

    /// Does what the chart does with those values of `nvcaRoutes` that are no keys of the server's.
    pub fn take_chart_values(&mut self) -> anyhow::Result<()> {
        let values = self.section("nvcaRoutes")?;
        let [
            instance_type,
            excluded,
            storage_class,
            gpu_class,
            non_gpu_class,
        ] = [
            "validateInstanceType",
            "excludedNamespaces",
            "storageClassName",
            "kataGpuClass",
            "kataNonGpuClass",
        ]
        .map(|key| take(values, key));
        take(values, "failurePolicy");
        if let Some(is_on) = instance_type.as_bool() {
            self.routes.validates_instance_type = is_on;
        }
        if !excluded.is_null() {
            let names = serde_json::from_value(excluded).ok();
            self.routes.excluded_namespaces =
                names.context("nvcaRoutes.excludedNamespaces: must be a list of names")?;
        }
        let proposed = &mut self.proposed;
        for (setting, value) in [
            (&mut proposed.storage_class, storage_class),
            (&mut proposed.kata_gpu_class, gpu_class),
            (&mut proposed.kata_non_gpu_class, non_gpu_class),
        ] {
            if let Value::String(class) = value {
                *setting = Some(class);
            }
        }
        Ok(())
    }

    /// A section of the file, which is made if it is absent.
    fn section(&mut self, name: &str) -> anyhow::Result<&mut Map<String, Value>> {
        let not_one = || anyhow!("{name}: must be a section of keys");
        let sections = self.file.as_object_mut().ok_or_else(not_one)?;
        let spelled = sections.keys().find(|key| key.eq_ignore_ascii_case(name));
        let section = sections
            .entry(spelled.map_or(name, String::as_str).to_owned())
            .or_insert(Value::Null);
        if section.is_null() {
            *section = json!({});
        }
        section.as_object_mut().ok_or_else(not_one)
    }
}

/// A key of a config file, in any letter case as the agent reads it. Absent, it is null.
pub fn get<'a>(owner: &'a Value, key: &str) -> &'a Value {
    let mut entries = owner.as_object().into_iter().flatten();
    let found = entries.find(|(name, _)| name.eq_ignore_ascii_case(key));
    found.map_or(&Value::Null, |(_, value)| value)
}

fn take(section: &mut Map<String, Value>, key: &str) -> Value {
    let spelled = section.keys().find(|name| name.eq_ignore_ascii_case(key));
    let value = spelled.cloned().and_then(|name| section.remove(&name));
    value.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_or_contradictory_file_gives_no_settings() {
        let parse = |text| Settings::of_agent(text, &Launch::default());
        let problem = |text| parse(text).err().unwrap().to_string();
        assert!(problem(None).contains("config.yaml is absent or empty"));
        assert!(problem(Some("# nothing\n")).contains("absent or empty"));
        let both = "cluster: {attributes: [HostIsolation, AccountIsolation]}";
        assert!(problem(Some(both)).contains("cannot both be on"));
        let good = parse(Some("\u{feff}agent:\r\n  featureFlags: [GXCache]\r\n"));
        assert!(good.unwrap().policy().nvca.flags.gx_cache);
    }

    #[test]
    fn a_variable_of_the_deployment_counts_and_a_proposed_flag_comes_on_top() {
        let env = [
            ("NVCA_KATA_RUNTIME_CLASS", "ours"),
            ("NVCA_AGENT_FEATURE_FLAGS", "GXCache"),
        ];
        let env = env.map(|(name, value)| (name.into(), value.into())).into();
        let launch = Launch {
            env,
            ..Launch::default()
        };
        let settings = Settings::of_agent(Some("agent: {}"), &launch).unwrap();
        let changes = crate::installation::Changes {
            flags: vec!["BYOObservability".into()],
            ..Default::default()
        };
        let nvca = settings.changed(&changes).unwrap().config.policy.nvca;
        assert_eq!(nvca.kata_gpu_class, "ours");
        assert!(nvca.flags.gx_cache && nvca.flags.byo_observability);
    }
}
