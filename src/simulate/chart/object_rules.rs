//! The rules of NVIDIA's Default policy about Services, volumes and security contexts.
//!
//! What counts as privileged or unconfined is in [`crate::policy::pod_security`], which the guard
//! shares. A rule's name is that of its field.

use serde_json::Value as Json;

use super::pod_spec::PodSpec;
use crate::finding::{Finding, Id};
use crate::json::{Document, Value};
use crate::object::{CONTAINER_LISTS, Result};
use crate::policy::pod_security::{
    HostNamespace, SELINUX_TYPES, SecurityContext, host_namespaces, host_ports,
};
use crate::simulate::fields::{group_and_kind, text};

const VOLUME_SOURCES: [&str; 5] = [
    "configMap",
    "secret",
    "persistentVolumeClaim",
    "emptyDir",
    "projected",
];

/// One fix serves for all of a container's security context, which keeps a report short.
const SAFE_CONTEXT: &str = "use securityContext: {capabilities: {drop: [ALL]}, \
    readOnlyRootFilesystem: true, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}";

pub fn check(object: &Json) -> Vec<Finding> {
    let mut rules = Rules::default();
    let service_type = text(&object["spec"]["type"]);
    if group_and_kind(object) == ("", "Service") && !matches!(service_type, "" | "ClusterIP") {
        let fix = "remove it; NVCA reaches the Service from inside the cluster";
        rules.refuse(
            "spec",
            Id::StrictServiceType,
            "a Service must be of type ClusterIP",
            fix,
        );
    }
    // An object gets here only once its types are right, so no field fails to be read.
    if let Some(spec) = PodSpec::of(object)
        && let Ok(document) = Document::parse(spec.fields.to_string())
    {
        _ = rules.pod(&spec.path(), &document.root());
    }
    rules.findings
}

#[derive(Default)]
struct Rules {
    findings: Vec<Finding>,
}

impl Rules {
    fn refuse(&mut self, owner: &str, rule: Id, message: &str, fix: &str) {
        let path = format!("{owner}.{}", rule.name());
        self.findings.push(rule.finding(message).at(path).fix(fix));
    }

    fn pod<'a>(&mut self, path: &str, spec: &Value<'a>) -> Result<()> {
        let mut turned_on =
            Vec::from_iter(
                host_namespaces(spec)?
                    .into_iter()
                    .map(|shared| match shared {
                        HostNamespace::Network => Id::StrictHostNetwork,
                        HostNamespace::Processes => Id::StrictHostPid,
                        HostNamespace::Ipc => Id::StrictHostIpc,
                    }),
            );
        if spec.get("automountServiceAccountToken")?.is_true()? {
            turned_on.push(Id::StrictAutomount);
        }
        for rule in turned_on {
            self.refuse(path, rule, "must not be true", "remove it");
        }
        for volume in spec.get("volumes")?.items()? {
            if !is_allowed_volume(&volume)? {
                let message = format!(
                    "the volume {:?} is of a type that is refused",
                    volume.text("name")?
                );
                let fix = "use configMap, secret, persistentVolumeClaim or emptyDir: {}, or \
                           project ConfigMaps and Secrets alone";
                self.refuse(path, Id::StrictVolumes, &message, fix);
            }
        }
        let pod_context = SecurityContext::of(spec)?;
        for list in CONTAINER_LISTS {
            for (index, container) in spec.get(list)?.items()?.enumerate() {
                let path = format!("{path}.{list}[{index}]");
                if container.text("image")?.trim().is_empty() {
                    self.refuse(&path, Id::StrictImage, "is required", "name an image");
                }
                for (port, _) in host_ports(&container)? {
                    let path = format!("{path}.ports[{port}]");
                    self.refuse(&path, Id::StrictHostPort, "is not allowed", "remove it");
                }
                let path = format!("{path}.securityContext");
                for (rule, demand) in demands(&SecurityContext::of(&container)?, &pod_context)? {
                    self.refuse(&path, rule, &demand, SAFE_CONTEXT);
                }
            }
        }
        Ok(())
    }
}

fn is_allowed_volume(volume: &Value) -> Result<bool> {
    for source in volume.at(&["projected", "sources"])?.items()? {
        if !has_any(&source, &["configMap", "secret"])? {
            return Ok(false);
        }
    }
    has_any(volume, &VOLUME_SOURCES)
}

fn has_any(owner: &Value, fields: &[&str]) -> Result<bool> {
    let members = owner.members()?;
    Ok(fields.iter().any(|field| members.contains_key(*field)))
}

/// Each field of a container's security context that is at fault, and what it must be.
fn demands<'a>(own: &SecurityContext<'a>, pod: &SecurityContext<'a>) -> Result<Vec<(Id, String)>> {
    // These fields are taken whole from the pod, where the container lacks them.
    let inherited = |field| -> Result<_> {
        Ok(if own.0.get(field)?.is_absent() {
            pod
        } else {
            own
        })
    };
    let value = |field| inherited(field)?.0.get(field);
    let mut demands = Vec::new();
    let mut demand = |is_broken: bool, rule, text: &str| {
        if is_broken {
            demands.push((rule, text.to_owned()));
        }
    };

    let capabilities = |list| -> Result<Vec<String>> {
        let names = own.0.at(&["capabilities", list])?.items()?;
        names
            .map(|name| Ok(name.string()?.unwrap_or_default().to_uppercase()))
            .collect()
    };
    demand(
        !capabilities("drop")?.contains(&"ALL".into()),
        Id::StrictCapabilities,
        "must drop ALL",
    );
    let added = capabilities("add")?;
    let adds_more = !added.is_empty() && added != ["NET_BIND_SERVICE"];
    demand(
        adds_more,
        Id::StrictCapabilities,
        "may add nothing but NET_BIND_SERVICE, once",
    );
    demand(
        own.is_privileged()?,
        Id::StrictPrivileged,
        "must not be true",
    );
    let escalates = own.0.get("allowPrivilegeEscalation")?.is_true()?;
    demand(escalates, Id::StrictEscalation, "must not be true");
    demand(own.unmasks_proc()?, Id::StrictProcMount, "must be Default");
    let is_read_only = own.0.get("readOnlyRootFilesystem")?.is_true()?;
    demand(!is_read_only, Id::StrictReadOnlyRoot, "must be true");

    let is_root = value("runAsUser")?.integer()? == Some(0);
    demand(
        is_root,
        Id::StrictRunAsUser,
        "must not be 0, here or on the pod",
    );
    let is_non_root = value("runAsNonRoot")?.is_true()?;
    demand(
        !is_non_root,
        Id::StrictRunAsNonRoot,
        "must be true, here or on the pod",
    );
    let confined = "must be of type RuntimeDefault or Localhost, here or on the pod";
    demand(
        value("seccompProfile")?.text("type")?.is_empty(),
        Id::StrictSeccomp,
        confined,
    );
    for (rule, profile) in [
        (Id::StrictSeccomp, "seccompProfile"),
        (Id::StrictAppArmor, "appArmorProfile"),
    ] {
        demand(
            inherited(profile)?.unconfined(profile)?.is_some(),
            rule,
            confined,
        );
    }
    for field in inherited("seLinuxOptions")?.forbidden_selinux_fields()? {
        let text = format!(
            "its {field} is refused, here or on the pod; only a level and the types {} pass",
            SELINUX_TYPES.join(", ")
        );
        demand(true, Id::StrictSeLinux, &text);
    }
    Ok(demands)
}
