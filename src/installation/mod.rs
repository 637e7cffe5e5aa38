//! What runs in a cluster, and with which settings.
//!
//! Every command and every server learns that here, so that none can disagree with another.
//! [`Launch`], [`Settings`] and [`Entry`] are pure functions of the operator's or the chart's
//! objects. A command gets those objects by a [`Survey`], and a server by an [`AgentWatch`].

mod entries;
mod exposure;
mod in_force;
mod launch;
mod list;
mod operator;
mod overrides;
mod own_pod;
mod pods;
mod settings;
mod shield;
mod version;
mod watch;

pub use entries::{Entry, PUBLISHED, REVOKED, read_registration};
pub use exposure::is_open_to_all;
pub use in_force::{Changes, InForce};
pub use launch::Launch;
pub use list::Survey;
pub use operator::{backend_kind, backends, operator_runs};
pub use overrides::Overrides;
#[cfg(test)]
pub use own_pod::Obstacle;
pub use own_pod::OwnPod;
pub use pods::{AGENT_PODS, Maker, STANDBY_LABEL, ServerPod};
pub use settings::{Routes, Settings, get};
pub use shield::installed_shield;
pub use version::{Coverage, FIRST_CHECKED, LAST_CHECKED, Version, agent_version};
pub use watch::{AgentSettings, AgentWatch, settings_changed_at};

use crate::k8s::Read;
use crate::pki::bundle::Registration;
use crate::policy::{Route, RouteKind};

/// The NVCA operator gives both of its configurations this name.
pub const OPERATOR_CONFIGURATION: &str = "nvca";

/// The operator's server, or one release of our chart.
pub struct Installation {
    /// Of its webhook configurations and of its Deployment.
    pub name: String,
    pub namespace: String,
    pub service: String,
    /// The webhook configurations that exist.
    pub registrations: Vec<Registration>,
    /// Their entries that have rules, in the order in which the API server calls them.
    pub entries: Vec<Entry>,
    pub launch: Read<Launch>,
    pub settings: Read<Settings>,
}

impl Installation {
    pub fn is_operators(&self) -> bool {
        self.name == OPERATOR_CONFIGURATION
    }

    pub fn serves_nvca_routes(&self) -> bool {
        if self.is_operators() {
            return !self.registrations.is_empty();
        }
        // This one is registered whenever any is.
        self.entries
            .iter()
            .any(|entry| entry.calls(RouteKind::Defaults))
    }

    /// Those of its routes that we do not serve, each as a report names what we do not follow.
    pub fn unfollowed_routes(&self) -> impl Iterator<Item = String> {
        let paths = self.routes().into_iter();
        let unknown = paths.filter(|path| Route::find(path).is_none());
        unknown.map(|path| format!("the route {path}"))
    }

    /// The paths that the API server calls, in order.
    pub fn routes(&self) -> Vec<String> {
        let mut routes = Vec::new();
        for entry in &self.entries {
            if !routes.contains(&entry.path) {
                routes.push(entry.path.clone());
            }
        }
        routes
    }
}
