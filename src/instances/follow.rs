//! Follows instances as they fail, and looks at each in time: the agent deletes the evidence within a minute.
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kube::api::ObjectMeta;
use tokio::time::Instant;
use tracing::warn;

use super::namespaces::{self, Namespaces};
use crate::failure::{Instance, Kind, State};
use crate::k8s::{Cache, Cluster, Signal, Watch, describe};
use crate::picture::{
    self, Ending, Event, Home, MiniService, Pod, PodFacts, REQUESTS_NAMESPACE, Request, Seen,
    Service, Ticket,
};

pub const WATCH_NAMES: [&str; 4] = [
    "miniservices",
    "icmsrequests",
    "container-pods",
    "request-events",
];

/// The pods of container functions. Those of Helm functions are listed when one fails.
const CONTAINER_PODS: &str = "icms-request-id,!nvca.nvcf.nvidia.io/miniservice-name";
/// One outage can fail every instance at once, and their events do not wait.
const LOOKS_AT_ONCE: usize = 8;
/// A busy API server says to wait, and the evidence is worth waiting for.
const RETRIES: usize = 5;
/// Changes that come together are taken together.
const PAUSE: Duration = Duration::from_millis(250);
/// The agent reports an instance gone in the same breath as it reports that its owner ended it, in either order.
const TIME_FOR_AN_END: Duration = Duration::from_secs(5);
/// The agent deletes an instance first, and reports it a little later.
const MEMORY: Duration = Duration::from_secs(120);

/// Of what is well, they keep only the name.
struct Watches {
    services: Cache<Option<Box<Service>>>,
    tickets: Cache<Box<Ticket>>,
    pods: Cache<Option<Box<PodFacts>>>,
    endings: Cache<Option<Box<Ending>>>,
}

struct Known {
    /// As it was last reported.
    instance: Option<Instance>,
    first_seen: Instant,
    last_seen: Instant,
}

/// Calls `report` when an instance begins to fail, and when it has failed. It never returns.
pub async fn follow(cluster: Cluster, mut report: impl FnMut(&Instance)) {
    let signal = Signal::default();
    let mut changes = signal.listen();
    let watches = Watches::start(&cluster, &signal);
    let cluster = cluster.with_retries(RETRIES);
    let mut known = BTreeMap::<String, Known>::new();

    loop {
        let seen = watches.seen();
        let services =
            BTreeMap::from_iter(seen.services.iter().map(|service| (&service.name, service)));
        let now = Instant::now();
        let mut news = Vec::new();
        let mut is_waiting = false;

        for instance in picture::instances(&seen, Timestamp::now()) {
            // A Helm instance that has recovered is not among the services, so it is here only as a request.
            if !instance.state.is_unwell() {
                if known
                    .get(&instance.name)
                    .is_some_and(|known| !known.may_be_in_its_purge(&instance))
                {
                    known.remove(&instance.name);
                }
                continue;
            }
            let entry = known.entry(instance.name.clone()).or_insert(Known {
                instance: None,
                first_seen: now,
                last_seen: now,
            });
            entry.last_seen = now;

            let service = services.get(&instance.name).copied();
            if instance.state == State::Failed
                && service.is_none()
                && now < entry.first_seen + TIME_FOR_AN_END
            {
                is_waiting = true;
            } else if entry.is_news(&instance) {
                news.push(look_closer(&cluster, instance, service, &seen));
            }
        }

        let mut looks = futures::stream::iter(news).buffer_unordered(LOOKS_AT_ONCE);
        while let Some(mut instance) = looks.next().await {
            let Some(entry) = known.get_mut(&instance.name) else {
                continue;
            };
            if let Some(earlier) = entry
                .instance
                .as_ref()
                .filter(|_| instance.state == State::Failed)
            {
                instance.remember(earlier);
            }
            report(&instance);
            entry.instance = Some(instance);
        }
        known.retain(|_, known| known.last_seen + MEMORY > now);

        tokio::time::sleep(PAUSE).await;
        changes
            .wait(if is_waiting {
                Duration::from_secs(1)
            } else {
                MEMORY / 4
            })
            .await;
    }
}

impl Known {
    fn is_news(&self, instance: &Instance) -> bool {
        match &self.instance {
            None => true,
            Some(reported) if reported.state == State::Failed => false,
            // Another purge is another failure.
            Some(reported) => {
                (reported.state, reported.purge_at) != (instance.state, instance.purge_at)
            }
        }
    }

