//! Views of the Kubernetes types that the policies read and write, over [`crate::json`].

pub mod affinity;
pub mod conceal;
mod container;
pub mod normal;
mod pod;
mod quantity;

use std::borrow::Cow;

pub use container::{Container, env_var, mount, resources_of};
pub use pod::{CONTAINER_LISTS, PodSpec, Role, TOKEN_VOLUME_PREFIX, Toleration, pod_spec_path};
pub use quantity::Quantity;

use crate::json::{Mismatch, Value};

pub type Result<T, E = Mismatch> = std::result::Result<T, E>;

/// Most items in a list whose every item a rule may edit: containers, affinity terms, claim templates.
pub const MAX_ITEMS: usize = 16_384;

/// A top-level object of any kind.
#[derive(Clone, Default)]
pub struct Object<'a>(pub Value<'a>);

pub const LABELS: &[&str] = &["metadata", "labels"];
pub const ANNOTATIONS: &[&str] = &["metadata", "annotations"];

impl<'a> Object<'a> {
    pub fn name(&self) -> Result<Cow<'a, str>> {
        self.0.get("metadata")?.text("name")
    }

    pub fn label(&self, key: &str) -> Result<Option<Cow<'a, str>>> {
        self.0.at(LABELS)?.get(key)?.string()
    }

    pub fn annotation(&self, key: &str) -> Result<Option<Cow<'a, str>>> {
        self.0.at(ANNOTATIONS)?.get(key)?.string()
    }

    pub fn set_label(&mut self, key: &'a str, value: impl Into<Value<'a>>) -> Result<()> {
        self.0.edit(LABELS, |labels| labels.set(key, value))
    }

    pub fn set_annotation(&mut self, key: &'a str, value: impl Into<Value<'a>>) -> Result<()> {
        self.0
            .edit(ANNOTATIONS, |annotations| annotations.set(key, value))
    }

    /// Sets each entry of a map, overwriting, in [`LABELS`] or [`ANNOTATIONS`].
    pub fn set_all(
        &mut self,
        path: &[&'a str],
        entries: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Result<()> {
        self.0.edit(path, |map| {
            entries
                .into_iter()
                .try_for_each(|(key, value)| map.set(&**key, &**value))
        })
    }

    /// The spec of a Pod.
    pub fn spec(&self) -> Result<PodSpec<'a>> {
        self.0.get("spec").map(PodSpec)
    }

    pub fn edit_spec<T, E: From<Mismatch>>(
        &mut self,
        change: impl FnOnce(&mut PodSpec<'a>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.0.edit(&["spec"], |value| {
            let mut spec = PodSpec(std::mem::take(value));
            let result = change(&mut spec);
            *value = spec.0;
            result
        })
    }
}

pub fn check_length(list: &Value) -> Result<()> {
    if list.items()?.nth(MAX_ITEMS).is_some() {
        return Err(list.must_be(&format!("a list of at most {MAX_ITEMS} items")));
    }
    Ok(())
}

/// Lets `change` work on each item of a list that may be absent.
pub fn edit_each<'a, E: From<Mismatch>>(
    list: &mut Value<'a>,
    change: impl FnMut(&mut Value<'a>) -> Result<(), E>,
) -> Result<(), E> {
    if list.is_absent() {
        return Ok(());
    }
    check_length(list)?;
    list.list()?.iter_mut().try_for_each(change)
}

/// Appends `item` unless the list has one that Kubernetes would read as the same.
pub fn push_new<'a>(list: &mut Value<'a>, item: Value<'a>) -> Result<()> {
    if list.any(|old| Ok(same(old, &item)))? {
        Ok(())
    } else {
        list.push(item)
    }
}

/// Appends `item` unless the list has one with its `name`.
pub fn push_named<'a>(list: &mut Value<'a>, item: Value<'a>) -> Result<()> {
    let name = item.text("name")?;
    if list.any(|old| Ok(old.text("name")? == name))? {
        Ok(())
    } else {
        list.push(item)
    }
}

/// Equality after decoding, where an empty string or list and `false` are the same as an absent field.
pub fn same<'a>(a: &Value<'a>, b: &Value<'a>) -> bool {
    if a.is_list() && b.is_list() {
        let items = |list: &Value<'a>| list.items().into_iter().flatten();
        return items(a).count() == items(b).count()
            && items(a).zip(items(b)).all(|(a, b)| same(&a, &b));
    }
    if !(a.is_object() && b.is_object()) {
        return a == b;
    }
    // Most pairs differ in what identifies them, which spares listing all their fields.
    let identity =
        |object: &Value<'a>, field| object.get(field).ok().filter(|value| !is_zero(value));
    if ["key", "name"]
        .into_iter()
        .any(|field| identity(a, field) != identity(b, field))
    {
        return false;
    }
    let (Ok(mut a), Ok(mut b)) = (a.members(), b.members()) else {
        return false;
    };
    a.retain(|_, value| !is_zero(value));
    b.retain(|_, value| !is_zero(value));
    a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| a.0 == b.0 && same(a.1, b.1))
}

fn is_zero(value: &Value) -> bool {
    let empty_list = value.is_list() && value.items().is_ok_and(|mut items| items.next().is_none());
    empty_list || *value == Value::from("") || *value == Value::from(false)
}
