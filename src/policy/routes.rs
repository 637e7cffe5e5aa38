//! The one route table: each path, how it is registered, and what its rule must know.
//!
//! The server, `check` and `scan` all run from it, and the chart's registration is tested against it.

use std::cell::RefCell;

use super::registration::{self, Selects};
use super::{
    Context, Facts, Result, backend, defaults, enforcement, guard, instance_type, limits,
    miniservice, node_affinity, persistent_storage, pod_proxy, proxy_spec, update,
};
use crate::admission::{Denial, MAX_BODY, Request, RuleName, Verdict};
use crate::finding::Id;
use crate::json;
use crate::object::{Object, pod_spec_path};
use crate::policy::settings::{Attributes, Nvca, Policy};

/// Editing takes memory for each value that it touches.
const MAX_EDITED_VALUES: usize = 1 << 19;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RouteKind {
    Metadata,
    NodeAffinity,
    Enforcement,
    HelmStorage,
    PersistentStorage,
    Defaults,
    Proxy,
    GuardMutation,
    Limits,
    InstanceType,
    Backend,
    ProxySpec,
    GuardValidation,
}

pub struct Route {
    pub kind: RouteKind,
    pub path: &'static str,
    /// What the audit log calls the rule, unless the route names its several rules itself.
    name: RuleName,
    pub registered: Registered,
    pub selects: Selects,
    /// Whether the route has a rule for this request. Any other is allowed unchanged.
    applies: fn(&Request, &Policy) -> bool,
    rule: Rule,
    need: Need,
}

/// When the chart registers a route.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Registered {
    /// With NVCA's other routes.
    WithNvca,
    /// Whenever the feature of ours that it belongs to is on.
    WithItsFeature,
    /// Only if a chart value asks for this very route.
    OnRequest,
    Never,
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
    /// [`Self::Metadata`] if that decides whether persistent storage is on, and else nothing.
    StorageMetadata,
    Proxy,
    Guard,
}

/// In the order in which the API server calls them.
pub static ROUTES: &[Route] = &[
    Route {
        kind: RouteKind::Metadata,
        path: "/mutate-miniservice",
        name: RuleName::Metadata,
        registered: Registered::WithNvca,
        selects: registration::tenant_pods,
        applies: miniservice::applies,
        rule: Rule::Mutate(miniservice::mutate),
        need: Need::Metadata,
    },
    Route {
        kind: RouteKind::NodeAffinity,
        path: "/mutate-pod-nodeaffinity",
        name: RuleName::NodeAffinity,
        registered: Registered::WithNvca,
        selects: registration::function_pods,
        applies: nvca_pod_or_its_tolerations,
        rule: Rule::Mutate(node_affinity::mutate),
        need: Need::Nodes,
    },
    Route {
        kind: RouteKind::Enforcement,
        path: "/mutate-pod-enforcement",
        name: RuleName::GpuEnforcement,
        registered: Registered::WithNvca,
        selects: registration::enforced_pods,
        applies: nvca_pod,
        rule: Rule::Mutate(enforcement::mutate),
        need: Need::RuntimeClass,
    },
    // It has no rules left, but operators still register it.
    Route {
        kind: RouteKind::HelmStorage,
        path: "/mutate-helm-storage",
        name: RuleName::HelmStorage,
        registered: Registered::Never,
        selects: registration::helm_workloads,
        applies: |_, _| false,
        rule: Rule::Mutate(|_, _| Ok(())),
        need: Need::Nothing,
    },
    Route {
        kind: RouteKind::PersistentStorage,
        path: "/mutate-helm-persistent-storage",
        name: RuleName::PersistentStorage,
        registered: Registered::WithNvca,
        selects: registration::helm_claims,
        applies: |request, settings| {
            persistent_storage::has_claims(request) && nvca_change(request, settings)
        },
        rule: Rule::Mutate(persistent_storage::mutate),
        need: Need::StorageMetadata,
    },
    Route {
        kind: RouteKind::Defaults,
        path: "/nvca-mutating-webhook",
        name: RuleName::Defaults,
        registered: Registered::WithNvca,
        selects: registration::function_pods,
        applies: nvca_pod_or_its_tolerations,
        rule: Rule::Mutate(defaults::mutate),
        need: Need::Nothing,
    },
    // Its namespace selector is a setting, so the facts say whether a namespace is picked.
    Route {
        kind: RouteKind::Proxy,
        path: "/mutate-pod-proxy",
        name: RuleName::Proxy,
        registered: Registered::WithItsFeature,
        selects: |_, request| Ok(request.is_pod()),
        applies: pod_proxy::applies,
        rule: Rule::Mutate(pod_proxy::mutate),
        need: Need::Proxy,
    },
    Route {
        kind: RouteKind::GuardMutation,
        path: "/mutate-guard",
        name: RuleName::Guard,
        registered: Registered::WithItsFeature,
        selects: |namespace, request| Ok(guard::selects(namespace, request) && request.is_pod()),
        applies: guard::mutates,
        rule: Rule::Mutate(guard::mutate),
        need: Need::Guard,
    },
    Route {
        kind: RouteKind::Limits,
        path: "/validate",
        name: RuleName::Limits,
        registered: Registered::WithNvca,
        selects: registration::helm_workloads,
        applies: nvca_workload,
        rule: Rule::Validate(limits::validate),
        need: Need::Nothing,
    },
    Route {
        kind: RouteKind::InstanceType,
        path: "/validate-instance-type-nodeaffinity",
        name: RuleName::InstanceType,
        registered: Registered::OnRequest,
        selects: registration::helm_workloads,
        applies: nvca_workload,
        rule: Rule::Validate(instance_type::validate),
        need: Need::Nothing,
    },
    Route {
        kind: RouteKind::Backend,
        path: "/validate-nvcfbackend",
        name: RuleName::Backend,
        registered: Registered::WithItsFeature,
        selects: |_, request| Ok(is_backend(request)),
        applies: |request, _| is_backend(request) && changes_spec(request),
        rule: Rule::Validate(backend::validate),
        need: Need::Nothing,
    },
    Route {
        kind: RouteKind::ProxySpec,
        path: "/validate-proxy",
        name: RuleName::ProxySpec,
        registered: Registered::WithItsFeature,
        selects: |_, request| Ok(is_openshift_proxy(request)),
        applies: |request, _| is_openshift_proxy(request) && changes_spec(request),
        rule: Rule::Validate(proxy_spec::validate),
        need: Need::Nothing,
    },
    Route {
        kind: RouteKind::GuardValidation,
        path: "/validate-guard",
        name: RuleName::Guard,
        registered: Registered::WithItsFeature,
        selects: |namespace, request| Ok(guard::selects(namespace, request)),
        applies: guard::validates,
        rule: Rule::Validate(guard::validate),
        need: Need::Guard,
    },
];

