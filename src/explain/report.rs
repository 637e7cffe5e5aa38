//! What `explain` says of instances, as text and as JSON.

use serde::Serialize;

use crate::failure::{Actor, Instance, State};
use crate::finding::Finding;
use crate::report::Answer;

#[derive(Serialize)]
pub struct Explanation {
    instances: Vec<Explained>,
    /// What could not be read.
    notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explained {
    #[serde(flatten)]
    pub instance: Instance,
    cause: Option<Finding>,
    who_must_act: Option<Actor>,
    /// Only while a purge is coming, and if the instance's pods were read.
    cause_has_passed: Option<bool>,
}

impl Explanation {
    pub(super) fn new(instances: Vec<Explained>, notes: Vec<String>) -> Self {
        Self { instances, notes }
    }
}

impl From<Instance> for Explained {
    fn from(instance: Instance) -> Self {
        Self::new(instance, None)
    }
}

impl Explained {
    pub fn new(instance: Instance, cause_has_passed: Option<bool>) -> Self {
        let cause = instance.cause();
        Self {
            who_must_act: cause.as_ref().map(|cause| Actor::of(cause.id)),
            cause,
            instance,
            cause_has_passed,
        }
    }

    fn lines(&self) -> Vec<String> {
        let Instance {
            name,
            ids,
            state,
            phase,
            purge_at,
            evidence,
            ..
        } = &self.instance;
        let state = match state {
            State::NotFailing => "shows no failure",
            State::Failing => "is failing",
            State::Failed => "has failed",
        };
        let phase = if phase.is_empty() {
            String::new()
        } else {
            format!(" ({phase})")
        };
        let mut lines = vec![format!("{name} {state}{phase}")];
        let mut add = |label: &str, text: String| lines.push(format!("  {label:10}{text}"));
        add(
            "Of",
            Vec::from_iter(ids.iter().map(|(key, id)| format!("{key}={id}"))).join(" "),
        );
        let (Some(cause), Some(actor)) = (&self.cause, self.who_must_act) else {
            return lines;
        };
        add("Cause", format!("{} ({})", cause.message, cause.id));
        for evidence in evidence {
            let time = evidence
                .time
                .map_or(String::new(), |time| format!(", {time:.0}"));
            add(
                "Evidence",
                format!("{}{time}: {}", evidence.object, evidence.message),
            );
        }
        if let Some(time) = purge_at {
            let passed = match self.cause_has_passed {
                Some(true) => "; the cause has passed, which does not stop the purge",
                Some(false) => "; nothing shows that the cause has passed",
                None => "",
            };
            add(
                "Purge",
                format!("the agent gives up at about {time:.0}{passed}"),
            );
        }
        let actor = match actor {
            Actor::Author => "the chart's author",
            Actor::Administrator => "the administrator",
        };
        add(
            "Cure",
            format!("for {actor}: {}", cause.fix.as_deref().unwrap_or_default()),
        );
        lines
    }
}

impl Answer for Explanation {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.instances.iter().flat_map(Explained::lines));
        if lines.is_empty() {
            lines.push("Found no instance that is failing or has lately failed.".into());
        }
        lines.extend(self.notes.iter().cloned());
        lines
    }
}
