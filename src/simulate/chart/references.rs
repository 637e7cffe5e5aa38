//! Whether the objects that pods and RoleBindings need are there. A function's namespace is new, so
//! they must come from the chart.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::pod_spec::PodSpec;
use crate::finding::{Finding, Id, Severity, Subject};
use crate::policy::{FUNCTION_ACCOUNT, METADATA_CONFIG_MAP};
use crate::simulate::Admission;
use crate::simulate::fields::{entries, group_and_kind, items, text};
use crate::text::clip;

const CLAIM: &str = "PersistentVolumeClaim";
/// By kind and name.
const ALWAYS_THERE: [(&str, &str); 5] = [
    ("ConfigMap", "kube-root-ca.crt"),
    ("ConfigMap", METADATA_CONFIG_MAP),
    ("ServiceAccount", "default"),
    ("ServiceAccount", FUNCTION_ACCOUNT),
    ("Role", FUNCTION_ACCOUNT),
];
/// Past this many, the rest go unchecked, which bounds the memory that they take.
const MAX_WANTED: usize = 20_000;

#[derive(Default)]
pub struct References {
    /// The keys of each object, by its kind and name.
    made: BTreeMap<(String, String), BTreeSet<String>>,
    wanted: Vec<(Subject, Reference)>,
}

struct Reference {
    kind: &'static str,
    name: String,
    key: Option<String>,
    path: String,
}

/// What is known of the cluster.
#[derive(Default)]
pub struct Certainty {
    /// The pod keeps the name of its account.
    pub of_accounts: bool,
    /// The agent can bind only a Role that exists.
    pub of_roles: bool,
}

impl References {
    /// Takes an object as its author wrote it, before the webhook adds NVCA's own references.
    pub fn observe(&mut self, admission: &Admission) {
        let Admission {
            subject, object, ..
        } = admission;
        if subject.made_by.is_none() {
            let keys = ["data", "stringData", "binaryData"]
                .into_iter()
                .flat_map(|map| entries(&object[map]));
            self.made.insert(
                (subject.kind.clone(), subject.name.clone()),
                keys.map(|(key, _)| key.clone()).collect(),
            );
        }
        let mut wanted = PodSpec::of(object).map_or(Vec::new(), |spec| of_pod(&spec, object));
        if group_and_kind(object) == ("rbac.authorization.k8s.io", "RoleBinding")
            && object["roleRef"]["kind"] == "Role"
        {
            wanted.extend(Reference::to("Role", &object["roleRef"], "name", "roleRef"));
        }
        let mut seen = BTreeSet::new();
        wanted.retain(|one| seen.insert((one.kind, one.name.clone(), one.key.clone())));
        wanted.truncate(MAX_WANTED - self.wanted.len());
        self.wanted
            .extend(wanted.into_iter().map(|one| (subject.clone(), one)));
    }

    pub fn finish(self, certainty: &Certainty) -> Vec<(Subject, Finding)> {
        let mut found = Vec::new();
        let mut named = BTreeSet::new();
        for (
            subject,
            Reference {
                kind,
                name,
                key,
                path,
            },
        ) in self.wanted
        {
            let lack = match (self.made.get(&(kind.into(), name.clone())), key) {
                _ if ALWAYS_THERE.contains(&(kind, &name)) => continue,
                (None, _) => format!("the chart has no {kind} {name}"),
                (Some(keys), Some(key)) if !keys.contains(&key) => {
                    format!("the {kind} {name} has no key {key}")
                }
                (Some(_), _) => continue,
            };
            let (id, outcome, is_certain) = match kind {
                "ServiceAccount" => (
                    Id::NoServiceAccount,
                    "no pod is made",
                    certainty.of_accounts,
                ),
                "Role" => (
                    Id::MissingRole,
                    "the install never ends",
                    certainty.of_roles,
                ),
                _ => (Id::MissingReference, "the pod never starts", false),
            };
            let mut finding = id
                .finding(format!("{lack}, without which {outcome}"))
                .at(path);
            if !is_certain {
                finding.severity = Severity::Warning;
            }
            if kind == CLAIM {
                finding =
                    finding.fix("add the claim to the chart, not as a hook, or use an emptyDir");
            }
            // A Secret that is missing is one finding, however many of its keys a pod reads.
            if named.insert((subject.kind.clone(), subject.name.clone(), lack)) {
                found.push((subject, finding));
            }
        }
        found
    }
}

