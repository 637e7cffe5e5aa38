//! The cluster, the namespaces and the user that objects are checked under, and which of those are
//! guesses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::fields::{group_and_kind, map_mut, section_mut};
use super::{Admission, DryRun, workloads};
use crate::admission::{Fact, account_user};
use crate::facts::ClusterState;
use crate::finding::{Id, Place};
use crate::installation::{Changes, Settings};
use crate::policy::registration::{Labels, NEEDS_ENFORCE, is_function, is_helm};
use crate::policy::settings::Policy;
use crate::policy::{FUNCTION_ACCOUNT, Facts, INSTANCE_TYPE, Metadata, WORKLOAD_TYPE, guard};

/// The flags that are taken to be on when the cluster's are not known.
const ASSUMED_FLAGS: [&str; 4] = [
    "EnforceContainerFunctionResourceLimits",
    "EnforceContainerTaskResourceLimits",
    "EnforceHelmFunctionResourceLimits",
    "EnforceHelmTaskResourceLimits",
];

pub const LIMITS_ASSUMED: &str =
    "resource limits are enforced; --config or --feature-flags says what the cluster does";

/// A guess that verdicts rest on.
#[derive(Clone)]
pub struct Assumption {
    /// For the one line that has them all. Empty for what is hardly ever wrong.
    pub brief: String,
    /// With the option that changes it.
    pub full: String,
}

impl Assumption {
    pub fn new(brief: impl Into<String>, full: impl Into<String>) -> Self {
        Self {
            brief: brief.into(),
            full: full.into(),
        }
    }
}

/// What the user said. Whatever is left out is assumed.
pub struct Options {
    pub changes: Changes,
    pub user: Option<String>,
    pub as_is: bool,
    pub task: bool,
}

pub struct Environment {
    pub options: Options,
    pub settings: Settings,
    /// If the cluster's settings are not known: what they would be if limits were not assumed.
    pub unassumed: Option<Policy>,
}

/// A namespace that objects go into.
pub struct Namespace {
    pub name: String,
    pub labels: Labels,
    pub facts: Facts,
    pub user: String,
    /// The labels that NVCA puts on each object before it submits it.
    pub added_labels: Labels,
    /// Of the ServiceAccounts that have been created so far.
    tokenless_accounts: BTreeSet<String>,
    missing_class: Option<String>,
    /// What each of Kata's RuntimeClasses adds to a pod's resources, as far as that is known.
    pub pod_overheads: BTreeMap<String, Value>,
    /// The guesses in all this.
    pub assumptions: Vec<Assumption>,
}

impl Environment {
    /// `known` are the cluster's settings.
    pub fn new(options: Options, known: Option<&Settings>) -> anyhow::Result<Self> {
        if let Some(known) = known {
            let settings = known.changed(&options.changes)?;
            return Ok(Self {
                options,
                settings,
                unassumed: None,
            });
        }
        let defaults = Settings::of_option(None)?;
        let unassumed = defaults.changed(&options.changes)?.config.policy;
        let mut changes = options.changes.clone();
        changes.flags.splice(..0, ASSUMED_FLAGS.map(String::from));
        Ok(Self {
            options,
            settings: defaults.changed(&changes)?,
            unassumed: Some(unassumed),
        })
    }

    pub fn assumptions(&self) -> Vec<Assumption> {
        let warnings = self.settings.config.warnings.iter();
        let mut assumptions =
            Vec::from_iter(warnings.map(|warning| Assumption::new(warning, warning)));
        if self.unassumed.is_some() {
            let limits = "resource limits are enforced; other flags and attributes are as given or default (--config)";
            assumptions.push(Assumption::new("limits enforced", limits));
        }
        assumptions
    }

    pub fn namespace(&self, name: &str, state: &ClusterState) -> Namespace {
        let nvca = &self.settings.policy().nvca;
        let mut assumptions = Vec::new();
        let mut facts = state.facts(name);
        let labels = match state.namespaces.get(name) {
            Some(labels) => labels.clone(),
            None => {
                let what = self.function_or_task();
                let full = format!(
                    "these objects are a Helm {what} in a typical NVCA namespace, {name} (--namespace)"
                );
                assumptions.push(Assumption::new(format!("a typical Helm {what}"), full));
                self.typical_namespace(&mut facts)
            }
        };
        if let Some(proxy) = &self.settings.config.proxy {
            facts.proxy = Fact::Known(proxy.preview(&labels));
        }
        facts.guard = guard::Facts::new(&labels, facts.usable_metadata(), nvca);
        if !is_function(&labels) {
            let full = format!("no NVCA route applies: {name} lacks the label {WORKLOAD_TYPE}");
            assumptions.push(Assumption::new(
                format!("no NVCA route applies in {name}"),
                full,
            ));
        }
        let enforced = self.enforces_limits(self.settings.policy());
        if self.unassumed.is_none() && is_helm(&labels) && !nvca.attributes.kata && !enforced {
            let what = self.function_or_task();
            let full = format!("this config does not enforce resource limits on Helm {what}s");
            assumptions.push(Assumption::new("limits not enforced", full));
        }
        let mut added_labels = Labels::new();
        if !self.options.as_is && is_function(&labels) {
            added_labels = given_labels(&facts).unwrap_or_else(|| self.typical_labels());
            let names: Vec<_> = added_labels.keys().map(String::as_str).collect();
            let names = names.join(", ");
            assumptions.push(Assumption::new(
                "",
                format!("NVCA adds the labels {names} (--as-is)"),
            ));
        }
        let user = self.options.user.clone().unwrap_or_else(|| {
            assumptions.push(Assumption::new(
                "",
                format!("the service account {FUNCTION_ACCOUNT} submits them (--user)"),
            ));
            account_user(name, FUNCTION_ACCOUNT)
        });
        Namespace {
            name: name.into(),
            labels,
            facts,
            user,
            added_labels,
            tokenless_accounts: BTreeSet::new(),
            missing_class: state.missing_class.clone(),
            pod_overheads: state.pod_overheads.clone(),
            assumptions,
        }
    }

