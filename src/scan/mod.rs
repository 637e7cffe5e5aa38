//! `scan`: says what would happen to the functions that run today if their pods were made again.
//!
//! It lists one kind at a time, a page at a time, and runs each object through the routes as
//! `check` does. Only the findings are kept. Nothing is written to the cluster.

mod results;

use anyhow::ensure;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::api::ApiResource;

use self::results::Results;
use crate::installation::Survey;
use crate::k8s::Live;
use crate::policy::WORKLOAD_TYPE;
use crate::report::Report;
use crate::stored::{Forecaster, Inventory, Proposal, Sides, Walk};

pub const NOT_CHECKED: &str = "Secrets, quotas, other webhooks, and the pods of custom resources \
    that have none now";

pub fn run(
    live: &Live,
    proposal: &Proposal,
    only_namespace: Option<&str>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let survey = live.read(async |cluster| Ok(Survey::read(cluster, None).await))?;
    let settings = Sides::read(live, &survey, proposal)?;
    let mut inventory = Inventory::read(live, only_namespace)?;
    ensure!(
        inventory.namespace_count() > 0 || (only_namespace.is_none() && settings.were_found),
        "found no namespace of NVCA's functions, which have the label {WORKLOAD_TYPE}; \
         check the context and --namespace"
    );

    let mut kinds = Inventory::workload_kinds();
    // No rule of NVCA's refuses these, or changes them with its settings.
    if settings.proposed.policy.guard.is_on() {
        inventory.read_for_guard(live, only_namespace)?;
        kinds.extend([
            ApiResource::erase::<Service>(&()),
            ApiResource::erase::<ConfigMap>(&()),
            ApiResource::erase::<RoleBinding>(&()),
        ]);
    }
    let mut results = Results::default();
    let unreadable = Walk::new(live, &inventory, only_namespace).each(
        &kinds,
        |name, namespace| Forecaster::new(live, &settings, &inventory, name, namespace),
        |forecaster, _, stored| {
            forecaster
                .forecast(stored)
                .map(|outcome| results.add(outcome))
        },
    )?;
    inventory.unreadable.extend(unreadable);

    for source in &settings.sources {
        report.assume(source);
    }
    for unreadable in std::mem::take(&mut inventory.unreadable) {
        report.add_unreadable(unreadable);
    }
    results.report(&settings, inventory.namespace_count(), report)
}
