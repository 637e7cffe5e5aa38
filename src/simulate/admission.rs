//! One object on its way into a cluster, and all that happens to it.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::fields::text;
use crate::admission::RuleName;
use crate::finding::{Finding, Id, Place, Stage, Subject};
use crate::policy::{Route, RouteKind};
use crate::text::clip;

/// Most findings that are kept for one object, so that a report stays smaller than its input.
pub(super) const MAX_FINDINGS: usize = 200;
/// No valid name or kind is longer.
const MAX_NAME: usize = 253;

/// An author's list of the ids of warnings that are not to be reported for this object.
const IGNORE: &str = "nvca-webhook.io/ignore";

pub struct Admission {
    pub subject: Subject,
    /// Why it is not admitted: the webhook's answer, or else the first error.
    pub denial: Option<Refusal>,
    pub findings: Vec<Finding>,
    pub changes: Vec<Change>,
    /// As admitted, or as it was when it was refused.
    pub object: Value,
    /// How many such objects its workload runs at once.
    pub copies: u64,
}

/// What changes or refuses an object: a route or, before and after the webhook, a stage.
#[derive(Clone, Copy)]
pub enum Step {
    Route(&'static Route),
    Stage(Stage),
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Route(route) => route.path,
            Self::Stage(stage) => stage.name(),
        }
    }

    pub fn is(self, kind: RouteKind) -> bool {
        matches!(self, Self::Route(route) if route.kind == kind)
    }
}

impl Serialize for Step {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Serialize)]
pub struct Refusal {
    #[serde(rename = "route")]
    pub by: Step,
    pub code: u16,
    pub message: String,
}

#[derive(Serialize)]
pub struct Change {
    #[serde(rename = "route")]
    pub by: Step,
    pub patch: json_patch::Patch,
    /// The rules that acted, as the audit log names them.
    pub rules: Vec<RuleName>,
    /// The object that the patch applies to, as JSON, which is far smaller than its tree.
    #[serde(skip)]
    pub before: String,
}

impl Admission {
    pub fn new(place: Place, object: Value) -> Self {
        let metadata = &object["metadata"];
        let name = match (metadata["name"].as_str(), metadata["generateName"].as_str()) {
            (None, Some(start)) => clip(start, MAX_NAME) + "*",
            (name, _) => clip(name.unwrap_or_default(), MAX_NAME),
        };
        Self {
            subject: Subject::named(place, clip(text(&object["kind"]), MAX_NAME), name),
            denial: None,
            findings: Vec::new(),
            changes: Vec::new(),
            object,
            copies: 1,
        }
    }

    /// For an object of `check`'s input, whose author may silence its warnings.
    pub fn of_author(place: Place, object: Value) -> Self {
        let mut admission = Self::new(place, object);
        let listed =
            text(&admission.object["metadata"]["annotations"][IGNORE]).split([',', ' ', '\n']);
        let ids = Vec::from_iter(
            listed
                .filter(|id| !id.is_empty())
                .take(Id::ALL.len())
                .map(str::parse::<Id>),
        );
        admission.subject.place.ignored = ids.iter().flatten().copied().collect();
        let unknown = ids.into_iter().filter_map(Result::err).take(3);
        admission.add(unknown.map(|advice| {
            Id::UnknownFinding
                .finding(advice)
                .at(format!("metadata.annotations.{IGNORE}"))
                .fix("correct it, or remove it")
        }));
        admission
    }

    pub fn is_allowed(&self) -> bool {
        self.denial.is_none()
    }

    /// Records findings. An error refuses the object.
    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            let refuses = finding.is_error() && self.is_allowed();
            if refuses {
                self.denial = Some(Refusal {
                    by: Step::Stage(finding.stage()),
                    code: 422,
                    message: finding.problem(),
                });
            }
            if self.findings.len() == MAX_FINDINGS {
                let message = format!("has over {MAX_FINDINGS} findings; the rest are left out");
                self.findings.push(Id::TooMany.warning(message));
            }
            if refuses || self.findings.len() < MAX_FINDINGS {
                self.findings.push(finding);
            }
        }
    }

    pub(super) fn apply(
        &mut self,
        by: Step,
        rules: Vec<RuleName>,
        patch: json_patch::Patch,
    ) -> Result<(), json_patch::PatchError> {
        let before = self.object.to_string();
        json_patch::patch(&mut self.object, &patch)?;
        self.changes.push(Change {
            by,
            patch,
            rules,
            before,
        });
        Ok(())
    }
}
