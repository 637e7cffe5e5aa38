//! The cluster, the namespaces and the user that objects are checked under, and which of those are
//! guesses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::bail;
use serde_json::{Value, json};

use super::fields::{group_and_kind, map_mut, section_mut, text};
use super::settings::LIMITS_ASSUMED;
use super::{
    Admission, DryRun, Finding, Live, Options, Place, Report, Settings, Stage, Subject, workloads,
};
use crate::admission::{Fact, account_user};
use crate::facts::ClusterState;
use crate::policy::registration::{Labels, NEEDS_ENFORCE, is_function, is_helm};
use crate::policy::settings::Policy;
use crate::policy::{FUNCTION_ACCOUNT, Facts, INSTANCE_TYPE, Metadata, WORKLOAD_TYPE, guard};

const TYPICAL_NAMESPACE: &str = "sr-example";

/// Where the cluster's state comes from.
pub enum StateSource {
    Assumed,
    File(ClusterState),
    Live(Box<Live>),
}

pub struct Environment {
    pub options: Options,
    pub settings: Settings,
    pub source: StateSource,
    /// The namespace of objects that are not sent to one of their own.
    pub default_namespace: String,
    /// The RuntimeClass that GPU pods are given, if the cluster is known to lack it.
    missing_class: Option<String>,
    /// What each of Kata's RuntimeClasses adds to a pod's resources, as far as that is known.
    pub pod_overheads: BTreeMap<String, Value>,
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
}

impl Environment {
    pub fn new(
        options: Options,
        settings: Settings,
        source: StateSource,
        report: &mut Report,
    ) -> anyhow::Result<Self> {
        let default_namespace = match (&options.namespace, &source) {
            (Some(name), _) => name.clone(),
            (None, StateSource::Assumed) => TYPICAL_NAMESPACE.into(),
            (None, StateSource::File(state)) => only_function_namespace(state)?,
            (None, StateSource::Live(live)) => live.default_namespace().into(),
        };
        for warning in &settings.warnings {
            report.assume(warning);
        }
        if options.config.is_none() {
            report.assume(
                "resource limits are enforced; other flags and attributes are as given or default \
                 (--config)",
            );
        }
        if matches!(source, StateSource::Assumed) {
            report.assume(
                "the cluster is not shared and has no non-GPU Kata RuntimeClass \
                 (--cluster-state, --live)",
            );
        }
        let mut environment = Self {
            options,
            settings,
            source,
            default_namespace,
            missing_class: None,
            pod_overheads: BTreeMap::new(),
        };
        environment.inspect_live_cluster(report)?;
        Ok(environment)
    }

    fn inspect_live_cluster(&mut self, report: &mut Report) -> anyhow::Result<()> {
        let StateSource::Live(live) = &self.source else {
            return Ok(());
        };
        let nvca = &self.settings.policy.nvca;
        let kata_classes = [&nvca.kata_gpu_class, &nvca.kata_non_gpu_class];
        for name in kata_classes.into_iter().filter(|_| nvca.attributes.kata) {
            if let Some(class) = live.runtime_class(name)? {
                let overhead = class.overhead.and_then(|overhead| overhead.pod_fixed);
                self.pod_overheads.insert(name.clone(), json!(overhead));
            } else if *name == nvca.kata_gpu_class {
                // Without the other class, every pod gets this one.
                report.add_finding(
                    &Subject::whole(Place::file("cluster")),
                    &missing_class(name),
                );
                self.missing_class = Some(name.clone());
            }
        }
        // An author may well lack the right to read this.
        match live.validates_instance_type() {
            Ok(registered) => self.settings.validates_instance_type |= registered,
            Err(_) if self.settings.validates_instance_type => {}
            Err(_) => report.assume(
                "instance types are not validated, as the webhook configurations cannot be read \
                 (--validate-instance-type)",
            ),
        }
        Ok(())
    }

