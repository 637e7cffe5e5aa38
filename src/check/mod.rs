//! `check`: says what would become of a chart, or of other objects, without creating anything.
//!
//! It gathers the input, hands it to `simulate`, and gives the results to a [`Report`].

mod helm;
mod input;
mod objects;
mod target;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use self::input::Input;
pub use self::target::{StateSource, Target};
use crate::finding::{Place, Unreadable};
use crate::k8s::describe;
use crate::policy::registration::is_function;
use crate::report::Report;
use crate::simulate::chart::{self, Chart, ChartOptions, ValidationPolicy};
use crate::text::clip;

/// What no check of a chart can know.
const NEVER_CHECKED: &str = "whether images exist and pods start, and the API server's rarer rules";

/// Checks every input. Returns what was left unchecked.
pub fn run(
    paths: &[PathBuf],
    options: &ChartOptions,
    target: &Target,
    report: &mut Report,
) -> anyhow::Result<String> {
    let policy = ValidationPolicy::new(options, target.environment.settings.file())?;
    let mut run = Run {
        options,
        policy: &policy,
        target,
        report,
        objects: objects::Checker::new(target),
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
    target: &'a Target<'a>,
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
        self.unchecked
            .insert("crds/, unless it was rendered with --include-crds".into());
        chart.read(name, text, |source| clip(source, 1000), self.report);
        self.chart = Some(chart);
        Ok(())
    }

    fn render(&mut self, path: &Path) -> anyhow::Result<()> {
        self.has_rendered = true;
        ensure!(
            !self.options.no_chart,
            "is a Helm chart; leave out --no-chart, or render it first"
        );
        let name = path.display().to_string();
        let mut chart = self.begin_chart(&name)?;
        let text = helm::render(path, &self.target.default_namespace, self.options)?;
        chart.read(&name, &text, |source| locate(path, source), self.report);
        self.unchecked.extend(chart.finish(self.report));
        Ok(())
    }

    fn begin_chart(&mut self, name: &str) -> anyhow::Result<Chart<'a>> {
        self.end_chart();
        self.has_charts = true;
        let namespace = self
            .target
            .namespace(&self.target.default_namespace, self.report)?;
        ensure!(
            is_function(&namespace.labels),
            "is a chart, and {} is not a function's namespace; pick one with --namespace",
            namespace.name
        );
        if self.policy.policy.is_none() {
            self.report
                .assume("no chart policy, so only what every policy refuses is refused (--policy)");
        }
        Ok(Chart::new(
            name,
            self.options,
            self.policy,
            &self.target.environment,
            namespace,
        ))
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

/// Where a template is: in the chart's folder, if it was given as one. A subchart may be an archive.
fn locate(chart: &Path, source: &str) -> String {
    let path = source.split_once('/').map(|(_, inside)| chart.join(inside));
    match path.filter(|path| path.is_file()) {
        Some(path) => path.display().to_string(),
        None => clip(source, 1000),
    }
}
