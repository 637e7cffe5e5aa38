//! What a route decided, and its encoding as a review.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::{Simd, general_purpose::PAD};

use super::Request;
use crate::json::{Mismatch, quote};
use crate::text::clip;

/// In characters. A message can quote the object, and so be as large.
const MAX_MESSAGE: usize = 16 << 10;
/// The API server itself cuts warnings at 256 characters once they pass 4,096 in all.
const MAX_WARNING: usize = 1024;
const MAX_WARNINGS: usize = 64;

static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));

#[derive(Debug, PartialEq)]
pub struct Verdict {
    /// The JSON Patch if the object is allowed and changes.
    pub outcome: Result<Option<String>, Denial>,
    pub warnings: Vec<String>,
    /// The rules that changed or denied the object, for the API server's audit log.
    pub rules: Vec<&'static str>,
    pub notes: Vec<Note>,
}

/// A finding of the guard, for the server to log and count. It is no part of the answer.
#[derive(Debug, PartialEq)]
pub struct Note {
    pub rule: &'static str,
    pub mode: &'static str,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub code: u16,
    pub message: String,
    /// The separate faults that the message joins. Empty if there is only the message.
    pub faults: Vec<String>,
}

impl Denial {
    /// The code of [`Self::internal`].
    pub const INTERNAL: u16 = 500;
    /// The code for an object or a patch that passes its size limit.
    pub const TOO_LARGE: u16 = 413;

    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            faults: Vec::new(),
        }
    }

    /// The object breaks a rule.
    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(403, message)
    }

    /// The object breaks rules in several places.
    pub fn for_faults(faults: Vec<String>) -> Self {
        let joined = Self::forbidden(faults.join("; "));
        Self { faults, ..joined }
    }

    /// Something that the rule needs is broken; the object may be fine. The agent retries on this
    /// code, and gives up for good on a 403.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(Self::INTERNAL, message)
    }
}

impl From<Mismatch> for Denial {
    fn from(error: Mismatch) -> Self {
        let message = error.to_string();
        Self::new(
            400,
            message.strip_prefix("request.object.").unwrap_or(&message),
        )
    }
}

impl From<Denial> for Verdict {
    fn from(denial: Denial) -> Self {
        Self {
            outcome: Err(denial),
            warnings: Vec::new(),
            rules: Vec::new(),
            notes: Vec::new(),
        }
    }
}

impl Verdict {
    /// The bytes that the patch takes in the answer. All else there is clipped to a small size.
    pub fn encoded_patch_size(&self) -> usize {
        match &self.outcome {
            Ok(Some(patch)) => patch.len().div_ceil(3) * 4,
            _ => 0,
        }
    }

    /// The AdmissionReview that answers `request`.
    pub fn encode(&self, request: &Request) -> String {
        let mut out = String::with_capacity(512 + self.encoded_patch_size());
        out.push_str(r#"{"kind":"AdmissionReview","apiVersion":"#);
        quote(&mut out, &request.api_version);
        out.push_str(r#","response":{"uid":"#);
        quote(&mut out, &request.uid);
        match &self.outcome {
            Ok(None) => out.push_str(r#","allowed":true"#),
            Ok(Some(patch)) => {
                out.push_str(r#","allowed":true,"patchType":"JSONPatch","patch":""#);
                BASE64.encode_string(patch, &mut out);
                out.push('"');
            }
            Err(Denial { code, message, .. }) => {
                out.push_str(&format!(
                    r#","allowed":false,"status":{{"code":{code},"message":"#
                ));
                quote(&mut out, &clip(message, MAX_MESSAGE));
                out.push('}');
            }
        }
        if !self.warnings.is_empty() {
            let warnings = self.warnings.iter().take(MAX_WARNINGS);
            let warnings = Vec::from_iter(warnings.map(|warning| clip(warning, MAX_WARNING)));
            out.push_str(&format!(r#","warnings":{}"#, serde_json::json!(warnings)));
        }
        if !self.rules.is_empty() {
            out.push_str(r#","auditAnnotations":{"rules":"#);
            quote(&mut out, &self.rules.join(","));
            out.push('}');
        }
        out + "}}"
    }
}
