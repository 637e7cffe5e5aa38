//! What a route must know of the cluster before its rule runs.

pub mod agent_config;
mod source;
mod state;

pub use source::{FactSource, NvcaSource};
pub use state::ClusterState;
