//! What `explain` says of instances: a paragraph for each, or a table.
use jiff::Timestamp;

use super::Answer;
use crate::failure::{Actor, Explained, Instance, Kind, State};
use crate::picture::Explanation;
use crate::text::{clip, printable};

impl Answer for Explanation {
    fn lines(&self) -> Vec<String> {
        let mut lines = match self.table_at {
            Some(now) => table(&self.instances, now),
            None => self.instances.iter().flat_map(paragraph).collect(),
        };
        if lines.is_empty() && !self.is_news {
            lines.push(
                "Found no instance that is short of pods, is failing or has lately failed.".into(),
            );
        }
        lines.extend(self.notes.iter().cloned());
        lines
    }
}

fn paragraph(
    Explained {
        instance,
        cause,
        who_must_act,
    }: &Explained,
) -> Vec<String> {
    let mut lines = vec![headline(instance)];
    let mut add = |label: &str, text: String| lines.push(format!("  {label:10}{text}"));

    let identity = &instance.identity;
    let names = [
        ("name", &identity.function_name),
        ("account", &identity.account),
    ];
    let names = names
        .into_iter()
        .filter_map(|(key, name)| Some(format!("{key}={}", name.as_ref()?)));
    let of =
        Vec::from_iter(names.chain(identity.ids.iter().map(|(key, id)| format!("{key}={id}"))));
    if !of.is_empty() {
        add("Of", of.join(" "));
    }
    if has_pods(instance) {
        add(
            "Pods",
            format!("{} of {} ready", instance.pods.ready, instance.pods.wanted),
        );
    }

    if let Some(cause) = cause {
        add("Cause", format!("{} ({})", cause.message, cause.id));
    }
    for evidence in &instance.evidence {
        let time = evidence
            .time
            .map_or(String::new(), |time| format!(", {time:.0}"));
        add(
            if cause.is_some() { "Evidence" } else { "Waits" },
            format!("{}{time}: {}", evidence.object, evidence.message),
        );
    }
    if let Some(time) = instance.purge_at {
        let passed = match instance.cause_has_passed {
            Some(true) => "; the cause has passed",
            Some(false) => "; nothing shows that the cause is over",
            None => "",
        };
        add(
            "Purge",
            format!("the agent gives up at about {time:.0}{passed}"),
        );
    }
    if let (Some(cause), Some(actor)) = (cause, who_must_act) {
        let actor = match (actor, instance.kind) {
            (Actor::Author, Kind::Helm) => "the chart's author",
            (Actor::Author, Kind::Container) => "the function's author",
            (Actor::Administrator, _) => "the administrator",
        };
        add(
            "Cure",
            format!("for {actor}: {}", cause.fix.as_deref().unwrap_or_default()),
        );
    }
    lines
}

fn headline(instance: &Instance) -> String {
    let state = match instance.state {
        State::NotFailing if instance.pods.ready < instance.pods.wanted => "is starting",
        State::NotFailing => "shows no failure",
        State::Short => "is short of pods",
        State::Failing => "is failing",
        State::Failed => "has failed",
        State::Ended => "has ended, which is no failure",
    };
    let mut line = format!("{} {state}", instance.name);
    if !instance.phase.is_empty() {
        line += &format!(" ({})", instance.phase);
    }
    if let Some(time) = instance.ended_at {
        line += &format!(", and is gone since {time:.0}");
    }
    line
}

fn has_pods(instance: &Instance) -> bool {
    instance.pods.wanted > 0 && !matches!(instance.state, State::Failed | State::Ended)
}

fn table(instances: &[Explained], now: Timestamp) -> Vec<String> {
    let heading = [
        "INSTANCE", "NAME", "ACCOUNT", "PODS", "GPUS", "STATE", "CAUSE", "PURGE",
    ]
    .map(String::from);
    let rows = Vec::from_iter(
        [heading]
            .into_iter()
            .chain(instances.iter().map(|one| row(&one.instance, now))),
    );

    let widths: [usize; 8] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let lines = rows.iter().map(|row| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        Vec::from_iter(cells).join("  ").trim_end().into()
    });
    lines.collect()
}

fn row(instance: &Instance, now: Timestamp) -> [String; 8] {
    let state = match instance.state {
        State::NotFailing => "notFailing",
        State::Short => "short",
        State::Failing => "failing",
        State::Failed => "failed",
        State::Ended => "ended",
    };
    let cells = [
        Some(instance.name.clone()),
        instance
            .identity
            .function_name
            .as_ref()
            .map(|name| printable(&clip(name, 32))),
        instance.identity.account.clone(),
        has_pods(instance).then(|| format!("{}/{}", instance.pods.ready, instance.pods.wanted)),
        Some(instance.gpus.to_string()),
        Some(state.into()),
        instance.cause().map(|cause| cause.id().name().into()),
        instance
            .purge_at
            .map(|time| format!("in {} s", time.duration_since(now).as_secs().max(0))),
    ];
    cells.map(|cell| cell.unwrap_or("-".into()))
}
