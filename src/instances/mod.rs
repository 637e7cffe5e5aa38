//! Reads what the agent and Kubernetes say of functions' instances.
//!
//! The invariant: the `spec` of a MiniService or of a request holds tenants' credentials, so no type
//! here has a field for it, beyond the name of the namespace. What is not parsed cannot be printed.

mod events;
mod objects;
mod record;

pub use events::{Pod, add_events, ended_requests};
pub use objects::{MiniService, Request};
pub use record::{WATCH_NAME, follow, log, read_log_line};
