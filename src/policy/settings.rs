//! The settings that rules read, as plain values. `config` fills them from a file.

use std::collections::BTreeMap;
use std::fmt;

use tracing::Level;

pub use super::switches::{Attribute, Flag, Parse, Switches, parse_attribute, parse_flag};

/// The values of `agent.logLevel`.
pub const LOG_LEVELS: [(&str, Level); 8] = [
    ("trace", Level::TRACE),
    ("debug", Level::DEBUG),
    ("info", Level::INFO),
    ("warn", Level::WARN),
    ("warning", Level::WARN),
    ("error", Level::ERROR),
    ("fatal", Level::ERROR),
    ("panic", Level::ERROR),
];

/// All that the policies may know of the settings.
#[derive(Clone, Debug)]
pub struct Policy {
    pub nvca: Nvca,
    /// Whether a pod may refuse the proxy by an annotation of its own.
    pub allow_pod_opt_out: bool,
    pub validation: Validation,
    pub guard: super::guard::Settings,
}

#[derive(Clone, Debug)]
pub struct Validation {
    pub strict: bool,
    pub operator_users: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Nvca {
    /// Off, the NVCA routes allow everything and nothing is watched for them.
    pub enabled: bool,
    pub flags: Flags,
    pub attributes: Attributes,
    pub dcgm_annotations: BTreeMap<String, String>,
    pub dcgm_port: u16,
    pub utils_resources: BTreeMap<String, String>,
    /// Set when internal persistent storage is on.
    pub storage_class: Option<String>,
    /// The class is from the config file, and so holds only where a namespace's metadata asks for it.
    pub storage_needs_metadata: bool,
    pub kata_gpu_class: String,
    pub kata_non_gpu_class: String,
    /// Signs of a newer agent.
    pub unfollowed: Vec<Unfollowed>,
    pub dialect: super::dialect::Dialect,
}

/// A feature of NVIDIA's newer servers that this one does not have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unfollowed {
    NodeCordonSignal,
    UtilsProvenance,
}

impl fmt::Display for Unfollowed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NodeCordonSignal => {
                "the flag NodeCordonSignal is on, but pods get no file that tells them of a cordon"
            }
            Self::UtilsProvenance => {
                "--utils-provenance-* arguments are given, but /validate-utils-provenance is not served"
            }
        })
    }
}

#[derive(Clone, Debug)]
pub struct Flags {
    pub uniform_instance_labels: bool,
    pub gx_cache: bool,
    pub byo_observability: bool,
    pub allow_cpu_nodes: bool,
    pub allow_api_access: bool,
    /// The agent applies a chart as the function's account, and not as itself.
    pub helm_rbac: bool,
    pub helm_limits: Enforced,
    pub container_limits: Enforced,
    /// As they are listed, for what the agent does by them and no route does.
    pub given: Switches<Flag>,
}

/// Whose resource limits are enforced.
#[derive(Clone, Copy, Debug)]
pub struct Enforced {
    pub functions: bool,
    pub tasks: bool,
}

#[derive(Clone, Debug)]
pub struct Attributes {
    pub kata: bool,
    pub time_slicing: bool,
    pub passthrough: bool,
    pub host_isolation: bool,
    pub account_isolation: bool,
    pub nvlink: bool,
}

/// The flags that a rule acts on, as the rules see them: defaults and implied ones included.
pub fn flags_on(flags: &Flags) -> Vec<Flag> {
    let helm = flags.helm_limits;
    let container = flags.container_limits;
    those_on(&[
        (
            Flag::AllowWorkloadKubernetesAPIAccess,
            flags.allow_api_access,
        ),
        (Flag::BYOObservability, flags.byo_observability),
        (
            Flag::EnforceContainerFunctionResourceLimits,
            container.functions,
        ),
        (Flag::EnforceContainerTaskResourceLimits, container.tasks),
        (Flag::EnforceHelmFunctionResourceLimits, helm.functions),
        (Flag::EnforceHelmTaskResourceLimits, helm.tasks),
        (Flag::GXCache, flags.gx_cache),
        (Flag::HelmAllowCPUNodes, flags.allow_cpu_nodes),
        (Flag::UniformInstanceLabels, flags.uniform_instance_labels),
    ])
}

pub fn attributes_on(attributes: &Attributes) -> Vec<Attribute> {
    those_on(&[
        (Attribute::AccountIsolation, attributes.account_isolation),
        (Attribute::HostIsolation, attributes.host_isolation),
        (Attribute::KataRuntimeIsolation, attributes.kata),
        (Attribute::NVLinkOptimized, attributes.nvlink),
        (Attribute::PassthroughGPUEnabled, attributes.passthrough),
        (Attribute::TimeSlicingGPUEnabled, attributes.time_slicing),
    ])
}

fn those_on<T: Copy>(switches: &[(T, bool)]) -> Vec<T> {
    let on = switches.iter().filter(|(_, is_on)| *is_on);
    on.map(|(switch, _)| *switch).collect()
}
