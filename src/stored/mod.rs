//! The objects that a cluster has stored for its functions, and what the rules would make of them now.
//!
//! `scan`, `compare`, `status` and `explain` read them here: one kind and one page at a time.
mod forecast;
mod inventory;
mod sides;
mod walk;

pub use forecast::{Forecaster, Outcome};
pub use inventory::{FunctionNamespace, Inventory};
pub use sides::{Proposal, Sides};
pub use walk::Walk;
