//! What would happen to one stored object, and to its pods, if they were made again.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::sides::{Side, Sides};
use super::{FunctionNamespace, Inventory};
use crate::admission::RuleName;
use crate::finding::{Finding, Id, Place, Severity, Subject};
use crate::k8s::Live;
use crate::object::Object;
use crate::object::normal::normal;
use crate::policy::guard::Rule;
use crate::policy::{Facts, RouteKind};
use crate::simulate::stored::{Function, Origin, as_sent};
use crate::simulate::{Admission, CONTROLLER, DryRun, Step, offspring};

/// Of the fields that new settings would change, this many are named.
const MAX_FIELDS: usize = 8;

pub enum Outcome {
    /// Such as a Deployment's ReplicaSet. The object that makes it is judged instead.
    PartOfAnother,
    /// One of NVCA's own.
    Reserved,
    Judged(Box<Forecast>),
}

pub struct Forecast {
    pub function: Function,
    pub subject: Subject,
    /// Errors refuse it, notes change it, and warnings would do either once a rule is enforced.
    pub findings: Vec<Finding>,
}

pub struct Forecaster<'a> {
    name: &'a str,
    namespace: &'a FunctionNamespace,
    settings: &'a Sides,
    inventory: &'a Inventory,
    facts_in_force: Facts,
    facts_proposed: Facts,
}

impl<'a> Forecaster<'a> {
    pub fn new(
        live: &Live,
        settings: &'a Sides,
        inventory: &'a Inventory,
        name: &'a str,
        namespace: &'a FunctionNamespace,
    ) -> anyhow::Result<Self> {
        let facts = |side: &Side| inventory.facts(live, name, &side.state, &side.policy.nvca);
        Ok(Self {
            name,
            namespace,
            settings,
            inventory,
            facts_in_force: facts(&settings.in_force)?,
            facts_proposed: facts(&settings.proposed)?,
        })
    }

    pub fn forecast(&self, stored: &Object) -> anyhow::Result<Outcome> {
        let labels = &self.namespace.labels;
        let sender = match Origin::of(stored, self.name, labels)? {
            Origin::Workload => return Ok(Outcome::PartOfAnother),
            Origin::Reserved => return Ok(Outcome::Reserved),
            origin => origin.sender(self.name, labels, &self.settings.proposed.policy),
        };
        let object = as_sent(stored)?;
        let function = Function::of(self.name, labels, &object);
        let mut sent = Admission::new(Place::namespace(self.name), object);
        let subject = sent.subject.clone();
        // Pods are judged even if their workload is refused, so that one scan shows all faults.
        let made = Vec::from_iter(offspring(&sent));
        let mut findings = self.judge(&mut sent, &sender, Baseline::Stored);
        for mut made in made {
            findings.extend(self.judge(&mut made, CONTROLLER, Baseline::SettingsInForce));
        }
        Ok(Outcome::Judged(Box::new(Forecast {
            function,
            subject,
            findings,
        })))
    }

    /// Why the next pod of a workload that is running would be refused. Metadata that is missing is a matter of its own.
    pub fn next_pods_refusal(&self, stored: &Object) -> anyhow::Result<Option<Finding>> {
        let conditions = stored.0.at(&["status", "conditions"])?;
        let has_ended = conditions.any(|one| {
            Ok(matches!(&*one.text("type")?, "Complete" | "Failed")
                && one.text("status")? == "True")
        })?;
        if has_ended || Origin::of(stored, self.name, &self.namespace.labels)? != Origin::Applied {
            return Ok(None);
        }

        let workload = Admission::new(Place::namespace(self.name), as_sent(stored)?);
        let made = offspring(&workload).filter(|made| made.copies > 0);
        let mut findings =
            made.flat_map(|mut made| self.judge(&mut made, CONTROLLER, Baseline::SettingsInForce));
        Ok(findings.find(|finding| finding.is_error() && finding.id != Id::Metadata))
    }

