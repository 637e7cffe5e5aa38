//! What a route decided, and its encoding as a review.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::{Simd, general_purpose::PAD};

use super::{Request, RuleName, Trouble};
use crate::finding::{Finding, Id, Severity, Stage};
use crate::json::{Mismatch, quote};
use crate::text::{clip, printable};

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
    /// What refuses nothing. The sender sees the warnings, and only the server's log the notes.
    pub findings: Vec<Finding>,
    /// The rules that changed or denied the object, for the API server's audit log.
    pub rules: Vec<RuleName>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    /// Private, so that nothing but a [`Trouble`] gives the two codes that blame us.
    code: Code,
    pub message: String,
    /// The broken rules that the message tells of. Empty unless the code is [`Code::Forbidden`].
    pub findings: Vec<Finding>,
}

/// The HTTP status that the object's sender gets.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u16)]
pub enum Code {
    Malformed = 400,
    /// The object breaks a rule.
    Forbidden = 403,
    /// The object or its patch passes a size limit.
    TooLarge = 413,
    /// [`Trouble::Lasting`]. It fails a function just as a 403 does.
    Broken = 500,
    /// [`Trouble::Passing`]. The only one that is tried again before anyone records a failure.
    Unavailable = 503,
}

impl Denial {
    /// How the message of a retryable answer begins. The shield's policies look for it.
    pub const UNAVAILABLE: &str = "temporarily unavailable: ";

    fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            findings: Vec::new(),
        }
    }

    pub fn code(&self) -> Code {
        self.code
    }

    pub fn malformed(message: impl Into<String>) -> Self {
        Self::new(Code::Malformed, message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(Code::TooLarge, message)
    }

    /// The object breaks rules.
    pub fn forbidden(findings: Vec<Finding>) -> Self {
        let lines = Vec::from_iter(findings.iter().map(line));
        let joined = Self::new(Code::Forbidden, lines.join("; "));
        Self { findings, ..joined }
    }
}

/// A finding as the API server passes it on. It drops a warning that holds a control character.
fn line(finding: &Finding) -> String {
    if finding.stage() != Stage::Guard || finding.id == Id::MoreItems {
        return finding.problem();
    }
    let path = finding.path.as_deref().unwrap_or_default();
    let fix = finding.fix.as_deref().unwrap_or_default();
    printable(&format!("{} at {path}: {fix}", finding.rule()))
}

impl From<Finding> for Denial {
    fn from(finding: Finding) -> Self {
        Self::forbidden(vec![finding])
    }
}

impl From<Trouble> for Denial {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Lasting(cause) => Self::new(Code::Broken, cause),
            Trouble::Passing(cause) => {
                // The agent fails a function over any event whose message has this word and colon.
                let cause = cause.replace("forbidden:", "forbidden,");
                Self::new(Code::Unavailable, format!("{}{cause}", Self::UNAVAILABLE))
            }
        }
    }
}

impl From<Mismatch> for Denial {
    fn from(error: Mismatch) -> Self {
        let message = error.to_string();
        Self::malformed(message.strip_prefix("request.object.").unwrap_or(&message))
    }
}

impl From<Denial> for Verdict {
    fn from(denial: Denial) -> Self {
        Self {
            outcome: Err(denial),
            findings: Vec::new(),
            rules: Vec::new(),
        }
    }
}

impl Verdict {
    /// `None` if the object is allowed.
    pub fn code(&self) -> Option<Code> {
        self.outcome.as_ref().err().map(Denial::code)
    }

    /// What the object's sender is told beside the outcome.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let warnings = self.findings.iter();
        let warnings = warnings.filter(|finding| finding.severity == Severity::Warning);
        warnings.map(|finding| match finding.stage() {
            Stage::Guard => format!("guard: {}", line(finding)),
            _ => line(finding),
        })
    }

    /// Those that refuse the object, and then the others.
    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        let denial = self.outcome.as_ref().err();
        denial
            .into_iter()
            .flat_map(|denial| &denial.findings)
            .chain(&self.findings)
    }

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
                out.push_str(r#","allowed":false,"status":{"code":"#);
                out.push_str(itoa::Buffer::new().format(*code as u16));
                out.push_str(r#","message":"#);
                quote(&mut out, &clip(message, MAX_MESSAGE));
                if *code == Code::Unavailable {
                    // The API server turns this into `Retry-After`, which its clients obey ten times.
                    out.push_str(r#","details":{"retryAfterSeconds":1}"#);
                }
                out.push('}');
            }
        }
        let warnings = self.warnings().take(MAX_WARNINGS);
        let warnings = Vec::from_iter(warnings.map(|warning| clip(&warning, MAX_WARNING)));
        if !warnings.is_empty() {
            out.push_str(&format!(r#","warnings":{}"#, serde_json::json!(warnings)));
        }
        if !self.rules.is_empty() {
            out.push_str(r#","auditAnnotations":{"rules":"#);
            let names = self.rules.iter().map(|rule| rule.as_str());
            quote(&mut out, &Vec::from_iter(names).join(","));
            out.push('}');
        }
        out + "}}"
    }
}
