//! `bindings`: a tenant keeps its rights to itself. It could else give them to anonymous users.

use super::findings::{Inspection, at};
use super::{Item, Rule};
use crate::object::{Object, Result};

const SUBJECT: Item = Item::new(
    Rule::Bindings,
    "subject",
    "bind only service accounts of this namespace",
);
pub(super) const ITEMS: &[&Item] = &[&SUBJECT];

pub(super) fn inspect(inspection: &mut Inspection, binding: &Object) -> Result<()> {
    for (position, subject) in binding.0.get("subjects")?.items()?.enumerate() {
        let namespace = subject.text("namespace")?;
        let is_local = namespace.is_empty() || namespace == inspection.request.namespace;
        if subject.text("kind")? != "ServiceAccount" || !is_local {
            inspection.found(&SUBJECT, at!("subjects[{position}]"));
        }
    }
    Ok(())
}
