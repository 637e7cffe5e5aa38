//! All that `status` reads of one installation. Each part is a value, or the reason why there is none.
use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

use super::functions::Functions;
use super::metadata::MetadataSurvey;
use super::permissions::Refused;
use super::proxy::Stale;
use super::replicas::Backends;
use super::shield::Shield;
use super::standby::Standbys;
use super::trial::Attempt;
use crate::api::{CertificateRevocationRequest, ServerStatus};
use crate::facts::ClusterState;
use crate::installation::{Installation, Maker, OwnPod, Version};
use crate::k8s::Read;

/// A part that is `None` does not apply to this installation.
pub struct Snapshot<'a> {
    pub now: Timestamp,
    pub installation: &'a Installation,
    /// How many installations register NVCA's routes.
    pub registrants: usize,
    /// Whether Deployments could be listed, which show an installation that has lost its configurations.
    pub deployments: Read<()>,
    /// The error says why there was no place to try a pod in.
    pub attempts: Read<Vec<Attempt>>,
    /// The agent's or the chart's, the one that serves first.
    pub pods: Read<Vec<OwnPod>>,
    /// Of those that its pods and the standbys are on.
    pub dead_nodes: BTreeSet<String>,
    pub backends: Read<Backends>,
    pub shield: Option<Read<Shield>>,
    pub version: Option<Read<Version>>,
    pub cluster_state: Option<Read<ClusterState>>,
    pub metadata: Option<Read<MetadataSurvey>>,
    /// Only one installation's snapshot has them.
    pub functions: Option<Functions>,
    pub side: Side,
}

pub enum Side {
    Operator(OperatorSide),
    Chart(ChartSide),
}

pub struct OperatorSide {
    /// Of the server in the agent's pod, if one runs.
    pub maker: Option<Read<Maker>>,
    /// The PEM in the operator's Secret. That server has no Lease, so its Secret stands for it.
    pub certificate: Read<Option<Vec<u8>>>,
    /// The NVCFBackends, by namespace and name.
    pub backends: Read<Vec<(String, String)>>,
    /// Unless there is no NVCFBackend, which says where it is.
    pub operator_runs: Option<Read<bool>>,
    pub standbys: Standbys,
}

pub struct ChartSide {
    pub refusals: Read<Vec<Refused>>,
    pub leases: Read<Vec<Lease>>,
    /// The AdmissionServer's.
    pub status: Read<Option<ServerStatus>>,
    pub revocations: Read<Vec<CertificateRevocationRequest>>,
    pub stale_pods: Read<Vec<Stale>>,
}

impl Snapshot<'_> {
    pub fn is_on_dead_node(&self, pod: &OwnPod) -> bool {
        pod.node
            .as_ref()
            .is_some_and(|node| self.dead_nodes.contains(node))
    }
}
