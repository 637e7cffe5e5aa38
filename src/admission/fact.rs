//! What a rule may fail to know, and what the API server is told then.
//!
//! The invariant: trouble of ours never looks like a fault of the object. The agent purges a running
//! function over one failed creation of a pod, unless the answer makes the controller try again
//! before it records anything. A rule reaches a [`Fact`] only through [`Fact::get`], and `?` on that
//! gives the right answer.

/// Something about the cluster that a rule reads.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact<T> {
    Known(T),
    Unknown(Trouble),
}

/// Why a fact is not known.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Trouble {
    /// It may be gone in a second: no answer, a 429 or a 5xx, or a first list that is late.
    #[error("{0}")]
    Passing(String),
    /// Someone must act: the API server refuses our call, or what it holds is unusable.
    #[error("{0}")]
    Lasting(String),
}

impl<T> Fact<T> {
    pub fn get(&self) -> Result<&T, Trouble> {
        match self {
            Self::Known(value) => Ok(value),
            Self::Unknown(trouble) => Err(trouble.clone()),
        }
    }

    /// For a caller that can do without it.
    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Unknown(_) => None,
        }
    }
}

impl<T: Default> Default for Fact<T> {
    fn default() -> Self {
        Self::Known(T::default())
    }
}

impl<T> From<Result<T, Trouble>> for Fact<T> {
    fn from(outcome: Result<T, Trouble>) -> Self {
        outcome.map_or_else(Self::Unknown, Self::Known)
    }
}

impl Trouble {
    /// The same trouble, after words that say what it prevented.
    pub fn context(&self, prevented: impl std::fmt::Display) -> Self {
        match self {
            Self::Passing(cause) => Self::Passing(format!("{prevented}: {cause}")),
            Self::Lasting(cause) => Self::Lasting(format!("{prevented}: {cause}")),
        }
    }
}
