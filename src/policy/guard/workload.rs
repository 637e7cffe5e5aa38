//! A Pod, or a workload's pod template, with the paths that findings point to.

use std::fmt;

use super::findings::Place;
use crate::admission::Request;
use crate::json::Value;
use crate::object::{CONTAINER_LISTS, Container, Object, Result, pod_spec_path};
use crate::text::clip;

/// The longest name that Kubernetes gives a container.
pub(super) const MAX_NAME: usize = 63;

pub(super) struct Workload<'a> {
    pub is_pod: bool,
    /// The way to the template, with a dot at its end; empty for a Pod.
    pub root: String,
    /// The Pod or the template.
    pub pod: Object<'a>,
    pub spec: Value<'a>,
}

/// A container, which prints as its path.
pub(super) struct Member<'w, 'a> {
    pub container: Container<'a>,
    pub name: String,
    root: &'w str,
    list: &'static str,
    position: usize,
}

impl<'a> Workload<'a> {
    /// `None` for a kind that makes no pods.
    pub fn read(request: &Request, object: &Object<'a>) -> Result<Option<Self>> {
        let Some([steps @ .., _]) = pod_spec_path(&request.group, &request.kind) else {
            return Ok(None);
        };
        let pod = object.0.at(steps)?;
        Ok(Some(Self {
            is_pod: steps.is_empty(),
            root: steps.iter().flat_map(|step| [*step, "."]).collect(),
            spec: pod.get("spec")?,
            pod: Object(pod),
        }))
    }

    /// Ephemeral containers are left out: only an administrator can add one.
    pub fn each_container(
        &self,
        mut visit: impl FnMut(&Member<'_, 'a>) -> Result<()>,
    ) -> Result<()> {
        for list in CONTAINER_LISTS {
            for (position, container) in self.spec.get(list)?.items()?.enumerate() {
                visit(&Member {
                    name: clip(&container.text("name")?, MAX_NAME),
                    container: Container(container),
                    root: &self.root,
                    list,
                    position,
                })?;
            }
        }
        Ok(())
    }
}

impl Member<'_, '_> {
    /// The same place, known to be in this container.
    pub fn holds<'p>(&'p self, place: Place<'p>) -> Place<'p> {
        place.within(&self.name)
    }
}

impl fmt::Display for Member<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}spec.{}[{}]", self.root, self.list, self.position)
    }
}
