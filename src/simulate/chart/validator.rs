//! The second stage: NVIDIA's validator decodes each object and applies the cluster's policy.
use std::collections::BTreeSet;

use super::entry_service::{EntryService, Judge};
use super::options::ChartPolicy;
use super::{
    ChartOptions, Coverage, Found, ValidationPolicy, decoding, images, object_rules, rewrites,
    schema,
};
use crate::finding::{Id, Severity, Subject};
use crate::simulate::Admission;

pub struct Validator<'a> {
    pub coverage: Coverage,
    options: &'a ChartOptions,
    policy: &'a ValidationPolicy,
    /// That of a bad image. With a pull secret of the chart's own the install goes through, and no node can pull it.
    bad_image: Severity,
    /// The object rules that are broken, where the policy does not enforce them.
    muted_rules: BTreeSet<String>,
    entry_service: Option<EntryService<'a>>,
}

impl<'a> Validator<'a> {
    pub fn new(options: &'a ChartOptions, policy: &'a ValidationPolicy) -> Self {
        Self {
            coverage: Coverage::Whole,
            options,
            policy,
            bad_image: Severity::Error,
            muted_rules: BTreeSet::new(),
            entry_service: options.service.as_ref().map(EntryService::new),
        }
    }

    pub fn decode(&mut self, admission: &mut Admission) {
        admission.add(decoding::malformed(&admission.object));
        if admission.is_allowed() {
            admission.add(decoding::unsupported_kind(&admission.object, self.policy));
        }
        if admission.is_allowed() {
            let findings = schema::decode(&mut admission.object);
            admission.add(findings);
        }

        if !admission.is_allowed() {
            self.coverage = Coverage::Partial;
        }
    }

    /// The rest of NVIDIA's validator, and the agent's look at images.
    pub fn apply_policy(&mut self, admission: &mut Admission) {
        let policy = self.policy.policy;
        if matches!(policy, Some(ChartPolicy::Default | ChartPolicy::Strict)) {
            rewrites::apply(admission);
        }

        let broken = object_rules::check(&admission.object);
        if policy == Some(ChartPolicy::Strict) {
            admission.add(broken);
        } else {
            self.muted_rules
                .extend(broken.into_iter().map(|finding| finding.rule()));
        }
        if let Some(entry_service) = &mut self.entry_service {
            entry_service.observe(admission);
        }

        // Helm puts Secrets before workloads.
        if images::is_own_pull_secret(&admission.object) {
            self.bad_image = Severity::Warning;
        }
        let bad_images = images::check(&admission.object).into_iter();
        admission.add(bad_images.map(|finding| finding.with_severity(self.bad_image)));
    }

    pub fn finish(
        mut self,
        chart: &Subject,
        coverage: Coverage,
        unchecked: &mut BTreeSet<String>,
    ) -> Found {
        let policy = self.policy.policy;
        let mut found = Found::new();
        if self.options.service.is_none() && !self.options.task {
            unchecked.insert("the entry Service (--service)".into());
        }

        if let Some(entry_service) = self.entry_service.filter(|_| coverage == Coverage::Whole) {
            let may_be_strict = matches!(policy, Some(ChartPolicy::Strict) | None);
            let refusals = match may_be_strict {
                true => entry_service.findings(
                    chart,
                    Judge::Nvidia,
                    !self.policy.extra_kinds.is_empty(),
                ),
                false => Found::new(),
            };

            if refusals.is_empty() {
                // The chart deploys, and then the function cannot be called.
                let unrouted = entry_service.findings(
                    chart,
                    Judge::Kubernetes,
                    entry_service.has_custom_kinds,
                );
                found.extend(
                    unrouted.into_iter().map(|(subject, finding)| {
                        (subject, finding.with_severity(Severity::Warning))
                    }),
                );
            } else if policy.is_some() {
                found.extend(refusals);
            } else {
                self.muted_rules.extend(
                    refusals
                        .iter()
                        .map(|(_, finding)| format!("the entry Service ({})", finding.problem())),
                );
            }
            if entry_service.has_custom_kinds {
                unchecked.insert(
                    "whether the entry Service leads to a pod, as an operator may make either"
                        .into(),
                );
            }
        }

        if policy.is_none() && !self.muted_rules.is_empty() {
            let rules = Vec::from_iter(self.muted_rules).join(", ");
            let message = format!("a strict policy would refuse the chart over {rules}");
            found.push((chart.clone(), Id::StrictWouldRefuse.finding(message)));
        }
        found
    }
}
