//! What the rules find, and the one place that decides whether it counts.
//!
//! A rule reports all that it sees. [`Inspection`] drops what is off, excepted or already in the
//! stored object, and keeps a bounded list of the rest, however many faults an object has.

use std::collections::HashSet;
use std::fmt;
use std::hash::{BuildHasher, RandomState};

use super::facts::Missing;
use super::{Exception, Facts, Mode, Rule, Settings};
use crate::admission::{Request, Trouble};
use crate::finding::{Finding, Id, Item, Severity};
use crate::text::clip;

/// Findings of one kind beyond this many are only counted.
const MAX_LISTED: usize = 100;
/// Of a tenant's text in a message.
const MAX_SHOWN: usize = 300;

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
    left_out: usize,
}

/// Where a finding is.
pub(super) struct Place<'a> {
    /// The container's name; empty outside one.
    pub container: &'a str,
    pub path: fmt::Arguments<'a>,
    /// What stands there, if the item does not say it all. An old finding excuses only this value.
    pub value: &'a dyn fmt::Display,
}

impl<'a> Place<'a> {
    pub fn within(self, container: &'a str) -> Self {
        Self { container, ..self }
    }

    pub fn holding(self, value: &'a dyn fmt::Display) -> Self {
        Self { value, ..self }
    }
}

/// A [`Place`] outside any container: its path, and perhaps its value.
macro_rules! at {
    ($path:literal) => {
        at!($path, "")
    };
    ($path:literal, $value:expr) => {
        $crate::policy::guard::findings::Place {
            container: "",
            path: format_args!($path),
            value: &$value,
        }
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

impl List {
    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    /// Those that are listed, and one more for the rest.
    pub fn into_findings(mut self) -> Vec<Finding> {
        if let Some(last) = self.listed.last().filter(|_| self.left_out > 0) {
            let more = Id::MoreItems.finding(format!("and {} more", self.left_out));
            self.listed.push(more.with_severity(last.severity));
        }
        self.listed
    }
}

impl<'a> Inspection<'a> {
    pub fn new(request: &'a Request<'a>, settings: &'a Settings, facts: &'a Facts) -> Self {
        Self {
            request,
            settings,
            facts,
            exceptions: settings.exceptions.selecting(facts.known_identity()),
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

    pub fn found(&mut self, item: Item, place: Place) {
        self.found_about(item, "", place);
    }

    pub fn found_about(&mut self, item: Item, subject: &str, place: Place) {
        self.record(item, subject, place, None, None);
    }

    pub fn found_with_fix(&mut self, item: Item, subject: &str, place: Place, fix: Option<&str>) {
        self.record(item, subject, place, fix, None);
    }

    /// The rule cannot judge the value. An update that leaves the value alone still passes.
    pub fn lacks(&mut self, fact: Missing, item: Item, subject: &str, place: Place) {
        self.record(item, subject, place, None, Some(fact));
    }

    pub fn finish(self) -> Findings {
        self.findings
    }

    fn record(
        &mut self,
        item: Item,
        subject: &str,
        place: Place,
        fix: Option<&str>,
        lack: Option<Missing>,
    ) {
        let rule = item.rule();
        let mode = self.settings.mode_of(rule);
        if mode == Mode::Off {
            return;
        }
        let id = item.about(subject);
        let key = self
            .hasher
            .hash_one((&id, place.container, place.value.to_string()));
        if self.is_excusing {
            self.excused.insert(key);
            return;
        }
        if self.excused.contains(&key) {
            return;
        }
        let exceptions = self.exceptions.iter().copied();
        let identity = self.facts.known_identity();
        let missing = match Exception::any_allows(exceptions, rule, &id, identity) {
            Some(true) => return,
            Some(false) => lack,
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
        let subject = clip(subject, MAX_SHOWN);
        let mut finding = item
            .id()
            .finding(format!("breaks {}", item.about(&subject)));
        finding.about = subject;
        finding.path = Some(clip(&place.path.to_string(), MAX_SHOWN));
        finding.fix = fix.map(|fix| clip(fix, MAX_SHOWN)).or(finding.fix);
        if mode == Mode::Warn {
            finding.severity = Severity::Warning;
        }
        list.listed.push(finding);
    }
}
