//! Checks objects that are not a chart: each by itself, against the webhook alone.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde_json::Value;

use super::Target;
use crate::finding::{Finding, Id, Origin, Place, Source, Unreadable};
use crate::k8s::describe;
use crate::policy::registration::{is_function, is_helm};
use crate::report::Report;
use crate::simulate::chart::SecondOpinion;
use crate::simulate::fields::text;
use crate::simulate::{
    Admission, CONTROLLER, Namespace, is_administrators, kinds, offspring, template_hint,
};
use crate::text::{is_dns_label, kind_fault};
use crate::yaml::{self, Repeats};

pub const NOT_CHECKED: &str = "quotas, NVIDIA's own chart validation and the API server's schema \
    checks, for what is not a chart (--policy makes it one)";

pub struct Checker<'a> {
    target: &'a Target<'a>,
    second_opinion: SecondOpinion<'a>,
    /// Each is read once, or else holds why it could not be.
    namespaces: BTreeMap<String, Result<Namespace, String>>,
}

impl<'a> Checker<'a> {
    pub fn new(target: &'a Target<'a>, second_opinion: SecondOpinion<'a>) -> Self {
        Self {
            target,
            second_opinion,
            namespaces: BTreeMap::new(),
        }
    }

    pub fn has_run(&self) -> bool {
        !self.namespaces.is_empty()
    }

    /// Holds one object in memory at a time.
    pub fn check_file(&mut self, origin: &Origin, text: &str, report: &mut Report) {
        let place = |line| Place {
            line: Some(line),
            ..Place::of(origin.clone())
        };
        for chunk in yaml::chunks(text) {
            let hint = LazyCell::new(|| template_hint(&chunk));
            let unreadable = |line, message: String| Unreadable {
                place: place(line),
                message: message + *hint,
            };
            let source = Some(Source::new(chunk.text(), chunk.line()));
            for document in chunk.documents(Repeats::LastWins) {
                let mut visit = |line, object| match fault(&object) {
                    None => self.check(
                        Place {
                            source: source.clone(),
                            ..place(line)
                        },
                        object,
                        report,
                    ),
                    Some(fault) => report.add_unreadable(unreadable(line, fault)),
                };
                if let Err(error) =
                    document.and_then(|document| document.for_each_object(&mut visit))
                {
                    report.add_unreadable(unreadable(error.line, error.message));
                }
            }
        }
    }

    fn check(&mut self, place: Place, object: Value, report: &mut Report) {
        let target = self.target;
        let environment = &target.environment;
        let name = target.namespace_of(&object);
        let namespace = self.namespaces.entry(name.into()).or_insert_with(|| {
            if !is_dns_label(name) {
                return Err("metadata.namespace is not the name of a namespace".into());
            }
            let namespace = target.namespace(name, report);
            namespace.map_err(|error| describe(&error))
        });
        let namespace = match namespace {
            Ok(namespace) => namespace,
            Err(message) => {
                let message = message.clone();
                return report.add_unreadable(Unreadable { place, message });
            }
        };

        let warning = misplaced(&object, namespace, target);
        let mut admission = Admission::of_author(place, object);
        admission.add(warning);
        environment.submit(&mut admission, namespace);
        (self.second_opinion)(&mut admission);
        report.add(&mut admission);
        if !admission.is_allowed() {
            return;
        }
        for mut made in offspring(&admission) {
            environment.create(&mut made, namespace, CONTROLLER);
            (self.second_opinion)(&mut made);
            report.add(&mut made);
        }
    }
}

/// Why a verdict of "admitted" would mislead.
fn misplaced(object: &Value, namespace: &Namespace, target: &Target) -> Option<Finding> {
    if is_administrators(object) {
        return None;
    }
    if is_helm(&namespace.labels) && !kinds::is_standard(object) {
        let kind = text(&object["kind"]);
        let version = text(&object["apiVersion"]);
        let message = format!("by default NVCA cannot create the kind {kind} of {version}");
        return Some(
            Id::Kind
                .warning(message)
                .fix("remove it, or have the cluster's administrator allow that kind"),
        );
    }
    let is_placed = target.given_namespace.is_some() || object["metadata"]["namespace"].is_string();
    if is_placed || is_function(&namespace.labels) {
        return None;
    }
    let message = format!(
        "was checked in {}, where no NVCA route applies; pick a function's with --namespace",
        namespace.name
    );
    Some(Id::WrongNamespace.finding(message))
}

/// Why this cannot be the object that its author meant.
fn fault(object: &Value) -> Option<String> {
    let version = text(&object["apiVersion"]);
    let kind = text(&object["kind"]);
    if version.is_empty() || kind.is_empty() {
        return Some("this is not a Kubernetes object: it needs apiVersion and kind".into());
    }
    let names = ["name", "generateName"].map(|key| text(&object["metadata"][key]));
    match names.into_iter().find(|name| !name.is_empty()) {
        None => return Some("the object needs metadata.name, as a string".into()),
        Some(name) if name.contains("{{") => return Some("metadata.name is not a name".into()),
        Some(_) => {}
    }
    // Only a custom resource, whose group has a dot, may share its kind with a built-in one.
    if version.contains('.') {
        return kind_fault(kind, []);
    }
    match kinds::STANDARD.iter().find(|(_, known)| *known == kind) {
        Some((right, _)) if *right != version => {
            Some(format!("a {kind} has the apiVersion {right}"))
        }
        _ => kind_fault(kind, kinds::STANDARD.map(|(_, kind)| kind)),
    }
}
