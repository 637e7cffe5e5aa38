//! The three ResourceQuotas of a function's namespace, and what a chart would use of them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::ChartOptions;
use super::instance::RESOURCES;
use super::pod_spec::PodSpec;
use crate::finding::{Finding, Id, Severity, Subject};
use crate::installation::{Settings, get};
use crate::object::Quantity;
use crate::simulate::environment::LIMITS_ASSUMED;
use crate::simulate::fields::{entries, group_and_kind, items};
use crate::simulate::{Admission, Environment, Namespace};

/// `max-objects`: each resource, its limit, and how many of those NVCA's own objects take.
const OBJECT_COUNTS: [(&str, u64, u64); 9] = [
    // The namespace's metadata, the cluster's CA and the chart's first revision.
    ("configmaps", 20, 3),
    // At least one pull secret.
    ("secrets", 20, 1),
    ("services", 20, 0),
    // `utils`.
    ("pods", 100, 1),
    ("count/deployments.apps", 10, 0),
    ("count/replicasets.apps", 11, 0),
    ("count/statefulsets.apps", 11, 0),
    ("count/jobs.batch", 10, 0),
    ("count/cronjobs.batch", 10, 0),
];

/// The secrets agent and the shared-storage server, which are overhead whether they run or not.
const FIXED_OVERHEAD: [(&str, &str); 2] = [("cpu", "750m"), ("memory", "2176Mi")];

/// Amounts by a quota's name for them, such as `requests.cpu`.
type Usage = BTreeMap<String, Quantity>;

#[derive(Clone, Copy, PartialEq)]
enum Quota {
    Gpus,
    Resources,
    Objects,
}

/// One line of a quota.
struct Limit {
    quota: Quota,
    resource: String,
    hard: Quantity,
    /// By NVCA's own objects.
    reserved: Quantity,
    /// By the chart's objects and all that they make.
    used: Quantity,
    /// By what the agent creates itself, whose refusal always fails the install.
    used_directly: Quantity,
    /// The first object that does not fit.
    first_over: Option<Subject>,
    /// The most that one more pod of a rolling update takes.
    surge: Quantity,
}

pub struct Quotas {
    limits: Vec<Limit>,
    /// Whether `max-resources` and `max-objects` exist.
    enforced: bool,
    /// Whether that is only a guess.
    assumed: bool,
    /// What a RuntimeClass adds to each of its pods.
    pod_overheads: BTreeMap<String, Usage>,
    /// The Jobs that CronJobs keep after they end.
    kept_jobs: u64,
}

impl Quotas {
    pub fn new(options: &ChartOptions, environment: &Environment, namespace: &Namespace) -> Self {
        let settings = &environment.settings;
        let nvca = &settings.policy().nvca;
        let enforced = environment.enforces_limits(settings.policy());
        let unassumed = environment.unassumed.as_ref();
        let mut quotas = Self {
            limits: Vec::new(),
            enforced,
            assumed: unassumed.is_some_and(|policy| !environment.enforces_limits(policy)),
            pod_overheads: BTreeMap::new(),
            kept_jobs: 0,
        };
        for (class, overhead) in &namespace.pod_overheads {
            let amounts = amounts(overhead, "requests").chain(amounts(overhead, "limits"));
            quotas
                .pod_overheads
                .insert(class.clone(), amounts.collect());
        }
        if let Some(instance) = &options.instance_type
            && settings.flag("HelmResourceConstraints") != Some(false)
        {
            let in_vms = nvca.attributes.kata || nvca.attributes.passthrough;
            let gpu = if in_vms {
                "nvidia.com/pgpu"
            } else {
                "nvidia.com/gpu"
            };
            let hard = Quantity::ONE.times(instance.gpus.into());
            quotas.limit(Quota::Gpus, format!("requests.{gpu}"), hard, Quantity::ZERO);
        }
        if !enforced {
            return quotas;
        }
        for (resource, hard, mut reserved) in OBJECT_COUNTS {
            if resource == "configmaps"
                && settings.flag("MiniServiceRevisionHistory") == Some(false)
            {
                reserved -= 1;
            }
            let [hard, reserved] = [hard, reserved].map(|count| Quantity::ONE.times(count));
            quotas.limit(Quota::Objects, resource.into(), hard, reserved);
        }
        for (name, amount) in options.instance_resources.iter().flat_map(|given| &given.0) {
            let utils = nvca
                .utils_resources
                .get(*name)
                .and_then(|text| text.parse().ok());
            let utils = utils.unwrap_or(Quantity::ZERO);
            let hard = amount.saturating_add(overhead(name, utils, settings, namespace));
            for side in ["limits", "requests"] {
                quotas.limit(Quota::Resources, format!("{side}.{name}"), hard, utils);
            }
        }
        quotas
    }

