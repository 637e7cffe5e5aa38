//! For a hook of git: the charts that a commit touches in ways that its list of files does not show.
use std::path::{Path, PathBuf};
use std::process::Command;

use super::folder;
use super::own_file::{NAME, OwnFile};

/// Those whose own file names one of `paths`, and those from which a file is being deleted.
pub fn touched_charts(paths: &[PathBuf]) -> Vec<PathBuf> {
    let changed = Vec::from_iter(paths.iter().filter_map(|path| path.canonicalize().ok()));
    let deleted = git(&[
        "diff",
        "--cached",
        "--name-only",
        "--relative",
        "--no-renames",
        "--diff-filter=D",
        "-z",
    ]);
    let own_files = git(&[
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
        "--",
        &format!(":(glob)**/{NAME}"),
    ]);

    let charts = own_files
        .iter()
        .filter_map(|file| Some(Path::new(".").join(file).parent()?.to_owned()));
    let is_touched = |chart: &PathBuf| match OwnFile::read(chart) {
        Ok(own) => own.is_some_and(|mut own| own.paths().any(|path| changed.contains(path))),
        // It may name the very file that is being deleted.
        Err(_) => !deleted.is_empty(),
    };
    let by_name = Vec::from_iter(
        charts
            .filter(|chart| folder::is_chart(chart))
            .filter(is_touched),
    );

    let gone = deleted
        .iter()
        .chain(paths.iter().filter(|path| !path.exists()));
    gone.filter_map(|path| Some(folder::chart_around(path)?.0))
        .chain(by_name)
        .collect()
}

/// The paths that git lists. Outside a repository there are none.
fn git(arguments: &[&str]) -> Vec<PathBuf> {
    let listed = Command::new("git")
        .args(arguments)
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    String::from_utf8_lossy(&listed)
        .split_terminator('\0')
        .map(PathBuf::from)
        .collect()
}
