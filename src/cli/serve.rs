//! `serve`: read the settings, serve until a signal comes, then drain.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::{info, warn};

use super::startup::{self, Inputs};
use super::{dev, provenance};
use crate::config::Config;
use crate::facts::ClusterState;
use crate::server::{App, Listener, Phase};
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
    let outcome = runtime.block_on(serve(Inputs {
        config,
        state,
        traces: traces.clone(),
        dev: args.dev,
    }));
    runtime.shutdown_background();
    if let Some(traces) = traces {
        traces.finish();
    }
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn serve(inputs: Inputs) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let readiness = Readiness::default();
    let phase = watch::Sender::new(Phase::Serving);
    let limits = inputs.config.server.clone();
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
        started = startup::start(inputs, &readiness, phase.subscribe()) => started?,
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
