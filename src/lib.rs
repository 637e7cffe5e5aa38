//! An admission webhook for clusters that run the NVIDIA Cluster Agent, with TLS that manages itself.
//!
//! The product is the `nvca-webhook` program; [`run`] is the library's whole interface. A request flows one way,
//! `server → policy → object → json`, and `docs/maintainers/architecture.md` describes the rest.

mod address;
mod admission;
mod api;
mod check;
mod cli;
mod compare;
mod comparison;
mod config;
mod controllers;
mod diagnosis;
mod explain;
mod facts;
mod failure;
mod files;
mod finding;
mod installation;
mod instances;
mod interrupt;
mod json;
mod k8s;
mod object;
mod picture;
mod pki;
mod policy;
mod proxy;
mod replicas;
mod report;
mod scan;
mod server;
mod simulate;
mod standby;
mod status;
mod stored;
mod swap;
mod telemetry;
mod text;
mod trial_pod;
mod yaml;

pub use cli::run;

#[cfg(any(feature = "fuzz", test))]
pub mod fuzz;
#[cfg(test)]
mod layers;
#[cfg(test)]
mod testing;
