//! `host`: what lets a pod reach its node. It follows Pod Security's baseline standard, and allows
//! two more capabilities that GPU workloads need.

use std::fmt::Display;

use super::findings::{Inspection, at};
use super::workload::{MAX_NAME, Workload};
use crate::finding::Item;
use crate::json::Value;
use crate::object::{ANNOTATIONS, Object, Result};
use crate::policy::pod_security::{HostNamespace, SecurityContext, host_namespaces, host_ports};
use crate::text::clip;

const ALLOWED_CAPABILITIES: [&str; 15] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
    // Beyond the baseline: RDMA pins memory, and profilers trace their own processes.
    "IPC_LOCK",
    "SYS_PTRACE",
];

const APP_ARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";

/// How the keys begin that Kata, CRI-O, containerd, crun, runc and gVisor act on.
const RUNTIME_PREFIXES: [&str; 6] = [
    "io.katacontainers.",
    "io.kubernetes.cri-o.",
    "io.kubernetes.cri.",
    "run.oci.",
    "org.systemd.property.",
    "dev.gvisor.",
];
/// The domains, with all below them, of GKE's device injector, NRI's plugins and CRI-O's newer keys.
const RUNTIME_DOMAINS: [&str; 5] = [
    "devices.gke.io",
    "nri.io",
    "noderesource.dev",
    "crio.io",
    "cri-o.io",
];

pub(super) fn inspect_workload(inspection: &mut Inspection, workload: &Workload) -> Result<()> {
    let Workload { root, spec, .. } = workload;
    for shared in host_namespaces(spec)? {
        let item = match shared {
            HostNamespace::Network => Item::HostNetwork,
            HostNamespace::Processes => Item::HostPid,
            HostNamespace::Ipc => Item::HostIpc,
        };
        let field = shared.field();
        inspection.found(item, at!("{root}spec.{field}"));
    }
    inspect_volumes(inspection, workload)?;
    inspect_annotations(inspection, workload)?;
    inspect_confinement(inspection, spec, "", &format_args!("{root}spec"))?;
    // Root in a user namespace can do no harm through `/proc`.
    let has_own_users = spec.get("hostUsers")? == false.into();
    workload.each_container(|member| {
        let container = &member.container.0;
        let context = SecurityContext::of(container)?;
        if context.is_privileged()? {
            let place = at!("{member}.securityContext.privileged");
            inspection.found(Item::Privileged, member.holds(place));
        }
        if context.unmasks_proc()? && !has_own_users {
            let place = at!("{member}.securityContext.procMount");
            inspection.found(Item::ProcMount, member.holds(place));
        }
        for (position, number) in host_ports(container)? {
            let place = at!("{member}.ports[{position}].hostPort", number);
            inspection.found(Item::HostPort, member.holds(place));
        }
        for (position, added) in context.0.at(&["capabilities", "add"])?.items()?.enumerate() {
            // Container runtimes accept either case, and some the prefix.
            let name = added.string()?.unwrap_or_default().to_uppercase();
            let name = name.strip_prefix("CAP_").unwrap_or(&name);
            if !ALLOWED_CAPABILITIES.contains(&name) {
                let place = at!("{member}.securityContext.capabilities.add[{position}]");
                inspection.found_about(Item::Capability, name, member.holds(place));
            }
        }
        inspect_confinement(inspection, container, &member.name, member)
    })
}

fn inspect_volumes(inspection: &mut Inspection, workload: &Workload) -> Result<()> {
    let root = &workload.root;
    for (position, volume) in workload.spec.get("volumes")?.items()?.enumerate() {
        let host_path = volume.get("hostPath")?;
        if !host_path.is_absent() {
            let place = at!("{root}spec.volumes[{position}].hostPath");
            inspection.found_about(Item::HostPath, &host_path.text("path")?, place);
        }
        // The kubelet runs git for it, as root on the node.
        let repository = volume.get("gitRepo")?;
        if !repository.is_absent() {
            inspection.found(
                Item::GitRepo,
                at!("{root}spec.volumes[{position}].gitRepo", repository),
            );
        }
    }
    Ok(())
}

fn inspect_annotations(inspection: &mut Inspection, workload: &Workload) -> Result<()> {
    let root = &workload.root;
    for (key, value) in workload.pod.0.at(ANNOTATIONS)?.members()? {
        let value = value.string()?.unwrap_or_default();
        let place = at!("{root}metadata.annotations[{key}]", value);
        if is_for_a_runtime(&key) {
            inspection.found_about(Item::RuntimeAnnotation, &key, place);
        } else if let Some(container) = key.strip_prefix(APP_ARMOR_ANNOTATION)
            && !matches!(&*value, "" | "runtime/default")
            && !value.starts_with("localhost/")
        {
            inspection.found(Item::AppArmor, place.within(&clip(container, MAX_NAME)));
        }
    }
    Ok(())
}

/// A runtime may turn such an annotation into devices, mounts, cgroup settings or another sandbox.
fn is_for_a_runtime(key: &str) -> bool {
    let domain = key.split_once('/').map_or(key, |(domain, _)| domain);
    let is_under = |parent| {
        domain
            .strip_suffix(parent)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    RUNTIME_PREFIXES
        .iter()
        .any(|prefix| key.starts_with(prefix))
        || RUNTIME_DOMAINS.into_iter().any(is_under)
}

/// The settings that a pod and a container both have.
fn inspect_confinement(
    inspection: &mut Inspection,
    owner: &Value,
    container: &str,
    owner_path: &dyn Display,
) -> Result<()> {
    let context = SecurityContext::of(owner)?;
    for (item, profile) in [
        (Item::Seccomp, "seccompProfile"),
        (Item::AppArmor, "appArmorProfile"),
    ] {
        if context.unconfined(profile)?.is_some() {
            inspection.found(
                item,
                at!("{owner_path}.securityContext.{profile}.type").within(container),
            );
        }
    }
    for field in context.forbidden_selinux_fields()? {
        let value = format!("{field} {}", context.0.get("seLinuxOptions")?.text(field)?);
        let place = at!("{owner_path}.securityContext.seLinuxOptions.{field}", value);
        inspection.found(Item::SeLinux, place.within(container));
    }
    Ok(())
}

/// With `externalIPs` a Service draws the cluster's traffic for any address to itself.
pub(super) fn inspect_service(inspection: &mut Inspection, service: &Object) -> Result<()> {
    for (position, address) in service.0.at(&["spec", "externalIPs"])?.items()?.enumerate() {
        inspection.found(
            Item::ExternalIps,
            at!("spec.externalIPs[{position}]", address),
        );
    }
    Ok(())
}
