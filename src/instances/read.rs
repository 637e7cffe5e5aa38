//! Reads all that a command can see of the instances. What cannot be read hides nothing else.
use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ListParams;

use super::agents_log;
use super::missing_pods::{self, Lack};
use super::namespaces::{self, Namespaces};
use crate::failure::record::{self, Record};
use crate::failure::{Instance, Kind, State};
use crate::k8s::{Cluster, Read, Unread, for_each, readable};
use crate::picture::{self, Event, MiniService, Picture, REQUESTS_NAMESPACE, Request, Seen};

/// A controller takes less to make a pod that nothing holds up.
const A_MOMENT: Duration = Duration::from_secs(3);

struct Reader<'a> {
    cluster: &'a Cluster,
    seen: Seen,
    picture: Picture,
}

/// Fails if neither of the agent's kinds can be listed.
pub async fn read(cluster: &Cluster, agent_namespace: &str) -> Read<Picture> {
    let mut reader = Reader {
        cluster,
        seen: Seen::default(),
        picture: Picture::default(),
    };
    reader.read_agents_objects().await?;

    let helm = Namespaces::from_iter(
        reader
            .seen
            .services
            .iter()
            .map(|service| service.namespace.clone()),
    );
    let mut of_requests = Namespaces::from_iter(
        reader
            .seen
            .tickets
            .iter()
            .map(|ticket| ticket.namespace.clone()),
    );
    of_requests.insert(REQUESTS_NAMESPACE.into());
    reader.picture.has_pods = reader.read_homes(&helm | &of_requests).await;

    reader.look_again_for_missing_pods().await;
    reader
        .read_what_is_left(&of_requests, agent_namespace)
        .await;
    reader.read_about_the_unready(agent_namespace).await;

    let instances = reader.instances();
    Ok(Picture {
        instances,
        ..reader.picture
    })
}

