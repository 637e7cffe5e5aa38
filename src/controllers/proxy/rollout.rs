//! The leader brings the settings to every picked namespace, several at a time, and reports how far it has come.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::{PartialObjectMeta, SelectorExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::warn;

use super::Injector;
use super::copies::{Copies, Seen};
use crate::api::ProxyStatus;
use crate::controllers::status::{Fault, ProxyReport, ROLLING_OUT};
use crate::k8s::{Cache, Signal, View, Watch, describe};
use crate::proxy::{Content, Part, Settings};
use crate::proxy::{INJECTED, ProxyUrl, SETTINGS, UNFINISHED};
use crate::replicas::Member;
use crate::telemetry::METRICS;
use crate::text::clip;

/// Slots for first tries, and for retries. Namespaces that failed before have their own, so they hold up no other.
const AT_ONCE: [usize; 2] = [8, 4];
const RETRIES: usize = 1;
/// A first try that hangs this long gives up its slot, while fewer than [`MOST_RUNNING`] run.
const SLOT_TIME: Duration = Duration::from_secs(2);
const MOST_RUNNING: usize = 40;
/// A scan looks at every namespace, so changes are gathered this long.
const SCAN_PAUSE: Duration = Duration::from_millis(200);
/// Time for the watches to show our own writes.
const REST: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(3);
const DEADLINE: Duration = Duration::from_secs(15);

enum Action {
    Create(Arc<Content>),
    Align(Arc<Content>),
    Delete(Seen),
}

type Job = (String, Vec<(Part, Action)>);
/// By [`Part`]: the version of the object that was last found to hold the content with this tag.
type Checked = [Option<(Option<String>, String)>; 3];

#[derive(Default)]
struct Progress {
    checked: Checked,
    not_before: Option<Instant>,
    failure: Option<String>,
}

struct Rollout {
    injector: Arc<Injector>,
    member: Option<Member>,
    /// The settings of each injected pod, by `namespace/name`.
    pods: Cache<Option<String>>,
    progress: BTreeMap<String, Progress>,
    /// First tries, then retries.
    queues: [VecDeque<Job>; 2],
    /// By namespace: the queue that its job came from, and when it began.
    running: BTreeMap<String, (usize, Instant)>,
    report: watch::Sender<ProxyReport>,
}

pub fn start(
    injector: Arc<Injector>,
    member: Option<Member>,
    signal: &Signal,
) -> watch::Receiver<ProxyReport> {
    let pods = Watch::new(
        "injected-pods",
        injector.copies.cluster.all::<PartialObjectMeta<Pod>>(),
    )
    .labels(INJECTED);
    let pods = pods.fields(UNFINISHED).raising(signal);
    let pods = pods.keyed(|meta| {
        Some(format!(
            "{}/{}",
            meta.namespace.as_ref()?,
            meta.name.as_ref()?
        ))
    });
    let pods = pods.spawn(|pod| pod.annotations().get(SETTINGS).cloned());
    let pending = Some(Fault::new(
        ROLLING_OUT,
        "the namespaces have not been read yet",
    ));
    let (report, reports) = watch::channel(ProxyReport {
        pending,
        ..Default::default()
    });
    let mut rollout = Rollout {
        injector,
        member,
        pods,
        progress: BTreeMap::new(),
        queues: Default::default(),
        running: BTreeMap::new(),
        report,
    };
    let mut changes = signal.listen();
    tokio::spawn(async move {
        let mut jobs = JoinSet::new();
        loop {
            rollout.scan();
            let mut next_scan = std::pin::pin!(async {
                tokio::time::sleep(SCAN_PAUSE).await;
                changes.wait(REST).await;
            });
            loop {
                while let Some(job) = rollout.next_job() {
                    let copies = rollout.injector.copies.clone();
                    jobs.spawn(async move { (run(&copies, &job).await, job.0) });
                }
                tokio::select! {
                    () = &mut next_scan => break,
                    Some(Ok((outcome, namespace))) = jobs.join_next() => rollout.finish(namespace, outcome),
                }
            }
        }
    });
    reports
}

