//! Finds the objects in files, folders and standard input.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::CREATABLE;
use crate::text::kind_fault;
use crate::yaml::{self, Chunk, Repeats};

const RENDER_FIRST: &str = "render it first: helm template CHART | nvca-webhook check -";

pub struct Manifest {
    pub file: String,
    pub line: usize,
    pub object: Value,
}

#[derive(Serialize)]
pub struct Unreadable {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

pub type Found = Result<Manifest, Unreadable>;

/// Hands over each object, or what stands in its place, in the order of the input. `-` is standard input.
pub fn read_all(paths: &[PathBuf], found: &mut dyn FnMut(Found)) {
    for path in paths {
        if path.as_os_str() == "-" {
            read_text("stdin", yaml::read(std::io::stdin().lock()), found);
        } else if path.is_dir() {
            read_folder(path, found);
        } else {
            read_text(&path.display().to_string(), yaml::read_file(path), found);
        }
    }
}

fn read_folder(folder: &Path, found: &mut dyn FnMut(Found)) {
    let unreadable = |message| {
        Err(Unreadable {
            file: folder.display().to_string(),
            line: None,
            message,
        })
    };
    if folder.join("Chart.yaml").is_file() {
        return found(unreadable(format!("is a Helm chart; {RENDER_FIRST}")));
    }
    let mut entries = match folder
        .read_dir()
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
    {
        Ok(entries) => entries,
        Err(error) => return found(unreadable(format!("cannot be read: {error}"))),
    };
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries
        .iter()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
    {
        let path = entry.path();
        let is_manifest = |extension: &std::ffi::OsStr| {
            ["yaml", "yml", "json"]
                .iter()
                .any(|known| extension.eq_ignore_ascii_case(known))
        };
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            read_folder(&path, found);
        } else if path.is_dir() {
            // Following it could go in circles, and passing over it in silence could hide a denial.
            found(Err(Unreadable {
                file: path.display().to_string(),
                line: None,
                message: "is a link to a folder; name it as an argument".into(),
            }));
        } else if path.extension().is_some_and(is_manifest) {
            read_text(&path.display().to_string(), yaml::read_file(&path), found);
        }
    }
}

fn read_text(file: &str, text: Result<String, yaml::FileError>, found: &mut dyn FnMut(Found)) {
    let text = match text {
        Ok(text) => text,
        Err(error) => {
            return found(Err(Unreadable {
                file: file.into(),
                line: None,
                message: error.to_string(),
            }));
        }
    };
    for chunk in yaml::chunks(&text) {
        let unreadable = |line, message: String| {
            let hint = if is_template(&chunk) {
                format!("; this looks like a Helm template, so {RENDER_FIRST}")
            } else {
                String::new()
            };
            Unreadable {
                file: file.into(),
                line: Some(line),
                message: message + &hint,
            }
        };
        let values = chunk.parse(Repeats::LastWins).unwrap_or_else(|error| {
            found(Err(unreadable(error.line, error.message)));
            Vec::new()
        });
        let lines = if matches!(&values[..], [list] if list["items"].is_array()) {
            chunk.item_lines()
        } else {
            Vec::new()
        };
        let objects: Vec<_> = values.into_iter().flat_map(yaml::flatten).collect();
        let lines = if lines.len() == objects.len() {
            lines
        } else {
            vec![chunk.line(); objects.len()]
        };
        for (object, line) in objects.into_iter().zip(lines) {
            found(match fault(&object) {
                Some(fault) => Err(unreadable(line, fault)),
                None => Ok(Manifest {
                    file: file.into(),
                    line,
                    object,
                }),
            });
        }
    }
}

fn fault(object: &Value) -> Option<String> {
    fn text(value: &Value) -> Option<&str> {
        value.as_str().filter(|text| !text.is_empty())
    }
    let Some((version, kind)) = text(&object["apiVersion"]).zip(text(&object["kind"])) else {
        return Some("this is not a Kubernetes object: it needs apiVersion and kind".into());
    };
    match text(&object["metadata"]["name"]).or(text(&object["metadata"]["generateName"])) {
        None => return Some("the object needs metadata.name, as a string".into()),
        Some(name) if name.contains("{{") => return Some("metadata.name is not a name".into()),
        Some(_) => {}
    }
    // Only a custom resource, whose group has a dot, may share its kind with a built-in one.
    let is_custom = version.contains('.');
    let built_in = CREATABLE.iter().filter(|_| !is_custom);
    match built_in.clone().find(|(_, kinds)| kinds.contains(&kind)) {
        Some((right, _)) if *right != version => {
            Some(format!("a {kind} has the apiVersion {right}"))
        }
        _ => kind_fault(kind, built_in.flat_map(|(_, kinds)| kinds.iter().copied())),
    }
}

fn is_template(chunk: &Chunk) -> bool {
    chunk
        .text()
        .lines()
        .any(|line| line.contains("{{") && !line.trim_start().starts_with('#'))
}
