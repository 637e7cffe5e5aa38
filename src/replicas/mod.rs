//! What the replicas of one installation share: their Leases, the leader and Events.

mod election;
mod events;
mod liveness;
mod peers;
mod sweeper;

use k8s_openapi::api::rbac::v1::Role;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

pub use election::Leadership;
pub use events::Events;
pub use peers::{Leases, PeerTracker, Replica, Report};

pub use crate::api::INSTALLATION;
use crate::config::{CommonMetadata, Installation};
use crate::k8s::{Cluster, Signal, owner};

/// This replica's place in an installation.
#[derive(Clone)]
pub struct Member {
    pub cluster: Cluster,
    pub installation: Installation,
    /// The pod's name.
    pub name: String,
    /// Stands for the guard's settings.
    pub guard_digest: String,
    /// Raised when anything that the replicas act on changes.
    pub signal: Signal,
    pub leadership: Leadership,
    pub events: Events,
}

impl Member {
    /// The Role that lasts as long as the release.
    pub async fn owner(&self) -> anyhow::Result<OwnerReference> {
        owner(&self.cluster.own::<Role>(), &self.installation.name).await
    }

    pub fn common(&self) -> &CommonMetadata {
        &self.installation.common
    }

    /// The name of one of the installation's objects.
    pub fn object_name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.installation.name)
    }

    pub fn service_names(&self) -> Vec<String> {
        let short = format!("{}.{}.svc", self.installation.name, self.cluster.namespace);
        vec![
            short.clone(),
            format!("{short}.{}", self.installation.cluster_domain),
        ]
    }
}
