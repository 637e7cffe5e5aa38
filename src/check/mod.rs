//! `check`: runs manifests through the same routes as the server, in the order that the API server
//! calls them.

mod admission;
mod defaults;
mod dry_run;
mod environment;
mod fields;
mod finding;
mod input;
mod kinds;
mod live;
mod objects;
mod report;
mod settings;
mod workloads;

use std::path::PathBuf;

pub use admission::Admission;
pub use dry_run::{CONTROLLER, DryRun, offspring};
pub use environment::{Environment, StateSource};
pub use finding::{Finding, Place, Severity, Stage, Subject, Unreadable};
use input::Input;
pub use live::Live;
#[allow(unused_imports)]
pub use report::Format;
pub use report::{Output, Report};
pub use settings::{Options, Settings};

/// Checks every input. Returns what was left unchecked.
pub fn run(paths: &[PathBuf], environment: &Environment, report: &mut Report) -> String {
    let mut objects = objects::Checker::new(environment);
    input::read_all(paths, &mut |input| match input {
        Input::File { name, text } => objects.check_file(&name, &text, report),
        Input::Chart(path) => report.add_unreadable(Unreadable {
            place: Place::file(path.display().to_string()),
            message: "is a Helm chart; render it first: helm template CHART | nvca-webhook check -"
                .into(),
        }),
        Input::Unreadable(unreadable) => report.add_unreadable(unreadable),
    });
    // A failed `helm template` leaves an empty pipe, which must not pass.
    if report.is_empty() {
        report.add_unreadable(Unreadable {
            place: Place::file("input"),
            message: "holds no Kubernetes objects".into(),
        });
    }
    objects::NOT_CHECKED.into()
}
