//! The pod spec of one of the six standard workloads, which is all that NVIDIA looks into.

use serde_json::Value;

use crate::object::{CONTAINER_LISTS, pod_spec_path};
use crate::simulate::fields::{group_and_kind, items};

pub struct PodSpec<'a> {
    /// The steps from the object to `fields`.
    pub steps: &'static [&'static str],
    pub fields: &'a Value,
    /// Those of the pod or of the template.
    pub labels: &'a Value,
}

/// A container or an init container.
pub struct Container<'a> {
    pub list: &'static str,
    pub index: usize,
    pub fields: &'a Value,
}

impl<'a> PodSpec<'a> {
    pub fn of(object: &'a Value) -> Option<Self> {
        let (group, kind) = group_and_kind(object);
        let steps = pod_spec_path(group, kind)?;
        let (_, to_owner) = steps.split_last()?;
        let owner = to_owner.iter().fold(object, |value, step| &value[step]);
        Some(Self {
            steps,
            fields: &owner["spec"],
            labels: &owner["metadata"]["labels"],
        })
    }

    pub fn path(&self) -> String {
        self.steps.join(".")
    }

    pub fn path_of(&self, container: &Container) -> String {
        format!("{}.{}[{}]", self.path(), container.list, container.index)
    }

    pub fn containers(&self) -> impl Iterator<Item = Container<'a>> + use<'a> {
        let spec = self.fields;
        CONTAINER_LISTS.into_iter().flat_map(move |list| {
            let listed = items(&spec[list]).iter().enumerate();
            listed.map(move |(index, fields)| Container {
                list,
                index,
                fields,
            })
        })
    }
}
