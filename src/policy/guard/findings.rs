//! What the rules find, and the one place that decides whether it counts.
//!
//! A rule reports all that it sees. [`Inspection`] drops what is off, excepted or already in the
//! stored object, and keeps a bounded list of the rest, however many faults an object has.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::hash::{BuildHasher, RandomState};

use super::facts::Missing;
use super::{Exception, Facts, Mode, Rule, Settings};
use crate::admission::{Request, Trouble};
use crate::text::{clip, printable};

/// Findings of one kind beyond this many are only counted.
const MAX_LISTED: usize = 100;
/// Of a tenant's text in a message.
const MAX_SHOWN: usize = 300;

/// One thing that a rule can find.
pub struct Item {
    pub rule: Rule,
    pub name: &'static str,
    /// Whether a finding also names its subject, as in `hostPath:/mnt`.
    pub has_subject: bool,
    pub fix: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub rule: Rule,
    pub mode: Mode,
    /// As an exception spells it: `host/hostPath:/mnt`.
    pub item: String,
    pub path: String,
    pub fix: String,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub refused: List,
    pub warned: List,
    /// What an enforced rule could not judge, for lack of a fact.
    pub undecided: List,
    /// Why. One that lasts comes first, since trying again would not help.
    pub(super) trouble: Option<Trouble>,
}

#[derive(Debug, Default)]
pub struct List {
    listed: Vec<Finding>,
    pub left_out: usize,
}

/// Where a finding is.
pub(super) struct Place<'a> {
    /// The container's name; empty outside one.
    pub container: &'a str,
    pub path: fmt::Arguments<'a>,
}

/// A [`Place`] outside any container.
macro_rules! at {
    ($($path:tt)*) => {
        $crate::policy::guard::findings::Place { container: "", path: format_args!($($path)*) }
    };
}
pub(super) use at;

pub(super) struct Inspection<'a> {
    pub request: &'a Request<'a>,
    pub settings: &'a Settings,
    pub facts: &'a Facts,
    exceptions: Vec<&'a Exception>,
    /// Keyed hashes of the stored object's findings. The key is random, so that a tenant cannot
    /// make a new finding look like an old one.
    excused: HashSet<u64>,
    hasher: RandomState,
    is_excusing: bool,
    findings: Findings,
}

impl Item {
    pub(super) const fn new(rule: Rule, name: &'static str, fix: &'static str) -> Self {
        Self {
            rule,
            name,
            has_subject: false,
            fix,
        }
    }

    pub(super) const fn with_subject(self) -> Self {
        Self {
            has_subject: true,
            ..self
        }
    }

    pub fn id(&self, subject: &str) -> String {
        let separator = if self.has_subject { ":" } else { "" };
        format!("{}/{}{separator}{subject}", self.rule.name(), self.name)
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at {}: {}", self.item, self.path, self.fix)
    }
}

impl Findings {
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.refused.iter().chain(self.warned.iter())
    }
}

impl List {
    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.listed.iter()
    }

    /// One for each finding. The API server drops a warning that holds a control character.
    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        let more = (self.left_out > 0).then(|| format!("and {} more", self.left_out));
        let lines = self.iter().map(|finding| printable(&finding.to_string()));
        lines.chain(more)
    }
}

impl<'a> Inspection<'a> {
    pub fn new(request: &'a Request<'a>, settings: &'a Settings, facts: &'a Facts) -> Self {
        Self {
            request,
            settings,
            facts,
            exceptions: settings.exceptions_for(facts.known_identity()).collect(),
            excused: HashSet::new(),
            hasher: RandomState::new(),
            is_excusing: false,
            findings: Findings::default(),
        }
    }

    /// What `rules` find is not reported, now or later.
    pub fn excusing<T>(&mut self, rules: impl FnOnce(&mut Self) -> T) -> T {
        self.is_excusing = true;
        let result = rules(self);
        self.is_excusing = false;
        result
    }

    /// Whether what `rule` removes from a pod may be left through no fault of the pod's.
    pub fn may_be_unmutated(&self, rule: Rule) -> bool {
        self.facts.settings_are_changing && self.settings.enforces(rule)
    }

    pub fn found(&mut self, item: &Item, place: Place) {
        self.found_about(item, "", place);
    }

    pub fn found_about(&mut self, item: &Item, subject: &str, place: Place) {
        self.record(item, subject, place, item.fix, None);
    }

    pub fn found_with_fix(&mut self, item: &Item, subject: &str, place: Place, fix: &str) {
        self.record(item, subject, place, fix, None);
    }

    /// The rule cannot judge `value`. An update that leaves the value alone still passes.
    pub fn lacks(&mut self, fact: Missing, item: &Item, subject: &str, place: Place, value: &str) {
        self.record(item, subject, place, item.fix, Some((fact, value)));
    }

    pub fn finish(self) -> Findings {
        self.findings
    }

    fn record(
        &mut self,
        item: &Item,
        subject: &str,
        place: Place,
        fix: &str,
        lack: Option<(Missing, &str)>,
    ) {
        let mode = self.settings.mode_of(item.rule);
        if mode == Mode::Off {
            return;
        }
        let id = item.id(subject);
        let unjudged = lack.map(|(_, value)| value);
        let key = self.hasher.hash_one((&id, place.container, unjudged));
        if self.is_excusing {
            self.excused.insert(key);
            return;
        }
        if self.excused.contains(&key) {
            return;
        }
        let exceptions = self.exceptions.iter().copied();
        let identity = self.facts.known_identity();
        let missing = match Exception::any_allows(exceptions, item.rule, &id, identity) {
            Some(true) => return,
            Some(false) => lack.map(|(fact, _)| fact),
            None => Some(Missing::Namespace),
        };
        let list = match (mode, missing) {
            (Mode::Enforce, None) => &mut self.findings.refused,
            (Mode::Enforce, Some(fact)) => {
                if !matches!(self.findings.trouble, Some(Trouble::Lasting(_))) {
                    self.findings.trouble = Some(self.facts.trouble(fact));
                }
                &mut self.findings.undecided
            }
            // A rule that only warns keeps quiet about what it could not judge.
            _ if lack.is_some() => return,
            _ => &mut self.findings.warned,
        };
        if list.listed.len() == MAX_LISTED {
            list.left_out += 1;
            return;
        }
        list.listed.push(Finding {
            rule: item.rule,
            mode,
            item: clip(&id, MAX_SHOWN),
            path: clip(&place.path.to_string(), MAX_SHOWN),
            fix: match missing {
                Some(fact) if mode == Mode::Enforce => format!("the guard {fact}"),
                _ => clip(fix, MAX_SHOWN),
            },
        });
    }
}