fn is_backend(request: &Request) -> bool {
    request.is("nvcf.nvidia.io", "NVCFBackend")
}

fn is_openshift_proxy(request: &Request) -> bool {
    request.is("config.openshift.io", "Proxy")
}

fn changes_spec(request: &Request) -> bool {
    request.writes_object() && !update::keeps_spec(request)
}

fn nvca_change(request: &Request, settings: &Policy) -> bool {
    settings.nvca.enabled
        && request.writes_object()
        && !update::is_harmless(request, &settings.nvca)
}

fn nvca_pod(request: &Request, settings: &Policy) -> bool {
    request.is_pod() && nvca_change(request, settings)
}

/// For a route that gives tolerations, and so must give them back to an update that drops them.
fn nvca_pod_or_its_tolerations(request: &Request, settings: &Policy) -> bool {
    let is_on = settings.nvca.enabled && request.writes_object();
    nvca_pod(request, settings) || (is_on && update::drops_a_toleration(request))
}

fn nvca_workload(request: &Request, settings: &Policy) -> bool {
    pod_spec_path(&request.group, &request.kind).is_some() && nvca_change(request, settings)
}

impl Route {
    /// For a path that a registration or a report of another program names.
    pub fn find(path: &str) -> Option<&'static Self> {
        ROUTES.iter().find(|route| route.path == path)
    }

    /// The id of a denial that names no rule, such as one for a field of the wrong type.
    pub fn id(&self) -> Id {
        match self.kind {
            RouteKind::Metadata => Id::Metadata,
            RouteKind::NodeAffinity => Id::NodeAffinity,
            RouteKind::Enforcement => Id::Enforcement,
            RouteKind::HelmStorage => Id::OtherRoute,
            RouteKind::PersistentStorage => Id::PersistentStorage,
            RouteKind::Defaults => Id::Defaults,
            RouteKind::Proxy => Id::Proxy,
            RouteKind::GuardMutation => Id::GuardMutation,
            RouteKind::Limits => Id::Limits,
            RouteKind::InstanceType => Id::InstanceType,
            RouteKind::Backend => Id::Backend,
            RouteKind::ProxySpec => Id::ProxySpec,
            RouteKind::GuardValidation => Id::GuardValidation,
        }
    }

    /// Whether one of NVCA's routes does anything under these settings, unless a pod asks it to.
    pub fn acts(&self, nvca: &Nvca) -> bool {
        let Attributes {
            kata,
            time_slicing,
            passthrough,
            ..
        } = nvca.attributes;
        let limits = nvca.flags.helm_limits;
        match self.kind {
            RouteKind::Enforcement => kata || time_slicing || passthrough,
            RouteKind::PersistentStorage => nvca.storage_class.is_some(),
            RouteKind::Limits => kata || limits.functions || limits.tasks,
            RouteKind::HelmStorage => false,
            RouteKind::Metadata
            | RouteKind::NodeAffinity
            | RouteKind::Defaults
            | RouteKind::Proxy
            | RouteKind::GuardMutation
            | RouteKind::InstanceType
            | RouteKind::Backend
            | RouteKind::ProxySpec
            | RouteKind::GuardValidation => true,
        }
    }

    /// Whether a new object shows what the route does. The operator also sends some routes objects that they ignore.
    pub fn proves_itself_on(&self, is_pod: bool) -> bool {
        is_pod || self.kind == RouteKind::PersistentStorage
    }

    pub fn need(&self, request: &Request, settings: &Policy) -> Need {
        match self.need {
            Need::Metadata if miniservice::is_utils_pod(request) => Need::Nothing,
            Need::StorageMetadata if !settings.nvca.storage_needs_metadata => Need::Nothing,
            Need::StorageMetadata if (self.applies)(request, settings) => Need::Metadata,
            Need::Proxy if !pod_proxy::needs_facts(request, settings) => Need::Nothing,
            need if need != Need::Nothing && (self.applies)(request, settings) => need,
            _ => Need::Nothing,
        }
    }

    pub fn decide<'a>(
        &self,
        request: &'a Request<'a>,
        settings: &'a Policy,
        facts: &'a Facts,
    ) -> Verdict {
        self.decide_within(MAX_BODY, request, settings, facts)
    }

    /// Like [`Self::decide`], but a patch of more than `max_patch` bytes is never built: the verdict
    /// is then a denial with code 413.
    pub fn decide_within<'a>(
        &self,
        max_patch: usize,
        request: &'a Request<'a>,
        settings: &'a Policy,
        facts: &'a Facts,
    ) -> Verdict {
        let context = Context::new(request, settings, facts, max_patch);
        let outcome = self.run(&context);
        let mut rules = context.rules.into_inner();
        if outcome == Ok(None) {
            rules.clear();
        } else if rules.is_empty() {
            rules.push(self.name);
        }
        Verdict {
            outcome,
            findings: context.findings.into_inner(),
            rules,
        }
    }

    /// The object after each rule that changes it, as JSON, with the rule's name.
    pub fn trace(
        &self,
        request: &Request,
        settings: &Policy,
        facts: &Facts,
    ) -> Vec<(RuleName, String)> {
        let mut context = Context::new(request, settings, facts, MAX_BODY);
        context.steps = Some(RefCell::default());
        if let Rule::Mutate(mutate) = self.rule {
            let mut object = request.object.clone();
            _ = context.apply(self.name, &mut object, |object| mutate(&context, object));
        }
        context.steps.unwrap_or_default().into_inner()
    }

    /// The patch, if the object changes.
    fn run(&self, context: &Context) -> Result<Option<String>> {
        let request = context.request;
        if !(self.applies)(request, context.settings) {
            return Ok(None);
        }
        match self.rule {
            Rule::Validate(validate) => validate(context, &request.object).map(|()| None),
            Rule::Mutate(_) if request.object.0.count_values() > MAX_EDITED_VALUES => {
                let message = format!(
                    "the object holds more than {MAX_EDITED_VALUES} keys and values; make it smaller"
                );
                Err(Denial::malformed(message))
            }
            Rule::Mutate(mutate) => {
                let mut object = request.object.clone();
                mutate(context, &mut object)?;
                Ok(json::patch(
                    &request.object.0,
                    &object.0,
                    context.max_patch,
                )?)
            }
        }
    }
}

impl From<json::TooLarge> for Denial {
    fn from(_: json::TooLarge) -> Self {
        let message = format!(
            "the changes to this object would pass {} MiB; make it smaller",
            MAX_BODY >> 20
        );
        Self::too_large(message)
    }
}
