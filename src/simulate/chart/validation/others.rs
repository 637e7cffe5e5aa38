//! What the API server demands of the standard kinds that run nothing.

use std::collections::BTreeSet;

use super::container::PROTOCOLS;
use super::{Faults, Field, Name, labels};
use crate::finding::Id;
use crate::object::Quantity;
use crate::simulate::chart::quotas::quantity;
use crate::simulate::chart::schema::from_base64;

const MAX_DATA_BYTES: usize = 1 << 20;
const JSON_KEY: &str = ".dockerconfigjson";

pub fn service(faults: &mut Faults, spec: &Field) {
    let kind = spec.get("type");
    faults.one_of(
        &kind,
        &["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"],
    );
    labels(faults, &spec.get("selector"));
    let ports = spec.get("ports");
    let is_headless = spec.value["clusterIP"] == "None";
    let opens_nodes = matches!(kind.text(), "NodePort" | "LoadBalancer");
    if kind.text() == "ExternalName" {
        faults.require(&spec.get("externalName"));
    } else if !is_headless {
        faults.require(&ports);
    } else if opens_nodes {
        faults.forbid(&spec.get("clusterIP"), "to be None with this type");
    }

    let has_several = ports.items().nth(1).is_some();
    let mut names = BTreeSet::new();
    let mut numbers = BTreeSet::new();
    for port in ports.items() {
        let name = port.get("name");
        if name.is_set() {
            faults.name(&name, Name::LABEL);
            faults.unique(&name, &mut names);
        } else if has_several {
            faults.add(
                Id::Required,
                &name,
                "is required among several ports",
                "name each port",
            );
        }
        let number = port.get("port");
        faults.port(&number);
        let protocol = port.get("protocol");
        faults.one_of(&protocol, &PROTOCOLS);
        let protocol = if protocol.is_set() {
            protocol.text()
        } else {
            "TCP"
        };
        if !numbers.insert((number.number(), protocol)) {
            faults.add(
                Id::Duplicate,
                &number,
                "is used twice",
                "change or remove one of the two",
            );
        }
        let target = port.get("targetPort");
        if target.is_set() && *target.value != 0 {
            faults.port_or_its_name(&target);
        }
        if matches!(kind.text(), "" | "ClusterIP") && port.get("nodePort").number() != 0 {
            faults.forbid(&port.get("nodePort"), "in a Service of type ClusterIP");
        }
    }
}

/// The keys and the size of a ConfigMap's or Secret's two maps, one of text and one of base64.
pub fn data(faults: &mut Faults, object: &Field, plain: &str, encoded: &str) {
    let plain = object.get(plain);
    let encoded = object.get(encoded);
    let mut size = 0;
    for (key, entry) in plain.entries() {
        faults.key(&entry, key, Name::DataKey);
        size += entry.text().len();
    }
    for (key, entry) in encoded
        .entries()
        .filter(|(key, _)| plain.value[key].is_null())
    {
        faults.key(&entry, key, Name::DataKey);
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

pub fn secret(faults: &mut Faults, secret: &Field) {
    data(faults, secret, "stringData", "data");
    let keys: &[_] = match secret.get("type").text() {
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/dockerconfigjson" => &[JSON_KEY],
        _ => &[],
    };
    for key in keys {
        let encoded = secret.get("data").get(key);
        let content = match secret.value["stringData"][key].as_str() {
            Some(text) => Some(text.into()),
            None => encoded.value.as_str().and_then(from_base64),
        };
        let Some(content) = content else {
            faults.require(&encoded);
            continue;
        };
        if *key == JSON_KEY && serde_json::from_slice::<serde::de::IgnoredAny>(&content).is_err() {
            faults.add(
                Id::SecretContent,
                &encoded,
                "does not hold JSON",
                "look for a value that is not set",
            );
        }
    }
}

pub fn claim(faults: &mut Faults, spec: &Field) {
    let modes = spec.get("accessModes");
    faults.require(&modes);
    for mode in modes.items() {
        faults.one_of(
            &mode,
            &[
                "ReadWriteOnce",
                "ReadOnlyMany",
                "ReadWriteMany",
                "ReadWriteOncePod",
            ],
        );
    }
    let storage = spec.get("resources").get("requests").get("storage");
    if quantity(storage.value) <= Some(Quantity::ZERO) {
        faults.add(
            Id::Required,
            &storage,
            "must be more than zero",
            "give the claim a size, like 10Gi",
        );
    }
}

pub fn role(faults: &mut Faults, role: &Field) {
    for rule in role.get("rules").items() {
        for list in ["apiGroups", "resources", "verbs"] {
            faults.require(&rule.get(list));
        }
        faults.forbid(&rule.get("nonResourceURLs"), "in a Role");
    }
}

pub fn binding(faults: &mut Faults, binding: &Field) {
    let mut reference = |field: &Field, kinds: &[&str]| {
        faults.require(&field.get("name"));
        faults.require(&field.get("kind"));
        faults.one_of(&field.get("kind"), kinds);
    };
    reference(&binding.get("roleRef"), &["Role", "ClusterRole"]);
    for subject in binding.get("subjects").items() {
        reference(&subject, &["ServiceAccount", "User", "Group"]);
    }
}