    fn dry_run<'r>(&'r self, side: &'r Side, facts: &'r Facts) -> DryRun<'r> {
        DryRun {
            settings: &side.policy,
            facts,
            namespace: self.name,
            namespace_labels: &self.namespace.labels,
            tokenless_accounts: &self.namespace.tokenless_accounts,
            routes: &side.routes,
            missing_class: side.state.missing_class.as_deref(),
        }
    }

    fn judge(&self, admission: &mut Admission, sender: &str, baseline: Baseline) -> Vec<Finding> {
        let is_pod = admission.subject.kind == "Pod";
        if is_pod {
            self.resolve_priority(&mut admission.object);
        }
        let today = match baseline {
            Baseline::SettingsInForce if is_pod && self.settings.changes_nvca => {
                let mut today = Admission::new(Place::default(), admission.object.clone());
                self.dry_run(&self.settings.in_force, &self.facts_in_force)
                    .create_past_denials(&mut today, sender);
                Some(today.object)
            }
            _ => None,
        };
        self.dry_run(&self.settings.proposed, &self.facts_proposed)
            .create_past_denials(admission, sender);

        let mut findings = std::mem::take(&mut admission.findings);
        if findings.iter().any(|finding| finding.id == Id::Metadata) {
            // The metadata gives a pod its identity, so these would all have that one cause.
            findings.retain(|finding| finding.id != Id::IdentityLabel);
        }
        findings.extend(guard_changes(admission, self.namespace.binds_a_role));
        let before = match baseline {
            Baseline::Stored if is_pod => before_route(admission, |_| true),
            _ => today,
        };
        if let Some(before) = before {
            let unguarded = before_route(admission, |step| step.is(RouteKind::GuardMutation));
            findings.extend(nvca_change(
                &before,
                unguarded.as_ref().unwrap_or(&admission.object),
            ));
        }
        findings.iter_mut().for_each(|finding| self.soften(finding));
        findings
    }

    /// As the API server does, from the pod's class.
    fn resolve_priority(&self, pod: &mut Value) {
        let class = pod["spec"]["priorityClassName"]
            .as_str()
            .unwrap_or_default();
        if let Some(priority) = self.inventory.priorities.get(class) {
            json_patch::merge(pod, &json!({"spec": {"priority": priority}}));
        }
    }

    /// A rule in `warn` was run as if enforced.
    fn soften(&self, finding: &mut Finding) {
        if Rule::of(finding.id).is_some_and(|rule| self.settings.warning_rules.contains(&rule)) {
            finding.severity = Severity::Warning;
        }
    }
}

/// What a pod is compared with, to say whether NVCA's rules would change it.
#[derive(Clone, Copy)]
enum Baseline {
    Stored,
    /// NVCA's rules change every new pod. Only what they would do differently is news.
    SettingsInForce,
}

/// The object as it came to the first of some routes that changed it.
fn before_route(admission: &Admission, picks: impl Fn(Step) -> bool) -> Option<Value> {
    let change = admission.changes.iter().find(|change| picks(change.by))?;
    serde_json::from_str(&change.before).ok()
}

fn guard_changes(admission: &Admission, binds_a_role: bool) -> Vec<Finding> {
    let has_acted = |rule| {
        admission
            .changes
            .iter()
            .any(|change| change.rules.contains(&RuleName::OfGuard(rule)))
    };
    let token = if binds_a_role {
        let warning = Id::TokenRemoved
            .warning("its pods lose their API token, though its chart binds a role");
        warning.fix("if it calls the API, give it the exception token/automount")
    } else {
        Id::TokenRemoved.note("its pods lose their API token; one that calls the API needs the exception token/automount")
    };
    let gpus = Id::GpusHidden.finding("its containers see only the GPUs that they ask for");
    let effects = [(Rule::Token, token), (Rule::Gpu, gpus)].into_iter();
    effects
        .filter(|(rule, _)| has_acted(*rule))
        .map(|(_, effect)| effect)
        .collect()
}

fn nvca_change(before: &Value, after: &Value) -> Option<Finding> {
    let mut fields = BTreeSet::new();
    differing_fields("", &normal(before), &normal(after), &mut fields);
    let mut named = Vec::from_iter(fields.iter().take(MAX_FIELDS).map(|path| &path[1..]));
    named.extend((fields.len() > MAX_FIELDS).then_some("and more"));
    let message = format!("its pods change in {}", named.join(", "));
    (!fields.is_empty()).then(|| Id::Changed.finding(message))
}

/// Down to the fields of a container, without positions, so that like changes make one finding.
fn differing_fields(path: &str, before: &Value, after: &Value, fields: &mut BTreeSet<String>) {
    let is_parent = matches!(path, "" | ".metadata" | ".spec") || path.ends_with("[]");
    let is_containers = matches!(path, ".spec.containers" | ".spec.initContainers");
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) if is_parent => {
            for key in old.keys().chain(new.keys()) {
                differing_fields(&format!("{path}.{key}"), &before[key], &after[key], fields);
            }
        }
        (Value::Array(old), Value::Array(new)) if is_containers && old.len() == new.len() => {
            for (old, new) in old.iter().zip(new) {
                differing_fields(&format!("{path}[]"), old, new, fields);
            }
        }
        _ => _ = fields.insert(path.into()),
    }
}
