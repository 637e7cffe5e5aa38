//! Rule 3: when a CA leaves the bundles.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::Inputs;
use crate::pki::bundle::{self, Fate};
use crate::pki::{Cert, KeyId, elapsed};

pub struct Retention {
    settle: Duration,
    /// For each CA in the bundles, when someone last needed it, or may have.
    needed_at: BTreeMap<KeyId, Timestamp>,
}

impl Retention {
    pub fn new(settle: Duration) -> Self {
        Self {
            settle,
            needed_at: BTreeMap::new(),
        }
    }

    /// `wanted` is what this replica needs itself.
    pub fn observe(&mut self, wanted: &[Cert], is_ready: bool, inputs: &Inputs) {
        // An unready replica has nothing that works to put in a CA's place. And without a ca.crt
        // the bundles are someone else's, who may be publishing the next CA.
        let may_remove = is_ready && inputs.has_ca();
        let is_unneeded = |key: &KeyId| {
            let Some(claims) = &inputs.claims else {
                return false;
            };
            may_remove
                && !wanted.iter().any(|ca| ca.key_id == *key)
                && !claims.iter().any(|claim| claim.wanted.contains(key))
        };
        let mut needed_at = BTreeMap::new();
        for ca in bundle::certs(inputs.registrations) {
            let last_needed = match self.needed_at.get(&ca.key_id) {
                Some(earlier) if is_unneeded(&ca.key_id) => *earlier,
                _ => inputs.now,
            };
            needed_at.insert(ca.key_id.clone(), last_needed);
        }
        self.needed_at = needed_at;
    }

    pub fn fate(&self, ca: &Cert, wanted: &[Cert], inputs: &Inputs) -> Fate {
        if wanted.contains(ca) {
            return Fate::Wanted;
        }
        let mut useful_until = *self.needed_at.get(&ca.key_id).unwrap_or(&inputs.now);
        // An expired CA stays until the source has one that has not. An empty bundle would hide
        // the cause, from the API server's errors and from `status`.
        if inputs.has_ca() && !wanted.is_empty() {
            useful_until = useful_until.min(ca.not_after);
        }
        match elapsed(useful_until, inputs.now) {
            idle if idle > self.settle => Fate::Leaves,
            idle if idle > self.settle / 2 => Fate::Leaving,
            _ => Fate::Stays,
        }
    }
}
