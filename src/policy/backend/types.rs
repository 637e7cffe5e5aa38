//! The type of each field that the rules know. The operator cannot even decode a spec that gets one wrong.

use serde_json::Value as Json;

use super::Faults;
use super::spec::{Field, Spec};
use crate::object::Quantity;
use crate::text::clip;

#[derive(Clone, Copy)]
enum Type {
    Section,
    Text,
    Texts,
    Switch,
    Port,
    Count,
    Nanoseconds,
    Quantity,
    Quantities,
    Resources,
}

/// Each section, and the type of some of its keys.
const FIELDS: &[(&str, Type, &[&str])] = &[
    ("", Type::Text, &["version", "clusterSource"]),
    (
        "",
        Type::Section,
        &[
            "accountConfig",
            "imageCredentialHelper",
            "sharedStorageImage",
            "otelCollector",
        ],
    ),
    (
        "nvcaImageConfig",
        Type::Text,
        &["repository", "tag", "pullPolicy"],
    ),
    (
        "clusterConfig",
        Type::Text,
        &[
            "clusterID",
            "clusterGroupID",
            "logLevel",
            "serviceAddr",
            "adminAddr",
        ],
    ),
    (
        "clusterConfig",
        Type::Text,
        &[
            "systemNamespace",
            "requestsNamespace",
            "backendType",
            "cloudProvider",
        ],
    ),
    (
        "clusterConfig",
        Type::Texts,
        &["attributes", "k8sClusterNetworkCIDRs"],
    ),
    (
        "clusterConfig.gpuDiscovery.static",
        Type::Count,
        &["allocatedGPUCapacity"],
    ),
    (
        "clusterConfig.gpuDiscovery.static",
        Type::Text,
        &["gpuConfig"],
    ),
    (
        "clusterConfig.miniService",
        Type::Quantity,
        &["cacheDirSize"],
    ),
    ("featureGate", Type::Texts, &["values"]),
    ("featureGate.sharedStorage", Type::Section, &["server"]),
    (
        "featureGate.internalPersistentStorage",
        Type::Switch,
        &["enabled"],
    ),
    (
        "featureGate.internalPersistentStorage",
        Type::Text,
        &["storageClassName"],
    ),
    (
        "featureGate.internalPersistentStorage.resourceQuota",
        Type::Quantities,
        &["hard"],
    ),
    (
        "featureGate.otelConfig",
        Type::Text,
        &["accessToken", "endpoint"],
    ),
    ("oauthConfig", Type::Text, &["clientID", "clientSecretKey"]),
    ("ssaConfig", Type::Text, &["clientID", "clientSecretKey"]),
    ("icmsConfig", Type::Text, &["icmsServiceURL"]),
    ("vaultConfig", Type::Switch, &["enabled"]),
    ("webhookConfig", Type::Port, &["listenPort", "servicePort"]),
    (
        "webhookConfig.imageConfig",
        Type::Text,
        &["repository", "tag", "pullPolicy"],
    ),
    (
        "agentConfig",
        Type::Resources,
        &[
            "agentResources",
            "webhookResources",
            "otelCollectorResources",
            "byooResources",
        ],
    ),
    (
        "agentConfig",
        Type::Nanoseconds,
        &["workerDegradationPeriod"],
    ),
    ("agentConfig", Type::Switch, &["cacheMountOptionsEnabled"]),
    ("agentConfig", Type::Text, &["cacheMountOptions"]),
];

pub fn check(spec: &Spec) -> Faults {
    let mut faults = Faults::new();
    for layer in &spec.layers {
        // The operator does not decode ssaConfig unless it needs it.
        for (section, kind, keys) in FIELDS
            .iter()
            .filter(|(section, ..)| *section != "ssaConfig" || layer.uses_legacy_oauth())
        {
            let mut field = layer.clone();
            expect(&field, Type::Section, &mut faults);
            for step in section.split_terminator('.') {
                field = field.child(step);
                expect(&field, Type::Section, &mut faults);
            }
            keys.iter()
                .for_each(|key| expect(&field.child(key), *kind, &mut faults));
        }
    }
    // A section is looked at once for each group of its keys.
    faults.sort_by(|one, other| one.path.cmp(&other.path));
    faults.dedup();
    faults
}

fn expect(field: &Field, kind: Type, faults: &mut Faults) {
    let value = field.value;
    let (fits, expected) = match kind {
        _ if value.is_null() => return,
        Type::Section | Type::Resources | Type::Quantities => (value.is_object(), "an object"),
        Type::Text => (value.is_string(), "a string; put it in quotes"),
        Type::Texts => (
            value
                .as_array()
                .is_some_and(|list| list.iter().all(|v| v.is_string() || v.is_null())),
            "a list of strings",
        ),
        Type::Switch => (value.is_boolean(), "true or false, without quotes"),
        Type::Port => (
            value
                .as_i64()
                .is_some_and(|port| i32::try_from(port).is_ok()),
            "a port number, without quotes",
        ),
        Type::Count => (value.is_u64(), "a whole number above 0, without quotes"),
        Type::Nanoseconds => (
            value.is_i64(),
            "a whole number of nanoseconds, such as 1800000000000 for 30m",
        ),
        Type::Quantity => (is_quantity(value), "a quantity such as 2, 500m or 4Gi"),
    };
    match kind {
        _ if !fits => faults.push(field.fault(format_args!("must be {expected}"))),
        Type::Resources => ["limits", "requests"]
            .into_iter()
            .for_each(|list| expect(&field.child(list), Type::Quantities, faults)),
        Type::Quantities => {
            for (name, value) in value.as_object().into_iter().flatten() {
                expect(
                    &Field {
                        path: format!("{}.{}", field.path, clip(name, 64)),
                        value,
                    },
                    Type::Quantity,
                    faults,
                );
            }
        }
        _ => {}
    }
}

fn is_quantity(value: &Json) -> bool {
    value.is_number()
        || value
            .as_str()
            .is_some_and(|text| text.parse::<Quantity>().is_ok())
}
