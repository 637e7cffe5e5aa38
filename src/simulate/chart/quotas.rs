//! The three ResourceQuotas of a function's namespace, and what a chart would use of them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::instance::RESOURCES;
use super::nodes::Nodes;
use super::pod_spec::PodSpec;
use super::update::Update;
use super::workload_config::Health;
use super::{ChartOptions, Found};
use crate::finding::{Finding, Id, Severity, Subject};
use crate::installation::{Settings, get};
use crate::object::Quantity;
use crate::policy::settings::Flag;
use crate::simulate::environment::LIMITS_ASSUMED;
use crate::simulate::fields::{entries, group_and_kind, items};
use crate::simulate::{Admission, Environment, Namespace};

/// `max-objects`: each resource, its limit, and how many of those NVCA's own objects take.
const OBJECT_COUNTS: [(&str, u64, u64); 9] = [
    // The namespace's metadata, the cluster's CA and the chart's first revision.
    ("configmaps", 20, 3),
    // With one pull secret each for the worker and the workload.
    ("secrets", 20, 6),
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

/// The pod that shared storage runs beside each instance.
const STORAGE_SERVER: [(&str, &str); 3] = [("cpu", "500m"), ("memory", "2Gi"), ("pods", "1")];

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
    /// By the pods of Jobs, which end, and by the largest Job's alone.
    used_by_jobs: Quantity,
    largest_job: Quantity,
    /// What an update takes on top if every workload rolls at once, and the first of them.
    update: Option<(Quantity, Subject)>,
    shares: BTreeMap<String, Share>,
}

/// What one object of the chart takes of a limit, with all that it makes.
#[derive(Clone, Copy)]
pub struct Share {
    used: Quantity,
    /// On top, while it rolls.
    more: Quantity,
    /// It does not stop a pod until a new one is ready, so it cannot make room.
    waits_for_room: bool,
}

/// By resource, and by the object as `Kind name`.
pub type Shares = BTreeMap<String, BTreeMap<String, Share>>;

