//! What the API server demands of the fields that say where a pod may run.

use std::collections::BTreeSet;

use super::metadata::{EXPRESSION, LABELS, SELECTOR};
use super::rule::Rule::*;
use super::rule::Test::*;
use super::rule::*;
use super::{Faults, Field, Name};
use crate::finding::Id;

pub const SCHEDULING: Table = &[
    ("nodeSelector", LABELS),
    ("nodeName|priorityClassName|runtimeClassName", SUBDOMAIN),
    ("runtimeClassName|preemptionPolicy", NOT_EMPTY),
    (
        "preemptionPolicy",
        OneOf(&["PreemptLowerPriority", "Never"]),
    ),
    ("schedulingGates[].name", All(&[Required, KEY])),
    ("", Unique("schedulingGates[].name")),
    ("tolerations[]", Each(TOLERATION)),
    ("affinity.nodeAffinity", Each(NODE_AFFINITY)),
    ("affinity.podAffinity|podAntiAffinity", Each(POD_AFFINITY)),
    ("topologySpreadConstraints[]", Each(SPREAD)),
    ("topologySpreadConstraints", Code(distinct_spreads)),
];

const TOLERATION: Table = &[
    ("key", KEY),
    ("key", If("operator", IsNot(&["Exists"]), &Required)),
    ("operator", OneOf(&["Equal", "Exists"])),
    ("value", If("operator", Is(&["Exists"]), &Forbidden)),
    ("value", Form(Name::LabelValue)),
    (
        "effect",
        OneOf(&["NoSchedule", "PreferNoSchedule", "NoExecute"]),
    ),
    (
        "tolerationSeconds",
        If("effect", IsNot(&["NoExecute"]), &Forbidden),
    ),
];

const WEIGHT: Rule = All(&[Required, Between(1, 100)]);

const NODE_AFFINITY: Table = &[
    (
        "requiredDuringSchedulingIgnoredDuringExecution",
        Each(&[
            ("nodeSelectorTerms", Required),
            ("nodeSelectorTerms[]", Each(NODE_TERM)),
            (
                "nodeSelectorTerms[].matchExpressions[].values[]",
                Form(Name::LabelValue),
            ),
        ]),
    ),
    (
        "preferredDuringSchedulingIgnoredDuringExecution[]",
        Each(&[("weight", WEIGHT), ("preference", Each(NODE_TERM))]),
    ),
];

const NODE_TERM: Table = &[
    ("matchExpressions|matchFields[]", Each(EXPRESSION)),
    (
        "matchExpressions[]",
        Each(&[
            (
                "operator",
                OneOf(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]),
            ),
            (
                "values",
                If("operator", Is(&["Gt", "Lt"]), &Code(one_value)),
            ),
        ]),
    ),
    ("matchFields[].key", OneOf(&["metadata.name"])),
    ("matchFields[].operator", OneOf(&["In", "NotIn"])),
    ("matchFields[].values", Code(one_value)),
    ("matchFields[].values[]", SUBDOMAIN),
];

const POD_AFFINITY: Table = &[
    (
        "requiredDuringSchedulingIgnoredDuringExecution[]",
        Each(POD_TERM),
    ),
    (
        "preferredDuringSchedulingIgnoredDuringExecution[]",
        Each(&[
            ("weight", WEIGHT),
            ("podAffinityTerm", All(&[Required, Each(POD_TERM)])),
        ]),
    ),
];

const POD_TERM: Table = &[
    ("topologyKey", All(&[Required, KEY])),
    ("labelSelector|namespaceSelector", SELECTOR),
    ("namespaces[]", LABEL),
    (
        "matchLabelKeys|mismatchLabelKeys",
        If("labelSelector", UNSET, &Forbidden),
    ),
    ("matchLabelKeys|mismatchLabelKeys[]", KEY),
];

const SPREAD: Table = &[
    ("maxSkew|topologyKey|whenUnsatisfiable", Required),
    ("maxSkew|minDomains", POSITIVE),
    (
        "whenUnsatisfiable",
        OneOf(&["DoNotSchedule", "ScheduleAnyway"]),
    ),
    (
        "minDomains",
        If("whenUnsatisfiable", IsNot(&["DoNotSchedule"]), &Forbidden),
    ),
    (
        "nodeAffinityPolicy|nodeTaintsPolicy",
        All(&[NOT_EMPTY, OneOf(&["Honor", "Ignore"])]),
    ),
    ("labelSelector", SELECTOR),
    ("matchLabelKeys", If("labelSelector", UNSET, &Forbidden)),
    ("matchLabelKeys[]", KEY),
];

fn one_value(faults: &mut Faults, values: &Field) {
    if let Some(second) = values.items().nth(1) {
        faults.add(
            Id::Forbidden,
            &second,
            "is one value too many",
            "give it a single value",
        );
    }
}

fn distinct_spreads(faults: &mut Faults, spreads: &Field) {
    let mut seen = BTreeSet::new();
    for spread in spreads.items() {
        let key = format!(
            "{} with {}",
            spread.value["topologyKey"], spread.value["whenUnsatisfiable"]
        );
        faults.unique(&spread, key, &mut seen);
    }
}
