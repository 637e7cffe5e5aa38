//! What to do about an instance. A cure is something that works now.
use serde::Serialize;
use serde_json::json;

use super::{Actor, Cause, Instance, Kind, Reason, State};
use crate::finding::Finding;
use crate::text::is_dns_label;

const INSTALL_SHIELD: &str =
    "; the shield would prevent this: `helm install nvca-shield charts/nvca-shield`";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explained {
    #[serde(flatten)]
    pub instance: Instance,
    /// With the cure as its fix.
    pub cause: Option<Finding>,
    pub who_must_act: Option<Actor>,
}

impl Explained {
    /// `lacks_shield` only if it is known to be absent.
    pub fn new(instance: Instance, lacks_shield: bool) -> Self {
        let cause = instance.reason.as_ref().map(|reason| {
            let id = reason.cause.id();
            let mut finding = id.finding(id.summary());
            if !reason.detail.is_empty() {
                finding.message += &format!(" ({})", reason.detail);
            }
            finding.fix = own_cure(&instance, reason, lacks_shield).or(finding.fix);
            finding
        });
        Self {
            cause,
            who_must_act: instance.cause().map(|cause| cause.actor(instance.kind)),
            instance,
        }
    }
}

/// `None` where the catalogue's cure is right.
fn own_cure(instance: &Instance, reason: &Reason, lacks_shield: bool) -> Option<String> {
    match reason.cause {
        Cause::PassingFault => {
            // The shield acts on what controllers write, so it does nothing for a container function.
            let would_help = lacks_shield && instance.kind == Kind::Helm;
            Some(
                after_passing_fault(instance, reason)
                    + if would_help { INSTALL_SHIELD } else { "" },
            )
        }
        Cause::Guard if !reason.allow.is_empty() => {
            let mut owners = ["function-id", "task-id"].into_iter();
            let (key, id) = owners.find_map(|key| instance.identity.ids.get_key_value(key))?;
            let exception = json!({"namespaceLabels": {key: id}, "allow": reason.allow});
            Some(format!(
                "do as the denial says, or ask the administrator to add {exception} to guard.exceptions"
            ))
        }
        cause if instance.kind == Kind::Container => without_a_chart(cause).map(String::from),
        _ => None,
    }
}

/// The agent writes a container function's pod, so its author has no chart to mend and no limit to raise.
fn without_a_chart(cause: Cause) -> Option<&'static str> {
    Some(match cause {
        Cause::InvalidObject => "mend the setting of the function that the message names",
        Cause::NvcaRule => "do as the denial says",
        Cause::OtherWebhook => "have that webhook allow the pod",
        Cause::Quota => {
            "raise the quota that the message names, or make room in it; all container functions share it"
        }
        Cause::NoNode => "see that a node of the instance type has room",
        Cause::MissingObject => {
            "find out what deleted the object that the message names, and deploy the function again"
        }
        Cause::OutOfMemory => "have it use less memory, or pick a larger instance type",
        _ => return None,
    })
}

fn after_passing_fault(instance: &Instance, reason: &Reason) -> String {
    const RESTORE: &str = "make that webhook answer again (`nvca-webhook status` tries it)";
    let namespace = &instance.namespace;

    match (instance.state, reason.fatal_events) {
        (State::Failed, _) => "deploy the function again".into(),
        // The agent never forgets such an event, but it does look whether the event is still there.
        (State::Failing, Some(events)) if is_dns_label(namespace) => {
            let rescue = format!(
                "before the purge run `kubectl -n {namespace} delete events --field-selector reason={events}`"
            );
            match instance.cause_has_passed {
                Some(true) => rescue,
                _ => format!("{RESTORE}, and {rescue}"),
            }
        }
        _ => format!("{RESTORE}; the pod is then made by itself"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Weight;

    fn explained(kind: Kind, cause: Cause) -> Explained {
        let instance = Instance {
            kind,
            reason: Some(Reason::new(cause, Weight::Named)),
            ..Instance::default()
        };
        Explained::new(instance, true)
    }

    #[test]
    fn a_quota_is_the_authors_only_where_the_function_has_its_own() {
        let who = |kind| explained(kind, Cause::Quota).who_must_act;
        assert_eq!(who(Kind::Helm), Some(Actor::Author));
        assert_eq!(who(Kind::Container), Some(Actor::Administrator));
    }

    #[test]
    fn no_cure_for_a_container_function_speaks_of_a_chart() {
        // Only a chart goes to the validator.
        let possible = Cause::OF_FAILURES
            .into_iter()
            .filter(|cause| *cause != Cause::Validator);

        for cause in possible {
            let finding = explained(Kind::Container, cause).cause.unwrap();
            let cure = finding.fix.unwrap();
            assert!(!cure.to_lowercase().contains("chart"), "{cause:?}: {cure}");
        }
    }
}