impl Reader<'_> {
    fn instances(&self) -> Vec<Instance> {
        picture::instances(&self.seen, Timestamp::now())
    }

    fn note<T>(&mut self, what: &str, read: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        let gaps = &mut self.picture.gaps;
        readable(read)
            .map_err(|cause| gaps.push(format!("cannot read {what}: {cause}")))
            .ok()
    }

    async fn read_agents_objects(&mut self) -> Read<()> {
        let Seen {
            services, tickets, ..
        } = &mut self.seen;
        let lists = tokio::join!(
            for_each(
                self.cluster.all::<MiniService>(),
                ListParams::default(),
                |object| services.push(object.into())
            ),
            for_each(
                self.cluster.all::<Request>(),
                ListParams::default(),
                |object| tickets.push(object.into())
            ),
        );

        match (readable(lists.0), readable(lists.1)) {
            (Err(cause), Err(_)) => return Err(cause),
            // A cluster's agent may have only one of the kinds.
            (Err(Unread::Absent(_)), _) | (_, Err(Unread::Absent(_))) => {}
            (services, requests) => {
                self.note("the MiniServices", services);
                self.note("the ICMSRequests", requests);
            }
        }
        Ok(())
    }

    /// Returns whether both pods and workloads could be read.
    async fn read_homes(&mut self, names: Namespaces) -> bool {
        let (pods, workloads) = tokio::join!(
            namespaces::pods(self.cluster, &names),
            namespaces::workloads(self.cluster, &names)
        );
        let pods = self.note("the functions' pods", pods);
        let workloads = self.note("the functions' workloads", workloads);
        let is_whole = pods.is_some() && workloads.is_some();

        let homes = &mut self.seen.homes;
        for name in names {
            let home = homes.entry(name).or_default();
            home.forget_pods();
            home.has_pods = pods.is_some();
            home.workloads = workloads.is_some().then(Vec::new);
        }
        for pod in pods.into_iter().flatten() {
            homes.entry(pod.namespace.clone()).or_default().add_pod(pod);
        }
        for (namespace, workload) in workloads.into_iter().flatten() {
            homes
                .entry(namespace)
                .or_default()
                .workloads
                .get_or_insert_default()
                .push(workload);
        }
        is_whole
    }

    /// A workload is short only if it lacks a pod at two looks. Between them, that pod is tried.
    async fn look_again_for_missing_pods(&mut self) {
        let mut lacks = Vec::new();
        for service in self
            .seen
            .services
            .iter()
            .filter(|service| service.state == State::NotFailing)
        {
            let namespace = &service.namespace;
            let version = service
                .identity
                .ids
                .get("function-version-id")
                .unwrap_or(namespace);
            let lacking = self
                .seen
                .homes
                .get(namespace)
                .into_iter()
                .flat_map(|home| home.lacking());
            lacks.extend(lacking.map(|workload| Lack {
                namespace: namespace.clone(),
                version: version.clone(),
                workload,
            }));
        }
        if lacks.is_empty() {
            return;
        }

        let (trials, ()) = tokio::join!(
            missing_pods::try_all(self.cluster, &lacks),
            tokio::time::sleep(A_MOMENT)
        );
        self.picture.has_pods &= self
            .read_homes(lacks.iter().map(|lack| lack.namespace.clone()).collect())
            .await;
        for (lack, trial) in lacks.into_iter().zip(trials) {
            self.seen
                .homes
                .entry(lack.namespace)
                .or_default()
                .trials
                .insert(lack.workload, trial);
        }
    }

    /// Of instances that the agent has purged or ended.
    async fn read_what_is_left(&mut self, of_requests: &Namespaces, agent_namespace: &str) {
        let cluster = self.cluster;
        for namespace in of_requests {
            let params = ListParams::default().fields("involvedObject.kind=ICMSRequest");
            let endings = &mut self.seen.endings;
            let listed = for_each(cluster.within::<Event>(namespace), params, |event| {
                endings.extend(event.ending())
            })
            .await;
            self.note("the requests' events", listed);
        }

        // A MiniService has no namespace, so its events are in this one.
        let params = ListParams::default().fields("involvedObject.kind=MiniService,type=Warning");
        let last_words = &mut self.seen.last_words;
        let listed = for_each(cluster.within::<Event>("default"), params, |event| {
            event.add_to(|name| last_words.entry(name).or_default())
        })
        .await;
        self.note("the MiniServices' events", listed);

        let records = cluster
            .within::<ConfigMap>(agent_namespace)
            .list(&ListParams::default().labels(record::LABEL))
            .await;
        for stored in self
            .note("the standby's record of failures", records)
            .into_iter()
            .flatten()
        {
            self.picture.has_record = true;
            let text = stored.data.as_ref().and_then(|data| data.get(record::KEY));
            let record = self.note(
                &format!("the ConfigMap {}", stored.name_any()),
                Record::parse(text.map(String::as_str)),
            );
            self.seen
                .recorded
                .extend(record.into_iter().flat_map(Record::into_instances));
        }
    }

    /// Events and the agent's log are read only for those that they could explain.
    async fn read_about_the_unready(&mut self, agent_namespace: &str) {
        let mut suspects = BTreeSet::new();
        let mut is_a_pod_awaited = false;
        for instance in self.instances() {
            let is_unready =
                instance.state == State::NotFailing && instance.pods.ready < instance.pods.wanted;
            is_a_pod_awaited |= is_unready && instance.kind == Kind::Container;
            if (is_unready || instance.state.is_unwell())
                && self.seen.homes.contains_key(&instance.namespace)
            {
                suspects.insert(instance.namespace);
            }
        }

        let homes = &mut self.seen.homes;
        let listed = namespaces::warnings(self.cluster, &suspects, |event| {
            homes
                .entry(event.namespace().unwrap_or_default())
                .or_default()
                .add_event(&event);
        });
        let listed = listed.await;
        self.note("the functions' events", listed);

        if is_a_pod_awaited {
            let failures = agents_log::sync_failures(self.cluster, agent_namespace).await;
            self.seen.sync_failures = self.note("the agent's log", failures).unwrap_or_default();
        }
    }
}
