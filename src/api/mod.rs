//! The custom resources of `nvca-webhook.io/v1alpha1`. The chart's CRDs are generated from them.

mod condition;
mod revocation;
mod server;

pub use condition::{Condition, Conditions};
pub use revocation::{CertificateRevocationRequest, RevocationSpec, RevocationStatus, SignerClass};
pub use server::{AdmissionServer, ProxyStatus, ReplicaStatus, ServerStatus};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// The label that says which installation a Lease or a revocation request belongs to.
pub const INSTALLATION: &str = "nvca-webhook.io/installation";

/// A time as the API server stores it.
pub fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    use super::*;

    #[test]
    fn the_charts_crds_match_the_types() {
        for crd in [AdmissionServer::crd(), CertificateRevocationRequest::crd()] {
            let path = format!("charts/nvca-webhook/crds/{}.yaml", crd.spec.names.plural);
            let yaml = serde_saphyr::to_string(&crd).unwrap();
            crate::testing::assert_generated(&path, &format!("# Generated from src/api.\n{yaml}"));
        }
    }
}
