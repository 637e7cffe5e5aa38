//! The agent's own settings, as far as they matter to the NVCA routes.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Proposed;
use super::reader::{Error, Reader, Result};
use crate::object::Quantity;
use crate::policy::settings::{
    Attribute, Attributes, Enforced, Flag, Flags, Nvca, Parse, Unfollowed, parse_attribute,
    parse_flag,
};
use crate::policy::{ATTRIBUTES, FLAGS, unknown_name};

const DCGM_PORT: &str = "prometheus.io/port";

impl Nvca {
    pub(super) fn read(reader: &Reader, proposed: &Proposed) -> Result<Self> {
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
        let gpu_class = in_place_of(&proposed.kata_gpu_class, gpu_class);
        let non_gpu_class = reader.variable("NVCA_KATA_RUNTIME_CLASS_NON_GPU");
        let non_gpu_class = in_place_of(&proposed.kata_non_gpu_class, non_gpu_class);
        let storage = Storage::read(reader, proposed)?;

        let flags = Flags::read(reader, &proposed.flags)?;
        let signals_cordons = flags.given.is_on(Flag::NodeCordonSignal);
        Ok(Self {
            enabled: reader.switch("nvcaRoutes.enabled")?.unwrap_or(true) || proposed.serves_nvca,
            flags,
            attributes: Attributes::read(reader, &proposed.attributes)?,
            dcgm_annotations,
            dcgm_port,
            utils_resources: utils_resources(reader)?,
            storage_needs_metadata: storage.is_from_file,
            storage_class: storage.class,
            kata_gpu_class: gpu_class.unwrap_or("kata-qemu-nvidia-gpu").into(),
            kata_non_gpu_class: non_gpu_class.unwrap_or("kata-qemu").into(),
            unfollowed: Vec::from_iter(signals_cordons.then_some(Unfollowed::NodeCordonSignal)),
            dialect: Default::default(),
        })
    }
}

fn in_place_of<'a>(proposed: &'a Option<String>, variable: Option<&'a str>) -> Option<&'a str> {
    proposed
        .as_deref()
        .or(variable)
        .filter(|value| !value.is_empty())
}

/// An unknown name is no error, since a newer agent may know it. But a typo would turn a rule off.
fn warn_of_unknown(reader: &Reader, key: &str, entries: &[String], parse: Parse, known: &str) {
    for (name, _) in entries.iter().map(|entry| parse(entry)) {
        let Some(advice) =
            unknown_name(name, known).filter(|_| name != Flag::NodeCordonSignal.name())
        else {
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

impl Flags {
    fn read(reader: &Reader, proposed: &[String]) -> Result<Self> {
        let mut entries = reader.list("agent.featureFlags")?.unwrap_or_default();
        entries.extend_from_slice(proposed);
        warn_of_unknown(reader, "agent.featureFlags", &entries, parse_flag, FLAGS);

        let given = Flag::read(&entries);
        if given.is_on(Flag::HelmAllowCPUNodes) && given.is_on(Flag::HelmResourceConstraints) {
            let problem = "HelmAllowCPUNodes cannot be on with HelmResourceConstraints; add -HelmResourceConstraints";
            return Err(reader.error("agent.featureFlags", problem));
        }
        Ok(Self {
            uniform_instance_labels: given.is_on(Flag::UniformInstanceLabels),
            gx_cache: given.is_on(Flag::GXCache),
            byo_observability: given.is_on(Flag::BYOObservability),
            allow_cpu_nodes: given.is_on(Flag::HelmAllowCPUNodes),
            allow_api_access: given.is_on(Flag::AllowWorkloadKubernetesAPIAccess)
                || given.is_on(Flag::DynamoOperatorSupport),
            helm_rbac: given.is_on(Flag::HelmRBACEnforcement),
            helm_limits: Enforced {
                functions: given.is_on(Flag::EnforceHelmFunctionResourceLimits),
                tasks: given.is_on(Flag::EnforceHelmTaskResourceLimits),
            },
            container_limits: Enforced {
                functions: given.is_on(Flag::EnforceContainerFunctionResourceLimits),
                tasks: given.is_on(Flag::EnforceContainerTaskResourceLimits),
            },
            given,
        })
    }
}

impl Attributes {
    fn read(reader: &Reader, proposed: &[String]) -> Result<Self> {
        let mut entries = reader.list("cluster.attributes")?.unwrap_or_default();
        entries.extend_from_slice(proposed);
        warn_of_unknown(
            reader,
            "cluster.attributes",
            &entries,
            parse_attribute,
            ATTRIBUTES,
        );

        let given = Attribute::read(&entries);
        let attributes = Self {
            kata: given.is_on(Attribute::KataRuntimeIsolation),
            time_slicing: given.is_on(Attribute::TimeSlicingGPUEnabled),
            passthrough: given.is_on(Attribute::PassthroughGPUEnabled),
            host_isolation: given.is_on(Attribute::HostIsolation),
            account_isolation: given.is_on(Attribute::AccountIsolation),
            nvlink: given.is_on(Attribute::NVLinkOptimized),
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

/// Internal persistent storage, which is off without a class.
struct Storage {
    class: Option<String>,
    is_from_file: bool,
}

impl Storage {
    /// The file's class counts only without the variable, even if that turns storage off.
    fn read(reader: &Reader, proposed: &Proposed) -> Result<Self> {
        let in_file = reader.string("agent.internalPersistentStorage.storageClassName")?;
        let in_file = in_file
            .map(|class| class.trim().to_owned())
            .filter(|class| !class.is_empty());
        let (class, is_from_file) = match (
            proposed.storage_class.as_deref(),
            reader.variable(STORAGE_VARIABLE),
        ) {
            (Some(""), _) | (None, None) => (in_file.clone(), in_file.is_some()),
            (Some(class), _) => (Some(class.into()), false),
            (None, Some(variable)) => (class_in_variable(reader, variable), false),
        };
        Ok(Self {
            class,
            is_from_file,
        })
    }
}

fn class_in_variable(reader: &Reader, variable: &str) -> Option<String> {
    #[derive(Default, serde::Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Encoded {
        enabled: bool,
        storage_class_name: String,
    }

    let json = STANDARD.decode(String::from_iter(variable.split_whitespace()));
    let problem = match json
        .ok()
        .and_then(|json| serde_json::from_slice::<Encoded>(&json).ok())
    {
        Some(Encoded { enabled: false, .. }) => return None,
        Some(Encoded {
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
