//! The agent's own settings, as far as they matter to the NVCA routes.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::reader::{Error, Reader, Result};
use crate::object::Quantity;
use crate::policy::settings::{
    Attributes, Enforced, Flags, Nvca, Unfollowed, parse_attribute, parse_flag,
};
use crate::policy::{ATTRIBUTES, FLAGS, unknown_name};

const DCGM_PORT: &str = "prometheus.io/port";
const CORDON_SIGNAL: &str = "NodeCordonSignal";

impl Nvca {
    pub(super) fn read(reader: &Reader) -> Result<Self> {
        let mut dcgm_annotations = reader.map("webhook.dcgmAnnotations")?;
        let port = dcgm_annotations
            .entry(DCGM_PORT.into())
            .or_insert("9400".into());
        let dcgm_port = port.parse().ok().filter(|port| *port != 0).ok_or_else(|| {
            reader.error(
                "webhook.dcgmAnnotations",
                format!("{DCGM_PORT} must be a port from 1 to 65535, not {port:?}"),
            )
        })?;
        let gpu_class = reader
            .variable("NVCA_KATA_RUNTIME_CLASS")
            .or(reader.variable("NVCA_KATA_RUNTIME_CLASS_GPU"));
        let class_in_file = storage_class_in_file(reader)?;
        Ok(Self {
            enabled: reader.switch("nvcaRoutes.enabled")?.unwrap_or(true),
            flags: Flags::read(reader)?,
            attributes: Attributes::read(reader)?,
            dcgm_annotations,
            dcgm_port,
            utils_resources: utils_resources(reader)?,
            storage_needs_metadata: class_in_file.is_some(),
            storage_class: storage_class(reader).or(class_in_file),
            kata_gpu_class: gpu_class.unwrap_or("kata-qemu-nvidia-gpu").into(),
            kata_non_gpu_class: reader
                .variable("NVCA_KATA_RUNTIME_CLASS_NON_GPU")
                .unwrap_or("kata-qemu")
                .into(),
            unfollowed: unfollowed(reader)?,
            dialect: Default::default(),
        })
    }
}

/// Reads an entry of a list as a name, and whether the entry turns it on.
type Parse = fn(&str) -> (&str, bool);

/// What the last entry about `name` says.
fn last_word(entries: &[String], parse: Parse, name: &str) -> Option<bool> {
    let mut entries = entries.iter().map(|entry| parse(entry));
    entries.rfind(|(given, _)| *given == name).map(|(_, on)| on)
}

/// An unknown name is no error, since a newer agent may know it. But a typo would turn a rule off.
fn warn_of_unknown(reader: &Reader, key: &str, entries: &[String], parse: Parse, known: &str) {
    for (name, _) in entries.iter().map(|entry| parse(entry)) {
        let Some(advice) = unknown_name(name, known).filter(|_| name != CORDON_SIGNAL) else {
            continue;
        };
        // Names are exact, as in the agent.
        match known
            .split(' ')
            .find(|known| known.eq_ignore_ascii_case(name))
        {
            Some(spelling) => {
                reader.warn(format!("{name} has no effect; it is spelled {spelling}"))
            }
            None => reader.warn(format!("{key}: {advice}")),
        }
    }
}

fn unfollowed(reader: &Reader) -> Result<Vec<Unfollowed>> {
    let mut signs = Vec::new();
    let flags = reader.list("agent.featureFlags")?.unwrap_or_default();
    if last_word(&flags, parse_flag, CORDON_SIGNAL) == Some(true) {
        signs.push(Unfollowed::NodeCordonSignal);
    }
    Ok(signs)
}

