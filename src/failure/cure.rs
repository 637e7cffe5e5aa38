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
            who_must_act: instance.cause().map(Cause::actor),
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
        _ => None,
    }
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
