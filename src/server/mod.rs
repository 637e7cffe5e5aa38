//! HTTP and TLS: listeners, limits, routes, probes and the drain at shutdown.

mod body;
mod deadline;
mod findings;
mod listener;
mod review;
mod routes;
mod tls;
mod turns;

pub use body::Budget;
pub use deadline::{Deadline, LONGEST_TIMEOUT, caller_timeout};
pub use listener::{Listener, Phase};
pub use routes::{App, Refusal, Routers, json_response};
pub use tls::Acceptor;