    fn limit(&mut self, quota: Quota, resource: String, hard: Quantity, reserved: Quantity) {
        self.limits.push(Limit {
            quota,
            resource,
            hard,
            reserved,
            used: Quantity::ZERO,
            used_directly: Quantity::ZERO,
            first_over: None,
            surge: Quantity::ZERO,
        });
    }

    /// The quotas that exist, and that the options do not give.
    pub fn unknown(&self, options: &ChartOptions) -> Vec<&'static str> {
        let mut unknown = Vec::new();
        if options.instance_type.is_none() {
            unknown.push("the GPU quota (--instance-type)");
        }
        if self.enforced && options.instance_resources.is_none() {
            unknown.push("the CPU and memory quota (--instance-resources)");
        }
        unknown
    }

    /// Counts an object as the webhook left it. `surges` says that its workload starts a new pod
    /// before it stops an old one.
    pub fn charge(&mut self, admission: &mut Admission, surges: bool) {
        let object = &admission.object;
        let mut usage = Usage::new();
        for resource in counted_as(object) {
            usage.insert((*resource).into(), Quantity::ONE);
        }
        if group_and_kind(object) == ("batch", "CronJob") {
            let kept = |field, default| object["spec"][field].as_u64().unwrap_or(default);
            let kept = kept("successfulJobsHistoryLimit", 3)
                .saturating_add(kept("failedJobsHistoryLimit", 1));
            self.kept_jobs = self.kept_jobs.saturating_add(kept);
        }
        if group_and_kind(object) == ("", "Pod") {
            usage.extend(pod_usage(&object["spec"]));
            let class = object["spec"]["runtimeClassName"].as_str();
            if let Some(overhead) = class.and_then(|class| self.pod_overheads.get(class)) {
                add(&mut usage, overhead);
            }
            if self.enforced && admission.copies > 0 {
                let missing = missing_limits(object).into_iter();
                let missing: Vec<_> = missing
                    .map(|finding| self.resting_on_limits(finding))
                    .collect();
                admission.add(missing);
            }
        }
        for limit in &mut self.limits {
            if let Some(each) = usage.get(&limit.resource) {
                limit.charge(*each, admission, surges);
            }
        }
    }

    fn resting_on_limits(&self, mut finding: Finding) -> Finding {
        finding.assumption = self.assumed.then(|| LIMITS_ASSUMED.into());
        finding
    }

    /// With `status_by_worker_readiness`, a pod that a controller cannot make fails nothing.
    pub fn finish(
        &self,
        chart: &Subject,
        status_by_worker_readiness: bool,
    ) -> Vec<(Subject, Finding)> {
        let mut found = Vec::new();
        for (index, limit) in self.limits.iter().enumerate() {
            // Requests mostly equal limits, and then one finding says it for both.
            let repeats = |earlier: &Limit| {
                let name = limit.resource.strip_prefix("requests.");
                earlier.resource.strip_prefix("limits.") == name
                    && name.is_some()
                    && earlier.used == limit.used
            };
            if self.limits[..index].iter().any(repeats) {
                continue;
            }
            let Some(subject) = &limit.first_over else {
                let later = self.later_shortage(limit);
                found.extend(later.map(|finding| (chart.clone(), finding)));
                continue;
            };
            let mut finding = limit.excess();
            if limit.quota != Quota::Gpus {
                finding = self.resting_on_limits(finding);
            }
            if status_by_worker_readiness && limit.fits(limit.used_directly) {
                finding.severity = Severity::Warning;
            }
            found.push((subject.clone(), finding));
        }
        found
    }

    /// What fits at the install and will not later.
    fn later_shortage(&self, limit: &Limit) -> Option<Finding> {
        let Limit { resource, hard, .. } = limit;
        let kept_jobs = Quantity::ONE.times(self.kept_jobs);
        if resource == "count/jobs.batch" && !limit.fits(limit.used.saturating_add(kept_jobs)) {
            let message = format!(
                "with the {kept_jobs} Jobs that CronJobs keep, {resource} will pass {hard}"
            );
            let warning = limit.quota.id().warning(message);
            let fix = "lower successfulJobsHistoryLimit and failedJobsHistoryLimit";
            return Some(self.resting_on_limits(warning.fix(fix)));
        }
        (!limit.fits(limit.used.saturating_add(limit.surge))).then(|| {
            let message = format!("{resource} has no room for the extra pod of a rolling update");
            limit.quota.id().note(message).fix(
                "to change values later, give the Deployment maxSurge: 0 or the strategy Recreate",
            )
        })
    }
}

