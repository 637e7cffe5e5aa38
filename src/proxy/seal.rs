//! Tells the server's objects from a tenant's imitations, by their metadata alone.
//!
//! Anyone can put our label on an object before the admission policy protects its name. So the
//! server also writes a keyed hash of the object's place, and only together with its data. An
//! object without that seal is never given to a pod before its data has been replaced.

use std::sync::Arc;

use aws_lc_rs::hmac;

use super::Part;
use crate::text::hex;

/// The annotation that holds the seal.
pub const SEAL: &str = "nvca-webhook.io/proxy-seal";

/// A secret that the replicas of an installation share. Without the chart it is empty, and there
/// is no admission policy either.
#[derive(Clone, PartialEq)]
pub struct Key(Arc<str>);

impl Key {
    pub fn new(secret: &str) -> Self {
        Self(secret.into())
    }

    pub fn seal(&self, namespace: &str, part: Part) -> String {
        let place = format!("{namespace}/{}/{}", part.kind(), part.name());
        format!("{:.32}", self.sign(&place))
    }

    pub(super) fn sign(&self, message: &str) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        hex(hmac::sign(&key, message.as_bytes()).as_ref())
    }
}
