//! `check`: says what would become of a chart, or of other objects, without creating anything.
//!
//! It gathers the input, hands it to `simulate`, and gives the results to a [`Report`].

mod archive;
mod folder;
mod helm;
mod hook;
mod input;
mod objects;
mod options;
mod own_file;
mod repository;
mod server;
mod target;
mod values;

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::ensure;

pub use self::input::Files;
use self::input::Input;
pub use self::options::CheckOptions;
use self::own_file::OwnFile;
use self::repository::Repository;
use self::server::Server;
use self::target::Target;
use crate::finding::{Origin, Place, Subject, Template, Unreadable};
use crate::k8s::{Live, describe};
use crate::policy::registration::is_function;
use crate::report::{Report, Warnings};
use crate::simulate::chart::{self, Chart, ChartOptions, SecondOpinion, Sink};
use crate::simulate::{Admission, Assumption};
use crate::text::clip;

/// What no check of a chart can know.
const NEVER_CHECKED: &str = "whether images exist and pods start";
const RARER_RULES: &str = "the API server's rarer rules (--dry-run=server)";

/// What the cluster of the kubeconfig is used for.
pub struct Clusters<'a> {
    pub for_state: Option<&'a Live>,
    pub for_dry_runs: Option<&'a Live>,
}

/// Checks every input. Returns what was left unchecked.
pub fn run(
    paths: &[PathBuf],
    files: Files,
    options: &CheckOptions,
    clusters: &Clusters,
    report: &mut Report,
) -> anyhow::Result<String> {
    let target = Target::new(options, clusters.for_state, report)?;
    let server = clusters.for_dry_runs.map(Server::new);
    let second_opinion =
        |admission: &mut Admission| server.iter().for_each(|server| server.judge(admission));
    report.warnings.ignored.clone_from(&options.ignore);
    let mut run = Run {
        options,
        target: &target,
        live: clusters.for_state,
        second_opinion: &second_opinion,
        report,
        objects: objects::Checker::new(&target, &second_opinion),
        chart: None,
        helm: LazyCell::new(helm::version),
        has_charts: false,
        has_rendered: false,
        unchecked: BTreeSet::new(),
    };
    input::read_all(paths, files, &mut |input| run.add(input));
    let has_charts = run.has_charts;
    let first = paths
        .first()
        .filter(|path| path.exists())
        .map_or(Origin::Stream("input".into()), |path| input::origin(path));
    let mut unchecked = run.finish(Place::of(first));
    match server.map(Server::finish) {
        Some(Ok(refused)) => unchecked.extend(refused),
        Some(Err(error)) => report.add_unreadable(Unreadable {
            place: Place::of(Origin::Cluster),
            message: describe(&error),
        }),
        None => unchecked.extend(has_charts.then(|| RARER_RULES.into())),
    }
    Ok(unchecked.join("; "))
}

/// Sends each input to the check for charts or to the one for other objects.
struct Run<'a> {
    options: &'a CheckOptions,
    target: &'a Target<'a>,
    live: Option<&'a Live>,
    second_opinion: SecondOpinion<'a>,
    report: &'a mut Report,
    objects: objects::Checker<'a>,
    /// The chart that the next file may be more of.
    chart: Option<Chart<'a>>,
    helm: LazyCell<Option<Assumption>>,
    has_charts: bool,
    has_rendered: bool,
    unchecked: BTreeSet<String>,
}

impl<'a> Run<'a> {
    fn add(&mut self, input: Input) {
        let outcome = match input {
            Input::Unreadable(unreadable) => Err(unreadable.into()),
            Input::PassedOver(reason) => return self.report.pass_over(&reason),
            Input::File { origin, text } if !self.is_chart(&text) => {
                return self.objects.check_file(&origin, &text, self.report);
            }
            Input::File { origin, text } => self
                .add_to_chart(&origin, &text)
                .map_err(at(Place::of(origin))),
            Input::Chart(path) => self.check_chart(&path),
        };
        if let Err(unreadable) = outcome {
            self.report.add_unreadable(*unreadable);
        }
    }

    fn is_chart(&self, text: &str) -> bool {
        let options = &self.options.chart;
        !options.no_chart && (options.any_given() || chart::is_rendered(text))
    }

    fn add_to_chart(&mut self, origin: &Origin, text: &str) -> anyhow::Result<()> {
        let mut chart = match self.chart.take_if(|chart| chart.is_continued_by(text)) {
            Some(chart) => chart,
            None => self.begin_chart(origin, &self.options.chart, self.target)?,
        };
        self.unchecked
            .insert("crds/, unless it was rendered with --include-crds".into());
        let named = |source: &str| Template::Named(clip(source, 1000));
        chart.read(origin, text, named, self.report);
        self.chart = Some(chart);
        Ok(())
    }

