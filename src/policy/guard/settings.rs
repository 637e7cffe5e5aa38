//! Which rules are on, whom they trust, and what the administrator has excepted.

use std::collections::BTreeMap;

use super::{Exception, Exceptions, Identity, Rule};
use crate::text::sha256;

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
    pub exceptions: Exceptions,
    /// Where more exceptions are, if they do not fit the config. The chart names each file after
    /// its content.
    pub exception_files: Vec<String>,
    /// Where the agent and its ConfigMap `agent-config` are.
    pub agent_namespace: String,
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
        let mut described = self.clone();
        // Then it is the same for one who has not read the files.
        if !self.exception_files.is_empty() {
            described.exceptions = Exceptions::default();
        }
        sha256(format!("{described:?}").as_bytes())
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
        Exception::any_allows(
            self.exceptions.selecting(identity).into_iter(),
            rule,
            item,
            identity,
        )
    }
}
