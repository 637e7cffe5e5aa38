//! What each route decides. A policy is a function of the request, the settings and the facts: no I/O, no clock.

mod backend;
mod defaults;
mod enforcement;
mod instance_type;
mod limits;
mod miniservice;
mod names;
mod node_affinity;
mod persistent_storage;
mod pod_proxy;
mod proxy_spec;
pub mod registration;
mod routes;
pub mod settings;
mod update;

use std::cell::RefCell;
use std::sync::Arc;

pub use backend::{ATTRIBUTES, FLAGS, agent_config, unknown_name};
pub use miniservice::{METADATA_CONFIG_MAP, Metadata};
pub use names::{INSTANCE_TYPE, SCHEDULE, WORKLOAD_TYPE};
pub use routes::{Need, ROUTES, Route};

use crate::admission::{Denial, Request};
use crate::policy::settings::Policy;
use crate::proxy::Injection;

/// What a policy may know of the cluster. Only the part that the route's [`Need`] names is filled in.
#[derive(Clone, Default)]
pub struct Facts {
    pub shared_cluster: bool,
    pub has_non_gpu_class: bool,
    /// The namespace's metadata ConfigMap, if it exists, or what is wrong with it.
    pub metadata: Option<Arc<Result<Metadata, String>>>,
    pub proxy: Injection,
}

struct Context<'a> {
    request: &'a Request<'a>,
    settings: &'a Policy,
    facts: &'a Facts,
    warnings: RefCell<Vec<String>>,
}

impl Context<'_> {
    fn warn(&self, warning: impl Into<String>) {
        self.warnings.borrow_mut().push(warning.into());
    }
}

type Result<T = (), E = Denial> = std::result::Result<T, E>;

#[cfg(test)]
mod tests;
