//! The last stage: what becomes of the instance once its objects are in. Only the whole chart tells.
use serde_json::Value;

use super::pod_spec::PodSpec;
use super::references::{Certainty, References};
use super::variables::Variables;
use super::workload_config::Health;
use super::{
    Chance, ChartOptions, Coverage, Found, ValidationPolicy, aftermath, never_runs, schema,
};
use crate::finding::{Id, Severity, Subject};
use crate::installation::Settings;
use crate::policy::is_gpu;
use crate::simulate::Admission;
use crate::simulate::admission::MAX_FINDINGS;
use crate::simulate::fields::{entries, items};

pub struct Outlook<'a> {
    options: &'a ChartOptions,
    pub chance: Chance,
    /// The webhook gives every claim the cluster's own class, whichever it names.
    replaces_storage_class: bool,
    /// Held back until the workload config is known.
    found: Found,
    references: References,
    certainty: Certainty,
    variables: Variables,
    may_use_gpu: bool,
}

impl<'a> Outlook<'a> {
    pub fn new(options: &'a ChartOptions, policy: &ValidationPolicy, settings: &Settings) -> Self {
        let nvca = &settings.policy().nvca;
        Self {
            options,
            chance: Chance::default(),
            replaces_storage_class: nvca.storage_class.is_some(),
            found: Found::new(),
            references: References::default(),
            certainty: Certainty {
                of_accounts: policy.policy.is_some(),
                of_roles: nvca.flags.helm_rbac,
            },
            variables: Variables::default(),
            may_use_gpu: false,
        }
    }

    /// Takes an object as its author wrote it.
    pub fn observe(&mut self, admission: &Admission) {
        let (object, options) = (&admission.object, self.options);
        // Some operator acts on such a kind, and may make what the chart lacks.
        if !schema::is_known(object) {
            self.certainty = Certainty::default();
            self.may_use_gpu = true;
        }
        self.may_use_gpu |= asks_for_gpu(object);
        self.references.observe(admission);
        self.variables.observe(admission);

        let mut found = aftermath::check(object, options.task);
        found.extend(never_runs::check(object, options.instance_type.as_ref()));
        found.extend(self.chance.finding(object, options.task));
        if !self.replaces_storage_class {
            found.extend(aftermath::storage_classes(object));
        }
        self.found.extend(
            found
                .into_iter()
                .take(MAX_FINDINGS)
                .map(|finding| (admission.subject.clone(), finding)),
        );
    }

    pub fn finish(self, chart: &Subject, health: Health, coverage: Coverage) -> Found {
        let mut found = self.found;
        for (_, finding) in &mut found {
            if health == Health::OfWorker && aftermath::is_about_one_object(finding) {
                finding.severity = Severity::Warning;
            }
        }
        found.extend(self.variables.finish());

        if coverage == Coverage::Whole {
            found.extend(self.references.finish(&self.certainty));
            if self.options.instance_type.is_some() && !self.may_use_gpu {
                found.push((
                    chart.clone(),
                    Id::NoGpu.finding("no pod asks for a GPU, so none gets one of the instance's"),
                ));
            }
        }
        found
    }
}

/// By an amount, or by a claim for a device.
fn asks_for_gpu(object: &Value) -> bool {
    let Some(spec) = PodSpec::of(object) else {
        return false;
    };
    let mut amounts = spec
        .containers()
        .flat_map(|container| entries(&container.fields["resources"]["limits"]));
    amounts.any(|(name, amount)| {
        (is_gpu(name) || name.starts_with("nvidia.com/")) && amount != 0 && amount != "0"
    }) || !items(&spec.fields["resourceClaims"]).is_empty()
}
