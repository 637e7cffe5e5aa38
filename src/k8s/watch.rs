//! Lists objects and follows their changes into a [`Cache`], which keeps a small projection of each.
//!
//! A watch that breaks is resumed where it stopped. It lists again only if it may have missed
//! something, because a list of all namespaces is costly for an API server that is just coming back.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::ObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, warn};

use super::cache::{Cache, Failure, NO_ANSWER_YET, View};
use super::health::{CALM, WatchHealth};
use super::retry::Retry;
use super::transport::WATCH_OPENED;
use super::{Signal, describe};
use crate::telemetry::Readiness;

/// How often a polled watch lists again, in case an event was lost.
const POLL: Duration = Duration::from_secs(10);
/// The API server ends each watch after this many seconds, and kube gives up on one that has not
/// ended five seconds later. That is how a mute connection is noticed.
const WATCH_SECONDS: u32 = 40;

pub struct Watch<K> {
    name: &'static str,
    api: Api<K>,
    config: watcher::Config,
    key: fn(&ObjectMeta) -> Option<String>,
    max_items: usize,
    is_polled: bool,
    signal: Signal,
    readiness: Option<Readiness>,
    optional: bool,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watch<K> {
    pub fn new(name: &'static str, api: Api<K>) -> Self {
        Self {
            name,
            api,
            config: watcher::Config::default()
                .page_size(200)
                .timeout(WATCH_SECONDS),
            key: |meta| meta.name.clone(),
            max_items: usize::MAX,
            is_polled: false,
            signal: Signal::default(),
            readiness: None,
            optional: false,
        }
    }

    /// Only objects of this name, which is what lets RBAC limit a list to it.
    pub fn named(self, name: &str) -> Self {
        self.fields(&format!("metadata.name={name}"))
    }

    pub fn fields(self, selector: &str) -> Self {
        Self {
            config: self.config.fields(selector),
            ..self
        }
    }

    pub fn labels(self, selector: &str) -> Self {
        Self {
            config: self.config.labels(selector),
            ..self
        }
    }

    /// Items go by name unless this says otherwise.
    pub fn keyed(self, key: fn(&ObjectMeta) -> Option<String>) -> Self {
        Self { key, ..self }
    }

    pub fn by_namespace(self) -> Self {
        self.keyed(|meta| meta.namespace.clone())
    }

    /// Raises `signal` on each change.
    pub fn raising(self, signal: &Signal) -> Self {
        Self {
            signal: signal.clone(),
            ..self
        }
    }

    /// Lists again every few seconds. For the few objects that a reconciler must not be wrong about.
    pub fn polled(self) -> Self {
        Self {
            is_polled: true,
            ..self
        }
    }

    /// The replica is unready until the first list is in.
    pub fn required(self, readiness: &Readiness) -> Self {
        readiness.expect(self.name, NO_ANSWER_YET);
        Self {
            readiness: Some(readiness.clone()),
            ..self
        }
    }

    /// A refusal is an answer too, and no sign of ill health.
    pub fn optional(self) -> Self {
        Self {
            optional: true,
            ..self
        }
    }

    /// For objects of which tenants can make any number. Past it, the view is marked as truncated.
    pub fn at_most(self, max_items: usize) -> Self {
        Self { max_items, ..self }
    }

    pub fn spawn<T: PartialEq + Send + Sync + 'static>(
        self,
        project: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> Cache<T> {
        self.spawn_reusing(move |object, _| project(object))
    }

    /// Like [`Self::spawn`], but `project` also gets the item that the object's will replace. By
    /// sharing it, a new list does not take the whole cache's memory a second time.
    pub fn spawn_reusing<T: PartialEq + Send + Sync + 'static>(
        self,
        project: impl Fn(K, Option<&T>) -> T + Send + Sync + 'static,
    ) -> Cache<T> {
        let (sender, receiver) = watch::channel(View {
            items: BTreeMap::new(),
            synced: false,
            truncated: false,
            failure: None,
        });
        let opened = Arc::new(Notify::new());
        let mut follower = Follower {
            health: WatchHealth::new(self.name),
            watch: self,
            project,
            sender: sender.clone(),
            opened: opened.clone(),
            retry: Retry::between(Duration::from_millis(200), Duration::from_secs(3)),
            failed_at: Instant::now(),
        };
        tokio::spawn(WATCH_OPENED.scope(opened, async move {
            loop {
                tokio::select! {
                    () = follower.list_and_follow() => {}
                    () = sender.closed() => return,
                }
            }
        }));
        Cache(receiver)
    }
}

/// The task behind a [`Cache`].
struct Follower<K, T, P> {
    watch: Watch<K>,
    project: P,
    sender: watch::Sender<View<T>>,
    opened: Arc<Notify>,
    health: WatchHealth,
    retry: Retry,
    failed_at: Instant,
}

/// A list that has not come in whole yet.
struct Listing<T> {
    items: BTreeMap<String, T>,
    truncated: bool,
}

