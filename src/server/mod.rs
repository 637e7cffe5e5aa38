//! HTTP and TLS: listeners, limits, routes, probes and the drain at shutdown.

mod body;
mod findings;
mod listener;
mod review;
mod routes;
mod tls;
mod turns;

pub use listener::{Listener, Phase};
pub use routes::App;
pub use tls::Acceptor;
