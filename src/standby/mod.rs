//! The standby: replicas behind the NVCA operator's Service that outlast the agent's only pod.
//!
//! A review goes to [`front`], which passes it to the server in the agent's pod, or to our own
//! server when that one does not answer. [`comparer`] then checks whether both would have agreed.
//! The loop here keeps our own server's settings current, and decides when the replica is ready.
//!
//! The invariant: a standby never fails an admission that the agent's server would have passed.
//! When in doubt it is unready, and an unready replica only passes reviews on.

mod agent;
mod client;
mod comparer;
mod front;
mod ledger;
mod readiness;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use jiff::Timestamp;
use tokio::sync::{Semaphore, watch};

use self::agent::Agent;
use self::client::Client;
use self::comparer::Comparer;
use self::front::{Front, MAX_CALLS};
use self::ledger::Ledger;
use self::readiness::{AgentState, Isolation, Trust};
use crate::config::{Server, Standby};
use crate::controllers::certs::{CertificateState, Certificates};
use crate::facts::{FactSource, GuardSource, NvcaSource};
use crate::installation::AgentWatch;
use crate::instances::{self, Recorder};
use crate::k8s::{Cluster, Signal, unsteady_watches};
use crate::policy::settings::Policy;
use crate::server::{App, Budget, Routers};
use crate::telemetry::{METRICS, Readiness, Traces};

const TICK: Duration = Duration::from_millis(500);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Our own server, as it would run in the agent's pod.
struct OwnServer {
    settings: Arc<Policy>,
    facts: Arc<FactSource>,
    router: Router,
}

struct Supervisor {
    front: Arc<Front>,
    cluster: Cluster,
    limits: Server,
    traces: Option<Traces>,
    certificates: watch::Receiver<CertificateState>,
    agent_watch: AgentWatch,
    prober: Arc<Client>,
    trust: Trust,
    isolation: Isolation,
}

/// Starts the watches and loops, and returns what the listener serves.
pub fn start(
    settings: Standby,
    cluster: &Cluster,
    certificates: &Certificates,
    limits: &Server,
    traces: Option<Traces>,
    readiness: &Readiness,
) -> anyhow::Result<Routers> {
    let configurations = certificates.configurations.clone();
    let certificates = certificates.certificate_state.clone();
    let signal = Signal::default();
    let mut changes = signal.listen();
    let ledger = Arc::new(Ledger::new());
    let front = Arc::new(Front {
        settings: settings.clone(),
        readiness: readiness.clone(),
        own: Default::default(),
        comparable: Default::default(),
        configurations,
        agent: Agent::watch(cluster, &signal),
        client: Client::new(certificates.clone(), MAX_CALLS)?,
        calls: Semaphore::new(MAX_CALLS),
        budget: Budget::new(limits.max_buffered_bytes),
        body_timeout: limits.body_timeout,
        comparer: Comparer::start(cluster, &ledger)?,
        ledger,
    });
    // Each probe dials anew, and so sees the certificate that the server has now.
    let prober = Arc::new(Client::new(certificates.clone(), 0)?);
    let mut supervisor = Supervisor {
        front: front.clone(),
        cluster: cluster.clone(),
        limits: limits.clone(),
        traces,
        certificates,
        agent_watch: AgentWatch::watch(cluster, &cluster.namespace, &signal)
            .with_deployment(cluster, &signal),
        prober: prober.clone(),
        trust: Trust::default(),
        isolation: Isolation::default(),
    };
    supervisor.tick();
    tokio::spawn(async move {
        loop {
            changes.wait(TICK).await;
            supervisor.tick();
        }
    });
    if settings.records_failures {
        let recorder = Recorder::start(cluster, settings.record.clone());
        tokio::spawn(instances::follow(cluster.clone(), move |instance| {
            recorder.take(instance)
        }));
    }

    let routers = Routers::new(readiness, front.router()).with_public(&front.report_router());
    tokio::spawn(async move {
        loop {
            let is_cut_off = longest_failing_watch().is_some();
            let patience = settings.fallback_after;
            front.agent.probe(&prober, patience, is_cut_off).await;
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
    });
    Ok(routers)
}

impl Supervisor {
    fn tick(&mut self) {
        let readiness = self.front.readiness.clone();
        readiness.set("settings", self.take_up_settings());
        readiness.set("trust", self.check_trust());
        readiness.set("agent", self.front.agent.unread());
        readiness.set("watches", self.check_isolation());
        let agent = &self.front.agent;
        if let Some(server) = agent.best() {
            self.front.ledger.note_image(&server.pod.image);
        }
        if agent.unread().is_none() {
            for (part, is_up) in [
                ("pod", agent.has_a_ready_pod()),
                ("server", agent.answers()),
            ] {
                METRICS
                    .agent_up
                    .get_or_create(&[("part", part)])
                    .set(is_up.into());
            }
        }
    }

    /// Returns why there are no usable settings.
    fn take_up_settings(&mut self) -> Option<String> {
        let current = self.agent_watch.look().clone();
        // Nothing is compared under settings that the agent's server may have understood.
        let comparable = current.problem.is_none().then(|| current.clone());
        self.front.comparable.store(comparable.map(Arc::new));
        let old = self.front.own.load_full();
        if let Some(usable) = current.usable
            && !old
                .as_ref()
                .is_some_and(|own| Arc::ptr_eq(&own.settings, &usable))
        {
            let own = self.own_server(usable, old.as_deref());
            self.front.own.store(Some(Arc::new(own)));
            self.front.ledger.start_again();
        }
        current.problem
    }

    fn own_server(&self, settings: Arc<Policy>, old: Option<&OwnServer>) -> OwnServer {
        let readiness = &self.front.readiness;
        let nvca = match old {
            Some(old) => old
                .facts
                .nvca
                .rewatch(&self.cluster, &settings.nvca, readiness),
            None => NvcaSource::watch(&self.cluster, &settings.nvca, readiness),
        };
        let facts = Arc::new(FactSource {
            nvca,
            proxy: None,
            guard: GuardSource::default(),
        });
        let app = App::new(
            settings.clone(),
            facts.clone(),
            &self.limits,
            self.traces.clone(),
        );
        let app = app.sharing(self.front.budget.clone());
        OwnServer {
            router: app.routers(readiness, false).open,
            facts,
            settings,
        }
    }

    fn check_trust(&mut self) -> Option<String> {
        let state = self.certificates.borrow();
        let Some(identity) = &state.step.serving else {
            return Some("there is no certificate yet".into());
        };
        let registrations = state.registrations.as_deref().unwrap_or_default();
        self.trust
            .obstacle(&identity.chain(), registrations, Timestamp::now())
    }

    fn check_isolation(&mut self) -> Option<String> {
        let state = if self.prober.has_refused_a_certificate() {
            AgentState::ShowsUnknownCertificate
        } else if self.front.agent.answers() {
            AgentState::Answers
        } else {
            AgentState::Silent
        };
        self.isolation.obstacle(longest_failing_watch(), state)
    }
}

/// Of those that admissions depend on, which the record of failures is not.
fn longest_failing_watch() -> Option<(&'static str, Duration)> {
    let failing = unsteady_watches()
        .into_iter()
        .filter(|watch| !instances::WATCH_NAMES.contains(&watch.name));
    failing
        .map(|watch| (watch.name, watch.since.elapsed()))
        .max_by_key(|(_, length)| *length)
}
