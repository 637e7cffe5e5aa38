//! Compares the answer of the agent's server with ours. Pure: the facts are handed in.
//!
//! A difference is never excused by where it is; see [`expected`].

mod expected;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::admission::{Code, Request};
use crate::finding::Id;
use crate::json::Document;
use crate::object::normal::{differing_paths, normal};
use crate::policy::settings::Policy;
use crate::policy::{Facts, Need, Route};

// A parsed value takes many times the memory of its text, so a review or a patch past any of
// these limits is not compared.
pub const MAX_BYTES: usize = 256 << 10;
const MAX_OBJECTS: usize = 2_000;
const MAX_VALUES: usize = 12_000;

#[derive(Debug, PartialEq)]
pub enum Comparison {
    Equal,
    /// With the known differences that explain it.
    Expected(Vec<Id>),
    /// With the JSON paths that nothing explains.
    Different(Vec<String>),
}

#[derive(Clone, serde::Serialize)]
pub struct Difference {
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

    /// What becomes of `object`, if it is admitted.
    pub fn admitted(&self, object: &Value) -> Option<Value> {
        match self.outcome(object) {
            Ok(Outcome::Allowed(object)) => Some(object),
            _ => None,
        }
    }

    fn outcome(&self, object: &Value) -> Result<Outcome> {
        let patch = self.patch.as_deref().unwrap_or_default();
        match STANDARD.decode(patch) {
            Ok(patch) if self.allowed => patched(object, &patch),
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
    let review: Value = parse(review)?;
    let theirs = response.outcome(&review["request"]["object"])?.normal();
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

/// Where the two answers differ, and what each has there.
pub fn differences(rules: Rules, review: &[u8], response: &Response) -> Result<Vec<Difference>> {
    let review: Value = parse(review)?;
    let theirs = response.outcome(&review["request"]["object"])?.normal();
    let ours = rules.decide(&review)?.normal();
    let paths = ours.differences(&theirs).into_iter();
    Ok(paths
        .map(|path| Difference {
            ours: ours.at(&path),
            theirs: theirs.at(&path),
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
            .decide_within(MAX_BYTES, &request, self.settings, &facts);
        match verdict.outcome {
            Ok(patch) => patched(
                &review["request"]["object"],
                patch.unwrap_or_default().as_bytes(),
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

fn patched(object: &Value, patch: &[u8]) -> Result<Outcome> {
    let mut object = object.clone();
    if patch.is_empty() {
        return Ok(Outcome::Allowed(object));
    }
    let operations = serde_json::from_value::<json_patch::Patch>(parse(patch)?);
    match operations.map(|operations| json_patch::patch(&mut object, &operations)) {
        Ok(Ok(())) => Ok(Outcome::Allowed(object)),
        _ => Ok(Outcome::BadPatch),
    }
}

fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    // Marks inside strings are counted too, which errs on the safe side.
    // The empty objects that managedFields is full of take no memory of their own.
    let opens = |pair: &&[u8]| matches!(pair[0], b'{' | b'[') && pair[1] != b'}';
    let objects = text.windows(2).filter(opens).count();
    let values = text.iter().filter(|byte| **byte == b',').count();
    if text.len() > MAX_BYTES || objects > MAX_OBJECTS || values > MAX_VALUES {
        return Err(Skipped);
    }
    serde_json::from_slice(text).map_err(|_| Skipped)
}

#[cfg(test)]
mod tests;
