//! Compares the answer of the agent's server with ours. Pure: the facts are handed in.
//!
//! A difference is never excused by where it is; see [`expected`].

pub mod advice;
mod expected;
pub mod outcome;
pub mod shape;
pub mod tally;

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::admission::{Code, MAX_BODY, Request};
use crate::finding::Difference;
use crate::json::Document;
use crate::object::conceal::hide_variables;
use crate::object::normal::{differing_paths, normal};
use crate::policy::settings::Policy;
use crate::policy::{Facts, Need, Route};

/// A review or a patch past any of these is not compared.
#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: usize,
    objects: usize,
    values: usize,
}

impl Limits {
    /// A parsed value takes many times the memory of its text, and a standby has little.
    pub const OF_STANDBY: Self = Self {
        bytes: 256 << 10,
        objects: 2_000,
        values: 12_000,
    };
    /// All that an API server sends.
    pub const OF_COMMAND: Self = Self {
        bytes: MAX_BODY,
        objects: usize::MAX,
        values: usize::MAX,
    };

    fn parse<T: DeserializeOwned>(self, text: &[u8]) -> Result<T> {
        // Marks inside strings are counted too, which errs on the safe side.
        // The empty objects that managedFields is full of take no memory of their own.
        let opens = |pair: &&[u8]| matches!(pair[0], b'{' | b'[') && pair[1] != b'}';
        let objects = text.windows(2).filter(opens).count();
        let values = text.iter().filter(|byte| **byte == b',').count();
        if text.len() > self.bytes || objects > self.objects || values > self.values {
            return Err(Skipped);
        }
        serde_json::from_slice(text).map_err(|_| Skipped)
    }
}

#[derive(Debug, PartialEq)]
pub enum Comparison {
    Equal,
    /// With the known differences that explain it.
    Expected(Vec<Difference>),
    /// With the JSON paths that nothing explains.
    Different(Vec<String>),
}

#[derive(Clone, serde::Serialize)]
pub struct Divergence {
    pub path: String,
    pub ours: Value,
    pub theirs: Value,
}

/// The review or an answer is past a limit, or the cluster has not been read.
#[derive(Debug, PartialEq)]
pub struct Skipped;

type Result<T> = std::result::Result<T, Skipped>;

/// Our side of a comparison.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub route: &'a Route,
    pub settings: &'a Policy,
    /// For the namespace of the review.
    pub facts: &'a dyn Fn(Need) -> Option<Facts>,
    pub limits: Limits,
}

/// The `response` of an AdmissionReview, as far as it decides what happens to the object.
#[derive(Deserialize)]
pub struct Response {
    pub uid: String,
    #[serde(default)]
    allowed: bool,
    status: Option<Status>,
    patch: Option<String>,
}

#[derive(Deserialize)]
struct Status {
    code: Option<u16>,
}

#[derive(Clone, PartialEq)]
enum Outcome {
    /// With the object after the patch.
    Allowed(Value),
    Denied(u16),
    /// The API server could not use the patch.
    BadPatch,
}

impl Response {
    pub fn read(answer: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Review {
            response: Response,
        }
        Some(serde_json::from_slice::<Review>(answer).ok()?.response)
    }

    pub fn size(&self) -> usize {
        self.uid.len() + self.patch.as_ref().map_or(0, String::len)
    }

    /// `None` for a denial, and for an answer that changes nothing.
    pub fn patch(&self) -> Option<json_patch::Patch> {
        let text = STANDARD
            .decode(self.patch.as_ref().filter(|_| self.allowed)?)
            .ok()?;
        serde_json::from_slice(&text).ok()
    }

    fn outcome(&self, object: &Value, limits: Limits) -> Result<Outcome> {
        let patch = self.patch.as_deref().unwrap_or_default();
        match STANDARD.decode(patch) {
            Ok(patch) if self.allowed => patched(object, &patch, limits),
            Ok(patch) if patch.is_empty() => {
                // The API server turns any lower code into 400.
                let code = self.status.as_ref().and_then(|status| status.code);
                Ok(Outcome::Denied(code.unwrap_or_default().max(400)))
            }
            _ => Ok(Outcome::BadPatch),
        }
    }
}

