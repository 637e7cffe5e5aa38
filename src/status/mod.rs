//! `status`: reads an installation as kubectl would, and tries an admission. `diagnosis` judges what was read.
//!
//! A part that cannot be read never hides the others. Nothing is stored in the cluster.
mod dry_runs;
mod metadata;
mod namespaces;
mod next_pods;
mod nodes;
mod permissions;
mod proxy;
mod service;
mod standby;

use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ListParams;

use self::namespaces::Namespaces;
use crate::api::{AdmissionServer, CertificateRevocationRequest};
use crate::diagnosis::functions::Functions;
use crate::diagnosis::shield::Shield;
use crate::diagnosis::trial::Attempt;
use crate::diagnosis::{ChartSide, OPERATOR_SECRET, OperatorSide, Side, Snapshot, Status};
use crate::facts::ClusterState;
use crate::installation::{
    AGENT_PODS, Installation, OwnPod, Survey, agent_version, backends, operator_runs,
};
use crate::instances;
use crate::k8s::{Cluster, Live, Read, Unread, readable};
use crate::policy::AGENT_NAMESPACE;
use crate::replicas::INSTALLATION;

/// For each call. `status` is for when things are bad, and must still come to an end.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// `installations` are some of the survey's.
pub fn diagnose(live: &Live, survey: &Survey, installations: &[&Installation]) -> Status {
    let cluster = &live.with_deadline(PATIENCE);
    let agent_namespace = survey
        .operators()
        .map_or(AGENT_NAMESPACE, |operators| &operators.namespace);
    let of_installations = async {
        let namespaces = namespaces::read(cluster).await;
        join_all(
            installations
                .iter()
                .map(|one| read(one, survey, &namespaces, cluster)),
        )
        .await
    };

    // Running the rules over every workload takes a thread, which must not hold up the other reads.
    let (mut snapshots, functions) = std::thread::scope(|scope| {
        let doomed = scope.spawn(|| readable(next_pods::doomed(live, survey)));
        let (snapshots, picture) = live.run(async {
            tokio::join!(of_installations, instances::read(cluster, agent_namespace))
        });
        let doomed = doomed
            .join()
            .unwrap_or(Err(Unread::unusable("the rules could not be run")));
        (snapshots, Functions { picture, doomed })
    });

    // The functions are the cluster's, and are told of beside whoever admits them.
    let serving = installations
        .iter()
        .position(|one| one.is_operators() || one.serves_nvca_routes());
    if let Some(snapshot) = snapshots.get_mut(serving.unwrap_or(0)) {
        snapshot.functions = Some(functions);
    }
    Status::of(&snapshots)
}

/// Only the dry runs of a plain pod.
pub async fn try_admission(installation: &Installation, cluster: &Cluster) -> Read<Vec<Attempt>> {
    dry_runs::try_pods(installation, &namespaces::read(cluster).await, cluster).await
}

pub async fn try_shield(cluster: &Cluster) -> Read<Shield> {
    dry_runs::try_shield(&namespaces::read(cluster).await, cluster).await
}

async fn read<'a>(
    installation: &'a Installation,
    survey: &Survey,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
) -> Snapshot<'a> {
    let is_operators = installation.is_operators();
    let nvca = installation
        .settings
        .iter()
        .map(|settings| &settings.policy().nvca)
        .find(|nvca| nvca.enabled);
    // Any webhook that fails closed can cost a function.
    let needs_shield = is_operators || installation.entries.iter().any(|entry| entry.fails_closed);
    let has_agent = is_operators || installation.serves_nvca_routes();

    let servers = async {
        let pods = own_pods(installation, cluster).await;
        let side = match is_operators {
            true => Side::Operator(read_operators(installation, &pods, namespaces, cluster).await),
            false => Side::Chart(read_chart(installation, cluster).await),
        };
        let standbys = match &side {
            Side::Operator(side) => side.standbys.pods(),
            Side::Chart(_) => Vec::new(),
        };
        let dead_nodes = nodes::dead(cluster, pods.iter().flatten().chain(standbys)).await;
        (pods, side, dead_nodes)
    };
    let began = Timestamp::now();
    let (attempts, (pods, side, dead_nodes), backends, shield, version, cluster_state, metadata) = tokio::join!(
        dry_runs::try_pods(installation, namespaces, cluster),
        servers,
        service::backends(installation, cluster),
        OptionFuture::from(needs_shield.then(|| dry_runs::try_shield(namespaces, cluster))),
        OptionFuture::from(has_agent.then(|| agent_version(cluster, installation))),
        OptionFuture::from(nvca.map(|nvca| ClusterState::read_cluster(cluster, nvca))),
        OptionFuture::from(nvca.map(|_| metadata::survey(installation, namespaces, cluster))),
    );

    Snapshot {
        // A Lease must not seem silent because some other read was slow.
        now: began,
        installation,
        registrants: survey
            .installations
            .iter()
            .filter(|one| one.serves_nvca_routes())
            .count(),
        deployments: survey.deployments.clone(),
        attempts,
        pods,
        dead_nodes,
        backends: readable(backends),
        shield,
        version,
        cluster_state: cluster_state.map(readable),
        metadata,
        functions: None,
        side,
    }
}

