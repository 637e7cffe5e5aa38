//! `--dry-run=server`: asks a real API server whether each object is valid. It stores nothing.

use std::cell::RefCell;

use serde_json::json;

use crate::failure::Told;
use crate::finding::{Finding, Id};
use crate::k8s::{Live, describe, dry_run};
use crate::simulate::Admission;
use crate::text::clip;

const MAX_LISTED: usize = 10;
/// Validation says these of a cluster's own settings and state, and not of the object.
const CLUSTERS_OWN: [&str; 6] = [
    "disallowed by cluster policy",
    "already allocated",
    "range of valid",
    "failed to allocate",
    "not configured on this cluster",
    "this cluster is not configured",
];

pub struct Server<'a> {
    live: &'a Live,
    /// The objects that the cluster refused for reasons of its own.
    not_checked: RefCell<Vec<String>>,
    /// It could not be reached, and is not asked again.
    failure: RefCell<Option<anyhow::Error>>,
}

impl<'a> Server<'a> {
    pub fn new(live: &'a Live) -> Self {
        Self {
            live,
            not_checked: RefCell::default(),
            failure: RefCell::default(),
        }
    }

    pub fn judge(&self, admission: &mut Admission) {
        if self.failure.borrow().is_some() {
            return;
        }
        let namespace = &self.live.cluster.namespace;
        let mut object = admission.object.clone();
        json_patch::merge(&mut object, &json!({"metadata": {"namespace": namespace}}));
        if admission.subject.kind == "Pod" {
            // Admission runs before validation, and would refuse a pod for an account or a class that is not there.
            let fields = [
                "serviceAccountName",
                "serviceAccount",
                "priorityClassName",
                "priority",
                "runtimeClassName",
                "overhead",
            ];
            json_patch::merge(
                &mut object,
                &json!({"spec": serde_json::Value::from_iter(fields.map(|field| (field, ())))}),
            );
        }
        let Err(error) = self
            .live
            .read(async |cluster| dry_run(cluster, namespace, &object).await)
        else {
            return;
        };
        let message = clip(&describe(&error), 600);
        let is_admissions =
            Told::read(&message).is_some_and(|told| told.cause() != Id::ByInvalidObject);
        let is_clusters = is_admissions || CLUSTERS_OWN.iter().any(|words| message.contains(words));
        match error.downcast_ref() {
            // Only a valid object gets as far as a name that is taken.
            Some(kube::Error::Api(status)) if status.reason == "AlreadyExists" => {}
            Some(kube::Error::Api(status)) if matches!(status.code, 400 | 422) && !is_clusters => {
                admission.add(findings(status, message))
            }
            Some(kube::Error::Api(status)) if status.code != 401 => {
                let subject = &admission.subject;
                self.not_checked.borrow_mut().push(format!(
                    "the {} {} by the API server ({message})",
                    subject.kind, subject.name
                ));
            }
            _ => *self.failure.borrow_mut() = Some(error.context("--dry-run=server")),
        }
    }

    /// Returns what was not checked.
    pub fn finish(self) -> anyhow::Result<Vec<String>> {
        if let Some(error) = self.failure.into_inner() {
            return Err(error);
        }
        let mut listed = self.not_checked.into_inner();
        if listed.len() > MAX_LISTED {
            let more = listed.split_off(MAX_LISTED).len();
            listed.push(format!(
                "{more} more objects that the cluster refused for its own reasons"
            ));
        }
        Ok(listed)
    }
}

fn findings(status: &kube::core::Status, message: String) -> Vec<Finding> {
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let found = Vec::from_iter(causes.map(|cause| {
        Id::DryRun
            .finding(clip(&cause.message, 600))
            .at(clip(&cause.field, 300))
    }));
    if found.is_empty() {
        vec![Id::DryRun.finding(message)]
    } else {
        found
    }
}
