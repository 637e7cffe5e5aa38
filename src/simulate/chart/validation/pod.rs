//! What the API server demands of a pod spec, apart from each container.

use std::collections::BTreeSet;

use super::{Faults, Field, Name, container, labels};

/// The sources of a volume that need a field, with that field.
const REQUIRED_IN_SOURCE: [(&str, &str); 4] = [
    ("configMap", "name"),
    ("secret", "secretName"),
    ("persistentVolumeClaim", "claimName"),
    ("hostPath", "path"),
];

/// `claims` are the volumes that a StatefulSet adds to its pods.
pub fn check<'a>(faults: &mut Faults, spec: &Field<'a>, claims: &[&'a str]) {
    let mut volumes = BTreeSet::new();
    for volume in spec.get("volumes").items() {
        faults.name(&volume.get("name"), Name::LABEL);
        faults.unique(&volume.get("name"), &mut volumes);
        source(faults, &volume);
    }
    volumes.extend(claims);

    faults.require(&spec.get("containers"));
    let mut names = BTreeSet::new();
    for list in ["containers", "initContainers"] {
        for container in spec.get(list).items() {
            faults.name(&container.get("name"), Name::LABEL);
            faults.unique(&container.get("name"), &mut names);
            container::check(faults, &container, spec, &volumes);
        }
    }
    for container in spec.get("initContainers").items() {
        if container.value["restartPolicy"] != "Always" {
            for field in container::PROBES.into_iter().chain(["lifecycle"]) {
                faults.forbid(
                    &container.get(field),
                    "in an init container that is no sidecar",
                );
            }
        }
    }
    faults.forbid(&spec.get("ephemeralContainers"), "in a new pod");

    faults.one_of(
        &spec.get("restartPolicy"),
        &["Always", "OnFailure", "Never"],
    );
    let dns_policies = ["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"];
    faults.one_of(&spec.get("dnsPolicy"), &dns_policies);
    labels(faults, &spec.get("nodeSelector"));
    for (field, form) in [
        ("serviceAccountName", Name::SUBDOMAIN),
        ("hostname", Name::LABEL),
        ("subdomain", Name::LABEL),
    ] {
        if spec.get(field).is_set() {
            faults.name(&spec.get(field), form);
        }
    }
    for toleration in spec.get("tolerations").items() {
        if toleration.value["operator"] == "Exists" {
            faults.forbid(&toleration.get("value"), "with the operator Exists");
        } else {
            faults.require(&toleration.get("key"));
        }
        faults.one_of(
            &toleration.get("effect"),
            &["NoSchedule", "PreferNoSchedule", "NoExecute"],
        );
    }
}

fn source(faults: &mut Faults, volume: &Field) {
    let sources = volume.entries().filter(|(key, _)| *key != "name");
    for (_, second) in sources.skip(1) {
        faults.forbid(&second, "beside another source of the volume");
    }
    for (source, field) in REQUIRED_IN_SOURCE {
        if volume.get(source).is_set() {
            faults.require(&volume.get(source).get(field));
        }
    }
}