impl Rollout {
    fn leads(&self) -> bool {
        self.member
            .as_ref()
            .is_none_or(|member| member.leadership.is_held())
    }

    fn scan(&mut self) {
        let (injector, leads, now) = (self.injector.clone(), self.leads(), Instant::now());
        let (settings, selector, namespaces) = (
            injector.settings(),
            injector.selector(),
            injector.namespaces.view(),
        );
        self.queues = Default::default();
        if !(namespaces.synced && injector.seen.iter().all(|cache| cache.view().synced)) {
            return;
        }
        self.progress.retain(|name, _| {
            namespaces
                .items
                .get(name)
                .is_some_and(|tenant| !tenant.terminating)
        });
        let pods = self.pods.view();
        let (mut picked_count, mut behind, mut failures) = (0, 0, Vec::new());
        for (name, tenant) in namespaces
            .items
            .iter()
            .filter(|(_, tenant)| !tenant.terminating)
        {
            let (picked, seen) = (selector.matches(&tenant.labels), injector.seen_in(name));
            if !picked && seen.iter().all(Option::is_none) {
                continue;
            }
            picked_count += i64::from(picked);
            let has_pods = || {
                !pods.synced
                    || pods
                        .items
                        .range(format!("{name}/")..format!("{name}0"))
                        .next()
                        .is_some()
            };
            let wanted = settings
                .wanted(seen[Part::Trust as usize].is_some() && has_pods())
                .map(|(part, content)| (part, content.filter(|_| picked)));
            let foreign = Part::ALL.into_iter().find(|part| {
                picked
                    && settings.is_active()
                    && seen[*part as usize].as_ref().is_some_and(|seen| !seen.ours)
            });
            let progress = self.progress.entry(name.clone()).or_default();
            let actions = plan(wanted, &seen, &progress.checked);
            if actions.is_empty() {
                progress.failure = None;
            }
            let failure = progress
                .failure
                .clone()
                .or(foreign.map(|part| format!("{part} was not made by nvca-webhook; delete it")));
            failures.extend(failure.map(|failure| format!("{name}: {}", clip(&failure, 300))));
            behind += usize::from(!actions.is_empty());
            if leads
                && !actions.is_empty()
                && !self.running.contains_key(name)
                && progress.not_before.is_none_or(|time| time <= now)
            {
                self.queues[usize::from(progress.failure.is_some())]
                    .push_back((name.clone(), actions));
            }
        }
        // Those that have waited longest go first, or a few slow failures would starve the rest.
        self.queues[RETRIES]
            .make_contiguous()
            .sort_by_key(|(name, _)| {
                self.progress
                    .get(name)
                    .and_then(|progress| progress.not_before)
            });
        self.publish(&settings, &pods, picked_count, behind, &failures);
    }

    fn publish(
        &self,
        settings: &Settings,
        pods: &View<Option<String>>,
        picked_count: i64,
        behind: usize,
        failures: &[String],
    ) {
        let outdated = pods
            .items
            .values()
            .filter(|started| started.as_ref() != Some(&settings.fingerprint))
            .count() as i64;
        METRICS.proxy_outdated_pods.set(outdated);
        METRICS.proxy_failing_namespaces.set(if self.leads() {
            failures.len() as i64
        } else {
            0
        });
        let pending = match self.injector.current.borrow().failure.clone() {
            Some(failure) => Some((
                "SourceUnusable",
                format!("keeping the last good settings: {failure}"),
            )),
            None if !failures.is_empty() => Some((
                "NamespacesFailing",
                format!(
                    "{} of {picked_count} namespaces fail. {}",
                    failures.len(),
                    failures[..failures.len().min(5)].join("; ")
                ),
            )),
            None => (behind > 0).then(|| {
                (
                    "RollingOut",
                    "waiting for the settings to reach every picked namespace".into(),
                )
            }),
        };
        let report = ProxyReport {
            status: status(settings, picked_count, outdated),
            pending: pending.map(|(reason, message)| Fault::new(reason, message)),
        };
        if *self.report.borrow() != report {
            self.report.send_replace(report);
            self.member.iter().for_each(|member| member.signal.raise());
        }
    }

