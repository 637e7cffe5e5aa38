//! Will this chart deploy? Takes its objects through each stage that can be known offline.
//!
//! NVIDIA's validator splits and decodes what Helm renders, refuses kinds, and under its Default
//! policy rewrites pod specs and applies object rules. The agent then creates the objects, through
//! the webhook, the API server's validation and the namespace's quotas.
//!
//! NVIDIA stops at the first stage that fails. Here an object goes on for as long as a later stage
//! can still say something true about it, so that one run shows all there is to mend. Objects pass
//! one at a time, and a stage that needs the whole chart keeps only what it needs of each.

mod aftermath;
mod agent;
mod decoding;
mod entry_service;
mod images;
mod instance;
mod nodes;
mod object_rules;
mod options;
mod pieces;
mod pod_spec;
mod quotas;
mod references;
mod rewrites;
mod schema;
mod validation;
mod workload_config;

use std::collections::BTreeSet;

use serde_json::Value;

use super::admission::MAX_FINDINGS;
use super::{
    Admission, CONTROLLER, Environment, Namespace, custom_workloads, kinds, offspring,
    template_hint,
};
use crate::finding::{Finding, Id, Place, Severity, Source, Stage, Subject, Unreadable};
use crate::yaml::{self, Repeats};
use agent::Agent;
pub use decoding::is_hook;
use entry_service::{EntryService, Judge};
use options::ChartPolicy;
pub use options::{ChartOptions, ValidationPolicy};
use quotas::{Lifetime, Quotas};
use references::{Certainty, References};
use workload_config::WorkloadConfig;

/// Whether a text is what Helm rendered.
pub fn is_rendered(text: &str) -> bool {
    pieces::sources(text).next().is_some()
}

/// Takes a chart's results as they come.
pub trait Sink {
    fn object(&mut self, admission: Admission);
    /// An object that never reaches the cluster, and so has findings but no result.
    fn uncreated(&mut self, admission: Admission);
    /// One that is not among those of an admission.
    fn finding(&mut self, subject: Subject, finding: Finding);
    fn unreadable(&mut self, unreadable: Unreadable);
    /// The reason to stop, once there are more findings than anyone would read.
    fn overflow(&self) -> Option<Finding>;
    fn end(&mut self, chart: &Subject);
}

/// Adds what a real API server says of an object, as the webhook left it.
pub type SecondOpinion<'a> = &'a dyn Fn(&mut Admission);

pub struct Chart<'a> {
    options: &'a ChartOptions,
    policy: &'a ValidationPolicy,
    environment: &'a Environment,
    namespace: Namespace,
    second_opinion: SecondOpinion<'a>,
    /// For findings that belong to no one object.
    subject: Subject,
    /// As Helm names them.
    templates: BTreeSet<String>,

    /// How many pieces count against NVIDIA's limit so far.
    pieces: usize,
    /// Whether a limit was passed, after which nothing more is read.
    has_stopped: bool,
    tests: usize,
    /// Whether it has a kind that some operator acts on, which may make what the chart lacks.
    has_custom_kinds: bool,
    /// Held back until the workload config is known.
    aftermath: Vec<(Subject, Finding)>,
    references: References,
    /// Whether some object did not get past decoding, so that the chart is not known in full.
    is_incomplete: bool,
    has_own_pull_secret: bool,
    status_by_worker_readiness: bool,
    /// The object rules that are broken, where the policy does not enforce them.
    muted_rules: BTreeSet<String>,
    entry_service: Option<EntryService<'a>>,
    agent: Agent<'a>,
    quotas: Quotas,
    unchecked: BTreeSet<String>,
}

impl<'a> Chart<'a> {
    /// `name` is the chart's first file, its folder or its archive.
    pub fn new(
        name: &str,
        options: &'a ChartOptions,
        policy: &'a ValidationPolicy,
        environment: &'a Environment,
        namespace: Namespace,
        second_opinion: SecondOpinion<'a>,
    ) -> Self {
        let judge = match policy.policy {
            Some(ChartPolicy::Unrestricted | ChartPolicy::Default) => Judge::Kubernetes,
            Some(ChartPolicy::Strict) | None => Judge::Nvidia,
        };
        Self {
            second_opinion,
            options,
            policy,
            environment,
            subject: Subject::whole(Place::file(name)),
            templates: BTreeSet::new(),
            pieces: 0,
            has_stopped: false,
            tests: 0,
            has_custom_kinds: false,
            aftermath: Vec::new(),
            references: References::default(),
            is_incomplete: false,
            has_own_pull_secret: false,
            status_by_worker_readiness: false,
            muted_rules: BTreeSet::new(),
            entry_service: options
                .service
                .as_ref()
                .map(|entry| EntryService::new(entry, judge)),
            agent: Agent::new(&environment.settings, &policy.extra_kinds),
            quotas: Quotas::new(options, environment, &namespace),
            unchecked: BTreeSet::new(),
            namespace,
        }
    }