impl Quota {
    fn id(self) -> Id {
        match self {
            Self::Gpus => Id::MaxGpus,
            Self::Resources => Id::MaxResources,
            Self::Objects => Id::MaxObjects,
        }
    }
}

impl Limit {
    fn fits(&self, amount: Quantity) -> bool {
        amount.saturating_add(self.reserved) <= self.hard
    }

    fn charge(&mut self, each: Quantity, admission: &Admission, surges: bool) {
        let amount = each.times(admission.copies);
        if amount.is_zero() {
            return;
        }
        self.used = self.used.saturating_add(amount);
        if admission.subject.made_by.is_none() {
            self.used_directly = self.used_directly.saturating_add(amount);
        }
        if surges {
            self.surge = self.surge.max(each);
        }
        if !self.fits(self.used) {
            self.first_over
                .get_or_insert_with(|| admission.subject.clone());
        }
    }

    fn excess(&self) -> Finding {
        let Self {
            resource,
            hard,
            reserved,
            used,
            ..
        } = self;
        let quota = self.quota.id().name();
        let mut message =
            format!("the chart needs {used} of {resource}, and the quota {quota} is {hard}");
        if !reserved.is_zero() {
            message += &format!(", of which NVCA's own objects take {reserved}");
        }
        self.quota.id().finding(message).fix(match self.quota {
            Quota::Objects => "render fewer of them",
            Quota::Gpus | Quota::Resources => {
                "lower the replicas or the limits, or pick a larger instance type"
            }
        })
    }
}

/// Whether a Deployment's update starts a new pod before it stops an old one.
pub fn surges(workload: &Value) -> bool {
    let strategy = &workload["spec"]["strategy"];
    let surge = &strategy["rollingUpdate"]["maxSurge"];
    workload["kind"] == "Deployment"
        && strategy["type"] != "Recreate"
        && *surge != 0
        && *surge != "0%"
}

/// What the agent adds to the instance's amount for its own pods.
fn overhead(name: &str, utils: Quantity, settings: &Settings, namespace: &Namespace) -> Quantity {
    if settings.flag("InfraResourceOverhead") != Some(true) {
        return Quantity::ZERO;
    }
    let fixed = FIXED_OVERHEAD
        .iter()
        .find(|(resource, _)| *resource == name);

    let additional = get(get(settings.file(), "agent"), "additionalResourceOverhead");
    let kata = namespace
        .pod_overheads
        .get(&settings.policy().nvca.kata_gpu_class);
    let parts = [
        fixed.and_then(|(_, amount)| amount.parse().ok()),
        quantity(&additional[name]),
        kata.and_then(|overhead| quantity(&overhead[name])),
    ];
    parts
        .into_iter()
        .flatten()
        .fold(utils, Quantity::saturating_add)
}

