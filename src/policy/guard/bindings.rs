//! `bindings`: a tenant keeps its rights to itself. It could else give them to anonymous users.

use super::findings::{Inspection, at};
use crate::finding::Item;
use crate::object::{Object, Result};

pub(super) fn inspect(inspection: &mut Inspection, binding: &Object) -> Result<()> {
    for (position, subject) in binding.0.get("subjects")?.items()?.enumerate() {
        let namespace = subject.text("namespace")?;
        let is_local = namespace.is_empty() || namespace == inspection.request.namespace;
        if subject.text("kind")? != "ServiceAccount" || !is_local {
            let who = format!(
                "{} {namespace:?} {}",
                subject.text("kind")?,
                subject.text("name")?
            );
            inspection.found(Item::BindingSubject, at!("subjects[{position}]", who));
        }
    }
    Ok(())
}
