//! Whether a known difference between NVIDIA's server and ours explains an answer.
//!
//! Our own rules are run again, in the [`Dialect`] of each known version. Only an answer that is
//! exactly one of theirs counts as expected.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Comparison, Outcome, Result, Rules};
use crate::finding::Difference;
use crate::object::CONTAINER_LISTS;
use crate::object::normal::normal;
use crate::policy::dialect::Dialect;
use crate::policy::{RouteKind, is_gpu};

/// These decode the object into a Go type, and so lose the fields that it lacks.
const LOSSY_ROUTES: [RouteKind; 3] = [
    RouteKind::Metadata,
    RouteKind::Defaults,
    RouteKind::PersistentStorage,
];

/// One request, and what NVIDIA's server made of it, in normal form.
struct Case<'a> {
    rules: Rules<'a>,
    review: Value,
    theirs: &'a Outcome,
}

/// `ours` and `theirs` are in normal form, and differ.
pub(super) fn explain(
    rules: Rules,
    mut review: Value,
    ours: Outcome,
    theirs: &Outcome,
) -> Result<Comparison> {
    let mut unexplained = ours.differences(theirs);
    drop(ours);
    if is_unforeseen(rules.route.kind, &review["request"]) {
        return Ok(match theirs {
            Outcome::Denied(_) => Comparison::Expected(vec![Difference::NoRule]),
            _ => Comparison::Different(unexplained),
        });
    }
    // NVIDIA's routes do not look at it.
    if let Some(request) = review["request"].as_object_mut() {
        request.remove("subResource");
    }
    let case = Case {
        rules,
        review,
        theirs,
    };
    let raw = unexplained.clone();
    for mut imitated in Dialect::versions() {
        imitated.push(Difference::NewerFields);
        let known = case.answer(&imitated)?;
        let left = known.differences(theirs);
        if left.is_empty() {
            let needed = case.needed(imitated)?;
            if needed.contains(&Difference::HarmlessUpdate) && !case.is_like_a_no_op(&needed)? {
                return Ok(Comparison::Different(raw));
            }
            return Ok(Comparison::Expected(needed));
        }
        // Another verdict is one difference, but no closer than any patch.
        if known.is_allowed() && left.len() < unexplained.len() {
            unexplained = left;
        }
    }
    Ok(Comparison::Different(unexplained))
}

/// A request that some of NVIDIA's routes answer with an error.
fn is_unforeseen(route: RouteKind, request: &Value) -> bool {
    let group = request["kind"]["group"].as_str().unwrap_or_default();
    let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
    let writes = request["operation"] == "CREATE" || request["operation"] == "UPDATE";
    !writes || (is_custom && route != RouteKind::Metadata)
}

impl Case<'_> {
    /// What our rules answer if they do as NVIDIA's server does in these respects.
    fn answer(&self, imitated: &[Difference]) -> Result<Outcome> {
        let mut outcome = self.in_dialect(imitated, &self.review)?;
        if let (Outcome::Allowed(object), Outcome::Allowed(theirs)) = (&mut outcome, self.theirs)
            && imitated.contains(&Difference::NewerFields)
            && LOSSY_ROUTES.contains(&self.rules.route.kind)
        {
            drop_newer_fields(object, theirs);
            *object = normal(object);
        }
        Ok(outcome)
    }

    fn in_dialect(&self, imitated: &[Difference], review: &Value) -> Result<Outcome> {
        let mut settings = self.rules.settings.clone();
        settings.nvca.dialect = Dialect {
            imitated: imitated.into(),
            kept_gpus: self.kept_gpus(),
        };
        let rules = Rules {
            settings: &settings,
            ..self.rules
        };
        Ok(rules.decide(review)?.normal())
    }

    /// Those of the differences without which the answer would be another.
    fn needed(&self, mut imitated: Vec<Difference>) -> Result<Vec<Difference>> {
        for difference in imitated.clone() {
            let others = Vec::from_iter(imitated.iter().copied().filter(|one| *one != difference));
            if self.answer(&others)? == *self.theirs {
                imitated = others;
            }
        }
        // Then it was the subresource.
        imitated.extend(imitated.is_empty().then_some(Difference::NoRule));
        Ok(imitated)
    }

    /// Our rules may be wrong to call an update harmless. It is only if NVIDIA's server does no more
    /// to it than to an update that changes nothing.
    fn is_like_a_no_op(&self, imitated: &[Difference]) -> Result<bool> {
        let mut no_op = self.review.clone();
        no_op["request"]["object"] = no_op["request"]["oldObject"].clone();
        let effect = |review: &Value| -> Result<_> {
            let sent = Outcome::Allowed(normal(&review["request"]["object"]));
            Ok(with_maps(sent).differences(&with_maps(self.in_dialect(imitated, review)?)))
        };
        let usual = effect(&no_op)?;
        // An update that drops a toleration has a rule of its own.
        let is_usual =
            |path: &String| usual.contains(path) || path.starts_with("/spec/tolerations");
        Ok(effect(&self.review)?.iter().all(is_usual))
    }

    /// NVIDIA's server decides by chance which GPU name it renames, so its answer has to say.
    fn kept_gpus(&self) -> BTreeSet<[String; 3]> {
        let mut kept = BTreeSet::new();
        let Outcome::Allowed(pod) = self.theirs else {
            return kept;
        };
        let lists = CONTAINER_LISTS
            .iter()
            .filter_map(|list| pod["spec"][list].as_array());
        for container in lists.flatten() {
            let name = container["name"].as_str().unwrap_or_default();
            for list in ["limits", "requests"] {
                let amounts = container["resources"][list]
                    .as_object()
                    .into_iter()
                    .flatten();
                let gpus = amounts.filter(|(resource, _)| is_gpu(resource));
                kept.extend(gpus.map(|(resource, _)| [name, list, resource].map(String::from)));
            }
        }
        kept
    }
}

/// With labels and annotations, if only empty ones, so that a difference names the key.
fn with_maps(mut outcome: Outcome) -> Outcome {
    if let Outcome::Allowed(object) = &mut outcome
        && let Some(Value::Object(metadata)) = object.get_mut("metadata")
    {
        for map in ["labels", "annotations"] {
            metadata
                .entry(map)
                .or_insert(Value::Object(Default::default()));
        }
    }
    outcome
}

/// A field counts as newer than NVIDIA's server if the oldest Kubernetes that we support lacks it.
fn drop_newer_fields(object: &mut Value, theirs: &Value) {
    fn through<T: DeserializeOwned + Serialize>(object: &Value) -> Option<Value> {
        serde_json::to_value(T::deserialize(object).ok()?).ok()
    }
    let known = match object["kind"].as_str() {
        Some("Pod") => through::<Pod>(object),
        Some("StatefulSet") => through::<StatefulSet>(object),
        Some("PersistentVolumeClaim") => through::<PersistentVolumeClaim>(object),
        _ => None,
    };
    if let Some(known) = known {
        drop_absent(object, &known, theirs);
    }
}

/// Removes the fields that are neither in `known` nor in `theirs`.
fn drop_absent(value: &mut Value, known: &Value, theirs: &Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| known.get(key).or(theirs.get(key)).is_some());
            for (key, field) in fields {
                if let Some(known) = known.get(key) {
                    drop_absent(field, known, &theirs[key]);
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                drop_absent(item, &known[index], &theirs[index]);
            }
        }
        _ => {}
    }
}
