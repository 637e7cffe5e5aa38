//! Plays the API server's part: its defaults, and then each registered route in turn.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::admission::Refusal;
use super::fields::group_and_kind;
use super::{Admission, defaults, workloads};
use crate::admission::{Denial, MAX_BODY, Request};
use crate::finding::{Finding, Id, Place, Severity};
use crate::installation::Routes;
use crate::json::Document;
use crate::policy::registration::Labels;
use crate::policy::settings::Policy;
use crate::policy::{Facts, ROUTES, Route};

/// Whoever it is, it is not the function's account, which is all that a policy asks.
pub const CONTROLLER: &str = "system:kube-controller-manager";

/// One namespace of a cluster, in which objects are created and nothing is stored.
#[derive(Clone, Copy)]
pub struct DryRun<'a> {
    pub settings: &'a Policy,
    pub facts: &'a Facts,
    pub namespace: &'a str,
    pub namespace_labels: &'a Labels,
    /// The ServiceAccounts that have `automountServiceAccountToken: false`.
    pub tokenless_accounts: &'a BTreeSet<String>,
    pub routes: &'a Routes,
    /// The RuntimeClass that GPU pods are given, if the cluster is known to lack it.
    pub missing_class: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
enum AfterDenial {
    Stop,
    GoOn,
}

impl DryRun<'_> {
    /// Creates the admission's object as `user`, and records what the routes say and change.
    pub fn create(&self, admission: &mut Admission, user: &str) {
        self.run(admission, user, AfterDenial::Stop);
    }

    /// Like [`Self::create`], but also finds what the routes after a denial would say.
    pub fn create_past_denials(&self, admission: &mut Admission, user: &str) {
        self.run(admission, user, AfterDenial::GoOn);
    }

    /// The object after each rule that changed it in [`Self::create`], with the route and the rule.
    pub fn steps(
        &self,
        created: &Admission,
        user: &str,
    ) -> anyhow::Result<Vec<(&'static str, &'static str, Value)>> {
        let mut steps = Vec::new();
        for change in &created.changes {
            let Some(route) = Route::find(change.route) else {
                continue;
            };
            let document =
                Document::parse(self.review(&serde_json::from_str(&change.before)?, user))?;
            for (rule, after) in
                route.trace(&Request::read(&document.root())?, self.settings, self.facts)
            {
                steps.push((route.path, rule, serde_json::from_str(&after)?));
            }
        }
        Ok(steps)
    }

    fn run(&self, admission: &mut Admission, user: &str, after_denial: AfterDenial) {
        if group_and_kind(&admission.object) == ("", "Pod") {
            defaults::fill_pod(&mut admission.object, self.tokenless_accounts);
        }
        let mut body = self.review(&admission.object, user);
        let mut first_denial = None;
        for route in ROUTES
            .iter()
            .filter(|route| self.routes.calls(route, self.namespace))
        {
            let changes = admission.changes.len();
            if let Err(denial) = self.call(route, &body, admission) {
                first_denial.get_or_insert(refuse(admission, route, denial));
                if after_denial == AfterDenial::Stop {
                    break;
                }
            }
            if admission.changes.len() > changes {
                body = self.review(&admission.object, user);
            }
        }
        if first_denial.is_some() {
            admission.denial = first_denial;
        }
        let pod = &admission.object;
        let is_its_class =
            |class: &&str| pod["kind"] == "Pod" && pod["spec"]["runtimeClassName"] == *class;
        admission.add(self.missing_class.filter(is_its_class).map(missing_class));
    }

    fn review(&self, object: &Value, user: &str) -> String {
        let (group, kind) = group_and_kind(object);
        let kind = json!({"group": group, "kind": kind});
        let namespace = json!(self.namespace);
        let user = json!({"username": user});
        let envelope = format!(r#""kind":{kind},"namespace":{namespace},"userInfo":{user}"#);
        format!(r#"{{"request":{{"operation":"CREATE",{envelope},"object":{object}}}}}"#)
    }

    /// Calls one route, if it selects the object, and applies its patch.
    fn call(&self, route: &Route, body: &str, admission: &mut Admission) -> Result<(), Denial> {
        if body.len() > MAX_BODY {
            let message = format!("the object is larger than {} MiB", MAX_BODY >> 20);
            return Err(Denial::too_large(message));
        }
        let document =
            Document::parse(body).map_err(|error| Denial::malformed(error.to_string()))?;
        let request = Request::read(&document.root())
            .map_err(|error| Denial::malformed(error.to_string()))?;
        if !(route.selects)(self.namespace_labels, &request)? {
            return Ok(());
        }
        let verdict = route.decide(&request, self.settings, self.facts);
        admission.add(
            verdict
                .findings
                .into_iter()
                .filter(|one| one.severity != Severity::Note),
        );
        let Some(patch) = verdict.outcome? else {
            return Ok(());
        };
        let patch =
            serde_json::from_str(&patch).map_err(|error| Denial::malformed(error.to_string()))?;
        let applied = admission.apply(route.path, verdict.rules, patch);
        applied.map_err(|error| Denial::malformed(error.to_string()))
    }
}

/// What a controller would go on to create for an admitted workload: each distinct pod once, and a
/// StatefulSet's claims. They are to be created as [`CONTROLLER`].
pub fn offspring(workload: &Admission) -> impl Iterator<Item = Admission> + use<'_> {
    let subject = &workload.subject;
    let made = workloads::offspring(&workload.object);
    made.into_iter().map(|made| {
        let place = Place {
            spec_path: Some(made.spec_path),
            ..subject.place.clone()
        };
        let mut admission = Admission::new(place, made.object);
        admission.subject.made_by = Some(format!("{} {}", subject.kind, subject.name));
        admission.copies = made.copies;
        admission
    })
}

pub fn missing_class(name: &str) -> Finding {
    Id::NoRuntimeClass.finding(format!(
        "Kata is on, but the cluster has no RuntimeClass {name}"
    ))
}

fn refuse(admission: &mut Admission, route: &Route, denial: Denial) -> Refusal {
    let code = denial.code() as u16;
    let Denial {
        message,
        mut findings,
        ..
    } = denial;
    if findings.is_empty() {
        // The route's usual fix is for a broken rule, and this message has its own.
        findings.push(Finding {
            fix: None,
            ..route.id().finding(&message)
        });
    }
    admission.add(findings);
    Refusal {
        route: route.path,
        code,
        message,
    }
}