    /// Creates one of the input's own objects, as the agent would.
    pub fn submit(&self, admission: &mut Admission, namespace: &mut Namespace) {
        let object = &mut admission.object;
        if !is_administrators(object) {
            namespace.adopt(object);
        }
        let is_account = group_and_kind(object) == ("", "ServiceAccount");
        if is_account && object["automountServiceAccountToken"] == false {
            let name = admission.subject.name.clone();
            namespace.tokenless_accounts.insert(name);
        }
        if workloads::has_too_many_templates(object) {
            let most = workloads::MAX_TEMPLATES;
            let message =
                format!("only its first {most} claim templates or groups of pods are checked");
            admission.add([Id::TooMany.warning(message).fix("split it")]);
        }
        self.create(admission, namespace, &namespace.user);
    }

    pub fn create(&self, admission: &mut Admission, namespace: &Namespace, user: &str) {
        let dry_run = DryRun {
            settings: self.settings.policy(),
            facts: &namespace.facts,
            namespace: &namespace.name,
            namespace_labels: &namespace.labels,
            tokenless_accounts: &namespace.tokenless_accounts,
            routes: self.settings.routes(),
            missing_class: namespace.missing_class.as_deref(),
        };
        let earlier = admission.findings.len();
        dry_run.create(admission, user);

        // An object that is too large or malformed is refused under any settings.
        let breaks_rule = admission
            .denial
            .as_ref()
            .is_some_and(|denial| denial.code == 403);
        if breaks_rule && let Some(settings) = &self.unassumed {
            let mut again = Admission::new(Place::default(), admission.object.clone());
            let mut facts = namespace.facts.clone();
            facts.guard.limits = Some(guard::Limits::new(&settings.nvca));
            let facts = &facts;
            DryRun {
                settings,
                facts,
                ..dry_run
            }
            .create(&mut again, user);
            if again.is_allowed() {
                for finding in &mut admission.findings[earlier..] {
                    finding.assumption = finding.is_error().then(|| LIMITS_ASSUMED.into());
                }
            }
        }
    }

    /// Whether the flag that enforces limits on this kind of Helm workload is on.
    pub fn enforces_limits(&self, settings: &Policy) -> bool {
        let limits = settings.nvca.flags.helm_limits;
        if self.options.task {
            limits.tasks
        } else {
            limits.functions
        }
    }

    fn function_or_task(&self) -> &'static str {
        if self.options.task {
            "task"
        } else {
            "function"
        }
    }

    /// Gives a namespace that is not known the labels and the metadata that NVCA would.
    fn typical_namespace(&self, facts: &mut Facts) -> Labels {
        let mut labels = given_labels(facts).unwrap_or_else(|| self.typical_labels());
        if facts.metadata == Fact::Known(None) {
            let metadata = json!({
                "labels": labels,
                "serviceAccountName": FUNCTION_ACCOUNT,
                "nodeAffinityKey": INSTANCE_TYPE,
                "nodeAffinityValue": "example-instance-type",
                "terminationGracePeriodSeconds": self.options.task.then_some(0),
            });
            let data = BTreeMap::from([("metadata".into(), metadata.to_string())]);
            facts.metadata = Fact::Known(Some(Arc::new(Metadata::parse(Some(&data)))));
        }
        labels.insert(WORKLOAD_TYPE.into(), "miniservice".into());
        labels.insert(NEEDS_ENFORCE.into(), "true".into());
        labels
    }

    fn typical_labels(&self) -> Labels {
        let own: &[_] = if self.options.task {
            &[("TASK_ID", "task"), ("task-id", "task")]
        } else {
            &[
                ("FUNCTION_ID", "function"),
                ("FUNCTION_VERSION_ID", "version"),
                ("function-id", "function"),
                ("function-version-id", "version"),
            ]
        };
        let labels = own.iter().chain(&[("nca-id", "account")]);
        labels
            .map(|(key, what)| ((*key).into(), format!("example-{what}")))
            .collect()
    }
}

impl Namespace {
    /// Moves an object here and labels it, as NVCA does.
    fn adopt(&self, object: &mut Value) {
        if let Some(metadata) = map_mut(object, "metadata") {
            metadata.insert("namespace".into(), self.name.clone().into());
        }
        self.add_labels(object);
        // A Helm function's pods get their labels from the webhook.
        if !is_helm(&self.labels)
            && let Some(pointer) = workloads::template_pointer(object)
            && let Some(template) = object.pointer_mut(pointer)
        {
            self.add_labels(template);
        }
    }

    fn add_labels(&self, owner: &mut Value) {
        for (key, value) in &self.added_labels {
            let metadata = section_mut(owner, "metadata");
            if let Some(labels) = metadata.and_then(|metadata| map_mut(metadata, "labels")) {
                labels.insert(key.clone(), value.clone().into());
            }
        }
    }
}

/// Whether this is one of the two kinds that the webhook validates and no function has.
pub fn is_administrators(object: &Value) -> bool {
    matches!(
        group_and_kind(object),
        ("nvcf.nvidia.io", "NVCFBackend") | ("config.openshift.io", "Proxy")
    )
}

/// The labels in the namespace's metadata, if they say whose it is.
fn given_labels(facts: &Facts) -> Option<Labels> {
    let labels = &facts.usable_metadata()?.labels;
    let identify = labels.contains_key("FUNCTION_ID") || labels.contains_key("TASK_ID");
    identify.then(|| labels.clone())
}
