//! The bounds of what `check` reads for a pull request.
//!
//! Helm follows links, and a report quotes what it read. So a link could bring any file of the machine
//! into a public log.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::folder;
use crate::yaml;

/// A git work tree, without its `.git`.
pub struct Repository {
    root: PathBuf,
}

impl Repository {
    /// `None` if git does not know the folder.
    pub fn around(folder: &Path) -> Option<Self> {
        let folder = Path::new(".").join(folder).canonicalize().ok()?;
        let root = folder.ancestors().find(|one| one.join(".git").exists())?;
        Some(Self { root: root.into() })
    }

    /// Without git, a folder is its own repository.
    pub fn of(folder: &Path) -> anyhow::Result<Self> {
        let root = folder.canonicalize()?;
        Ok(Self::around(folder).unwrap_or(Self { root }))
    }

    /// Whether `path` is inside, once its links are followed.
    pub fn holds(&self, path: &Path) -> bool {
        let Ok(found) = path.canonicalize() else {
            return false;
        };
        let inside = found.strip_prefix(&self.root);
        inside.is_ok_and(|inside| !inside.starts_with(".git"))
    }

    /// A file that a chart names, by its path from the chart's folder.
    pub fn file(&self, chart: &Path, path: &Path) -> anyhow::Result<PathBuf> {
        let found = chart.join(path).canonicalize();
        let found = found
            .with_context(|| format!("cannot find {} from the chart's folder", path.display()))?;
        ensure!(
            self.holds(&found) && found.is_file(),
            "{} is no file of the chart's repository; name it on the command line",
            path.display()
        );
        Ok(found)
    }

    /// Fails if Helm would read a file outside through a link in the chart. A link may lead to another chart.
    pub fn check_links(&self, chart: &Path) -> anyhow::Result<()> {
        let ignored = ignored_names(chart);
        let mut seen = BTreeSet::new();
        let mut folders = vec![chart.to_owned()];
        while let Some(folder) = folders.pop() {
            // Links can go in circles. Helm reports a folder that cannot be read.
            if !seen.insert(folder.canonicalize()?) {
                continue;
            }
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let path = entry.path();
                let name = entry.file_name().to_string_lossy().into_owned();
                if ignored.contains(&name) || !path.exists() {
                    continue;
                }
                ensure!(
                    !path.is_symlink() || self.holds(&path) || folder::is_chart(&path),
                    "{} {LEADS_OUT}, or put its name in .helmignore",
                    path.display()
                );
                if path.is_dir() {
                    folders.push(path);
                }
            }
        }
        Ok(())
    }
}

pub const LEADS_OUT: &str =
    "is a link that leads out of the repository, and is not read; copy the file in";

/// The lines of `.helmignore`. One that is a pattern matches no name here, which errs on the safe side.
fn ignored_names(chart: &Path) -> BTreeSet<String> {
    let text = yaml::read_file(&chart.join(".helmignore")).unwrap_or_default();
    let lines = text.lines().map(str::trim);
    let names = lines.filter(|line| !line.starts_with(['#', '!']) && !line.contains(['[', '\\']));
    // A name with a slash at its end is a folder's, and would not keep Helm from a file of that name.
    let is_folder = |name: &&str| chart.join(name).is_dir();
    names
        .map(|name| {
            name.strip_suffix('/')
                .filter(is_folder)
                .unwrap_or(name)
                .into()
        })
        .collect()
}
