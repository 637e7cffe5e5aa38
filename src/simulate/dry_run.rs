//! Creates objects under our own rules.

use std::collections::BTreeSet;

use serde_json::Value;

use super::api_server::{AfterDenial, Answer, Creation, Webhooks, review};
use super::{Admission, Step, workloads};
use crate::admission::{Denial, MAX_BODY, Request, RuleName};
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
    ) -> anyhow::Result<Vec<(&'static Route, RuleName, Value)>> {
        let mut steps = Vec::new();
        for change in &created.changes {
            let Step::Route(route) = change.by else {
                continue;
            };
            let document = Document::parse(review(
                self.namespace,
                user,
                &serde_json::from_str(&change.before)?,
            ))?;
            for (rule, after) in
                route.trace(&Request::read(&document.root())?, self.settings, self.facts)
            {
                steps.push((route, rule, serde_json::from_str(&after)?));
            }
        }
        Ok(steps)
    }

    fn run(&self, admission: &mut Admission, user: &str, after_denial: AfterDenial) {
        let creation = Creation {
            namespace: self.namespace,
            user,
            tokenless_accounts: self.tokenless_accounts,
            after_denial,
        };
        creation.run(admission, &mut self.clone());

        let pod = &admission.object;
        let is_its_class =
            |class: &&str| pod["kind"] == "Pod" && pod["spec"]["runtimeClassName"] == *class;
        admission.add(self.missing_class.filter(is_its_class).map(missing_class));
    }

    fn decide(&self, route: &Route, review: &str) -> Result<Answer, Denial> {
        if review.len() > MAX_BODY {
            let message = format!("the object is larger than {} MiB", MAX_BODY >> 20);
            return Err(Denial::too_large(message));
        }
        let document = Document::parse(review).map_err(malformed)?;
        let request = Request::read(&document.root()).map_err(malformed)?;
        if !(route.selects)(self.namespace_labels, &request)? {
            return Ok(Answer::of(Ok(None)));
        }

        let mut verdict = route.decide(&request, self.settings, self.facts);
        verdict
            .findings
            .retain(|finding| finding.severity != Severity::Note);
        let read = |patch: String| serde_json::from_str(&patch).map_err(malformed);
        Ok(Answer {
            findings: verdict.findings,
            rules: verdict.rules,
            outcome: verdict
                .outcome
                .and_then(|patch| patch.map(read).transpose()),
        })
    }
}

impl Webhooks for DryRun<'_> {
    fn routes(&self) -> Vec<&'static Route> {
        ROUTES
            .iter()
            .filter(|route| self.routes.calls(route, self.namespace))
            .collect()
    }

    fn answer(&mut self, route: &'static Route, review: &str, _: &Admission) -> Answer {
        self.decide(route, review)
            .unwrap_or_else(|denial| Answer::of(Err(denial)))
    }
}

fn malformed(error: impl ToString) -> Denial {
    Denial::malformed(error.to_string())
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
