//! Puts together what each source says of each instance. One that cannot be read hides no other.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use futures::StreamExt;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;

use super::logs;
use super::report::Explained;
use crate::failure::{Evidence, Instance, State};
use crate::finding::Id;
use crate::installation::Survey;
use crate::instances::{MiniService, Pod, Request, add_events, ended_requests};
use crate::k8s::{Cluster, for_each, readable};
use crate::policy::AGENT_NAMESPACE;

/// Where the agent keeps requests and container functions, unless it is told otherwise.
const REQUESTS_NAMESPACE: &str = "nvcf-backend";
const REQUEST_ID: &str = "icms-request-id";
const LISTS_AT_ONCE: usize = 8;

pub struct Sources<'a> {
    cluster: &'a Cluster,
    id: Option<&'a str>,
    /// By name.
    instances: BTreeMap<String, Instance>,
    /// Those that have a MiniService now.
    helm: BTreeSet<String>,
    pods: BTreeMap<String, Pods>,
    notes: Vec<String>,
}

/// One instance's.
#[derive(Default)]
struct Pods {
    newest: Option<Timestamp>,
    are_stuck: bool,
}

impl<'a> Sources<'a> {
    /// Also returns sentences on what could not be read.
    pub async fn read(
        cluster: &'a Cluster,
        id: Option<&'a str>,
    ) -> anyhow::Result<(Vec<Explained>, Vec<String>)> {
        let mut sources = Self {
            cluster,
            id,
            instances: BTreeMap::new(),
            helm: BTreeSet::new(),
            pods: BTreeMap::new(),
            notes: Vec::new(),
        };
        let survey = Survey::read(cluster, None).await;
        let agent_namespace = survey
            .operators()
            .map_or(AGENT_NAMESPACE, |operators| &operators.namespace);
        let request_namespaces = sources.read_objects().await?;
        sources.read_pods(&request_namespaces).await;
        sources.read_agents_log(agent_namespace).await;
        sources
            .read_what_is_left(&request_namespaces, agent_namespace)
            .await;
        Ok(sources.conclude().await)
    }

    fn add(&mut self, instance: Instance) {
        self.instances
            .entry(instance.name.clone())
            .or_default()
            .merge(instance);
    }

    fn note<T>(&mut self, what: &str, read: kube::Result<T>) -> Option<T> {
        readable(read)
            .map_err(|cause| self.notes.push(format!("Cannot read {what}: {cause}.")))
            .ok()
    }

    /// Returns the namespaces of the requests.
    async fn read_objects(&mut self) -> anyhow::Result<BTreeSet<String>> {
        let cluster = self.cluster;
        let helm = for_each(
            cluster.all::<MiniService>(),
            ListParams::default(),
            |object| {
                let instance = object.instance();
                self.helm.insert(instance.name.clone());
                self.add(instance);
            },
        )
        .await;
        let mut namespaces = BTreeSet::from([REQUESTS_NAMESPACE.to_owned()]);
        let requests = for_each(cluster.all::<Request>(), ListParams::default(), |request| {
            namespaces.extend(request.namespace());
            self.add(request.instance());
        })
        .await;
        match (helm, requests) {
            (Err(kube::Error::Api(status)), Err(_)) if status.code == 404 => {
                bail!(
                    "found no NVCA agent here: the cluster has no kind MiniService; check the context"
                )
            }
            (Err(error), Err(_)) => {
                return Err(anyhow::Error::new(error)
                    .context("cannot list the agent's MiniServices and ICMSRequests"));
            }
            (helm, requests) => {
                _ = (
                    self.note("the MiniServices", helm),
                    self.note("the ICMSRequests", requests),
                )
            }
        }
        Ok(namespaces)
    }

