//! A watch that keeps a small projection of each object. It keeps its last view while the API server is away.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::ObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::{debug, warn};

use super::{Signal, describe};
use crate::telemetry::{METRICS, Readiness};

/// How often a polled watch lists again, in case an event was lost.
const POLL: Duration = Duration::from_secs(10);
const NO_ANSWER_YET: &str = "the API server has not answered yet";

pub struct View<T> {
    pub items: BTreeMap<String, T>,
    /// Until a list has come in whole, an absent item means nothing.
    pub synced: bool,
    /// Why the watch is failing now, and the HTTP status if there is one.
    pub failure: Option<(String, Option<u16>)>,
}

pub struct Cache<T>(watch::Receiver<View<T>>);

pub struct Watch<K> {
    name: &'static str,
    api: Api<K>,
    config: watcher::Config,
    key: fn(&ObjectMeta) -> Option<String>,
    poll: Duration,
    signal: Signal,
    readiness: Option<Readiness>,
    optional: bool,
}

impl<T> View<T> {
    /// The item of a watch by name.
    pub fn one(&self) -> Option<&T> {
        self.items.values().next()
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self.failure, Some((_, Some(403))))
    }

    /// The API server has answered: with a list, or that we may not ask, or that it has no such kind.
    pub fn is_answered(&self) -> bool {
        self.synced || matches!(self.failure, Some((_, Some(403 | 404))))
    }

    /// Why there is no list yet.
    pub fn unread(&self) -> Option<String> {
        (!self.synced).then(|| {
            self.failure
                .as_ref()
                .map_or(NO_ANSWER_YET, |(cause, _)| cause)
                .to_owned()
        })
    }
}

impl<T> Cache<T> {
    /// Holds a read lock: never keep it across an `await`.
    pub fn view(&self) -> watch::Ref<'_, View<T>> {
        self.0.borrow()
    }

    /// The object of a watch by name, or that there is none. `None` while that is not known.
    pub fn current(&self) -> Option<Option<T>>
    where
        T: Clone,
    {
        let view = self.view();
        view.synced.then(|| view.one().cloned())
    }

    pub async fn until(&self, test: impl FnMut(&View<T>) -> bool) {
        _ = self.0.clone().wait_for(test).await;
    }
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watch<K> {
    pub fn new(name: &'static str, api: Api<K>) -> Self {
        let config = watcher::Config::default().page_size(200);
        let (poll, signal) = (Duration::MAX, Signal::default());
        Self {
            name,
            api,
            config,
            key: |meta| meta.name.clone(),
            poll,
            signal,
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
        Self { poll: POLL, ..self }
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

    pub fn spawn<T: PartialEq + Send + Sync + 'static>(
        self,
        project: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> Cache<T> {
        let (sender, receiver) = watch::channel(View {
            items: BTreeMap::new(),
            synced: false,
            failure: None,
        });
        tokio::spawn(async move {
            let mut pause = Duration::ZERO;
            loop {
                let started = Instant::now();
                let failure =
                    match tokio::time::timeout(self.poll, self.follow(&sender, &project)).await {
                        Ok(failure) => failure,
                        Err(_) => continue,
                    };
                let longest = Duration::from_secs(if matches!(failure.1, Some(403 | 404)) {
                    8
                } else {
                    4
                });
                pause = if started.elapsed() > POLL {
                    Duration::ZERO
                } else {
                    pause * 2
                }
                .clamp(Duration::from_millis(200), longest);
                if failure.1 == Some(410) {
                    debug!(watch = self.name, "a watch expired; listing again");
                } else if sender.borrow().failure.as_ref() != Some(&failure) {
                    warn!(
                        watch = self.name,
                        cause = failure.0,
                        "cannot watch; keeping the last view"
                    );
                    self.update(&sender, |view| {
                        view.failure.replace(failure).is_none() || !view.synced
                    });
                }
                tokio::time::sleep(pause).await;
            }
        });
        Cache(receiver)
    }

    /// Lists, then applies events until something fails.
    async fn follow<T: PartialEq>(
        &self,
        sender: &watch::Sender<View<T>>,
        project: &impl Fn(K) -> T,
    ) -> (String, Option<u16>) {
        let mut events = std::pin::pin!(watcher::watcher(self.api.clone(), self.config.clone()));
        let key = |object: &K| (self.key)(object.meta()).unwrap_or_default();
        let mut listed = BTreeMap::new();
        loop {
            match events.next().await {
                Some(Ok(Event::Init)) => listed.clear(),
                Some(Ok(Event::InitApply(object))) => {
                    _ = listed.insert(key(&object), project(object))
                }
                Some(Ok(Event::InitDone)) => self.update(sender, |view| {
                    let changed = !view.synced || view.failure.is_some() || view.items != listed;
                    *view = View {
                        items: std::mem::take(&mut listed),
                        synced: true,
                        failure: None,
                    };
                    changed
                }),
                Some(Ok(Event::Apply(object))) => {
                    let (key, item) = (key(&object), project(object));
                    if sender.borrow().items.get(&key) != Some(&item) {
                        self.update(sender, |view| {
                            view.items.insert(key, item);
                            true
                        });
                    }
                }
                Some(Ok(Event::Delete(object))) => {
                    self.update(sender, |view| view.items.remove(&key(&object)).is_some())
                }
                Some(Err(error)) => return explain(error),
                None => return ("the watch ended".into(), None),
            }
        }
    }

    fn update<T>(
        &self,
        sender: &watch::Sender<View<T>>,
        change: impl FnOnce(&mut View<T>) -> bool,
    ) {
        if sender.send_if_modified(change) {
            self.signal.raise();
        }
        let view = sender.borrow();
        let excused = self.optional && view.is_answered() && !view.synced;
        METRICS
            .watch_healthy
            .get_or_create(&[("watch", self.name)])
            .set((excused || view.failure.is_none()).into());
        if let Some(readiness) = &self.readiness {
            readiness.set(self.name, view.unread().filter(|_| !excused));
        }
    }
}

fn explain(error: watcher::Error) -> (String, Option<u16>) {
    use watcher::Error::{
        InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed,
    };
    let error = match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error,
        WatchError(status) => kube::Error::Api(status),
        NoResourceVersion => return (error.to_string(), None),
    };
    match &error {
        kube::Error::Api(status) if status.code == 404 => (
            "the API server has no such resource; is its CRD installed?".into(),
            Some(404),
        ),
        kube::Error::Api(status) => (status.message.clone(), Some(status.code)),
        _ => (describe(&error.into()), None),
    }
}
