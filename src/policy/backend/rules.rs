//! Specs that decode but do not run. No message quotes a value, which may be a secret.

use super::Faults;
use super::spec::{CORDON, CORDON_AND_DRAIN, Spec};
use crate::address::Address;
use crate::policy::settings::LOG_LEVELS;
use crate::policy::settings::{Attribute, Flag};
use crate::text::is_dns_label;

struct Rules<'a> {
    spec: &'a Spec<'a>,
    faults: Faults,
}

impl Rules<'_> {
    fn fault_if(&mut self, broken: bool, path: &str, fix: &str) {
        if broken {
            self.faults.push(self.spec.get(path).fault(fix));
        }
    }

    fn require_if(&mut self, needed: bool, path: &str, fix: &str) {
        self.fault_if(needed && self.spec.get(path).is_empty(), path, fix);
    }

    fn empty_or(&mut self, path: &str, fits: impl Fn(&str) -> bool, fix: &str) {
        let text = self.spec.get(path).text();
        self.fault_if(!text.is_empty() && !fits(text), path, fix);
    }
}

const STATIC_GPUS: &str = "clusterConfig.gpuDiscovery.static";

pub fn operator_fails(spec: &Spec) -> Faults {
    let mut rules = Rules {
        spec,
        faults: Faults::new(),
    };
    let set = |path| !spec.get(path).is_empty();
    let is_true = |path| spec.get(path).is_true();
    let source = spec.get("clusterSource").text();

    rules.require_if(true, "version", "set it to the agent's version");
    let has_client = set("oauthConfig.clientID");
    let vault = is_true("vaultConfig.enabled");
    let secret = "oauthConfig.clientSecretKey";
    rules.fault_if(
        has_client && vault && set(secret),
        secret,
        "remove it, or turn vaultConfig.enabled off",
    );
    rules.require_if(
        has_client && !vault,
        secret,
        "set it, or turn vaultConfig.enabled on",
    );
    rules.require_if(
        set(STATIC_GPUS),
        &format!("{STATIC_GPUS}.allocatedGPUCapacity"),
        "set it above 0, or remove static",
    );
    for id in ["clusterConfig.clusterID", "clusterConfig.clusterGroupID"] {
        rules.require_if(
            source == "self-hosted",
            id,
            "set it; a self-hosted cluster needs it",
        );
    }
    let is_level = |text: &str| {
        LOG_LEVELS
            .iter()
            .any(|(level, _)| level.eq_ignore_ascii_case(text))
    };
    rules.empty_or(
        "clusterConfig.logLevel",
        is_level,
        "write trace, debug, info, warn, error, fatal or panic",
    );
    for address in ["clusterConfig.serviceAddr", "clusterConfig.adminAddr"] {
        rules.empty_or(
            address,
            |text| Address::parse(text).is_some(),
            "write [host]:port, such as :8000",
        );
    }
    for namespace in [
        "clusterConfig.systemNamespace",
        "clusterConfig.requestsNamespace",
    ] {
        rules.empty_or(
            namespace,
            is_dns_label,
            "write a namespace's name: at most 63 lower-case letters, digits and -",
        );
    }
    rules.require_if(
        set("featureGate.sharedStorage"),
        "featureGate.sharedStorage.server",
        "add it, or remove sharedStorage",
    );
    rules.require_if(
        is_true("featureGate.internalPersistentStorage.enabled"),
        "featureGate.internalPersistentStorage.storageClassName",
        "name a storage class, or turn enabled off",
    );
    rules.require_if(
        set("featureGate.otelConfig.accessToken"),
        "featureGate.otelConfig.endpoint",
        "set it, or remove accessToken",
    );
    rules.require_if(
        is_true("agentConfig.cacheMountOptionsEnabled") && source == "ngc-managed",
        "agentConfig.cacheMountOptions",
        "set it, or turn cacheMountOptionsEnabled off",
    );

    let port = |path| {
        spec.get(path)
            .value
            .as_i64()
            .filter(|port| *port != 0)
            .unwrap_or(8443)
    };
    for path in ["webhookConfig.listenPort", "webhookConfig.servicePort"] {
        rules.fault_if(
            !(1..=65535).contains(&port(path)),
            path,
            "write a port up to 65535, or 0 for 8443",
        );
    }
    let agent_port = Address::parse(spec.get("clusterConfig.serviceAddr").text())
        .map_or(8000, |address| address.port);
    let fix = format!("pick another port; {agent_port} is that of clusterConfig.serviceAddr");
    rules.fault_if(
        port("webhookConfig.servicePort") == i64::from(agent_port),
        "webhookConfig.servicePort",
        &fix,
    );
    for policy in [
        "nvcaImageConfig.pullPolicy",
        "webhookConfig.imageConfig.pullPolicy",
    ] {
        rules.empty_or(
            policy,
            |text| matches!(text, "Always" | "IfNotPresent" | "Never"),
            "write Always, IfNotPresent or Never",
        );
    }
    rules.faults
}

