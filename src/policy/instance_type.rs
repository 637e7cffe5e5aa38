//! `/validate-instance-type-nodeaffinity`: a workload must be tied to one instance type.

use super::limits::pod_spec;
use super::names::INSTANCE_TYPE;
use super::{Context, Result};
use crate::finding::Id;
use crate::json::{Mismatch, Value};
use crate::object::Object;
use crate::object::affinity::{EXPRESSIONS, NODE_TERMS};

pub fn validate<'a>(context: &Context<'a>, workload: &Object<'a>) -> Result {
    let spec = pod_spec(context, workload)?.0;
    if !spec.get("nodeSelector")?.text(INSTANCE_TYPE)?.is_empty() {
        return Ok(());
    }
    let terms = spec.at(NODE_TERMS)?;
    if terms.items()?.next().is_some()
        && !terms.any(|term| Ok(!term.get(EXPRESSIONS)?.any(names_one_type)?))?
    {
        return Ok(());
    }
    let message = format!(
        "the pod must select one instance type: set {INSTANCE_TYPE} in nodeSelector, or give every required \
         node-affinity term the expression {INSTANCE_TYPE} In [one value]"
    );
    Err(Id::InstanceType.finding(message).into())
}

fn names_one_type(expression: &Value) -> Result<bool, Mismatch> {
    if expression.text("key")? != INSTANCE_TYPE || expression.text("operator")? != "In" {
        return Ok(false);
    }
    let mut values = expression.get("values")?.items()?;
    let first = values.next().unwrap_or_default().string()?;
    Ok(first.is_some_and(|value| !value.is_empty()) && values.next().is_none())
}