    /// Whether a file is more of this chart, as `helm template --output-dir` writes one for each
    /// template, and not another chart or another rendering of this one.
    pub fn is_continued_by(&self, text: &str) -> bool {
        let chart_of = |template: &str| template.split('/').next().map(String::from);
        let own = self.templates.first().and_then(|first| chart_of(first));
        pieces::sources(text).all(|template| {
            !self.templates.contains(template) && (own.is_none() || own == chart_of(template))
        })
    }

    /// Checks what Helm rendered. `locate` says where a template is, given Helm's name for it.
    pub fn read(
        &mut self,
        file: &str,
        text: &str,
        locate: impl Fn(&str) -> String,
        report: &mut dyn Sink,
    ) {
        for piece in pieces::split(text) {
            if self.has_stopped {
                return;
            }
            self.templates.extend(piece.source.map(String::from));
            let place = Place {
                file: file.into(),
                line: Some(piece.first_line),
                template: piece.source.map(&locate),
                ..Place::default()
            };
            self.piece(&place, piece.text, report);
        }
    }

    /// A piece has one document, or none. If it is JSON objects in a row, each counts as a piece.
    fn piece(&mut self, start: &Place, text: &str, report: &mut dyn Sink) {
        let mut chunks = yaml::chunks(text);
        if !decoding::is_worth_reading(text) {
            chunks.clear();
        }
        if text.is_empty() {
            self.pieces += 1;
        } else if chunks.is_empty() {
            self.count_piece(start, text, report);
        }
        let place = |line: usize| Place {
            line: start.line.map(|first| first + line - 1),
            ..start.clone()
        };
        for chunk in &chunks {
            let mut whole = place(chunk.line());
            whole.source = Some(Source::new(chunk.text(), whole.line.unwrap_or(1)));
            for document in chunk.documents(Repeats::LastWins) {
                let document = match document.and_then(yaml::Document::into_value) {
                    Ok(hook) if decoding::is_hook(&hook) => {
                        self.leave_out(Admission::of_author(whole.clone(), hook), report);
                        continue;
                    }
                    other => other,
                };
                if !self.count_piece(start, text, report) {
                    return;
                }
                match document {
                    Ok(document) => self.document(whole.clone(), document, report),
                    Err(error) => {
                        self.is_incomplete = true;
                        report.unreadable(syntax_error(place(error.line), error.message, chunk));
                    }
                }
            }
        }
    }

    fn leave_out(&mut self, hook: Admission, report: &mut dyn Sink) {
        if decoding::is_test(&hook.object) {
            self.tests += 1;
        } else if report.overflow().is_none() {
            report.finding(hook.subject, decoding::never_runs());
        }
    }

    /// Returns whether the piece is within every limit.
    fn count_piece(&mut self, place: &Place, text: &str, report: &mut dyn Sink) -> bool {
        self.pieces += 1;
        let reason_to_stop = decoding::too_many(self.pieces).or(report.overflow());
        self.has_stopped = reason_to_stop.is_some();
        let Some(finding) = reason_to_stop.or(decoding::too_large(text)) else {
            return true;
        };
        self.is_incomplete = true;
        report.finding(Subject::whole(place.clone()), finding);
        false
    }

    fn document(&mut self, place: Place, document: Value, report: &mut dyn Sink) {
        if document.is_null() {
            return;
        }
        if let Some(warning) = decoding::dropped(&document).filter(|_| document.is_object()) {
            return report.finding(Subject::whole(place), warning);
        }
        let mut admission = Admission::of_author(place, document);
        self.decode(&mut admission);
        if !admission.is_allowed() {
            return report.object(admission);
        }
        self.apply_policy(&mut admission);

        if let Some(config) = WorkloadConfig::read(&admission.object) {
            self.status_by_worker_readiness = config.status_by_worker_readiness;
            admission.add(config.findings);
            return report.uncreated(admission);
        }
        if let Some(warning) = self.agent.claim_name(&admission) {
            admission.add([warning]);
            // The next change of values applies it by force, and that is what the guard sees.
            if self.environment.settings.policy().guard.is_on() {
                self.environment.submit(&mut admission, &mut self.namespace);
            }
            return report.uncreated(admission);
        }
        self.create(admission, report);
    }

    fn decode(&mut self, admission: &mut Admission) {
        admission.add(decoding::malformed(&admission.object));
        if admission.is_allowed() {
            admission.add(decoding::unsupported_kind(&admission.object, self.policy));
        }
        if admission.is_allowed() {
            let findings = schema::decode(&mut admission.object);
            admission.add(findings);
        }
        self.is_incomplete |= !admission.is_allowed();
    }

    /// The rest of NVIDIA's validator, and the agent's look at images.
    fn apply_policy(&mut self, admission: &mut Admission) {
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
        self.has_own_pull_secret |= images::is_own_pull_secret(&admission.object);
        let mut references = images::check(&admission.object);
        if self.has_own_pull_secret {
            // The install goes through, and no node can pull the image.
            for finding in &mut references {
                finding.severity = Severity::Warning;
            }
        }
        admission.add(references);
    }