pub fn compare(rules: Rules, review: &[u8], response: &Response) -> Result<Comparison> {
    let review: Value = rules.limits.parse(review)?;
    let theirs = response
        .outcome(&review["request"]["object"], rules.limits)?
        .normal();
    // After the swap the agent's server is ours, and its passing trouble is no verdict.
    if theirs == Outcome::Denied(Code::Unavailable as u16) {
        return Err(Skipped);
    }
    let ours = rules.decide(&review)?.normal();
    if ours == theirs {
        return Ok(Comparison::Equal);
    }
    expected::explain(rules, review, ours, &theirs)
}

/// Where the two answers differ, and what each has there that the other lacks. No variable has its value.
pub fn differences(rules: Rules, review: &[u8], response: &Response) -> Result<Vec<Divergence>> {
    let review: Value = rules.limits.parse(review)?;
    let theirs = response
        .outcome(&review["request"]["object"], rules.limits)?
        .normal();
    let ours = rules.decide(&review)?.normal();
    let paths = ours.differences(&theirs).into_iter();
    Ok(paths
        .map(|path| Divergence {
            ours: ours.shown_at(&path, &theirs),
            theirs: theirs.shown_at(&path, &ours),
            path,
        })
        .collect())
}

impl Rules<'_> {
    fn decide(&self, review: &Value) -> Result<Outcome> {
        let document = Document::parse(review.to_string()).map_err(|_| Skipped)?;
        let request = Request::read(&document.root()).map_err(|_| Skipped)?;
        let need = self.route.need(&request, self.settings);
        let facts = (self.facts)(need).ok_or(Skipped)?;
        let verdict = self
            .route
            .decide_within(self.limits.bytes, &request, self.settings, &facts);
        match verdict.outcome {
            Ok(patch) => patched(
                &review["request"]["object"],
                patch.unwrap_or_default().as_bytes(),
                self.limits,
            ),
            Err(denial) if matches!(denial.code(), Code::TooLarge | Code::Unavailable) => {
                Err(Skipped)
            }
            Err(denial) => Ok(Outcome::Denied(denial.code() as u16)),
        }
    }
}

impl Outcome {
    fn normal(self) -> Self {
        match self {
            Self::Allowed(object) => Self::Allowed(normal(&object)),
            other => other,
        }
    }

    fn at(&self, path: &str) -> Value {
        match self {
            Self::Allowed(object) if path.starts_with('/') => {
                object.pointer(path).cloned().unwrap_or_default()
            }
            Self::Allowed(_) => "allowed".into(),
            Self::Denied(code) => format!("denied with {code}").into(),
            Self::BadPatch => "a patch that does not fit".into(),
        }
    }

    /// What it has at `path`. Of a list, only the items that `other` lacks there.
    fn shown_at(&self, path: &str, other: &Self) -> Value {
        let mut concealed = self.clone();
        if let Self::Allowed(object) = &mut concealed {
            hide_variables(object);
        }
        // Two hidden values say nothing, so the variable's name comes along.
        let variable = path
            .strip_suffix("/value")
            .filter(|_| path.contains("/env/"));
        let shown = concealed.at(variable.unwrap_or(path));

        match (shown, self.at(path), other.at(path)) {
            (Value::Array(shown), Value::Array(own), Value::Array(others)) => {
                let others: HashSet<_> = others.iter().collect();
                let items = shown.into_iter().zip(&own);
                let lacking = items.filter(|(_, item)| !others.contains(item));
                lacking.map(|(shown, _)| shown).collect()
            }
            (shown, ..) => shown,
        }
    }

    fn is_allowed(&self) -> bool {
        matches!(self, Self::Allowed(_))
    }

    fn differences(&self, other: &Self) -> Vec<String> {
        let field = match (self, other) {
            (Self::Allowed(one), Self::Allowed(other)) => return differing_paths(one, other),
            (Self::Denied(one), Self::Denied(other)) if one == other => return Vec::new(),
            (Self::Denied(_), Self::Denied(_)) => "response.status.code",
            (Self::BadPatch, _) | (_, Self::BadPatch) => "response.patch",
            _ => "response.allowed",
        };
        vec![field.into()]
    }
}

fn patched(object: &Value, patch: &[u8], limits: Limits) -> Result<Outcome> {
    let mut object = object.clone();
    if patch.is_empty() {
        return Ok(Outcome::Allowed(object));
    }
    let operations = serde_json::from_value::<json_patch::Patch>(limits.parse(patch)?);
    match operations.map(|operations| json_patch::patch(&mut object, &operations)) {
        Ok(Ok(())) => Ok(Outcome::Allowed(object)),
        _ => Ok(Outcome::BadPatch),
    }
}

#[cfg(test)]
mod tests;
