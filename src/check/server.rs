//! `--dry-run=server`: asks a real API server whether each object is valid. It stores nothing.

use std::cell::{Cell, RefCell};

use serde_json::json;

use crate::failure::{Cause, Told};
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
    has_judged: Cell<bool>,
    /// It could not be reached, and is not asked again.
    failure: RefCell<Option<anyhow::Error>>,
}

impl<'a> Server<'a> {
    pub fn new(live: &'a Live) -> Self {
        Self {
            live,
            not_checked: RefCell::default(),
            has_judged: Cell::new(false),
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
            // The pod may have a token's volume, which needs some account.
            let accounts = json!({"serviceAccountName": "default", "serviceAccount": null});
            let classes = json!({"priorityClassName": null, "priority": null, "runtimeClassName": null, "overhead": null});
            for fields in [accounts, classes] {
                json_patch::merge(&mut object, &json!({"spec": fields}));
            }
        }

        let error = match self
            .live
            .read(async |cluster| dry_run(cluster, namespace, &object).await)
        {
            Ok(admitted) => return self.pass_on(admitted.warnings, admission),
            Err(error) => error,
        };
        let message = clip(&describe(&error), 600);
        let is_admissions =
            Told::read(&message).is_some_and(|told| told.cause() != Cause::InvalidObject);
        let is_clusters = is_admissions || CLUSTERS_OWN.iter().any(|words| message.contains(words));
        match error.downcast_ref() {
            // Only a valid object gets as far as a name that is taken.
            Some(kube::Error::Api(status)) if status.reason == "AlreadyExists" => {
                self.has_judged.set(true)
            }
            Some(kube::Error::Api(status)) if matches!(status.code, 400 | 422) && !is_clusters => {
                self.has_judged.set(true);
                admission.add(findings(status, message));
            }
            Some(kube::Error::Api(status))
                if is_clusters || matches!(status.code, 400 | 402..429) =>
            {
                let subject = &admission.subject;
                self.not_checked.borrow_mut().push(format!(
                    "the {} {} by the API server ({message})",
                    subject.kind, subject.name
                ));
            }
            _ => *self.failure.borrow_mut() = Some(error.context("--dry-run=server")),
        }
    }

    fn pass_on(&self, warnings: Vec<String>, admission: &mut Admission) {
        self.has_judged.set(true);
        // A pod's warnings are those of its template. Pod Security's are about the namespace that lends itself to the dry run.
        let own = warnings.into_iter().filter(|warning| {
            admission.subject.made_by.is_none() && !warning.starts_with("would violate PodSecurity")
        });
        let findings =
            Vec::from_iter(own.map(|warning| Id::ServersWarning.finding(clip(&warning, 600))));
        admission.add(findings);
    }

    /// Returns what was not checked.
    pub fn finish(self) -> anyhow::Result<Vec<String>> {
        if let Some(error) = self.failure.into_inner() {
            return Err(error);
        }
        let mut listed = self.not_checked.into_inner();
        if let Some(first) = listed.first().filter(|_| !self.has_judged.get()) {
            anyhow::bail!(
                "--dry-run=server judged no object; the first that was not checked is {first}"
            );
        }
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
