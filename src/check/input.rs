//! Finds the files and the charts among the arguments.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::repository::{LEADS_OUT, Repository};
use super::{folder, hook};
use crate::finding::{Origin, Place, Unreadable};
use crate::yaml::{self, FileError, Repeats};

pub enum Input {
    File {
        origin: Origin,
        text: String,
    },
    /// A chart's folder or archive.
    Chart(PathBuf),
    /// With the reason.
    PassedOver(String),
    Unreadable(Unreadable),
}

/// What a file in a chart's folder stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Files {
    Themselves,
    /// Its chart, unless it is a manifest that only lies beside the chart's own files.
    TheirCharts,
    /// Its chart. Any other file is passed over.
    OnlyCharts,
}

/// Hands over each input in order, and each chart once. `-` is standard input.
pub fn read_all(paths: &[PathBuf], files: Files, each: &mut dyn FnMut(Input)) {
    let mut charts = BTreeSet::new();
    let found = &mut |input: Input| match &input {
        Input::Chart(path) if !charts.insert(path.canonicalize().unwrap_or(path.clone())) => {}
        _ => each(input),
    };
    for path in paths {
        if path.as_os_str() == "-" {
            found(file(
                Origin::Stream("stdin".into()),
                yaml::read(std::io::stdin().lock()),
            ));
        } else if leaves_its_repository(path) {
            found(unreadable(path, LEADS_OUT.into()));
        } else if let Some(chart) = chart_of(path, files) {
            found(unless_library(chart));
        } else if folder::is_chart(path)
            || (has_extension(path, &["tgz", "gz"]) && path.is_file() && files != Files::OnlyCharts)
        {
            found(Input::Chart(path.clone()));
        } else if path.is_dir() {
            match Repository::of(path) {
                Ok(repository) => read_folder(path, &repository, files, found),
                Err(error) => found(unreadable(path, error.to_string())),
            }
        } else if files == Files::OnlyCharts {
            found(Input::PassedOver(format!(
                "{}: is no part of a chart",
                path.display()
            )));
        } else {
            found(read_file(path));
        }
    }

    if files == Files::OnlyCharts {
        hook::touched_charts(paths)
            .into_iter()
            .for_each(|chart| found(unless_library(chart)));
        if paths.is_empty() {
            found(Input::PassedOver("No file was named.".into()));
        }
    }
}

/// A hook or a shell's pattern can name a link that a pull request has added.
fn leaves_its_repository(path: &Path) -> bool {
    let repository = || Repository::around(path.parent()?);
    path.is_symlink() && path.is_file() && repository().is_some_and(|around| !around.holds(path))
}

fn chart_of(path: &Path, files: Files) -> Option<PathBuf> {
    let is_own_input = folder::is_chart(path) || files == Files::Themselves || !path.exists();
    let (chart, inside) = folder::chart_around(path).filter(|_| !is_own_input)?;
    let is_rendered = ["templates", "crds"]
        .iter()
        .any(|folder| inside.starts_with(folder));
    let is_in_subchart = inside.starts_with("charts") && path.is_file();
    let may_hold_objects =
        || path.is_dir() || has_extension(path, &["tgz", "gz"]) || holds_objects(path);
    (files == Files::OnlyCharts || is_rendered || is_in_subchart || !may_hold_objects())
        .then_some(chart)
}

/// Values and `Chart.yaml` parse, and have no kind. A file that does not parse is reported as itself.
fn holds_objects(path: &Path) -> bool {
    // A pipe can be read only once.
    let text = path.is_file().then(|| yaml::read_file(path).ok()).flatten();
    let first = text.map(|text| {
        yaml::chunks(&text)
            .first()
            .map_or(Ok(Vec::new()), |chunk| chunk.parse(Repeats::LastWins))
    });
    match first {
        Some(Ok(documents)) => documents
            .iter()
            .any(|one| one["kind"].is_string() && one["apiVersion"].is_string()),
        _ => true,
    }
}

fn unless_library(chart: PathBuf) -> Input {
    match folder::is_library(&chart) {
        true => Input::PassedOver(format!(
            "{}: is a library chart, which renders nothing",
            chart.display()
        )),
        false => Input::Chart(chart),
    }
}

fn read_folder(folder: &Path, repository: &Repository, files: Files, found: &mut dyn FnMut(Input)) {
    if folder::is_chart(folder) {
        return found(unless_library(folder.into()));
    }
    let listed = folder.read_dir();
    let mut entries = match listed.and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(entries) => entries,
        Err(error) => return found(unreadable(folder, FileError::Io(error).to_string())),
    };
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            read_folder(&path, repository, files, found);
        } else if path.is_dir() {
            // Following it could go in circles, and passing over it could hide a denial.
            let message = "is a link to a folder; name it as an argument";
            found(unreadable(&path, message.into()));
        } else if has_extension(&path, &["yaml", "yml", "json"]) && files != Files::OnlyCharts {
            if path.exists() && !repository.holds(&path) {
                found(unreadable(&path, LEADS_OUT.into()));
            } else {
                found(read_file(&path));
            }
        }
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let own = path.extension().unwrap_or(OsStr::new(""));
    extensions.iter().any(|one| own.eq_ignore_ascii_case(one))
}

/// What a path leads to.
pub fn origin(path: &Path) -> Origin {
    let name = path.display().to_string();
    if folder::is_chart(path) {
        Origin::ChartFolder(name)
    } else if !path.is_file() {
        Origin::Stream(name)
    } else if has_extension(path, &["tgz", "gz"]) {
        Origin::ChartArchive(name)
    } else {
        Origin::File(name)
    }
}

fn read_file(path: &Path) -> Input {
    file(origin(path), yaml::read_file(path))
}

fn file(origin: Origin, text: Result<String, FileError>) -> Input {
    match text {
        Ok(text) => Input::File {
            origin,
            text: without_pull_lines(text),
        },
        Err(error) => Input::Unreadable(Unreadable {
            place: Place::of(origin),
            message: error.to_string(),
        }),
    }
}

/// Helm prints these before what it renders of an OCI chart. Their line breaks stay, for the numbers of lines.
fn without_pull_lines(mut text: String) -> String {
    let mut start = 0;
    for label in ["Pulled: ", "Digest: "] {
        if text[start..].starts_with(label)
            && let Some(length) = text[start..].find('\n')
        {
            text.replace_range(start..start + length, "");
            start += 1;
        }
    }
    text
}

fn unreadable(path: &Path, message: String) -> Input {
    let place = Place::of(origin(path));
    Input::Unreadable(Unreadable { place, message })
}
