//! `status`: reads an installation as kubectl would, and explains what is wrong with it.
//!
//! Each file examines one subject and adds its findings to the [`Diagnosis`]. A subject that cannot
//! be read is a finding too, and never hides the others. Nothing in the cluster is changed.

mod agent;
mod certificates;
mod conditions;
mod functions;
#[path = "../installation/list.rs"]
mod installation;
mod permissions;
mod proxy;
mod replicas;
mod report;
mod settings;
mod standby;

use std::fmt::Debug;

pub use installation::{Installation, find};
use jiff::Timestamp;
use kube::Api;
use kube::api::ListParams;
pub use report::Diagnosis;
use serde::de::DeserializeOwned;

use crate::k8s::{Cluster, describe};

impl Diagnosis {
    pub async fn of(installation: &Installation, cluster: &Cluster) -> Self {
        let now = Timestamp::now();
        let mut diagnosis = Self::new(installation);
        let deployment = installation.deployment(cluster).await;
        let config = settings::read(installation, &deployment, cluster).await;

        installation.examine(&mut diagnosis);
        let ready_endpoints =
            replicas::examine_service(installation, cluster, &mut diagnosis).await;
        if installation.is_operators() {
            certificates::examine_operators(installation, cluster, now, &mut diagnosis).await;
            standby::examine(installation, cluster, &mut diagnosis).await;
        } else {
            if let (Ok(deployment), Ok(config)) = (&deployment, &config) {
                permissions::examine(installation, deployment, config, cluster, &mut diagnosis)
                    .await;
            }
            let mut counts = replicas::Counts::new(&deployment, ready_endpoints);
            replicas::examine(installation, cluster, now, &mut counts, &mut diagnosis).await;
            conditions::examine(installation, cluster, &counts, &mut diagnosis).await;
        }
        agent::examine(installation, cluster, &mut diagnosis).await;
        settings::examine(installation, &config, cluster, &mut diagnosis).await;
        if let Ok(config) = &config {
            functions::examine(&config.policy.nvca, cluster, &mut diagnosis).await;
            proxy::examine(config, cluster, &mut diagnosis).await;
        }
        diagnosis
    }
}

/// Something that may be unreadable, with the reason.
type Read<T> = Result<T, String>;

fn readable<T>(result: kube::Result<T>) -> Read<T> {
    result.map_err(|error| describe(&error.into()))
}

/// Visits each object of a list that may be too long to hold at once.
async fn for_each<K: Clone + Debug + DeserializeOwned>(
    api: Api<K>,
    params: ListParams,
    mut visit: impl FnMut(K),
) -> Read<()> {
    let mut params = params.limit(250);
    loop {
        let page = readable(api.list(&params).await)?;
        page.items.into_iter().for_each(&mut visit);
        match page.metadata.continue_ {
            Some(token) if !token.is_empty() => params = params.continue_token(&token),
            _ => return Ok(()),
        }
    }
}
