//! The cluster, the settings and the user that objects are checked under, and which of those are guesses.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::config::{Config, Env, STORAGE_VARIABLE};
use crate::facts::ClusterState;
use crate::policy::registration::{Labels, NEEDS_ENFORCE, is_function, is_helm};
use crate::policy::settings::{Policy, parse_attribute, parse_flag};
use crate::policy::{
    ATTRIBUTES, FLAGS, Facts, INSTANCE_TYPE, Metadata, WORKLOAD_TYPE, agent_config, unknown_name,
};

const NAMESPACE: &str = "sr-example";
const ACCOUNT: &str = "miniservice-instance-permissions";

/// What the user said. Whatever is left out is assumed.
pub struct Options {
    /// The agent's config file, or an NVCFBackend.
    pub config: Option<Value>,
    pub flags: Vec<String>,
    pub attributes: Vec<String>,
    pub namespace: Option<String>,
    pub user: Option<String>,
    pub as_is: bool,
}

pub struct Environment {
    pub settings: Policy,
    pub facts: Facts,
    pub namespace: String,
    pub namespace_labels: Labels,
    pub user: String,
    /// The labels that NVCA puts on each object before it submits it.
    pub added_labels: Labels,
    pub assumptions: Vec<String>,
}

impl Options {
    /// The process's environment plays no part, so a result is the same on every machine.
    pub fn config(&self) -> anyhow::Result<Config> {
        let mut env = Env::new();
        let file = match &self.config {
            Some(backend) if backend["kind"] == "NVCFBackend" => {
                let (file, class) = agent_config(backend);
                let storage = class.map(|class| {
                    STANDARD.encode(json!({"enabled": true, "storageClassName": class}).to_string())
                });
                env.extend(storage.map(|storage| (STORAGE_VARIABLE.into(), storage)));
                file
            }
            Some(other) if other["apiVersion"].is_string() && other["kind"].is_string() => {
                bail!(
                    "--config takes the agent's config file or an NVCFBackend, not a {}",
                    other["kind"]
                )
            }
            Some(file) => file.clone(),
            None => {
                let enforcing: Vec<_> = FLAGS
                    .split(' ')
                    .filter(|flag| flag.starts_with("Enforce"))
                    .collect();
                json!({"agent": {"featureFlags": enforcing}})
            }
        };
        // In the server a slip is only ignored; here it would be a false green.
        let flags = self
            .flags
            .iter()
            .filter_map(|flag| unknown_name(parse_flag(flag).0, FLAGS));
        if let Some(advice) = flags
            .chain(
                self.attributes
                    .iter()
                    .filter_map(|entry| unknown_name(parse_attribute(entry).0, ATTRIBUTES)),
            )
            .next()
        {
            bail!(advice);
        }
        let from_file = Config::lists(&file)?;
        for (variable, listed, more) in [
            ("NVCA_AGENT_FEATURE_FLAGS", from_file.0, &self.flags),
            ("NVCA_CLUSTER_ATTRIBUTES", from_file.1, &self.attributes),
        ] {
            env.extend(
                (!more.is_empty())
                    .then(|| (variable.into(), [listed, more.clone()].concat().join(","))),
            );
        }
        // A chart's config may have the routes off because an operator serves them.
        env.insert("NVCA_NVCA_ROUTES_ENABLED".into(), "true".into());
        Config::new(&file, &env).map_err(|error| {
            anyhow::anyhow!(
                "{}: {}",
                error.key.split(' ').next().unwrap_or_default(),
                error.problem
            )
        })
    }
}

impl Environment {
    pub fn new(
        options: Options,
        config: Config,
        state: Option<ClusterState>,
    ) -> anyhow::Result<Self> {
        let mut assumptions = config.warnings;
        if state.is_none() {
            assumptions.push(
                "the cluster is not shared and has no non-GPU Kata RuntimeClass (--cluster-state, --live)".into(),
            );
        }
        let state = state.unwrap_or_default();
        let namespace = options
            .namespace
            .map_or_else(|| only_function_namespace(&state), Ok)?;
        let mut facts = state.facts(&namespace);
        let namespace_labels = state.namespaces.get(&namespace).cloned().unwrap_or_else(|| {
            assumptions.insert(
                0,
                format!("these objects are a Helm function in a typical NVCA namespace, {namespace} (--namespace)"),
            );
            facts.metadata.get_or_insert_with(|| typical_metadata().into());
            [(WORKLOAD_TYPE, "miniservice"), (NEEDS_ENFORCE, "true")]
                .map(|(key, value)| (key.into(), value.into()))
                .into()
        });
        if !is_function(&namespace_labels) {
            assumptions.push(format!(
                "no NVCA route applies: {namespace} lacks the label {WORKLOAD_TYPE}"
            ));
        }
        facts.proxy = config
            .proxy
            .map(|proxy| proxy.preview(&namespace_labels))
            .unwrap_or_default();

        let nvca = &config.policy.nvca;
        if options.config.is_none() {
            assumptions.push(
                "resource limits are enforced; other flags and attributes are as given or default (--config)".into(),
            );
        } else if is_helm(&namespace_labels)
            && !nvca.attributes.kata
            && !nvca.flags.helm_limits.functions
        {
            assumptions
                .push("this config does not enforce resource limits on Helm functions".into());
        }
        let mut added_labels = Labels::new();
        if !options.as_is && is_function(&namespace_labels) {
            let given = facts
                .metadata
                .as_deref()
                .and_then(|metadata| metadata.as_ref().ok())
                .map(|metadata| metadata.labels.clone());
            added_labels = given
                .filter(|labels| {
                    labels.contains_key("FUNCTION_ID") || labels.contains_key("TASK_ID")
                })
                .unwrap_or_else(typical_labels);
            let names: Vec<_> = added_labels.keys().map(String::as_str).collect();
            assumptions.push(format!(
                "NVCA adds the labels {} (--as-is)",
                names.join(", ")
            ));
        }
        let user = options.user.unwrap_or_else(|| {
            assumptions.push(format!(
                "the service account {ACCOUNT} submits them (--user)"
            ));
            format!("system:serviceaccount:{namespace}:{ACCOUNT}")
        });
        Ok(Self {
            settings: config.policy,
            facts,
            namespace,
            namespace_labels,
            user,
            added_labels,
            assumptions,
        })
    }
}

fn only_function_namespace(state: &ClusterState) -> anyhow::Result<String> {
    let labelled = state
        .namespaces
        .iter()
        .filter(|(_, labels)| is_function(labels))
        .map(|(name, _)| name);
    let mut names: std::collections::BTreeSet<_> =
        labelled.chain(state.metadata.keys()).cloned().collect();
    let first = names.pop_first().unwrap_or(NAMESPACE.into());
    names
        .is_empty()
        .then_some(first)
        .context("the cluster state has several function namespaces; pick one with --namespace")
}

fn typical_labels() -> Labels {
    let labels = [
        ("FUNCTION_ID", "function"),
        ("FUNCTION_VERSION_ID", "version"),
        ("function-id", "function"),
        ("function-version-id", "version"),
        ("nca-id", "account"),
    ];
    labels
        .map(|(key, what)| (key.into(), format!("example-{what}")))
        .into()
}

fn typical_metadata() -> Result<Metadata, String> {
    let metadata = json!({
        "labels": typical_labels(),
        "serviceAccountName": ACCOUNT,
        "nodeAffinityKey": INSTANCE_TYPE,
        "nodeAffinityValue": "example-instance-type",
    });
    Metadata::parse(Some(&BTreeMap::from([(
        "metadata".into(),
        metadata.to_string(),
    )])))
}
