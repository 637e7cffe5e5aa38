//! What is known of a chart's deployment: the options about charts, and the agent's policy.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::bail;
use serde_json::Value;

use super::instance::{InstanceResources, InstanceType};
use crate::installation::get;
use crate::simulate::fields::{items, text};
use crate::text::is_dns_label;

/// What NVIDIA's chart validator does beyond what it does to every chart.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ChartPolicy {
    /// Nothing more
    Unrestricted,
    /// NVIDIA's Default as its chart ships it: pod specs are rewritten, object rules are muted
    Default,
    /// NVIDIA's Default with its object rules enforced
    Strict,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Charts")]
pub struct ChartOptions {
    /// The cluster's chart policy [default: refuse what every policy refuses]
    #[arg(long, ignore_case = true)]
    pub policy: Option<ChartPolicy>,
    /// A kind that the cluster allows beside the standard ones; repeat it for more
    #[arg(long, value_name = "GROUP/VERSION/KIND", value_delimiter = ',')]
    pub allow_kind: Vec<ExtraKind>,
    /// The Service and port that the function is called on
    #[arg(long, value_name = "NAME:PORT", value_parser = entry, conflicts_with = "task")]
    pub service: Option<Entry>,
    /// The instance type, such as AWS.GPU.H100_2x, which gives the GPU quota
    #[arg(long, value_name = "NAME")]
    pub instance_type: Option<InstanceType>,
    /// What the instance has, such as cpu=16,memory=128Gi,ephemeral-storage=500Gi
    #[arg(long, value_name = "NAME=AMOUNT,...")]
    pub instance_resources: Option<InstanceResources>,
    /// Check a task, not a function
    #[arg(long)]
    pub task: bool,
    /// A file of values for a chart's folder or archive; repeat it for more
    #[arg(short = 'f', long, value_name = "FILE")]
    pub values: Vec<PathBuf>,
    /// A value for a chart's folder or archive, as for helm; repeat it for more
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Like --set, but the value is always a string
    #[arg(long, value_name = "KEY=VALUE")]
    pub set_string: Vec<String>,
    /// Like --set, but the value is JSON
    #[arg(long, value_name = "KEY=JSON")]
    pub set_json: Vec<String>,
    /// The values in force, to check the change from them to the present ones; repeat it for more
    #[arg(long, value_name = "FILE", conflicts_with = "task")]
    pub from_values: Vec<PathBuf>,
    /// The Kubernetes version to render for [default: helm's own, with a warning if 1.20 differs]
    #[arg(long, value_name = "VERSION")]
    pub kube_version: Option<String>,
    /// Check what Helm rendered object by object, against the webhook alone
    #[arg(long, conflicts_with_all = [
        "policy", "allow_kind", "service", "instance_type", "instance_resources", "values", "set",
        "set_string", "set_json", "kube_version", "from_values",
    ])]
    pub no_chart: bool,
}

#[derive(Clone)]
pub struct ExtraKind {
    pub group: String,
    pub version: String,
    pub kind: String,
    /// Its plural in a Role, which only a config file gives.
    pub resource: Option<String>,
}

#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub port: u16,
}

impl ChartOptions {
    /// Whether any option says that the input is a chart.
    pub fn any_given(&self) -> bool {
        self.policy.is_some()
            || !self.allow_kind.is_empty()
            || self.service.is_some()
            || self.instance_type.is_some()
            || self.instance_resources.is_some()
            || self.task
            || self.has_values()
    }

    /// With the values in force in place of the present ones.
    pub fn in_force(&self) -> Self {
        Self {
            values: self.from_values.clone(),
            set: Vec::new(),
            set_string: Vec::new(),
            set_json: Vec::new(),
            ..self.clone()
        }
    }

    pub fn has_values(&self) -> bool {
        !self.values.is_empty()
            || !self.from_values.is_empty()
            || self.kube_version.is_some()
            || [&self.set, &self.set_string, &self.set_json]
                .iter()
                .any(|list| !list.is_empty())
    }
}

/// The command line's policy and extra kinds, on top of `cluster.validationPolicy`.
pub struct ValidationPolicy {
    pub policy: Option<ChartPolicy>,
    pub extra_kinds: Vec<ExtraKind>,
    /// Whether the list of extra kinds is the cluster's own, and no guess.
    pub kinds_are_known: bool,
}

impl ValidationPolicy {
    pub fn new(options: &ChartOptions, config: &Value) -> anyhow::Result<Self> {
        const KEY: &str = "cluster.validationPolicy";
        let cluster = get(config, "cluster");
        let section = get(cluster, "validationPolicy");
        let configured = match text(get(section, "name")) {
            _ if section.is_null() => None,
            "Default" => Some(ChartPolicy::Default),
            "Unrestricted" => Some(ChartPolicy::Unrestricted),
            _ => bail!("{KEY}.name: must be Default or Unrestricted, or every chart is refused"),
        };
        let listed = get(section, "allowedExtraKubernetesTypes");
        if !listed.is_null() && !listed.is_array() {
            bail!("{KEY}.allowedExtraKubernetesTypes: must be a list");
        }
        let mut extra_kinds = options.allow_kind.clone();
        for (index, entry) in items(listed).iter().enumerate() {
            let field = |name| text(get(entry, name));
            let Some(mut extra) = ExtraKind::new(["group", "version", "kind"].map(field)) else {
                bail!(
                    "{KEY}.allowedExtraKubernetesTypes[{index}]: needs a group, a version and a \
                     kind, or every chart is refused"
                );
            };
            extra.resource = Some(field("resource").into());
            extra_kinds.push(extra);
        }
        Ok(Self {
            policy: options.policy.or(configured),
            extra_kinds,
            kinds_are_known: configured.is_some(),
        })
    }
}

impl ExtraKind {
    fn new(parts: [&str; 3]) -> Option<Self> {
        let [group, version, kind] = parts;
        (!parts.contains(&"")).then(|| Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            resource: None,
        })
    }

    pub fn matches(&self, object: &Value) -> bool {
        let version = text(&object["apiVersion"]).split_once('/');
        version == Some((&self.group, &self.version)) && object["kind"] == self.kind
    }
}

impl FromStr for ExtraKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<_> = text.trim().split('/').collect();
        let kind = parts.try_into().ok().and_then(ExtraKind::new);
        kind.ok_or("write it like ray.io/v1/RayCluster; a kind without a group cannot be allowed")
    }
}

fn entry(text: &str) -> Result<Entry, &'static str> {
    let (name, port) = text.split_once(':').unwrap_or_default();
    match port.parse() {
        Ok(port @ 1..) if is_dns_label(name) => Ok(Entry {
            name: name.into(),
            port,
        }),
        _ => Err("write a Service's name and one of its ports, like entrypoint:8000"),
    }
}
