//! Why an instance is not well, how sure that is, and who must act.
use serde::{Deserialize, Serialize};

use super::{Kind, Told, exception};
use crate::finding::Id;
use crate::text::clip;

/// The record stores these names.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Validator,
    InvalidObject,
    Guard,
    NvcaRule,
    OtherWebhook,
    Quota,
    PassingFault,
    Image,
    NoNode,
    MissingObject,
    Crash,
    OutOfMemory,
    FailedJob,
    Probe,
    Deadline,
    LatePod,
    NotTried,
    /// Also what a later release has stored, and this one does not know.
    #[serde(other)]
    Other,
}

/// How much a piece of evidence says. The weightiest names the cause.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Weight {
    /// Words of the agent's that name no known cause.
    Unknown,
    /// A missed deadline: something else always lies behind it.
    Symptom,
    /// An event that may tell why a pod never came, or never became ready.
    Hint,
    /// A pod's own fields.
    Present,
    /// The agent fails an instance over such an event or condition, and says that it did.
    Fatal,
    /// The agent names the cause.
    Named,
    /// The pod's own fields tell more of the cause that the agent names.
    Detailed,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    pub cause: Cause,
    pub weight: Weight,
    /// Such as the webhook's name, the exit code or the limit.
    #[serde(default)]
    pub detail: String,
    /// The items of the guard that would let all that it denied pass, if those are known for sure.
    #[serde(default)]
    pub allow: Vec<String>,
    /// The reason of the events that alone make the agent purge it.
    #[serde(skip)]
    pub fatal_events: Option<&'static str>,
}

/// Who must act.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Actor {
    Author,
    Administrator,
}

impl Cause {
    /// Those that a failed instance can have.
    pub const OF_FAILURES: [Self; 16] = [
        Self::Validator,
        Self::InvalidObject,
        Self::Guard,
        Self::NvcaRule,
        Self::OtherWebhook,
        Self::Quota,
        Self::PassingFault,
        Self::Image,
        Self::NoNode,
        Self::MissingObject,
        Self::Crash,
        Self::OutOfMemory,
        Self::FailedJob,
        Self::Probe,
        Self::Deadline,
        Self::Other,
    ];

    pub fn id(self) -> Id {
        match self {
            Self::Validator => Id::ByValidator,
            Self::InvalidObject => Id::ByInvalidObject,
            Self::Guard => Id::ByGuard,
            Self::NvcaRule => Id::ByNvcaRule,
            Self::OtherWebhook => Id::ByOtherWebhook,
            Self::Quota => Id::ByQuota,
            Self::PassingFault => Id::ByPassingFault,
            Self::Image => Id::ByImage,
            Self::NoNode => Id::ByNoNode,
            Self::MissingObject => Id::ByMissingObject,
            Self::Crash => Id::ByCrash,
            Self::OutOfMemory => Id::ByOutOfMemory,
            Self::FailedJob => Id::ByFailedJob,
            Self::Probe => Id::ByProbe,
            Self::Deadline => Id::ByDeadline,
            Self::LatePod => Id::ByLatePod,
            Self::NotTried => Id::ByUntried,
            Self::Other => Id::ByOther,
        }
    }

    pub fn actor(self, kind: Kind) -> Actor {
        match self {
            // Container functions share one namespace, and the agent makes all that they need in it.
            Self::Quota | Self::MissingObject if kind == Kind::Container => Actor::Administrator,
            Self::PassingFault
            | Self::OtherWebhook
            | Self::NoNode
            | Self::LatePod
            | Self::NotTried
            | Self::Other => Actor::Administrator,
            Self::Validator
            | Self::InvalidObject
            | Self::Guard
            | Self::NvcaRule
            | Self::Quota
            | Self::Image
            | Self::MissingObject
            | Self::Crash
            | Self::OutOfMemory
            | Self::FailedJob
            | Self::Probe
            | Self::Deadline => Actor::Author,
        }
    }
}

impl Reason {
    /// An unknown cause and a deadline never weigh more than that.
    pub fn new(cause: Cause, weight: Weight) -> Self {
        let weight = match cause {
            Cause::Other => Weight::Unknown,
            Cause::Deadline => Weight::Symptom,
            _ => weight,
        };
        Self {
            cause,
            weight,
            detail: String::new(),
            allow: Vec::new(),
            fatal_events: None,
        }
    }

    pub fn with_detail(self, detail: &str) -> Self {
        Self {
            detail: clip(detail, 253),
            ..self
        }
    }

    /// From a whole message that has the API server's answer in it.
    pub fn of_refusal(message: &str, weight: Weight) -> Self {
        let Some(told) = Told::read(message) else {
            return Self::new(Cause::Other, weight);
        };
        let mut reason = Self::new(told.cause(), weight);
        if let Told::PassingFault { webhook } | Told::Denial { webhook, .. } = told {
            reason = reason.with_detail(webhook);
        }
        if let (Cause::Guard, Told::Denial { message, .. }) = (reason.cause, told) {
            reason.allow = exception::allowing(message).unwrap_or_default();
        }
        reason
    }
}