/// This version of the agent fails; another, or an override elsewhere, may not.
pub fn agent_fails(spec: &Spec) -> Faults {
    let mut rules = Rules {
        spec,
        faults: Faults::new(),
    };
    let given = Flag::read(&spec.flags());
    let flags = "featureGate.values";
    let attributes = "clusterConfig.attributes";
    let provider = spec.get("clusterConfig.cloudProvider").text();

    rules.fault_if(
        given.is_on(Flag::HelmAllowCPUNodes) && given.is_on(Flag::HelmResourceConstraints),
        flags,
        "HelmAllowCPUNodes needs -HelmResourceConstraints",
    );
    rules.fault_if(
        given.is_on(Flag::CordonMaintenance) && given.is_on(Flag::CordonAndDrainMaintenance),
        flags,
        &format!("keep only one of {CORDON} and {CORDON_AND_DRAIN}"),
    );
    if spec.attribute(Attribute::HostIsolation) {
        rules.fault_if(
            spec.attribute(Attribute::AccountIsolation),
            attributes,
            "keep only one of HostIsolation and AccountIsolation",
        );
        let needs_kata = provider == "ON-PREM" && !spec.attribute(Attribute::KataRuntimeIsolation);
        rules.fault_if(
            needs_kata,
            attributes,
            "HostIsolation needs KataRuntimeIsolation on an ON-PREM cluster",
        );
        let unprotected = given.is_on(Flag::CachingSupport)
            && !(given.is_on(Flag::NVMeshEncryption) && given.is_on(Flag::HelmPostRender));
        rules.fault_if(
            unprotected,
            attributes,
            "HostIsolation with CachingSupport needs the flags NVMeshEncryption and HelmPostRender",
        );
    }
    rules.require_if(
        true,
        "icmsConfig.icmsServiceURL",
        "set it to the URL of ICMS",
    );
    rules.empty_or(
        "clusterConfig.backendType",
        |text| text.eq_ignore_ascii_case("k8s"),
        "write k8s, or remove it",
    );
    let providers = ["ON-PREM", "AWS", "GCP", "OCI", "AZURE", "DGX-CLOUD", "NCP"];
    let unknown = spec.get(STATIC_GPUS).is_empty()
        && !providers
            .iter()
            .any(|known| known.eq_ignore_ascii_case(provider));
    rules.fault_if(
        unknown,
        "clusterConfig.cloudProvider",
        &format!("write one of {}", providers.join(", ")),
    );
    let networks = "clusterConfig.k8sClusterNetworkCIDRs";
    let narrow = spec.get(networks).texts().iter().all(|text| {
        text.parse::<ipnet::Ipv4Net>()
            .is_ok_and(|net| net.prefix_len() > 0)
    });
    let checked = spec.get("clusterSource").text() != "self-hosted";
    rules.fault_if(
        checked && !narrow,
        networks,
        "list IPv4 ranges narrower than /0, such as 10.0.0.0/8",
    );
    let is_list =
        |text: &str| serde_json::from_str::<Option<Vec<serde::de::IgnoredAny>>>(text).is_ok();
    rules.empty_or(
        &format!("{STATIC_GPUS}.gpuConfig"),
        is_list,
        "write a JSON list",
    );
    rules.faults
}