    fn next_job(&mut self) -> Option<Job> {
        let taken = |queue| {
            self.running
                .values()
                .filter(|(from, began)| {
                    *from == queue && (queue == RETRIES || began.elapsed() < SLOT_TIME)
                })
                .count()
        };
        let queue =
            (0..2).find(|queue| taken(*queue) < AT_ONCE[*queue] && !self.queues[*queue].is_empty());
        let queue = queue.filter(|_| self.running.len() < MOST_RUNNING && self.leads())?;
        let job = self.queues[queue].pop_front()?;
        self.running.insert(job.0.clone(), (queue, Instant::now()));
        Some(job)
    }

    fn finish(&mut self, namespace: String, (checked, failure): (Checked, Option<String>)) {
        self.running.remove(&namespace);
        let progress = self.progress.entry(namespace.clone()).or_default();
        if let Some(cause) = failure
            .as_ref()
            .filter(|cause| progress.failure.as_ref() != Some(cause))
        {
            warn!(
                namespace,
                cause, "cannot keep the proxy's objects; will try again"
            );
        }
        progress
            .checked
            .iter_mut()
            .zip(checked)
            .for_each(|(old, new)| *old = new.or(old.take()));
        progress.not_before = Some(Instant::now() + if failure.is_some() { RETRY } else { REST });
        progress.failure = failure;
    }
}

/// The watches hold no data, so an object is read again whenever its version or its wanted content changes.
fn plan(
    wanted: [(Part, Option<Arc<Content>>); 3],
    seen: &[Option<Seen>; 3],
    checked: &Checked,
) -> Vec<(Part, Action)> {
    let action = |(part, content): (Part, Option<Arc<Content>>)| {
        let action = match (content, &seen[part as usize]) {
            (None, None) => return None,
            (_, Some(seen)) if !seen.ours => return None,
            (Some(content), None) => Action::Create(content),
            (None, Some(seen)) => Action::Delete(seen.clone()),
            (Some(content), Some(seen)) => match &checked[part as usize] {
                Some((version, tag)) if *version == seen.version && *tag == content.tag => {
                    return None;
                }
                _ => Action::Align(content),
            },
        };
        Some((part, action))
    };
    wanted.into_iter().filter_map(action).collect()
}

async fn run(copies: &Copies, (namespace, actions): &Job) -> (Checked, Option<String>) {
    let mut checked = Checked::default();
    let work = async {
        for (part, action) in actions {
            match action {
                // Another replica may have got there first, with other settings, so the next scan checks it.
                Action::Create(content) => _ = copies.create(namespace, *part, content).await?,
                Action::Align(content) => {
                    checked[*part as usize] = Some((
                        copies.align(namespace, *part, content).await?.version,
                        content.tag.clone(),
                    ));
                }
                Action::Delete(seen) => copies.delete(namespace, *part, seen).await?,
            }
        }
        anyhow::Ok(())
    };
    let failure = match tokio::time::timeout(DEADLINE, work).await {
        Ok(outcome) => outcome.err().map(|error| describe(&error)),
        Err(_) => Some("the API server did not answer in time".into()),
    };
    (checked, failure)
}

fn status(settings: &Settings, namespaces: i64, outdated_pods: i64) -> ProxyStatus {
    let [http_proxy, https_proxy] =
        [&settings.http, &settings.https].map(|url| url.as_ref().map(ProxyUrl::to_string));
    ProxyStatus {
        http_proxy,
        https_proxy,
        settings: settings.fingerprint.clone(),
        namespaces,
        outdated_pods,
        warnings: settings.warnings(),
    }
}
