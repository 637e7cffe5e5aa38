//! Objects that the API server takes, and whose pods a controller, the scheduler or the kubelet never runs.
//!
//! What is certain on every cluster is an error, and the rest a warning.
use serde_json::Value;

use super::instance::InstanceType;
use super::pod_spec::{Container, PodSpec};
use super::quotas::quantity;
use crate::finding::{Finding, Id, Severity};
use crate::object::Quantity;
use crate::simulate::fields::{entries, group_and_kind, items, text};
use crate::simulate::workloads::count;
use crate::text::clip;

/// No container runtime starts a process in less.
const LEAST_BYTES: u64 = 100 << 10;

/// Those that a kubelet allows without being told to.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

pub fn check(object: &Value, instance: Option<&InstanceType>) -> Vec<Finding> {
    let Some(spec) = PodSpec::of(object) else {
        return Vec::new();
    };
    let (group, kind) = group_and_kind(object);
    let replicas = count(&object["spec"]["replicas"]);
    if replicas == 0 {
        return Vec::new();
    }

    let mut found = of_pod(&spec);
    for container in spec.containers() {
        // A Job's pod does its work whether or not it is ready.
        found.extend(unnamed_ports(&spec, &container, group != "batch"));
        found.extend(tiny_amounts(&spec, &container));
        found.extend(root_user(&spec, &container));
        found.extend(needs_of_container(&spec, &container));
    }
    if kind == "Deployment" && object["spec"]["paused"] == true {
        found.push(
            Id::Paused
                .finding("a Deployment that is paused from the start makes no pod")
                .at("spec.paused"),
        );
    }
    found.extend(instance.and_then(|instance| apart(&spec, replicas, instance.nodes.into())));
    found
}

fn of_pod(spec: &PodSpec) -> Vec<Finding> {
    let (pod, path) = (spec.fields, spec.path());
    let mut found = Vec::new();
    if pod["os"]["name"] == "windows" {
        found.push(
            Id::OtherSystem
                .finding("a Linux node refuses a pod for Windows")
                .at(format!("{path}.os.name")),
        );
    }

    for (index, sysctl) in items(&pod["securityContext"]["sysctls"]).iter().enumerate() {
        let name = clip(text(&sysctl["name"]), 253).replace('/', ".");
        if !SAFE_SYSCTLS.contains(&&*name) {
            let message = format!(
                "a kubelet refuses a pod that sets {name}, unless it was told to allow that"
            );
            found.push(
                Id::UnsafeSysctl
                    .finding(message)
                    .at(format!("{path}.securityContext.sysctls[{index}]")),
            );
        }
    }

    let needs = [
        (
            "schedulingGates",
            !items(&pod["schedulingGates"]).is_empty(),
            "the pod gets no node until some controller removes its gates",
        ),
        (
            "readinessGates",
            !items(&pod["readinessGates"]).is_empty(),
            "the pod is not ready until some controller sets these conditions",
        ),
        (
            "schedulerName",
            !matches!(text(&pod["schedulerName"]), "" | "default-scheduler"),
            "the pod gets no node in a cluster that lacks this scheduler",
        ),
    ];
    for (field, _, message) in needs.into_iter().filter(|(_, holds, _)| *holds) {
        found.push(
            Id::NeedsCluster
                .finding(message)
                .at(format!("{path}.{field}")),
        );
    }
    found.extend(node_profiles(pod, &path));
    found
}

fn needs_of_container(spec: &PodSpec, container: &Container) -> Vec<Finding> {
    let path = spec.path_of(container);
    let mut found = node_profiles(container.fields, &path);
    if container.fields["imagePullPolicy"] == "Never" {
        found.push(
            Id::NeedsCluster
                .finding("the container starts only on a node that already has its image")
                .at(path + ".imagePullPolicy"),
        );
    }
    found
}

/// Of a pod or a container.
fn node_profiles(owner: &Value, path: &str) -> Vec<Finding> {
    let profiles = ["seccompProfile", "appArmorProfile"].into_iter();
    let local = profiles.filter(|profile| owner["securityContext"][profile]["type"] == "Localhost");
    local
        .map(|profile| {
            Id::NeedsCluster
                .finding("it starts only on a node that has this profile")
                .at(format!("{path}.securityContext.{profile}"))
        })
        .collect()
}

