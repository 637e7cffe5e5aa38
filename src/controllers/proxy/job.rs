//! The writes that bring one namespace up to date.

use std::sync::Arc;
use std::time::Duration;

use super::caches::{ObjectState, ObjectStates, Origin};
use super::objects::Objects;
use crate::k8s::describe;
use crate::proxy::{Content, Part, Settings};
use crate::text::clip;

const DEADLINE: Duration = Duration::from_secs(15);
/// A failure is kept for each namespace, and may quote someone else's webhook.
const MAX_FAILURE: usize = 300;

pub struct Job {
    pub namespace: String,
    actions: Vec<(Part, Action)>,
}

enum Action {
    Create(Arc<Content>),
    Align(ObjectState, Arc<Content>),
    Delete(ObjectState),
}

/// At this version an object held the content with this tag.
#[derive(PartialEq)]
pub struct Verified {
    version: Option<String>,
    tag: String,
}

pub struct Outcome {
    pub namespace: String,
    pub verified: Vec<(Part, Verified)>,
    pub failure: Option<String>,
}

impl Verified {
    fn new(state: &ObjectState, content: &Content) -> Self {
        Self {
            version: state.version.clone(),
            tag: content.tag.clone(),
        }
    }
}

impl Job {
    /// `None` if the namespace is up to date. The caches hold no data, so an object is read again
    /// whenever its version or its wanted content differs from what was `verified`.
    pub fn plan(
        namespace: &str,
        settings: &Settings,
        wanted: [(Part, bool); 3],
        states: &ObjectStates,
        verified: &[Option<Verified>; 3],
    ) -> Option<Self> {
        let mut actions = Vec::new();
        for (part, is_wanted) in wanted {
            let content = settings.content(part);
            let action = match &states[part as usize] {
                None if is_wanted => Action::Create(content.clone()),
                None => continue,
                Some(state) if state.origin == Origin::Foreign => continue,
                Some(state) if is_wanted => {
                    if verified[part as usize] == Some(Verified::new(state, content)) {
                        continue;
                    }
                    Action::Align(state.clone(), content.clone())
                }
                // Only someone's finalizer still holds it.
                Some(state) if state.terminating => continue,
                Some(state) => Action::Delete(state.clone()),
            };
            actions.push((part, action));
        }
        (!actions.is_empty()).then(|| Self {
            namespace: namespace.into(),
            actions,
        })
    }

    pub async fn run(self, objects: Objects) -> Outcome {
        let mut verified = Vec::new();
        let writes = self.write(&objects, &mut verified);
        let failure = match tokio::time::timeout(DEADLINE, writes).await {
            Ok(Ok(())) => None,
            Ok(Err(error)) => Some(clip(&describe(&error), MAX_FAILURE)),
            Err(_) => Some("the API server did not answer in time".into()),
        };
        Outcome {
            namespace: self.namespace,
            verified,
            failure,
        }
    }

    async fn write(
        &self,
        objects: &Objects,
        verified: &mut Vec<(Part, Verified)>,
    ) -> anyhow::Result<()> {
        for (part, action) in &self.actions {
            let object = objects.one(&self.namespace, *part);
            match action {
                // Another replica may have got there first with other settings, so this verifies
                // nothing.
                Action::Create(content) => _ = object.create(content).await?,
                Action::Align(state, content) => {
                    let state = object.align(state, content).await?;
                    verified.push((*part, Verified::new(&state, content)));
                }
                Action::Delete(state) => object.delete(state).await?,
            }
        }
        Ok(())
    }
}
