//! The AdmissionReview envelope: the request that comes in and the verdict that goes out.

mod fact;
mod request;
mod rule;
mod verdict;

pub use fact::{Fact, Trouble};
pub use request::{BadReview, Operation, Request, account_user};
pub use rule::RuleName;
pub use verdict::{Code, Denial, Verdict};

/// Largest review that is read, and largest patch that is written.
pub const MAX_BODY: usize = 7 << 20;
