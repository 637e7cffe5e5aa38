//! The cluster's stage: the webhook, the API server's validation and the quotas, for an object and for
//! what a controller then makes of it.
use std::collections::BTreeSet;

use super::outlook::Outlook;
use super::quotas::{Lifetime, Quotas};
use super::workload_config::Health;
use super::{ChartOptions, Found, SecondOpinion, Sink, schema, validation};
use crate::finding::{Finding, Id, Stage, Subject};
use crate::simulate::{
    Admission, CONTROLLER, Environment, Namespace, custom_workloads, kinds, offspring,
};

pub struct Creation<'a> {
    options: &'a ChartOptions,
    environment: &'a Environment,
    namespace: Namespace,
    second_opinion: SecondOpinion<'a>,
    pub quotas: Quotas,
    /// What is not known of kinds that are not standard.
    unchecked: BTreeSet<String>,
}

impl<'a> Creation<'a> {
    pub fn new(
        options: &'a ChartOptions,
        environment: &'a Environment,
        namespace: Namespace,
        second_opinion: SecondOpinion<'a>,
    ) -> Self {
        let quotas = Quotas::new(options, environment, &namespace);
        Self {
            options,
            environment,
            namespace,
            second_opinion,
            quotas,
            unchecked: BTreeSet::new(),
        }
    }

    /// For an object that the install skips. The next change of values applies it, and that is what the guard sees.
    pub fn apply_by_force(&mut self, admission: &mut Admission) {
        if self.environment.settings.policy().guard.is_on() {
            self.environment.submit(admission, &mut self.namespace);
        }
    }

    pub fn create(
        &mut self,
        mut admission: Admission,
        outlook: &mut Outlook,
        report: &mut dyn Sink,
    ) {
        self.note_unchecked_kind(&admission);
        outlook.observe(&admission);
        self.environment.submit(&mut admission, &mut self.namespace);
        self.validate(&mut admission);
        let is_stored = is_stored(&admission);
        self.quotas.charge(&mut admission, Lifetime::default());

        let has_unchecked_template = !schema::is_known(&admission.object);
        let lifetime = Lifetime::of(&admission.object);
        let made = Vec::from_iter(offspring(&admission).filter(|_| is_stored));
        let depends_on_version = admission
            .findings
            .iter()
            .any(|finding| finding.id == Id::VersionDependent);
        report.object(admission);

        for mut admission in made {
            if has_unchecked_template {
                // Here it is the resource's own schema that demands the types of a pod.
                let findings = schema::decode(&mut admission.object);
                admission.add(findings.into_iter().filter(Finding::is_error));
                outlook.observe(&admission);
            }
            if admission.is_allowed() {
                self.environment
                    .create(&mut admission, &self.namespace, CONTROLLER);
                self.validate(&mut admission);
                if depends_on_version {
                    // The workload has this warning for the very same field.
                    admission
                        .findings
                        .retain(|finding| finding.id != Id::VersionDependent);
                }
                self.quotas.charge(&mut admission, lifetime);
            }
            report.object(admission);
        }
    }

    pub fn finish(
        mut self,
        chart: &Subject,
        health: Health,
        unchecked: &mut BTreeSet<String>,
    ) -> Found {
        unchecked.append(&mut self.unchecked);
        unchecked.extend(
            self.quotas
                .unknown(self.options)
                .into_iter()
                .map(String::from),
        );
        self.quotas.finish(chart, health)
    }

    fn validate(&self, admission: &mut Admission) {
        let faults = validation::check(&admission.object);
        let is_invalid = faults.iter().any(Finding::is_error);
        admission.add(faults);
        if !is_invalid {
            (self.second_opinion)(admission);
        }
    }

    fn note_unchecked_kind(&mut self, admission: &Admission) {
        let object = &admission.object;
        if kinds::is_standard(object) {
            return;
        }
        let kind = &admission.subject.kind;
        self.unchecked
            .insert(if custom_workloads::find(object).is_some() {
                format!("the {kind}, apart from its pod templates")
            } else if schema::is_known(object) {
                format!("the {kind}, apart from its name and types")
            } else {
                format!("the {kind} and any pods that it makes")
            });
    }
}

/// Whether the API server would store the object, if NVIDIA's validator let it get that far.
fn is_stored(admission: &Admission) -> bool {
    let mut errors = admission
        .findings
        .iter()
        .filter(|finding| finding.is_error());
    errors.all(|error| error.stage() < Stage::Webhook)
}
