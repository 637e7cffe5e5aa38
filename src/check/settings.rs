//! The settings that objects are checked under: a config file's, with the command line's on top.
//!
//! The process's environment plays no part, so a result is the same on every machine.

use anyhow::{anyhow, bail};
use serde_json::{Map, Value, json};

use super::fields::entries;
use crate::config::{Config, Env, OUR_SECTIONS, Proxy};
use crate::policy::settings::{Policy, parse_attribute, parse_flag};
use crate::policy::{ATTRIBUTES, FLAGS, agent_config, unknown_name};

/// A config file has at least one of these, or of our own.
const AGENT_SECTIONS: [&str; 3] = ["agent", "cluster", "webhook"];

/// The flags that are taken to be on when there is no config.
const ASSUMED_FLAGS: [&str; 4] = [
    "EnforceContainerFunctionResourceLimits",
    "EnforceContainerTaskResourceLimits",
    "EnforceHelmFunctionResourceLimits",
    "EnforceHelmTaskResourceLimits",
];

pub const LIMITS_ASSUMED: &str =
    "resource limits are enforced; --config or --feature-flags says what the cluster does";

/// What the user said. Whatever is left out is assumed.
#[derive(Default)]
pub struct Options {
    /// The agent's config file, or an NVCFBackend.
    pub config: Option<Value>,
    pub flags: Vec<String>,
    pub attributes: Vec<String>,
    pub namespace: Option<String>,
    pub user: Option<String>,
    pub as_is: bool,
    pub task: bool,
    /// Apply the guard with every rule enforced.
    pub guard: bool,
    pub validate_instance_type: bool,
}

pub struct Settings {
    pub policy: Policy,
    /// Without a config: the settings if limits were not assumed to be enforced.
    pub unassumed: Option<Policy>,
    pub proxy: Option<Proxy>,
    pub validates_instance_type: bool,
    pub warnings: Vec<String>,
    /// All feature flags that were given, for those that no route reads.
    flags: Vec<String>,
}

impl Settings {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        refuse_unknown_names(options)?;
        let (mut file, storage_class) = config_file(options.config.as_ref())?;
        // This value of the chart decides what is registered. The server has no such key.
        let registered = take(section(&mut file, "nvcaRoutes")?, "validateInstanceType");
        let (listed_flags, listed_attributes) = Config::lists(&file)?;
        let flags = [listed_flags, options.flags.clone()].concat();
        let attributes = [listed_attributes, options.attributes.clone()].concat();

        let read = |flags: &[String]| -> anyhow::Result<Config> {
            let mut file = file.clone();
            set(section(&mut file, "agent")?, "featureFlags", json!(flags));
            set(
                section(&mut file, "cluster")?,
                "attributes",
                json!(attributes),
            );
            let mut config = Config::new(&file, &Env::new())?;
            // A chart's config may have the routes off because an operator serves them.
            config.policy.nvca.enabled = true;
            config.policy.nvca.storage_class = storage_class.clone();
            if options.guard {
                config.policy.guard.enforce_all();
            }
            Ok(config)
        };
        let mut config = read(&flags)?;
        let mut unassumed = None;
        if options.config.is_none() {
            unassumed = Some(config.policy);
            config = read(&[ASSUMED_FLAGS.map(String::from).to_vec(), flags.clone()].concat())?;
        }
        Ok(Self {
            policy: config.policy,
            unassumed,
            proxy: config.proxy,
            validates_instance_type: options.validate_instance_type || registered == true,
            warnings: config.warnings,
            flags,
        })
    }

    /// Whether a feature flag is on, if it was given at all.
    pub fn flag(&self, name: &str) -> Option<bool> {
        let mut given = self.flags.iter().map(|entry| parse_flag(entry));
        given.rfind(|(flag, _)| *flag == name).map(|(_, on)| on)
    }
}

/// In the server a slip is only a warning; here it would be a false all-clear.
fn refuse_unknown_names(options: &Options) -> anyhow::Result<()> {
    let flags = options.flags.iter().map(|flag| (parse_flag(flag).0, FLAGS));
    let attributes = options.attributes.iter();
    let attributes = attributes.map(|entry| (parse_attribute(entry).0, ATTRIBUTES));
    for (name, known) in flags.chain(attributes) {
        if let Some(advice) = unknown_name(name, known) {
            bail!(advice);
        }
    }
    Ok(())
}

/// What `--config` amounts to: a config file, and the class of internal persistent storage.
fn config_file(given: Option<&Value>) -> anyhow::Result<(Value, Option<String>)> {
    const EXPECTED: &str = "--config takes the agent's config file or an NVCFBackend";
    let Some(file) = given else {
        return Ok((json!({}), None));
    };
    if file["kind"] == "NVCFBackend" {
        let (file, class) = agent_config(file);
        return Ok((file, class.filter(|class| !class.is_empty())));
    }
    if file["apiVersion"].is_string() && file["kind"].is_string() {
        bail!("{EXPECTED}, not a {}", file["kind"]);
    }
    let mut sections = AGENT_SECTIONS.iter().chain(&OUR_SECTIONS);
    if !sections.any(|name| get(file, name).is_object()) {
        bail!(
            "{EXPECTED}, and this file has none of its sections, such as agent or cluster; \
             a chart's values go with --values"
        );
    }
    Ok((file.clone(), None))
}

/// A key of a config file, in any letter case as the agent reads it. Absent, it is null.
pub fn get<'a>(owner: &'a Value, key: &str) -> &'a Value {
    let found = entries(owner).find(|(name, _)| name.eq_ignore_ascii_case(key));
    found.map_or(&Value::Null, |(_, value)| value)
}

/// A section of a config file, which is made if it is absent.
fn section<'a>(file: &'a mut Value, name: &str) -> anyhow::Result<&'a mut Map<String, Value>> {
    let spelled = entries(file).find(|(key, _)| key.eq_ignore_ascii_case(name));
    let key = spelled.map_or(name, |(key, _)| key).to_owned();
    super::fields::map_mut(file, &key).ok_or(anyhow!("{name}: must be a section of keys"))
}

fn take(section: &mut Map<String, Value>, key: &str) -> Value {
    let spelled = section.keys().find(|name| name.eq_ignore_ascii_case(key));
    let value = spelled.cloned().and_then(|name| section.remove(&name));
    value.unwrap_or_default()
}

fn set(section: &mut Map<String, Value>, key: &str, value: Value) {
    take(section, key);
    section.insert(key.into(), value);
}
