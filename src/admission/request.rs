//! Reads the fields of a review that routing and the policies need.

use std::borrow::Cow;

use crate::json::{Mismatch, SyntaxError, Value};
use crate::object::Object;

/// For the fields that an answer repeats. The API server's are under a hundred bytes.
const MAX_NAME: usize = 1024;
const SERVICE_ACCOUNT: &str = "system:serviceaccount:";

/// The user name under which a service account sends requests.
pub fn account_user(namespace: &str, name: &str) -> String {
    format!("{SERVICE_ACCOUNT}{namespace}:{name}")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

pub struct Request<'a> {
    pub api_version: Cow<'a, str>,
    pub uid: Cow<'a, str>,
    pub group: Cow<'a, str>,
    pub kind: Cow<'a, str>,
    pub namespace: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub user: Cow<'a, str>,
    pub operation: Operation,
    /// Such as `status`; empty for the object itself.
    pub subresource: Cow<'a, str>,
    pub dry_run: bool,
    pub object: Object<'a>,
    pub old_object: Object<'a>,
}

/// A body that cannot be answered with a review.
#[derive(Debug, thiserror::Error)]
#[error("the body is not an AdmissionReview: {0}")]
pub struct BadReview(String);

impl<'a> Request<'a> {
    pub fn read(review: &Value<'a>) -> Result<Self, BadReview> {
        let request = review.get("request")?;
        if request.is_absent() {
            return Err(BadReview("it has no request".into()));
        }
        let operation = match &*request.text("operation")? {
            "CREATE" => Operation::Create,
            "UPDATE" => Operation::Update,
            "DELETE" => Operation::Delete,
            "CONNECT" => Operation::Connect,
            _ => {
                return Err(BadReview(
                    "request.operation must be CREATE, UPDATE, DELETE or CONNECT".into(),
                ));
            }
        };
        let kind = request.get("kind")?;
        let read = Self {
            api_version: review
                .get("apiVersion")?
                .string()?
                .unwrap_or("admission.k8s.io/v1".into()),
            uid: request.text("uid")?,
            group: kind.text("group")?,
            kind: kind.text("kind")?,
            namespace: request.text("namespace")?,
            name: request.text("name")?,
            user: request.get("userInfo")?.text("username")?,
            operation,
            subresource: request.text("subResource")?,
            dry_run: request.get("dryRun")?.is_true()?,
            object: Object(request.get("object")?),
            old_object: Object(request.get("oldObject")?),
        };
        if read.writes_object() && !read.object.0.is_object() {
            return Err(BadReview("request.object must be an object".into()));
        }
        if read.writes_object() && read.kind.is_empty() {
            return Err(BadReview(
                "request.kind.kind must name the object's kind".into(),
            ));
        }
        let names = [&read.api_version, &read.uid, &read.namespace];
        if names.iter().any(|name| name.len() > MAX_NAME) {
            return Err(BadReview(format!(
                "apiVersion, request.uid and request.namespace may have at most {MAX_NAME} bytes"
            )));
        }
        Ok(read)
    }

    /// A CREATE or UPDATE of the object itself, and not of a subresource.
    pub fn writes_object(&self) -> bool {
        matches!(self.operation, Operation::Create | Operation::Update)
            && self.subresource.is_empty()
    }

    /// The sender's namespace and name, if it is a service account.
    pub fn service_account(&self) -> Option<(&str, &str)> {
        self.user.strip_prefix(SERVICE_ACCOUNT)?.split_once(':')
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group == group
    }

    pub fn is_pod(&self) -> bool {
        self.is("", "Pod")
    }
}

impl From<Mismatch> for BadReview {
    fn from(error: Mismatch) -> Self {
        Self(error.to_string())
    }
}

impl From<SyntaxError> for BadReview {
    fn from(error: SyntaxError) -> Self {
        Self(error.to_string())
    }
}