/// The kubelet looks a name up among the container's own ports, and passes over a probe whose name it does not find.
fn unnamed_ports(spec: &PodSpec, container: &Container, must_be_ready: bool) -> Vec<Finding> {
    let fields = container.fields;
    let users = [
        (
            "readinessProbe",
            &fields["readinessProbe"],
            must_be_ready,
            "the pod is never ready",
        ),
        (
            "startupProbe",
            &fields["startupProbe"],
            must_be_ready,
            "the pod is never ready",
        ),
        (
            "livenessProbe",
            &fields["livenessProbe"],
            false,
            "the probe is never made",
        ),
        (
            "lifecycle.postStart",
            &fields["lifecycle"]["postStart"],
            true,
            "the container is killed at each start",
        ),
    ];

    let mut found = Vec::new();
    for (field, user, is_certain, outcome) in users {
        for handler in ["httpGet", "tcpSocket"] {
            let name = text(&user[handler]["port"]);
            if name.is_empty()
                || items(&fields["ports"])
                    .iter()
                    .any(|port| port["name"] == name)
            {
                continue;
            }
            let finding = Id::ProbePort.finding(format!(
                "the container has no port named {}, so {outcome}",
                clip(name, 60)
            ));
            let severity = if is_certain {
                Severity::Error
            } else {
                Severity::Warning
            };
            found.push(finding.with_severity(severity).at(format!(
                "{}.{field}.{handler}.port",
                spec.path_of(container)
            )));
        }
    }
    found
}

fn tiny_amounts(spec: &PodSpec, container: &Container) -> Vec<Finding> {
    let mut found = Vec::new();
    for name in ["memory", "ephemeral-storage"] {
        let is_tiny = |side: &&str| {
            let amount = quantity(&container.fields["resources"][side][name]);
            amount.is_some_and(|amount| {
                amount > Quantity::ZERO && amount < Quantity::ONE.times(LEAST_BYTES)
            })
        };
        let Some(side) = ["limits", "requests"].into_iter().find(is_tiny) else {
            continue;
        };

        let finding = match (side, name) {
            ("limits", "memory") => {
                Id::TinyAmount.finding("is under 100 KiB, in which no container starts")
            }
            _ => Id::TinyAmount.warning("is under 100 KiB"),
        };
        found.push(finding.at(format!(
            "{}.resources.{side}.{name}",
            spec.path_of(container)
        )));
    }
    found
}

fn root_user(spec: &PodSpec, container: &Container) -> Option<Finding> {
    let (own, pods) = (
        &container.fields["securityContext"],
        &spec.fields["securityContext"],
    );
    let setting = |field: &str| own.get(field).unwrap_or(&pods[field]);
    if setting("runAsNonRoot") != true || setting("runAsUser") != 0 {
        return None;
    }
    let owner = if own.get("runAsUser").is_some() {
        spec.path_of(container)
    } else {
        spec.path()
    };
    Some(
        Id::RootUser
            .finding("is 0 under runAsNonRoot, so the kubelet does not start the container")
            .at(owner + ".securityContext.runAsUser"),
    )
}

/// The agent keeps an instance's pods to a type of node and not to certain nodes, so in a large cluster they may yet spread.
fn apart(spec: &PodSpec, replicas: u64, nodes: u64) -> Option<Finding> {
    if replicas <= nodes {
        return None;
    }
    let mut terms = items(&spec.fields["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]).iter();
    let shuns_itself = terms.any(|term| {
        term["topologyKey"] == "kubernetes.io/hostname"
            && selects(&term["labelSelector"], spec.labels)
    });
    let has_host_port = |container: &Container| {
        items(&container.fields["ports"])
            .iter()
            .any(|port| port["hostPort"].as_i64() > Some(0))
    };

    let (path, why) = match spec.containers().find(has_host_port) {
        _ if shuns_itself => (spec.path() + ".affinity.podAntiAffinity", "this rule"),
        Some(container) => (spec.path_of(&container) + ".ports", "a hostPort"),
        None => return None,
    };
    Some(
        Id::Apart
            .finding(format!(
                "{why} keeps {replicas} pods on as many nodes, and the instance has {nodes}"
            ))
            .at(path),
    )
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let label = &labels[text(&expression["key"])];
        let is_listed = items(&expression["values"]).contains(label);
        match text(&expression["operator"]) {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => !label.is_null(),
            _ => label.is_null(),
        }
    };
    selector.is_object()
        && entries(&selector["matchLabels"]).all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(holds)
}
