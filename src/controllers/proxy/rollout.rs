//! The leader brings the settings to every picked namespace, and reports how far it has come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::warn;

use super::Injector;
use super::injector::{Scope, foreign_parts};
use super::job::{Job, Outcome, Verified};
use super::queue::Queue;
use crate::api::ProxyStatus;
use crate::controllers::status::{Fault, ProxyReport, ROLLING_OUT};
use crate::k8s::Signal;
use crate::proxy::{Part, ProxyUrl, Settings};
use crate::replicas::Member;
use crate::telemetry::METRICS;

/// A scan looks at every namespace, so changes are gathered this long.
const SCAN_PAUSE: Duration = Duration::from_millis(200);
/// Time for the watches to show our own writes.
const REST: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(3);
const FAILURES_SHOWN: usize = 5;

struct Rollout {
    injector: Arc<Injector>,
    member: Option<Member>,
    /// By namespace.
    progress: BTreeMap<String, Progress>,
    queue: Queue,
    report: watch::Sender<ProxyReport>,
}

/// What the jobs of one namespace have come to.
#[derive(Default)]
struct Progress {
    /// By [`Part`].
    verified: [Option<Verified>; 3],
    not_before: Option<Instant>,
    failure: Option<String>,
}

/// What one look at every namespace found.
#[derive(Default)]
struct Scan {
    served: i64,
    is_behind: bool,
    /// Each begins with its namespace.
    failures: Vec<String>,
    first_tries: Vec<Job>,
    /// Each with the time at which it became due.
    retries: Vec<(Option<Instant>, Job)>,
}

pub fn start(
    injector: Arc<Injector>,
    member: Option<Member>,
    signal: &Signal,
) -> watch::Receiver<ProxyReport> {
    let unread = Fault::new(ROLLING_OUT, "the namespaces have not been read yet");
    let (report, reports) = watch::channel(ProxyReport {
        pending: Some(unread),
        ..Default::default()
    });
    let rollout = Rollout {
        injector,
        member,
        progress: BTreeMap::new(),
        queue: Queue::default(),
        report,
    };
    tokio::spawn(rollout.run(signal.clone()));
    reports
}

impl Rollout {
    async fn run(mut self, signal: Signal) {
        let mut changes = signal.listen();
        let mut jobs = JoinSet::new();
        loop {
            self.plan();
            let mut next_scan = std::pin::pin!(async {
                tokio::time::sleep(SCAN_PAUSE).await;
                changes.wait(REST).await;
            });
            loop {
                while self.leads()
                    && let Some(job) = self.queue.take(Instant::now())
                {
                    jobs.spawn(job.run(self.injector.objects.clone()));
                }
                tokio::select! {
                    () = &mut next_scan => break,
                    Some(Ok(outcome)) = jobs.join_next() => self.record(outcome),
                }
            }
        }
    }

    fn leads(&self) -> bool {
        self.member
            .as_ref()
            .is_none_or(|member| member.leadership.is_held())
    }

    fn plan(&mut self) {
        if !self.injector.caches.are_synced() {
            return;
        }
        let settings = self.injector.settings();
        let mut scan = self.scan(&settings);
        self.publish(&settings, &scan);
        // Those that have waited longest go first, or a few slow failures would starve the rest.
        scan.retries.sort_by_key(|(due, _)| *due);
        let retries = scan.retries.into_iter().map(|(_, job)| job).collect();
        self.queue.refill(scan.first_tries, retries);
    }

