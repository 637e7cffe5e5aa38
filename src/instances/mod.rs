//! Reads what the agent and Kubernetes say of functions' instances, for `picture` to judge.
//!
//! A command reads everything once. A standby follows the failures as they come, and records them.
mod agents_log;
mod follow;
mod missing_pods;
mod namespaces;
mod read;
mod recorder;

pub use follow::{WATCH_NAMES, follow};
pub use read::read;
pub use recorder::Recorder;
