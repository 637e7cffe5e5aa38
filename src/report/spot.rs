//! The line that a finding is about, with a few around it.
//!
//! Helm does not say which line of a template made what, so a template is laid beside what it rendered.

use std::path::{Component, Path};
use std::sync::Arc;

use serde::Serialize;
use similar::{Algorithm, DiffOp, capture_diff_slices};

use crate::finding::{Finding, Place, Source};
use crate::text::clip;
use crate::yaml::{self, Outline};

/// Lines before and after.
const CONTEXT: usize = 2;
const MAX_WIDTH: usize = 140;
/// Laying two texts side by side takes up to the square of their lines.
const MAX_ALIGNED_LINES: usize = 2_000;

#[derive(Clone, Default, Serialize)]
pub struct Spot {
    /// The one to edit. `None` if the finding is about no file.
    pub file: Option<String>,
    pub line: usize,
    #[serde(skip)]
    pub excerpt: Vec<String>,
}

/// Keeps what it learned of the latest document, since its findings come together.
#[derive(Default)]
pub struct Locator(Option<Document>);

struct Document {
    source: Arc<Source>,
    outline: Outline,
    /// Where each line begins.
    offsets: Vec<usize>,
    /// The template's lines, and which of them made each of the document's, where that can be told.
    template: Option<(Vec<String>, Vec<Option<usize>>)>,
}

impl Locator {
    pub fn find(&mut self, place: &Place, finding: &Finding) -> Spot {
        let template = own_template(place);
        let mut spot = Spot::of(place);
        let Some(source) = &place.source else {
            return spot;
        };
        let document = match self
            .0
            .take()
            .filter(|latest| Arc::ptr_eq(&latest.source, source))
        {
            Some(latest) => self.0.insert(latest),
            None => self.0.insert(Document::read(source, template)),
        };
        let start = place
            .line
            .unwrap_or(source.first_line)
            .saturating_sub(source.first_line);
        let index = document
            .outline
            .line_of(start, &path_in_document(place, finding));
        if let Some((lines, origins)) = &document.template {
            let nearest = origins.iter().take(index + 1).rev().flatten().next();
            spot.line = nearest.map_or(1, |origin| origin + 1);
            if let Some(Some(origin)) = origins.get(index) {
                spot.excerpt = excerpt(*origin, 1, |index| lines.get(index).cloned());
                return spot;
            }
        } else if spot.file.as_ref() == Some(&place.file) && !is_archive(&place.file) {
            spot.line = source.first_line + index;
        }
        let first_line = if place.template.is_some() && spot.file.as_ref() != Some(&place.file) {
            1
        } else {
            source.first_line
        };
        spot.excerpt.extend(
            place
                .template
                .as_ref()
                .map(|_| "      | as rendered:".into()),
        );
        spot.excerpt
            .extend(excerpt(index, first_line, |index| document.shown(index)));
        spot
    }
}

impl Spot {
    /// As far as the place alone tells.
    pub fn of(place: &Place) -> Self {
        let given = Path::new(&place.file);
        let (file, line) = match (own_template(place), &place.template) {
            (Some(template), _) => (
                Some(template.into()),
                place.line.filter(|_| place.source.is_none()),
            ),
            _ if given.join("Chart.yaml").is_file() => {
                (Some(given.join("Chart.yaml").display().to_string()), None)
            }
            _ if is_archive(&place.file) => (Some(place.file.clone()), None),
            _ if given.is_file() => (Some(place.file.clone()), place.line),
            // It was piped in, and Helm's name for the template is the best that there is.
            (None, Some(template)) => (Some(template.clone()), None),
            (None, None) => (place.line.map(|_| place.file.clone()), place.line),
        };
        Self {
            file,
            line: line.unwrap_or(1),
            excerpt: Vec::new(),
        }
    }
}

fn is_archive(file: &str) -> bool {
    file.to_lowercase().ends_with("gz")
}

/// The template, if it is a file in the chart's folder. A text can claim any path as its source.
fn own_template(place: &Place) -> Option<&str> {
    let template = place.template.as_deref()?;
    let inside = Path::new(template).strip_prefix(&place.file).ok()?;
    let stays_inside = inside
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    (stays_inside && Path::new(&place.file).is_dir() && Path::new(template).is_file())
        .then_some(template)
}