    /// What the cluster does with an object, and with what a controller then makes of it.
    fn create(&mut self, mut admission: Admission, report: &mut dyn Sink) {
        self.note_unchecked_kind(&admission);
        self.agent.check(&mut admission);
        self.look_ahead(&admission);
        self.environment.submit(&mut admission, &mut self.namespace);
        self.validate(&mut admission);
        let is_stored = is_stored(&admission);
        self.quotas.charge(&mut admission, Lifetime::default());
        let has_unchecked_template = !schema::is_known(&admission.object);
        let lifetime = Lifetime::of(&admission.object);
        let made: Vec<_> = offspring(&admission).filter(|_| is_stored).collect();
        let of_workload = Vec::from_iter(admission.findings.iter().map(|finding| finding.id));
        report.object(admission);

        for mut admission in made {
            if has_unchecked_template {
                // Here it is the resource's own schema that demands the types of a pod.
                let mut findings = schema::decode(&mut admission.object);
                findings.retain(Finding::is_error);
                admission.add(findings);
                self.look_ahead(&admission);
            }
            if admission.is_allowed() {
                self.environment
                    .create(&mut admission, &self.namespace, CONTROLLER);
                self.validate(&mut admission);
                // The workload has this warning for the very same field.
                admission.findings.retain(|finding| {
                    finding.id != Id::VersionDependent || !of_workload.contains(&finding.id)
                });
                self.quotas.charge(&mut admission, lifetime);
            }
            report.object(admission);
        }
    }

    /// Notes what can be judged only once the whole chart is known.
    fn look_ahead(&mut self, admission: &Admission) {
        self.references.observe(admission);
        let found = aftermath::check(&admission.object, self.options.task)
            .into_iter()
            .take(MAX_FINDINGS);
        self.aftermath
            .extend(found.map(|finding| (admission.subject.clone(), finding)));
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
        self.has_custom_kinds |= !schema::is_known(object);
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

    /// Reports what concerns the whole chart, and returns what was left unchecked.
    pub fn finish(mut self, report: &mut dyn Sink) -> BTreeSet<String> {
        let policy = self.policy.policy;
        let mut found = self
            .quotas
            .finish(&self.subject, self.status_by_worker_readiness);
        for (subject, mut finding) in self.aftermath {
            if self.status_by_worker_readiness && aftermath::is_about_a_missing_object(&finding) {
                finding.severity = Severity::Warning;
            }
            found.push((subject, finding));
        }
        if !self.is_incomplete {
            found.extend(self.references.finish(&Certainty {
                of_accounts: policy.is_some() && !self.has_custom_kinds,
                of_roles: self.environment.settings.policy().nvca.flags.helm_rbac
                    && !self.has_custom_kinds,
            }));
        }
        if let Some(entry_service) = self.entry_service.filter(|_| !self.is_incomplete) {
            let has_extra_kinds = !self.policy.extra_kinds.is_empty();
            for (subject, mut finding) in entry_service.finish(&self.subject, has_extra_kinds) {
                match policy {
                    Some(ChartPolicy::Strict) => {}
                    // The chart deploys, and then the function cannot be called.
                    Some(_) => finding.severity = Severity::Warning,
                    None => {
                        self.muted_rules
                            .insert(format!("the entry Service ({})", finding.problem()));
                        continue;
                    }
                }
                found.push((subject, finding));
            }
        }
        if policy.is_none() && !self.muted_rules.is_empty() {
            let rules = Vec::from_iter(self.muted_rules).join(", ");
            let message = format!("a strict policy would refuse the chart over {rules}");
            found.push((self.subject.clone(), Id::StrictWouldRefuse.finding(message)));
        }
        if self.tests > 0 {
            let message = format!("tests are never created; left out: {}", self.tests);
            found.push((self.subject.clone(), Id::HooksLeftOut.finding(message)));
        }
        for (subject, finding) in found {
            report.finding(subject, finding);
        }
        report.end(&self.subject);

        let mut unchecked = self.unchecked;
        unchecked.extend(
            self.quotas
                .unknown(self.options)
                .into_iter()
                .map(String::from),
        );
        if self.options.service.is_none() && !self.options.task {
            unchecked.insert("the entry Service (--service)".into());
        }
        unchecked
    }
}

fn syntax_error(place: Place, message: String, chunk: &yaml::Chunk) -> Unreadable {
    let message = match (&place.template, place.line) {
        (Some(_), Some(line)) => format!("{message}, in line {line} of what Helm rendered"),
        _ => message + template_hint(chunk),
    };
    Unreadable { place, message }
}

/// Whether the API server would store the object, if NVIDIA's validator let it get that far.
fn is_stored(admission: &Admission) -> bool {
    let mut errors = admission
        .findings
        .iter()
        .filter(|finding| finding.is_error());
    errors.all(|error| error.stage() < Stage::Webhook)
}
