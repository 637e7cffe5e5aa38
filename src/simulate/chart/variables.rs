//! Variables that reach a container from another object of the chart, and do what its author did not mean.
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Found;
use super::pod_spec::PodSpec;
use crate::finding::{Id, Subject};
use crate::simulate::Admission;
use crate::simulate::fields::{entries, group_and_kind, items, text};

/// Programs that take their port from the variable `NAME_PORT`, which for a Service of that name Kubernetes sets to a URL.
const READERS_OF_LINKS: [&str; 4] = ["vllm", "sglang", "phoenix", "schema-registry"];

#[derive(Default)]
pub struct Variables {
    services: BTreeMap<&'static str, Subject>,
    /// Those of the programs that some container runs, with its variable left to Kubernetes.
    readers: BTreeSet<&'static str>,
    /// By kind and name: the path of a key that overrides the cluster's proxy, and what it does.
    overrides: BTreeMap<(String, String), (Subject, String, &'static str)>,
    /// The kinds and names that some `envFrom` takes whole.
    taken: BTreeSet<(String, String)>,
}

impl Variables {
    pub fn observe(
        &mut self,
        Admission {
            subject, object, ..
        }: &Admission,
    ) {
        match group_and_kind(object) {
            // A headless Service gets no variables.
            ("", "Service") if object["spec"]["clusterIP"] != "None" => {
                let program = READERS_OF_LINKS
                    .into_iter()
                    .find(|program| *program == subject.name);
                self.services
                    .extend(program.map(|program| (program, subject.clone())));
            }
            ("", "ConfigMap" | "Secret") => {
                if let Some((path, effect)) = proxy_override(object) {
                    self.overrides.insert(
                        (subject.kind.clone(), subject.name.clone()),
                        (subject.clone(), path, effect),
                    );
                }
            }
            _ => {}
        }

        let Some(spec) = PodSpec::of(object) else {
            return;
        };
        for container in spec.containers() {
            for source in items(&container.fields["envFrom"])
                .iter()
                .filter(|source| text(&source["prefix"]).is_empty())
            {
                for (kind, reference) in [("ConfigMap", "configMapRef"), ("Secret", "secretRef")] {
                    self.taken.extend(
                        source[reference]["name"]
                            .as_str()
                            .map(|name| (kind.into(), name.into())),
                    );
                }
            }
            if spec.fields["enableServiceLinks"] != false {
                self.readers.extend(
                    READERS_OF_LINKS
                        .into_iter()
                        .filter(|program| leaves_port_open(container.fields, program)),
                );
            }
        }
    }

    pub fn finish(self) -> Found {
        let mut found = Found::new();
        for (program, service) in self
            .services
            .into_iter()
            .filter(|(program, _)| self.readers.contains(program))
        {
            let message = format!(
                "Kubernetes sets {} to this Service's URL, and {program} takes that for its port",
                port_variable(program)
            );
            found.push((
                service,
                Id::ServiceLink.finding(message).at("metadata.name"),
            ));
        }
        for (_, (subject, path, effect)) in self
            .overrides
            .into_iter()
            .filter(|(object, _)| self.taken.contains(object))
        {
            let message = format!("through envFrom, on a cluster with a proxy this {effect}");
            found.push((subject, Id::ProxyOverride.finding(message).at(path)));
        }
        found
    }
}

fn port_variable(program: &str) -> String {
    program.to_uppercase().replace('-', "_") + "_PORT"
}

fn leaves_port_open(container: &Value, program: &str) -> bool {
    let sets_it = || {
        items(&container["env"])
            .iter()
            .any(|variable| variable["name"] == *port_variable(program))
    };
    text(&container["image"]).contains(program) && !sets_it()
}

/// A proxy of the chart's own is its author's choice, and an empty one is a template's default.
fn proxy_override(object: &Value) -> Option<(String, &'static str)> {
    let mut keys = ["data", "stringData"]
        .into_iter()
        .flat_map(|map| entries(&object[map]).map(move |(key, value)| (map, key, value)));
    keys.find_map(|(map, key, value)| {
        let effect = match &*key.to_lowercase() {
            "http_proxy" | "https_proxy" if value == "" => "turns the proxy off",
            "no_proxy" => "replaces the cluster's list of what is reached directly",
            _ => return None,
        };
        Some((format!("{map}.{key}"), effect))
    })
}
