//! Runs the comparisons one at a time on a thread of their own, so that no reply waits for one.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tracing::warn;

use super::OwnServer;
use super::ledger::Ledger;
use crate::admission::{Fact, Operation, Request};
use crate::comparison::{Comparison, Limits, Response, Rules, Skipped, compare};
use crate::facts::Lookup;
use crate::finding::Difference;
use crate::json::Document;
use crate::k8s::Cluster;
use crate::pki::elapsed;
use crate::policy::{Facts, METADATA_CONFIG_MAP, Need, Route};
use crate::telemetry::logs::Throttle;
use crate::text::{clip, is_dns_label};

// What waits to be compared. Anything more is skipped.
const QUEUE_LENGTH: usize = 256;
const QUEUE_BYTES: usize = 4 << 20;
// The latest versions of namespaces' metadata that are remembered.
const REMEMBERED_VERSIONS: usize = 256;
const REMEMBERED_BYTES: usize = 4 << 20;
/// The agent's watch may not have delivered a ConfigMap that is younger than this.
const A_MOMENT: Duration = Duration::from_secs(10);

pub struct Comparer {
    queue: mpsc::Sender<Job>,
    room: Arc<Semaphore>,
    ledger: Arc<Ledger>,
}

struct Job {
    own: Arc<OwnServer>,
    route: &'static Route,
    review: Bytes,
    response: Response,
    _room: OwnedSemaphorePermit,
}

struct Worker {
    runtime: Handle,
    cluster: Cluster,
    ledger: Arc<Ledger>,
    /// NVIDIA's server goes on using facts that have changed. These are the ones that it may hold.
    seen_metadata: VecDeque<(String, Facts)>,
    seen_with_class: bool,
    seen_without_class: bool,
}

impl Comparer {
    pub fn start(cluster: &Cluster, ledger: &Arc<Ledger>) -> std::io::Result<Self> {
        let (queue, mut jobs) = mpsc::channel(QUEUE_LENGTH);
        let mut worker = Worker {
            runtime: Handle::current(),
            cluster: cluster.clone(),
            ledger: ledger.clone(),
            seen_metadata: VecDeque::new(),
            seen_with_class: false,
            seen_without_class: false,
        };
        std::thread::Builder::new().spawn(move || {
            while let Some(job) = jobs.blocking_recv() {
                let outcome = worker.run(&job);
                worker.ledger.count_comparison(job.route, outcome);
            }
        })?;
        Ok(Self {
            queue,
            room: Arc::new(Semaphore::new(QUEUE_BYTES)),
            ledger: ledger.clone(),
        })
    }

    pub fn submit(
        &self,
        own: Arc<OwnServer>,
        route: &'static Route,
        review: Bytes,
        response: Response,
    ) {
        let queued = self.room_for(&review, &response).and_then(|room| {
            let job = Job {
                own,
                route,
                review,
                response,
                _room: room,
            };
            self.queue.try_send(job).ok()
        });
        if queued.is_none() {
            self.ledger.count_comparison(route, Err(Skipped));
        }
    }

    fn room_for(&self, review: &[u8], response: &Response) -> Option<OwnedSemaphorePermit> {
        if review.len() > Limits::OF_STANDBY.bytes {
            return None;
        }
        let size = (review.len() + response.size()).try_into().ok()?;
        self.room.clone().try_acquire_many_owned(size).ok()
    }
}

