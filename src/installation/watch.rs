//! Follows the operator's ConfigMap `agent-config`, which holds the settings of the NVCA rules.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::config::{self, Config, Env};
use crate::k8s::{Cache, Cluster, Signal, Watch};
use crate::policy::settings::Policy;

pub const AGENT_CONFIG: &str = "agent-config";
pub const AGENT_CONFIG_KEY: &str = "config.yaml";

/// What the ConfigMap says.
#[derive(Clone, Default)]
pub struct AgentSettings {
    /// The latest content that could be used. It stays when a later one cannot.
    pub usable: Option<Arc<Policy>>,
    /// Why the ConfigMap as it is now gives no settings.
    pub problem: Option<String>,
    /// When the content last changed, by the API server's clock.
    pub changed_at: Option<Timestamp>,
}

/// The watch, and what was last made of it.
pub struct AgentConfig {
    cache: Cache<Content>,
    parsed: Option<(Option<String>, Env)>,
    settings: AgentSettings,
}

#[derive(PartialEq)]
struct Content {
    text: Option<String>,
    written_at: Option<Timestamp>,
}

impl AgentConfig {
    /// Yields the settings at each change. It needs `list` and `watch` on that one ConfigMap.
    pub fn follow(cluster: &Cluster, namespace: &str) -> watch::Receiver<AgentSettings> {
        let signal = Signal::default();
        let mut changes = signal.listen();
        let mut config = Self::watch(cluster, namespace, &signal);
        let env = config::environment();
        let (sender, receiver) = watch::channel(config.look(&env).clone());
        tokio::spawn(async move {
            loop {
                changes.wait(Duration::from_secs(60)).await;
                sender.send_replace(config.look(&env).clone());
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
            parsed: None,
            settings: AgentSettings::default(),
        }
    }

    /// The settings of a server that has the file and the variables `env`.
    pub fn look(&mut self, env: &Env) -> &AgentSettings {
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
            Some((text, used)) if *text == content.text && used == env => return &self.settings,
            // A write that leaves the file as it was is no change.
            Some((text, _)) if *text == content.text => {}
            _ => self.settings.changed_at = content.written_at,
        }
        self.parsed = Some((content.text.clone(), env.clone()));
        match parse_policy(content.text.as_deref(), env) {
            Ok(usable) => {
                info!("took up the settings of the ConfigMap {AGENT_CONFIG}");
                self.settings.usable = Some(Arc::new(usable));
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

fn parse_policy(text: Option<&str>, env: &Env) -> anyhow::Result<Policy> {
    let file = config::parse(text.unwrap_or_default())?;
    // An empty file would turn every enforcement off, and no operator writes one.
    anyhow::ensure!(
        !file.is_null(),
        "its key {AGENT_CONFIG_KEY} is absent or empty"
    );
    Ok(Config::new(&file, env)?.policy)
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
    fn an_empty_or_contradictory_file_gives_no_settings() {
        let parse = |text| parse_policy(text, &Env::new());
        let problem = |text| parse(text).err().unwrap().to_string();
        assert!(problem(None).contains("config.yaml is absent or empty"));
        assert!(problem(Some("# nothing\n")).contains("absent or empty"));
        let both = "cluster: {attributes: [HostIsolation, AccountIsolation]}";
        assert!(problem(Some(both)).contains("cannot both be on"));
        let good = parse(Some("\u{feff}agent:\r\n  featureFlags: [GXCache]\r\n"));
        assert!(good.unwrap().nvca.flags.gx_cache);
    }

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
