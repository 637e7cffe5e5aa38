//! The I/O around [`crate::pki`]: the four sources, the webhook configurations and revocation requests.

mod ca_secret;
mod cert_manager;
mod configurations;
mod keeper;
mod loader;
mod presented;
mod requests;
mod supply;

pub use configurations::{Configurations, OPERATOR_CONFIGURATION, read_registration};
pub use keeper::{Certificates, Situation};
pub use presented::Presented;
