//! Starts the parts of a server that its settings ask for, and connects them.

use std::sync::Arc;

use anyhow::bail;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tracing::{info, warn};

use super::dev;
use crate::config::{Config, Source, Standby};
use crate::controllers::certs::{Certificates, Presented};
use crate::controllers::operator::warn_of_the_operator;
use crate::controllers::proxy::Injector;
use crate::controllers::status::{ProxyReport, check_runtime_class, keep_status};
use crate::facts::{ClusterState, FactSource, GuardSource, NvcaSource};
use crate::k8s::{Cluster, Signal};
use crate::replicas::{Events, Leadership, Leases, Member};
use crate::server::{Acceptor, App, Listener, Phase, Routers};
use crate::standby;
use crate::telemetry::{Readiness, Traces};

pub struct Inputs {
    pub config: Config,
    /// Stands in for the watches that NVCA's routes and the guard would run.
    pub state: Option<ClusterState>,
    pub traces: Option<Traces>,
    pub dev: bool,
}

/// The parts that have been started so far.
struct Parts<'a> {
    config: &'a Config,
    readiness: &'a Readiness,
    /// `None` if no setting needs one.
    cluster: Option<Cluster>,
    /// `None` outside an installation of the chart.
    member: Option<Member>,
    /// `None` for plain HTTP.
    certificates: Option<Certificates>,
}

/// Returns the listener's task, and the Leases if this replica has one to give up at its end.
pub async fn start(
    inputs: Inputs,
    readiness: &Readiness,
    phase: watch::Receiver<Phase>,
) -> anyhow::Result<(JoinHandle<()>, Option<Leases>)> {
    let Inputs {
        config,
        state,
        traces,
        dev,
    } = inputs;
    let listener = Listener::bind(&config.server.address)?;
    let mut parts = Parts::connect(&config, state.is_some(), readiness)?;
    let acceptor = parts.start_tls()?;
    let routers = match config.standby.clone() {
        Some(settings) => parts.start_standby(settings, traces)?,
        None => {
            let facts = parts.start_facts(state).await?;
            let policy = Arc::new(config.policy.clone());
            App::new(policy, Arc::new(facts), &config.server, traces).routers(readiness, dev)
        }
    };

    let address = listener.address()?;
    info!(%address, "listening");
    if dev {
        super::print(&dev::welcome(address))?;
    }
    let server = listener.serve(routers, acceptor, config.server.clone(), phase);
    let leases = parts.certificates.and_then(|running| running.leases);
    Ok((tokio::spawn(server), leases))
}

impl<'a> Parts<'a> {
    fn connect(
        config: &'a Config,
        has_state: bool,
        readiness: &'a Readiness,
    ) -> anyhow::Result<Self> {
        let mut parts = Self {
            config,
            readiness,
            cluster: None,
            member: None,
            certificates: None,
        };
        let needs_cluster = !has_state
            || config.installation.is_some()
            || config.proxy.is_some()
            || config.tls.source.iter().any(Source::needs_cluster);
        if needs_cluster {
            let kubeconfig = config.kubeconfig.as_deref();
            let cluster = Cluster::connect(kubeconfig, None, config.namespace.clone())?;
            if config.tls.source.is_some() {
                parts.member = join(&cluster, config);
            }
            parts.cluster = Some(cluster);
        }
        Ok(parts)
    }

    fn start_tls(&mut self) -> anyhow::Result<Option<Acceptor>> {
        let tls = &self.config.tls;
        let Some(source) = &tls.source else {
            warn!(
                "serving plain HTTP, which no API server will call; \
                 set webhook.tlsCertFile and tlsKeyFile, or tls.source"
            );
            return Ok(None);
        };
        let presented = Arc::new(Presented::default());
        let acceptor = Acceptor::new(tls, presented.clone())?;
        self.certificates = Some(Certificates::start(
            tls,
            source,
            self.cluster.as_ref(),
            self.member.as_ref(),
            presented,
            self.readiness,
        )?);
        Ok(Some(acceptor))
    }

    fn start_standby(&self, settings: Standby, traces: Option<Traces>) -> anyhow::Result<Routers> {
        let (Some(cluster), Some(certificates), None) =
            (&self.cluster, &self.certificates, &self.member)
        else {
            bail!("standby.answer needs webhook.tlsSecretName, and no installation.name");
        };
        let limits = &self.config.server;
        standby::start(
            settings,
            cluster,
            certificates,
            limits,
            traces,
            self.readiness,
        )
    }

    /// Also starts the status, which reports on these sources.
    async fn start_facts(&self, state: Option<ClusterState>) -> anyhow::Result<FactSource> {
        let mut facts = self.policy_facts(state);
        let mut proxy_report = None;
        if let (Some(proxy), Some(cluster)) = (&self.config.proxy, &self.cluster) {
            let certificates = self.certificates.as_ref();
            let configurations = certificates.and_then(|running| running.configurations.clone());
            let member = self.member.as_ref();
            let (injector, report) =
                Injector::start(cluster, proxy, member, configurations, self.readiness).await?;
            facts.proxy = Some(injector);
            proxy_report = Some(report);
        }
        self.start_status(&facts.guard, proxy_report);
        Ok(facts)
    }

    /// What NVCA's routes and the guard read. Nothing is watched for one that is off.
    fn policy_facts(&self, state: Option<ClusterState>) -> FactSource {
        let policy = &self.config.policy;
        let mut facts = FactSource {
            nvca: NvcaSource::Fixed(ClusterState::default()),
            proxy: None,
            guard: GuardSource::default(),
        };
        if let Some(state) = state {
            facts.guard = GuardSource::fixed(&state, policy);
            facts.nvca = NvcaSource::Fixed(state);
        } else if let Some(cluster) = &self.cluster {
            if policy.nvca.enabled {
                facts.nvca = NvcaSource::watch(cluster, &policy.nvca, self.readiness);
            }
            if policy.guard.is_on() {
                let member = self.member.as_ref();
                let metadata = facts.nvca.metadata();
                facts.guard = GuardSource::watch(cluster, member, metadata, policy, self.readiness);
            }
        }
        facts
    }

    fn start_status(&self, guard: &GuardSource, proxy: Option<watch::Receiver<ProxyReport>>) {
        let (Some(member), Some(certificates), Some(source)) =
            (&self.member, &self.certificates, &self.config.tls.source)
        else {
            return;
        };
        let nvca = &self.config.policy.nvca;
        let mut checks = Vec::from_iter(check_runtime_class(member, nvca));
        checks.extend(guard.check());
        let state = certificates.certificate_state.clone();
        keep_status(member, source.name(), state, proxy, checks);
        if nvca.enabled {
            tokio::spawn(warn_of_the_operator(member.clone()));
        }
    }
}

fn join(cluster: &Cluster, config: &Config) -> Option<Member> {
    let installation = config.installation.clone()?;
    let name = config
        .pod_name
        .clone()
        .unwrap_or_else(|| format!("process-{}", std::process::id()))
        .to_lowercase();
    let events = Events::start(cluster, &installation, &name);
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
