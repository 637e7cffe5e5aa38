//! A change of a running function's values. The agent applies every object again, server-side and by force, and deletes none.
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::quotas::{Shares, quantity};
use super::renderings::{Key, key_of, visit_differences};
use super::{Coverage, Found};
use crate::finding::{Finding, Id, Subject};
use crate::object::normal::normal;
use crate::simulate::Admission;
use crate::simulate::fields::{group_and_kind, text};

/// What the API server fills in for fields that cannot change. To spell one out changes nothing.
const DEFAULTS: [(&str, &str); 19] = [
    ("podManagementPolicy", "OrderedReady"),
    ("type", "Opaque"),
    ("completionMode", "NonIndexed"),
    ("completions", "1"),
    ("volumeMode", "Filesystem"),
    ("protocol", "TCP"),
    ("scheme", "HTTP"),
    ("restartPolicy", "Always"),
    ("dnsPolicy", "ClusterFirst"),
    ("schedulerName", "default-scheduler"),
    ("terminationGracePeriodSeconds", "30"),
    ("terminationMessagePath", "/dev/termination-log"),
    ("terminationMessagePolicy", "File"),
    ("imagePullPolicy", "IfNotPresent"),
    ("defaultMode", "420"),
    ("periodSeconds", "10"),
    ("timeoutSeconds", "1"),
    ("failureThreshold", "3"),
    ("apiGroup", "rbac.authorization.k8s.io"),
];

/// The chart under the values in force.
#[derive(Default)]
pub struct Baseline {
    /// As the agent has applied them.
    objects: BTreeMap<Key, Value>,
    pub(super) shares: Shares,
}

/// The chart under the new values, held against its baseline.
pub struct Update {
    pub baseline: Baseline,
    rendered: BTreeSet<Key>,
    /// The Deployments whose pods are replaced, as `Deployment NAME`.
    pub rolling: BTreeSet<String>,
    found: Found,
}

impl Baseline {
    pub fn observe(&mut self, admission: &Admission) {
        self.objects
            .entry(key_of(&admission.object))
            .or_insert_with(|| normal(&admission.object));
    }
}

impl Update {
    pub fn from(baseline: Baseline) -> Self {
        Self {
            baseline,
            rendered: BTreeSet::new(),
            rolling: BTreeSet::new(),
            found: Found::new(),
        }
    }

    pub fn observe(
        &mut self,
        Admission {
            subject, object, ..
        }: &Admission,
    ) {
        let key = key_of(object);
        if let Some(old) = self.baseline.objects.get(&key) {
            let new = normal(object);
            if subject.kind == "Deployment"
                && first_change("spec.template", old, &new, |_, _, _| false).is_some()
            {
                self.rolling
                    .insert(format!("{} {}", subject.kind, subject.name));
            }
            self.found
                .extend(refusal(old, &new).map(|finding| (subject.clone(), finding)));
        }
        self.rendered.insert(key);
    }

    pub fn finish(mut self, chart: &Subject, coverage: Coverage) -> Found {
        let gone = self
            .baseline
            .objects
            .keys()
            .filter(|key| coverage == Coverage::Whole && !self.rendered.contains(*key));
        for (kind, name) in gone {
            let message = format!(
                "the {kind} {name} is no longer rendered, and the agent leaves it as it is"
            );
            self.found
                .push((chart.clone(), Id::LeftBehind.finding(message)));
        }
        self.found
    }
}

