//! The cluster that `check` knows of: none, a file's, or a live one that is only read.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::bail;
use serde_json::Value;

use super::CheckOptions;
use crate::config;
use crate::facts::ClusterState;
use crate::finding::{Origin, Place, Subject};
use crate::installation::{InForce, Settings, Survey};
use crate::k8s::{Live, describe};
use crate::policy::registration::is_function;
use crate::report::Report;
use crate::simulate::chart::ValidationPolicy;
use crate::simulate::fields::text;
use crate::simulate::{Assumption, Environment, Namespace, Options, missing_class};

const TYPICAL_NAMESPACE: &str = "sr-example";

/// An [`Environment`], and the state that its namespaces are in.
pub struct Target<'a> {
    pub environment: Environment,
    pub policy: ValidationPolicy,
    /// They are stated once something rests on them.
    assumptions: Vec<Assumption>,
    live: Option<&'a Live>,
    state: std::cell::RefCell<ClusterState>,
    /// The one that `--namespace` names.
    pub given_namespace: Option<String>,
    /// The namespace of objects that are not sent to one of their own.
    pub default_namespace: String,
}

impl<'a> Target<'a> {
    pub fn new(
        given: &CheckOptions,
        live: Option<&'a Live>,
        report: &mut Report,
    ) -> anyhow::Result<Self> {
        let mut changes = given.overrides.changes(given.guard);
        changes.validate_instance_type = given.validate_instance_type;
        let mut options = Options {
            changes,
            user: given.user.clone(),
            as_is: given.as_is,
            task: given.chart.task,
        };
        let mut assumptions = Vec::new();
        let config = given.config.as_deref().map(config::read_file).transpose()?;
        let mut known = config
            .map(|file| Settings::of_option(Some(&file)))
            .transpose()?;
        if let Some(live) = live {
            learn_settings(live, &mut known, &mut options, &mut assumptions);
        }
        let environment = Environment::new(options, known.as_ref())?;
        let nvca = &environment.settings.policy().nvca;
        let state = match (live, &given.cluster_state) {
            (Some(live), _) => {
                live.read(async |cluster| ClusterState::read_cluster(cluster, nvca).await)?
            }
            (None, Some(path)) => ClusterState::read_file(path, nvca)?,
            (None, None) => {
                let full = "the cluster is not shared and has no non-GPU Kata RuntimeClass (--cluster-state, --live)";
                assumptions.push(Assumption::new("an unshared cluster", full));
                ClusterState::default()
            }
        };
        let default_namespace = match (&given.namespace, live) {
            (Some(name), _) => name.clone(),
            (None, Some(live)) => live.cluster.namespace.clone(),
            (None, None) => only_function_namespace(&state)?,
        };
        // Without the other class, every pod gets this one.
        if let Some(class) = &state.missing_class {
            report.add_finding(
                &Subject::whole(Place::of(Origin::Cluster)),
                &missing_class(class),
            );
        }
        Ok(Self {
            policy: ValidationPolicy::new(&given.chart, environment.settings.file())?,
            assumptions: [environment.assumptions(), assumptions].concat(),
            environment,
            live,
            state: state.into(),
            given_namespace: given.namespace.clone(),
            default_namespace,
        })
    }

    /// The namespace for an object that is no part of a chart. Only a live cluster can tell what
    /// the object's own is like.
    pub fn namespace_of<'n>(&'n self, object: &'n Value) -> &'n str {
        let own = text(&object["metadata"]["namespace"]);
        if self.live.is_some() && self.given_namespace.is_none() && !own.is_empty() {
            own
        } else {
            &self.default_namespace
        }
    }

    pub fn namespace(&self, name: &str, report: &mut Report) -> anyhow::Result<Namespace> {
        let mut state = self.state.borrow_mut();
        if let Some(live) = self.live {
            state.read_namespace(live, name)?;
            // Any chart can ask for the worker's token with an annotation. What was just read is not shared yet.
            if let Some(Ok(metadata)) = state.metadata.get_mut(name).and_then(Arc::get_mut) {
                metadata.conceal_credentials();
            }
        }
        let namespace = self.environment.namespace(name, &state);
        for assumption in self.assumptions.iter().chain(&namespace.assumptions) {
            report.assume_briefly(assumption);
        }
        Ok(namespace)
    }
}

/// Takes the settings in force unless some are `known`. An author may well lack the rights.
fn learn_settings(
    live: &Live,
    known: &mut Option<Settings>,
    options: &mut Options,
    assumptions: &mut Vec<Assumption>,
) {
    let survey = live.run(Survey::read(&live.cluster, None));
    match survey.validates_instance_type {
        Ok(registered) => options.changes.validate_instance_type |= registered,
        Err(_) if options.changes.validate_instance_type => {}
        Err(_) => assumptions.push(Assumption::new(
            "instance types not validated",
            "instance types are not validated, as the webhook configurations cannot be read \
             (--validate-instance-type)",
        )),
    }
    if known.is_some() {
        return;
    }
    match live.run(InForce::read(&live.cluster, &survey, None)) {
        Ok(in_force) if in_force.were_found => {
            assumptions.extend(
                in_force
                    .sources
                    .iter()
                    .map(|source| Assumption::new("the cluster's settings", source)),
            );
            *known = Some(in_force.settings);
        }
        Ok(_) => {}
        Err(error) => {
            let full = format!("the settings in force are not known: {}", describe(&error));
            assumptions.push(Assumption::new(
                "default settings, as the cluster's cannot be read",
                full,
            ));
        }
    }
}

fn only_function_namespace(state: &ClusterState) -> anyhow::Result<String> {
    let mut names: BTreeSet<_> = state.metadata.keys().collect();
    for (name, labels) in &state.namespaces {
        if is_function(labels) {
            names.insert(name);
        }
    }
    if names.len() > 1 {
        bail!("the cluster state has several function namespaces; pick one with --namespace");
    }
    let name = names.first().map(|name| name.as_str());
    Ok(name.unwrap_or(TYPICAL_NAMESPACE).into())
}
