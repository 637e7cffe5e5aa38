//! Plays the API server's part in creating an object: its defaults, and then each registered route in turn.
//!
//! It is given whoever answers: our own rules, or for `compare` another server.
use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::admission::Refusal;
use super::fields::{group_and_kind, text};
use super::{Admission, Step, defaults};
use crate::admission::{Denial, RuleName};
use crate::finding::Finding;
use crate::policy::Route;

pub trait Webhooks {
    /// Those that are registered, in the order of their calls.
    fn routes(&self) -> Vec<&'static Route>;

    /// The answer to `review`, which is about the admission's object as it is now.
    fn answer(&mut self, route: &'static Route, review: &str, admission: &Admission) -> Answer;
}

pub struct Answer {
    /// Its warnings, and the errors behind a denial.
    pub findings: Vec<Finding>,
    pub rules: Vec<RuleName>,
    pub outcome: Result<Option<json_patch::Patch>, Denial>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AfterDenial {
    Stop,
    /// Find what the later routes would say of the object as it is.
    GoOn,
}

/// A request to create an object.
pub struct Creation<'a> {
    pub namespace: &'a str,
    pub user: &'a str,
    /// The ServiceAccounts that have `automountServiceAccountToken: false`.
    pub tokenless_accounts: &'a BTreeSet<String>,
    pub after_denial: AfterDenial,
}

impl Answer {
    pub fn of(outcome: Result<Option<json_patch::Patch>, Denial>) -> Self {
        Self {
            findings: Vec::new(),
            rules: Vec::new(),
            outcome,
        }
    }
}

impl Creation<'_> {
    /// Records in `admission` what the routes say and change.
    pub fn run(&self, admission: &mut Admission, webhooks: &mut impl Webhooks) {
        if group_and_kind(&admission.object) == ("", "Pod") {
            defaults::fill_pod(&mut admission.object, self.tokenless_accounts);
        }

        let mut body = review(self.namespace, self.user, &admission.object);
        let mut first_denial = None;
        for route in webhooks.routes() {
            let Answer {
                findings,
                rules,
                outcome,
            } = webhooks.answer(route, &body, admission);
            admission.add(findings);

            let applied = match outcome {
                Ok(None) => continue,
                Ok(Some(patch)) => admission
                    .apply(Step::Route(route), rules, patch)
                    .map_err(|error| Denial::malformed(error.to_string())),
                Err(denial) => Err(denial),
            };
            match applied {
                Ok(()) => body = review(self.namespace, self.user, &admission.object),
                Err(denial) => {
                    first_denial.get_or_insert(refuse(admission, route, denial));
                    if self.after_denial == AfterDenial::Stop {
                        break;
                    }
                }
            }
        }

        if first_denial.is_some() {
            admission.denial = first_denial;
        }
    }
}

/// The plural of an object's kind. It is regular for every kind that a webhook's entry names.
pub fn resource(object: &Value) -> String {
    text(&object["kind"]).to_lowercase() + "s"
}

pub fn review(namespace: &str, user: &str, object: &Value) -> String {
    let (group, kind) = group_and_kind(object);
    let version = text(&object["apiVersion"]).rsplit('/').next();
    let kind = json!({"group": group, "version": version, "kind": kind});
    let resource = json!({"group": group, "version": version, "resource": resource(object)});
    let envelope = json!({
        "uid": "00000000-0000-0000-0000-000000000000",
        "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
        "name": text(&object["metadata"]["name"]), "namespace": namespace,
        "operation": "CREATE", "userInfo": {"username": user}, "dryRun": true,
    });

    // The object may be large, so it is written into the envelope and not copied there.
    let envelope = envelope.to_string();
    let fields = envelope.strip_suffix('}').unwrap_or_default();
    format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{fields},"object":{object}}}}}"#
    )
}

fn refuse(admission: &mut Admission, route: &'static Route, denial: Denial) -> Refusal {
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
        by: Step::Route(route),
        code,
        message,
    }
}
