//! The built binary and the charts, driven as their users drive them.
#![allow(
    clippy::panic,
    clippy::unwrap_used,
    reason = "helpers fail the test that calls them"
)]

#[path = "../support/mod.rs"]
mod support;

mod alerts;
mod answers;
mod backend;
mod cert_manager;
mod chains;
mod chart;
mod chart_lifecycle;
mod chart_values;
mod check;
mod check_aftermath;
mod check_authors;
mod check_charts;
mod check_cluster;
mod check_leaks;
mod check_parity;
mod check_update;
mod check_validation;
mod common_metadata;
mod examples;
mod explain;
mod files;
mod function_scenarios;
mod functions;
mod guard;
mod guard_fixtures;
mod guard_scenarios;
mod kubeconfig;
mod manual;
mod memory;
mod monitoring;
mod newer_agent;
mod node_scenarios;
mod operator;
mod outputs;
mod placement;
mod proxy;
mod proxy_clients;
mod question_scenarios;
mod replica_scenarios;
mod retryable;
mod revocation;
mod rollback;
mod rotation;
mod scan;
mod scenarios;
mod serving;
mod shield;
mod standby;
mod standby_scenarios;
mod status;
mod swap_scenarios;
mod upgrade;
mod watches;