    /// A Helm instance's pods are those of its namespace, whatever their labels claim.
    async fn read_pods(&mut self, request_namespaces: &BTreeSet<String>) {
        let mut owners = BTreeMap::new();
        for (name, instance) in &self.instances {
            let request = instance
                .ids
                .get(REQUEST_ID)
                .filter(|_| !self.helm.contains(name));
            owners.insert((instance.namespace.clone(), request.cloned()), name.clone());
        }
        let listed = for_each(
            self.cluster.all::<Pod>(),
            ListParams::default().labels(REQUEST_ID),
            |pod| {
                let namespace = pod.namespace().unwrap_or_default();
                let request = pod
                    .labels()
                    .get(REQUEST_ID)
                    .filter(|_| request_namespaces.contains(&namespace))
                    .cloned();
                let Some(instance) = owners
                    .get(&(namespace, request))
                    .and_then(|name| self.instances.get_mut(name))
                else {
                    return;
                };
                let pods = self.pods.entry(instance.name.clone()).or_default();
                pods.newest = pods.newest.max(pod.created_at());
                if let Some(obstacle) = pod.obstacle() {
                    pods.are_stuck = true;
                    instance.state = instance.state.max(State::Failing);
                    instance.add([obstacle]);
                }
            },
        )
        .await;
        self.note("the functions' pods", listed);
    }

    /// Nothing else tells of a container function whose pod is denied.
    async fn read_agents_log(&mut self, agent_namespace: &str) {
        let has_nothing =
            |name: &&String| !self.helm.contains(*name) && !self.pods.contains_key(*name);
        let mut waiting = BTreeSet::from_iter(self.instances.keys().filter(has_nothing).cloned());
        waiting.retain(|name| {
            self.instances[name].state == State::NotFailing
                && self.is_asked_for(&self.instances[name])
        });
        if waiting.is_empty() {
            return;
        }
        let failures = logs::sync_failures(self.cluster, agent_namespace).await;
        for (name, evidence) in self.note("the agent's log", failures).unwrap_or_default() {
            if waiting.remove(&name) {
                self.add(Instance {
                    name,
                    state: State::Failing,
                    evidence: vec![evidence],
                    ..Instance::default()
                });
            }
        }
    }

    /// Of instances that the agent has purged.
    async fn read_what_is_left(
        &mut self,
        request_namespaces: &BTreeSet<String>,
        agent_namespace: &str,
    ) {
        let recorded = logs::recorded(self.cluster, agent_namespace).await;
        match self.note("the standby's log", recorded) {
            Some(Some(instances)) => instances.into_iter().for_each(|instance| self.add(instance)),
            Some(None) => self.notes.push(
                "There is no standby to keep causes, and the agent deletes them within a minute; explain --watch prints them as they come.".into(),
            ),
            None => {}
        }
        for namespace in request_namespaces {
            let ended =
                ended_requests(self.cluster, namespace, |instance| self.add(instance)).await;
            self.note("the requests' events", ended);
        }
    }

    fn is_asked_for(&self, instance: &Instance) -> bool {
        self.id.is_none_or(|id| instance.is_named(id))
    }

    async fn conclude(mut self) -> (Vec<Explained>, Vec<String>) {
        let mut instances = Vec::from_iter(std::mem::take(&mut self.instances).into_values());
        instances.retain(|one| {
            self.is_asked_for(one) && (self.id.is_some() || one.state != State::NotFailing)
        });
        let failing = instances
            .iter_mut()
            .filter(|one| one.state != State::NotFailing && self.helm.contains(&one.name));
        let lists =
            futures::stream::iter(failing.map(|instance| add_events(self.cluster, instance)));
        let lists: Vec<_> = lists.buffer_unordered(LISTS_AT_ONCE).collect().await;
        self.note(
            "the functions' events",
            lists.into_iter().collect::<kube::Result<()>>(),
        );
        let explained = instances.into_iter().map(|instance| {
            let has_passed = self
                .pods
                .get(&instance.name)
                .and_then(|pods| pods.show_that_it_passed(&instance));
            Explained::new(instance, has_passed)
        });
        (explained.collect(), self.notes)
    }
}

impl Pods {
    /// Whether the cause of a coming purge is over. `None` if no purge is coming.
    fn show_that_it_passed(&self, instance: &Instance) -> Option<bool> {
        instance.purge_at?;
        let cause = instance.cause()?.id;
        let same = instance
            .evidence
            .iter()
            .filter(|evidence| evidence.cause() == cause);
        let last_seen = same.filter_map(|evidence: &Evidence| evidence.time).max();
        Some(
            !self.are_stuck
                && (matches!(cause, Id::ByImage | Id::ByNoNode) || self.newest > last_seen),
        )
    }
}
