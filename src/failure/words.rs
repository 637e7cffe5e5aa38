//! Reads the words of the API server, of Kubernetes' controllers and of NVCA's agent. Nothing else does.
//!
//! A message can quote whatever a tenant wrote, but only after the words that say what happened.
//! So of all the phrases in it, the first decides.
use super::Cause;
use crate::admission::Denial;

/// What the API server's refusal tells of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Told<'a> {
    /// The webhook gave no answer, or a retryable one.
    PassingFault {
        webhook: &'a str,
    },
    Denial {
        webhook: &'a str,
        message: &'a str,
    },
    /// Whoever asked lacks the right.
    NoRight,
    Other(Cause),
}

#[derive(Clone, Copy)]
enum Phrase {
    NoAnswer,
    Denied,
    NoRight,
    Of(Cause),
}

const PHRASES: [(&str, Phrase); 13] = [
    ("failed calling webhook \"", Phrase::NoAnswer),
    ("admission webhook \"", Phrase::Denied),
    ("is forbidden: User \"", Phrase::NoRight),
    (
        "ValidatingAdmissionPolicy '",
        Phrase::Of(Cause::OtherWebhook),
    ),
    ("violates PodSecurity", Phrase::Of(Cause::OtherWebhook)),
    ("exceeded quota: ", Phrase::Of(Cause::Quota)),
    ("failed quota: ", Phrase::Of(Cause::Quota)),
    ("validation errors: ", Phrase::Of(Cause::Validator)),
    (" is invalid: ", Phrase::Of(Cause::InvalidObject)),
    (" cannot be handled as ", Phrase::Of(Cause::InvalidObject)),
    (
        "no PriorityClass with name",
        Phrase::Of(Cause::MissingObject),
    ),
    ("couldn't find key ", Phrase::Of(Cause::MissingObject)),
    ("\" not found", Phrase::Of(Cause::MissingObject)),
];

impl<'a> Told<'a> {
    pub fn read(message: &'a str) -> Option<Self> {
        let found = PHRASES
            .iter()
            .filter_map(|(words, phrase)| Some((message.find(words)?, words.len(), *phrase)));
        let (start, length, phrase) = found.min_by_key(|(start, ..)| *start)?;

        let rest = &message[start + length..];
        let (webhook, rest) = rest.split_once('"').unwrap_or((rest, ""));
        let message = rest.strip_prefix(" denied the request: ").unwrap_or(rest);
        Some(match phrase {
            Phrase::NoAnswer => Self::PassingFault { webhook },
            Phrase::Denied if message.starts_with(Denial::UNAVAILABLE) => {
                Self::PassingFault { webhook }
            }
            Phrase::Denied => Self::Denial { webhook, message },
            Phrase::NoRight => Self::NoRight,
            Phrase::Of(cause) => Self::Other(cause),
        })
    }

    pub fn cause(&self) -> Cause {
        match *self {
            Self::PassingFault { .. } => Cause::PassingFault,
            Self::Denial { webhook, .. } => match webhook.strip_suffix(".nvca-webhook.io") {
                Some(ours) if ours.starts_with("guard") => Cause::Guard,
                Some(_) => Cause::NvcaRule,
                None if webhook.ends_with(".nvca.nvcf.nvidia.io") => Cause::NvcaRule,
                None => Cause::OtherWebhook,
            },
            Self::NoRight => Cause::Other,
            Self::Other(cause) => cause,
        }
    }
}

/// The reasons of the events over which the agent fails an instance.
pub const FATAL_EVENTS: [&str; 3] = ["FailedCreate", "FailedUpdate", "ReplicaSetCreateError"];

/// What the shield makes of those.
pub const SHIELDED_EVENT: &str = "AdmissionUnavailable";

/// In the mode `refuse`, the API server's answer has these words of the shield's chart.
pub const SHIELD_REFUSAL: &str = "nvca-shield keeps this passing fault";

/// Whether the agent fails an instance over such an event.
pub fn is_fatal_event(reason: &str, message: &str) -> bool {
    FATAL_EVENTS.contains(&reason) || message.contains("forbidden:")
}

/// What the agent holds against one object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Complaint {
    Of(Cause),
    /// It has an event over which the agent fails an instance, even once the fault has passed.
    FatalEvent,
    /// Its controller cannot make something now.
    CannotCreate,
}

