//! The route table: each path, the requests it has a rule for, and what that rule must know.

use std::cell::RefCell;

use super::{
    Context, Facts, Result, backend, defaults, enforcement, instance_type, limits, miniservice,
    node_affinity, persistent_storage, pod_proxy, proxy_spec, update,
};
use crate::admission::{Denial, MAX_BODY, Operation, Request, Verdict};
use crate::json;
use crate::object::{Object, pod_spec_path};
use crate::policy::settings::Policy;

pub struct Route {
    pub path: &'static str,
    /// Whether the route has a rule for this CREATE or UPDATE.
    applies: fn(&Request, &Policy) -> bool,
    rule: Rule,
    need: Need,
}

enum Rule {
    Mutate(for<'a> fn(&Context<'a>, &mut Object<'a>) -> Result),
    Validate(for<'a> fn(&Context<'a>, &Object<'a>) -> Result),
}

/// The part of [`Facts`] that must be known before a rule runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Nothing,
    Nodes,
    RuntimeClass,
    Metadata,
    Proxy,
}

pub static ROUTES: [Route; 11] = [
    Route {
        path: "/mutate-miniservice",
        applies: |request, settings| {
            settings.nvca.enabled && !request.namespace.is_empty() && !request.is("", "Namespace")
        },
        rule: Rule::Mutate(miniservice::mutate),
        need: Need::Metadata,
    },
    Route {
        path: "/mutate-pod-nodeaffinity",
        applies: nvca_pod,
        rule: Rule::Mutate(node_affinity::mutate),
        need: Need::Nodes,
    },
    Route {
        path: "/mutate-pod-enforcement",
        applies: nvca_pod,
        rule: Rule::Mutate(enforcement::mutate),
        need: Need::RuntimeClass,
    },
    // It has no rules left, but operators still register it.
    Route {
        path: "/mutate-helm-storage",
        applies: |_, _| false,
        rule: Rule::Mutate(|_, _| Ok(())),
        need: Need::Nothing,
    },
    Route {
        path: "/mutate-helm-persistent-storage",
        applies: nvca_change,
        rule: Rule::Mutate(persistent_storage::mutate),
        need: Need::Nothing,
    },
    Route {
        path: "/nvca-mutating-webhook",
        applies: nvca_pod,
        rule: Rule::Mutate(defaults::mutate),
        need: Need::Nothing,
    },
    Route {
        path: "/mutate-pod-proxy",
        applies: |request, _| request.is_pod() && request.operation == Operation::Create,
        rule: Rule::Mutate(pod_proxy::mutate),
        need: Need::Proxy,
    },
    Route {
        path: "/validate",
        applies: nvca_workload,
        rule: Rule::Validate(limits::validate),
        need: Need::Nothing,
    },
    Route {
        path: "/validate-instance-type-nodeaffinity",
        applies: nvca_workload,
        rule: Rule::Validate(instance_type::validate),
        need: Need::Nothing,
    },
    Route {
        path: "/validate-proxy",
        applies: |request, _| {
            request.is("config.openshift.io", "Proxy") && !update::keeps_spec(request)
        },
        rule: Rule::Validate(proxy_spec::validate),
        need: Need::Nothing,
    },
    Route {
        path: "/validate-nvcfbackend",
        applies: |request, _| {
            request.is("nvcf.nvidia.io", "NVCFBackend") && !update::keeps_spec(request)
        },
        rule: Rule::Validate(backend::validate),
        need: Need::Nothing,
    },
];

fn nvca_change(request: &Request, settings: &Policy) -> bool {
    settings.nvca.enabled && !update::is_harmless(request, &settings.nvca)
}

fn nvca_pod(request: &Request, settings: &Policy) -> bool {
    request.is_pod() && nvca_change(request, settings)
}

fn nvca_workload(request: &Request, settings: &Policy) -> bool {
    pod_spec_path(&request.group, &request.kind).is_some() && nvca_change(request, settings)
}

impl Route {
    pub fn find(path: &str) -> Option<&'static Self> {
        ROUTES.iter().find(|route| route.path == path)
    }

    pub fn need(&self, request: &Request, settings: &Policy) -> Need {
        match self.need {
            Need::Metadata if miniservice::is_utils_pod(request) => Need::Nothing,
            Need::Proxy if pod_proxy::opts_out(&request.object) => Need::Nothing,
            need if need != Need::Nothing && self.has_rule_for(request, settings) => need,
            _ => Need::Nothing,
        }
    }

    pub fn decide<'a>(
        &self,
        request: &'a Request<'a>,
        settings: &'a Policy,
        facts: &'a Facts,
    ) -> Verdict {
        let context = Context {
            request,
            settings,
            facts,
            warnings: RefCell::default(),
        };
        let outcome = match self.rule {
            _ if !self.has_rule_for(request, settings) => Ok(None),
            Rule::Validate(validate) => validate(&context, &request.object).map(|()| None),
            Rule::Mutate(mutate) => {
                let mut object = request.object.clone();
                mutate(&context, &mut object)
                    .and_then(|()| Ok(json::patch(&request.object.0, &object.0, MAX_BODY)?))
            }
        };
        Verdict {
            outcome,
            warnings: context.warnings.into_inner(),
        }
    }

    fn has_rule_for(&self, request: &Request, settings: &Policy) -> bool {
        request.operation != Operation::Other && (self.applies)(request, settings)
    }
}

impl From<json::TooLarge> for Denial {
    fn from(_: json::TooLarge) -> Self {
        let message = format!(
            "the changes to this object would pass {} MiB; make it smaller",
            MAX_BODY >> 20
        );
        Self { code: 413, message }
    }
}
