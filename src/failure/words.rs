//! Reads the words of the API server, of Kubernetes' controllers and of NVCA's agent. Nothing else does.
//!
//! A message can quote whatever a tenant wrote, but only after the words that say what happened.
//! So of all the phrases in it, the first decides.

use crate::admission::Denial;
use crate::finding::Id;

/// What a message tells of.
#[derive(Debug, PartialEq)]
pub enum Told<'a> {
    /// The webhook gave no answer, or a retryable one.
    PassingFault {
        webhook: &'a str,
    },
    Denial {
        webhook: &'a str,
        message: &'a str,
    },
    Other(Id),
}

const NO_ANSWER: &str = "failed calling webhook \"";
const DENIED: &str = "admission webhook \"";

const PHRASES: [(&str, Id); 24] = [
    (NO_ANSWER, Id::ByPassingFault),
    (DENIED, Id::ByOtherWebhook),
    ("ValidatingAdmissionPolicy '", Id::ByOtherWebhook),
    ("violates PodSecurity", Id::ByOtherWebhook),
    ("exceeded quota: ", Id::ByQuota),
    ("failed quota: ", Id::ByQuota),
    ("ReValResultInvalid", Id::ByValidator),
    ("validation errors: ", Id::ByValidator),
    (" is invalid: ", Id::ByInvalidObject),
    (" cannot be handled as ", Id::ByInvalidObject),
    ("PodStuckScheduling", Id::ByNoNode),
    ("FailedScheduling", Id::ByNoNode),
    ("Unschedulable", Id::ByNoNode),
    ("ImagePull", Id::ByImage),
    ("ErrImageNeverPull", Id::ByImage),
    ("InvalidImageName", Id::ByImage),
    ("Failed to pull image", Id::ByImage),
    ("Back-off pulling image", Id::ByImage),
    ("failure-category image_pull", Id::ByImage),
    ("DeadlineExceeded", Id::ByDeadline),
    ("ObjectsTimedOutPending", Id::ByDeadline),
    ("no PriorityClass with name", Id::ByMissingObject),
    ("CreateContainerConfigError", Id::ByMissingObject),
    (" not found", Id::ByMissingObject),
];

impl<'a> Told<'a> {
    pub fn read(message: &'a str) -> Option<Self> {
        let found = PHRASES
            .iter()
            .filter_map(|(phrase, id)| Some((message.find(phrase)?, *phrase, *id)));
        let (start, phrase, id) = found.min()?;
        let rest = &message[start + phrase.len()..];
        let (webhook, rest) = rest.split_once('"').unwrap_or((rest, ""));
        let message = rest.strip_prefix(" denied the request: ").unwrap_or(rest);
        Some(match phrase {
            NO_ANSWER => Self::PassingFault { webhook },
            DENIED if message.starts_with(Denial::UNAVAILABLE) => Self::PassingFault { webhook },
            DENIED => Self::Denial { webhook, message },
            _ => Self::Other(id),
        })
    }

    pub fn cause(&self) -> Id {
        match *self {
            Self::PassingFault { .. } => Id::ByPassingFault,
            Self::Denial { webhook, .. } => match webhook.strip_suffix(".nvca-webhook.io") {
                Some(ours) if ours.starts_with("guard") => Id::ByGuard,
                Some(_) => Id::ByNvcaRule,
                None if webhook.ends_with(".nvca.nvcf.nvidia.io") => Id::ByNvcaRule,
                None => Id::ByOtherWebhook,
            },
            Self::Other(id) => id,
        }
    }
}

/// Whether the agent fails an instance over such an event.
pub fn is_fatal_event(reason: &str, message: &str) -> bool {
    matches!(
        reason,
        "FailedCreate" | "FailedUpdate" | "ReplicaSetCreateError"
    ) || message.contains("forbidden:")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_denial_quotes_does_not_change_its_cause() {
        for quoted in PHRASES.map(|(phrase, _)| phrase) {
            let message = format!(
                r#"Error creating: admission webhook "a.example" denied the request: {quoted}"#
            );
            assert_eq!(
                Told::read(&message).unwrap().cause(),
                Id::ByOtherWebhook,
                "{quoted}"
            );
        }
    }
}