impl Worker {
    fn run(&mut self, job: &Job) -> Result<Comparison, Skipped> {
        static LOG: Throttle = Throttle::new();
        let document = Document::from_bytes(&job.review).map_err(|_| Skipped)?;
        let request = Request::read(&document.root()).map_err(|_| Skipped)?;
        let namespace = &*request.namespace;

        // A route has one need, and every run of its rule must see the same facts.
        let gathered = RefCell::new(None);
        let mut comparison = job.compare(&|need| {
            if need == Need::Nothing {
                return Some(Facts::default());
            }
            let mut gathered = gathered.borrow_mut();
            if gathered.is_none() {
                *gathered = Some((need, self.gather(&job.own, need, namespace)?));
            }
            gathered.as_ref().map(|(_, facts)| facts.clone())
        })?;
        if let Some((need, facts)) = gathered.into_inner() {
            if matches!(comparison, Comparison::Different(_))
                && self.is_explained_by_stale_facts(job, need, namespace)
            {
                comparison = Comparison::Expected(vec![Difference::FreshFacts]);
            }
            self.remember(need, namespace, facts);
        }

        if request.operation == Operation::Create {
            self.ledger.count_new_object(job.route, request.is_pod());
        }
        if let Comparison::Different(paths) = &comparison
            && LOG.allows()
        {
            warn!(
                route = job.route.path,
                namespace = clip(namespace, 63),
                paths = paths.join(" "),
                "our answer differs from that of the agent's server"
            );
        }
        Ok(comparison)
    }

    fn gather(&self, own: &OwnServer, need: Need, namespace: &str) -> Option<Facts> {
        let known = own.facts.known(need, namespace);
        known.or_else(|| {
            let lookup = Lookup {
                need,
                namespace: namespace.into(),
                dry_run: true,
                skips_caches: false,
            };
            let deadline = tokio::time::Instant::now() + A_MOMENT;
            Some(self.runtime.block_on(own.facts.fetch(&lookup, deadline)))
        })
    }

    fn is_explained_by_stale_facts(&self, job: &Job, need: Need, namespace: &str) -> bool {
        let explains = |facts: &Facts| {
            let comparison = job.compare(&|_| Some(facts.clone()));
            matches!(comparison, Ok(Comparison::Equal | Comparison::Expected(_)))
        };
        match need {
            Need::RuntimeClass => {
                let class = |exists| Facts {
                    has_non_gpu_class: Fact::Known(exists),
                    ..Facts::default()
                };
                (self.seen_with_class && explains(&class(true)))
                    || (self.seen_without_class && explains(&class(false)))
            }
            Need::Metadata => {
                let mut seen = self.seen_metadata.iter();
                seen.any(|(name, facts)| name == namespace && explains(facts))
                    || (explains(&Facts::default()) && !self.has_old_metadata(namespace))
            }
            _ => false,
        }
    }

    /// Whether the namespace's metadata is known to have been there for more than a moment.
    fn has_old_metadata(&self, namespace: &str) -> bool {
        // The name comes from the request and goes into a URL.
        if !is_dns_label(namespace) {
            return false;
        }
        let config_maps = self.cluster.within::<ConfigMap>(namespace);
        let now = Timestamp::now();
        let created_at = self.runtime.block_on(async {
            let read = config_maps.get_metadata(METADATA_CONFIG_MAP);
            let found = tokio::time::timeout(A_MOMENT, read).await.ok()?.ok()?;
            found.metadata.creation_timestamp
        });
        created_at.is_some_and(|time| elapsed(time.0, now) > A_MOMENT)
    }

    fn remember(&mut self, need: Need, namespace: &str, facts: Facts) {
        match need {
            Need::RuntimeClass => {
                self.seen_with_class |= facts.has_non_gpu_class == Fact::Known(true);
                self.seen_without_class |= facts.has_non_gpu_class == Fact::Known(false);
            }
            Need::Metadata if facts.usable_metadata().is_some() => {
                self.seen_metadata
                    .retain(|(name, seen)| name != namespace || seen.metadata != facts.metadata);
                self.seen_metadata.push_front((namespace.into(), facts));
                self.seen_metadata.truncate(REMEMBERED_VERSIONS);
                let mut total = 0;
                self.seen_metadata.retain(|(name, seen)| {
                    total +=
                        name.len() + seen.usable_metadata().map_or(0, |metadata| metadata.weight);
                    total <= REMEMBERED_BYTES
                });
            }
            _ => {}
        }
    }
}

impl Job {
    fn compare(&self, facts: &dyn Fn(Need) -> Option<Facts>) -> Result<Comparison, Skipped> {
        let rules = Rules {
            route: self.route,
            settings: &self.own.settings,
            facts,
            limits: Limits::OF_STANDBY,
        };
        compare(rules, &self.review, &self.response)
    }
}
