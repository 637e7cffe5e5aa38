//! What NVIDIA's validator makes of a document, before it looks at any field of its kind.

use serde_json::Value;

use super::options::ValidationPolicy;
use crate::finding::{Finding, Id};
use crate::simulate::fields::{entries, text};
use crate::simulate::kinds;
use crate::text::{clip, nearest};

const MAX_PIECE_BYTES: usize = (1 << 20) + (1 << 10);
/// Pieces are numbered from 0, so one more than NVIDIA's message says gets through.
const MAX_PIECES: usize = 301;
const HOOK: &str = "helm.sh/hook";

pub fn is_hook(document: &Value) -> bool {
    document["metadata"]["annotations"].get(HOOK).is_some()
}

/// Helm runs a test only when it is asked to, so nothing is lost with one.
pub fn is_test(hook: &Value) -> bool {
    text(&hook["metadata"]["annotations"][HOOK])
        .split(',')
        .all(|event| event.trim().starts_with("test"))
}

pub fn never_runs() -> Finding {
    Id::HookNeverRuns
        .finding("is a hook, and NVIDIA never creates one")
        .near(format!("metadata.annotations.{HOOK}"))
}

/// A piece that might be a hook has to be read, since the limit does not apply to those.
pub fn is_worth_reading(piece: &str) -> bool {
    too_large(piece).is_none() || piece.contains(HOOK)
}

pub fn too_large(piece: &str) -> Option<Finding> {
    (piece.len() > MAX_PIECE_BYTES).then(|| {
        let size = piece.len();
        let message =
            format!("a document has {size} bytes, comments included, of {MAX_PIECE_BYTES}");
        Id::DocumentSize.finding(message)
    })
}

pub fn too_many(pieces: usize) -> Option<Finding> {
    (pieces > MAX_PIECES).then(|| {
        let message = format!(
            "the chart renders more than {MAX_PIECES} documents, counting those with only comments"
        );
        Id::DocumentCount.finding(message)
    })
}

/// The warning for a document that is left out without a word.
pub fn dropped(document: &Value) -> Option<Finding> {
    let is_missing = |key: &&str| document[key].is_null() || document[key] == "";
    let missing = ["kind", "apiVersion"].into_iter().find(is_missing)?;
    let keys = entries(document).map(|(key, _)| key.as_str());
    let strange = keys.filter(|key| !["apiVersion", "kind", "metadata"].contains(key));
    let is_close =
        |key: &&str| strsim::osa_distance(&key.to_lowercase(), &missing.to_lowercase()) < 3;
    let fix = match nearest(missing, strange).filter(is_close) {
        Some(slip) => format!("it has {slip}; did you mean {missing}?"),
        None => format!("give it {missing}, or remove it"),
    };
    let message = format!("a document has no {missing}, so NVIDIA drops it in silence");
    Some(Id::Dropped.finding(message).fix(fix))
}

/// Why a document cannot be read as an object at all.
pub fn malformed(document: &Value) -> Option<Finding> {
    if !document["apiVersion"].is_string() || !document["kind"].is_string() {
        return Some(Id::NotAnObject.finding("this is not a Kubernetes object"));
    }
    if document["kind"] == "List" {
        return Some(Id::List.finding("a List is refused, not taken apart"));
    }
    let message = "is required, as a string; generateName is not enough";
    let is_unnamed = text(&document["metadata"]["name"]).is_empty();
    is_unnamed.then(|| Id::Unnamed.finding(message).at("metadata.name"))
}

pub fn unsupported_kind(object: &Value, policy: &ValidationPolicy) -> Option<Finding> {
    if kinds::is_standard(object) || policy.extra_kinds.iter().any(|one| one.matches(object)) {
        return None;
    }
    let version = clip(text(&object["apiVersion"]), 300);
    let kind = clip(text(&object["kind"]), 100);
    let message = format!("NVCA does not create the kind {kind} of {version}");
    let error = Id::Kind.finding(message);

    let is_slip =
        |known: &str| strsim::osa_distance(&known.to_lowercase(), &kind.to_lowercase()) < 2;
    let meant = kinds::STANDARD.iter().find(|(_, known)| is_slip(known));
    // A custom resource, whose group has a dot, may well share its kind with a built-in one.
    let is_custom = version.contains('.') && !version.contains("k8s.io/");
    if let Some((version, kind)) = meant.filter(|_| !is_custom) {
        return Some(error.fix(format!("write apiVersion: {version} and kind: {kind}")));
    }
    if !version.contains('/') {
        return Some(error.fix("remove it; no cluster can allow another kind of the core group"));
    }
    let mut error = error.fix(format!(
        "remove it or turn it off in the values; if the cluster allows it, pass \
         --allow-kind {version}/{kind}"
    ));
    if !policy.kinds_are_known {
        error.assumption = Some("the cluster allows no kinds beyond those of --allow-kind".into());
    }
    Some(error)
}
