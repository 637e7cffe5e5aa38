//! Whether the Service that a function is called on leads to a container's port.

use std::collections::BTreeSet;

use serde_json::Value;

use super::options::Entry;
use super::pod_spec::PodSpec;
use super::schema;
use crate::finding::{Finding, Id, Subject};
use crate::simulate::Admission;
use crate::simulate::fields::{entries, group_and_kind, items, text};
use crate::text::nearest;

/// A StatefulSet's controller gives its pods this label, so no template has it.
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";

/// The labels that controllers give a pod, besides [`POD_INDEX`].
const FROM_CONTROLLERS: [&str; 6] = [
    "statefulset.kubernetes.io/pod-name",
    "controller-revision-hash",
    "pod-template-hash",
    "job-name",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/job-completion-index",
];

/// Whose rules say whether the Service leads anywhere.
#[derive(Clone, Copy, PartialEq)]
pub enum Judge {
    Nvidia,
    /// NVIDIA does not look, so all that matters is whether calls are routed.
    Kubernetes,
}

/// Gathers what the check needs from each object in turn.
pub struct EntryService<'a> {
    entry: &'a Entry,
    /// The chart has a kind that some operator acts on.
    pub has_custom_kinds: bool,
    service_names: Vec<String>,
    /// The last Service with the entry's name.
    service: Option<Service>,
    /// Those with its name and not its port.
    without_port: Vec<Subject>,
    pods: Vec<Pod>,
}

struct Service {
    subject: Subject,
    selector: Value,
    targets: Vec<Target>,
    /// Functions are called over TCP.
    has_tcp: bool,
    is_external: bool,
}

enum Target {
    Number(i64),
    Name(String),
}

struct Pod {
    is_stateful: bool,
    labels: Value,
    /// Each declared port's name and number.
    ports: BTreeSet<(String, i64)>,
    /// NVIDIA does not look at these.
    sidecar_ports: BTreeSet<(String, i64)>,
}

impl<'a> EntryService<'a> {
    pub fn new(entry: &'a Entry) -> Self {
        Self {
            entry,
            has_custom_kinds: false,
            service_names: Vec::new(),
            service: None,
            without_port: Vec::new(),
            pods: Vec::new(),
        }
    }

    pub fn observe(&mut self, admission: &Admission) {
        let object = &admission.object;
        self.has_custom_kinds |= !schema::is_known(object);
        if let Some(spec) = PodSpec::of(object) {
            let sidecars = items(&spec.fields["initContainers"])
                .iter()
                .filter(|init| init["restartPolicy"] == "Always");
            self.pods.push(Pod {
                is_stateful: object["kind"] == "StatefulSet",
                labels: spec.labels.clone(),
                ports: declared_ports(items(&spec.fields["containers"]).iter()),
                sidecar_ports: declared_ports(sidecars),
            });
        }

        if group_and_kind(object) != ("", "Service") {
            return;
        }
        let subject = admission.subject.clone();
        self.service_names.push(subject.name.clone());
        if subject.name != self.entry.name {
            return;
        }
        let ports = items(&object["spec"]["ports"]).iter();
        let ports = ports.filter(|port| port["port"] == self.entry.port);
        let has_tcp = ports
            .clone()
            .any(|port| matches!(text(&port["protocol"]), "" | "TCP"));
        let targets: Vec<_> = ports.map(|port| self.target(&port["targetPort"])).collect();
        if targets.is_empty() {
            self.without_port.push(subject.clone());
        }
        let selector = object["spec"]["selector"].clone();
        self.service = Some(Service {
            subject,
            selector,
            targets,
            has_tcp,
            is_external: object["spec"]["type"] == "ExternalName",
        });
    }

    fn target(&self, given: &Value) -> Target {
        match given.as_i64() {
            Some(number) if number != 0 => Target::Number(number),
            _ if !text(given).is_empty() => Target::Name(text(given).into()),
            _ => Target::Number(self.entry.port.into()),
        }
    }