    /// The namespace for an object that is no part of a chart. Only a live cluster can tell what
    /// the object's own is like.
    pub fn namespace_of<'a>(&'a self, object: &'a Value) -> &'a str {
        let own = text(&object["metadata"]["namespace"]);
        let is_live = matches!(self.source, StateSource::Live(_));
        if is_live && self.options.namespace.is_none() && !own.is_empty() {
            own
        } else {
            &self.default_namespace
        }
    }

    pub fn namespace(&self, name: &str, report: &mut Report) -> anyhow::Result<Namespace> {
        let nvca = &self.settings.policy.nvca;
        let state = match &self.source {
            StateSource::Assumed => &ClusterState::default(),
            StateSource::File(state) => state,
            StateSource::Live(live) => &live.state(name, nvca)?,
        };
        let mut facts = state.facts(name);
        let labels = match state.namespaces.get(name) {
            Some(labels) => labels.clone(),
            None => self.typical_namespace(name, &mut facts, report),
        };
        if let Some(proxy) = &self.settings.proxy {
            facts.proxy = Fact::Known(proxy.preview(&labels));
        }
        facts.guard = guard::Facts::new(&labels, facts.usable_metadata(), nvca);
        if !is_function(&labels) {
            report.assume(&format!(
                "no NVCA route applies: {name} lacks the label {WORKLOAD_TYPE}"
            ));
        }
        let enforced = self.enforces_limits(&self.settings.policy);
        if self.options.config.is_some() && is_helm(&labels) && !nvca.attributes.kata && !enforced {
            let what = self.function_or_task();
            report.assume(&format!(
                "this config does not enforce resource limits on Helm {what}s"
            ));
        }
        let mut added_labels = Labels::new();
        if !self.options.as_is && is_function(&labels) {
            added_labels = given_labels(&facts).unwrap_or_else(|| self.typical_labels());
            let names: Vec<_> = added_labels.keys().map(String::as_str).collect();
            let names = names.join(", ");
            report.assume(&format!("NVCA adds the labels {names} (--as-is)"));
        }
        let user = self.options.user.clone().unwrap_or_else(|| {
            report.assume(&format!(
                "the service account {FUNCTION_ACCOUNT} submits them (--user)"
            ));
            account_user(name, FUNCTION_ACCOUNT)
        });
        Ok(Namespace {
            name: name.into(),
            labels,
            facts,
            user,
            added_labels,
            tokenless_accounts: BTreeSet::new(),
        })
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
                format!("only its first {most} claim templates and worker groups are checked");
            admission.add([Finding::warning(Stage::Input, "too-many", message).fix("split it")]);
        }
        self.create(admission, namespace, &namespace.user);
    }

    pub fn create(&self, admission: &mut Admission, namespace: &Namespace, user: &str) {
        let dry_run = DryRun {
            settings: &self.settings.policy,
            facts: &namespace.facts,
            namespace: &namespace.name,
            namespace_labels: &namespace.labels,
            tokenless_accounts: &namespace.tokenless_accounts,
            validates_instance_type: self.settings.validates_instance_type,
        };
        let earlier = admission.findings.len();
        dry_run.create(admission, user);

        // An object that is too large or malformed is refused under any settings.
        let breaks_rule = admission
            .denial
            .as_ref()
            .is_some_and(|denial| denial.code == 403);
        if breaks_rule && let Some(settings) = &self.settings.unassumed {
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
        if let Some(class) = &self.missing_class
            && admission.object["kind"] == "Pod"
            && admission.object["spec"]["runtimeClassName"] == *class
        {
            admission.add([missing_class(class)]);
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
    fn typical_namespace(&self, name: &str, facts: &mut Facts, report: &mut Report) -> Labels {
        let what = self.function_or_task();
        report.assume(&format!(
            "these objects are a Helm {what} in a typical NVCA namespace, {name} (--namespace)"
        ));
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

fn missing_class(name: &str) -> Finding {
    let message = format!("Kata is on, but the cluster has no RuntimeClass {name}");
    Finding::error(Stage::ApiServer, "runtime-class", message)
        .fix("have the cluster's administrator install Kata, or turn KataRuntimeIsolation off")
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