async fn own_pods(installation: &Installation, cluster: &Cluster) -> Read<Vec<OwnPod>> {
    let namespace = &installation.namespace;
    if installation.is_operators() {
        return readable(OwnPod::list(cluster, namespace, AGENT_PODS).await);
    }
    let mut pods =
        readable(OwnPod::list(cluster, namespace, "app.kubernetes.io/name=nvca-webhook").await)?;
    // Two releases may share a namespace.
    pods.retain(|pod| pod.name.rsplitn(3, '-').last() == Some(&installation.name));
    Ok(pods)
}

async fn read_operators(
    installation: &Installation,
    pods: &Read<Vec<OwnPod>>,
    namespaces: &Read<Namespaces>,
    cluster: &Cluster,
) -> OperatorSide {
    let server = pods
        .iter()
        .flatten()
        .next()
        .and_then(|pod| pod.server.as_ref());
    let secrets = cluster.within::<Secret>(&installation.namespace);
    let of_operator = async {
        let backends = backends(cluster).await;
        let places = backends.map(|all| {
            Vec::from_iter(
                all.iter()
                    .map(|one| (one.namespace().unwrap_or_default(), one.name_any())),
            )
        });
        let first = places.iter().flatten().next();
        let runs =
            OptionFuture::from(first.map(|(namespace, _)| operator_runs(cluster, namespace))).await;
        (places, runs)
    };

    let (maker, secret, (backends, operator_runs), standbys) = tokio::join!(
        OptionFuture::from(server.map(|server| server.maker(cluster))),
        secrets.get_opt(OPERATOR_SECRET),
        of_operator,
        standby::read(installation, namespaces, cluster),
    );
    let certificate = readable(secret).map(|secret| Some(secret?.data?.remove("tls.crt")?.0));
    OperatorSide {
        maker: maker.map(readable),
        certificate,
        backends,
        operator_runs,
        standbys,
    }
}

async fn read_chart(installation: &Installation, cluster: &Cluster) -> ChartSide {
    let namespace = &installation.namespace;
    let (leases, servers, revocations) = (
        cluster.within::<Lease>(namespace),
        cluster.within::<AdmissionServer>(namespace),
        cluster.within::<CertificateRevocationRequest>(namespace),
    );
    let (all, own) = (
        ListParams::default(),
        ListParams::default().labels(&format!("{INSTALLATION}={}", installation.name)),
    );
    let (refusals, leases, server, revocations) = tokio::join!(
        permissions::read(installation, cluster),
        leases.list(&own),
        servers.get_opt(&installation.name),
        revocations.list(&all),
    );

    let status = readable(server).map(|server| server?.status);
    let proxy = status
        .iter()
        .flatten()
        .find_map(|status| status.proxy.as_ref());
    let stale_pods = match (proxy, &installation.settings) {
        (Some(proxy), Ok(settings)) => {
            readable(proxy::stale_pods(&settings.config, proxy, cluster).await)
        }
        _ => Ok(Vec::new()),
    };
    ChartSide {
        refusals,
        leases: readable(leases).map(|list| list.items),
        status,
        revocations: readable(revocations).map(|list| list.items),
        stale_pods,
    }
}