impl<K, T, P> Follower<K, T, P>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    T: PartialEq,
    P: Fn(K, Option<&T>) -> T,
{
    /// Returns when it is time for a new list.
    async fn list_and_follow(&mut self) {
        let mut events = pin!(watcher::watcher(
            self.watch.api.clone(),
            self.watch.config.clone()
        ));
        let mut listing = None;
        let next_poll = Instant::now() + POLL;
        loop {
            let event = tokio::select! {
                event = events.next() => event,
                () = self.opened.notified() => {
                    self.update(|view| view.failure.take().is_some());
                    continue;
                }
                () = sleep_until(next_poll), if self.watch.is_polled => {
                    if listing.is_some() {
                        self.report(("the API server does not answer".into(), None));
                    }
                    return;
                }
            };
            match event {
                Some(Ok(event)) => self.apply(event, &mut listing),
                Some(Err(error)) => {
                    let can_resume = can_resume(&error);
                    self.back_off(error).await;
                    if !can_resume {
                        return;
                    }
                }
                None => return,
            }
        }
    }

    fn apply(&mut self, event: Event<K>, listing: &mut Option<Listing<T>>) {
        let max_items = self.watch.max_items;
        match event {
            Event::Init => {
                *listing = Some(Listing {
                    items: BTreeMap::new(),
                    truncated: false,
                });
            }
            Event::InitApply(object) => match listing {
                Some(listing) if listing.items.len() >= max_items => listing.truncated = true,
                Some(listing) => listing.items.extend([self.item(object)]),
                None => {}
            },
            Event::InitDone => {
                let Some(Listing { items, truncated }) = listing.take() else {
                    return;
                };
                self.update(|view| {
                    let changed = !view.synced || view.failure.is_some() || view.items != items;
                    *view = View {
                        items,
                        synced: true,
                        truncated,
                        failure: None,
                    };
                    changed
                });
            }
            Event::Apply(object) => {
                let (key, item) = self.item(object);
                self.update(|view| match view.items.get(&key) {
                    Some(old) if *old == item => false,
                    None if view.items.len() >= max_items => {
                        !std::mem::replace(&mut view.truncated, true)
                    }
                    _ => {
                        view.items.insert(key, item);
                        true
                    }
                });
            }
            Event::Delete(object) => {
                let key = self.key(&object);
                self.update(|view| view.items.remove(&key).is_some());
            }
        }
    }

    fn key(&self, object: &K) -> String {
        (self.watch.key)(object.meta()).unwrap_or_default()
    }

    fn item(&self, object: K) -> (String, T) {
        let key = self.key(&object);
        let item = (self.project)(object, self.sender.borrow().items.get(&key));
        (key, item)
    }

    async fn back_off(&mut self, error: watcher::Error) {
        if self.failed_at.elapsed() > CALM {
            self.retry.reset();
        }
        self.failed_at = Instant::now();
        let error = cause(error);
        let pause = self.retry.pause_after(Some(&error));
        match explain(error) {
            (_, Some(410)) => debug!(watch = self.watch.name, "a watch expired; listing again"),
            failure => self.report(failure),
        }
        sleep(pause).await;
    }

    fn report(&mut self, failure: Failure) {
        if self.sender.borrow().failure.as_ref() == Some(&failure) {
            return;
        }
        warn!(
            watch = self.watch.name,
            cause = failure.0,
            "cannot watch; keeping the last view"
        );
        self.update(|view| view.failure.replace(failure).is_none() || !view.synced);
    }

    /// `change` says whether it changed something that the cache's readers should hear of.
    fn update(&mut self, change: impl FnOnce(&mut View<T>) -> bool) {
        if self.sender.send_if_modified(change) {
            self.watch.signal.raise();
        }
        let view = self.sender.borrow();
        let excused = self.watch.optional && view.is_answered() && !view.synced;
        let failure = view.failure.as_ref().filter(|_| !excused);
        self.health.set(failure.map(|(cause, _)| cause.as_str()));
        if let Some(readiness) = &self.watch.readiness {
            readiness.set(self.watch.name, view.unread().filter(|_| !excused));
        }
    }
}

/// Whether the watch can go on from its last event. After any other refusal than "busy", the API
/// server may have lost that place; after an unreadable event, one is missing.
fn can_resume(error: &watcher::Error) -> bool {
    use watcher::Error::{WatchError, WatchFailed, WatchStartFailed};
    match error {
        WatchError(status)
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => matches!(status.code, 429 | 503),
        WatchFailed(kube::Error::SerdeError(_)) => false,
        WatchStartFailed(_) | WatchFailed(_) => true,
        _ => false,
    }
}

fn cause(error: watcher::Error) -> kube::Error {
    use watcher::Error::{
        InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed,
    };
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error,
        WatchError(status) => kube::Error::Api(status),
        NoResourceVersion => kube::Error::Service(error.into()),
    }
}

fn explain(error: kube::Error) -> Failure {
    match &error {
        kube::Error::Api(status) if status.code == 404 => (
            "the API server has no such resource; is its CRD installed?".into(),
            Some(404),
        ),
        kube::Error::Api(status) => (status.message.clone(), Some(status.code)),
        _ => (describe(&error.into()), None),
    }
}
