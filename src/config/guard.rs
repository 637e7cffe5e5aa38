//! The section `guard`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::Context;
use serde_json::Value;

use super::Proposed;
use super::reader::{Reader, Result};
use crate::admission::account_user;
use crate::finding::Item;
use crate::policy::guard::{Exception, Exceptions, IDENTITY_LABELS, Mode, Rule, Settings};
use crate::policy::settings::Nvca;
use crate::policy::{AGENT, AGENT_NAMESPACE};
use crate::text::{clip, nearest};

/// The highest value that Kubernetes allows a priority class that is not the system's.
const HIGHEST_USER_PRIORITY: i64 = 1_000_000_000;
const EXCEPTIONS: &str = "guard.exceptions";

impl Settings {
    pub(super) fn read(reader: &Reader, nvca: &Nvca, proposed: &Proposed) -> Result<Self> {
        let agent_namespace = reader.name("guard.agentNamespace")?;
        let agent_namespace = agent_namespace.unwrap_or(AGENT_NAMESPACE.into());
        let agent = account_user(&agent_namespace, AGENT);
        let trusted_users = reader.list("guard.trustedUsers")?;
        let max_priority = reader.parsed("guard.maxPriority", "a whole number", whole_number)?;
        let mode = reader.parsed("guard.mode", "off, warn or enforce", parse_mode)?;
        let mut settings = Self {
            mode: mode.unwrap_or(Mode::Off),
            rules: rules(reader)?,
            trusted_users: trusted_users.unwrap_or(vec![agent.clone()]),
            max_priority: max_priority.unwrap_or(HIGHEST_USER_PRIORITY),
            exceptions: Exceptions::new(exceptions(reader)?),
            exception_files: reader.list("guard.exceptionFiles")?.unwrap_or_default(),
            agent_namespace,
        };
        if proposed.enforces_guard {
            settings.mode = Mode::Enforce;
            settings.rules.clear();
        }

        if !settings.is_on() {
            return Ok(settings);
        }
        if !nvca.flags.helm_rbac {
            let problem = "cannot be on with the feature flag -HelmRBACEnforcement: the agent then \
                applies charts as itself, and the guard trusts it; remove that flag";
            return Err(reader.error("guard.mode", problem));
        }
        if !settings.trusted_users.contains(&agent) {
            reader.warn(format!(
                "guard.trustedUsers lacks the agent, {agent}; the guard will judge NVCA's own objects"
            ));
        }
        Ok(settings)
    }
}

/// Adds the exceptions in one of `guard.exceptionFiles` to a config file.
pub fn add_exceptions(file: &mut Value, text: &str) -> anyhow::Result<()> {
    let Value::Array(more) = super::parse(text)?["exceptions"].take() else {
        anyhow::bail!("it needs the list exceptions");
    };
    let mut sections = file.as_object_mut().into_iter().flatten();
    let guard = sections.find(|(name, _)| name.eq_ignore_ascii_case("guard"));
    let guard = guard
        .and_then(|(_, section)| section.as_object_mut())
        .context("the config has no section guard")?;
    let list = guard
        .entry("exceptions")
        .or_insert(Value::Array(Vec::new()));
    list.as_array_mut()
        .with_context(|| format!("{EXCEPTIONS}: must be a list"))?
        .extend(more);
    Ok(())
}

/// Helm writes a large number from a values file as `1e+09`.
fn whole_number(text: &str) -> Option<i64> {
    let number: f64 = text.parse().ok()?;
    (number.fract() == 0.0).then_some(number as i64)
}

fn parse_mode(text: &str) -> Option<Mode> {
    // YAML 1.1 reads an unquoted `off` as false.
    let text = if text == "false" { "off" } else { text };
    Mode::ALL
        .into_iter()
        .find(|mode| mode.name().eq_ignore_ascii_case(text))
}

