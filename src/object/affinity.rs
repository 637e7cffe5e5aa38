//! Node and pod affinity.

use super::{PodSpec, Result, edit_each};
use crate::json::{Mismatch, Value, array, object};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
pub const EXPRESSIONS: &str = "matchExpressions";
/// The required node-affinity terms of a pod spec. A node must match one of them.
pub const NODE_TERMS: &[&str] = &["affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"];

/// `key operator [value]`, as in `In` and `NotIn`.
pub fn compare<'a>(key: &'a str, operator: &'a str, value: impl Into<Value<'a>>) -> Value<'a> {
    object([
        ("key", key.into()),
        ("operator", operator.into()),
        ("values", array([value.into()])),
    ])
}

/// `key operator`, as in `Exists` and `DoesNotExist`.
pub fn presence<'a>(key: &'a str, operator: &'a str) -> Value<'a> {
    object([("key", key.into()), ("operator", operator.into())])
}

/// A node-selector term or a label selector.
pub fn matching<'a, const N: usize>(expressions: [Value<'a>; N]) -> Value<'a> {
    object([(EXPRESSIONS, array(expressions))])
}

/// The first expression about `key`, and its position.
pub fn with_key<'a>(expressions: &Value<'a>, key: &str) -> Result<Option<(usize, Value<'a>)>> {
    expressions.find(|expression| Ok(expression.text("key")? == key))
}

impl<'a> PodSpec<'a> {
    /// Lets `change` work on the expressions of each required node-affinity term. Makes a term if there is none.
    pub fn edit_node_terms<E: From<Mismatch>>(
        &mut self,
        mut change: impl FnMut(&mut Value<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.0.edit(NODE_TERMS, |terms| {
            if terms.items()?.next().is_none() {
                terms.push(object([]))?;
            }
            edit_each(terms, |term| term.edit(&[EXPRESSIONS], &mut change))
        })
    }
}

/// A term of `podAffinity` or `podAntiAffinity`, and the list that it goes in. A preferred one weighs 100.
pub fn pod_term<'a>(
    required: bool,
    topology: &'a str,
    pods: Value<'a>,
) -> (&'static str, Value<'a>) {
    let term = object([("labelSelector", pods), ("topologyKey", topology.into())]);
    if required {
        return (REQUIRED, term);
    }
    (
        PREFERRED,
        object([("weight", 100.into()), ("podAffinityTerm", term)]),
    )
}
