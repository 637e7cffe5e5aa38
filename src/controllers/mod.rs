//! The loops that keep certificates, the proxy's objects and the status as they should be.

pub mod certs;
pub mod operator;
pub mod proxy;
pub mod status;