fn parse_rule(name: &str) -> std::result::Result<Rule, String> {
    let rule = Rule::ALL.into_iter().find(|rule| rule.name() == name);
    rule.ok_or_else(|| unknown("a rule", name, &Rule::ALL.map(Rule::name)))
}

fn unknown(what: &str, name: &str, known: &[&str]) -> String {
    let guess = nearest(name, known.iter().copied()).unwrap_or_default();
    format!("{:?} is not {what}; did you mean {guess}?", clip(name, 60))
}

fn rules(reader: &Reader) -> Result<BTreeMap<Rule, Mode>> {
    let error = |problem| reader.error("guard.rules", problem);
    let mut rules = BTreeMap::new();
    for (name, mode) in reader.map("guard.rules")? {
        let rule = parse_rule(&name.to_lowercase()).map_err(error)?;
        let Some(mode) = parse_mode(mode.trim()) else {
            let mode = clip(&mode, 60);
            return Err(error(format!(
                "{name} must be off, warn or enforce, not {mode:?}"
            )));
        };
        rules.insert(rule, mode);
    }
    Ok(rules)
}

fn exceptions(reader: &Reader) -> Result<Vec<Exception>> {
    let entries = match reader.structure(EXCEPTIONS)? {
        None => Vec::new(),
        Some(Value::Array(entries)) => entries,
        Some(_) => return Err(reader.error(EXCEPTIONS, "must be a list")),
    };
    let mut exceptions = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        let key = format!("{EXCEPTIONS}[{position}]");
        let exception = exception(entry).map_err(|problem| reader.error(&key, problem))?;
        for advice in exception.allow.iter().filter_map(|item| idle_item(item)) {
            reader.warn(format!("{key} allows nothing with {advice}"));
        }
        exceptions.push(exception);
    }
    Ok(exceptions)
}

fn exception(entry: &Value) -> std::result::Result<Exception, String> {
    let mut labels = None;
    let mut allow = None;
    for (key, value) in entry.as_object().into_iter().flatten() {
        match &*key.to_lowercase() {
            "namespacelabels" => labels = value.as_object(),
            "allow" => allow = value.as_array(),
            _ => return Err(unknown("a setting", key, &["namespaceLabels", "allow"])),
        }
    }
    // A forgotten selector must not open the exception to everyone.
    let labels = labels.ok_or("needs the map namespaceLabels; write {} for every namespace")?;
    let allow = allow.ok_or("needs the list allow, of rules or items such as host/hostIPC")?;

    let mut exception = Exception {
        namespace_labels: BTreeMap::new(),
        allow: BTreeSet::new(),
    };
    for (key, value) in labels {
        if !IDENTITY_LABELS.contains(&key.as_str()) {
            return Err(unknown("an identity label", key, &IDENTITY_LABELS));
        }
        let value = value.as_str();
        let value = value.ok_or_else(|| format!("the value of {key} must be text; quote it"))?;
        exception.namespace_labels.insert(key.clone(), value.into());
    }
    for item in allow {
        let item = item.as_str();
        let item = item.ok_or("each entry of allow must be text; quote those with a colon")?;
        parse_rule(item.split_once('/').map_or(item, |(rule, _)| rule))?;
        exception.allow.insert(item.into());
    }
    Ok(exception)
}

/// Why no finding can ever match `allowed`. That errs on the safe side, so it is only a warning.
fn idle_item(allowed: &str) -> Option<String> {
    let name = allowed.split_inclusive(':').next()?;
    static KNOWN: LazyLock<Vec<String>> =
        LazyLock::new(|| Item::ALL.iter().map(|item| item.about("")).collect());
    let known = &*KNOWN;
    if !allowed.contains('/') || known.iter().any(|known| known == name) {
        return None;
    }
    let guess = nearest(name, known.iter().map(String::as_str))?;
    let subject = if guess.ends_with(':') { "…" } else { "" };
    Some(format!(
        "{:?}; did you mean {guess}{subject}?",
        clip(allowed, 80)
    ))
}
