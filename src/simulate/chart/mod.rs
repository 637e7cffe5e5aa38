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
mod creation;
mod decoding;
mod entry_service;
mod images;
mod instance;
mod intake;
mod never_runs;
mod nodes;
mod object_rules;
mod options;
mod outlook;
mod pieces;
mod pod_spec;
mod quotas;
mod references;
mod renderings;
mod rewrites;
mod schema;
mod update;
mod validation;
mod validator;
mod variables;
mod workload_config;

use std::collections::BTreeSet;

use serde_json::Value;

use self::agent::Agent;
use self::creation::Creation;
pub use self::images::fault as image_fault;
use self::intake::Intake;
pub use self::options::{ChartOptions, ValidationPolicy};
use self::outlook::Outlook;
pub use self::renderings::{Chance, Rendering};
pub use self::update::Baseline;
use self::update::Update;
use self::validator::Validator;
use self::workload_config::{Health, WorkloadConfig};
use super::{Admission, Environment, Namespace};
use crate::finding::{Finding, Origin, Place, Subject, Template, Unreadable};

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

/// Findings about a chart as a whole, which a stage gives at the end.
type Found = Vec<(Subject, Finding)>;

/// How much of a chart is known. What it lacks can be told only of the whole.
#[derive(Clone, Copy, Default, Eq, Ord, PartialEq, PartialOrd)]
enum Coverage {
    /// Some object did not get past decoding.
    Partial,
    #[default]
    Whole,
}

pub struct Chart<'a> {
    /// For findings that belong to no one object.
    subject: Subject,
    intake: Intake,
    stages: Stages<'a>,
}

/// In the order in which an object meets them.
struct Stages<'a> {
    validator: Validator<'a>,
    values: Values,
    health: Health,
    agent: Agent<'a>,
    creation: Creation<'a>,
    outlook: Outlook<'a>,
}

/// Which values the chart was rendered with.
enum Values {
    /// Those of its first install.
    First,
    InForce(Baseline),
    New(Box<Update>),
}

/// For a chart that is read only for what it leaves in the cluster.
struct Unreported;

impl<'a> Chart<'a> {
    /// `origin` is the chart's first file, its folder or its archive.
    pub fn new(
        origin: &Origin,
        options: &'a ChartOptions,
        policy: &'a ValidationPolicy,
        environment: &'a Environment,
        namespace: Namespace,
        second_opinion: SecondOpinion<'a>,
    ) -> Self {
        let stages = Stages {
            validator: Validator::new(options, policy),
            values: Values::First,
            health: Health::default(),
            agent: Agent::new(&environment.settings, &policy.extra_kinds),
            creation: Creation::new(options, environment, namespace, second_opinion),
            outlook: Outlook::new(options, policy, &environment.settings),
        };
        Self {
            subject: Subject::whole(Place::of(origin.clone())),
            intake: Intake::default(),
            stages,
        }
    }

    /// With what differs by chance between its renderings.
    pub fn with_chance(mut self, chance: Chance) -> Self {
        self.stages.outlook.chance = chance;
        self
    }

    /// To be checked as a change from `baseline` too.
    pub fn updating(mut self, baseline: Baseline) -> Self {
        self.stages.values = Values::New(Update::from(baseline).into());
        self
    }

    /// Takes the chart as it was rendered with the values in force.
    pub fn into_baseline(mut self, text: &str) -> Baseline {
        self.stages.values = Values::InForce(Baseline::default());
        self.read(
            &Origin::Cluster,
            text,
            |source| Template::Named(source.into()),
            &mut Unreported,
        );

        let Values::InForce(mut baseline) = self.stages.values else {
            return Baseline::default();
        };
        baseline.shares = self.stages.creation.quotas.shares();
        baseline
    }

    /// Whether a file is more of this chart, and not another chart or another rendering of this one.
    pub fn is_continued_by(&self, text: &str) -> bool {
        self.intake.is_continued_by(text)
    }

    /// Checks what Helm rendered. `locate` says where a template is, given Helm's name for it.
    pub fn read(
        &mut self,
        origin: &Origin,
        text: &str,
        locate: impl Fn(&str) -> Template,
        report: &mut dyn Sink,
    ) {
        for piece in pieces::split(text) {
            let place = Place {
                line: Some(piece.first_line),
                template: piece.source.map(&locate),
                ..Place::of(origin.clone())
            };
            let goes_on =
                self.intake
                    .read(&piece, &place, report, &mut |place, document, report| {
                        self.stages.take(place, document, report);
                    });
            if goes_on.is_break() {
                return;
            }
        }
    }

    /// Reports what concerns the whole chart, and returns what was left unchecked.
    pub fn finish(self, report: &mut dyn Sink) -> BTreeSet<String> {
        let Stages {
            validator,
            values,
            health,
            mut creation,
            outlook,
            ..
        } = self.stages;
        let chart = &self.subject;
        let coverage = self.intake.coverage.min(validator.coverage);
        let mut unchecked = BTreeSet::new();

        let of_update = match values {
            Values::New(update) => [
                creation.quotas.room_for(&update, chart),
                update.finish(chart, coverage),
            ]
            .concat(),
            Values::First | Values::InForce(_) => Found::new(),
        };
        let found = [
            creation.finish(chart, health, &mut unchecked),
            outlook.finish(chart, health, coverage),
            of_update,
            validator.finish(chart, coverage, &mut unchecked),
            self.intake.finish(chart),
        ];
        for (subject, finding) in found.into_iter().flatten() {
            report.finding(subject, finding);
        }
        report.end(chart);
        unchecked
    }
}

impl Stages<'_> {
    fn take(&mut self, place: Place, document: Value, report: &mut dyn Sink) {
        let mut admission = Admission::of_author(place, document);
        self.validator.decode(&mut admission);
        if !admission.is_allowed() {
            return report.object(admission);
        }
        self.validator.apply_policy(&mut admission);

        if let Some(config) = WorkloadConfig::read(&admission.object) {
            self.health = config.health;
            admission.add(config.findings);
            return report.uncreated(admission);
        }
        if let Some(warning) = self.agent.claim_name(&admission) {
            admission.add([warning]);
            self.creation.apply_by_force(&mut admission);
            return report.uncreated(admission);
        }

        match &mut self.values {
            Values::First => {}
            Values::InForce(baseline) => baseline.observe(&admission),
            Values::New(update) => update.observe(&admission),
        }
        self.agent.check(&mut admission);
        self.creation.create(admission, &mut self.outlook, report);
    }
}

impl Sink for Unreported {
    fn object(&mut self, _: Admission) {}
    fn uncreated(&mut self, _: Admission) {}
    fn finding(&mut self, _: Subject, _: Finding) {}
    fn unreadable(&mut self, _: Unreadable) {}
    fn overflow(&self) -> Option<Finding> {
        None
    }
    fn end(&mut self, _: &Subject) {}
}
