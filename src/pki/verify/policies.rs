//! Certificate policies (RFC 5280, section 6.1), as Go checks them for a client that asks for none.
//!
//! They matter only if a CA requires an explicit policy. Then some policy must hold from the top of
//! the path to the leaf. Only that yes or no is needed, so a set takes the place of the RFC's tree.

use std::collections::BTreeSet;

use x509_parser::prelude::ParsedExtension;

use crate::pki::Cert;

const ANY_POLICY: &str = "2.5.29.32.0";

/// What one certificate says about policies.
#[derive(Default)]
struct Statement {
    policies: BTreeSet<String>,
    /// The issuer's name for a policy, and the name that it has below this CA.
    mappings: Vec<(String, String)>,
    require_explicit_after: Option<u32>,
    inhibit_mapping_after: Option<u32>,
    inhibit_any_after: Option<u32>,
}

/// How many more certificates may follow before a restriction applies. `None` is never.
#[derive(Default)]
struct Countdown(Option<u32>);

/// `intermediates` go upwards from the leaf. What the root says does not count.
pub fn are_valid(leaf: &Cert, intermediates: &[&Cert]) -> bool {
    let mut path = intermediates.iter().chain([&leaf]);
    if !path.any(|cert| cert.form.constrains_policies) {
        return true;
    }
    let mut allowed = BTreeSet::from([ANY_POLICY.to_owned()]);
    let mut require_explicit = Countdown::default();
    let mut inhibit_mapping = Countdown::default();
    let mut inhibit_any = Countdown::default();
    for ca in intermediates.iter().rev() {
        let statement = Statement::of(ca);
        let is_self_issued = ca.raw_subject == ca.raw_issuer;
        let held = statement.narrow(&allowed, is_self_issued || !inhibit_any.has_run_out());
        allowed = statement.map(held, !inhibit_mapping.has_run_out());
        for (countdown, limit) in [
            (&mut require_explicit, statement.require_explicit_after),
            (&mut inhibit_mapping, statement.inhibit_mapping_after),
            (&mut inhibit_any, statement.inhibit_any_after),
        ] {
            if !is_self_issued {
                countdown.step();
            }
            countdown.limit(limit);
        }
    }
    let statement = Statement::of(leaf);
    require_explicit.step();
    let is_required = require_explicit.has_run_out() || statement.require_explicit_after == Some(0);
    let held = statement.narrow(&allowed, !inhibit_any.has_run_out());
    !is_required || !held.is_empty()
}

impl Statement {
    fn of(cert: &Cert) -> Self {
        let mut statement = Self::default();
        let Some(x509) = cert.x509() else {
            return statement;
        };
        for extension in x509.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::CertificatePolicies(policies) => {
                    let ids = policies.iter().map(|one| one.policy_id.to_id_string());
                    statement.policies = ids.collect();
                }
                ParsedExtension::PolicyMappings(list) => {
                    for mapping in &list.mappings {
                        statement.mappings.push((
                            mapping.issuer_domain_policy.to_id_string(),
                            mapping.subject_domain_policy.to_id_string(),
                        ));
                    }
                }
                ParsedExtension::PolicyConstraints(constraints) => {
                    statement.require_explicit_after = constraints.require_explicit_policy;
                    statement.inhibit_mapping_after = constraints.inhibit_policy_mapping;
                }
                ParsedExtension::InhibitAnyPolicy(inhibit) => {
                    statement.inhibit_any_after = Some(inhibit.skip_certs);
                }
                _ => {}
            }
        }
        statement
    }

    /// The policies that hold for this certificate, of those that its issuer `allowed`.
    fn narrow(&self, allowed: &BTreeSet<String>, may_claim_any: bool) -> BTreeSet<String> {
        let mut held = self.policies.clone();
        let claims_any = held.remove(ANY_POLICY);
        if !allowed.contains(ANY_POLICY) {
            held.retain(|policy| allowed.contains(policy));
        }
        if claims_any && may_claim_any {
            held.extend(allowed.iter().cloned());
        }
        held
    }

    /// The policies that this CA allows below it. Where it may not map one, that one is lost.
    fn map(&self, held: BTreeSet<String>, may_map: bool) -> BTreeSet<String> {
        let mut allowed = held.clone();
        allowed.retain(|policy| !self.mappings.iter().any(|(from, _)| from == policy));
        for (from, to) in &self.mappings {
            if may_map && held.contains(from) {
                allowed.insert(to.clone());
            }
        }
        allowed
    }
}

impl Countdown {
    fn step(&mut self) {
        self.0 = self.0.map(|left| left.saturating_sub(1));
    }

    fn limit(&mut self, limit: Option<u32>) {
        self.0 = self.0.into_iter().chain(limit).min();
    }

    fn has_run_out(&self) -> bool {
        self.0 == Some(0)
    }
}
