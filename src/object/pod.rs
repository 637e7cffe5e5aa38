//! A pod spec, whether a Pod's own or a workload's template.

use std::borrow::Cow;

use super::{Container, Result, edit_each, push_new};
use crate::json::{Mismatch, Value};

pub struct PodSpec<'a>(pub Value<'a>);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Init,
    Ordinary,
}

/// What tells one toleration from another. An update may change its `tolerationSeconds`.
#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Toleration<'a> {
    pub key: Cow<'a, str>,
    pub operator: Cow<'a, str>,
    pub value: Cow<'a, str>,
    pub effect: Cow<'a, str>,
}

impl<'a> Toleration<'a> {
    pub fn read(toleration: &Value<'a>) -> Result<Self> {
        Ok(Self {
            key: toleration.text("key")?,
            operator: toleration.text("operator")?,
            value: toleration.text("value")?,
            effect: toleration.text("effect")?,
        })
    }
}

/// Of the volume that the API server adds for a pod's token. Five random characters follow.
pub const TOKEN_VOLUME_PREFIX: &str = "kube-api-access-";
/// The keys of a pod spec that list containers, in the order in which they start.
pub const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];
const LISTS: [(Role, &str); 2] = [
    (Role::Init, CONTAINER_LISTS[0]),
    (Role::Ordinary, CONTAINER_LISTS[1]),
];

/// Where a workload of this API group and kind keeps its pod spec.
pub fn pod_spec_path(group: &str, kind: &str) -> Option<&'static [&'static str]> {
    match (group, kind) {
        ("", "Pod") => Some(&["spec"]),
        ("apps", "Deployment" | "ReplicaSet" | "StatefulSet") | ("batch", "Job") => {
            Some(&["spec", "template", "spec"])
        }
        ("batch", "CronJob") => Some(&["spec", "jobTemplate", "spec", "template", "spec"]),
        _ => None,
    }
}

impl<'a> PodSpec<'a> {
    /// Init containers, then ordinary ones.
    pub fn containers(&self) -> Result<impl Iterator<Item = (Role, Container<'a>)> + use<'a>> {
        let [init, ordinary] = LISTS.map(|(role, key)| {
            Ok(self
                .0
                .get(key)?
                .items()?
                .map(move |item| (role, Container(item))))
        });
        Ok(init?.chain(ordinary?))
    }

    pub fn any_container(
        &self,
        mut test: impl FnMut(&Container<'a>) -> Result<bool>,
    ) -> Result<bool> {
        self.containers()?.try_fold(
            false,
            |found, (_, container)| Ok(found || test(&container)?),
        )
    }

    pub fn edit_containers<E: From<Mismatch>>(
        &mut self,
        mut change: impl FnMut(Role, &mut Container<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        LISTS.into_iter().try_for_each(|(role, key)| {
            self.0.edit(&[key], |list| {
                edit_each(list, |item| {
                    let mut container = Container(std::mem::take(item));
                    let result = change(role, &mut container);
                    *item = container.0;
                    result
                })
            })
        })
    }

    pub fn tolerate(&mut self, toleration: Value<'a>) -> Result<()> {
        self.0.edit(&["tolerations"], |tolerations| {
            push_new(tolerations, toleration)
        })
    }
}
