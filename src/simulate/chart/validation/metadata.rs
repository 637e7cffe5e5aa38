//! What the API server demands of labels, annotations and selectors.

use super::rule::Rule::*;
use super::rule::Test::*;
use super::rule::*;
use super::{Faults, Field, Name};
use crate::finding::Id;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub const METADATA: Table = &[
    ("labels", LABELS),
    ("annotations", Code(annotations)),
    ("finalizers[]", All(&[KEY, Code(finalizer)])),
];

pub const LABELS: Rule = Code(|faults, labels| {
    for (key, label) in labels.entries() {
        faults.name(&label, key, Name::Key);
        faults.name(&label, label.text(), Name::LabelValue);
        // Decoding has seen to this, except in a custom resource.
        if !label.value.is_string() && label.is_set() {
            faults.add(
                Id::LabelType,
                &label,
                "must be a string",
                "put it in quotes",
            );
        }
    }
});

pub const SELECTOR: Rule = Each(&[
    ("matchLabels", LABELS),
    ("matchExpressions[]", Each(EXPRESSION)),
    (
        "matchExpressions[].operator",
        OneOf(&["In", "NotIn", "Exists", "DoesNotExist"]),
    ),
    ("matchExpressions[].values[]", Form(Name::LabelValue)),
]);

/// Of a selector of objects or of nodes.
pub const EXPRESSION: Table = &[
    ("key", All(&[Required, KEY])),
    ("operator", Required),
    (
        "values",
        If("operator", Is(&["In", "NotIn", "Gt", "Lt"]), &Required),
    ),
    (
        "values",
        If("operator", Is(&["Exists", "DoesNotExist"]), &Forbidden),
    ),
];

fn finalizer(faults: &mut Faults, name: &Field) {
    if !name.text().contains('/')
        && !["kubernetes", "orphan", "foregroundDeletion"].contains(&name.text())
    {
        faults.add(
            Id::BadName,
            name,
            "has no domain",
            "write it as example.com/NAME",
        );
    }
}

fn annotations(faults: &mut Faults, annotations: &Field) {
    let mut size = 0;
    for (key, annotation) in annotations.entries() {
        faults.name(&annotation, &key.to_lowercase(), Name::Key);
        size += key.len() + annotation.text().len();
    }
    if size > MAX_ANNOTATION_BYTES {
        faults.add(
            Id::ObjectSize,
            annotations,
            "take more than 256 KiB",
            "move the data to a ConfigMap",
        );
    }
}
