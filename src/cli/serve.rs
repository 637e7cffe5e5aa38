//! `serve`: start each part, serve until a signal comes, then drain.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::{info, warn};

use super::{dev, provenance};
use crate::config::{Config, Source};
use crate::controllers::certs::{Certificates, Presented};
use crate::controllers::operator::warn_of_the_operator;
use crate::controllers::proxy::Injector;
use crate::controllers::status::{check_runtime_class, keep_status};
use crate::facts::{ClusterState, FactSource, GuardSource, NvcaSource};
use crate::k8s::{Cluster, Signal};
use crate::replicas::{Events, Leadership, Leases, Member};
use crate::server::{Acceptor, App, Listener, Phase};
use crate::standby;
use crate::telemetry::logs;
use crate::telemetry::{METRICS, Readiness, Traces};

#[derive(clap::Args)]
pub struct Args {
    /// The config file: NVCA's own, or the chart's
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Try it out: make a certificate in ./certs-dev and use a built-in example cluster
    #[arg(long)]
    dev: bool,
    /// Read Nodes, RuntimeClasses and ConfigMaps from YAML instead of a cluster
    #[arg(long, value_name = "FILE")]
    cluster_state: Option<PathBuf>,
    #[command(flatten)]
    provenance: provenance::Args,
}

/// With the default delay it stays inside the 30 s that a pod gets to stop.
const FINISH_WITHIN: Duration = Duration::from_secs(15);

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let provenance = args.provenance.check()?;
    let config = if args.dev {
        dev::config(args.config.as_deref())?
    } else {
        Config::load(args.config.as_deref())?
    };
    let nvca = &config.policy.nvca;
    let state = match &args.cluster_state {
        Some(path) => Some(ClusterState::read_file(path, nvca)?),
        None if args.dev => Some(ClusterState::parse(dev::CLUSTER, nvca)?),
        None => (!nvca.enabled && !config.policy.guard.is_on()).then(ClusterState::default),
    };
    logs::start(&config.telemetry);
    info!(version = env!("CARGO_PKG_VERSION"), "starting");
    config
        .warnings
        .iter()
        .for_each(|warning| warn!(warning, "check the configuration"));
    for feature in nvca.unfollowed.iter().chain(&provenance) {
        METRICS.unknown.get_or_create(&[("kind", "feature")]).inc();
        warn!(%feature, "the agent expects a feature that this webhook does not have");
    }
    _ = rlimit::increase_nofile_limit(config.server.max_connections as u64 + 1024);

    let traces = config
        .telemetry
        .otlp_endpoint
        .as_deref()
        .map(Traces::start)
        .transpose()
        .context("telemetry.otlpEndpoint")?;
    // The count follows the container's CPU limit. One thread spares the hand-overs between workers.
    let mut builder = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread(),
        cores => {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder.worker_threads(cores.min(4));
            builder
        }
    };
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(serve(config, state, traces.clone(), args.dev));
    runtime.shutdown_background();
    if let Some(traces) = traces {
        traces.finish();
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn serve(
    config: Config,
    state: Option<ClusterState>,
    traces: Option<Traces>,
    dev: bool,
) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let readiness = Readiness::default();
    let phase = watch::Sender::new(Phase::Serving);
    let limits = config.server.clone();
    readiness.expect("server", "starting");
    if let Some(address) = &limits.probe_address {
        // It answers until the process ends, so its phase never changes.
        let serving = watch::Sender::new(Phase::Serving);
        let probes = Listener::bind(address)?.serve(
            App::probe_routers(&readiness),
            None,
            limits.clone(),
            serving.subscribe(),
        );
        tokio::spawn(async move {
            probes.await;
            drop(serving);
        });
    }
    let (server, leases) = tokio::select! {
        started = start(config, state, traces, dev, &readiness, &phase) => started?,
        _ = terminate.recv() => return Ok(()),
        _ = interrupt.recv() => return Ok(()),
    };
    readiness.set("server", None);

    let delay = tokio::select! {
        _ = terminate.recv() => limits.shutdown_delay,
        _ = interrupt.recv() => Duration::ZERO,
    };
    // Endpoints take a moment to drop this pod, and requests keep coming until they have.
    readiness.set("server", Some("shutting down".into()));
    phase.send_replace(Phase::Draining);
    _ = tokio::time::timeout(delay, interrupt.recv()).await;
    phase.send_replace(Phase::Closing);
    _ = tokio::time::timeout(FINISH_WITHIN, server).await;
    if let Some(leases) = leases {
        leases.leave().await;
    }
    info!("stopped");
    Ok(())
}

