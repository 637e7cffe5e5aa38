//! Follows the proxy's source, and keeps the objects that carry it into each namespace.

mod copies;
mod injector;
mod rollout;
mod source;

pub use injector::Injector;