    /// `present` shows no failure now. That is so too between the deletion of its objects and the agent's report.
    fn may_be_in_its_purge(&self, present: &Instance) -> bool {
        let has_failed = self
            .instance
            .as_ref()
            .is_some_and(|reported| reported.state == State::Failed);
        has_failed || (present.kind == Kind::Container && present.state == State::NotFailing)
    }
}

/// Adds what its pods and events say.
async fn look_closer(
    cluster: &Cluster,
    instance: Instance,
    service: Option<&Service>,
    seen: &Seen,
) -> Instance {
    let is_there = service.is_some() || instance.state == State::Failing;
    if !is_there {
        return instance;
    }

    let names = Namespaces::from([instance.namespace.clone()]);
    let mut home = Home::default();
    let events = namespaces::warnings(cluster, &names, |event| home.add_event(&event));
    let (pods, events) = tokio::join!(namespaces::pods(cluster, &names), events);
    home.has_pods = pods.is_ok();
    for listed in [
        pods.map(|pods| pods.into_iter().for_each(|pod| home.add_pod(pod))),
        events,
    ] {
        if let Err(error) = listed {
            warn!(
                namespace = instance.namespace,
                cause = describe(&error.into()),
                "cannot look at a failing instance"
            );
        }
    }

    let is_its_own = |ticket: &&Ticket| instance.name.ends_with(&ticket.name);
    let closer = Seen {
        services: service.into_iter().cloned().collect(),
        tickets: seen.tickets.iter().filter(is_its_own).cloned().collect(),
        homes: [(instance.namespace.clone(), home)].into(),
        ..Seen::default()
    };
    let mut found = picture::instances(&closer, Timestamp::now()).into_iter();
    found
        .find(|one| one.name == instance.name && one.state == instance.state)
        .unwrap_or(instance)
}

impl Watches {
    fn start(cluster: &Cluster, signal: &Signal) -> Self {
        let [services, tickets, pods, endings] = WATCH_NAMES;
        let by_place: fn(&ObjectMeta) -> _ = |meta| {
            Some(format!(
                "{}/{}",
                meta.namespace.as_ref()?,
                meta.name.as_ref()?
            ))
        };

        let services = Watch::new(services, cluster.all::<MiniService>())
            .raising(signal)
            .optional();
        let tickets = Watch::new(tickets, cluster.all::<Request>())
            .keyed(by_place)
            .raising(signal)
            .optional();
        let pods = Watch::new(pods, cluster.all::<Pod>())
            .labels(CONTAINER_PODS)
            .keyed(by_place)
            .raising(signal)
            .optional();
        let endings = Watch::new(endings, cluster.all::<Event>())
            .fields("involvedObject.kind=ICMSRequest")
            .keyed(by_place)
            .raising(signal)
            .optional();
        Self {
            services: services.spawn(|object| {
                Some(Box::new(Service::from(object))).filter(|one| one.state.is_unwell())
            }),
            tickets: tickets.spawn(|request| Box::new(request.into())),
            pods: pods
                .spawn(|pod| Some(Box::new(PodFacts::from(pod))).filter(|pod| pod.has_trouble())),
            endings: endings.spawn(|event| event.ending().map(Box::new)),
        }
    }

    fn seen(&self) -> Seen {
        let mut seen = Seen {
            services: kept(&self.services),
            tickets: self
                .tickets
                .view()
                .items
                .values()
                .map(|ticket| Ticket::clone(ticket))
                .collect(),
            endings: kept(&self.endings),
            ..Seen::default()
        };

        // A tenant can give any pod those labels, so only the requests' namespaces count.
        let homes = BTreeSet::from_iter(
            seen.tickets
                .iter()
                .map(|ticket| ticket.namespace.as_str())
                .chain([REQUESTS_NAMESPACE]),
        );
        seen.endings
            .retain(|ending| homes.contains(ending.namespace.as_str()));
        for pod in kept(&self.pods)
            .into_iter()
            .filter(|pod| homes.contains(pod.namespace.as_str()))
        {
            seen.homes
                .entry(pod.namespace.clone())
                .or_default()
                .add_pod(pod);
        }
        seen
    }
}

fn kept<T: Clone>(cache: &Cache<Option<Box<T>>>) -> Vec<T> {
    cache
        .view()
        .items
        .values()
        .flatten()
        .map(|item| T::clone(item))
        .collect()
}
