//! What the API server demands of volumes and claims, and of references to a pod's own fields.

use std::collections::BTreeSet;

use super::metadata::{METADATA, SELECTOR};
use super::rule::Rule::*;
use super::rule::*;
use super::{Faults, Field, Name};
use crate::finding::Id;
use crate::object::Quantity;
use crate::simulate::chart::quotas::quantity;

pub const VOLUME: Table = &[
    ("name", All(&[Required, LABEL])),
    ("", Code(one_source)),
    ("configMap.name", Required),
    ("secret.secretName", Required),
    ("configMap|secret.items[]", Each(KEY_TO_PATH)),
    ("configMap|secret|projected|downwardAPI.defaultMode", MODE),
    ("downwardAPI.items[]", Each(OWN_FIELD)),
    ("projected.sources[]", Each(PROJECTION)),
    ("projected", Code(distinct_paths)),
    ("emptyDir.sizeLimit", Code(not_negative)),
    ("persistentVolumeClaim.claimName", Required),
    (
        "ephemeral.volumeClaimTemplate",
        All(&[Required, Each(CLAIM)]),
    ),
    ("ephemeral.volumeClaimTemplate.metadata", Each(METADATA)),
    (
        "ephemeral.volumeClaimTemplate.metadata.name|namespace",
        Forbidden,
    ),
    (
        "hostPath.path",
        All(&[Required, Form(Name::PathWithoutParent)]),
    ),
    (
        "hostPath.type",
        OneOf(&[
            "DirectoryOrCreate",
            "Directory",
            "FileOrCreate",
            "File",
            "Socket",
            "CharDevice",
            "BlockDevice",
        ]),
    ),
    ("nfs.server|path", Required),
    ("nfs.path", Form(Name::AbsolutePath)),
    ("flexVolume.driver", Required),
    (
        "csi.driver",
        Code(|faults, driver| {
            faults.name(
                driver,
                &driver.text().to_lowercase(),
                Name::Subdomain { longest: 63 },
            )
        }),
    ),
    ("csi.nodePublishSecretRef.name", All(&[Required, SUBDOMAIN])),
    ("gitRepo.repository", Required),
    ("awsElasticBlockStore.volumeID", Required),
    ("gcePersistentDisk.pdName", Required),
    ("azureFile.secretName|shareName", Required),
    ("cephfs.monitors", Required),
    ("iscsi.targetPortal|iqn", Required),
];

const MODE: Rule = Between(0, 0o777);
const FILE: Rule = All(&[Required, Form(Name::FileInVolume)]);
const KEY_TO_PATH: Table = &[("key", Required), ("path", FILE), ("mode", MODE)];

const PROJECTION: Table = &[
    (
        "",
        AtMostOne(&["secret", "configMap", "downwardAPI", "serviceAccountToken"]),
    ),
    ("secret|configMap.name", Required),
    ("secret|configMap.items[]", Each(KEY_TO_PATH)),
    ("downwardAPI.items[]", Each(OWN_FIELD)),
    ("serviceAccountToken.path", FILE),
    (
        "serviceAccountToken.expirationSeconds",
        Between(600, 1 << 32),
    ),
];

const OWN_FIELD: Table = &[
    ("path", FILE),
    ("mode", MODE),
    ("", ExactlyOne(&["fieldRef", "resourceFieldRef"])),
    ("fieldRef.apiVersion", OneOf(&["v1"])),
    ("fieldRef.fieldPath", Code(path_for_a_file)),
    ("resourceFieldRef", RESOURCE_REFERENCE),
    ("resourceFieldRef.containerName", Required),
];

pub const RESOURCE_REFERENCE: Rule = Code(|faults, reference| {
    const RESOURCE: Rule = OneOf(&[
        "limits.cpu",
        "limits.memory",
        "limits.ephemeral-storage",
        "requests.cpu",
        "requests.memory",
        "requests.ephemeral-storage",
    ]);
    let resource = reference.get("resource");
    let is_huge_pages = ["limits.hugepages-", "requests.hugepages-"]
        .iter()
        .any(|start| resource.text().starts_with(start));
    if reference.is_set() && !is_huge_pages {
        All(&[Required, RESOURCE]).check(faults, reference, &resource);
    }
    let allowed = match resource.text().ends_with(".cpu") {
        true => "1m 1",
        false => "1 1k 1M 1G 1T 1P 1E 1Ki 1Mi 1Gi 1Ti 1Pi 1Ei",
    };
    let divisor = reference.get("divisor");
    let amount = quantity(divisor.value).filter(|amount| !amount.is_zero());
    if amount.is_some() && allowed.split(' ').all(|one| one.parse().ok() != amount) {
        faults.add(
            Id::Unsupported,
            &divisor,
            "is not supported for this resource",
            &format!("use one of {allowed}"),
        );
    }
});

