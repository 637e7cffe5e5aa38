//! The fields through which a pod reaches its node, read in one place.
//!
//! The guard's `host` rule and the chart rules of `check` both follow Kubernetes' Pod Security
//! Standards. They differ in which containers inherit what and in what they say, not in what
//! counts as privileged or unconfined.

use std::borrow::Cow;

use crate::json::Value;
use crate::object::Result;

/// The SELinux types that the baseline standard allows, beside none.
pub const SELINUX_TYPES: [&str; 4] = [
    "container_t",
    "container_init_t",
    "container_kvm_t",
    "container_engine_t",
];

/// The `securityContext` of a pod or of a container. An absent one reads as empty.
pub struct SecurityContext<'a>(pub Value<'a>);

#[derive(Clone, Copy)]
pub enum HostNamespace {
    Network,
    Processes,
    Ipc,
}

impl HostNamespace {
    /// That of a pod's spec which shares it.
    pub fn field(self) -> &'static str {
        match self {
            Self::Network => "hostNetwork",
            Self::Processes => "hostPID",
            Self::Ipc => "hostIPC",
        }
    }
}

/// Those that a pod shares.
pub fn host_namespaces(spec: &Value) -> Result<Vec<HostNamespace>> {
    let mut shared = Vec::new();
    for namespace in [
        HostNamespace::Network,
        HostNamespace::Processes,
        HostNamespace::Ipc,
    ] {
        if spec.get(namespace.field())?.is_true()? {
            shared.push(namespace);
        }
    }
    Ok(shared)
}

/// The position and number of each non-zero `hostPort` of a container.
pub fn host_ports(container: &Value) -> Result<Vec<(usize, i64)>> {
    let mut positions = Vec::new();
    for (position, port) in container.get("ports")?.items()?.enumerate() {
        if let Some(number) = port
            .get("hostPort")?
            .integer()?
            .filter(|number| *number != 0)
        {
            positions.push((position, number));
        }
    }
    Ok(positions)
}

impl<'a> SecurityContext<'a> {
    /// `owner` is a pod spec or a container.
    pub fn of(owner: &Value<'a>) -> Result<Self> {
        owner.get("securityContext").map(Self)
    }

    pub fn is_privileged(&self) -> Result<bool> {
        self.0.get("privileged")?.is_true()
    }

    pub fn unmasks_proc(&self) -> Result<bool> {
        let mount = self.0.get("procMount")?.string()?;
        Ok(mount.is_some_and(|mount| mount != "Default"))
    }

    /// The type of `seccompProfile` or `appArmorProfile`, if it is one that confines nothing.
    pub fn unconfined(&self, profile: &str) -> Result<Option<Cow<'a, str>>> {
        let kind = self.0.get(profile)?.text("type")?;
        let confines = matches!(&*kind, "" | "RuntimeDefault" | "Localhost");
        Ok((!confines).then_some(kind))
    }

    /// Which of the fields `type`, `user` and `role` of `seLinuxOptions` the baseline forbids.
    pub fn forbidden_selinux_fields(&self) -> Result<Vec<&'static str>> {
        let options = self.0.get("seLinuxOptions")?;
        let mut forbidden = Vec::new();
        for (field, allowed) in [("type", &SELINUX_TYPES[..]), ("user", &[]), ("role", &[])] {
            let value = options.text(field)?;
            if !value.is_empty() && !allowed.contains(&&*value) {
                forbidden.push(field);
            }
        }
        Ok(forbidden)
    }
}
