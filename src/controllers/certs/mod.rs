//! The I/O around [`crate::pki`]: the four sources, the webhook configurations and revocation requests.

mod ca_secret;
mod cert_manager;
mod configurations;
mod loader;
mod presented;
mod requests;
mod rotation;
mod source;

pub use configurations::{Configurations, OPERATOR_CONFIGURATION, read_registration};
pub use presented::Presented;
pub use rotation::{CertificateState, Certificates};