/// What is known of an object from the workload that makes it.
#[derive(Clone, Copy, Default)]
pub struct Lifetime {
    /// It is a Job's.
    pub ends: bool,
    /// How many more like it an update starts before it stops one.
    pub surge: u64,
    /// It stops none before a new one is ready.
    pub keeps_all: bool,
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
    /// A function's values can be changed while it runs.
    is_updated: bool,
    keeps_revisions: bool,
    /// With one node, the GPU quota says all.
    nodes: Option<Nodes>,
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
            is_updated: !options.task,
            keeps_revisions: settings
                .policy()
                .nvca
                .flags
                .given
                .is_on(Flag::MiniServiceRevisionHistory),
            nodes: options
                .instance_type
                .as_ref()
                .filter(|instance| instance.nodes > 1)
                .map(Nodes::new),
        };
        for (class, overhead) in &namespace.pod_overheads {
            let amounts = amounts(overhead, "requests").chain(amounts(overhead, "limits"));
            quotas
                .pod_overheads
                .insert(class.clone(), amounts.collect());
        }
        if let Some(instance) = &options.instance_type
            && settings
                .policy()
                .nvca
                .flags
                .given
                .is_on(Flag::HelmResourceConstraints)
        {
            let in_vms = nvca.attributes.kata || nvca.attributes.passthrough;
            let gpu = if in_vms {
                "nvidia.com/pgpu"
            } else {
                "nvidia.com/gpu"
            };
            let hard = Quantity::ONE.times((instance.gpus_per_node * instance.nodes).into());
            quotas.limit(Quota::Gpus, format!("requests.{gpu}"), hard, Quantity::ZERO);
        }
        if !enforced {
            return quotas;
        }
        let for_storage = |name: &str| {
            let is_on = settings
                .policy()
                .nvca
                .flags
                .given
                .is_on(Flag::HelmSharedStorage);
            let taken = STORAGE_SERVER
                .iter()
                .find(|(resource, _)| *resource == name && is_on);
            taken
                .and_then(|(_, amount)| amount.parse().ok())
                .unwrap_or(Quantity::ZERO)
        };
        for (resource, hard, mut reserved) in OBJECT_COUNTS {
            if resource == "configmaps" && !quotas.keeps_revisions {
                reserved -= 1;
            }
            let [hard, reserved] = [hard, reserved].map(|count| Quantity::ONE.times(count));
            quotas.limit(
                Quota::Objects,
                resource.into(),
                hard,
                reserved.saturating_add(for_storage(resource)),
            );
        }
        for (name, amount) in options.instance_resources.iter().flat_map(|given| &given.0) {
            let utils = nvca
                .utils_resources
                .get(*name)
                .and_then(|text| text.parse().ok());
            let utils = utils.unwrap_or(Quantity::ZERO);
            let hard = amount.saturating_add(overhead(name, utils, settings, namespace));
            for side in ["limits", "requests"] {
                quotas.limit(
                    Quota::Resources,
                    format!("{side}.{name}"),
                    hard,
                    utils.saturating_add(for_storage(name)),
                );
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
            used_by_jobs: Quantity::ZERO,
            largest_job: Quantity::ZERO,
            update: None,
            shares: BTreeMap::new(),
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

    /// Counts an object as the webhook left it.
    pub fn charge(&mut self, admission: &mut Admission, lifetime: Lifetime) {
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
            if let Some(nodes) = &mut self.nodes {
                let gpus = ["limits.nvidia.com/gpu", "limits.nvidia.com/pgpu"]
                    .iter()
                    .find_map(|name| usage.get(*name));
                let gpus = gpus.and_then(|gpus| gpus.to_string().parse().ok());
                nodes.add(
                    &admission.subject,
                    gpus.unwrap_or(0),
                    admission.copies,
                    lifetime.ends,
                );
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
                limit.charge(*each, admission, lifetime);
            }
        }
    }

    fn resting_on_limits(&self, mut finding: Finding) -> Finding {
        finding.assumption = self.assumed.then(|| LIMITS_ASSUMED.into());
        finding
    }

    pub fn shares(&self) -> Shares {
        self.limits
            .iter()
            .map(|limit| (limit.resource.clone(), limit.shares.clone()))
            .collect()
    }

    /// Whether there is room for one known change, in place of the guess at any.
    pub fn room_for(&mut self, update: &Update, chart: &Subject) -> Found {
        self.is_updated = false;
        let none = BTreeMap::new();
        let mut found = Found::new();
        for limit in self
            .limits
            .iter()
            .filter(|limit| limit.first_over.is_none())
        {
            let before = update.baseline.shares.get(&limit.resource).unwrap_or(&none);
            let revision = Quantity::ONE
                .times((limit.resource == "configmaps" && self.keeps_revisions).into());
            let finding = limit.lack_of_room(before, &update.rolling, revision);
            let finding = finding.map(|finding| {
                if limit.quota == Quota::Gpus {
                    finding
                } else {
                    self.resting_on_limits(finding)
                }
            });
            found.extend(finding.map(|finding| (chart.clone(), finding)));
        }
        found
    }

    /// Where only the worker's health counts, a pod that a controller cannot make fails nothing.
    pub fn finish(&mut self, chart: &Subject, health: Health) -> Vec<(Subject, Finding)> {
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
                found.extend(self.later_shortage(limit, chart));
                continue;
            };
            let mut finding = limit.excess();
            if limit.quota != Quota::Gpus {
                finding = self.resting_on_limits(finding);
            }
            if health == Health::OfWorker && limit.fits(limit.used_directly) {
                finding.severity = Severity::Warning;
            }
            if limit.fits(
                limit
                    .used
                    .saturating_sub(limit.used_by_jobs)
                    .max(limit.largest_job),
            ) {
                finding.severity = Severity::Warning;
                finding.message += "; it runs only if its Jobs end within 90 s";
            }
            found.push((subject.clone(), finding));
        }
        let lacks_gpus = found
            .iter()
            .any(|(_, finding)| finding.id == Id::MaxGpus && finding.is_error());
        found.extend(
            self.nodes
                .take()
                .filter(|_| !lacks_gpus)
                .into_iter()
                .flat_map(Nodes::finish),
        );
        found
    }

    /// What fits at the install and will not later.
    fn later_shortage(&self, limit: &Limit, chart: &Subject) -> Option<(Subject, Finding)> {
        let Limit { resource, hard, .. } = limit;
        let kept_jobs = Quantity::ONE.times(self.kept_jobs);
        if resource == "count/jobs.batch" && !limit.fits(limit.used.saturating_add(kept_jobs)) {
            let message = format!(
                "with the {kept_jobs} Jobs that CronJobs keep, {resource} will pass {hard}"
            );
            let warning = limit.quota.id().warning(message);
            let fix = "lower successfulJobsHistoryLimit and failedJobsHistoryLimit";
            return Some((chart.clone(), self.resting_on_limits(warning.fix(fix))));
        }
        let (more, subject, what, fix) = match (resource.as_str(), &limit.update) {
            ("configmaps", _) if self.keeps_revisions => (
                Quantity::ONE,
                chart,
                "the next revision's ConfigMap",
                "render one ConfigMap less for each update",
            ),
            ("count/replicasets.apps", Some((more, subject))) => (
                *more,
                subject,
                "a second ReplicaSet of each Deployment",
                "render fewer Deployments and ReplicaSets",
            ),
            (_, Some((more, subject))) => (
                *more,
                subject,
                "the extra pods of a rolling update",
                "give the Deployment strategy: {type: Recreate}, or rollingUpdate: {maxSurge: 0, maxUnavailable: 1}",
            ),
            _ => return None,
        };
        if !self.is_updated
            || limit.fits(
                limit
                    .used
                    .saturating_sub(limit.used_by_jobs)
                    .saturating_add(more),
            )
        {
            return None;
        }
        let message =
            format!("{resource} has no room for {what}, so the first change of values fails");
        let warning = limit.quota.id().warning(message).fix(fix);
        Some((
            subject.clone(),
            if limit.quota == Quota::Gpus {
                warning
            } else {
                self.resting_on_limits(warning)
            },
        ))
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

    fn charge(&mut self, each: Quantity, admission: &Admission, lifetime: Lifetime) {
        let amount = each.times(admission.copies);
        if amount.is_zero() {
            return;
        }
        self.used = self.used.saturating_add(amount);
        if admission.subject.made_by.is_none() {
            self.used_directly = self.used_directly.saturating_add(amount);
        }
        if lifetime.ends {
            self.used_by_jobs = self.used_by_jobs.saturating_add(amount);
            self.largest_job = self.largest_job.max(amount);
        }
        // An update gives a Deployment a second ReplicaSet.
        let gets_another =
            self.resource == "count/replicasets.apps" && admission.subject.kind == "Deployment";
        let more = each.times(if gets_another { 1 } else { lifetime.surge });
        if !more.is_zero() {
            let (total, _) = self
                .update
                .get_or_insert_with(|| (Quantity::ZERO, admission.subject.clone()));
            *total = total.saturating_add(more);
        }

        let subject = &admission.subject;
        let owner = subject
            .made_by
            .clone()
            .unwrap_or_else(|| format!("{} {}", subject.kind, subject.name));
        let share = self.shares.entry(owner).or_insert(Share {
            used: Quantity::ZERO,
            more,
            waits_for_room: gets_another || lifetime.keeps_all,
        });
        // A Job's pods have ended by the time of an update.
        if !lifetime.ends {
            share.used = share.used.saturating_add(amount);
        }

        if !self.fits(self.used) {
            self.first_over
                .get_or_insert_with(|| admission.subject.clone());
        }
    }

    /// `before` are the shares under the values in force, and `revision` is what the agent adds at each change.
    fn lack_of_room(
        &self,
        before: &BTreeMap<String, Share>,
        rolling: &BTreeSet<String>,
        revision: Quantity,
    ) -> Option<Finding> {
        // What is there in the end, and what is there when every rollout has made its first new pods.
        let (mut settled, mut certain_peak, mut peak) = (revision, revision, revision);
        for owner in BTreeSet::from_iter(before.keys().chain(self.shares.keys())) {
            let old = before.get(owner).map_or(Quantity::ZERO, |share| share.used);
            let new = self.shares.get(owner);
            let at_last = new.map_or(old, |share| share.used);
            let meanwhile = new.filter(|share| rolling.contains(owner) && !share.more.is_zero());
            let most =
                meanwhile.map_or(at_last, |share| old.saturating_add(share.more).max(at_last));

            settled = settled.saturating_add(at_last);
            peak = peak.saturating_add(most);
            certain_peak = certain_peak.saturating_add(
                if meanwhile.is_some_and(|share| share.waits_for_room) {
                    most
                } else {
                    at_last
                },
            );
        }

        let Self {
            resource,
            hard,
            reserved,
            ..
        } = self;
        let words = |needed: Quantity, when| {
            format!(
                "{when} it needs {} of {resource}, and the quota is {hard}",
                needed.saturating_add(*reserved)
            )
        };
        if !self.fits(settled) {
            Some(Id::NoRoom.finding(words(settled, "with what is left behind")))
        } else if !self.fits(certain_peak) {
            Some(Id::NoRoom.finding(words(certain_peak, "while its Deployments roll")))
        } else {
            (!self.fits(peak))
                .then(|| Id::NoRoom.warning(words(peak, "until old pods have stopped")))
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

impl Lifetime {
    /// Of the pods of `workload`.
    pub fn of(workload: &Value) -> Self {
        let spec = &workload["spec"];
        let replicas = spec["replicas"].as_u64().unwrap_or(1);
        // In hundredths of a pod. A share of the replicas is rounded up for the surge, and down for the other.
        let hundredths = |field: &str| {
            let given = &spec["strategy"]["rollingUpdate"][field];
            let percent = given
                .as_str()
                .and_then(|text| text.strip_suffix('%')?.parse().ok());
            given
                .as_u64()
                .map_or(replicas.saturating_mul(percent.unwrap_or(25)), |pods| {
                    pods.saturating_mul(100)
                })
        };
        let surge = hundredths("maxSurge").div_ceil(100);
        let rolls = group_and_kind(workload) == ("apps", "Deployment")
            && spec["strategy"]["type"] != "Recreate";
        Self {
            ends: group_and_kind(workload).0 == "batch",
            surge: if rolls { surge.min(replicas) } else { 0 },
            keeps_all: hundredths("maxUnavailable") < 100,
        }
    }
}

/// What the agent adds to the instance's amount for its own pods.
fn overhead(name: &str, utils: Quantity, settings: &Settings, namespace: &Namespace) -> Quantity {
    if !settings
        .policy()
        .nvca
        .flags
        .given
        .is_on(Flag::InfraResourceOverhead)
    {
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