/// A finding about a workload's pod has its path in that pod.
fn path_in_document(place: &Place, finding: &Finding) -> String {
    let path = finding
        .path
        .as_ref()
        .or(finding.near.as_ref())
        .map_or("", String::as_str);
    match (&place.spec_path, path.strip_prefix("spec")) {
        (None, _) => path.into(),
        (Some(spec), Some(rest)) => format!("{spec}{rest}"),
        (Some(spec), None) => format!(
            "{}.{path}",
            spec.rsplit_once('.').map_or("", |(owner, _)| owner)
        ),
    }
}

fn excerpt(index: usize, first_line: usize, line: impl Fn(usize) -> Option<String>) -> Vec<String> {
    let shown = (index.saturating_sub(CONTEXT)..=index + CONTEXT).filter_map(|each| {
        let mark = if each == index { '>' } else { ' ' };
        Some(
            format!(
                "{mark}{:4} | {}",
                first_line + each,
                clip(&line(each)?, MAX_WIDTH)
            )
            .trim_end()
            .to_owned(),
        )
    });
    shown.collect()
}

impl Document {
    fn read(source: &Arc<Source>, template: Option<&str>) -> Self {
        let line_ends = source
            .text
            .match_indices('\n')
            .map(|(offset, _)| offset + 1);
        let offsets = [0].into_iter().chain(line_ends).collect();
        let mut document = Self {
            source: source.clone(),
            outline: Outline::of(&source.text),
            offsets,
            template: None,
        };
        let text = template.and_then(|path| yaml::read_file(path.as_ref()).ok());
        document.template = text.map(|text| document.lay_beside(&text));
        document
    }

    fn line(&self, index: usize) -> Option<&str> {
        let end = self
            .offsets
            .get(index + 1)
            .copied()
            .unwrap_or(self.source.text.len());
        self.source
            .text
            .get(*self.offsets.get(index)?..end)
            .filter(|line| !line.is_empty())
    }

    /// Without what may be a credential.
    fn shown(&self, index: usize) -> Option<String> {
        let is_read = self.outline.unread_from.is_none_or(|unread| index < unread);
        let line = clip(self.line(index).filter(|_| is_read)?, MAX_WIDTH);
        Some(match self.outline.secret_from.get(&index) {
            Some(from) => String::from_iter(line.chars().take(*from)) + "…",
            None => line.trim_end().into(),
        })
    }

    fn lay_beside(&self, template: &str) -> (Vec<String>, Vec<Option<usize>>) {
        let lines = Vec::from_iter(template.lines().take(MAX_ALIGNED_LINES));
        let own = Vec::from_iter(
            (0..MAX_ALIGNED_LINES)
                .map_while(|index| self.line(index))
                .map(str::trim),
        );
        // A line that has an action can be recognised only by its key.
        let of_template = Vec::from_iter(lines.iter().map(|line| {
            if line.contains("{{") {
                key_of(line)
            } else {
                line.trim()
            }
        }));
        let literal = std::collections::BTreeSet::from_iter(&of_template);
        let of_document = Vec::from_iter(own.iter().map(|line| {
            if literal.contains(line) {
                line
            } else {
                key_of(line)
            }
        }));

        // A template may have several documents, of which one made this.
        let mut origins = Vec::new();
        let mut offset = 0;
        for part in of_template.split_inclusive(|line| line.starts_with("---")) {
            let found = matches(&of_document, part, offset);
            if found.iter().flatten().count() > origins.iter().flatten().count() {
                origins = found;
            }
            offset += part.len();
        }

        let mut shown = Vec::from_iter(lines.iter().map(|line| clip(line, MAX_WIDTH)));
        for (index, origin) in origins.iter().enumerate() {
            if let Some(origin) = origin.filter(|origin| !lines[*origin].contains("{{")) {
                shown[origin] = self.shown(index).unwrap_or_default();
            }
        }
        (shown, origins)
    }
}

fn key_of(line: &str) -> &str {
    line.trim().split_inclusive(':').next().unwrap_or_default()
}

/// For each line of `document`, the line of `part` that is the same, counted from `offset`.
fn matches(document: &[&str], part: &[&str], offset: usize) -> Vec<Option<usize>> {
    let mut origins = vec![None; document.len()];
    for step in capture_diff_slices(Algorithm::Myers, document, part) {
        if let DiffOp::Equal {
            old_index,
            new_index,
            len,
        } = step
        {
            (0..len).for_each(|each| origins[old_index + each] = Some(offset + new_index + each));
        }
    }
    origins
}
