//! `status`: reads an installation as kubectl would, and explains what is wrong with it. It writes nothing.

mod explain;
mod gather;

pub use explain::Diagnosis;
pub use gather::{Site, find};