    /// A folder or an archive, with the options of its own file if it has one.
    fn check_chart(&mut self, path: &Path) -> Result<(), Box<Unreadable>> {
        self.end_chart();
        self.has_rendered = true;
        let own_path = path.join(own_file::NAME);
        let at_own_file = || at(Place::of(input::origin(&own_path)));
        let Some(file) = OwnFile::read(path).map_err(at_own_file())? else {
            return self.render(path, &self.options.chart, self.target);
        };
        let named = format!("the options in {}", own_path.display());
        self.report.assume_briefly(&Assumption::new(&named, &named));

        let options = self.options.clone().over(file.options.clone());
        let target = Target::new(&options, self.live, self.report).map_err(at_own_file())?;
        let own = Warnings {
            ignored: options.ignore.clone(),
            are_errors: file.warnings_as_errors,
        };
        let for_others = std::mem::replace(&mut self.report.warnings, own);
        let outcome = self.render(path, &options.chart, &target);
        self.report.warnings = for_others;
        outcome
    }

    fn render(
        &mut self,
        path: &Path,
        options: &ChartOptions,
        target: &Target,
    ) -> Result<(), Box<Unreadable>> {
        let origin = input::origin(path);
        let place = Place::of(origin.clone());
        if options.no_chart {
            let message = "is a Helm chart; leave out --no-chart, or render it first".into();
            return Err(Unreadable { place, message }.into());
        }
        if path.is_dir() {
            let links = Repository::of(path).and_then(|repository| repository.check_links(path));
            links.map_err(at(place.clone()))?;
        }
        let mut chart = self
            .begin_chart(&origin, options, target)
            .map_err(at(place.clone()))?;
        if let Some(helm) = &*self.helm {
            self.report.assume_briefly(helm);
        }
        let rendering =
            helm::render(path, &target.default_namespace, options).map_err(|error| {
                let message = describe(&error);
                Unreadable {
                    place: folder::place_of_complaint(path, &message),
                    message,
                }
            })?;
        if let Some(warning) = rendering.warning {
            self.report.finding(Subject::whole(place), warning);
        }
        chart = chart.with_chance(rendering.chance);
        if let Some(text) = rendering.in_force {
            let namespace = target
                .namespace(&target.default_namespace, self.report)
                .map_err(at(Place::of(origin.clone())))?;
            let before = Chart::new(
                &origin,
                options,
                &target.policy,
                &target.environment,
                namespace,
                &|_| {},
            );
            chart = chart.updating(before.into_baseline(&text));
        }
        chart.read(
            &origin,
            &rendering.text,
            |source| folder::locate(path, source),
            self.report,
        );
        self.unchecked.extend(chart.finish(self.report));
        Ok(())
    }

    fn begin_chart<'c>(
        &mut self,
        origin: &Origin,
        options: &'c ChartOptions,
        target: &'c Target,
    ) -> anyhow::Result<Chart<'c>>
    where
        'a: 'c,
    {
        self.end_chart();
        self.has_charts = true;
        let namespace = target.namespace(&target.default_namespace, self.report)?;
        ensure!(
            is_function(&namespace.labels),
            "is a chart, and {} is not a function's namespace; pick one with --namespace",
            namespace.name
        );
        if target.policy.policy.is_none() {
            let full = "no chart policy, so only what every policy refuses is refused (--policy)";
            self.report
                .assume_briefly(&Assumption::new("any policy", full));
        }
        Ok(Chart::new(
            origin,
            options,
            &target.policy,
            &target.environment,
            namespace,
            self.second_opinion,
        ))
    }

    fn end_chart(&mut self) {
        if let Some(chart) = self.chart.take() {
            self.unchecked.extend(chart.finish(self.report));
        }
    }

    /// `first` is the first input, which stands for all.
    fn finish(mut self, first: Place) -> Vec<String> {
        if self.options.chart.has_values()
            && !self.has_rendered
            && (self.has_charts || self.report.is_empty())
        {
            let message =
                "--values, --from-values, --set and --kube-version need a chart's folder or archive".into();
            self.report.add_unreadable(Unreadable {
                place: first.clone(),
                message,
            });
        }
        self.end_chart();
        if self.report.is_empty() {
            self.report.add_empty(first);
        }
        let mut unchecked = Vec::from_iter(self.unchecked);
        if self.has_charts {
            unchecked.push(NEVER_CHECKED.into());
        }
        if self.objects.has_run() || !self.has_charts {
            unchecked.push(objects::NOT_CHECKED.into());
        }
        unchecked
    }
}

fn at(place: Place) -> impl FnOnce(anyhow::Error) -> Box<Unreadable> {
    move |error| {
        Box::new(Unreadable {
            place,
            message: describe(&error),
        })
    }
}
