//! What a route must know of the cluster before its rule runs.

mod guard;
mod metadata;
mod rollout;
mod source;
mod state;

pub use guard::GuardSource;
pub use source::{FactSource, Lookup, NvcaSource};
pub use state::ClusterState;
