//! One stored object for each shape, which stands for all that have it. Only names are kept.
use std::collections::HashMap;

use indicatif::{ProgressBar, ProgressFinish, ProgressIterator};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{ApiResource, ListParams};
use serde_json::Value;

use crate::comparison::outcome::Outcome;
use crate::comparison::shape::Shapes;
use crate::facts::ClusterState;
use crate::k8s::{Live, Pages};
use crate::policy::settings::Policy;
use crate::simulate::fields::text;
use crate::simulate::stored::{Function, Origin, as_sent};
use crate::stored::{Inventory, Walk};

/// Instances come and go, so a shape has a few objects to choose from.
const CANDIDATES: usize = 3;

pub struct Samples(Vec<Sample>);

pub struct Sample {
    kind: ApiResource,
    /// Their namespaces and names.
    candidates: Vec<(String, String)>,
    pub sender: String,
    /// Once for each object of this shape.
    pub functions: Vec<Function>,
}

impl Samples {
    /// Also notes in `outcome` what cannot be read, and the signs of a newer agent.
    pub fn list(
        live: &Live,
        inventory: &Inventory,
        state: &ClusterState,
        settings: &Policy,
        outcome: &mut Outcome,
    ) -> anyhow::Result<Self> {
        let mut kinds = Inventory::workload_kinds();
        kinds.push(ApiResource::erase::<PersistentVolumeClaim>(&()));
        let mut samples = Vec::new();
        let mut positions = HashMap::new();

        let unreadable = Walk::new(live, inventory, None).each(
            &kinds,
            |name, namespace| {
                let facts = inventory.facts(live, name, state, &settings.nvca)?;
                let shapes = Shapes::new(name, &namespace.labels, namespace.metadata_text());
                Ok((name, &namespace.labels, facts, shapes))
            },
            |(namespace, labels, facts, shapes), kind, stored| {
                let origin = Origin::of(stored, namespace, labels)?;
                if origin == Origin::Workload {
                    return Ok(());
                }
                outcome.note_signs(namespace, facts, stored)?;

                let object = as_sent(stored)?;
                let name = text(&object["metadata"]["name"]);
                let sender = origin.sender(namespace, labels, settings);
                // Rules go by the names of NVCA's own objects.
                let shape = shapes.of(
                    &object,
                    &sender,
                    (origin != Origin::Reserved).then_some(name),
                );
                let position = *positions.entry(shape).or_insert_with(|| {
                    samples.push(Sample {
                        kind: kind.clone(),
                        candidates: Vec::new(),
                        sender,
                        functions: Vec::new(),
                    });
                    samples.len() - 1
                });

                let sample = &mut samples[position];
                sample
                    .functions
                    .push(Function::of(namespace, labels, &object));
                if sample.candidates.len() < CANDIDATES {
                    sample.candidates.push(((*namespace).into(), name.into()));
                }
                Ok(())
            },
        )?;
        outcome.add_unreadable(inventory.unreadable.iter().chain(&unreadable));
        Ok(Self(samples))
    }

    /// With a progress bar.
    pub fn in_turn(&self) -> impl Iterator<Item = &Sample> {
        let progress = ProgressBar::new(self.0.len() as u64).with_finish(ProgressFinish::AndClear);
        self.0.iter().progress_with(progress)
    }
}

impl Sample {
    /// The first candidate that is still there, as it was sent, and its namespace.
    pub fn read(&self, live: &Live) -> anyhow::Result<Option<(&str, Value)>> {
        for (namespace, name) in &self.candidates {
            // By a list, so that it takes no further right.
            let params = ListParams::default().fields(&format!("metadata.name={name}"));
            let mut found = None;
            Pages::new(live, &self.kind, Some(namespace)).each(params, |_, stored| {
                found = Some(as_sent(stored)?);
                Ok(())
            })?;
            if let Some(object) = found {
                return Ok(Some((namespace, object)));
            }
        }
        Ok(None)
    }
}