pub const CLAIM: Table = &[
    ("spec", Required),
    (
        "spec.accessModes",
        All(&[Required, Code(once_pod_stands_alone)]),
    ),
    (
        "spec.accessModes[]",
        OneOf(&[
            "ReadWriteOnce",
            "ReadOnlyMany",
            "ReadWriteMany",
            "ReadWriteOncePod",
        ]),
    ),
    ("spec", Code(size)),
    ("spec.storageClassName", SUBDOMAIN),
    (
        "spec.volumeMode",
        All(&[NOT_EMPTY, OneOf(&["Filesystem", "Block"])]),
    ),
    ("spec.selector", SELECTOR),
    ("spec.dataSourceRef.apiGroup", SUBDOMAIN),
    (
        "spec.dataSourceRef",
        Each(&[
            ("kind|name", Required),
            (
                "kind",
                If("apiGroup", UNSET, &OneOf(&["PersistentVolumeClaim"])),
            ),
        ]),
    ),
];

fn one_source(faults: &mut Faults, volume: &Field) {
    let sources = volume
        .entries()
        .filter(|(key, source)| *key != "name" && source.is_set());
    for (_, second) in sources.skip(1) {
        faults.add(
            Id::Forbidden,
            &second,
            "is not allowed beside another source of the volume",
            "remove it",
        );
    }
}

fn distinct_paths(faults: &mut Faults, projected: &Field) {
    let mut seen = BTreeSet::new();
    for path in projected.select("sources[].secret|configMap|downwardAPI.items[].path") {
        faults.unique(&path, path.value.to_string(), &mut seen);
    }
}

pub fn not_negative(faults: &mut Faults, amount: &Field) {
    if quantity(amount.value).is_some_and(|amount| amount < Quantity::ZERO) {
        faults.add(Id::Resources, amount, "is negative", "use 0 or more");
    }
}

fn path_for_a_file(faults: &mut Faults, path: &Field) {
    const PLAIN: Rule = OneOf(&[
        "metadata.name",
        "metadata.namespace",
        "metadata.uid",
        "metadata.labels",
        "metadata.annotations",
    ]);
    field_path(faults, path, &PLAIN);
}

/// `plain` says which paths may stand without a key.
pub fn field_path(faults: &mut Faults, path: &Field, plain: &Rule) {
    let keyed = path
        .text()
        .strip_suffix("']")
        .and_then(|start| start.split_once("['"));
    match keyed {
        Some(("metadata.labels", key)) => faults.name(path, key, Name::Key),
        Some(("metadata.annotations", key)) => faults.name(path, &key.to_lowercase(), Name::Key),
        _ if path.text().contains('[') => {
            faults.add(
                Id::Unsupported,
                path,
                "is not supported",
                "write metadata.labels['KEY'] or metadata.annotations['KEY'], with the quotes",
            );
        }
        _ => {
            Required.check(faults, path, path);
            plain.check(faults, path, path);
        }
    }
}

fn once_pod_stands_alone(faults: &mut Faults, modes: &Field) {
    let modes_set = BTreeSet::from_iter(modes.items().map(|mode| mode.text()));
    if modes_set.contains("ReadWriteOncePod") && modes_set.len() > 1 {
        faults.add(
            Id::Forbidden,
            modes,
            "has ReadWriteOncePod beside another mode",
            "keep one of them",
        );
    }
}

fn size(faults: &mut Faults, spec: &Field) {
    let storage = spec.get("resources").get("requests").get("storage");
    if spec.is_set() && quantity(storage.value) <= Some(Quantity::ZERO) {
        faults.add(
            Id::Required,
            &storage,
            "must be more than zero",
            "give the claim a size, like 10Gi",
        );
    }
}
