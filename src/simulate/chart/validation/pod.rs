//! What the API server demands of a pod spec, and of how its containers fit it.

use std::collections::BTreeSet;

use super::container::{CONTAINER, SECURITY, USER_ID};
use super::rule::Rule::*;
use super::rule::Test::*;
use super::rule::*;
use super::scheduling::SCHEDULING;
use super::volumes::VOLUME;
use super::{Faults, Field, Name};
use crate::finding::Id;
use crate::text::clip;

const CONTAINERS: &str = "containers|initContainers[]";

pub const POD: Table = &[
    ("spec", All(&[Required, Each(POD_SPEC)])),
    (
        "spec",
        Code(|faults, spec| mounts(faults, spec, BTreeSet::new())),
    ),
];

/// Its mounts are left to [`mounts`].
pub const POD_SPEC: Table = &[
    ("containers", Required),
    (CONTAINERS, Each(CONTAINER)),
    ("", Unique("containers|initContainers[].name")),
    (
        "initContainers[]",
        Each(&[(
            "livenessProbe|readinessProbe|startupProbe|lifecycle",
            If("restartPolicy", IsNot(&["Always"]), &Forbidden),
        )]),
    ),
    ("", Code(own_restart_policies)),
    ("", Code(sleeps)),
    ("", Code(host_ports)),
    ("ephemeralContainers", Forbidden),
    ("volumes[]", Each(VOLUME)),
    ("", Unique("volumes[].name")),
    ("resourceClaims[].name", All(&[Required, LABEL])),
    (
        "resourceClaims[]",
        ExactlyOne(&["resourceClaimName", "resourceClaimTemplateName"]),
    ),
    (
        "resourceClaims[].resourceClaimName|resourceClaimTemplateName",
        SUBDOMAIN,
    ),
    ("", Unique("resourceClaims[].name")),
    ("", Code(claims)),
    ("", Code(devices)),
    ("", Each(SCHEDULING)),
    ("restartPolicy", OneOf(&["Always", "OnFailure", "Never"])),
    ("activeDeadlineSeconds", Between(1, i32::MAX as i64)),
    ("readinessGates[].conditionType", All(&[Required, KEY])),
    ("os.name", All(&[Required, OneOf(&["linux", "windows"])])),
    ("serviceAccountName", SUBDOMAIN),
    ("hostname|subdomain", LABEL),
    ("hostAliases[].ip", All(&[Required, Form(Name::Address)])),
    ("hostAliases[].hostnames[]", SUBDOMAIN),
    (
        "dnsPolicy",
        OneOf(&["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"]),
    ),
    (
        "dnsConfig",
        If(
            "dnsPolicy",
            Is(&["None"]),
            &All(&[Required, Each(&[("nameservers", Required)])]),
        ),
    ),
    ("dnsConfig.nameservers[]", Form(Name::Address)),
    ("dnsConfig.nameservers", Code(three_at_most)),
    ("dnsConfig.searches[]", Form(Name::SearchDomain)),
    ("dnsConfig.options[].name", Required),
    (
        "securityContext",
        All(&[Each(SECURITY), Each(OWN_SECURITY)]),
    ),
    (
        "containers|initContainers[].securityContext.procMount",
        If("hostUsers", IsNot(&["false"]), &OneOf(&["Default"])),
    ),
    (
        "hostPID|hostIPC|hostNetwork",
        If("hostUsers", Is(&["false"]), &Code(not_true)),
    ),
    (
        "shareProcessNamespace",
        If("hostPID", Is(&["true"]), &Code(not_true)),
    ),
];

const OWN_SECURITY: Table = &[
    ("fsGroup", USER_ID),
    ("supplementalGroups[]", USER_ID),
    (
        "fsGroupChangePolicy",
        All(&[NOT_EMPTY, OneOf(&["OnRootMismatch", "Always"])]),
    ),
    ("supplementalGroupsPolicy", OneOf(&["Merge", "Strict"])),
    ("seLinuxChangePolicy", OneOf(&["Recursive", "MountOption"])),
    ("supplementalGroupsPolicy|seLinuxChangePolicy", NOT_EMPTY),
    ("sysctls[].name", All(&[Required, Form(Name::Sysctl)])),
    ("", Unique("sysctls[].name")),
];

