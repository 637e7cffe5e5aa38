//! The one field of the NVCFBackend that a swap changes, and the note that it keeps beside it. Pure.
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, ensure};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::simulate::chart::image_fault;
use crate::simulate::fields::text;

const JOURNAL: &str = "nvca-webhook.io/swap";
const FORMAT: u32 = 1;
const OVERRIDE: &str = "/spec/overrides/webhookConfig/imageConfig";
/// Parts of the names under which such tools write. They would put back what they have in git.
const GITOPS_MANAGERS: [&str; 8] = [
    "argocd",
    "kustomize-controller",
    "helm",
    "flux",
    "fleet",
    "configsync",
    "terraform",
    "pulumi",
];

/// `spec.overrides.webhookConfig.imageConfig`. What is empty is left to the operator.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Image {
    pub repository: String,
    /// With the digest, if there is one.
    pub tag: String,
}

/// It is on the object, so that any machine can finish or undo.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    format: u32,
    /// From before the first swap.
    pub original: Image,
    /// From before the latest change.
    pub previous: Image,
    /// Unless the latest change has been verified.
    pub under_way: Option<Direction>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Direction {
    Forward,
    Back,
}

pub struct Backend(pub DynamicObject);

/// The image that the agent's pod must come to have.
pub enum Goal {
    Exactly(String),
    /// The operator picks NVIDIA's, from a setting of its own.
    AnyBut(Option<String>),
}

impl FromStr for Image {
    type Err = String;

    fn from_str(reference: &str) -> Result<Self, String> {
        let reference = reference.trim();
        if let Some(fault) = image_fault(reference) {
            return Err(format!("it is not an image reference: {fault}"));
        }
        let name = reference.split('@').next().unwrap_or_default();
        match name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((repository, _)) => Ok(Self { repository: repository.into(), tag: reference[repository.len() + 1..].into() }),
            None => Err("it has no tag, which the operator would take to mean the agent's version; write REPOSITORY:TAG, or REPOSITORY:TAG@sha256:…".into()),
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&*self.repository, &*self.tag) {
            ("", "") => f.write_str("the operator's own choice"),
            (repository, tag) => write!(f, "{repository}:{tag}"),
        }
    }
}

impl Journal {
    pub fn new(original: Image, previous: Image, under_way: Direction) -> Self {
        Self {
            format: FORMAT,
            original,
            previous,
            under_way: Some(under_way),
        }
    }

    pub fn verified(self) -> Self {
        Self {
            under_way: None,
            ..self
        }
    }
}

impl Goal {
    pub fn is_met_by(&self, image: &str) -> bool {
        match self {
            Self::Exactly(wanted) => image == wanted,
            Self::AnyBut(left) => left.as_deref() != Some(image),
        }
    }
}

impl Backend {
    pub fn image(&self) -> Image {
        self.image_at(OVERRIDE)
    }

    pub fn journal(&self) -> anyhow::Result<Option<Journal>> {
        let Some(text) = self.0.annotations().get(JOURNAL) else {
            return Ok(None);
        };
        let journal: Journal = serde_json::from_str(text).ok().with_context(|| {
            format!("the NVCFBackend's annotation {JOURNAL} cannot be read; remove it")
        })?;
        ensure!(
            journal.format <= FORMAT,
            "a later release of nvca-webhook made the last swap; use that one"
        );
        Ok(Some(journal))
    }

    /// Once the field is `image`, having been `left`.
    pub fn goal(&self, image: &Image, left: &Image) -> Goal {
        self.as_written(image)
            .map_or_else(|| Goal::AnyBut(self.as_written(left)), Goal::Exactly)
    }

    /// The GitOps tool that manages the field, if one does.
    pub fn gitops_manager(&self) -> Option<&str> {
        let owners = self.0.managed_fields().iter().filter(|entry| {
            let fields = entry.fields_v1.as_ref().and_then(|fields| {
                fields
                    .0
                    .pointer("/f:spec/f:overrides/f:webhookConfig/f:imageConfig")
            });
            fields
                .is_some_and(|fields| fields.get("f:repository").or(fields.get("f:tag")).is_some())
        });
        let mut managers = owners.filter_map(|entry| entry.manager.as_deref());
        managers.find(|manager| {
            GITOPS_MANAGERS
                .iter()
                .any(|known| manager.to_lowercase().contains(known))
        })
    }

    /// A merge patch that sets the field and the journal together, unless the object has changed since it was read.
    pub fn patch(&self, image: &Image, journal: Option<&Journal>) -> Value {
        let given = |part: &String| Some(part.clone()).filter(|part| !part.is_empty());
        let mut overrides = json!({"webhookConfig": {"imageConfig": {"repository": given(&image.repository), "tag": given(&image.tag)}}});

        let mut after = self.0.data["spec"]["overrides"].clone();
        json_patch::merge(&mut after, &overrides);
        if is_empty(&after) {
            overrides = Value::Null;
        }
        let metadata = json!({"resourceVersion": self.0.resource_version(), "annotations": {JOURNAL: journal.map(|journal| json!(journal).to_string())}});
        json!({"metadata": metadata, "spec": {"overrides": overrides}})
    }

