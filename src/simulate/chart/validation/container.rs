//! What the API server demands of one container.

use std::collections::BTreeSet;

use super::{Faults, Field, Name};
use crate::finding::Id;
use crate::object::Quantity;
use crate::simulate::chart::instance::RESOURCES;
use crate::simulate::chart::quotas::quantity;

pub const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
pub const PROTOCOLS: [&str; 3] = ["TCP", "UDP", "SCTP"];
const PROBE_HANDLERS: [&str; 4] = ["exec", "httpGet", "tcpSocket", "grpc"];

pub fn check(faults: &mut Faults, container: &Field, pod: &Field, volumes: &BTreeSet<&str>) {
    let image = container.get("image");
    if image.text().trim().is_empty() {
        faults.add(
            Id::NoImage,
            &image,
            "is required",
            "name an image, and look for a value that is not set",
        );
    }
    faults.one_of(
        &container.get("imagePullPolicy"),
        &["Always", "IfNotPresent", "Never"],
    );
    ports(faults, container);
    environment(faults, container);
    mounts(faults, container, volumes);
    resources(faults, &container.get("resources"));
    for name in PROBES {
        probe(faults, &container.get(name));
    }

    let context = container.get("securityContext");
    if context.value["privileged"] == true && context.value["allowPrivilegeEscalation"] == false {
        faults.forbid(
            &context.get("privileged"),
            "with allowPrivilegeEscalation: false",
        );
    }
    if context.value["procMount"] == "Unmasked" && pod.value["hostUsers"] != false {
        faults.forbid(
            &context.get("procMount"),
            "unless the pod has hostUsers: false",
        );
    }
}

fn ports(faults: &mut Faults, container: &Field) {
    let mut names = BTreeSet::new();
    for port in container.get("ports").items() {
        faults.port(&port.get("containerPort"));
        faults.one_of(&port.get("protocol"), &PROTOCOLS);
        let name = port.get("name");
        if name.is_set() {
            faults.name(&name, Name::Port);
            faults.unique(&name, &mut names);
        }
    }
}

fn environment(faults: &mut Faults, container: &Field) {
    for variable in container.get("env").items() {
        faults.name(&variable.get("name"), Name::Variable);
        let source = variable.get("valueFrom");
        if source.is_set() {
            faults.forbid(&variable.get("value"), "beside valueFrom");
        }
        for reference in ["configMapKeyRef", "secretKeyRef"].map(|kind| source.get(kind)) {
            if reference.is_set() {
                faults.name(&reference.get("name"), Name::SUBDOMAIN);
                faults.name(&reference.get("key"), Name::DataKey);
            }
        }
    }
    for source in container.get("envFrom").items() {
        for reference in ["configMapRef", "secretRef"].map(|kind| source.get(kind)) {
            if reference.is_set() {
                faults.require(&reference.get("name"));
            }
        }
    }
}

fn mounts(faults: &mut Faults, container: &Field, volumes: &BTreeSet<&str>) {
    let mut paths = BTreeSet::new();
    for mount in container.get("volumeMounts").items() {
        let name = mount.get("name");
        if !volumes.contains(name.text()) {
            let message = format!(
                "the pod has no volume {:?}",
                crate::text::clip(name.text(), 100)
            );
            faults.add(
                Id::NoVolume,
                &name,
                &message,
                "add the volume, or remove the mount",
            );
        }
        faults.require(&mount.get("mountPath"));
        faults.unique(&mount.get("mountPath"), &mut paths);
        let part = mount.get("subPath");
        if part.text().starts_with('/') || part.text().split('/').any(|step| step == "..") {
            faults.add(
                Id::SubPath,
                &part,
                "leaves the volume",
                "use a relative path without ..",
            );
        }
    }
}

fn resources(faults: &mut Faults, resources: &Field) {
    let limits = resources.get("limits");
    let requests = resources.get("requests");
    // Such as a GPU, which cannot be shared.
    let is_extended = |name: &str| name.contains('/') && !name.contains("kubernetes.io/");
    for (name, field) in limits.entries().chain(requests.entries()) {
        let amount = quantity(field.value).unwrap_or(Quantity::ZERO);
        if !name.contains('/') && !name.starts_with("hugepages-") && !RESOURCES.contains(&name) {
            let fix = "use cpu, memory, ephemeral-storage or a full name such as nvidia.com/gpu";
            faults.add(Id::Resources, &field, "is not a resource", fix);
        } else if amount < Quantity::ZERO {
            faults.add(Id::Resources, &field, "is negative", "use 0 or more");
        } else if is_extended(name) && !amount.is_whole() {
            faults.add(Id::Resources, &field, "is a fraction", "use a whole number");
        }
    }
    for (name, field) in requests.entries() {
        let request = quantity(field.value);
        let limit = quantity(&limits.value[name]);
        if is_extended(name) && request != limit {
            faults.add(
                Id::Resources,
                &field,
                "must have an equal limit",
                "give it under limits alone",
            );
        } else if limit.is_some() && request > limit {
            faults.add(
                Id::Resources,
                &field,
                "is above its limit",
                "lower it, or raise the limit",
            );
        }
    }
}

fn probe(faults: &mut Faults, probe: &Field) {
    if !probe.is_set() {
        return;
    }
    let handlers = PROBE_HANDLERS
        .iter()
        .filter(|name| probe.get(name).is_set());
    if handlers.count() != 1 {
        let fix = format!("give it one of {}", PROBE_HANDLERS.join(", "));
        faults.add(Id::Probe, probe, "must have exactly one handler", &fix);
    }
    for handler in ["httpGet", "tcpSocket"].map(|name| probe.get(name)) {
        if handler.is_set() {
            faults.port_or_its_name(&handler.get("port"));
        }
    }
}
