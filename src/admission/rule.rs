//! The names under which rules appear in the API server's audit log and in reports.

use serde::{Serialize, Serializer};

use crate::finding::GuardRule;

/// A rule that changed or denied an object. A route that has only one rule goes by that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RuleName {
    Metadata,
    Storage,
    Nvlink,
    Env,
    Identity,
    Scheduling,
    RestoreTolerations,
    NodeAffinity,
    SharedCluster,
    UniformInstanceLabels,
    HostIsolation,
    AccountIsolation,
    GpuEnforcement,
    HelmStorage,
    PersistentStorage,
    Defaults,
    GuaranteedResources,
    GpuToleration,
    AutomountToken,
    Proxy,
    Limits,
    InstanceType,
    Backend,
    ProxySpec,
    Guard,
    OfGuard(GuardRule),
}

impl RuleName {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Metadata => "metadata",
            Self::Storage => "storage",
            Self::Nvlink => "nvlink",
            Self::Env => "env",
            Self::Identity => "identity",
            Self::Scheduling => "scheduling",
            Self::RestoreTolerations => "restore-tolerations",
            Self::NodeAffinity => "node-affinity",
            Self::SharedCluster => "shared-cluster",
            Self::UniformInstanceLabels => "uniform-instance-labels",
            Self::HostIsolation => "host-isolation",
            Self::AccountIsolation => "account-isolation",
            Self::GpuEnforcement => "gpu-enforcement",
            Self::HelmStorage => "helm-storage",
            Self::PersistentStorage => "persistent-storage",
            Self::Defaults => "defaults",
            Self::GuaranteedResources => "guaranteed-resources",
            Self::GpuToleration => "gpu-toleration",
            Self::AutomountToken => "automount-token",
            Self::Proxy => "proxy",
            Self::Limits => "limits",
            Self::InstanceType => "instance-type",
            Self::Backend => "nvcfbackend",
            Self::ProxySpec => "proxy-spec",
            Self::Guard => "guard",
            Self::OfGuard(rule) => rule.name(),
        }
    }
}

impl Serialize for RuleName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
