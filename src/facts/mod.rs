//! What a route must know of the cluster before its rule runs.

mod state;
mod world;

pub use state::ClusterState;
pub use world::{NvcaSource, World};
