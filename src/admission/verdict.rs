//! What a route decided, and its encoding as a review.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::{Simd, general_purpose::PAD};

use super::Request;
use crate::json::{Mismatch, quote};

static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));

#[derive(Debug, PartialEq)]
pub struct Verdict {
    /// The JSON Patch if the object is allowed and changes.
    pub outcome: Result<Option<String>, Denial>,
    pub warnings: Vec<String>,
    /// The rules that changed or denied the object, for the API server's audit log.
    pub rules: Vec<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub code: u16,
    pub message: String,
}

impl Denial {
    /// The object breaks a rule.
    pub fn forbidden(message: impl Into<String>) -> Self {
        Self {
            code: 403,
            message: message.into(),
        }
    }

    /// Something that the rule needs is broken; the object may be fine.
    pub fn internal(message: impl Into<String>) -> Self {
        Self {
            code: 500,
            message: message.into(),
        }
    }
}

impl From<Mismatch> for Denial {
    fn from(error: Mismatch) -> Self {
        let message = error.to_string();
        Self {
            code: 400,
            message: message
                .strip_prefix("request.object.")
                .unwrap_or(&message)
                .to_owned(),
        }
    }
}

impl From<Denial> for Verdict {
    fn from(denial: Denial) -> Self {
        Self {
            outcome: Err(denial),
            warnings: Vec::new(),
            rules: Vec::new(),
        }
    }
}

impl Verdict {
    /// The AdmissionReview that answers `request`.
    pub fn encode(&self, request: &Request) -> String {
        let patch_size = self
            .outcome
            .as_ref()
            .map_or(0, |patch| patch.as_ref().map_or(0, String::len));
        let mut out = String::with_capacity(512 + patch_size / 3 * 4);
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
            Err(Denial { code, message }) => {
                out.push_str(&format!(
                    r#","allowed":false,"status":{{"code":{code},"message":"#
                ));
                quote(&mut out, message);
                out.push('}');
            }
        }
        if !self.warnings.is_empty() {
            out.push_str(&format!(
                r#","warnings":{}"#,
                serde_json::json!(self.warnings)
            ));
        }
        if !self.rules.is_empty() {
            out.push_str(r#","auditAnnotations":{"rules":"#);
            quote(&mut out, &self.rules.join(","));
            out.push('}');
        }
        out + "}}"
    }
}
