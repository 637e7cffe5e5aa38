//! What happens when the agent creates a chart's objects: names that are taken, and the rights of
//! the account that it uses.

use std::collections::BTreeSet;

use serde_json::Value;

use super::options::ExtraKind;
use crate::finding::{Finding, Id};
use crate::installation::Settings;
use crate::policy::{FUNCTION_ACCOUNT, METADATA_CONFIG_MAP};
use crate::simulate::Admission;
use crate::simulate::fields::{group_and_kind, items, text};
use crate::text::clip;

const RBAC: &str = "rbac.authorization.k8s.io";

/// What the agent's Role grants: these verbs on these resources, and on each extra kind's.
const VERBS: [&str; 7] = [
    "get", "list", "watch", "create", "update", "patch", "delete",
];
const RESOURCES: [(&str, &[&str]); 4] = [
    (
        "",
        &[
            "configmaps",
            "persistentvolumeclaims",
            "pods",
            "pods/log",
            "pods/status",
            "secrets",
            "serviceaccounts",
            "services",
        ],
    ),
    ("apps", &["deployments", "replicasets", "statefulsets"]),
    ("batch", &["cronjobs", "jobs"]),
    (RBAC, &["rolebindings", "roles"]),
];
/// Kubernetes' own ClusterRoles for users, each of which grants more.
const WIDER_ROLES: [&str; 4] = ["cluster-admin", "admin", "edit", "view"];

pub struct Agent<'a> {
    settings: &'a Settings,
    extra_kinds: &'a [ExtraKind],
    /// The group, kind and name of each object so far.
    created: BTreeSet<[String; 3]>,
}

impl<'a> Agent<'a> {
    pub fn new(settings: &'a Settings, extra_kinds: &'a [ExtraKind]) -> Self {
        Self {
            settings,
            extra_kinds,
            created: BTreeSet::new(),
        }
    }

    /// Takes the object's name, or returns the warning that it is skipped because another has it.
    pub fn claim_name(&mut self, admission: &Admission) -> Option<Finding> {
        let (group, kind) = group_and_kind(&admission.object);
        let name = admission.subject.name.as_str();
        let has_telemetry = self.settings.policy().nvca.flags.byo_observability;
        let holder = match (group, kind, name) {
            ("", "Pod", "utils")
            | ("", "ConfigMap", METADATA_CONFIG_MAP)
            | ("", "ServiceAccount", FUNCTION_ACCOUNT)
            | (RBAC, "Role" | "RoleBinding", FUNCTION_ACCOUNT) => "NVCA",
            ("", "ServiceAccount", "default") | ("", "ConfigMap", "kube-root-ca.crt") => {
                "Kubernetes"
            }
            ("", "Pod", "nvcf-smb-server") => "NVCA's shared storage",
            ("", "Service", "byoo-otel-collector") if has_telemetry => "NVCA's telemetry",
            _ if self.created.insert([group, kind, name].map(String::from)) => return None,
            _ => "an earlier object of the chart",
        };
        let message = format!("is skipped in silence, because {holder} has that name");
        Some(Id::NameTaken.finding(message))
    }

    pub fn check(&self, admission: &mut Admission) {
        let object = &admission.object;
        // Without this flag the agent creates a chart's objects with its own, wider rights.
        if !self.settings.policy().nvca.flags.helm_rbac {
            return;
        }
        let findings = match group_and_kind(object) {
            (RBAC, "Role") => self.escalations(object),
            (RBAC, "RoleBinding") => cluster_role_binding(object).into_iter().collect(),
            _ => Vec::new(),
        };
        admission.add(findings);
    }

    /// Kubernetes lets nobody grant a right that they lack.
    fn escalations(&self, role: &Value) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (index, rule) in items(&role["rules"]).iter().enumerate() {
            let names = |list| items(&rule[list]).iter().map(text);
            let verb = names("verbs").find(|verb| !VERBS.contains(verb));
            let mut excess = verb.map(|verb| format!("the verb {}", clip(verb, 60)));
            // Only so many groups pass, so a long list of them is not multiplied by the resources.
            for group in names("apiGroups").collect::<BTreeSet<_>>() {
                if let Some(resource) = names("resources").find(|name| !self.may_use(group, name)) {
                    excess = Some(format!(
                        "{} in the group {:?}",
                        clip(resource, 60),
                        clip(group, 60)
                    ));
                    break;
                }
            }
            if let Some(excess) = excess {
                let message = format!("grants {excess}, which the agent's account lacks");
                let fix = format!(
                    "grant only {} on the kinds that a chart may have",
                    VERBS.join(", ")
                );
                let error = Id::Escalation.finding(message);
                findings.push(error.at(format!("rules[{index}]")).fix(fix));
            }
        }
        findings
    }

    fn may_use(&self, group: &str, resource: &str) -> bool {
        let is_extra = |extra: &ExtraKind| {
            let is_plural = match &extra.resource {
                Some(plural) => plural == resource,
                // A guess at the plural, as in `ingresses` and `networkpolicies`.
                None => {
                    let kind = extra.kind.to_lowercase();
                    let ending = resource.strip_prefix(kind.trim_end_matches('y'));
                    matches!(ending, Some("s" | "es" | "ys" | "ies"))
                }
            };
            extra.group == group && is_plural
        };
        RESOURCES
            .iter()
            .any(|(known, names)| *known == group && names.contains(&resource))
            || self.extra_kinds.iter().any(is_extra)
    }
}

fn cluster_role_binding(binding: &Value) -> Option<Finding> {
    if binding["roleRef"]["kind"] != "ClusterRole" {
        return None;
    }
    let name = clip(text(&binding["roleRef"]["name"]), 253);
    let finding = if WIDER_ROLES.contains(&&*name) {
        let message = format!("the ClusterRole {name} grants more than the agent's account has");
        Id::Escalation.finding(message)
    } else {
        let message = format!(
            "is refused if the ClusterRole {name} grants more than the agent's account has"
        );
        Id::Escalation.warning(message)
    };
    Some(finding.at("roleRef").fix("bind a Role of the chart's own"))
}
