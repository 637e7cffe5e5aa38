//! Which rules are on, whom they trust, and what the administrator has excepted.

use std::collections::{BTreeMap, BTreeSet};

use super::Identity;
use crate::finding::{Id, Stage};
use crate::text::sha256;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Rule {
    Reserved,
    Identity,
    Host,
    Placement,
    Limits,
    Token,
    Bindings,
    Gpu,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Mode {
    Off,
    /// Findings are reported; nothing is refused or changed.
    Warn,
    Enforce,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    /// The rules that have a mode of their own. Unused while `mode` is off.
    pub rules: BTreeMap<Rule, Mode>,
    pub trusted_users: Vec<String>,
    pub max_priority: i64,
    pub exceptions: Vec<Exception>,
    /// Where the agent and its ConfigMap `agent-config` are.
    pub agent_namespace: String,
}

/// Only the Namespace's labels select an exception, because a tenant cannot write those.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exception {
    pub namespace_labels: BTreeMap<String, String>,
    /// Whole rules, and items as `rule/item`.
    pub allow: BTreeSet<String>,
}

impl Rule {
    pub const ALL: [Self; 8] = [
        Self::Reserved,
        Self::Identity,
        Self::Host,
        Self::Placement,
        Self::Limits,
        Self::Token,
        Self::Bindings,
        Self::Gpu,
    ];

    /// The rule that an item of the catalogue belongs to.
    pub fn of(item: Id) -> Option<Self> {
        let mut rules = Self::ALL.into_iter();
        rules.find(|rule| item.stage() == Stage::Guard && rule.name() == item.label())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Identity => "identity",
            Self::Host => "host",
            Self::Placement => "placement",
            Self::Limits => "limits",
            Self::Token => "token",
            Self::Bindings => "bindings",
            Self::Gpu => "gpu",
        }
    }
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::Off, Self::Warn, Self::Enforce];

    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Warn => "warn",
            Self::Enforce => "enforce",
        }
    }
}

impl Settings {
    pub fn is_on(&self) -> bool {
        self.mode != Mode::Off
    }

    /// The same for replicas with the same settings. Empty while the guard is off.
    pub fn digest(&self) -> String {
        if !self.is_on() {
            return String::new();
        }
        sha256(format!("{self:?}").as_bytes())
    }

    pub fn mode_of(&self, rule: Rule) -> Mode {
        match self.rules.get(&rule) {
            Some(own) if self.is_on() => *own,
            _ => self.mode,
        }
    }

    pub(super) fn enforces(&self, rule: Rule) -> bool {
        self.mode_of(rule) == Mode::Enforce
    }

    pub(super) fn trusts(&self, user: &str) -> bool {
        self.trusted_users.iter().any(|trusted| trusted == user)
    }

    /// Whether an exception allows `item`. `None` if that depends on a Namespace that is not known.
    pub(super) fn allows(
        &self,
        rule: Rule,
        item: &str,
        identity: Option<&Identity>,
    ) -> Option<bool> {
        Exception::any_allows(self.exceptions_for(identity), rule, item, identity)
    }

    /// The exceptions that select a namespace, or may if it is not known.
    pub(super) fn exceptions_for<'a>(
        &'a self,
        identity: Option<&'a Identity>,
    ) -> impl Iterator<Item = &'a Exception> {
        let may_select = move |exception: &&Exception| {
            identity.is_none_or(|identity| identity.has_all(&exception.namespace_labels))
        };
        self.exceptions.iter().filter(may_select)
    }
}

impl Exception {
    /// [`Settings::allows`], among what [`Settings::exceptions_for`] gave.
    pub(super) fn any_allows<'a>(
        exceptions: impl Iterator<Item = &'a Self>,
        rule: Rule,
        item: &str,
        identity: Option<&Identity>,
    ) -> Option<bool> {
        let mut allowed = Some(false);
        for exception in exceptions {
            if !exception.allow.contains(rule.name()) && !exception.allow.contains(item) {
                continue;
            }
            if identity.is_some() || exception.namespace_labels.is_empty() {
                return Some(true);
            }
            allowed = None;
        }
        allowed
    }
}
