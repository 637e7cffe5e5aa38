//! What a chart or a workload goes through on its way into a cluster, stage by stage. Pure.
//!
//! Every object goes through the server's own routes in a [`DryRun`]. For a chart, [`chart`] adds the
//! stages before and after the webhook. Each stage yields findings, and the caller reports them.

mod admission;
pub mod api_server;
pub mod attribution;
pub mod chart;
mod custom_workloads;
mod defaults;
mod dry_run;
mod environment;
pub mod fields;
pub mod kinds;
mod setting_behind;
pub mod stored;
mod workloads;

pub use admission::{Admission, Change, Refusal, Step};
pub use defaults::{fill_pod, keeps_token_regardless};
pub use dry_run::{CONTROLLER, DryRun, missing_class, offspring};
pub use environment::{Assumption, Environment, Namespace, Options, is_administrators};

use crate::yaml::Chunk;

/// What to add to the message about a chunk that gives no object.
pub fn template_hint(chunk: &Chunk) -> &'static str {
    let is_template = |line: &str| line.contains("{{") && !line.trim_start().starts_with('#');
    if chunk.text().lines().any(is_template) {
        "; this looks like a Helm template, so name its chart's folder instead"
    } else {
        ""
    }
}
