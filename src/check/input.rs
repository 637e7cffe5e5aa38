//! Finds the files and the charts among the arguments.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::finding::{Place, Unreadable};
use crate::yaml::{self, FileError};

pub enum Input {
    File {
        name: String,
        text: String,
    },
    /// A chart's folder or archive.
    Chart(PathBuf),
    Unreadable(Unreadable),
}

/// Hands over each input in order. `-` is standard input.
pub fn read_all(paths: &[PathBuf], found: &mut dyn FnMut(Input)) {
    for path in paths {
        let is_archive = has_extension(path, &["tgz", "gz"]);
        if path.as_os_str() == "-" {
            found(file("stdin".into(), yaml::read(std::io::stdin().lock())));
        } else if path.is_dir() {
            read_folder(path, found);
        } else if is_archive && path.is_file() {
            found(Input::Chart(path.clone()));
        } else {
            found(read_file(path));
        }
    }
}

fn read_folder(folder: &Path, found: &mut dyn FnMut(Input)) {
    if folder.join("Chart.yaml").is_file() {
        return found(Input::Chart(folder.into()));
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
            read_folder(&path, found);
        } else if path.is_dir() {
            // Following it could go in circles, and passing over it could hide a denial.
            let message = "is a link to a folder; name it as an argument";
            found(unreadable(&path, message.into()));
        } else if has_extension(&path, &["yaml", "yml", "json"]) {
            found(read_file(&path));
        }
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let own = path.extension().unwrap_or(OsStr::new(""));
    extensions.iter().any(|one| own.eq_ignore_ascii_case(one))
}

fn read_file(path: &Path) -> Input {
    file(path.display().to_string(), yaml::read_file(path))
}

fn file(name: String, text: Result<String, FileError>) -> Input {
    match text {
        Ok(text) => Input::File { name, text },
        Err(error) => unreadable(name.as_ref(), error.to_string()),
    }
}

fn unreadable(path: &Path, message: String) -> Input {
    let place = Place::file(path.display().to_string());
    Input::Unreadable(Unreadable { place, message })
}