async fn start(
    config: Config,
    state: Option<ClusterState>,
    traces: Option<Traces>,
    dev: bool,
    readiness: &Readiness,
    phase: &watch::Sender<Phase>,
) -> anyhow::Result<(JoinHandle<()>, Option<Leases>)> {
    let listener = Listener::bind(&config.server.address)?;
    let needs_cluster = state.is_none()
        || config.installation.is_some()
        || config.proxy.is_some()
        || config.tls.source.iter().any(Source::needs_cluster);
    let cluster = match needs_cluster {
        true => Some(
            Cluster::connect(config.kubeconfig.as_deref(), None, config.namespace.clone()).await?,
        ),
        false => None,
    };
    let member = cluster
        .as_ref()
        .filter(|_| config.tls.source.is_some())
        .and_then(|cluster| join(cluster, &config));

    let presented = Arc::new(Presented::default());
    let (acceptor, certificates) = match &config.tls.source {
        Some(source) => (
            Some(Acceptor::new(&config.tls, presented.clone())?),
            Some(Certificates::start(
                &config.tls,
                source,
                cluster.as_ref(),
                member.as_ref(),
                presented,
                readiness,
            )?),
        ),
        None => {
            warn!(
                "serving plain HTTP, which no API server will call; set webhook.tlsCertFile and tlsKeyFile, or tls.source"
            );
            (None, None)
        }
    };
    if let Some(settings) = config.standby {
        let (Some(cluster), Some(certificates), None) = (&cluster, certificates, &member) else {
            anyhow::bail!("standby.answer needs webhook.tlsSecretName, and no installation.name");
        };
        let state = certificates.certificate_state;
        let routers = standby::start(settings, cluster, state, &config.server, traces, readiness)?;
        info!(address = %listener.address()?, "listening");
        let server = listener.serve(routers, acceptor, config.server, phase.subscribe());
        return Ok((tokio::spawn(server), None));
    }
    let guard_is_on = config.policy.guard.is_on();
    let fixed_guard = state
        .as_ref()
        .map(|state| GuardSource::fixed(state, &config.policy));
    let nvca = match (state, &cluster) {
        (None, Some(cluster)) if config.policy.nvca.enabled => {
            NvcaSource::watch(cluster, &config.policy.nvca, readiness)
        }
        (state, _) => NvcaSource::Fixed(state.unwrap_or_default()),
    };
    let guard = match (fixed_guard, &cluster) {
        (None, Some(cluster)) if guard_is_on => GuardSource::watch(
            cluster,
            member.as_ref(),
            nvca.metadata(),
            &config.policy,
            readiness,
        ),
        (fixed, _) => fixed.unwrap_or_default(),
    };
    let configurations = certificates
        .as_ref()
        .and_then(|certificates| certificates.configurations.clone());
    let (proxy, proxy_report) = match config.proxy.as_ref().zip(cluster.as_ref()) {
        Some((proxy, cluster)) => {
            Some(Injector::start(cluster, proxy, member.as_ref(), configurations, readiness).await?)
        }
        None => None,
    }
    .unzip();
    if let (Some(member), Some(certificates), Some(source)) =
        (&member, &certificates, &config.tls.source)
    {
        let mut checks = Vec::from_iter(check_runtime_class(member, &config.policy.nvca));
        checks.extend(guard.check());
        keep_status(
            member,
            source.name(),
            certificates.certificate_state.clone(),
            proxy_report,
            checks,
        );
        if config.policy.nvca.enabled {
            tokio::spawn(warn_of_the_operator(member.clone()));
        }
    }

    let address = listener.address()?;
    info!(%address, "listening");
    if dev {
        super::print(&dev::welcome(address))?;
    }
    let routers = App::new(
        Arc::new(config.policy),
        Arc::new(FactSource { nvca, proxy, guard }),
        &config.server,
        traces,
    )
    .routers(readiness, dev);
    let server = tokio::spawn(listener.serve(routers, acceptor, config.server, phase.subscribe()));
    Ok((
        server,
        certificates.and_then(|certificates| certificates.leases),
    ))
}

fn join(cluster: &Cluster, config: &Config) -> Option<Member> {
    let installation = config.installation.clone()?;
    let name = config
        .pod_name
        .clone()
        .unwrap_or_else(|| format!("process-{}", std::process::id()))
        .to_lowercase();
    let events = Events::start(cluster, &installation.name, &name);
    Some(Member {
        cluster: cluster.clone(),
        installation,
        name,
        guard_digest: config.policy.guard.digest(),
        signal: Signal::default(),
        leadership: Leadership::default(),
        events,
    })
}