/// A line of a condition's message, such as `apps/v1.Deployment app: FailedCreate`.
#[derive(Debug, PartialEq)]
pub struct ObjectLine<'a> {
    pub kind: &'a str,
    pub name: &'a str,
    pub complaint: Complaint,
    pub text: &'a str,
}

/// The objects that a condition names. Under `events:` a probe's output can read like more of them, so that ends the list.
pub fn object_lines(message: &str) -> impl Iterator<Item = ObjectLine<'_>> {
    let own = message.lines().take_while(|line| *line != "events:");
    own.filter_map(|text| {
        let (version_and_kind, rest) = text.split_once(' ')?;
        let (version, kind) = version_and_kind.rsplit_once('.')?;
        let (name, reason) = rest.split_once(": ").unwrap_or((rest, ""));
        let is_one = version.rsplit('/').next()?.starts_with('v') && !name.contains(' ');
        is_one.then(|| ObjectLine {
            kind,
            name,
            complaint: complaint(kind, reason),
            text,
        })
    })
}

fn complaint(kind: &str, reason: &str) -> Complaint {
    Complaint::Of(match reason {
        "terminal error event(s)" => return Complaint::FatalEvent,
        _ if reason.split(',').any(|one| FATAL_EVENTS.contains(&one)) => {
            return Complaint::CannotCreate;
        }
        _ if reason.ends_with("\" not found") => Cause::MissingObject,
        "" => Cause::Other,
        _ if kind == "Job" => Cause::FailedJob,
        "ImagePullIssues" => Cause::Image,
        "PodStuckScheduling" => Cause::NoNode,
        "OOMKilled" => Cause::OutOfMemory,
        _ if reason.ends_with("RestartLoop") => Cause::Crash,
        "ProgressDeadlineExceeded" | "ContainersNotReady" | "InitContainerStuck" => Cause::Deadline,
        _ => Cause::Other,
    })
}

/// By the annotation `failure-category` of a request's event.
pub fn category_cause(category: &str) -> Cause {
    match category {
        "image_pull" => Cause::Image,
        "no_capacity" => Cause::NoNode,
        "container_restart_loop" | "init_restart_loop" | "create_container_error" => Cause::Crash,
        "degraded_worker" | "init_stuck" => Cause::Deadline,
        _ => Cause::Other,
    }
}

/// By the kubelet's reason for which a container waits. `None` if that passes by itself, or follows a crash.
pub fn waiting_cause(reason: &str, message: &str) -> Option<Cause> {
    Some(match reason {
        "" | "ContainerCreating" | "PodInitializing" | "CrashLoopBackOff" => return None,
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName"
        | "ImageInspectError" => Cause::Image,
        "CreateContainerConfigError"
            if Told::read(message) == Some(Told::Other(Cause::MissingObject)) =>
        {
            Cause::MissingObject
        }
        _ => Cause::Crash,
    })
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Probe {
    Readiness,
    Liveness,
    Startup,
}

impl Probe {
    /// Of an event with the reason `Unhealthy`. All after the first word is the probe's own output.
    pub fn of_event(message: &str) -> Option<Self> {
        match message.split(' ').next()? {
            "Readiness" => Some(Self::Readiness),
            "Liveness" => Some(Self::Liveness),
            "Startup" => Some(Self::Startup),
            _ => None,
        }
    }

    pub fn field(self) -> &'static str {
        match self {
            Self::Readiness => "readinessProbe",
            Self::Liveness => "livenessProbe",
            Self::Startup => "startupProbe",
        }
    }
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
                Cause::OtherWebhook,
                "{quoted}"
            );
        }
    }

    #[test]
    fn a_probes_output_names_no_object() {
        let message = "apps/v1.Deployment app: ProgressDeadlineExceeded\nv1.Pod app-1\nevents:\n\
                       \tUnhealthy: Startup probe failed: \nv1.Pod app-1: PodStuckScheduling\n";
        let complaints = Vec::from_iter(object_lines(message).map(|line| line.complaint));
        assert_eq!(
            complaints,
            [Cause::Deadline, Cause::Other].map(Complaint::Of)
        );
    }
}