/// `volumes` are those that a StatefulSet adds to its pods.
pub fn mounts<'a>(faults: &mut Faults, spec: &Field<'a>, mut volumes: BTreeSet<&'a str>) {
    volumes.extend(spec.select("volumes[].name").iter().map(Field::text));
    for name in spec.select("containers|initContainers[].volumeMounts|volumeDevices[].name") {
        if !volumes.contains(name.text()) {
            let message = format!("the pod has no volume {:?}", clip(name.text(), 100));
            faults.add(
                Id::NoVolume,
                &name,
                &message,
                "add the volume, or remove the mount",
            );
        }
    }
}

fn devices(faults: &mut Faults, spec: &Field) {
    let mut others = spec.select("volumes[]");
    others.retain(|volume| {
        !volume.get("persistentVolumeClaim").is_set() && !volume.get("ephemeral").is_set()
    });
    let others = BTreeSet::from_iter(others.iter().map(|volume| volume.get("name").text()));
    for name in spec.select("containers|initContainers[].volumeDevices[].name") {
        if others.contains(name.text()) {
            faults.add(
                Id::NoVolume,
                &name,
                "is no claim, and so no block device",
                "make it a persistentVolumeClaim",
            );
        }
    }
}

fn claims(faults: &mut Faults, spec: &Field) {
    let claims = BTreeSet::from_iter(spec.select("resourceClaims[].name").iter().map(Field::text));
    for name in spec.select("containers|initContainers[].resources.claims[].name") {
        if !claims.contains(name.text()) {
            let message = format!("the pod has no resource claim {:?}", clip(name.text(), 100));
            faults.add(
                Id::Resources,
                &name,
                &message,
                "add it to the pod's resourceClaims, or remove it here",
            );
        }
    }
}

fn own_restart_policies(faults: &mut Faults, spec: &Field) {
    let of_init = spec
        .select("initContainers[].restartPolicy")
        .into_iter()
        .filter(|policy| policy.text() != "Always");
    for policy in spec
        .select("containers[].restartPolicy")
        .into_iter()
        .chain(of_init)
        .filter(Field::is_set)
    {
        let message =
            "Kubernetes 1.34 refuses a container's own restart policy, except Always for a sidecar";
        faults.add(
            Id::VersionDependent,
            &policy,
            message,
            "move it to the pod's spec",
        );
    }
}

fn sleeps(faults: &mut Faults, spec: &Field) {
    let grace = spec.value["terminationGracePeriodSeconds"]
        .as_i64()
        .unwrap_or(30);
    for seconds in
        spec.select("containers|initContainers[].lifecycle.postStart|preStop.sleep.seconds")
    {
        if !(0..=grace).contains(&seconds.number()) {
            let message = format!("must lie within the pod's grace period of {grace} s");
            faults.add(
                Id::Range,
                &seconds,
                &message,
                "lower it, or raise terminationGracePeriodSeconds",
            );
        }
    }
}

fn host_ports(faults: &mut Faults, spec: &Field) {
    let mut taken = BTreeSet::new();
    for port in spec.select("containers[].ports[]") {
        let host_port = port.get("hostPort");
        if host_port.number() == 0 {
            continue;
        }
        if spec.value["hostNetwork"] == true && *host_port.value != port.value["containerPort"] {
            faults.add(
                Id::Forbidden,
                &host_port,
                "must equal containerPort on the host's network",
                "remove it",
            );
        }
        let protocol = port.value["protocol"].as_str().unwrap_or("TCP");
        faults.unique(
            &host_port,
            format!(
                "{}:{}/{protocol}",
                port.get("hostIP").text(),
                host_port.number()
            ),
            &mut taken,
        );
    }
}

fn three_at_most(faults: &mut Faults, servers: &Field) {
    if let Some(fourth) = servers.items().nth(3) {
        faults.add(
            Id::Forbidden,
            &fourth,
            "is one name server too many",
            "name three at most",
        );
    }
}

pub fn not_true(faults: &mut Faults, flag: &Field) {
    if *flag.value == true {
        Forbidden.check(faults, flag, flag);
    }
}
