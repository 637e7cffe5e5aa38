//! What a route must know of the cluster before its rule runs.

#[path = "../installation/watch.rs"]
pub mod agent_config;
mod guard;
mod metadata;
mod rollout;
mod source;
mod state;

pub use guard::GuardSource;
pub use rollout::{CHART_ANNOTATION, chart_file};
pub use source::{FactSource, Lookup, NvcaSource};
pub use state::ClusterState;
