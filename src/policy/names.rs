//! Labels, annotations and resources that more than one policy knows.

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
pub const SCHEDULE: &str = nvca!("schedule");
pub const WORKLOAD_TYPE: &str = nvca!("workload-instance-type");

pub const GPU: &str = "nvidia.com/gpu";
pub const PASSTHROUGH_GPU: &str = "nvidia.com/pgpu";
pub const SHARED_GPU: &str = "nvidia.com/gpu.shared";

pub fn is_gpu(resource: &str) -> bool {
    matches!(resource, GPU | PASSTHROUGH_GPU | SHARED_GPU)
}

/// Helm functions and tasks each get a namespace with this prefix.
pub fn is_helm_namespace(namespace: &str) -> bool {
    namespace.starts_with("sr-")
}
