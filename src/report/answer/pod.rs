//! What admission did to one pod.
use super::Answer;
use crate::simulate::attribution::{Author, Change, PodChanges};
use crate::text::clip;

const UNACCOUNTED: &str = "  No rule of ours accounts for these. Another webhook may, or a change of the settings or the template since:";

impl Answer for PodChanges {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "The pod {} in {}, against {}:",
            self.name, self.namespace, self.baseline
        )];
        for group in self.changes.chunk_by(|one, other| one.by == other.by) {
            let authors = Vec::from_iter(group[0].by.iter().map(author));
            lines.push(match authors.is_empty() {
                true => UNACCOUNTED.into(),
                false => format!("  By {}:", authors.join(", then ")),
            });
            lines.extend(group.iter().map(change));
        }
        lines
    }
}

fn author(
    Author {
        route,
        rule,
        setting,
        ..
    }: &Author,
) -> String {
    match route {
        Some(route) => format!("the rule {rule} of {route} ({setting})"),
        None => format!("Kubernetes ({setting})"),
    }
}

fn change(
    Change {
        path,
        action,
        value,
        ..
    }: &Change,
) -> String {
    let line = format!("    {action:8}{}", clip(path, 300));
    match value {
        // An item without a name is its own path.
        Some(value) if !path.ends_with("}]") => {
            format!("{line}: {}", clip(&value.to_string(), 200))
        }
        _ => line,
    }
}
