//! What runs, but probably not as its author meant.

use super::Faults;
use super::spec::{Field, Spec};
use crate::policy::settings::{Attribute, parse_attribute, parse_flag};
use crate::text::{clip, nearest};

const KEYS: &str = "version nvcaImageConfig accountConfig clusterConfig featureGate oauthConfig ssaConfig icmsConfig \
    vaultConfig webhookConfig agentConfig imageCredentialHelper sharedStorageImage otelCollector clusterSource overrides";

pub const ATTRIBUTES: &str = "AccountIsolation HostIsolation KataRuntimeIsolation NVLinkOptimized \
    OVCSecurityEnforcements PassthroughGPUEnabled TimeSlicingGPUEnabled";

pub const FLAGS: &str = "AckTaskRequestAfterPodsScheduled AllowWorkloadKubernetesAPIAccess AutoPurgeDegradedWorkers \
    BinPackTenantWorkloads BYOObservability BYOOFluentBit CachingSupport ClientMetrics ClusterTargeting \
    CordonAndDrainMaintenance CordonMaintenance CountAllWorkerRestarts \
    DynamicGPUDiscovery DynamoOperatorSupport \
    EnforceContainerFunctionResourceLimits EnforceContainerTaskResourceLimits EnforceHelmFunctionResourceLimits \
    EnforceHelmTaskResourceLimits GracefulNoGPU GXCache HelmAllowCPUNodes HelmCustomAnnotations \
    HelmInternalPersistentStorage HelmModelCaching InstancePodCacheReads ModelCacheEncryption \
    HelmPostRender HelmRBACEnforcement HelmResourceConstraints HelmSharedStorage \
    InfraResourceOverhead KAIScheduler LogPosting LowLatencyStreaming MaxSQSBatchPull MiniServiceRevisionHistory \
    MultiNodeWorkloads MultipleGPUTypesAllowed NVCA2.0 NVMeshEncryption NvSnapCheckpointRestore \
    PeriodicInstanceStatusUpdate PVCRebind SelfHosted UniformInstanceLabels UseFunctionDeploymentStages \
    UseFunctionTranslator";

const URLS: [&str; 9] = [
    "icmsConfig.icmsServiceURL",
    "icmsConfig.tokenURL",
    "icmsConfig.awsEndpointURL",
    "oauthConfig.tokenURL",
    "oauthConfig.publicKeysetEndpoint",
    "vaultConfig.address",
    "clusterConfig.miniService.helmReValServiceURL",
    "clusterConfig.fndService.serviceURL",
    "agentConfig.natsURL",
];

const IMAGES: [&str; 5] = [
    "nvcaImageConfig",
    "webhookConfig.imageConfig",
    "imageCredentialHelper.imageConfig",
    "otelCollector.imageConfig",
    "sharedStorageImage",
];

pub fn collect(spec: &Spec) -> Faults {
    let mut advice = Faults::new();
    for layer in &spec.layers {
        let is_key = |key: &&str| KEYS.split(' ').any(|known| known.eq_ignore_ascii_case(key));
        let keys = layer
            .value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key.as_str());
        advice.extend(unknown(layer, keys.filter(|key| !is_key(key)), KEYS));
    }
    let flags = spec.get("featureGate.values");
    let attributes = spec.get("clusterConfig.attributes");
    advice.extend(unknown(
        &flags,
        flags.texts().into_iter().map(|flag| parse_flag(flag).0),
        FLAGS,
    ));
    advice.extend(unknown(
        &attributes,
        attributes
            .texts()
            .into_iter()
            .map(|entry| parse_attribute(entry).0),
        ATTRIBUTES,
    ));
    let source = spec.get("clusterSource");
    advice.extend(unknown(
        &source,
        [source.text()].into_iter(),
        "ngc-managed helm-managed self-hosted",
    ));

    for field in URLS.map(|path| spec.get(path)) {
        if !field.text().is_empty()
            && !url::Url::parse(field.text()).is_ok_and(|url| url.has_host())
        {
            advice.push(field.fault("is not a URL; write it as https://host/path"));
        }
    }
    for tag in IMAGES.map(|image| spec.get(&format!("{image}.tag"))) {
        if tag.text().starts_with("sha256:") {
            advice.push(
                tag.fault("is a digest, which the operator may not take; write TAG@sha256:DIGEST"),
            );
        }
    }
    if spec.attribute(Attribute::KataRuntimeIsolation)
        && spec.attribute(Attribute::PassthroughGPUEnabled)
    {
        advice.push(attributes.fault(
            "KataRuntimeIsolation already passes GPUs through; remove PassthroughGPUEnabled",
        ));
    }
    let cert_manager = spec.get("webhookConfig.certManager");
    if !cert_manager.is_empty() {
        advice.push(
            cert_manager.fault("released operators ignore it and make their own certificate"),
        );
    }
    advice
}

fn unknown<'a>(field: &Field, names: impl Iterator<Item = &'a str>, known: &str) -> Faults {
    // The API server passes on only the first few kilobytes of warnings.
    names
        .filter_map(|name| unknown_name(name, known))
        .take(32)
        .map(|advice| field.fault(advice))
        .collect()
}

/// What to say about a name that is not among the `known` ones, which spaces separate.
pub fn unknown_name(name: &str, known: &str) -> Option<String> {
    if name.is_empty() || known.split(' ').any(|known| known == name) {
        return None;
    }
    Some(format!(
        "{:?} is unknown; did you mean {}?",
        clip(name, 60),
        nearest(name, known.split(' '))?
    ))
}