impl Flags {
    fn read(reader: &Reader) -> Result<Self> {
        let entries = reader.list("agent.featureFlags")?.unwrap_or_default();
        warn_of_unknown(reader, "agent.featureFlags", &entries, parse_flag, FLAGS);
        let given = |name: &str| last_word(&entries, parse_flag, name);
        let on = |name: &str| given(name) == Some(true);
        let enforced = |kind: &str| Enforced {
            functions: on(&format!("Enforce{kind}FunctionResourceLimits")),
            tasks: on(&format!("Enforce{kind}TaskResourceLimits")),
        };
        let allow_cpu_nodes = on("HelmAllowCPUNodes");
        if allow_cpu_nodes && given("HelmResourceConstraints") != Some(false) {
            let problem = "HelmAllowCPUNodes cannot be on with HelmResourceConstraints; add -HelmResourceConstraints";
            return Err(reader.error("agent.featureFlags", problem));
        }
        Ok(Self {
            uniform_instance_labels: given("UniformInstanceLabels") != Some(false),
            gx_cache: on("GXCache"),
            byo_observability: on("BYOObservability"),
            allow_cpu_nodes,
            allow_api_access: on("AllowWorkloadKubernetesAPIAccess") || on("DynamoOperatorSupport"),
            helm_rbac: given("HelmRBACEnforcement") != Some(false),
            helm_limits: enforced("Helm"),
            container_limits: enforced("Container"),
        })
    }
}

impl Attributes {
    fn read(reader: &Reader) -> Result<Self> {
        let entries = reader.list("cluster.attributes")?.unwrap_or_default();
        warn_of_unknown(
            reader,
            "cluster.attributes",
            &entries,
            parse_attribute,
            ATTRIBUTES,
        );
        let on = |name| last_word(&entries, parse_attribute, name) == Some(true);
        let attributes = Self {
            kata: on("KataRuntimeIsolation"),
            time_slicing: on("TimeSlicingGPUEnabled"),
            passthrough: on("PassthroughGPUEnabled"),
            host_isolation: on("HostIsolation"),
            account_isolation: on("AccountIsolation"),
            nvlink: on("NVLinkOptimized"),
        };
        if attributes.host_isolation && attributes.account_isolation {
            let problem = "HostIsolation and AccountIsolation cannot both be on; remove one";
            return Err(reader.error("cluster.attributes", problem));
        }
        Ok(attributes)
    }
}

fn utils_resources(reader: &Reader) -> Result<BTreeMap<String, String>> {
    let checked = |key: String, amount: &str| match amount.parse::<Quantity>() {
        Ok(_) => Ok(amount.trim().to_owned()),
        Err(error) => Err(Error {
            key,
            problem: format!("{amount:?} is {error}"),
        }),
    };
    let mut resources =
        BTreeMap::from([("cpu".into(), "4".into()), ("memory".into(), "4Gi".into())]);
    for (name, amount) in reader.map("agent.utilsResources")? {
        let amount = checked(
            format!("agent.utilsResources.{}", name.escape_debug()),
            &amount,
        )?;
        resources.insert(name, amount);
    }
    for (name, variable) in [
        ("cpu", "NVCF_UTILS_CPU_LIMIT"),
        ("memory", "NVCF_UTILS_MEM_LIMIT"),
        ("ephemeral-storage", "NVCF_UTILS_EPHEMERAL_STORAGE_LIMIT"),
    ] {
        if let Some(amount) = reader.variable(variable) {
            resources.insert(name.into(), checked(variable.into(), amount)?);
        }
    }
    Ok(resources)
}

pub const STORAGE_VARIABLE: &str = "NVCA_INTERNAL_PERSISTENT_STORAGE_CONFIG_JSON_BASE64";

/// It counts only without the variable.
fn storage_class_in_file(reader: &Reader) -> Result<Option<String>> {
    let class = reader.string("agent.internalPersistentStorage.storageClassName")?;
    let class = class.map(|class| class.trim().to_owned());
    Ok(class.filter(|class| !class.is_empty() && reader.variable(STORAGE_VARIABLE).is_none()))
}

fn storage_class(reader: &Reader) -> Option<String> {
    #[derive(Default, serde::Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Storage {
        enabled: bool,
        storage_class_name: String,
    }

    let json = STANDARD.decode(
        reader
            .variable(STORAGE_VARIABLE)?
            .split_whitespace()
            .collect::<String>(),
    );
    let problem = match json
        .ok()
        .and_then(|json| serde_json::from_slice::<Storage>(&json).ok())
    {
        Some(Storage { enabled: false, .. }) => return None,
        Some(Storage {
            storage_class_name, ..
        }) if !storage_class_name.is_empty() => return Some(storage_class_name),
        Some(_) => "has no storageClassName",
        None => r#"is not the base64 of {"enabled": true, "storageClassName": "NAME"}"#,
    };
    reader.warn(format!(
        "internal persistent storage is off: {STORAGE_VARIABLE} {problem}"
    ));
    None
}
