//! Logs, metrics, traces and readiness.

pub mod logs;
mod metrics;
mod readiness;
mod traces;

pub use metrics::{METRICS, RouteMetrics};
pub use readiness::Readiness;
pub use traces::Traces;