    /// `leaves_it_to_operators` if one might make the Service or its pods, as NVIDIA assumes wherever any extra kind is
    /// allowed. Then it is only asked that a Service with the name has the port.
    pub fn findings(
        &self,
        chart: &Subject,
        judge: Judge,
        leaves_it_to_operators: bool,
    ) -> Vec<(Subject, Finding)> {
        let Entry { name, port } = self.entry;

        let mut found = Vec::new();
        for subject in self.without_port.iter().cloned() {
            let error = Id::EntryPort.finding(format!(
                "the function is called on {port}, which is not among them"
            ));
            found.push((
                subject,
                error
                    .at("spec.ports")
                    .fix("add that port, or deploy the function with another"),
            ));
        }
        if leaves_it_to_operators {
            return found;
        }

        let Some(service) = &self.service else {
            let fix = match nearest(name, self.service_names.iter().map(String::as_str)) {
                Some(other) => {
                    format!("add it, or deploy the function with another, such as {other}")
                }
                None => "add it".into(),
            };
            let error = Id::EntryName.finding(format!("the chart has no Service named {name}"));
            return vec![(chart.clone(), error.fix(fix))];
        };
        if service.targets.is_empty() {
            return found;
        }
        if judge == Judge::Kubernetes && service.is_external {
            return found;
        }
        if let Some(dead_end) = service
            .dead_end(*port)
            .filter(|_| judge == Judge::Kubernetes)
        {
            found.push((service.subject.clone(), dead_end));
            return found;
        }

        let mut selected = self
            .pods
            .iter()
            .filter(|pod| service.selects(pod, judge))
            .peekable();
        if selected.peek().is_none() {
            let error = Id::EntrySelector.finding("selects no pod of the chart");
            let fix = "use labels that stand in a pod template, not ones that a controller adds";
            found.push((service.subject.clone(), error.at("spec.selector").fix(fix)));
        } else if !selected.any(|pod| service.reaches(pod, judge)) {
            let error = Id::EntryTarget.finding(format!(
                "no selected container declares the target of port {port}"
            ));
            let fix = "list the targetPort under a container's ports; a number in quotes is a name";
            found.push((service.subject.clone(), error.at("spec.ports").fix(fix)));
        }
        found
    }
}

fn declared_ports<'a>(containers: impl Iterator<Item = &'a Value>) -> BTreeSet<(String, i64)> {
    let ports = containers.flat_map(|container| items(&container["ports"]));
    ports
        .map(|port| {
            (
                text(&port["name"]).into(),
                port["containerPort"].as_i64().unwrap_or(0),
            )
        })
        .collect()
}

impl Service {
    /// Why Kubernetes routes no call through it, whatever pods there are.
    fn dead_end(&self, port: u16) -> Option<Finding> {
        if !self.has_tcp {
            let error = Id::EntryPort.finding(format!(
                "the function is called over TCP, and port {port} is not for that"
            ));
            return Some(error.at("spec.ports").fix("give the port protocol: TCP"));
        }
        let error = Id::EntrySelector
            .finding("is empty, so the Service gets no endpoints")
            .at("spec.selector");
        entries(&self.selector).next().is_none().then(|| {
            error.fix("give it the labels of a pod template, and look for a value that is not set")
        })
    }

    fn selects(&self, pod: &Pod, judge: Judge) -> bool {
        entries(&self.selector).all(|(key, value)| {
            if key == POD_INDEX && value != "" {
                pod.is_stateful
            } else {
                pod.labels[key] == *value
                    || (judge == Judge::Kubernetes && FROM_CONTROLLERS.contains(&key.as_str()))
            }
        })
    }

    /// NVIDIA lets a port without a name match any number, and one without a number any name.
    /// Kubernetes routes to a number whether it is declared or not.
    fn reaches(&self, pod: &Pod, judge: Judge) -> bool {
        let declared = pod.ports.iter().chain(
            pod.sidecar_ports
                .iter()
                .filter(|_| judge == Judge::Kubernetes),
        );
        self.targets.iter().any(|target| match target {
            Target::Number(wanted) => {
                judge == Judge::Kubernetes
                    || declared
                        .clone()
                        .any(|(name, number)| number == wanted || name.is_empty())
            }
            Target::Name(wanted) => declared
                .clone()
                .any(|(name, number)| name == wanted || *number == 0),
        })
    }
}