    fn image_at(&self, pointer: &str) -> Image {
        let config = self.0.data.pointer(pointer).unwrap_or(&Value::Null);
        Image {
            repository: text(&config["repository"]).into(),
            tag: text(&config["tag"]).into(),
        }
    }

    /// As the operator writes it into the Deployment. `None` where the operator's own default decides.
    fn as_written(&self, image: &Image) -> Option<String> {
        let own = self.image_at("/spec/webhookConfig/imageConfig");
        let spec = &self.0.data["spec"];
        let first = |choices: &[&str]| {
            choices
                .iter()
                .find(|choice| !choice.is_empty())
                .map(|choice| choice.to_string())
        };

        let repository = first(&[&image.repository, &own.repository])?;
        let tag = first(&[
            &image.tag,
            &own.tag,
            text(&spec["overrides"]["version"]),
            text(&spec["version"]),
        ])?;
        Some(format!("{repository}:{tag}"))
    }
}

/// A `false` may be meant, so it counts as something.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_empty),
        other => other.is_null() || other == "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::merged;

    fn backend(fields: Value) -> Backend {
        let object = json!({"apiVersion": "nvcf.nvidia.io/v1", "kind": "NVCFBackend", "metadata": {"name": "b"}, "spec": {"version": "3.2.7"}});
        Backend(serde_json::from_value(merged(object, fields)).unwrap())
    }

    fn patched(backend: &Backend, image: &Image, journal: Option<&Journal>) -> Backend {
        Backend(
            serde_json::from_value(merged(json!(backend.0), backend.patch(image, journal)))
                .unwrap(),
        )
    }

    #[test]
    fn an_image_needs_a_tag_and_keeps_its_digest_in_it() {
        let digest = format!("sha256:{}", "0f".repeat(32));
        let image: Image = format!("r.example:5000/a:1@{digest}").parse().unwrap();
        assert_eq!(
            (&*image.repository, image.tag),
            ("r.example:5000/a", format!("1@{digest}"))
        );

        for untagged in ["r.example:5000/a".into(), format!("a@{digest}")] {
            assert!(
                untagged
                    .parse::<Image>()
                    .unwrap_err()
                    .contains("has no tag")
            );
        }
        assert!("a b:1".parse::<Image>().is_err());
    }

    #[test]
    fn an_undo_leaves_the_spec_as_it_was() {
        for overrides in [
            Value::Null,
            json!({"version": "3.2.8", "webhookConfig": {"imageConfig": {"pullPolicy": "Always"}}}),
        ] {
            let before = backend(json!({"spec": {"overrides": overrides}}));
            let journal = Journal::new(before.image(), before.image(), Direction::Forward);
            let swapped = patched(&before, &"ours:1".parse().unwrap(), Some(&journal));
            assert_eq!(
                (swapped.image().to_string(), swapped.journal().unwrap()),
                ("ours:1".into(), Some(journal.clone()))
            );

            let undone = patched(&swapped, &journal.original, None);
            assert_eq!(
                (&undone.0.data, undone.journal().unwrap()),
                (&before.0.data, None)
            );
        }
    }

    #[test]
    fn a_journal_of_format_1_opens_whole() {
        let text = r#"{"format":1,"original":{"repository":"","tag":""},"previous":{"repository":"a","tag":"1"},"underWay":"forward"}"#;
        let journal = backend(json!({"metadata": {"annotations": {JOURNAL: text}}}))
            .journal()
            .unwrap();
        assert_eq!(
            journal,
            Some(Journal::new(
                Image::default(),
                "a:1".parse().unwrap(),
                Direction::Forward
            ))
        );
    }

    #[test]
    fn the_goal_of_an_undo_is_any_image_but_ours_unless_the_spec_names_one() {
        let ours = "ours:1".parse().unwrap();
        let goal = backend(json!({})).goal(&Image::default(), &ours);
        assert!(goal.is_met_by("nvca:3.2.7") && !goal.is_met_by("ours:1"));

        let mirrored =
            backend(json!({"spec": {"webhookConfig": {"imageConfig": {"repository": "mirror"}}}}));
        let goal = mirrored.goal(&Image::default(), &ours);
        assert!(goal.is_met_by("mirror:3.2.7") && !goal.is_met_by("nvca:3.2.7"));
    }

    #[test]
    fn only_a_gitops_tool_that_owns_this_field_manages_it() {
        let owning = |manager: &str, field: &str| {
            let fields = json!({"f:spec": {"f:overrides": {"f:webhookConfig": {"f:imageConfig": {field: {}}}}}});
            backend(
                json!({"metadata": {"managedFields": [{"manager": manager, "fieldsV1": fields}]}}),
            )
            .gitops_manager()
            .is_some()
        };
        assert!(owning("argocd-controller", "f:tag"));
        assert!(!owning("argocd-controller", "f:pullPolicy") && !owning("kubectl-patch", "f:tag"));
    }
}