impl Reference {
    /// `None` if it is optional, or names nothing, which validation reports.
    fn to(kind: &'static str, source: &Value, field: &str, path: &str) -> Option<Self> {
        let name = text(&source[field]);
        (!name.is_empty() && source["optional"] != true).then(|| Self {
            kind,
            name: clip(name, 253),
            key: source["key"].as_str().map(|key| clip(key, 253)),
            path: format!("{path}.{field}"),
        })
    }

    /// The object, and each key that a volume picks from it.
    fn with_items(kind: &'static str, source: &Value, field: &str, path: &str) -> Vec<Self> {
        let keys = items(&source["items"])
            .iter()
            .map(|item| Some(clip(text(&item["key"]), 253)));
        let each = [None].into_iter().chain(keys).filter_map(|key| {
            Some(Self {
                key,
                ..Self::to(kind, source, field, path)?
            })
        });
        each.collect()
    }
}

fn of_pod(spec: &PodSpec, owner: &Value) -> Vec<Reference> {
    let account = |field| Reference::to("ServiceAccount", spec.fields, field, &spec.path());
    let mut wanted = Vec::from_iter(account("serviceAccountName").or(account("serviceAccount")));
    for (index, claim) in items(&spec.fields["resourceClaims"]).iter().enumerate() {
        let path = format!("{}.resourceClaims[{index}]", spec.path());
        wanted.extend(Reference::to(
            "ResourceClaim",
            claim,
            "resourceClaimName",
            &path,
        ));
        wanted.extend(Reference::to(
            "ResourceClaimTemplate",
            claim,
            "resourceClaimTemplateName",
            &path,
        ));
    }

    let mut mounted = BTreeSet::new();
    for container in spec.containers() {
        let listed = |list| items(&container.fields[list]).iter().enumerate();
        let path = spec.path_of(&container);
        for (kind, of_key, of_all) in [
            ("ConfigMap", "configMapKeyRef", "configMapRef"),
            ("Secret", "secretKeyRef", "secretRef"),
        ] {
            for (index, variable) in listed("env") {
                wanted.extend(Reference::to(
                    kind,
                    &variable["valueFrom"][of_key],
                    "name",
                    &format!("{path}.env[{index}].valueFrom.{of_key}"),
                ));
            }
            for (index, source) in listed("envFrom") {
                wanted.extend(Reference::to(
                    kind,
                    &source[of_all],
                    "name",
                    &format!("{path}.envFrom[{index}].{of_all}"),
                ));
            }
        }
        mounted.extend(
            listed("volumeMounts")
                .chain(listed("volumeDevices"))
                .map(|(_, mount)| text(&mount["name"])),
        );
    }
    // A StatefulSet's own claims take the place of volumes with their names.
    let replaced = BTreeSet::from_iter(
        items(&owner["spec"]["volumeClaimTemplates"])
            .iter()
            .map(|claim| text(&claim["metadata"]["name"])),
    );
    for (index, volume) in items(&spec.fields["volumes"]).iter().enumerate() {
        let name = text(&volume["name"]);
        let path = format!("{}.volumes[{index}]", spec.path());
        if replaced.contains(name) {
            continue;
        }
        // The scheduler waits for a claim even if nothing mounts it.
        wanted.extend(Reference::to(
            CLAIM,
            &volume["persistentVolumeClaim"],
            "claimName",
            &format!("{path}.persistentVolumeClaim"),
        ));
        if !mounted.contains(name) {
            continue;
        }
        for (kind, source, field) in [
            ("ConfigMap", "configMap", "name"),
            ("Secret", "secret", "secretName"),
        ] {
            wanted.extend(Reference::with_items(
                kind,
                &volume[source],
                field,
                &format!("{path}.{source}"),
            ));
            for (index, projection) in items(&volume["projected"]["sources"]).iter().enumerate() {
                wanted.extend(Reference::with_items(
                    kind,
                    &projection[source],
                    "name",
                    &format!("{path}.projected.sources[{index}].{source}"),
                ));
            }
        }
    }
    wanted
}
