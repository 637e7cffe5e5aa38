//! Follows the agent's settings: the operator's ConfigMap `agent-config`, and its Deployment.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use tokio::sync::watch;
use tracing::{info, warn};

use super::settings::{AGENT_CONFIG, AGENT_CONFIG_KEY};
use super::{Launch, Settings};
use crate::config::Env;
use crate::k8s::{Cache, Cluster, Signal, Watch};
use crate::policy::AGENT;
use crate::policy::settings::Policy;

/// What the operator's objects say.
#[derive(Clone, Default)]
pub struct AgentSettings {
    /// The latest content that could be used. It stays when a later one cannot.
    pub usable: Option<Arc<Policy>>,
    /// Why the ConfigMap as it is now gives no settings.
    pub problem: Option<String>,
    /// When the content last changed, by the API server's clock.
    pub changed_at: Option<Timestamp>,
    /// The variables that the Deployment gives the server now.
    pub env: Env,
}

/// The watch, and what was last made of it.
pub struct AgentWatch {
    cache: Cache<Content>,
    deployment: Option<Cache<Launch>>,
    /// The last one seen, which stands while the Deployment is being replaced.
    launch: Launch,
    /// The text that the settings were made from, with this launch.
    parsed: Option<Option<String>>,
    settings: AgentSettings,
}

#[derive(PartialEq)]
struct Content {
    text: Option<String>,
    written_at: Option<Timestamp>,
}

impl AgentWatch {
    /// Yields the settings at each change. It needs `list` and `watch` on the ConfigMap alone.
    pub fn follow(cluster: &Cluster, namespace: &str) -> watch::Receiver<AgentSettings> {
        let signal = Signal::default();
        let mut changes = signal.listen();
        let mut config = Self::watch(cluster, namespace, &signal);
        let (sender, receiver) = watch::channel(config.look().clone());
        tokio::spawn(async move {
            loop {
                changes.wait(Duration::from_secs(60)).await;
                sender.send_replace(config.look().clone());
            }
        });
        receiver
    }

    /// For a caller with a loop of its own, which calls [`Self::look`] when `signal` is raised.
    pub fn watch(cluster: &Cluster, namespace: &str, signal: &Signal) -> Self {
        let config_maps = cluster.with_managed_fields().within::<ConfigMap>(namespace);
        let cache = Watch::new(AGENT_CONFIG, config_maps)
            .named(AGENT_CONFIG)
            .raising(signal)
            .polled()
            .spawn(|config_map| Content {
                written_at: data_written_at(&config_map.metadata),
                text: config_map
                    .data
                    .and_then(|mut data| data.remove(AGENT_CONFIG_KEY)),
            });
        Self {
            cache,
            deployment: None,
            launch: Launch::default(),
            parsed: None,
            settings: AgentSettings::default(),
        }
    }

    /// Also follows the variables and arguments of the agent's server.
    pub fn with_deployment(mut self, cluster: &Cluster, signal: &Signal) -> Self {
        let deployment = Watch::new("agent-deployment", cluster.own::<Deployment>())
            .named(AGENT)
            .raising(signal)
            .polled()
            .spawn(|deployment| Launch::of(&deployment));
        self.deployment = Some(deployment);
        self
    }

    pub fn look(&mut self) -> &AgentSettings {
        let mut is_relaunched = false;
        if let Some(deployment) = &self.deployment {
            if let Some(cause) = deployment.view().unread() {
                self.settings.problem =
                    Some(format!("cannot read the Deployment {AGENT}: {cause}"));
                return &self.settings;
            }
            if let Some(launch) = deployment.current().flatten() {
                is_relaunched = (&launch.env, launch.checks_provenance)
                    != (&self.launch.env, self.launch.checks_provenance);
                self.settings.env.clone_from(&launch.env);
                self.launch = launch;
            }
        }
        let view = self.cache.view();
        let Some(content) = view.one() else {
            self.parsed = None;
            self.settings.problem = Some(match view.unread() {
                Some(cause) => format!("cannot read the ConfigMap {AGENT_CONFIG}: {cause}"),
                None => format!("the ConfigMap {AGENT_CONFIG} does not exist"),
            });
            return &self.settings;
        };
        match &self.parsed {
            Some(text) if *text == content.text && !is_relaunched => return &self.settings,
            // A write that leaves the file as it was is no change.
            Some(text) if *text == content.text => {}
            _ => self.settings.changed_at = content.written_at,
        }
        self.parsed = Some(content.text.clone());
        match Settings::of_agent(content.text.as_deref(), &self.launch) {
            Ok(usable) => {
                info!("took up the settings of the ConfigMap {AGENT_CONFIG}");
                self.settings.usable = Some(Arc::new(usable.config.policy));
                self.settings.problem = None;
            }
            Err(error) => {
                let problem = format!("the ConfigMap {AGENT_CONFIG} is unusable: {error:#}");
                warn!(problem, "keeping the last good settings, if any");
                self.settings.problem = Some(problem);
            }
        }
        &self.settings
    }
}

/// [`AgentSettings::changed_at`], for a command.
pub async fn settings_changed_at(
    cluster: &Cluster,
    namespace: &str,
) -> kube::Result<Option<Timestamp>> {
    let config_maps = cluster.with_managed_fields().within::<ConfigMap>(namespace);
    Ok(data_written_at(
        &config_maps.get(AGENT_CONFIG).await?.metadata,
    ))
}

/// The last write by anyone who owns a part of a ConfigMap's `data`, else its creation.
fn data_written_at(meta: &ObjectMeta) -> Option<Timestamp> {
    let entries = meta.managed_fields.iter().flatten();
    let writes = entries.filter_map(|entry| {
        entry.fields_v1.as_ref()?.0.get("f:data")?;
        entry.time.as_ref()
    });
    writes
        .chain(&meta.creation_timestamp)
        .map(|time| time.0)
        .max()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_label_that_someone_else_sets_is_no_write_to_the_data() {
        let meta = serde_json::from_value(json!({
            "creationTimestamp": "2026-01-01T00:00:00Z",
            "managedFields": [
                {"time": "2026-01-02T00:00:00Z", "fieldsV1": {"f:data": {}}},
                {"time": "2026-01-03T00:00:00Z", "fieldsV1": {"f:metadata": {}}},
            ],
        }));
        let written_at = data_written_at(&meta.unwrap());
        assert_eq!(written_at, "2026-01-02T00:00:00Z".parse().ok());
    }
}
