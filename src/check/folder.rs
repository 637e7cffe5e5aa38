//! A chart's folder: which files are its own, and where Helm's names for them lead.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::input::origin;
use crate::finding::{Place, Template};
use crate::simulate::fields::items;
use crate::text::clip;
use crate::yaml::{self, Repeats};

const MANIFEST: &str = "Chart.yaml";

pub fn is_chart(folder: &Path) -> bool {
    folder.join(MANIFEST).is_file()
}

/// It has only helpers for other charts.
pub fn is_library(chart: &Path) -> bool {
    manifest(chart)["type"] == "library"
}

/// Helm reports one that is broken.
fn manifest(chart: &Path) -> Value {
    let text = yaml::read_file(&chart.join(MANIFEST)).unwrap_or_default();
    yaml::objects(&text, Repeats::LastWins)
        .unwrap_or_default()
        .pop()
        .unwrap_or_default()
}

/// The chart that a path lies in, and the rest of the path. A subchart is part of its parent.
pub fn chart_around(path: &Path) -> Option<(PathBuf, &Path)> {
    let mut chart = path.ancestors().skip(1).find(|folder| is_chart(folder))?;
    while let Some(parent) = chart
        .parent()
        .filter(|charts| charts.ends_with("charts"))
        .and_then(Path::parent)
        .filter(|parent| is_chart(parent))
    {
        chart = parent;
    }
    let inside = path
        .strip_prefix(chart)
        .ok()
        .filter(|inside| !inside.starts_with(".."))?;
    Some((
        if chart == Path::new("") {
            ".".into()
        } else {
            chart.into()
        },
        inside,
    ))
}

/// Where a template is: in the chart's folder, if it was given as one. A subchart may be an archive.
pub fn locate(chart: &Path, source: &str) -> Template {
    match find(chart, source) {
        Some(path) => Template::File(path.display().to_string()),
        None => Template::Named(clip(source, 1000)),
    }
}

fn find(chart: &Path, source: &str) -> Option<PathBuf> {
    let (_, mut inside) = source.split_once('/')?;
    let mut folder = chart.to_owned();
    while let Some((alias, rest)) = inside
        .strip_prefix("charts/")
        .and_then(|rest| rest.split_once('/'))
    {
        (folder, inside) = (subchart(&folder, alias)?, rest);
    }
    let stays_inside = Path::new(inside)
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    Some(folder.join(inside)).filter(|path| stays_inside && path.is_file())
}

/// Helm names one by its alias, or else by the name in its manifest, whatever its folder is called.
fn subchart(parent: &Path, alias: &str) -> Option<PathBuf> {
    let parents = manifest(parent);
    let aliased = items(&parents["dependencies"])
        .iter()
        .find(|dependency| dependency["alias"] == alias);
    let name = aliased
        .and_then(|dependency| dependency["name"].as_str())
        .unwrap_or(alias);
    let mut folders = parent
        .join("charts")
        .read_dir()
        .ok()?
        .flatten()
        .map(|entry| entry.path());
    folders.find(|folder| manifest(folder)["name"] == name)
}

/// The template and the line that Helm's complaint names first, or else the whole chart.
pub fn place_of_complaint(chart: &Path, complaint: &str) -> Place {
    let mut place = Place::of(origin(chart));
    let named = complaint.split([' ', '(', ')', '"']).find_map(|word| {
        let mut parts = word.split(':');
        Some((
            find(chart, parts.next()?)?,
            parts.next().and_then(|line| line.parse().ok()),
        ))
    });
    if let Some((template, line)) = named {
        place.template = Some(Template::File(template.display().to_string()));
        place.line = line;
    }
    place
}
