//! What would happen to one stored object, and to its pods, if they were made again.
//!
//! A stored object does not say who sent it. One that no controller owns is taken to be from the
//! chart, unless it is one of NVCA's reserved objects.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::inventory::{FunctionNamespace, Inventory, MetadataText};
use super::results::{Forecast, Function, Outcome};
use super::settings::Settings;
use crate::admission::{Fact, account_user};
use crate::check::{
    Admission, CONTROLLER, DryRun, Finding, Live, Place, Severity, Stage, offspring,
};
use crate::facts::ClusterState;
use crate::object::{Object, pod_spec_path};
use crate::policy::guard::{self, Rule};
use crate::policy::registration::{Labels, is_helm};
use crate::policy::settings::Policy;
use crate::policy::{AGENT, FUNCTION_ACCOUNT, Facts, Metadata};

const GUARD_MUTATION: &str = "/mutate-guard";
/// Of the fields that new settings would change, this many are named.
const MAX_FIELDS: usize = 8;

pub struct Forecaster<'a> {
    name: &'a str,
    namespace: &'a FunctionNamespace,
    settings: &'a Settings,
    inventory: &'a Inventory,
    facts_in_force: Facts,
    facts_proposed: Facts,
}

enum Origin {
    /// A workload that is scanned itself makes it.
    Workload,
    /// A DaemonSet or an operator makes it.
    OtherController,
    Applied,
}

impl<'a> Forecaster<'a> {
    /// `None` for a namespace in which no function runs.
    pub fn new(
        live: &Live,
        settings: &'a Settings,
        inventory: &'a Inventory,
        name: &str,
    ) -> anyhow::Result<Option<Self>> {
        let Some((name, namespace)) = inventory.namespace(name) else {
            return Ok(None);
        };
        let metadata = match &namespace.metadata {
            MetadataText::Absent => Fact::Known(None),
            MetadataText::Kept(text) => Fact::Known(Some(Arc::new(Metadata::parse_text(text)))),
            MetadataText::NotKept => {
                live.state(name, &settings.proposed.nvca)?
                    .facts(name)
                    .metadata
            }
        };
        let usable = metadata
            .known()
            .and_then(|found| found.as_deref()?.as_ref().ok());
        let facts = |state: &ClusterState, policy: &Policy| Facts {
            metadata: metadata.clone(),
            guard: guard::Facts::new(&namespace.labels, usable, &policy.nvca),
            ..state.facts(name)
        };
        Ok(Some(Self {
            name,
            namespace,
            settings,
            inventory,
            facts_in_force: facts(&inventory.state_in_force, &settings.in_force),
            facts_proposed: facts(&inventory.state_proposed, &settings.proposed),
        }))
    }

    pub fn namespace(&self) -> &str {
        self.name
    }

    pub fn forecast(&self, stored: &Object) -> anyhow::Result<Outcome> {
        let kind = stored.0.text("kind")?;
        let sender = match origin(stored)? {
            Origin::Workload => return Ok(Outcome::PartOfAnother),
            Origin::OtherController => CONTROLLER.into(),
            Origin::Applied if self.is_helm() && guard::is_reserved(&kind, stored)? => {
                return Ok(Outcome::Reserved);
            }
            Origin::Applied => self.applier(),
        };
        let object = as_sent(stored)?;
        let function = Function::of(self.name, &self.identity(&object));
        let mut sent = Admission::new(Place::file(self.name), object);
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

    fn is_helm(&self) -> bool {
        guard::covers(self.name, &self.namespace.labels)
    }

    fn applier(&self) -> String {
        let Policy { nvca, guard, .. } = &self.settings.proposed;
        if self.is_helm() && nvca.flags.helm_rbac {
            account_user(self.name, FUNCTION_ACCOUNT)
        } else {
            account_user(&guard.agent_namespace, AGENT)
        }
    }

    /// Container functions share a namespace, so there the object's own labels say whose it is.
    fn identity(&self, object: &Value) -> Labels {
        if is_helm(&self.namespace.labels) {
            return self.namespace.labels.clone();
        }
        serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default()
    }

    fn dry_run<'r>(&'r self, settings: &'r Policy, facts: &'r Facts) -> DryRun<'r> {
        DryRun {
            settings,
            facts,
            namespace: self.name,
            namespace_labels: &self.namespace.labels,
            tokenless_accounts: &self.namespace.tokenless_accounts,
            validates_instance_type: self.settings.validates_instance_type,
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
        findings.extend(guard_changes(admission));
        let before = match baseline {
            Baseline::Stored if is_pod => before_route(admission, |_| true),
            _ => today,
        };
        if let Some(before) = before {
            let unguarded = before_route(admission, |route| route == GUARD_MUTATION);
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
        let name = finding.rule.split('/').next();
        let mut warning_rules = self.settings.warning_rules.iter();
        if finding.stage == Stage::Guard && warning_rules.any(|rule| Some(rule.name()) == name) {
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

fn origin(stored: &Object) -> anyhow::Result<Origin> {
    let owners = stored.0.at(&["metadata", "ownerReferences"])?;
    let Some((_, owner)) = owners.find(|owner| owner.get("controller")?.is_true())? else {
        return Ok(Origin::Applied);
    };
    let version = owner.text("apiVersion")?;
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let kind = owner.text("kind")?;
    if kind != "Pod" && pod_spec_path(group, &kind).is_some() {
        return Ok(Origin::Workload);
    }
    Ok(Origin::OtherController)
}

/// Without what the API server, the scheduler and `kubectl debug` have written.
fn as_sent(stored: &Object) -> anyhow::Result<Value> {
    let mut object = stored.0.clone();
    object.remove("status")?;
    object.edit(&["metadata"], |metadata| metadata.remove("managedFields"))?;
    if object.text("kind")? == "Pod" {
        for field in ["nodeName", "ephemeralContainers"] {
            object.edit(&["spec"], |spec| spec.remove(field))?;
        }
    }
    Ok(serde_json::from_str(&object.to_string())?)
}

/// The object as it came to the first of some routes that changed it.
fn before_route(admission: &Admission, picks: impl Fn(&str) -> bool) -> Option<Value> {
    let change = admission
        .changes
        .iter()
        .find(|change| picks(change.route))?;
    serde_json::from_str(&change.before).ok()
}

fn guard_changes(admission: &Admission) -> impl Iterator<Item = Finding> {
    let effects = [
        (
            Rule::Token,
            "its pods lose their API token; one that calls the API needs the exception token/automount",
        ),
        (
            Rule::Gpu,
            "its containers see only the GPUs that they ask for",
        ),
    ];
    let acted = |rule: &Rule| {
        let mut changes = admission.changes.iter();
        changes.any(|change| change.route == GUARD_MUTATION && change.rules.contains(&rule.name()))
    };
    let effects = effects.into_iter().filter(move |(rule, _)| acted(rule));
    effects.map(|(rule, effect)| Finding::note(Stage::Guard, rule.name(), effect))
}

fn nvca_change(before: &Value, after: &Value) -> Option<Finding> {
    let mut fields = BTreeSet::new();
    differing_fields("", before, after, &mut fields);
    let mut named = Vec::from_iter(fields.iter().take(MAX_FIELDS).map(|path| &path[1..]));
    named.extend((fields.len() > MAX_FIELDS).then_some("and more"));
    let message = format!("its pods change in {}", named.join(", "));
    (!fields.is_empty()).then(|| Finding::note(Stage::Webhook, "changed", message))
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
