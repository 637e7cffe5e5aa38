//! What a failed call to the API server means: in words, and whether it will pass by itself.

use crate::admission::Trouble;
use crate::text::clip;

const MAX_CAUSE: usize = 1000;

/// An error and its causes on one line, with the API server's own words.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        let last = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => status.message.clone(),
            // Its message may quote the answer, which may be a Secret.
            Some(kube::Error::SerdeError(_)) => "the API server's answer cannot be read".into(),
            Some(_) => format!("cannot reach the API server: {}", error.root_cause()),
            None => {
                parts.push(cause.to_string());
                continue;
            }
        };
        parts.push(last);
        break;
    }
    parts.join(": ")
}

/// Something that may be unreadable, with the reason.
pub type Read<T> = Result<T, Unread>;

/// Why something could not be read, with the words for it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unread {
    /// The user lacks the right.
    #[error("{0}")]
    Forbidden(String),
    /// There is no such object, or no such kind.
    #[error("{0}")]
    Absent(String),
    /// The API server could not be reached, or did not answer in time.
    #[error("{0}")]
    NoAnswer(String),
    /// The API server answered with an error of its own, or of one that it called.
    #[error("{0}")]
    Failed(String),
    /// It was read, and is not what it should be.
    #[error("{0}")]
    Unusable(String),
}

impl Unread {
    pub fn unusable(why: impl Into<String>) -> Self {
        Self::Unusable(why.into())
    }
}

pub fn readable<T>(result: Result<T, impl Into<anyhow::Error>>) -> Read<T> {
    result.map_err(|error| {
        let error = error.into();
        let words = describe(&error);
        match error.chain().find_map(|cause| cause.downcast_ref()) {
            Some(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => {
                Unread::Forbidden(words)
            }
            Some(kube::Error::Api(status)) if status.code == 404 => Unread::Absent(words),
            Some(kube::Error::Api(_)) => Unread::Failed(words),
            Some(kube::Error::SerdeError(_)) | None => Unread::Unusable(words),
            Some(_) => Unread::NoAnswer(words),
        }
    })
}

/// For a call that an admission waited for.
pub fn trouble(error: impl Into<anyhow::Error>) -> Trouble {
    let error = error.into();
    let cause = clip(&describe(&error), MAX_CAUSE);
    match error.chain().find_map(|cause| cause.downcast_ref()) {
        // A conflict is a race with another writer, which the next try wins.
        Some(kube::Error::Api(status)) if matches!(status.code, 408 | 409 | 429 | 500..) => {
            Trouble::Passing(cause)
        }
        Some(kube::Error::Api(_) | kube::Error::SerdeError(_)) | None => Trouble::Lasting(cause),
        Some(_) => Trouble::Passing(cause),
    }
}

/// For one that was given up on.
pub fn too_slow() -> Trouble {
    Trouble::Passing("the API server did not answer in time".into())
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    #[test]
    fn only_a_refusal_by_the_api_server_lasts() {
        let passes = |error: kube::Error| {
            let in_context = anyhow::Error::new(error).context("cannot read");
            matches!(trouble(in_context), Trouble::Passing(_))
        };
        let status = |code| kube::Error::Api(Status::failure("no", "").with_code(code).boxed());
        assert_eq!([409, 429, 500, 504].map(status).map(passes), [true; 4]);
        assert_eq!([401, 403, 404, 422].map(status).map(passes), [false; 4]);
        assert!(passes(kube::Error::Service("connection reset".into())));
    }
}
