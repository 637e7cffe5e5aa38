//! HTTP and TLS: listeners, limits, routes, probes and the drain at shutdown.

mod body;
mod findings;
mod listener;
mod review;
mod routes;
mod tls;
mod turns;

pub use body::Budget;
pub use listener::{Listener, Phase};
pub use routes::{App, Refusal, Routers};
pub use tls::Acceptor;
