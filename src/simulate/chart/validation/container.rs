//! What the API server demands of one container.

use super::rule::Rule::*;
use super::rule::Test::*;
use super::rule::*;
use super::volumes::{RESOURCE_REFERENCE, field_path, not_negative};
use super::{Faults, Field, Name};
use crate::finding::Id;
use crate::object::Quantity;
use crate::simulate::chart::instance::RESOURCES;
use crate::simulate::chart::quotas::quantity;

pub const CONTAINER: Table = &[
    ("name", All(&[Required, LABEL])),
    ("image", Code(image)),
    (
        "imagePullPolicy",
        OneOf(&["Always", "IfNotPresent", "Never"]),
    ),
    (
        "terminationMessagePolicy",
        OneOf(&["File", "FallbackToLogsOnError"]),
    ),
    ("restartPolicy", OneOf(&["Always", "OnFailure", "Never"])),
    ("ports[].containerPort", PORT),
    ("ports[].hostPort", Between(0, 65535)),
    ("ports[].protocol", PROTOCOL),
    ("ports[].name", Form(Name::Port)),
    ("", Unique("ports[].name")),
    ("env[]", Each(VARIABLE)),
    ("envFrom[]", ExactlyOne(&["configMapRef", "secretRef"])),
    ("envFrom[].prefix", Form(Name::Variable)),
    (
        "envFrom[].configMapRef|secretRef.name",
        All(&[Required, Form(Name::StartOfSubdomain)]),
    ),
    ("volumeMounts[]", Each(MOUNT)),
    ("", Unique("volumeMounts[].mountPath")),
    (
        "volumeMounts[].mountPropagation",
        If(
            "securityContext.privileged",
            IsNot(&["true"]),
            &OneOf(&["None", "HostToContainer"]),
        ),
    ),
    ("volumeDevices[].name|devicePath", Required),
    ("volumeDevices[].devicePath", Form(Name::PathWithoutParent)),
    (
        "",
        All(&[
            Unique("volumeDevices[].name"),
            Unique("volumeDevices[].devicePath"),
            Unique("resources.claims[].name"),
        ]),
    ),
    ("securityContext.procMount", NOT_EMPTY),
    (
        "volumeMounts[].mountPropagation|recursiveReadOnly",
        NOT_EMPTY,
    ),
    ("resources", Code(resources)),
    ("", Unique("resizePolicy[].resourceName")),
    (
        "resizePolicy[].resourceName",
        All(&[Required, OneOf(&["cpu", "memory"])]),
    ),
    (
        "resizePolicy[].restartPolicy",
        All(&[Required, OneOf(&["NotRequired", "RestartContainer"])]),
    ),
    ("livenessProbe|readinessProbe|startupProbe", Each(PROBE)),
    ("livenessProbe|startupProbe.successThreshold", Between(0, 1)),
    ("readinessProbe.terminationGracePeriodSeconds", Forbidden),
    (
        "lifecycle.postStart|preStop",
        All(&[
            ExactlyOne(&["exec", "httpGet", "tcpSocket", "sleep"]),
            Each(HANDLER),
        ]),
    ),
    (
        "securityContext",
        All(&[Each(SECURITY), Each(OWN_SECURITY)]),
    ),
];

const VARIABLE: Table = &[
    ("name", All(&[Required, Form(Name::Variable)])),
    ("value", If("valueFrom", SET, &Forbidden)),
    (
        "valueFrom",
        ExactlyOne(&[
            "fieldRef",
            "resourceFieldRef",
            "configMapKeyRef",
            "secretKeyRef",
            "fileKeyRef",
        ]),
    ),
    (
        "valueFrom.configMapKeyRef|secretKeyRef.name",
        All(&[Required, SUBDOMAIN]),
    ),
    (
        "valueFrom.configMapKeyRef|secretKeyRef.key",
        All(&[Required, Form(Name::DataKey)]),
    ),
    ("valueFrom.fieldRef.apiVersion", OneOf(&["v1"])),
    ("valueFrom.fieldRef.fieldPath", Code(path_for_a_variable)),
    ("valueFrom.resourceFieldRef", RESOURCE_REFERENCE),
];

const MOUNT: Table = &[
    ("mountPath", Required),
    ("", AtMostOne(&["subPath", "subPathExpr"])),
    ("subPath|subPathExpr", Code(sub_path)),
    (
        "mountPropagation",
        OneOf(&["None", "HostToContainer", "Bidirectional"]),
    ),
    (
        "recursiveReadOnly",
        OneOf(&["Disabled", "IfPossible", "Enabled"]),
    ),
    (
        "recursiveReadOnly",
        If("readOnly", IsNot(&["true"]), &OneOf(&["Disabled"])),
    ),
];

const PROBE: Table = &[
    ("", Code(one_handler)),
    ("", Each(HANDLER)),
    ("grpc.port", PORT),
    (
        "initialDelaySeconds|timeoutSeconds|periodSeconds|successThreshold|failureThreshold",
        NOT_NEGATIVE,
    ),
    ("terminationGracePeriodSeconds", POSITIVE),
];

