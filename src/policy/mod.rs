//! What each route decides. A policy is a function of the request, the settings and the facts: no I/O, no clock.

mod backend;
mod defaults;
pub mod dialect;
mod enforcement;
pub mod guard;
mod instance_type;
mod limits;
mod miniservice;
mod names;
mod node_affinity;
mod persistent_storage;
mod pod_proxy;
mod pod_resources;
pub mod pod_security;
mod proxy_spec;
pub mod registration;
mod routes;
pub mod settings;
mod switches;
mod update;

use std::cell::RefCell;
use std::sync::Arc;

pub use backend::{ATTRIBUTES, FLAGS, agent_config, unknown_name};
pub use miniservice::{METADATA_CONFIG_MAP, Metadata, has_utils_role};
pub use names::{
    AGENT, AGENT_NAMESPACE, FUNCTION_ACCOUNT, INSTANCE_TYPE, POD_ROLE, SCHEDULE, WORKLOAD_TYPE,
    is_gpu,
};
pub use routes::{Need, ROUTES, Registered, Route, RouteKind};

use crate::admission::{Denial, Fact, Request, RuleName, Trouble};
use crate::finding::{Difference, Finding};
use crate::object::{Object, Toleration};
use crate::policy::settings::Policy;
use crate::proxy::Injection;

pub type ParsedMetadata = Arc<Result<Metadata, String>>;

/// What a policy may know of the cluster. Only the part that the route's [`Need`] names is filled in.
#[derive(Clone, Default)]
pub struct Facts {
    pub shared_cluster: Fact<bool>,
    pub has_non_gpu_class: Fact<bool>,
    /// The namespace's metadata ConfigMap, if it exists, or what is wrong with it.
    pub metadata: Fact<Option<ParsedMetadata>>,
    pub proxy: Fact<Injection>,
    pub guard: guard::Facts,
}

impl Facts {
    /// For when the cluster could not be asked at all.
    pub fn unknown(trouble: &Trouble) -> Self {
        Self {
            shared_cluster: Fact::Unknown(trouble.clone()),
            has_non_gpu_class: Fact::Unknown(trouble.clone()),
            metadata: Fact::Unknown(trouble.clone()),
            proxy: Fact::Unknown(trouble.clone()),
            guard: guard::Facts::unknown(trouble),
        }
    }

    /// The metadata, if it is known, there and usable.
    pub fn usable_metadata(&self) -> Option<&Metadata> {
        self.metadata.known()?.as_deref()?.as_ref().ok()
    }
}

struct Context<'a> {
    request: &'a Request<'a>,
    settings: &'a Policy,
    facts: &'a Facts,
    /// The largest patch that will be written. A rule whose edits multiply checks it as it goes.
    max_patch: usize,
    findings: RefCell<Vec<Finding>>,
    rules: RefCell<Vec<RuleName>>,
    /// Only for [`Route::trace`].
    steps: Option<RefCell<Vec<(RuleName, String)>>>,
}

impl<'a> Context<'a> {
    fn new(
        request: &'a Request<'a>,
        settings: &'a Policy,
        facts: &'a Facts,
        max_patch: usize,
    ) -> Self {
        Self {
            request,
            settings,
            facts,
            max_patch,
            findings: RefCell::default(),
            rules: RefCell::default(),
            steps: None,
        }
    }

    /// For a finding that refuses nothing.
    fn report(&self, finding: Finding) {
        self.findings.borrow_mut().push(finding);
    }

    /// Whether to answer as NVIDIA's server does in this one respect. See [`dialect`].
    fn imitates(&self, difference: Difference) -> bool {
        self.settings.nvca.dialect.imitates(difference)
    }

    /// Runs one of a route's several rules, and notes its name if it changes or denies the object.
    fn apply(
        &self,
        rule: RuleName,
        object: &mut Object<'a>,
        change: impl FnOnce(&mut Object<'a>) -> Result,
    ) -> Result {
        let before = object.0.clone();
        let outcome = change(object);
        if outcome.is_err() {
            // A denial undoes what the earlier rules did.
            self.rules.borrow_mut().clear();
        }
        if outcome.is_err() || before != object.0 {
            self.acted(rule);
            if let Some(steps) = &self.steps {
                steps.borrow_mut().push((rule, object.0.to_string()));
            }
        }
        outcome
    }

    /// See [`update::restore_tolerations`].
    fn restore_tolerations(
        &self,
        pod: &mut Object<'a>,
        was_given: impl Fn(&Toleration) -> bool,
    ) -> Result {
        if self.imitates(Difference::RestoredTolerations) {
            return Ok(());
        }
        self.apply(RuleName::RestoreTolerations, pod, |pod| {
            Ok(update::restore_tolerations(self.request, pod, was_given)?)
        })
    }

    /// Names a rule in the answer's audit annotations.
    fn acted(&self, rule: RuleName) {
        let mut rules = self.rules.borrow_mut();
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
}

type Result<T = (), E = Denial> = std::result::Result<T, E>;

#[cfg(test)]
mod tests;
