//! Whether replicas with other guard settings may be answering too.
//!
//! The guard removes a pod's token in one call and refuses a token that is left in the next. While
//! its settings change, the first call may reach a replica that removes nothing, or may not be
//! registered any more. Refusing then would fail pods that both settings admit.
//!
//! A new replica knows this from the old ones' Leases. An old one knows it from its Deployment,
//! which Helm writes before it changes the webhook configurations.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;

use crate::installation::{Launch, Settings};
use crate::k8s::{Cache, Watch};
use crate::replicas::{INSTALLATION, Member, Replica};

/// Each item says whether its object has other guard settings than this replica.
pub struct Rollout {
    leases: Cache<bool>,
    deployment: Cache<bool>,
}

impl Rollout {
    pub fn watch(member: &Member) -> Self {
        let name = &member.installation.name;
        let own = member.guard_digest.clone();
        let leases = Watch::new("guard-leases", member.cluster.own::<Lease>())
            .labels(&format!("{INSTALLATION}={name}"))
            .spawn(move |lease| Replica::read(&lease).is_some_and(|peer| peer.report.guard != own));
        let own = member.guard_digest.clone();
        let deployment = Watch::new("guard-deployment", member.cluster.own::<Deployment>())
            .named(name)
            .optional()
            .spawn(move |deployment| guard_digest(&deployment).is_some_and(|next| next != own));
        Self { leases, deployment }
    }

    pub fn is_under_way(&self) -> bool {
        let any_differs = |cache: &Cache<bool>| cache.view().items.values().any(|differs| *differs);
        let knows_peers = self.leases.view().synced;
        !knows_peers || any_differs(&self.leases) || any_differs(&self.deployment)
    }
}

/// That of the pods that the Deployment makes now. A config that cannot be read has the guard off.
fn guard_digest(deployment: &Deployment) -> Option<String> {
    let launch = Launch::of(deployment);
    launch.chart_file.as_ref()?;
    let settings = Settings::of_chart(&launch);
    Some(settings.map_or(String::new(), |settings| settings.policy().guard.digest()))
}
