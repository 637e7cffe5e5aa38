//! The I/O around [`crate::pki`]: sources, webhook configurations and revocation requests.

mod announcer;
mod configurations;
mod presented;
mod requests;
mod rotation;
mod sources;

pub use configurations::{Configurations, FailurePolicy};
pub use presented::Presented;
pub use rotation::{CertificateState, Certificates};
