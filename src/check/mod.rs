//! `check`: says what would become of a chart, or of other objects, without creating anything.
//!
//! Every object goes through the server's own routes in [`DryRun`]. For a chart, `chart` adds the
//! stages before and after the webhook. Each stage yields [`Finding`]s, and [`Report`] prints them.

#[path = "../simulate/admission.rs"]
mod admission;
#[path = "../simulate/chart/mod.rs"]
mod chart;
#[path = "../simulate/defaults.rs"]
mod defaults;
#[path = "../simulate/dry_run.rs"]
mod dry_run;
#[path = "../simulate/environment.rs"]
mod environment;
#[path = "../simulate/fields.rs"]
pub mod fields;
#[path = "../finding/mod.rs"]
mod finding;
mod input;
#[path = "../simulate/kinds.rs"]
mod kinds;
#[path = "../k8s/live.rs"]
mod live;
mod objects;
#[path = "../report/mod.rs"]
mod report;
mod settings;
#[path = "../simulate/workloads.rs"]
mod workloads;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::k8s::describe;
pub use admission::Admission;
pub use chart::ChartOptions;
use chart::{Chart, ValidationPolicy};
pub use dry_run::{CONTROLLER, DryRun, offspring};
pub use environment::{Environment, StateSource};
pub use finding::{Finding, Place, Severity, Stage, Subject, Unreadable};
use input::Input;
pub use live::Live;
pub use report::{Output, Report};
pub use settings::{Options, Settings};

/// What no check of a chart can know.
const NEVER_CHECKED: &str = "whether images exist and pods start, and the API server's rarer rules";

/// Checks every input. Returns what was left unchecked.
pub fn run(
    paths: &[PathBuf],
    options: &ChartOptions,
    environment: &Environment,
    report: &mut Report,
) -> anyhow::Result<String> {
    let policy = ValidationPolicy::new(options, environment.options.config.as_ref())?;
    let mut run = Run {
        options,
        policy: &policy,
        environment,
        report,
        objects: objects::Checker::new(environment),
        chart: None,
        has_charts: false,
        has_rendered: false,
        unchecked: BTreeSet::new(),
    };
    input::read_all(paths, &mut |input| run.add(input));
    Ok(run.finish())
}

/// Sends each input to the check for charts or to the one for other objects.
struct Run<'a> {
    options: &'a ChartOptions,
    policy: &'a ValidationPolicy,
    environment: &'a Environment,
    report: &'a mut Report,
    objects: objects::Checker<'a>,
    /// The chart that the next file may be more of.
    chart: Option<Chart<'a>>,
    has_charts: bool,
    has_rendered: bool,
    unchecked: BTreeSet<String>,
}

impl<'a> Run<'a> {
    fn add(&mut self, input: Input) {
        let (name, outcome) = match input {
            Input::Unreadable(unreadable) => return self.report.add_unreadable(unreadable),
            Input::File { name, text } if !self.is_chart(&text) => {
                return self.objects.check_file(&name, &text, self.report);
            }
            Input::File { name, text } => {
                let outcome = self.add_to_chart(&name, &text);
                (name, outcome)
            }
            Input::Chart(path) => (path.display().to_string(), self.render(&path)),
        };
        if let Err(error) = outcome {
            let place = Place::file(name);
            let message = describe(&error);
            self.report.add_unreadable(Unreadable { place, message });
        }
    }

    fn is_chart(&self, text: &str) -> bool {
        !self.options.no_chart && (self.options.any_given() || chart::is_rendered(text))
    }

    fn add_to_chart(&mut self, name: &str, text: &str) -> anyhow::Result<()> {
        let mut chart = match self.chart.take_if(|chart| chart.is_continued_by(text)) {
            Some(chart) => chart,
            None => self.begin_chart(name)?,
        };
        chart.add_file(name, text, self.report);
        self.chart = Some(chart);
        Ok(())
    }

    fn render(&mut self, path: &Path) -> anyhow::Result<()> {
        self.has_rendered = true;
        ensure!(
            !self.options.no_chart,
            "is a Helm chart; leave out --no-chart, or render it first"
        );
        let mut chart = self.begin_chart(&path.display().to_string())?;
        chart.render(path, self.report)?;
        self.unchecked.extend(chart.finish(self.report));
        Ok(())
    }

    fn begin_chart(&mut self, name: &str) -> anyhow::Result<Chart<'a>> {
        self.end_chart();
        self.has_charts = true;
        Chart::new(
            name,
            self.options,
            self.policy,
            self.environment,
            self.report,
        )
    }

    fn end_chart(&mut self) {
        if let Some(chart) = self.chart.take() {
            self.unchecked.extend(chart.finish(self.report));
        }
    }

    fn finish(mut self) -> String {
        if self.options.has_values() && !self.has_rendered {
            self.report.add_unreadable(Unreadable {
                place: Place::file("input"),
                message: "--values and --set need a chart's folder or archive".into(),
            });
        }
        self.end_chart();
        if self.report.is_empty() {
            self.report.add_empty(Place::file("input"));
        }
        let mut unchecked = Vec::from_iter(self.unchecked);
        if self.has_charts {
            unchecked.push(NEVER_CHECKED.into());
        }
        if self.objects.has_run() || !self.has_charts {
            unchecked.push(objects::NOT_CHECKED.into());
        }
        unchecked.join("; ")
    }
}