/// The counts that one such object adds to.
fn counted_as(object: &Value) -> &'static [&'static str] {
    match group_and_kind(object) {
        ("", "ConfigMap") => &["configmaps"],
        ("", "Secret") => &["secrets"],
        ("", "Service") => &["services"],
        ("", "Pod") => &["pods"],
        ("apps", "Deployment") => &["count/deployments.apps", "count/replicasets.apps"],
        ("apps", "ReplicaSet") => &["count/replicasets.apps"],
        ("apps", "StatefulSet") => &["count/statefulsets.apps"],
        ("batch", "Job") => &["count/jobs.batch"],
        ("batch", "CronJob") if object["spec"]["suspend"] == true => &["count/cronjobs.batch"],
        ("batch", "CronJob") => &["count/cronjobs.batch", "count/jobs.batch"],
        _ => &[],
    }
}

pub fn quantity(value: &Value) -> Option<Quantity> {
    match value {
        Value::String(text) => text.parse().ok(),
        Value::Number(number) => number.to_string().parse().ok(),
        _ => None,
    }
}

/// A list of resources, under the names that a quota has for its `side`.
fn amounts<'a>(list: &'a Value, side: &'a str) -> impl Iterator<Item = (String, Quantity)> {
    entries(list)
        .filter_map(move |(name, amount)| Some((format!("{side}.{name}"), quantity(amount)?)))
}

/// The `resources` of a container or a pod, as far as a quota can be about them.
fn own_usage(owner: &Value) -> Usage {
    let resources = &owner["resources"];
    let both =
        amounts(&resources["requests"], "requests").chain(amounts(&resources["limits"], "limits"));
    let is_limited =
        |key: &str| key.ends_with("gpu") || RESOURCES.iter().any(|name| key.ends_with(name));
    both.filter(|(key, _)| is_limited(key)).collect()
}

/// The larger of what runs together in the end, and of each init container with the sidecars that
/// started before it. The pod's own `resources` replace that.
fn pod_usage(spec: &Value) -> Usage {
    let mut running = Usage::new();
    let mut peak = Usage::new();
    for container in items(&spec["initContainers"]) {
        let own = own_usage(container);
        if container["restartPolicy"] == "Always" {
            add(&mut running, &own);
            continue;
        }
        for (key, amount) in own {
            let beside = running.get(&key).copied().unwrap_or(Quantity::ZERO);
            raise(&mut peak, key, amount.saturating_add(beside));
        }
    }
    for container in items(&spec["containers"]) {
        add(&mut running, &own_usage(container));
    }
    for (key, amount) in running {
        raise(&mut peak, key, amount);
    }
    peak.extend(own_usage(spec));
    peak
}

fn add(total: &mut Usage, more: &Usage) {
    for (key, amount) in more {
        let sum = total.entry(key.clone()).or_insert(Quantity::ZERO);
        *sum = sum.saturating_add(*amount);
    }
}

fn raise(peak: &mut Usage, key: String, amount: Quantity) {
    let highest = peak.entry(key).or_insert(amount);
    *highest = amount.max(*highest);
}

/// A quota on CPU and memory refuses a pod whose use of them it cannot count.
fn missing_limits(pod: &Value) -> Vec<Finding> {
    let Some(spec) = PodSpec::of(pod).filter(|spec| own_usage(spec.fields).is_empty()) else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    for container in spec.containers() {
        let limits = &container.fields["resources"]["limits"];
        let missing: Vec<_> = ["cpu", "memory"]
            .into_iter()
            .filter(|name| limits[name].is_null())
            .collect();
        if !missing.is_empty() {
            let message = format!(
                "the quota max-resources needs one for {}",
                missing.join(" and ")
            );
            let error = Id::MaxResources.finding(message);
            let path = spec.path_of(&container) + ".resources.limits";
            findings.push(
                error
                    .at(path)
                    .fix("give every container limits for cpu and memory"),
            );
        }
    }
    findings
}
