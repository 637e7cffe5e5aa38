//! Rule 1: why a chain may not be served yet.

use std::time::Duration;

use jiff::Timestamp;

use super::{Chain, Inputs, MAX_PUBLISHED, Mode, Rotation};
use crate::pki::bundle;
use crate::pki::verify::Rejection;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("the certificate is valid only from {0} to {1}")]
    OutOfDate(Timestamp, Timestamp),
    #[error("API servers refuse the chain: {0}")]
    Refused(Rejection),
    #[error("the certificate comes from a revoked CA; issue one from another")]
    Revoked,
    #[error("the certificate comes from a CA that is being revoked; issue one from another")]
    BeingRevoked,
    #[error("the certificate lacks the name {0}")]
    MissingName(String),
    #[error("the webhook configurations trust only the previous certificate")]
    OnlyPreviousTrusted,
    #[error("the webhook configurations have not been read yet")]
    NotRead,
    #[error("{0} does not exist")]
    ConfigurationMissing(String),
    #[error("{ca} must stand in every caBundle for {settle:?} before it is used")]
    Settling { ca: String, settle: Duration },
    #[error("no CA in the caBundles signed the certificate, and it has no ca.crt to publish")]
    NoCa,
    #[error("the certificate does not verify against its ca.crt")]
    WrongCa,
    #[error(
        "the CAs that sign the certificate take {0} KiB, and a webhook configuration has room for {max} KiB; \
         leave only the present one in ca.crt, or use a smaller CA",
        max = MAX_PUBLISHED >> 10
    )]
    TooLarge(usize),
    #[error("cainjector has not put the CA into every caBundle yet")]
    NotInjected,
    #[error("the CA is not in every caBundle yet")]
    NotPublished,
}

impl Rotation {
    /// `None` if taking up `chain` now fails no admission that would pass otherwise.
    pub(super) fn obstacle(&self, chain: &Chain, inputs: &Inputs) -> Option<Obstacle> {
        if let Some(defect) = self.defect(chain, inputs) {
            return Some(defect);
        }
        match (&self.serving, self.mode) {
            // Going on with a chain changes nothing.
            (Some(current), _) if current.is(chain) => None,
            // Waiting helps nobody: there is no other chain to serve, and we cannot publish.
            (None, Mode::Follow) => None,
            (Some(current), Mode::Follow) => obstacle_to_following(current, chain, inputs),
            (None, Mode::Publish | Mode::Prune) => self.unsettled(chain, inputs),
            (Some(current), Mode::Publish | Mode::Prune) => {
                self.obstacle_to_switching(current, chain, inputs)
            }
        }
    }

    /// What is wrong with the chain itself, so that no bundle could make it safe to serve.
    pub(super) fn defect(&self, chain: &Chain, inputs: &Inputs) -> Option<Obstacle> {
        let leaf = &chain.identity().leaf;
        if !leaf.is_in_date(inputs.now) {
            return Some(Obstacle::OutOfDate(leaf.not_before, leaf.not_after));
        }
        if chain.rests_on(&self.revoked) {
            return Some(Obstacle::Revoked);
        }
        // Bundles that we cannot see might accept it. That is worth a try only with nothing better.
        let has_good_chain = self.serving.iter().any(|own| !own.anchors.is_empty());
        if self.knows_the_roots(inputs) || has_good_chain {
            return chain.rejection.clone().map(Obstacle::Refused);
        }
        None
    }

    fn obstacle_to_switching(
        &self,
        current: &Chain,
        chain: &Chain,
        inputs: &Inputs,
    ) -> Option<Obstacle> {
        // Whichever bundle lets the present chain through lets a renewal through too.
        if chain.renews(current) {
            return missing_name(chain, inputs);
        }
        match inputs.missing {
            // It may come back as it was, from a backup, without the new CA.
            Some(title) if !inputs.registrations.is_empty() => {
                Some(Obstacle::ConfigurationMissing(title.into()))
            }
            _ => self.unsettled(chain, inputs),
        }
    }

    /// The rule itself: one of the chain's CAs has been in every bundle for the settle time.
    fn unsettled(&self, chain: &Chain, inputs: &Inputs) -> Option<Obstacle> {
        if !inputs.is_informed {
            return Some(Obstacle::NotRead);
        }
        // The revocation may be about to find that every replica has moved on, and remove this CA.
        if chain.rests_on(&inputs.revoking.retired) {
            return Some(Obstacle::BeingRevoked);
        }
        let is_never_called = bundle::entries(inputs.registrations).next().is_none();
        let uses_system_roots = !inputs.has_ca() && !inputs.has_bundles();
        if is_never_called || uses_system_roots {
            return None;
        }
        if let Some(obstacle) = missing_name(chain, inputs) {
            return Some(obstacle);
        }
        if self.is_settled(chain, inputs.now) {
            return None;
        }
        Some(self.cause_of_wait(chain, inputs))
    }

    fn cause_of_wait(&self, chain: &Chain, inputs: &Inputs) -> Obstacle {
        let is_published = |ca| self.publish_times.age(ca, inputs.now).is_some();
        if let Some(ca) = chain.anchors.iter().find(|ca| is_published(ca)) {
            return Obstacle::Settling {
                ca: ca.subject.clone(),
                settle: self.settle,
            };
        }
        if !inputs.has_ca() {
            Obstacle::NoCa
        } else if chain.anchors.is_empty() {
            Obstacle::WrongCa
        } else if self.is_too_large(chain) {
            Obstacle::TooLarge(bundle::size(&chain.anchors).div_ceil(1024))
        } else if self.mode == Mode::Prune {
            Obstacle::NotInjected
        } else {
            Obstacle::NotPublished
        }
    }
}

/// The operator replaces its bundles, so no moment is safe for both chains. The present one stays
/// for as long as it is the one that works.
fn obstacle_to_following(current: &Chain, chain: &Chain, inputs: &Inputs) -> Option<Obstacle> {
    if !inputs.is_informed {
        return Some(Obstacle::NotRead);
    }
    let is_too_early =
        current.is_trusted_by(inputs.registrations) && !chain.is_trusted_by(inputs.registrations);
    is_too_early.then_some(Obstacle::OnlyPreviousTrusted)
}

fn missing_name(chain: &Chain, inputs: &Inputs) -> Option<Obstacle> {
    let host = chain.missing_name(inputs.registrations)?;
    Some(Obstacle::MissingName(host.into()))
}
