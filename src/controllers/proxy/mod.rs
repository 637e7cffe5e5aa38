//! Follows the proxy's source, and keeps the objects that carry it into each namespace.
//!
//! `source` turns the watched inputs into settings. On the leader, `rollout` compares every
//! namespace with them and hands a `job` for each that differs to the `queue`. On every replica,
//! `injector` tells an admission what its pod gets. Both write through `objects`, and both know the
//! cluster only by what `caches` keeps.

mod caches;
mod injector;
mod job;
mod objects;
mod queue;
mod rollout;
mod source;

pub use injector::Injector;
