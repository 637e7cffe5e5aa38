//! What the API server demands of the standard kinds that run nothing.

use std::collections::BTreeSet;

use super::metadata::LABELS;
use super::rule::Rule::*;
use super::rule::Test::*;
use super::rule::*;
use super::{Faults, Field, Name};
use crate::finding::Id;
use crate::simulate::chart::schema::from_base64;

const MAX_DATA_BYTES: usize = 1 << 20;
const RBAC: &str = "rbac.authorization.k8s.io";
const INSIDE_ONLY: Test = Is(&["", "ClusterIP"]);
const NO_BALANCER: Test = IsNot(&["LoadBalancer"]);
const EXTERNAL_NAME: Test = Is(&["ExternalName"]);

pub const SERVICE: Table = &[("spec", All(&[Required, Each(SERVICE_SPEC)]))];

const SERVICE_SPEC: Table = &[
    (
        "type",
        OneOf(&["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]),
    ),
    ("selector", LABELS),
    (
        "externalName",
        If("type", EXTERNAL_NAME, &All(&[Required, Form(Name::Host)])),
    ),
    (
        "clusterIP|ipFamilies|ipFamilyPolicy",
        If("type", EXTERNAL_NAME, &Forbidden),
    ),
    (
        "clusterIP",
        If("clusterIP", IsNot(&["None"]), &Code(cluster_address)),
    ),
    (
        "type",
        If("clusterIP", Is(&["None"]), &OneOf(&["ClusterIP"])),
    ),
    (
        "ports",
        If(
            "type",
            IsNot(&["ExternalName"]),
            &If("clusterIP", IsNot(&["None"]), &Required),
        ),
    ),
    ("ports[].name", LABEL),
    ("", Unique("ports[].name")),
    ("ports[].port", PORT),
    ("ports[].protocol", PROTOCOL),
    ("ports[].appProtocol", All(&[NOT_EMPTY, KEY])),
    ("ports[].nodePort", Between(0, 65535)),
    ("ports[].nodePort", If("type", INSIDE_ONLY, &Code(not_zero))),
    ("ports", Code(ports)),
    ("sessionAffinity", OneOf(&["None", "ClientIP"])),
    (
        "sessionAffinityConfig.clientIP.timeoutSeconds",
        If("sessionAffinity", Is(&["ClientIP"]), &Between(1, 86400)),
    ),
    ("externalIPs[]", Form(Name::Address)),
    (
        "externalTrafficPolicy|internalTrafficPolicy",
        OneOf(&["Cluster", "Local"]),
    ),
    (
        "externalTrafficPolicy",
        If(
            "externalIPs",
            UNSET,
            &If("type", IsNot(&["NodePort", "LoadBalancer"]), &Forbidden),
        ),
    ),
    (
        "ipFamilyPolicy",
        OneOf(&["SingleStack", "PreferDualStack", "RequireDualStack"]),
    ),
    ("ipFamilies[]", OneOf(&["IPv4", "IPv6"])),
    ("", All(&[Unique("ipFamilies[]"), Unique("clusterIPs[]")])),
    (
        "clusterIPs[]",
        If("clusterIP", Is(&["None"]), &OneOf(&["None"])),
    ),
    ("clusterIPs", If("clusterIP", UNSET, &Forbidden)),
    (
        "internalTrafficPolicy|ipFamilyPolicy|trafficDistribution|loadBalancerClass",
        NOT_EMPTY,
    ),
    (
        "trafficDistribution",
        OneOf(&["PreferClose", "PreferSameZone", "PreferSameNode"]),
    ),
    (
        "loadBalancerSourceRanges|loadBalancerClass|allocateLoadBalancerNodePorts",
        If("type", NO_BALANCER, &Forbidden),
    ),
    ("loadBalancerSourceRanges[]", Form(Name::Network)),
    ("loadBalancerClass", KEY),
    (
        "healthCheckNodePort",
        If("type", NO_BALANCER, &Code(not_zero)),
    ),
    (
        "healthCheckNodePort",
        If("externalTrafficPolicy", IsNot(&["Local"]), &Code(not_zero)),
    ),
];

pub const CONFIG_MAP: Table = &[("", Code(config_map))];
pub const SECRET: Table = &[("", Code(secret))];
pub const ROLE: Table = &[
    ("rules[].apiGroups|resources|verbs", Required),
    ("rules[].nonResourceURLs", Forbidden),
];

pub const BINDING: Table = &[
    ("roleRef", Required),
    ("roleRef.name", All(&[Required, Form(Name::PathSegment)])),
    (
        "roleRef.kind",
        All(&[Required, OneOf(&["Role", "ClusterRole"])]),
    ),
    ("roleRef.apiGroup", OneOf(&[RBAC])),
    (
        "subjects[]",
        Each(&[
            (
                "name",
                All(&[Required, If("kind", Is(&["ServiceAccount"]), &SUBDOMAIN)]),
            ),
            (
                "kind",
                All(&[Required, OneOf(&["ServiceAccount", "User", "Group"])]),
            ),
            (
                "apiGroup",
                All(&[
                    OneOf(&[RBAC]),
                    If("kind", Is(&["ServiceAccount"]), &Forbidden),
                ]),
            ),
        ]),
    ),
];

fn cluster_address(faults: &mut Faults, address: &Field) {
    if address.is_set() && !Name::Address.accepts(address.text()) {
        faults.add(
            Id::BadName,
            address,
            "is no address",
            "write None, with a capital, or leave it out",
        );
    }
}

fn not_zero(faults: &mut Faults, number: &Field) {
    if number.number() != 0 {
        Forbidden.check(faults, number, number);
    }
}

fn ports(faults: &mut Faults, ports: &Field) {
    let has_several = ports.items().nth(1).is_some();
    let mut numbers = BTreeSet::new();
    for port in ports.items() {
        let name = port.get("name");
        if has_several && !name.is_set() {
            faults.add(
                Id::Required,
                &name,
                "is required among several ports",
                "name each port",
            );
        }
        let protocol = port.value["protocol"]
            .as_str()
            .filter(|name| !name.is_empty())
            .unwrap_or("TCP");
        let number = port.get("port");
        faults.unique(
            &number,
            format!("{}/{protocol}", number.number()),
            &mut numbers,
        );
        let target = port.get("targetPort");
        if target.is_set() && *target.value != 0 {
            PORT_OR_ITS_NAME.check(faults, &port, &target);
        }
    }
}

/// The keys and the size of a ConfigMap's or Secret's two maps, one of text and one of base64.
fn data(faults: &mut Faults, object: &Field, plain: &str, encoded: &str) {
    let plain = object.get(plain);
    let encoded = object.get(encoded);
    let mut size = 0;
    for (key, entry) in plain.entries() {
        faults.name(&entry, key, Name::DataKey);
        size += entry.text().len();
    }
    for (key, entry) in encoded
        .entries()
        .filter(|(key, _)| plain.value[key].is_null())
    {
        faults.name(&entry, key, Name::DataKey);
        size += from_base64(entry.text()).map_or(0, |bytes| bytes.len());
    }
    if size > MAX_DATA_BYTES {
        faults.add(
            Id::ObjectSize,
            &object.get("data"),
            "takes more than 1 MiB",
            "split it",
        );
    }
}

fn config_map(faults: &mut Faults, map: &Field) {
    data(faults, map, "data", "binaryData");
    let binary = map.get("binaryData");
    for (_, entry) in binary
        .entries()
        .filter(|(key, _)| !map.value["data"][key].is_null())
    {
        faults.add(
            Id::Duplicate,
            &entry,
            "is a key of data too",
            "change or remove one of the two",
        );
    }
}

fn secret(faults: &mut Faults, secret: &Field) {
    data(faults, secret, "stringData", "data");
    let content = |key: &str| match secret.value["stringData"][key].as_str() {
        Some(text) => Some(Vec::from(text)),
        None => secret.value["data"][key].as_str().and_then(from_base64),
    };
    let keys: &[_] = match secret.get("type").text() {
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
        "kubernetes.io/dockercfg" => &[".dockercfg"],
        "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
        "kubernetes.io/basic-auth" if content("password").is_none() => &["username"],
        "kubernetes.io/service-account-token" => {
            let account = secret
                .get("metadata")
                .get("annotations")
                .get("kubernetes.io/service-account.name");
            return Required.check(faults, secret, &account);
        }
        _ => &[],
    };
    for key in keys {
        let is_json = |bytes: &[u8]| serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok();
        let (id, message) = match content(key) {
            None => (Id::Required, "is required in a Secret of this type"),
            Some(bytes) if key.starts_with(".docker") && !is_json(&bytes) => {
                (Id::SecretContent, "does not hold JSON")
            }
            Some(bytes) if key.starts_with("ssh") && bytes.is_empty() => {
                (Id::SecretContent, "is empty")
            }
            Some(_) => continue,
        };
        faults.add(
            id,
            &secret.get("data").get(key),
            message,
            "set it, and look for a value that is not set",
        );
    }
}