/// Why the API server would not take `new` in place of `old`.
fn refusal(old: &Value, new: &Value) -> Option<Finding> {
    let fixed = |fields: &[&str]| {
        fields
            .iter()
            .find_map(|field| first_change(field, old, new, |_, _, _| false))
    };
    let is_sealed = old["immutable"] == true;

    let path = match group_and_kind(old) {
        ("apps", "Deployment" | "ReplicaSet") => fixed(&["spec.selector"]),
        ("apps", "StatefulSet") => fixed(&[
            "spec.selector",
            "spec.serviceName",
            "spec.podManagementPolicy",
            "spec.volumeClaimTemplates",
        ]),
        ("batch", "Job") => jobs_change(old, new),
        ("rbac.authorization.k8s.io", "RoleBinding") => fixed(&["roleRef"]),
        ("", "ConfigMap") if is_sealed => fixed(&["data", "binaryData", "immutable"]),
        ("", "Secret") if is_sealed => fixed(&["type", "data", "stringData", "immutable"]),
        ("", "Secret") => fixed(&["type"]),
        // An address that is no longer named stays as it is.
        ("", "Service")
            if old["spec"]["type"] != "ExternalName" && !new["spec"]["clusterIP"].is_null() =>
        {
            fixed(&["spec.clusterIP"])
        }
        ("", "PersistentVolumeClaim") => return claims_refusal(old, new),
        ("", "Pod") => first_change("spec", old, new, |path, _, _| {
            path.ends_with("].image")
                || [
                    "spec.tolerations",
                    "spec.activeDeadlineSeconds",
                    "spec.schedulingGates",
                ]
                .iter()
                .any(|free| path.starts_with(free))
        }),
        _ => None,
    };
    Some(
        Id::Immutable
            .finding("cannot change, so the update never ends")
            .at(path?),
    )
}

fn jobs_change(old: &Value, new: &Value) -> Option<String> {
    let spec = &new["spec"];
    let is_elastic =
        spec["completionMode"] == "Indexed" && spec["completions"] == spec["parallelism"];
    let fields = [
        "selector",
        "template",
        "completionMode",
        "completions",
        "podFailurePolicy",
        "successPolicy",
        "backoffLimitPerIndex",
        "managedBy",
    ];

    // A Job that has never run may still be told where to.
    let is_free = |path: &str, _: &Value, _: &Value| {
        let places = [
            "spec.template.metadata",
            "spec.template.spec.nodeSelector",
            "spec.template.spec.affinity",
            "spec.template.spec.tolerations",
        ];
        (is_elastic && path == "spec.completions")
            || (old["spec"]["suspend"] == true
                && places.iter().any(|place| path.starts_with(place)))
    };
    fields
        .iter()
        .find_map(|field| first_change(&format!("spec.{field}"), old, new, is_free))
}

fn claims_refusal(old: &Value, new: &Value) -> Option<Finding> {
    const SIZE: &str = "spec.resources.requests.storage";
    const CLASS: &str = "spec.storageClassName";
    let is_free = |path: &str, old: &Value, new: &Value| {
        (path == SIZE && quantity(new) > quantity(old))
            || (path == CLASS && old.is_null())
            || path == "spec.volumeAttributesClassName"
    };
    if let Some(path) = first_change("spec", old, new, is_free) {
        return Some(
            Id::Immutable
                .finding("cannot change in this way, so the update never ends")
                .at(path),
        );
    }
    if let Some(path) = first_change(CLASS, old, new, |_, _, _| false) {
        let message =
            "can be set only if the cluster has not given the claim another class by default";
        return Some(Id::Immutable.warning(message).at(path));
    }

    let grown = first_change(SIZE, old, new, |_, _, _| false)?;
    Some(
        Id::Immutable
            .warning("can grow only if the claim is bound, and its StorageClass allows expansion")
            .at(grown),
    )
}

/// The path of the first change at or under `field` that `is_free` does not allow.
fn first_change(
    field: &str,
    old: &Value,
    new: &Value,
    is_free: impl Fn(&str, &Value, &Value) -> bool,
) -> Option<String> {
    let [old, new] =
        [old, new].map(|object| field.split('.').fold(object, |value, step| &value[step]));
    let mut first = None;
    visit_differences(field, old, new, &mut |path, old, new| {
        if first.is_none() && !is_free(path, old, new) && !is_same(path, old, new) {
            first = Some(path.to_owned());
        }
    });
    first
}

/// Whether two spellings are stored alike.
fn is_same(path: &str, one: &Value, other: &Value) -> bool {
    let field = path.rsplit('.').next().unwrap_or_default();
    let is_default = |value: &Value| {
        let spelled = if value.is_string() {
            text(value).into()
        } else {
            value.to_string()
        };
        DEFAULTS.contains(&(field, &spelled))
    };
    let is_amount =
        path.contains(".resources.") && quantity(one).is_some() && quantity(one) == quantity(other);
    is_amount || (one.is_null() && is_default(other)) || (other.is_null() && is_default(one))
}