    fn scan(&mut self, settings: &Settings) -> Scan {
        let leads = self.leads();
        let now = Instant::now();
        let selector = self.injector.selector();
        let caches = &self.injector.caches;
        let namespaces = caches.namespaces.view();
        self.progress.retain(|name, _| {
            let namespace = namespaces.items.get(name);
            namespace.is_some_and(|namespace| !namespace.terminating)
        });

        let mut scan = Scan::default();
        for (name, namespace) in &namespaces.items {
            let is_served = Scope::of(namespace, &selector) == Scope::Served;
            let states = caches.objects_in(name);
            if namespace.terminating || (!is_served && states.iter().all(Option::is_none)) {
                continue;
            }
            scan.served += i64::from(is_served);
            let ca_in_use = states[Part::Trust as usize].is_some() && caches.may_have_pods_in(name);
            let wanted = settings
                .wanted(ca_in_use)
                .map(|(part, wanted)| (part, wanted && is_served));
            let progress = self.progress.entry(name.clone()).or_default();
            let job = Job::plan(name, settings, wanted, &states, &progress.verified);
            if job.is_none() {
                progress.failure = None;
            }

            if let Some(failure) = &progress.failure {
                scan.failures.push(format!("{name}: {failure}"));
            } else if is_served
                && settings.is_active()
                && let Some(part) = foreign_parts(&states).next()
            {
                let failure = format!("{name}: {part} was not made by nvca-webhook; delete it");
                scan.failures.push(failure);
            }

            let Some(job) = job else { continue };
            scan.is_behind = true;
            if !leads || progress.not_before.is_some_and(|time| time > now) {
                continue;
            }
            match progress.failure {
                Some(_) => scan.retries.push((progress.not_before, job)),
                None => scan.first_tries.push(job),
            }
        }
        scan
    }

    fn publish(&self, settings: &Settings, scan: &Scan) {
        let outdated_pods = {
            let pods = self.injector.caches.pods.view();
            let is_outdated =
                |started: &&Option<String>| started.as_ref() != Some(&settings.fingerprint);
            pods.items.values().filter(is_outdated).count() as i64
        };
        let failing = if self.leads() { scan.failures.len() } else { 0 };
        METRICS.proxy_outdated_pods.set(outdated_pods);
        METRICS.proxy_failing_namespaces.set(failing as i64);

        let status = ProxyStatus {
            http_proxy: settings.http.as_ref().map(ProxyUrl::to_string),
            https_proxy: settings.https.as_ref().map(ProxyUrl::to_string),
            settings: settings.fingerprint.clone(),
            namespaces: scan.served,
            outdated_pods,
            warnings: settings.warnings(),
        };
        let report = ProxyReport {
            status,
            pending: self.pending(scan),
        };
        if *self.report.borrow() == report {
            return;
        }
        self.report.send_replace(report);
        if let Some(member) = &self.member {
            member.signal.raise();
        }
    }

    /// Why the source's settings are not in force everywhere.
    fn pending(&self, scan: &Scan) -> Option<Fault> {
        if let Some(failure) = &self.injector.current.borrow().failure {
            let message = format!("keeping the last good settings: {failure}");
            return Some(Fault::new("SourceUnusable", message));
        }
        let failing = scan.failures.len();
        if failing > 0 {
            let some = scan.failures[..failing.min(FAILURES_SHOWN)].join("; ");
            let message = format!("{failing} of {} namespaces fail. {some}", scan.served);
            return Some(Fault::new("NamespacesFailing", message));
        }
        let message = "waiting for the settings to reach every picked namespace";
        scan.is_behind.then(|| Fault::new(ROLLING_OUT, message))
    }

    fn record(&mut self, outcome: Outcome) {
        let namespace = outcome.namespace;
        self.queue.finished(&namespace);
        let progress = self.progress.entry(namespace.clone()).or_default();
        for (part, verified) in outcome.verified {
            progress.verified[part as usize] = Some(verified);
        }
        if let Some(cause) = &outcome.failure
            && progress.failure != outcome.failure
        {
            warn!(
                namespace,
                cause, "cannot keep the proxy's objects; will try again"
            );
        }
        let pause = if outcome.failure.is_some() {
            RETRY
        } else {
            REST
        };
        progress.not_before = Some(Instant::now() + pause);
        progress.failure = outcome.failure;
    }
}
