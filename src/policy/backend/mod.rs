//! `/validate-nvcfbackend`: mistakes that the schemaless CRD would store, and the operator then stop on.

mod advice;
mod rules;
mod spec;
mod types;

pub use advice::{ATTRIBUTES, FLAGS, unknown_name};
use serde_json::Value as Json;
use spec::Spec;

use super::{Context, Result};
use crate::admission::{Denial, Operation};
use crate::finding::{Finding, Id, Severity};
use crate::object::Object;

/// A real spec has a few hundred keys and values, and a few kilobytes.
const MAX_VALUES: usize = 8192;
const MAX_BYTES: usize = 1 << 20;

type Faults = Vec<Finding>;

pub fn validate<'a>(context: &Context<'a>, backend: &Object<'a>) -> Result {
    let request = context.request;
    let settings = &context.settings.validation;
    let is_operator = settings
        .operator_users
        .iter()
        .any(|user| *user == request.user);
    let json = match spec_of(backend) {
        Err(denial) if is_operator => {
            context.report(Id::Backend.warning(denial.message));
            return Ok(());
        }
        json => json?,
    };
    let spec = Spec::new(&json);
    let mut denials = types::check(&spec);
    let mut warnings = Faults::new();
    denials.extend(rules::operator_fails(&spec));
    if settings.strict {
        denials.extend(rules::agent_fails(&spec));
    } else {
        warnings.extend(rules::agent_fails(&spec));
    }
    warnings.extend(advice::collect(&spec));

    // The operator rewrites the spec at every sync. Denying that would only stop it sooner.
    if is_operator {
        warnings.splice(..0, denials.drain(..));
    } else if request.operation == Operation::Update
        && spec_of(&request.old_object).map(without_overrides) != Ok(without_overrides(json))
    {
        let message =
            "the operator rewrites it, so this edit may be lost; make it under spec.overrides";
        warnings.push(Id::Backend.finding(message).at("spec"));
    }
    for warning in warnings {
        context.report(warning.with_severity(Severity::Warning));
    }
    if denials.is_empty() {
        Ok(())
    } else {
        Err(Denial::forbidden(denials))
    }
}

/// The agent's config file, as far as the operator derives it from this NVCFBackend, and its storage class.
pub fn agent_config(backend: &Json) -> (Json, Option<String>) {
    let spec = Spec::new(&backend["spec"]);
    let config = serde_json::json!({
        "agent": {"featureFlags": spec.flags()},
        "cluster": {"attributes": spec.get("clusterConfig.attributes").texts()},
    });
    let storage = |field| spec.get(&format!("featureGate.internalPersistentStorage.{field}"));
    (
        config,
        storage("enabled")
            .is_true()
            .then(|| storage("storageClassName").text().to_owned()),
    )
}

fn spec_of(backend: &Object) -> Result<Json> {
    let spec = backend.0.get("spec")?;
    let text = spec.to_string();
    if spec.count_values() > MAX_VALUES || text.len() > MAX_BYTES {
        let limit = format!("at most 1 MiB, and hold at most {MAX_VALUES} keys and values");
        return Err(spec.must_be(&limit).into());
    }
    Ok(
        serde_json::from_str(&text)
            .map_err(|_| spec.must_be("made of numbers that fit 64 bits"))?,
    )
}

fn without_overrides(mut spec: Json) -> Json {
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|key, _| !key.eq_ignore_ascii_case("overrides"));
    }
    spec
}

#[cfg(test)]
mod tests;
