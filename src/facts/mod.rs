//! What a route must know of the cluster before its rule runs.

mod guard;
mod inventory;
mod metadata;
mod rollout;
mod source;
mod state;
mod walk;

pub use guard::GuardSource;
pub use inventory::{FunctionNamespace, Inventory};
pub use source::{FactSource, Lookup, NvcaSource};
pub use state::ClusterState;
pub use walk::Walk;
