//! `scan`: says what would happen to the functions that run today if their pods were made again.
//!
//! It lists one kind at a time, a page at a time, and runs each object through the routes as
//! `check` does. Only the findings are kept. Nothing is written to the cluster.

mod forecast;
#[path = "../facts/inventory.rs"]
mod inventory;
#[path = "../k8s/pages.rs"]
mod pages;
mod results;
mod settings;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::api::{ApiResource, ListParams};
pub use settings::Proposal;

use crate::check::{Live, Report};
use forecast::Forecaster;
use inventory::Inventory;
use pages::Pages;
use results::Results;
use settings::Settings;

pub const NOT_CHECKED: &str = "Secrets, quotas, other webhooks, and the pods of custom resources \
    that have none now";

pub fn run(
    live: &Live,
    proposal: &Proposal,
    only_namespace: Option<&str>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let settings = Settings::read(live, proposal)?;
    let progress = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    progress.set_style(ProgressStyle::with_template(
        "{msg:16} {wide_bar} {percent:>3}%",
    )?);
    progress.set_message("namespaces");
    let inventory = Inventory::read(live, &settings, only_namespace)?;

    let mut kinds = vec![
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<ReplicaSet>(&()),
        ApiResource::erase::<CronJob>(&()),
        ApiResource::erase::<Job>(&()),
        ApiResource::erase::<Pod>(&()),
    ];
    // No rule of NVCA's refuses these, or changes them with its settings.
    if settings.proposed.guard.is_on() {
        kinds.extend([
            ApiResource::erase::<Service>(&()),
            ApiResource::erase::<ConfigMap>(&()),
            ApiResource::erase::<RoleBinding>(&()),
        ]);
    }
    progress.set_length((kinds.len() * inventory.namespace_count()) as u64);

    let mut results = Results::default();
    for (done, kind) in kinds.iter().enumerate() {
        progress.set_message(kind.plural.clone());
        progress.set_position((done * inventory.namespace_count()) as u64);
        // Lists come sorted by namespace, so each is prepared once for a kind.
        let mut current: Option<Forecaster> = None;
        Pages::new(live, kind, only_namespace).each(
            ListParams::default(),
            |namespace, stored| {
                if current
                    .as_ref()
                    .is_none_or(|last| last.namespace() != namespace)
                {
                    current = Forecaster::new(live, &settings, &inventory, namespace)?;
                    progress.inc(current.is_some().into());
                }
                if let Some(forecaster) = &current {
                    results.add(forecaster.forecast(stored)?);
                }
                Ok(())
            },
        )?;
    }
    drop(progress);

    for source in &settings.sources {
        report.assume(source);
    }
    results.report(&settings, inventory.namespace_count(), report);
    Ok(())
}
