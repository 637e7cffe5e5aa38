//! Merges the namespace's environment variables into each container.

use std::collections::BTreeMap;

use super::Metadata;
use crate::json::{Document, TooLarge, Value};
use crate::object::{PodSpec, Role, same};
use crate::policy::Result;

/// Variables in their order, each name once.
#[derive(Debug, Default, PartialEq)]
pub struct EnvSet {
    entries: Vec<Entry>,
    positions: BTreeMap<String, usize>,
    /// As JSON, in bytes.
    size: usize,
}

#[derive(Debug, PartialEq)]
struct Entry {
    json: Document<'static>,
    /// It has neither a value nor a `valueFrom`.
    blank: bool,
}

pub fn merge<'a>(
    spec: &mut PodSpec<'a>,
    metadata: &'a Metadata,
    byo_observability: bool,
    max_patch: usize,
) -> Result {
    // Input controls both the containers and the variables, so their product is bounded before it is built.
    let mut room = max_patch;
    spec.edit_containers(|role, container| {
        let is_collector = role == Role::Ordinary && container.name()? == "byoo-otel-collector";
        let collector_env = Some(&metadata.collector_env).filter(|_| is_collector);
        room = room
            .checked_sub(metadata.env.size + collector_env.map_or(0, |set| set.size))
            .ok_or(TooLarge)?;
        container.0.edit(&["env"], |env| {
            if byo_observability {
                // A blank that we would add again stays where it is, so that a second pass changes nothing.
                let ours = |name: &str| {
                    metadata
                        .env
                        .get(name)
                        .or_else(|| collector_env?.get(name))
                        .is_some_and(|e| e.blank)
                };
                env.retain(|entry| {
                    let name = entry.text("name")?;
                    let blank = || {
                        Ok(entry.text("value")?.is_empty() && entry.get("valueFrom")?.is_absent())
                    };
                    Ok(!(belongs_to_tenant(&name) && blank()? && !ours(&name)))
                })?;
            }
            metadata
                .env
                .merge_into(env, |name| !(byo_observability && belongs_to_tenant(name)))?;
            collector_env.map_or(Ok(()), |set| set.merge_into(env, |_| true))
        })
    })
}

fn belongs_to_tenant(name: &str) -> bool {
    let exporter = name
        .strip_prefix("OTEL_EXPORTER_OTLP_")
        .and_then(|rest| rest.split_once('_'));
    name == "OTEL_HEALTH_CHECK_ENDPOINT"
        || matches!(
            exporter,
            Some(("LOGS" | "METRICS" | "TRACES", "ENDPOINT" | "PROTOCOL"))
        )
}

impl EnvSet {
    /// A repeated name is merged as it would be in a container.
    pub(super) fn add(&mut self, name: String, json: Document<'static>, blank: bool) {
        self.size += json.size();
        let position = *self.positions.entry(name).or_insert(self.entries.len());
        match self.entries.get_mut(position) {
            Some(_) if blank => {}
            Some(earlier) => *earlier = Entry { json, blank },
            None => self.entries.push(Entry { json, blank }),
        }
    }

    fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(*self.positions.get(name)?)
    }

    fn merge_into<'a>(
        &'a self,
        env: &mut Value<'a>,
        may_overwrite: impl Fn(&str) -> bool,
    ) -> Result {
        if self.entries.is_empty() {
            return Ok(());
        }
        let mut missing: Vec<_> = self.entries.iter().map(Some).collect();
        let list = env.list()?;
        for old in list.iter_mut() {
            let name = old.text("name")?;
            let new = self
                .positions
                .get(&*name)
                .and_then(|position| missing.get_mut(*position)?.take());
            if let Some(new) = new.filter(|new| !new.blank && may_overwrite(&name)) {
                for field in ["value", "valueFrom"] {
                    let value = new.json.root().get(field)?;
                    if !same(&old.get(field)?, &value) {
                        old.set(field, value)?;
                    }
                }
            }
        }
        list.extend(missing.into_iter().flatten().map(|entry| entry.json.root()));
        Ok(())
    }
}
