//! What differs between two renderings of one chart. NVIDIA renders it anew at times, and for another Kubernetes.
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::decoding::is_hook;
use crate::finding::{Finding, Id};
use crate::simulate::fields::text;
use crate::text::clip;
use crate::yaml::{self, Repeats};

/// NVIDIA refuses a chart with far fewer.
const MAX_OBJECTS: usize = 1000;
const MAX_NAMED: usize = 4;

/// An object's kind and name.
pub type Key = (String, String);

/// The objects that would be created.
pub struct Rendering(BTreeMap<Key, Value>);

/// What changes from one rendering to the next, with nothing else changed.
#[derive(Default)]
pub struct Chance {
    /// By their names in the first rendering.
    renamed: BTreeSet<Key>,
    fields: BTreeMap<Key, Vec<String>>,
}

pub fn key_of(object: &Value) -> Key {
    (
        text(&object["kind"]).into(),
        text(&object["metadata"]["name"]).into(),
    )
}

impl Rendering {
    /// A document that does not parse is left out, and reported by the check itself.
    pub fn read(rendered: &str) -> Self {
        let chunks = yaml::chunks(rendered);
        let objects = chunks
            .iter()
            .flat_map(|chunk| chunk.parse(Repeats::LastWins).unwrap_or_default());
        let created = objects
            .filter(|object| object["kind"].is_string() && !is_hook(object))
            .take(MAX_OBJECTS);
        Self(created.map(|object| (key_of(&object), object)).collect())
    }

    pub fn chance(&self, again: &Self) -> Chance {
        let mut chance = Chance::default();
        for (key, object) in &self.0 {
            match again.0.get(key) {
                None => _ = chance.renamed.insert(key.clone()),
                Some(other) if other != object => {
                    _ = chance
                        .fields
                        .insert(key.clone(), differing_paths(object, other))
                }
                Some(_) => {}
            }
        }
        chance
    }

    /// In words, how `other` differs by more than chance. Only paths are named, since a value may be secret.
    pub fn difference(&self, other: &Self, chance: &Chance) -> Option<String> {
        let has_chance_names =
            |kind: &String| chance.renamed.iter().any(|(renamed, _)| renamed == kind);
        let mut parts = Vec::new();
        for key @ (kind, name) in BTreeSet::from_iter(self.0.keys().chain(other.0.keys())) {
            let object = clip(&format!("{kind} {name}"), 200);
            match (self.0.get(key), other.0.get(key)) {
                (Some(own), Some(others)) if own["apiVersion"] != others["apiVersion"] => {
                    parts.push(format!(
                        "a {} of {}",
                        clip(kind, 100),
                        clip(text(&others["apiVersion"]), 100)
                    ));
                }
                (Some(own), Some(others)) => {
                    let by_chance = chance.fields.get(key).map_or(&[][..], Vec::as_slice);
                    let path = differing_paths(own, others)
                        .into_iter()
                        .find(|path| !by_chance.contains(path));
                    parts.extend(path.map(|path| format!("another {path} in the {object}")));
                }
                _ if has_chance_names(kind) => {}
                (Some(_), _) => parts.push(format!("no {object}")),
                (None, _) => parts.push(format!("also the {object}")),
            }
        }

        let more = if parts.len() > MAX_NAMED {
            ", and more"
        } else {
            ""
        };
        parts.truncate(MAX_NAMED);
        (!parts.is_empty()).then(|| format!("renders {}{more}", parts.join(", ")))
    }
}

impl Chance {
    /// A task is never updated, so only its names matter.
    pub fn finding(&self, object: &Value, is_task: bool) -> Option<Finding> {
        let key = key_of(object);
        if self.renamed.contains(&key) {
            let message = "differs from one rendering to the next, so the agent purges the function when its own pod is replaced";
            return Some(Id::RandomName.finding(message).at("metadata.name"));
        }
        let path = self.fields.get(&key).filter(|_| !is_task)?.first()?;
        Some(
            Id::RandomContent
                .finding("differs from one rendering to the next, and so at each change of values")
                .at(path),
        )
    }
}

/// As findings spell them, such as `spec.containers[0].image`.
pub fn differing_paths(one: &Value, other: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    visit_differences("", one, other, &mut |path, _, _| paths.push(path.into()));
    paths
}

/// Goes down to each value that differs. A list of another length differs as a whole.
pub fn visit_differences(
    path: &str,
    one: &Value,
    other: &Value,
    visit: &mut impl FnMut(&str, &Value, &Value),
) {
    match (one, other) {
        (Value::Object(own), Value::Object(others)) => {
            for key in BTreeSet::from_iter(own.keys().chain(others.keys())) {
                let dot = if path.is_empty() { "" } else { "." };
                visit_differences(
                    &format!("{path}{dot}{}", clip(key, 100)),
                    &one[key],
                    &other[key],
                    visit,
                );
            }
        }
        (Value::Array(own), Value::Array(others)) if own.len() == others.len() => {
            for (index, (one, other)) in own.iter().zip(others).enumerate() {
                visit_differences(&format!("{path}[{index}]"), one, other, visit);
            }
        }
        _ if one != other => visit(path, one, other),
        _ => {}
    }
}
