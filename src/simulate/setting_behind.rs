//! Which setting an administrator would change to stop a rule.
use crate::admission::RuleName;
use crate::policy::METADATA_CONFIG_MAP;
use crate::policy::settings::{Attribute, Flag, Policy, attributes_on, flags_on};

pub fn setting_behind(rule: RuleName, settings: &Policy) -> String {
    use RuleName::*;

    let nvca = &settings.nvca;
    match rule {
        Metadata | Env | Identity | Scheduling | Storage => {
            format!("the ConfigMap {METADATA_CONFIG_MAP}")
        }
        Nvlink => Attribute::NVLinkOptimized.name().into(),
        SharedCluster => "nodes are labelled for functions".into(),
        UniformInstanceLabels => Flag::UniformInstanceLabels.name().into(),
        HostIsolation => Attribute::HostIsolation.name().into(),
        AccountIsolation => Attribute::AccountIsolation.name().into(),
        GpuEnforcement => {
            let on = attributes_on(&nvca.attributes).into_iter();
            let on = on.filter(|attribute| ABOUT_GPUS.contains(attribute));
            listed_or(on.map(Attribute::name), "the pod's annotation enforcements")
        }
        GuaranteedResources if nvca.attributes.kata => {
            Attribute::KataRuntimeIsolation.name().into()
        }
        GuaranteedResources => {
            let on = flags_on(&nvca.flags).into_iter();
            let on = on.filter(|flag| ABOUT_LIMITS.contains(flag));
            listed_or(on.map(Flag::name), "enforced limits")
        }
        AutomountToken => format!("{} is off", Flag::AllowWorkloadKubernetesAPIAccess.name()),
        Proxy => "proxy.source".into(),
        OfGuard(rule) => format!("guard.mode or guard.rules.{} is enforce", rule.name()),
        RestoreTolerations | NodeAffinity | HelmStorage | PersistentStorage | Defaults
        | GpuToleration | Limits | InstanceType | Backend | ProxySpec | Guard => "always on".into(),
    }
}

const ABOUT_GPUS: [Attribute; 3] = [
    Attribute::KataRuntimeIsolation,
    Attribute::PassthroughGPUEnabled,
    Attribute::TimeSlicingGPUEnabled,
];
const ABOUT_LIMITS: [Flag; 4] = [
    Flag::EnforceContainerFunctionResourceLimits,
    Flag::EnforceContainerTaskResourceLimits,
    Flag::EnforceHelmFunctionResourceLimits,
    Flag::EnforceHelmTaskResourceLimits,
];

fn listed_or(names: impl Iterator<Item = &'static str>, otherwise: &str) -> String {
    let names = Vec::from_iter(names);
    if names.is_empty() {
        otherwise.into()
    } else {
        names.join(", ")
    }
}
