//! NVCA's names for labels, annotations, resources and accounts that more than one module knows.

/// A name under NVCA's prefix.
macro_rules! nvca {
    ($name:literal) => {
        concat!("nvca.nvcf.nvidia.io/", $name)
    };
}
pub(super) use nvca;

pub const INSTANCE_TYPE: &str = nvca!("instance-type");
/// The annotation with which the agent marks its own objects.
pub const INFRASTRUCTURE: &str = nvca!("nvca-infra-object");
/// The annotation with which the agent asks for Kata, time slicing or passthrough.
pub const ENFORCEMENTS: &str = nvca!("enforcements");
/// With the value `utils`, the label by which a newer agent may mark several pods as its own.
pub const POD_ROLE: &str = nvca!("pod-role");
pub const SCHEDULE: &str = nvca!("schedule");
pub const WORKLOAD_TYPE: &str = nvca!("workload-instance-type");

/// Where the agent runs unless its NVCFBackend says otherwise.
pub const AGENT_NAMESPACE: &str = "nvca-system";
/// Of the agent's Deployment, and of its service account.
pub const AGENT: &str = "nvca";
/// The service account as which the agent applies a chart, and as which the chart's pods run.
pub const FUNCTION_ACCOUNT: &str = "miniservice-instance-permissions";
/// Where the agent fills the shared model cache. It is labelled as a Helm function's namespace, but
/// has no metadata, and only NVCA's own pods run there.
pub const MODEL_CACHE_NAMESPACE: &str = "nvca-modelcache-init";

pub const GPU: &str = "nvidia.com/gpu";
pub const PASSTHROUGH_GPU: &str = "nvidia.com/pgpu";
pub const SHARED_GPU: &str = "nvidia.com/gpu.shared";

pub fn is_gpu(resource: &str) -> bool {
    matches!(resource, GPU | PASSTHROUGH_GPU | SHARED_GPU)
}

/// A whole GPU, or a slice of one that MIG has divided.
pub fn is_gpu_or_slice(resource: &str) -> bool {
    is_gpu(resource) || resource.starts_with("nvidia.com/mig-")
}

/// Helm functions and tasks each get a namespace with this prefix.
pub fn is_helm_namespace(namespace: &str) -> bool {
    namespace.starts_with("sr-")
}