const HANDLER: Table = &[
    ("exec.command", Required),
    ("httpGet|tcpSocket.port", PORT_OR_ITS_NAME),
    ("httpGet.scheme", OneOf(&["HTTP", "HTTPS"])),
    (
        "httpGet.httpHeaders[].name",
        All(&[Required, Form(Name::Header)]),
    ),
];

pub const USER_ID: Rule = Between(0, i32::MAX as i64);

/// Of a container or of a pod.
pub const SECURITY: Table = &[
    ("runAsUser|runAsGroup", USER_ID),
    (
        "seccompProfile|appArmorProfile",
        Each(&[
            (
                "type",
                All(&[
                    Required,
                    OneOf(&["RuntimeDefault", "Localhost", "Unconfined"]),
                ]),
            ),
            ("localhostProfile", If("type", Is(&["Localhost"]), &PRESENT)),
            (
                "localhostProfile",
                If("type", IsNot(&["Localhost"]), &Forbidden),
            ),
        ]),
    ),
    ("seccompProfile.localhostProfile", Form(Name::RelativePath)),
    ("appArmorProfile.localhostProfile", NOT_EMPTY),
];

const OWN_SECURITY: Table = &[
    ("procMount", OneOf(&["Default", "Unmasked"])),
    (
        "",
        If(
            "allowPrivilegeEscalation",
            Is(&["false"]),
            &Code(no_escalation),
        ),
    ),
];

fn image(faults: &mut Faults, image: &Field) {
    if image.text().trim().is_empty() {
        faults.add(
            Id::NoImage,
            image,
            "is required",
            "name an image, and look for a value that is not set",
        );
    }
}

fn path_for_a_variable(faults: &mut Faults, path: &Field) {
    const PLAIN: Rule = OneOf(&[
        "metadata.name",
        "metadata.namespace",
        "metadata.uid",
        "spec.nodeName",
        "spec.serviceAccountName",
        "status.hostIP",
        "status.hostIPs",
        "status.podIP",
        "status.podIPs",
    ]);
    // The old name of spec.nodeName still works.
    if path.text() != "spec.host" {
        field_path(faults, path, &PLAIN);
    }
}

fn sub_path(faults: &mut Faults, path: &Field) {
    if !Name::RelativePath.accepts(path.text()) {
        faults.add(
            Id::SubPath,
            path,
            "leaves the volume",
            "use a relative path without ..",
        );
    }
}

fn one_handler(faults: &mut Faults, probe: &Field) {
    const HANDLERS: [&str; 4] = ["exec", "httpGet", "tcpSocket", "grpc"];
    if HANDLERS
        .iter()
        .filter(|name| probe.get(name).is_set())
        .count()
        != 1
    {
        faults.add(
            Id::Probe,
            probe,
            "must have exactly one handler",
            &format!("give it one of {}", HANDLERS.join(", ")),
        );
    }
}

fn no_escalation(faults: &mut Faults, context: &Field) {
    let escalating = context
        .select("capabilities.add[]")
        .into_iter()
        .chain([context.get("privileged")]);
    for field in escalating.filter(|field| field.value == "CAP_SYS_ADMIN" || *field.value == true) {
        Forbidden.check(faults, context, &field);
    }
}

fn resources(faults: &mut Faults, resources: &Field) {
    let limits = resources.get("limits");
    let requests = resources.get("requests");
    let amounts = Vec::from_iter(limits.entries().chain(requests.entries()));
    let has_ordinary = amounts
        .iter()
        .any(|(name, _)| matches!(*name, "cpu" | "memory"));
    for (name, field) in &amounts {
        not_negative(faults, field);
        faults.name(field, name, Name::Key);
        let amount = quantity(field.value).unwrap_or(Quantity::ZERO);
        let (message, fix) = match name.strip_prefix("hugepages-") {
            Some(_) if !has_ordinary => (
                "needs cpu or memory beside it",
                "give the container a limit for memory",
            ),
            None if !name.contains('/') && !RESOURCES.contains(name) => (
                "is not a resource",
                "use cpu, memory, ephemeral-storage or a full name such as nvidia.com/gpu",
            ),
            None if is_extended(name) && !amount.is_whole() => {
                ("is a fraction", "use a whole number")
            }
            _ => continue,
        };
        faults.add(Id::Resources, field, message, fix);
    }
    for (name, field) in requests.entries() {
        let request = quantity(field.value);
        let limit = quantity(&limits.value[name]);
        if (is_extended(name) || name.starts_with("hugepages-")) && request != limit {
            faults.add(
                Id::Resources,
                &field,
                "must have an equal limit",
                "give it under limits alone",
            );
        } else if limit.is_some() && request > limit {
            faults.add(
                Id::Resources,
                &field,
                "is above its limit",
                "lower it, or raise the limit",
            );
        }
    }
}

/// Such as a GPU, which cannot be shared.
fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}
