//! `check`: runs manifests through the same routes as the server, in the order that the API server calls them.

mod admit;
mod defaults;
mod input;
mod report;
mod scene;
mod workloads;

pub use admit::{Admission, admit_all};
pub use input::{Manifest, Unreadable, read_all};
pub use report::{Format, Report};
pub use scene::{Choices, Scene};
