//! JSON that is indexed once, edited copy-on-write, and turned into a patch. Knows nothing of Kubernetes.
//!
//! What is not edited is never encoded again, so fields that no rule knows come through untouched.

mod document;
mod index;
mod patch;
mod value;

pub use document::Document;
pub use index::SyntaxError;
pub use patch::{TooLarge, patch, quote};
pub use value::{Mismatch, Value, array, object};

#[cfg(test)]
mod tests;
